//! A state file as a whole: making it, checking it, locking a name in it, and its errors.

use std::fmt::Display;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, OpenFlags, Transaction};
use rustix::fs::{FlockOperation, flock};
use wellhead_core::watch::KeyHash;
use wellhead_core::{Error, ErrorKind, Result};

use super::State;

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"WELL");
const VERSION: i32 = 3;
/// What each version adds.
const SCHEMAS: [&str; VERSION as usize] = [
    include_str!("schema.sql"),
    include_str!("schema-2.sql"),
    include_str!("schema-3.sql"),
];

/// Other names' jobs write to the same file.
pub(super) const BUSY_TIMEOUT: Duration = Duration::from_secs(60);
/// A job that has just been stopped may need a moment to let go of its name.
const LOCK_TIMEOUT: Duration = Duration::from_secs(3);

/// Why a state file cannot be used. [`Fault::in_file`] puts it into words.
pub(super) enum Fault {
    Sql(rusqlite::Error),
    Io(io::Error),
    Damaged(String),
    Worded(Error),
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            // A missing table or a value of the wrong type has no code of its own.
            None
            | Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) => {
                Self::Damaged(error.to_string())
            }
            Some(_) => Self::Sql(error),
        }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Worded(error)
    }
}

impl Fault {
    pub(super) fn damaged(why: impl Display) -> Self {
        Self::Damaged(why.to_string())
    }

    pub(super) fn in_file(self, path: &Path) -> Error {
        let unusable = |why: &dyn Display| {
            refusal(format_args!(
                "the state file {path:?} cannot be read or written: {why}. Check its permissions \
                 and the free space on its disk, and run again. What was stored is intact."
            ))
        };
        match self {
            Self::Sql(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => refusal(format_args!(
                "the state file {path:?} stays locked. A process that writes to it is frozen or \
                 waits for its disk, or another program has it open. What was stored is intact."
            )).caused_by(error),
            Self::Sql(error) => unusable(&error).caused_by(error),
            Self::Io(error) => unusable(&error).caused_by(error),
            Self::Damaged(why) => refusal(format_args!(
                "the state file {path:?} is damaged, or is not Wellhead's: {why}. Restore it from \
                 a copy, or move it away to start afresh."
            )),
            Self::Worded(error) => error,
        }
    }
}

pub(super) fn refusal(message: impl Display) -> Error {
    Error::new(ErrorKind::State, message)
}

/// Runs `work` on the file at `path`, and names that in any error.
pub(super) fn within<T>(path: &Path, work: impl FnOnce() -> Result<T, Fault>) -> Result<T> {
    work().map_err(|fault| fault.in_file(path))
}

pub(super) fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Marks and cursors are the owner's business alone.
pub(super) fn private_file(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.write(true).create(true).mode(0o600).open(path)
}

pub(super) fn connect(path: &Path) -> Result<Connection, Fault> {
    connect_within(path, BUSY_TIMEOUT)
}

fn connect_within(path: &Path, patience: Duration) -> Result<Connection, Fault> {
    // An absolute path cannot be taken for a URI or for `:memory:`.
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(std::path::absolute(path)?, flags)?;
    connection.busy_timeout(patience)?;
    // A commit ends by deleting the journal, and only this level waits for that to reach the disk.
    connection.pragma_update(None, "synchronous", "EXTRA")?;
    Ok(connection)
}

/// Makes the file unless there is one. It appears whole, so an empty one is always damage.
pub(super) fn create(path: &Path) -> Result<(), Fault> {
    let path = &std::path::absolute(path)?;
    let exists = || path.symlink_metadata().is_ok();
    let Some(folder) = path.parent().filter(|_| !exists()) else {
        return Ok(());
    };
    fs::create_dir_all(folder)?;
    let folder = File::open(folder)?;
    flock(&folder, FlockOperation::LockExclusive).map_err(io::Error::from)?;
    if exists() {
        return Ok(());
    }
    let draft = beside(path, "-draft");
    // The journal of a file that was deleted would be played into the new one.
    for stale in [
        &draft,
        &beside(&draft, "-journal"),
        &beside(path, "-journal"),
    ] {
        match fs::remove_file(stale) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
            _ => {}
        }
    }
    private_file(&draft)?;
    connect(&draft)?.execute_batch(&format!(
        "BEGIN; {} PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION}; COMMIT;",
        SCHEMAS.concat()
    ))?;
    fs::rename(draft, path)?;
    Ok(folder.sync_all()?)
}

