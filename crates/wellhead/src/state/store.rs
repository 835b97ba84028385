//! The rows of one name in a state file.

use std::fs::File;

use rusqlite::{Connection, OptionalExtension, Row, TransactionBehavior, params};
use wellhead_core::state::{Change, Position, Saved, seal, unseal};
use wellhead_core::watch::KeyHash;
use wellhead_core::{Result, Timestamp};

use super::State;
use super::file::{self, Fault, refusal, within};
use crate::host::fresh_ticket;

/// Names a split or input, in the same way in every run.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Part {
    pub(super) source: String,
    pub(super) key: Vec<u8>,
    pub(super) occurrence: u32,
    /// For people.
    pub(super) label: String,
}

/// One run's hold on its name.
pub(super) struct Store {
    state: State,
    connection: Connection,
    job: i64,
    run: i64,
    _lock: File,
}

pub(super) fn unsealed<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T, Fault> {
    unseal(bytes).map_err(|_| Fault::damaged("a checksum does not match"))
}

/// A row's share of its part's digest. SQLite checks the shape of its pages, not what they hold.
fn share(bytes: &[u8], time: Option<i64>, later: i64) -> u64 {
    let numbers = KeyHash::Murmur3.of(&[time.unwrap_or(i64::MAX), later]
        .map(i64::to_le_bytes)
        .concat());
    KeyHash::Murmur3.of(&(KeyHash::Murmur3.of(bytes) ^ numbers).to_le_bytes()) as u64
}

/// A row of `seen` or `held`, selected as bytes, time and the number of later outputs.
fn fields<'a>(row: &'a Row<'_>) -> Result<(&'a [u8], Option<i64>, i64), Fault> {
    let bytes = row.get_ref(0)?.as_blob().map_err(Fault::damaged)?;
    Ok((bytes, row.get(1)?, row.get(2)?))
}

/// Reads the part `id`, whose row holds `sealed`, and checks it against its digest.
pub(super) fn read_part(connection: &Connection, id: i64, sealed: &[u8]) -> Result<Saved, Fault> {
    let (position, stored): (Position, u64) = unsealed(sealed)?;
    let (mut seen, mut held, mut digest) = (Vec::new(), Vec::new(), 0u64);
    let mut statement = connection.prepare_cached(
        "SELECT hash, time, -1 FROM seen WHERE part = ?1 \
         UNION ALL SELECT output, time, later FROM held WHERE part = ?1",
    )?;
    let mut rows = statement.query([id])?;
    while let Some(row) = rows.next()? {
        let (bytes, micros, later) = fields(row)?;
        digest = digest.wrapping_add(share(bytes, micros, later));
        let time = micros.map_or(Timestamp::MAX, Timestamp::from_micros);
        if later < 0 {
            let hash = bytes
                .try_into()
                .map_err(|_| Fault::damaged("a key is cut short"))?;
            seen.push((u128::from_be_bytes(hash), time));
        } else {
            held.push((later, (time, bytes.to_vec())));
        }
    }
    if digest != stored {
        return Err(Fault::damaged("its seen keys do not match their checksum"));
    }
    seen.sort_unstable();
    held.sort_unstable_by_key(|&(later, _)| std::cmp::Reverse(later));
    let held = held.into_iter().map(|(_, output)| output).collect();
    Ok(Saved {
        position,
        seen,
        held,
    })
}

/// Calls `visit` with the source, the label and the contents of each part of `job`.
pub(super) fn read_parts(
    connection: &Connection,
    job: i64,
    mut visit: impl FnMut(String, String, Saved),
) -> Result<(), Fault> {
    let query = "SELECT id, position, source, label FROM parts WHERE job = ? ORDER BY id";
    let mut statement = connection.prepare(query)?;
    let mut rows = statement.query([job])?;
    while let Some(row) = rows.next()? {
        let saved = read_part(connection, row.get(0)?, &row.get::<_, Vec<u8>>(1)?)?;
        visit(row.get(2)?, row.get(3)?, saved);
    }
    Ok(())
}

fn find(connection: &Connection, job: i64, part: &Part) -> Result<Option<(i64, Vec<u8>)>, Fault> {
    let mut statement = connection.prepare_cached(
        "SELECT id, position FROM parts WHERE job = ? AND source = ? AND key = ? AND occurrence = ?",
    )?;
    let key = params![job, part.source, part.key, part.occurrence];
    Ok(statement.query_row(key, |row| row.try_into()).optional()?)
}

