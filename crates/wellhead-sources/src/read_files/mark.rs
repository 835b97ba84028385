//! What is stored: the files that were read, and the place in those that were begun.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use wellhead_core::read::CheckpointMark;
use wellhead_core::state::{seal, unseal};
use wellhead_core::watch::KeyHash;
use wellhead_core::{Result, Timestamp};
use wellhead_formats::Place;

use crate::files::{Found, Version};

/// The hash of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Key([u8; 16]);

impl Key {
    pub(super) fn of(path: &[u8]) -> Self {
        Self(KeyHash::Murmur3.of(path).to_le_bytes())
    }

    /// Which of `splits` owns the file.
    pub(super) fn owner(self, splits: u16) -> u16 {
        ((u128::from_le_bytes(self.0) >> 64) % u128::from(splits)) as u16
    }
}

/// A file that was read to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Seen {
    /// It stays, and this is its loose version.
    Stays(Version),
    /// It is to be deleted or moved, if this is still its strict version.
    ToRemove(Version),
}

impl Seen {
    pub(super) fn is(self, found: &Found<()>) -> bool {
        match self {
            Self::Stays(version) => version == Version::loose(found),
            Self::ToRemove(version) => version == Version::strict(found),
        }
    }
}

/// A file of which some rows were handed out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Begun {
    pub(super) path: Vec<u8>,
    /// The strict one.
    pub(super) version: Version,
    /// That of the decoder which gave the place.
    pub(super) id_of_places: u64,
    pub(super) place: Place,
    /// Whether some of it was passed over and not handed out, so that it must not be removed.
    pub(super) stays: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Stored {
    pub(super) seen: BTreeMap<Key, Seen>,
    pub(super) begun: BTreeMap<Key, Begun>,
    /// The latest event time in a field, short of the future.
    pub(super) newest: Timestamp,
    pub(super) watermark: Timestamp,
    /// Under a schedule, when the next listing is due.
    pub(super) due: Timestamp,
}

/// What is stored, with its mark for as long as nothing changes.
pub(super) struct Progress {
    stored: Stored,
    mark: Option<ReadFilesMark>,
}

impl Progress {
    pub(super) fn at(mark: Option<ReadFilesMark>) -> Result<Self> {
        let stored = match &mark {
            Some(mark) => unseal(&mark.0)?,
            None => Stored {
                seen: BTreeMap::new(),
                begun: BTreeMap::new(),
                newest: Timestamp::MIN,
                watermark: Timestamp::MIN,
                due: Timestamp::MIN,
            },
        };
        Ok(Self { stored, mark })
    }

    pub(super) fn change(&mut self) -> &mut Stored {
        self.mark = None;
        &mut self.stored
    }

    pub(super) fn mark(&mut self) -> Result<ReadFilesMark> {
        let sealed = || seal(&self.stored).map(|bytes| ReadFilesMark(bytes.into()));
        let mark = self.mark.take().map_or_else(sealed, Ok)?;
        Ok(self.mark.insert(mark).clone())
    }
}

impl std::ops::Deref for Progress {
    type Target = Stored;

    fn deref(&self) -> &Stored {
        &self.stored
    }
}

/// Which files were read, in 25 bytes for each, and the place in the file in hand.
#[derive(Clone, Debug)]
pub struct ReadFilesMark(Bytes);

impl ReadFilesMark {
    /// How many files were read to their ends, and how many lines or rows of each that was begun.
    #[doc(hidden)]
    pub fn files(&self) -> Result<(usize, BTreeMap<Vec<u8>, u64>)> {
        let Stored { seen, begun, .. } = unseal(&self.0)?;
        let begun = begun.into_values().map(|it| (it.path, it.place.lines()));
        Ok((seen.len(), begun.collect()))
    }

    /// Makes these files new again, and says of each whether it was known.
    #[doc(hidden)]
    pub fn forget(&mut self, paths: &[Vec<u8>]) -> Result<Vec<bool>> {
        let mut stored: Stored = unseal(&self.0)?;
        let keys = Vec::from_iter(paths.iter().map(|path| Key::of(path)));
        let is_known = |key| stored.seen.contains_key(key) || stored.begun.contains_key(key);
        let known = keys.iter().map(is_known).collect();
        for key in &keys {
            stored.seen.remove(key);
            stored.begun.remove(key);
        }
        // Their rows would be late.
        (stored.newest, stored.watermark) = (Timestamp::MIN, Timestamp::MIN);
        self.0 = seal(&stored)?.into();
        Ok(known)
    }
}

impl CheckpointMark for ReadFilesMark {
    fn encode(&self) -> Result<Vec<u8>> {
        Ok(self.0.to_vec())
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        unseal::<Stored>(bytes).map(|_| Self(Bytes::copy_from_slice(bytes)))
    }
}
