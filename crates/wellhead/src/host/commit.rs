//! Runs acknowledgements once a bundle is committed.

use std::error::Error as _;
use std::sync::{Arc, Mutex};

use wellhead_core::read::{AckQueue, Acknowledgement, Receipt};
use wellhead_core::{Error, ErrorKind};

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
            failed: results
                .filter_map(Result::err)
                .flat_map(unchained)
                .collect(),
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
        let failed = all.into_iter().filter_map(|run| run().err());
        let failed: Vec<_> = failed.flat_map(unchained).collect();
        let Some(message) = failed.first().map(Error::to_string) else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::UserCode, message).caused_by(Failures(Mutex::new(failed))))
    }))
}

/// The errors of a [`chain`], so that each can be counted.
#[derive(Debug, thiserror::Error)]
#[error("acknowledgements failed")]
struct Failures(Mutex<Vec<Error>>);

fn unchained(error: Error) -> Vec<Error> {
    match error
        .source()
        .and_then(|cause| cause.downcast_ref::<Failures>())
    {
        Some(failures) => std::mem::take(&mut lock(&failures.0)),
        None => vec![error],
    }
}
