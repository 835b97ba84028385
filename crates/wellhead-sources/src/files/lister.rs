//! What a kind of storage has to tell about its files.

use std::path::PathBuf;
use std::time::Duration;

use wellhead_core::{Result, Timestamp};

/// The kernel dates files by a clock that moves in steps of up to 10 ms.
pub(super) const COARSE_CLOCK: Duration = Duration::from_millis(20);
/// How much storage that keeps whole seconds may cut off. FAT keeps even ones.
pub(super) const WHOLE_SECONDS: Duration = Duration::from_secs(2);

/// A file that is listed natively.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FileMetadata {
    /// Its path or URL, which starts as the pattern does.
    pub path: PathBuf,
    /// Its size in bytes.
    pub size: u64,
    /// When it was last modified, in seconds since the epoch, rounded as Python's `os.stat` does.
    pub modified_seconds: f64,
}

impl FileMetadata {
    /// The file with these three.
    pub fn new(path: PathBuf, size: u64, modified_seconds: f64) -> Self {
        Self {
            path,
            size,
            modified_seconds,
        }
    }
}

/// A file, and what shows whether it has changed.
#[derive(Clone, Debug)]
pub struct Found<F> {
    /// What is emitted.
    pub file: F,
    /// Its size in bytes.
    pub size: u64,
    /// Its modification time, which a writer may set at will.
    pub modified: Timestamp,
    /// When it last changed by the storage's own account, if that keeps one.
    pub changed: Option<Timestamp>,
    /// The hash of its ETag, if the storage has those.
    pub etag: Option<u128>,
    /// Which file it is, if the storage can tell.
    pub birth: Option<Birth>,
}

/// Tells a file from an earlier one of the same name. An inode alone is soon used again.
#[derive(Clone, Copy, Debug)]
pub struct Birth {
    /// The number of its inode.
    pub inode: u64,
    /// When it was made.
    pub time: Timestamp,
}

impl<F> Found<F> {
    /// The same facts about another form of the file.
    pub fn map<G>(self, convert: impl FnOnce(F) -> G) -> Found<G> {
        Found {
            file: convert(self.file),
            size: self.size,
            modified: self.modified,
            changed: self.changed,
            etag: self.etag,
            birth: self.birth,
        }
    }
}

/// Takes the path of a match, and a way to describe it. Describing may cost a system call, and
/// gives `None` if the path is no file after all.
pub type Visit<'a, F> =
    dyn FnMut(&[u8], &mut dyn FnMut() -> Result<Option<Found<F>>>) -> Result<()> + 'a;

/// What a listing is for.
pub struct Scope<'a> {
    /// Whether files are wanted from below a folder, whose path ends in a slash.
    pub enters: &'a dyn Fn(&[u8]) -> bool,
    /// Whether it matters that a file is not listed: it is then forgotten, or passed by a cursor.
    pub thorough: bool,
    /// Whether earlier listings found files.
    pub had_files: bool,
    /// Whether a later file of the same name has to get another description.
    pub tells_versions_apart: bool,
}

/// How far a listing can be trusted.
#[derive(Debug)]
pub struct Coverage {
    /// Why it may have missed files that were there all along, if it may have.
    pub gap: Option<String>,
    /// How far behind the present the time of a file may lie as it is written.
    pub resolution: Duration,
    /// How far behind the present the time of a file may lie as it appears. It is no less than the
    /// resolution.
    pub backdating: Duration,
}

impl Default for Coverage {
    fn default() -> Self {
        Self {
            gap: None,
            resolution: COARSE_CLOCK,
            // It also covers the moment between the last write of a file and its renaming.
            backdating: WHOLE_SECONDS,
        }
    }
}

/// Lists the files of one kind of storage.
pub trait Lister {
    /// What describes a file.
    type File;

    /// Calls `visit` for each match of `pattern`. It may leave out those in folders that `scope`
    /// does not enter.
    fn list_within(
        &self,
        pattern: &[u8],
        scope: &Scope<'_>,
        visit: &mut Visit<'_, Self::File>,
    ) -> Result<Coverage>;

    /// Calls `visit` for each match of `pattern` that can be seen.
    fn list(&self, pattern: &[u8], visit: &mut Visit<'_, Self::File>) -> Result<()> {
        let everything = Scope {
            enters: &|_| true,
            thorough: false,
            had_files: false,
            tells_versions_apart: false,
        };
        self.list_within(pattern, &everything, visit).map(drop)
    }

    /// Whether there is a file at `path`, which is no pattern.
    fn exists(&self, path: &[u8]) -> Result<bool>;
}
