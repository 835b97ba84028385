//! Writes rows to files that appear whole, and replace nothing.
//!
//! A file is written in a staging folder, and then published under a name that no run has used.
//! [`StagedWriter`] is for a job with state, which records each file between those two steps.
//! [`DirectWriter`] is for any other job.

mod backups;
mod direct;
mod folder;
mod names;
mod open_files;
mod staged;
mod staging;

use std::io;
use std::path::Path;
use std::time::Duration;

use wellhead_core::{Error, ErrorKind, Result, Timestamp};
use wellhead_formats::encode::{Encoder, Encoding};

use crate::files::storage::{self, Stores};

pub use direct::DirectWriter;
pub use open_files::{Batch, StagedFile};
pub use staged::StagedWriter;

/// An upload holds its file in memory.
const LARGEST_OBJECT: u64 = 1 << 30;

/// Where rows go, and how.
#[derive(Clone)]
pub struct WriteFiles {
    /// An absolute path or the URL of a bucket's folder. It ends in a slash.
    pub folder: String,
    /// How rows become bytes.
    pub encoding: Encoding,
    /// The fields whose values name the subfolders.
    pub partition_by: Vec<String>,
    /// How long a file takes rows.
    pub roll_interval: Duration,
    /// How large a file gets, before any compression of the whole.
    pub max_file_bytes: u64,
    /// How long an outage of an object store is waited out.
    pub retry: Duration,
    /// How to reach the object stores.
    pub stores: Stores,
}

/// The window of some rows, unless that is the global one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Window {
    /// The first time after it.
    pub end: Timestamp,
    /// The first time in it.
    pub start: Timestamp,
}

impl WriteFiles {
    /// Fails for settings that cannot work. It touches no storage.
    pub fn validate(&self) -> Result<()> {
        storage::check_pattern(self.folder.as_bytes())?;
        if !self.is_local() && self.max_file_bytes > LARGEST_OBJECT {
            let message = "max_file_bytes must be at most 1 GiB in a bucket";
            return Err(Error::new(ErrorKind::Configuration, message));
        }
        Encoder::new(self.encoding.clone()).map(drop)
    }

    fn is_local(&self) -> bool {
        storage::scheme_of(self.folder.as_bytes()).is_none()
    }
}

/// For an error of the disk at `path`, or of a row that was to go there.
fn failure(path: &Path, error: io::Error) -> Error {
    error.downcast::<Error>().unwrap_or_else(|error| {
        let message = format!(
            "cannot write to {path:?}: {error}. Check its permissions and the free space on its \
             disk, and run again"
        );
        Error::new(ErrorKind::Configuration, message).caused_by(error)
    })
}

/// What every later call gives, once one has failed with rows in hand.
fn failed_before(why: &str) -> Error {
    let message = format!("no more is written, because an earlier write has failed: {why}");
    Error::new(ErrorKind::Configuration, message)
}