fn write_part(
    connection: &Connection,
    job: i64,
    part: &Part,
    change: &Change,
) -> Result<(), Fault> {
    let (id, mut digest) = match find(connection, job, part)? {
        Some((id, sealed)) => (id, unsealed::<(Position, u64)>(&sealed)?.1),
        None => {
            let insert = "INSERT INTO parts VALUES (NULL, ?, ?, ?, ?, ?, x'')";
            let row = params![job, part.source, part.key, part.occurrence, part.label];
            (connection.prepare_cached(insert)?.insert(row)?, 0)
        }
    };
    let mut delete = |query, which: &dyn rusqlite::ToSql| {
        let mut statement = connection.prepare_cached(query)?;
        let mut rows = statement.query(params![id, which])?;
        while let Some(row) = rows.next()? {
            let (bytes, micros, later) = fields(row)?;
            digest = digest.wrapping_sub(share(bytes, micros, later));
        }
        Ok::<_, Fault>(())
    };
    for hash in &change.removed {
        let query = "DELETE FROM seen WHERE part = ? AND hash = ? RETURNING hash, time, -1";
        delete(query, &hash.to_be_bytes())?;
    }
    let query = "DELETE FROM held WHERE part = ? AND later >= ? RETURNING output, time, later";
    delete(query, &(change.held_kept as i64))?;

    let mut insert = connection.prepare_cached("INSERT OR IGNORE INTO seen VALUES (?, ?, ?)")?;
    for &(hash, time) in &change.added {
        let (hash, micros) = (
            hash.to_be_bytes(),
            (time < Timestamp::MAX).then(|| time.micros()),
        );
        if insert.execute(params![id, hash, micros])? == 1 {
            digest = digest.wrapping_add(share(&hash, micros, -1));
        }
    }
    let mut insert = connection.prepare_cached("INSERT INTO held VALUES (?, ?, ?, ?)")?;
    for (later, (time, output)) in (0..).zip(change.held_added.iter().rev()) {
        insert.execute(params![id, later, time.micros(), output])?;
        digest = digest.wrapping_add(share(output, Some(time.micros()), later));
    }
    let mut update = connection.prepare_cached("UPDATE parts SET position = ? WHERE id = ?")?;
    update.execute(params![seal(&(&change.position, digest))?, id])?;
    Ok(())
}

impl Store {
    /// Takes the name for a run of `source`, and gives the frontier that the last run left. Nothing
    /// is written before every check has passed.
    pub(super) fn open(state: &State, source: &str) -> Result<(Self, Option<Timestamp>)> {
        let State { path, name } = state;
        within(path, || {
            file::create(path)?;
            let connection = file::open(path)?;
            let lock = file::lock(state)?;
            let query = "SELECT id, source, frontier FROM jobs WHERE name = ?";
            let found = connection.query_row(query, [name], |row| row.try_into());
            let found: Option<(i64, String, Vec<u8>)> = found.optional()?;
            let mut frontier = None;
            if let Some((job, stored, sealed)) = found {
                if stored != source {
                    return Err(Fault::Worded(refusal(format_args!(
                        "the name {name:?} in the state file {path:?} belongs to {stored:?}, and \
                         this is {source:?}. Use another name, or start afresh with `wellhead \
                         state reset`. If you wrote the source or poll function, and only its \
                         settings have changed, have its state_id() return {stored:?}."
                    ))));
                }
                frontier = unsealed(&sealed)?;
                read_parts(&connection, job, |_, _, _| {})?;
            }
            let run = fresh_ticket().0.cast_signed();
            connection.execute(
                "INSERT INTO jobs VALUES (NULL, ?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET run = ?3",
                params![name, source, run, seal(&frontier)?],
            )?;
            let query = "SELECT id FROM jobs WHERE name = ?";
            let store = Self {
                state: state.clone(),
                job: connection.query_row(query, [name], |row| row.get(0))?,
                connection,
                run,
                _lock: lock,
            };
            Ok((store, frontier))
        })
    }

    pub(super) fn load(&self, part: &Part) -> Result<Option<Saved>> {
        within(&self.state.path, || {
            let found = find(&self.connection, self.job, part)?;
            let saved = found.map(|(id, sealed)| read_part(&self.connection, id, &sealed));
            saved.transpose()
        })
    }

    /// Fails if a split of `source` is stored and is not among `names`. The others cannot know where
    /// it had got to.
    pub(super) fn check_splits(&self, source: &str, names: &[String]) -> Result<()> {
        let State { path, name } = &self.state;
        let stored: Vec<String> = within(path, || {
            let query = "SELECT DISTINCT label FROM parts WHERE job = ? AND source = ?";
            let mut statement = self.connection.prepare(query)?;
            let labels = statement.query_map(params![self.job, source], |row| row.get(0))?;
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

    /// Stores all of `changes` or none. They are on the disk when it returns.
    pub(super) fn write<'a>(
        &mut self,
        changes: impl Iterator<Item = (&'a Part, &'a Change)>,
        frontier: Option<Timestamp>,
    ) -> Result<()> {
        let State { path, name } = &self.state;
        within(path, || {
            let transaction = self
                .connection
                .transaction_with_behavior(TransactionBehavior::Immediate)?;
            let query = "UPDATE jobs SET frontier = ? WHERE id = ? AND run = ?";
            if transaction.execute(query, params![seal(&frontier)?, self.job, self.run])? != 1 {
                return Err(Fault::Worded(refusal(format_args!(
                    "another job has taken or reset the name {name:?} in the state file {path:?}. \
                     Run one job for each name, and leave the .lock file beside it in place."
                ))));
            }
            for (part, change) in changes {
                write_part(&transaction, self.job, part, change)?;
            }
            Ok(transaction.commit()?)
        })
    }
}
