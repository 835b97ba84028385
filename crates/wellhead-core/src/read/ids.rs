//! Drops records whose id was seen a short while ago.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;

use crate::codec::{Kind, Reader, Writer};
use crate::seen::SeenSet;
use crate::watch::KeyHash;
use crate::{Result, Timestamp};

/// Record ids and when each was first seen. Each takes 24 bytes when it is stored.
///
/// ```
/// use std::time::Duration;
/// use wellhead_core::{Timestamp, read::SeenIds};
///
/// let (now, horizon) = (Timestamp::from_micros(0), Duration::from_secs(600));
/// let mut seen = SeenIds::default();
/// assert_eq!(seen.admit(&["a", "b", "a"], now, horizon), [true, true, false]);
/// assert_eq!(seen.admit(&["a"], now + horizon, horizon), [false]);
/// assert_eq!(seen.admit(&["a"], now + 2 * horizon, horizon), [true]);
/// ```
#[derive(Debug, Default)]
pub struct SeenIds {
    /// By the little-endian bytes of each id's hash. It may still have some that are forgotten.
    times: HashMap<[u8; 16], Timestamp>,
    /// Ids from before this time were forgotten at the last call.
    floor: Option<Timestamp>,
    /// When those were last removed.
    swept: Option<Timestamp>,
}

/// How often within a horizon the forgotten ids are removed, which takes a look at every id.
const SWEEPS: u32 = 4;

impl SeenIds {
    /// Whether each of `ids` is new. Ids that were first seen more than `horizon` ago are forgotten.
    pub fn admit(
        &mut self,
        ids: &[impl AsRef<[u8]>],
        now: Timestamp,
        horizon: Duration,
    ) -> Vec<bool> {
        Vec::from_iter(
            self.new_hashes(ids, now, horizon)
                .iter()
                .map(Option::is_some),
        )
    }

    /// Also gives the bytes to store of the new ones, if there are any.
    pub(super) fn admit_and_encode(
        &mut self,
        ids: &[impl AsRef<[u8]>],
        now: Timestamp,
        horizon: Duration,
    ) -> Result<(Vec<bool>, Option<Vec<u8>>)> {
        let hashes = self.new_hashes(ids, now, horizon);
        let new = Vec::from_iter(hashes.iter().flatten().map(|&hash| (hash, now)));
        let encoded = (!new.is_empty()).then(|| encode(new)).transpose()?;
        Ok((hashes.iter().map(Option::is_some).collect(), encoded))
    }

    /// The hash of each id that is new.
    fn new_hashes(
        &mut self,
        ids: &[impl AsRef<[u8]>],
        now: Timestamp,
        horizon: Duration,
    ) -> Vec<Option<u128>> {
        let floor = *self.floor.insert(now - horizon);
        if (self.swept).is_none_or(|swept| now < swept || now.since(swept) >= horizon / SWEEPS) {
            self.swept = Some(now);
            self.times.retain(|_, time| *time >= floor);
            self.times.shrink_to(2 * self.times.len());
        }
        // Ids come from outside, and a collision would drop a record. They are all hashed first, so
        // that the waits for memory overlap in the next loop.
        let hashes = Vec::from_iter(ids.iter().map(|id| KeyHash::Sha256.of(id.as_ref())));
        let new = hashes
            .into_iter()
            .map(|hash| match self.times.entry(hash.to_le_bytes()) {
                Entry::Occupied(seen) if *seen.get() >= floor => None,
                entry => {
                    entry.insert_entry(now);
                    Some(hash)
                }
            });
        new.collect()
    }

    /// The versioned bytes to store.
    pub fn encode(&self) -> Result<Vec<u8>> {
        let kept = self.times.iter().filter(|it| Some(*it.1) >= self.floor);
        encode(Vec::from_iter(
            kept.map(|(hash, time)| (u128::from_le_bytes(*hash), *time)),
        ))
    }

    /// Reads what [`Self::encode`] wrote.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut seen = Self::default();
        seen.load(bytes).map(|()| seen)
    }

    /// Adds the ids in what [`Self::encode`] wrote.
    pub(super) fn load(&mut self, bytes: &[u8]) -> Result<()> {
        let mut reader = Reader::open(Kind::Ids, bytes)?;
        for (hash, time) in SeenSet::read(&mut reader)?.without(&SeenSet::default()) {
            let known = self.times.entry(hash.to_le_bytes()).or_insert(time);
            *known = time.max(*known);
        }
        reader.finish()
    }
}

fn encode(mut ids: Vec<(u128, Timestamp)>) -> Result<Vec<u8>> {
    ids.sort_unstable();
    let mut writer = Writer::new(Kind::Ids);
    SeenSet::restored(ids).write(&mut writer)?;
    Ok(writer.finish())
}
