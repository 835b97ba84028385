//! How a run was doing at one moment.

use serde::{Deserialize, Serialize};
use wellhead_core::Timestamp;

/// Something that has been so since a wall time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Since<T> {
    /// That time.
    pub time: Timestamp,
    /// What it is.
    pub what: T,
}

/// How a run has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    /// Its source had ended, and all its work was done.
    Finished,
    /// It was stopped or cancelled.
    Stopped,
    /// With its last error.
    Failed,
}

/// What the oldest turn that is not committed waits for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CommitWait {
    /// The runner, to finish its bundle.
    Bundle,
    /// The watermark behind this step, to reach this time.
    Watermark(String, Timestamp),
    /// The `hold` of this step, to pass.
    Hold(String),
    /// The open files in this folder, to be closed.
    Files(String),
    /// The end of the job.
    End,
}

/// A name of a split or input is its label in the state file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// When it was made.
    pub time: Timestamp,
    /// The id of the process.
    pub process: u32,
    /// When the run began.
    pub started: Timestamp,
    /// `None` while it runs, and if it was killed.
    pub end: Option<End>,
    /// The records or outputs of this run.
    pub records: u64,
    /// Those for each second of the last minute.
    pub rate: f64,
    /// The bytes that are left to read, if any split knows.
    pub backlog: Option<u64>,
    /// The least watermark, whose it is, and since when that has stood still.
    pub watermark: Option<Since<(Timestamp, String)>>,
    /// Of this run or an earlier one.
    pub last_commit: Option<Timestamp>,
    /// Of this run or an earlier one.
    pub last_error: Option<Since<String>>,
    /// The split or input that has been retrying for longest.
    pub retrying: Option<Since<String>>,
    /// The one that has been in its turn for longest.
    pub in_turn: Option<Since<String>>,
    /// Since the oldest open bundle began: the step that it is in, and when it last entered or left
    /// one.
    pub in_step: Option<Since<(String, Timestamp)>>,
    /// Since the oldest turn that is not committed.
    pub commit: Option<Since<CommitWait>>,
}
