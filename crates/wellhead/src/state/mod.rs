//! Keeps a job's marks, seen keys, cursors and watermarks in a SQLite file.
//!
//! Give a [`State`] to a [`Driver`](crate::driver::Driver), which then carries on where the last run
//! stopped.

mod file;
mod inspect;
mod session;
mod store;

use std::path::{Path, PathBuf};

pub use inspect::{JobSummary, PartSummary, list};
#[doc(hidden)]
pub use session::{Session, SplitNames, name_splits};
#[doc(hidden)]
pub use wellhead_core::state::{Entry, Safety};

/// Where one read or Watch keeps its progress. Several names may share a file.
///
/// ```
/// use wellhead::state::State;
///
/// let state = State::new("jobs.db", "orders");
/// assert_eq!(state.name(), "orders");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    path: PathBuf,
    name: String,
}

impl State {
    /// The state called `name` in the file at `path`. The first run makes the file.
    pub fn new(path: impl Into<PathBuf>, name: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            name: name.into(),
        }
    }

    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The name within the file.
    pub fn name(&self) -> &str {
        &self.name
    }
}
