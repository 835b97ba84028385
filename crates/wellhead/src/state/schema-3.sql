-- What format version 3 adds. Rows of earlier versions are valid as they are.

-- The files that were committed, until the job has emitted their paths.
CREATE TABLE files (
    path TEXT PRIMARY KEY,
    job INTEGER NOT NULL,
    -- Sealed: the folder, the staged file, and whether it has been published.
    file BLOB NOT NULL
) STRICT;

-- The random number in the names of a job's staging folders.
CREATE TABLE owners (
    job INTEGER PRIMARY KEY,
    owner INTEGER NOT NULL
) STRICT;
