//! Runs acknowledgements once a bundle is committed.

use std::sync::{Arc, Mutex};

use wellhead_core::Error;
use wellhead_core::read::{AckQueue, Acknowledgement, Receipt};

use super::{lock, now};

pub(super) type SharedAcks = Arc<Mutex<AckQueue<Acknowledgement>>>;

/// To be run when the bundle of one turn has been committed. A second run does nothing.
pub struct Commit {
    pub(super) acks: SharedAcks,
    pub(super) receipt: Receipt,
}

/// The acknowledgements that did not get through. Each costs duplicates at worst.
#[derive(Debug)]
pub struct CommitReport {
    /// Those that ran and failed.
    pub failed: Vec<Error>,
    /// How many were past their deadline, and were not run.
    pub expired: usize,
}

impl Commit {
    /// Runs the acknowledgements that are safe now, oldest first.
    pub fn run(&self) -> CommitReport {
        let released = lock(&self.acks).finalized(self.receipt, now());
        let results = released.due.into_iter().map(|acknowledge| acknowledge());
        CommitReport {
            failed: results.filter_map(Result::err).collect(),
            expired: released.expired,
        }
    }
}

/// One acknowledgement that runs all of these in order. One that fails stops no other.
pub(super) fn chain(all: impl IntoIterator<Item = Acknowledgement>) -> Option<Acknowledgement> {
    let all: Vec<_> = all.into_iter().collect();
    if all.is_empty() {
        return None;
    }
    Some(Box::new(|| {
        let results: Vec<_> = all.into_iter().map(|run| run()).collect();
        results.into_iter().collect()
    }))
}
