-- What format version 2 adds to the tables of `schema.sql`. Rows of version 1 are valid as they are.

-- The pieces of a large mark or cursor. Its position lists them, and has the checksum of the whole.
CREATE TABLE pieces (
    id INTEGER PRIMARY KEY,
    part INTEGER NOT NULL,
    bytes BLOB NOT NULL
) STRICT;
CREATE INDEX pieces_of_part ON pieces (part);

-- The parts that have ended, and are to be forgotten unless they come again.
CREATE TABLE finished (
    part INTEGER PRIMARY KEY,
    job INTEGER NOT NULL,
    -- The wall time of the end, in microseconds.
    time INTEGER NOT NULL
) STRICT;
CREATE INDEX finished_by_time ON finished (job, time);
