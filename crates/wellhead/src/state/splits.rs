//! The rows of one split or input.

use std::collections::HashMap;

use rusqlite::{Connection, OptionalExtension, Row, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use wellhead_core::Timestamp;
use wellhead_core::state::{Change, Position, Saved, seal, unseal};
use wellhead_core::watch::KeyHash;

use super::file::Fault;
use super::pieces::{self, Assembly};

/// Names a split or input, in the same way in every run.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Split {
    pub(super) source: String,
    pub(super) key: Vec<u8>,
    pub(super) occurrence: u32,
    /// For people.
    pub(super) label: String,
    /// What the caller checks it by, beyond its name.
    pub(super) details: String,
}

/// What to write of a split.
pub(super) struct Update<'a> {
    pub(super) split: &'a Split,
    pub(super) change: Option<&'a Change>,
    /// When it ended, if it is to be forgotten.
    pub(super) finished: Option<Timestamp>,
}

/// What format version 2 seals after a position and its digest.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Appendix {
    assembly: Assembly,
    pub(super) details: String,
    /// Whether it has a row in `finished`.
    pub(super) finished: bool,
}

/// What the row of a split seals.
pub(super) struct Head {
    position: Position,
    /// The sum of the shares of its seen keys and held outputs.
    digest: u64,
    pub(super) appendix: Appendix,
}

/// Reads a sealed `T`, and what format version 2 has appended to it, if anything.
pub(super) fn unsealed<T: DeserializeOwned, More: DeserializeOwned + Default>(
    bytes: &[u8],
) -> Result<(T, More), Fault> {
    unseal(bytes)
        .or_else(|_| unseal(bytes).map(|value| (value, More::default())))
        .map_err(|_| Fault::damaged("a checksum does not match"))
}

impl Head {
    pub(super) fn of(sealed: &[u8]) -> Result<Self, Fault> {
        let ((position, digest), appendix) = unsealed(sealed)?;
        Ok(Self {
            position,
            digest,
            appendix,
        })
    }
}

/// A row's share of its split's digest. SQLite checks the shape of its pages, not what they hold.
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

/// Reads the split `id`, and checks it against its checksums.
pub(super) fn read(connection: &Connection, id: i64, head: &Head) -> Result<Saved, Fault> {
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
    if digest != head.digest {
        return Err(Fault::damaged("its seen keys do not match their checksum"));
    }
    seen.sort_unstable();
    held.sort_unstable_by_key(|&(later, _)| std::cmp::Reverse(later));
    let held = held.into_iter().map(|(_, output)| output).collect();
    let mut position = head.position.clone();
    let whole = |bytes| pieces::read(connection, id, bytes, head.appendix.assembly);
    position.mark = position.mark.map(whole).transpose()?;
    Ok(Saved {
        position,
        seen,
        held,
    })
}

/// Calls `visit` with each split of `job`, and its contents.
pub(super) fn read_all(
    connection: &Connection,
    job: i64,
    mut visit: impl FnMut(Split, Saved),
) -> Result<(), Fault> {
    let query =
        "SELECT id, position, source, key, occurrence, label FROM parts WHERE job = ? ORDER BY id";
    let mut statement = connection.prepare(query)?;
    let mut rows = statement.query([job])?;
    while let Some(row) = rows.next()? {
        let head = Head::of(&row.get::<_, Vec<u8>>(1)?)?;
        let saved = read(connection, row.get(0)?, &head)?;
        let split = Split {
            source: row.get(2)?,
            key: row.get(3)?,
            occurrence: row.get(4)?,
            label: row.get(5)?,
            details: head.appendix.details,
        };
        visit(split, saved);
    }
    Ok(())
}