/// The format version of the file, which is one that can be read.
fn version_of(connection: &Connection, path: &Path) -> Result<i32, Fault> {
    let number = |pragma| connection.pragma_query_value(None, pragma, |row| row.get::<_, i32>(0));
    let (application, version) = (number("application_id")?, number("user_version")?);
    if application != APPLICATION_ID || version < 1 {
        return Err(Fault::damaged("it has the header of another database"));
    }
    if version > VERSION {
        return Err(Fault::Worded(refusal(format_args!(
            "the state file {path:?} has format version {version}, and this Wellhead reads version \
             {VERSION}. Upgrade Wellhead to the release that wrote it."
        ))));
    }
    Ok(version)
}

/// Brings the file to the present format, within the transaction of a write.
pub(super) fn migrate(transaction: &Transaction<'_>, path: &Path) -> Result<(), Fault> {
    let added = SCHEMAS[version_of(transaction, path)? as usize..].concat();
    if !added.is_empty() {
        transaction.execute_batch(&format!("{added} PRAGMA user_version = {VERSION};"))?;
    }
    Ok(())
}

/// Tells the file that a run has open from any other.
#[derive(PartialEq, Eq)]
pub(super) struct Inode(u64, u64);

impl Inode {
    pub(super) fn at(path: &Path) -> io::Result<Self> {
        path.metadata().map(|file| Self(file.dev(), file.ino()))
    }

    /// Fails unless `path`, which is absolute, still leads to it.
    pub(super) fn check(&self, path: &Path) -> Result<()> {
        let (event, remedy) = match Self::at(path) {
            Ok(found) if found == *self => return Ok(()),
            Ok(_) => (
                "replaced by another file",
                "The next run carries on from what that file holds",
            ),
            Err(error) if error.kind() == io::ErrorKind::NotFound => (
                "deleted or moved",
                "Put it back or restore a copy, or else the next run starts afresh",
            ),
            Err(error) => return Err(Fault::from(error).in_file(path)),
        };
        Err(refusal(format_args!(
            "the state file {path:?} was {event} while the job was running, so nothing more is \
             stored or acknowledged. {remedy}."
        )))
    }
}

/// Opens a file that exists, and checks its format. It reads only the header, and waits no
/// longer than `patience` for a commit.
pub(super) fn open_briefly(path: &Path, patience: Duration) -> Result<Connection, Fault> {
    match path.metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return Err(refusal(format_args!("there is no state file at {path:?}")).into());
        }
        Err(error) => return Err(error.into()),
        Ok(metadata) if !metadata.is_file() => {
            let message = format!("{path:?} is not a file. Give the state the path of one.");
            return Err(refusal(message).into());
        }
        Ok(metadata) if metadata.len() == 0 => return Err(Fault::damaged("it is empty")),
        Ok(_) => {}
    }
    let connection = connect_within(path, patience)?;
    version_of(&connection, path)?;
    Ok(connection)
}

/// Opens a file that exists, and checks its format and structure. It writes nothing.
pub(super) fn open(path: &Path) -> Result<Connection, Fault> {
    let connection = open_briefly(path, BUSY_TIMEOUT)?;
    let verdict: String =
        connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    match verdict.as_str() {
        "ok" => Ok(connection),
        _ => Err(Fault::damaged(verdict.replace('\n', " "))),
    }
}

/// The file whose lock stands for the name. It holds the report of the name's latest run.
pub(super) fn lock_path(State { path, name, .. }: &State) -> io::Result<PathBuf> {
    let suffix = format!("-{:016x}.lock", KeyHash::Sha256.of(name.as_bytes()) >> 64);
    Ok(beside(&path.canonicalize()?, &suffix))
}

/// Whether a job holds the name. One that is starting waits for this look to end.
pub(super) fn is_locked(state: &State) -> io::Result<bool> {
    let looked = File::open(lock_path(state)?)
        .and_then(|file| Ok(flock(&file, FlockOperation::NonBlockingLockShared)?));
    match looked {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(true),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(false),
    }
}

/// Keeps every other job from this name until the result is dropped, or the process dies.
pub(super) fn lock(state: &State) -> Result<File, Fault> {
    let State { path, name, .. } = state;
    let file = private_file(&lock_path(state)?)?;
    let began = Instant::now();
    loop {
        match flock(&file, FlockOperation::NonBlockingLockExclusive).map_err(io::Error::from) {
            Ok(()) => return Ok(file),
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error.into()),
            Err(_) if began.elapsed() < LOCK_TIMEOUT => std::thread::sleep(LOCK_TIMEOUT / 100),
            Err(_) => {
                return Err(Fault::Worded(refusal(format_args!(
                    "another job is running with the name {name:?} in the state file {path:?}. \
                     Stop that job first. A second job needs a name of its own."
                ))));
            }
        }
    }
}
