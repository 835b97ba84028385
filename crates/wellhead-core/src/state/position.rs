//! Where one split or input has got to, and how a turn changes that.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::codec::{Kind, Reader, Writer};
use crate::watch::KeyHash;
use crate::{Result, Timestamp};

/// All that is stored of a split or input, but for its seen keys and held outputs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// What it had promised.
    pub watermark: Timestamp,
    /// A split's encoded mark, or an input's cursor.
    pub mark: Option<Vec<u8>>,
    /// How an input's keys are hashed. A split has none.
    pub hash: Option<KeyHash>,
    /// The latest event time that was emitted, under the timestamp cursor.
    pub newest: Option<Timestamp>,
}

/// A split or input as it was stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Saved {
    /// Where it had got to.
    pub position: Position,
    /// The hashes of its keys in ascending order, each with its event time or the maximum.
    pub seen: Vec<(u128, Timestamp)>,
    /// The outputs that a cap held back, oldest first.
    pub held: Vec<(Timestamp, Vec<u8>)>,
}

/// What one turn changes. It is as large as the change, however many keys were seen before.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// The new position.
    pub position: Position,
    /// New keys, as in [`Saved::seen`].
    pub added: Vec<(u128, Timestamp)>,
    /// Keys that are forgotten.
    pub removed: Vec<u128>,
    /// How many of the newest held outputs stay. It is zero when any are added.
    pub held_kept: usize,
    /// Outputs that are newly held back, oldest first.
    pub held_added: Vec<(Timestamp, Vec<u8>)>,
}

impl Change {
    /// The change of a split that has reached `mark`.
    pub fn of_split(mark: Option<Vec<u8>>, watermark: Timestamp) -> Self {
        let position = Position {
            watermark,
            mark,
            hash: None,
            newest: None,
        };
        Self {
            position,
            added: Vec::new(),
            removed: Vec::new(),
            held_kept: 0,
            held_added: Vec::new(),
        }
    }
}

/// Versioned bytes with a checksum, for a value in a state file or a built-in source's mark.
pub fn seal(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut writer = Writer::new(Kind::State);
    writer.put(value)?;
    Ok(writer.finish())
}

/// Reads what [`seal`] wrote.
pub fn unseal<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let mut reader = Reader::open(Kind::State, bytes)?;
    let value = reader.take()?;
    reader.finish()?;
    Ok(value)
}
