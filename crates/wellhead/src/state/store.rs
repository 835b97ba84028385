//! The rows of one name in a state file.

use std::collections::HashMap;
use std::fs::File;

use rusqlite::{Connection, OptionalExtension, Transaction, TransactionBehavior, params};
use wellhead_core::state::{Saved, seal};
use wellhead_core::{Result, Timestamp};

use super::State;
use super::file::{self, Fault, Inode, refusal, within};
use super::files::{self, Committed};
use super::pieces;
use super::splits::{self, Appendix, Head, Split, Update, unsealed};
use crate::status::{Monitor, Reporter, read_report};
use crate::system::fresh_ticket;

/// The occurrences that this run has handed out. SQLite keeps the table outside the state file, and
/// only a few pages of it in memory.
const TAKEN: &str = "PRAGMA temp.cache_size = 64; CREATE TEMP TABLE taken (source TEXT, key BLOB, \
                     occurrence INTEGER, PRIMARY KEY (source, key, occurrence)) WITHOUT ROWID";

/// One run's hold on its name. It leaves the file as it was until the first [`Self::write`].
pub(super) struct Store {
    pub(super) state: State,
    connection: Connection,
    inode: Inode,
    source: String,
    /// The id of the name's row, and the number that the last write left there.
    job: Option<(i64, i64)>,
    /// The time before which all windows are written.
    pub(super) frontier: Option<Timestamp>,
    /// What the caller checks the source or poll function by, beyond its id.
    pub(super) details: String,
    /// Whether nothing is stored but the first cursors of inputs.
    pub(super) is_unmoved: bool,
    /// Whether the next write deletes the stored splits first.
    pub(super) clears: bool,
    had_splits: bool,
    has_written: bool,
    /// Those of the splits that this run is still writing.
    pub(super) pieces: HashMap<Split, pieces::Rows>,
    /// The number in the names of the job's staging folders. The next write stores it.
    pub(super) owner: Option<u64>,
    stored_owner: Option<u64>,
    /// Those that earlier runs left.
    pub(super) files: Vec<Committed>,
    reporter: Option<Reporter>,
    lock: File,
}

/// The id, source, key, occurrence and sealed position of a split.
type Expired = (i64, String, Vec<u8>, u32, Vec<u8>);

/// Which finished splits a write forgets.
pub(super) struct Expiry<'a> {
    /// Those that ended no later than this.
    pub(super) ended_by: Timestamp,
    /// Whether this run has a split of the source with this id in hand.
    pub(super) is_being_read: &'a dyn Fn(&str) -> bool,
}

impl Store {
    /// Takes the name for a run of `source`. It may also be stored as `alias`.
    pub(super) fn open(state: &State, source: &str, alias: Option<&str>) -> Result<Self> {
        let State { path, name, .. } = state;
        within(path, || {
            file::create(path)?;
            let connection = file::open(path)?;
            connection.execute_batch(TAKEN)?;
            let mut store = Self {
                // The program may change its working folder.
                state: State {
                    path: std::path::absolute(path)?,
                    ..state.clone()
                },
                connection,
                inode: Inode::at(path)?,
                source: source.to_owned(),
                job: None,
                frontier: None,
                details: String::new(),
                is_unmoved: true,
                clears: false,
                had_splits: false,
                has_written: false,
                pieces: HashMap::new(),
                owner: None,
                stored_owner: None,
                files: Vec::new(),
                reporter: None,
                lock: file::lock(state)?,
            };
            let query = "SELECT id, run, source, frontier FROM jobs WHERE name = ?";
            let found = (store.connection).query_row(query, [name], |row| row.try_into());
            let found: Option<(i64, i64, String, Vec<u8>)> = found.optional()?;
            if let Some((job, run, stored, sealed)) = found {
                if stored != source && Some(stored.as_str()) != alias {
                    return Err(Fault::Worded(refusal(format_args!(
                        "the name {name:?} in the state file {path:?} belongs to {stored:?}, and \
                         this is {source:?}. Use another name, or start afresh with `wellhead \
                         state reset`. If you wrote the source or poll function, and only its \
                         settings have changed, have its state_id() return {stored:?}."
                    ))));
                }
                (store.frontier, (store.details, store.is_unmoved)) = unsealed(&sealed)?;
                (store.job, store.source) = (Some((job, run)), stored);
                splits::read_all(&store.connection, job, |_, _| store.had_splits = true)?;
                (store.owner, store.files) = files::read(&store.connection, job)?;
                store.is_unmoved |= !store.had_splits;
            }
            Ok(store)
        })
    }

