//! What a kind of storage has to tell about its files.

use std::path::PathBuf;

use wellhead_core::{Result, Timestamp};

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
}

impl<F> Found<F> {
    /// The same facts about another form of the file.
    pub fn map<G>(self, convert: impl FnOnce(F) -> G) -> Found<G> {
        Found {
            file: convert(self.file),
            size: self.size,
            modified: self.modified,
            changed: self.changed,
        }
    }
}

/// Takes the path of a match, and a way to describe it. Describing may cost a system call, and
/// gives `None` if the path is no file after all.
pub type Visit<'a, F> =
    dyn FnMut(&[u8], &mut dyn FnMut() -> Result<Option<Found<F>>>) -> Result<()> + 'a;

/// Lists the files of one kind of storage.
pub trait Lister {
    /// What describes a file.
    type File;

    /// Calls `visit` for each match of `pattern`.
    fn list(&self, pattern: &[u8], visit: &mut Visit<'_, Self::File>) -> Result<()>;

    /// Whether there is a file at `path`, which is no pattern.
    fn exists(&self, path: &[u8]) -> Result<bool>;
}
