//! Changes the positions that are stored under a name, while no job runs with it.

use rusqlite::{OptionalExtension, TransactionBehavior, params};
use wellhead_core::state::{Change, Position, Saved, seal};
use wellhead_core::{Result, Timestamp};

use super::State;
use super::file::{self, refusal, within};
use super::splits::{self, Split, Update, unsealed};
use crate::system::fresh_ticket;

/// One split or input, as it is stored.
pub struct StoredPart {
    split: Split,
    /// Its position, seen keys and held outputs.
    pub saved: Saved,
}

impl StoredPart {
    /// The id of the source that it is a split of. It is empty for an input.
    pub fn source(&self) -> &str {
        &self.split.source
    }

    /// Which one it is.
    pub fn label(&self) -> &str {
        &self.split.label
    }
}

/// What becomes of a part.
#[derive(Debug)]
pub enum Edit {
    /// It gets this mark.
    Mark(Vec<u8>),
    /// The outputs with these hashes are new again.
    ForgetKeys(Vec<u128>),
    /// It starts afresh.
    Delete,
}

impl Edit {
    /// The watermark starts afresh. Records that come again would be late behind the stored one, and
    /// so would older ones that lie after a mark which has not gone back.
    fn change_of(self, saved: &Saved) -> Option<Change> {
        let kept = saved.position.clone();
        let (mark, removed) = match self {
            Self::Mark(mark) => (Some(mark), Vec::new()),
            Self::ForgetKeys(hashes) => (kept.mark, hashes),
            Self::Delete => return None,
        };
        Some(Change {
            position: Position {
                watermark: Timestamp::MIN,
                mark,
                ..kept
            },
            added: Vec::new(),
            removed,
            held_kept: saved.held.len(),
            held_added: Vec::new(),
        })
    }
}

/// What is stored under a name. No job can take the name until this is dropped.
pub struct Editing {
    state: State,
    connection: rusqlite::Connection,
    /// The id of the name's row, and the number that the last write left there.
    job: (i64, i64),
    /// The time before which a restart keeps windows closed. The marks may lie before it.
    pub frontier: Option<Timestamp>,
    /// What is sealed behind the frontier.
    rest: (String, bool),
    /// The id of the source or poll function.
    pub source: String,
    /// Its splits or inputs.
    pub parts: Vec<StoredPart>,
    _lock: std::fs::File,
}

impl State {
    /// Takes the name, unless a job is running with it.
    #[doc(hidden)]
    pub fn edit(&self) -> Result<Editing> {
        within(&self.path, || {
            let (connection, mut parts) = (file::open(&self.path)?, Vec::new());
            let query = "SELECT id, run, source, frontier FROM jobs WHERE name = ?";
            let row = || -> Result<(i64, i64, String, Vec<u8>), file::Fault> {
                let found = connection.query_row(query, [&self.name], |row| row.try_into());
                found.optional()?.ok_or_else(|| self.unknown())
            };
            // A mistyped name is to leave no lock file.
            row()?;
            let _lock = file::lock(self)?;
            let (id, run, source, sealed) = row()?;
            splits::read_all(&connection, id, |split, saved| {
                parts.push(StoredPart { split, saved });
            })?;
            let (frontier, rest) = unsealed(&sealed)?;
            Ok(Editing {
                state: self.clone(),
                connection,
                job: (id, run),
                frontier,
                rest,
                source,
                parts,
                _lock,
            })
        })
    }
}

impl Editing {
    /// Stores all of `edits` or none. Each has the place of its part, and no part has two. With
    /// `reopens`, the next run starts with no window closed.
    pub fn apply(mut self, edits: Vec<(usize, Edit)>, reopens: bool) -> Result<()> {
        let frontier = self.frontier.filter(|_| !reopens);
        let (path, (job, run)) = (&self.state.path, self.job);
        within(path, || {
            let transaction =
                (self.connection).transaction_with_behavior(TransactionBehavior::Immediate)?;
            file::migrate(&transaction, path)?;
            let row = params![
                fresh_ticket().0.cast_signed(),
                seal(&(frontier, &self.rest))?,
                job,
                run
            ];
            let update = "UPDATE jobs SET run = ?, frontier = ? WHERE id = ? AND run = ?";
            if transaction.execute(update, row)? != 1 {
                let why = "a job has written to the state file meanwhile, so nothing was changed. \
                           Stop that job, and leave the .lock file beside the state file in place.";
                return Err(refusal(why).into());
            }
            for (place, edit) in edits {
                let StoredPart { split, saved } = &self.parts[place];
                let name = (
                    split.source.as_str(),
                    split.key.as_slice(),
                    split.occurrence,
                );
                if let Some(change) = edit.change_of(saved) {
                    let (change, finished) = (Some(&change), None);
                    let update = Update {
                        split,
                        change,
                        finished,
                    };
                    splits::write(&transaction, job, &update, &mut Default::default())?;
                } else if let Some((id, _)) = splits::find(&transaction, job, name)? {
                    splits::delete(&transaction, id)?;
                }
            }
            Ok(transaction.commit()?)
        })
    }
}
