//! Keeps a job's marks, seen keys, cursors and watermarks in a SQLite file.
//!
//! Give a [`State`] to a [`Driver`](crate::driver::Driver), which then carries on where the last run
//! stopped.

mod backup;
mod edit;
mod elements;
mod file;
mod files;
mod inspect;
mod names;
mod pieces;
mod session;
mod splits;
mod store;

use std::path::{Path, PathBuf};
use std::time::Duration;

#[doc(hidden)]
pub use backup::backup;
#[doc(hidden)]
pub use edit::{Edit, Editing, StoredPart};
#[doc(hidden)]
pub use inspect::{JobStatus, names, statuses};
pub use inspect::{JobSummary, PartSummary, list};
#[doc(hidden)]
pub use names::{Claim, SplitNames, name_splits};
#[doc(hidden)]
pub use session::{HeldOutputs, ReadProgress, Session};
#[doc(hidden)]
pub use wellhead_core::state::{CommitPolicy, Entry};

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
    forget_finished_after: Option<Duration>,
}

impl State {
    /// The state called `name` in the file at `path`. The first run makes the file.
    pub fn new(path: impl Into<PathBuf>, name: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            name: name.into(),
            forget_finished_after: None,
        }
    }

    /// Forgets an input that has ended, and has not come again within `wait`. If it comes after
    /// that, it starts afresh. By default nothing is forgotten, so the file grows with each input.
    ///
    /// ```
    /// use std::time::Duration;
    /// use wellhead::state::State;
    ///
    /// let week = Duration::from_secs(7 * 86_400);
    /// let state = State::new("jobs.db", "exports").forget_finished_after(week);
    /// ```
    #[must_use]
    pub fn forget_finished_after(mut self, wait: Duration) -> Self {
        self.forget_finished_after = Some(wait);
        self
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