/// The least watermark that is stored of the splits of `job`.
pub(super) fn least_watermark(connection: &Connection, job: i64) -> Result<Timestamp, Fault> {
    let mut statement = connection.prepare("SELECT position FROM parts WHERE job = ?")?;
    let all = statement.query_map([job], |row| row.get::<_, Vec<u8>>(0))?;
    let all = all.map(|sealed| Ok(Head::of(&sealed?)?.position.watermark));
    let all: Vec<_> = all.collect::<Result<_, Fault>>()?;
    Ok(all.into_iter().min().unwrap_or(Timestamp::MIN))
}

pub(super) fn find(
    connection: &Connection,
    job: i64,
    (source, key, occurrence): (&str, &[u8], u32),
) -> Result<Option<(i64, Head)>, Fault> {
    let mut statement = connection.prepare_cached(
        "SELECT id, position FROM parts WHERE job = ? AND source = ? AND key = ? AND occurrence = ?",
    )?;
    let found = statement.query_row(params![job, source, key, occurrence], |row| row.try_into());
    let found: Option<(i64, Vec<u8>)> = found.optional()?;
    found
        .map(|(id, sealed)| Ok((id, Head::of(&sealed)?)))
        .transpose()
}

/// Writes the seen keys and held outputs of `change`, and gives the new digest.
fn write_rows(
    connection: &Connection,
    id: i64,
    change: &Change,
    mut digest: u64,
) -> Result<u64, Fault> {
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
    Ok(digest)
}

/// `known` has the pieces of the splits that were written before, so that they are not read again.
pub(super) fn write(
    connection: &Connection,
    job: i64,
    update: &Update<'_>,
    known: &mut HashMap<Split, pieces::Rows>,
) -> Result<(), Fault> {
    let split = update.split;
    let (id, mut head) = match find(
        connection,
        job,
        (&split.source, &split.key, split.occurrence),
    )? {
        Some(found) => found,
        None => {
            let insert = "INSERT INTO parts VALUES (NULL, ?, ?, ?, ?, ?, x'')";
            let row = params![job, split.source, split.key, split.occurrence, split.label];
            let head = Head {
                position: Change::of_split(None, Timestamp::MIN).position,
                digest: 0,
                appendix: Appendix::default(),
            };
            (connection.prepare_cached(insert)?.insert(row)?, head)
        }
    };
    if let Some(change) = update.change {
        head.digest = write_rows(connection, id, change, head.digest)?;
        let mut rows = match known.remove(split) {
            Some(rows) => rows,
            None if head.appendix.assembly.is_whole() => pieces::Rows::new(),
            None => pieces::rows_of(connection, id)?,
        };
        let mark = change.position.mark.as_deref();
        let (bytes, assembly) = pieces::write(connection, id, mark.unwrap_or_default(), &mut rows)?;
        head.position = Position {
            mark: mark.map(|_| bytes),
            ..change.position
        };
        head.appendix.assembly = assembly;
        known.extend((!rows.is_empty()).then(|| (split.clone(), rows)));
    }
    if let Some(time) = update.finished {
        let insert = "INSERT OR REPLACE INTO finished VALUES (?, ?, ?)";
        (connection.prepare_cached(insert)?).execute([id, job, time.micros()])?;
    } else if head.appendix.finished {
        (connection.prepare_cached("DELETE FROM finished WHERE part = ?")?).execute([id])?;
    }
    head.appendix.finished = update.finished.is_some();
    head.appendix.details.clone_from(&split.details);
    let sealed = seal(&(head.position, head.digest, head.appendix))?;
    let mut update = connection.prepare_cached("UPDATE parts SET position = ? WHERE id = ?")?;
    update.execute(params![sealed, id])?;
    Ok(())
}

/// Deletes all the rows of the split `id`.
pub(super) fn delete(connection: &Connection, id: i64) -> Result<(), Fault> {
    for query in [
        "DELETE FROM seen WHERE part = ?",
        "DELETE FROM held WHERE part = ?",
        "DELETE FROM pieces WHERE part = ?",
        "DELETE FROM finished WHERE part = ?",
        "DELETE FROM parts WHERE id = ?",
    ] {
        connection.prepare_cached(query)?.execute([id])?;
    }
    Ok(())
}
