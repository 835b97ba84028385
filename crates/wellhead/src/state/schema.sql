-- One row for each name.
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    source TEXT NOT NULL,
    -- Drawn afresh by each commit. A run that finds another than it last saw may not write.
    run INTEGER NOT NULL,
    -- Sealed: the time before which all windows are written, if there is one, and the details.
    frontier BLOB NOT NULL
) STRICT;

-- One row for each split or input.
CREATE TABLE parts (
    id INTEGER PRIMARY KEY,
    job INTEGER NOT NULL,
    -- The source that it is a split of. It is empty for an input.
    source TEXT NOT NULL,
    key BLOB NOT NULL,
    -- Tells equal ones apart, by the order in which a run meets them.
    occurrence INTEGER NOT NULL,
    label TEXT NOT NULL,
    -- Sealed: the position, the sum of the hashes of this part's rows below, and its appendix.
    position BLOB NOT NULL,
    UNIQUE (job, source, key, occurrence)
) STRICT;

CREATE TABLE seen (
    part INTEGER NOT NULL,
    -- 16 bytes, big-endian.
    hash BLOB NOT NULL,
    -- The event time in microseconds, for a key that is retired by time.
    time INTEGER,
    PRIMARY KEY (part, hash)
) STRICT, WITHOUT ROWID;

CREATE TABLE held (
    part INTEGER NOT NULL,
    -- How many outputs come after this one, so that taking the oldest changes no other row.
    later INTEGER NOT NULL,
    time INTEGER NOT NULL,
    output BLOB NOT NULL,
    PRIMARY KEY (part, later)
) STRICT, WITHOUT ROWID;