    /// Begins the run of `monitor`, and keeps its report in the lock file.
    pub(super) fn report(&mut self, monitor: &Monitor) -> Result<()> {
        self.reporter = Some(self.within(|| {
            monitor.start(read_report(&file::lock_path(&self.state)?));
            Ok(Reporter::start(monitor.clone(), self.lock.try_clone()?)?)
        })?);
        Ok(())
    }

    /// The id that the name is stored with, unless it had no progress when it was opened.
    pub(super) fn stored_source(&self) -> Option<&str> {
        self.had_splits.then_some(&self.source)
    }

    /// Whether the file has the name, and the owner of its staging folders.
    pub(super) fn is_current(&self) -> bool {
        self.has_written && self.stored_owner == self.owner
    }

    /// Fails if the path no longer leads to the file that was opened.
    pub(super) fn check_path(&self) -> Result<()> {
        self.inode.check(&self.state.path)
    }

    /// A file that is gone explains any other fault.
    fn within<T>(&self, work: impl FnOnce() -> Result<T, Fault>) -> Result<T> {
        within(&self.state.path, work).map_err(|error| self.check_path().err().unwrap_or(error))
    }

    /// No row has the id zero.
    fn job(&self) -> i64 {
        self.job.map_or(0, |(id, _)| id)
    }

    /// The occurrence of `key` after those that this run has taken.
    pub(super) fn next_occurrence(&self, source: &str, key: &[u8]) -> Result<u32> {
        self.within(|| {
            let query = "SELECT max(occurrence) FROM taken WHERE source = ? AND key = ?";
            let mut statement = self.connection.prepare_cached(query)?;
            let last: Option<u32> = statement.query_row(params![source, key], |row| row.get(0))?;
            Ok(last.unwrap_or(0) + 1)
        })
    }

    /// The details of one occurrence of `key`, if it is stored.
    pub(super) fn details_of(&self, name: (&str, &[u8], u32)) -> Result<Option<String>> {
        let found = self.within(|| splits::find(&self.connection, self.job(), name))?;
        Ok(found.map(|(_, head)| head.appendix.details))
    }

    /// The stored occurrences of `key` that this run has not taken, in ascending order, and the
    /// highest of all.
    pub(super) fn untaken(&self, source: &str, key: &[u8]) -> Result<(Vec<u32>, u32)> {
        self.within(|| {
            let mut statement = self.connection.prepare_cached(
                "SELECT occurrence, (source, key, occurrence) IN taken FROM parts \
                 WHERE job = ? AND source = ? AND key = ? ORDER BY occurrence",
            )?;
            let (mut untaken, mut highest) = (Vec::new(), 0);
            for row in statement.query_map(params![self.job(), source, key], |r| r.try_into())? {
                let taken: bool;
                (highest, taken) = row?;
                untaken.extend((!taken).then_some(highest));
            }
            Ok((untaken, highest))
        })
    }

    /// Notes that this run has `split`, and gives what is stored of it.
    pub(super) fn take(&self, split: &Split) -> Result<Option<(Saved, Appendix)>> {
        self.within(|| {
            let name = (
                split.source.as_str(),
                split.key.as_slice(),
                split.occurrence,
            );
            let insert = "INSERT OR IGNORE INTO taken VALUES (?, ?, ?)";
            self.connection.prepare_cached(insert)?.execute(name)?;
            let Some((id, head)) = splits::find(&self.connection, self.job(), name)? else {
                return Ok(None);
            };
            let saved = splits::read(&self.connection, id, &head)?;
            Ok(Some((saved, head.appendix)))
        })
    }

    /// Fails if a split of `source` is stored and is not among `names`. The others cannot know where
    /// it had got to.
    pub(super) fn check_splits(&self, source: &str, names: &[String]) -> Result<()> {
        let State { path, name, .. } = &self.state;
        let stored: Vec<String> = self.within(|| {
            let query = "SELECT DISTINCT label FROM parts WHERE job = ? AND source = ?";
            let mut statement = self.connection.prepare(query)?;
            let labels = statement.query_map(params![self.job(), source], |row| row.get(0))?;
            Ok(labels.collect::<Result<_, _>>()?)
        })?;
        let Some(gone) = stored.iter().find(|label| !names.contains(label)) else {
            return Ok(());
        };
        Err(refusal(format_args!(
            "the name {name:?} in the state file {path:?} has marks for {} split(s) of {source:?}, \
             and {gone:?} is not among the {} that it has now. A mark cannot be handed to another \
             split. Have the source split as before, or start afresh with `wellhead state reset`.",
            stored.len(),
            names.len(),
        )))
    }

