//! Looks into a state file, and resets a name in it.

use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, TransactionBehavior};
use wellhead_core::{Result, Timestamp};

use super::State;
use super::file::{self, Fault, refusal, within};
use super::{files, splits};
use crate::status::{Monitor, Report, Reporter, read_report};

/// A health check has to answer soon, even if a job is frozen within a commit.
const STATUS_PATIENCE: Duration = Duration::from_secs(10);

/// What is stored under one name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobSummary {
    /// The name.
    pub name: String,
    /// The id of the source or poll function.
    pub source: String,
    /// Its splits or inputs.
    pub parts: Vec<PartSummary>,
}

/// What is stored of one split or input.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartSummary {
    /// Which one it is.
    pub label: String,
    /// Its watermark when it last had something to store.
    pub watermark: Timestamp,
    /// Its encoded mark or cursor.
    pub mark: Option<Vec<u8>>,
    /// How many keys are remembered.
    pub seen_keys: usize,
    /// How many outputs are held back.
    pub held_outputs: usize,
    #[doc(hidden)]
    pub source: String,
    #[doc(hidden)]
    pub is_input: bool,
    /// Whether a pipeline has described it. The first release did not.
    #[doc(hidden)]
    pub is_of_python: bool,
}

/// Whether a job runs, and what it last reported.
pub struct JobStatus {
    /// Its name.
    pub name: String,
    /// The id of its source or poll function.
    pub source: String,
    /// Whether a process holds the name.
    pub is_running: bool,
    /// That of its latest run, unless that was of an earlier release, or the lock file is gone.
    pub report: Option<Report>,
    /// The least that is stored.
    pub stored_watermark: Timestamp,
}

fn summarize(connection: &Connection, only: Option<&str>) -> Result<Vec<JobSummary>, Fault> {
    // One transaction, so that a running job's commits do not come between the queries.
    let connection = connection.unchecked_transaction()?;
    let (mut jobs, mut all) = (Vec::new(), jobs_in(&connection)?);
    all.retain(|(_, name, _)| only.is_none_or(|only| only == name));
    for (id, name, source) in all {
        let mut parts = Vec::new();
        splits::read_all(&connection, id, |split, saved| {
            let (of, label) = (split.source, split.label);
            parts.push(PartSummary {
                label: if of.is_empty() || of == source {
                    label
                } else {
                    format!("{of}: {label}")
                },
                watermark: saved.position.watermark,
                mark: saved.position.mark,
                seen_keys: saved.seen.len(),
                held_outputs: saved.held.len(),
                is_input: of.is_empty(),
                is_of_python: !split.details.is_empty(),
                source: of,
            });
        })?;
        jobs.push(JobSummary {
            name,
            source,
            parts,
        });
    }
    Ok(jobs)
}

/// What the file at `path` holds under each name. Jobs may be running on it.
pub fn list(path: &Path) -> Result<Vec<JobSummary>> {
    within(path, || summarize(&file::open(path)?, None))
}

fn jobs_in(connection: &Connection) -> Result<Vec<(i64, String, String)>, Fault> {
    let mut statement = connection.prepare("SELECT id, name, source FROM jobs ORDER BY name")?;
    let jobs = statement.query_map([], |row| row.try_into())?;
    Ok(jobs.collect::<Result<_, _>>()?)
}

/// The names in the file at `path`.
pub fn names(path: &Path) -> Result<Vec<String>> {
    let jobs = within(path, || {
        jobs_in(&file::open_briefly(path, file::BUSY_TIMEOUT)?)
    })?;
    Ok(jobs.into_iter().map(|(_, name, _)| name).collect())
}

/// How each job of the file at `path` is doing. It reads no seen keys, and so holds no commit up.
pub fn statuses(path: &Path) -> Result<Vec<JobStatus>> {
    within(path, || {
        let connection = file::open_briefly(path, STATUS_PATIENCE)?;
        let status = |(id, name, source): (i64, String, String)| {
            let state = State::new(path, &name);
            Ok(JobStatus {
                // In this order, a run that ends in between does not seem to have been killed.
                is_running: file::is_locked(&state)?,
                report: read_report(&file::lock_path(&state)?),
                stored_watermark: splits::least_watermark(&connection, id)?,
                name,
                source,
            })
        };
        jobs_in(&connection)?.into_iter().map(status).collect()
    })
}

impl State {
    /// What is stored under this name.
    pub fn summary(&self) -> Result<JobSummary> {
        within(&self.path, || {
            let mut found = summarize(&file::open(&self.path)?, Some(&self.name))?;
            found.pop().ok_or_else(|| self.unknown())
        })
    }

    /// Forgets all that is stored under this name, unless a job is running with it.
    pub fn reset(&self) -> Result<()> {
        within(&self.path, || {
            let mut connection = file::open(&self.path)?;
            let lock = file::lock(self)?;
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let query = "SELECT id FROM jobs WHERE name = ?";
            let job = transaction.query_row(query, [&self.name], |row| row.get(0));
            let job: i64 = job.optional()?.ok_or_else(|| self.unknown())?;
            file::migrate(&transaction, &self.path)?;
            let ids: Vec<i64> = transaction
                .prepare("SELECT id FROM parts WHERE job = ?")?
                .query_map([job], |row| row.get(0))?
                .collect::<Result<_, _>>()?;
            for id in ids {
                splits::delete(&transaction, id)?;
            }
            files::delete_all(&transaction, job)?;
            transaction.execute("DELETE FROM jobs WHERE id = ?", [job])?;
            transaction.commit()?;
            // Its report.
            Ok(lock.set_len(0)?)
        })
    }

    /// Reports a run that has failed before it could take the name, unless another has the name.
    #[doc(hidden)]
    pub fn report_failure(&self, error: &str) -> Result<()> {
        within(&self.path, || {
            if !file::is_locked(self)? {
                let (lock, monitor) = (file::lock(self)?, Monitor::default());
                monitor.start(read_report(&file::lock_path(self)?));
                monitor.fail(&error);
                Reporter::start(monitor, lock)?;
            }
            Ok(())
        })
    }

    pub(super) fn unknown(&self) -> Fault {
        let Self { path, name, .. } = self;
        Fault::Worded(refusal(format_args!(
            "the state file {path:?} has nothing under the name {name:?}. `wellhead state list` \
             shows its names."
        )))
    }
}