    /// Stores all of `updates` and `files` or none, with the frontier and the details. They are on
    /// the disk when it returns.
    pub(super) fn write<'a>(
        &mut self,
        updates: impl Iterator<Item = Update<'a>>,
        files: impl Iterator<Item = &'a Committed>,
        expiry: Option<Expiry<'_>>,
    ) -> Result<()> {
        self.check_path()?;
        // They are put back only if the transaction that changes them is committed.
        let mut pieces = std::mem::take(&mut self.pieces);
        let job = self.within(|| {
            let transaction =
                Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
            if !self.has_written {
                file::migrate(&transaction, &self.state.path)?;
            }
            let job = self.write_job()?;
            if self.clears {
                let mut statement = transaction.prepare("SELECT id FROM parts WHERE job = ?")?;
                let ids = statement.query_map([job.0], |row| row.get(0))?;
                for id in ids.collect::<Result<Vec<i64>, _>>()? {
                    splits::delete(&transaction, id)?;
                }
            }
            for update in updates {
                splits::write(&transaction, job.0, &update, &mut pieces)?;
            }
            for file in files {
                file.write(&transaction, job.0)?;
            }
            if let Some(owner) = self.owner.filter(|_| self.stored_owner != self.owner) {
                files::write_owner(&transaction, job.0, owner)?;
            }
            if let Some(expiry) = expiry {
                self.forget(job.0, &expiry)?;
            }
            transaction.commit()?;
            Ok(job)
        })?;
        (self.job, self.pieces, self.has_written) = (Some(job), pieces, true);
        (self.clears, self.stored_owner) = (false, self.owner);
        self.check_path()
    }

    /// Stores that recorded `files` have been published.
    pub(super) fn note_published(&self, files: Vec<&Committed>) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        self.within(|| {
            let transaction =
                Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
            (files.iter()).try_for_each(|file| file.write(&transaction, self.job()))?;
            Ok(transaction.commit()?)
        })
    }

    /// Fails unless the name's row is as this run last saw it.
    fn write_job(&self) -> Result<(i64, i64), Fault> {
        let State { path, name, .. } = &self.state;
        let run = fresh_ticket().0.cast_signed();
        let sealed = seal(&(self.frontier, &self.details, self.is_unmoved))?;
        let written = match self.job {
            Some((id, last)) => (self.connection)
                .prepare_cached("UPDATE jobs SET run = ?, frontier = ? WHERE id = ? AND run = ?")?
                .execute(params![run, sealed, id, last])?,
            None => self.connection.execute(
                "INSERT OR IGNORE INTO jobs VALUES (NULL, ?, ?, ?, ?)",
                params![name, self.source, run, sealed],
            )?,
        };
        if written != 1 {
            return Err(Fault::Worded(refusal(format_args!(
                "another job has taken or reset the name {name:?} in the state file {path:?}, or \
                 the file was overwritten with a copy. Run one job for each name, and leave the \
                 file and the .lock file beside it in place."
            ))));
        }
        let id = (self.job).map_or_else(|| self.connection.last_insert_rowid(), |(id, _)| id);
        Ok((id, run))
    }

    fn forget(&self, job: i64, expiry: &Expiry<'_>) -> Result<(), Fault> {
        // The splits of a source go together: one that went alone would be read again.
        let mut statement = self.connection.prepare_cached(
            "SELECT p.id, p.source, p.key, p.occurrence, p.position \
             FROM finished f CROSS JOIN parts p ON p.id = f.part \
             WHERE f.job = ?1 AND f.time <= ?2 AND (p.source = '' OR NOT EXISTS ( \
                 SELECT 1 FROM parts q LEFT JOIN finished g ON g.part = q.id \
                 WHERE q.job = ?1 AND q.source = p.source AND (g.time IS NULL OR g.time > ?2)))",
        )?;
        let rows = statement.query_map([job, expiry.ended_by.micros()], |row| row.try_into())?;
        let rows: Vec<Expired> = rows.collect::<Result<_, _>>()?;
        for (id, source, key, occurrence, sealed) in rows {
            if !Head::of(&sealed)?.appendix.finished {
                return Err(Fault::damaged(
                    "a split that is in use is listed as finished",
                ));
            }
            if !(expiry.is_being_read)(&source) {
                splits::delete(&self.connection, id)?;
                let release = "DELETE FROM taken WHERE source = ? AND key = ? AND occurrence = ?";
                (self.connection.prepare_cached(release)?).execute((source, key, occurrence))?;
            }
        }
        Ok(())
    }
}
