//! Drops records whose id was seen a short while ago.

use std::collections::HashSet;
use std::time::Duration;

use crate::codec::{Kind, Reader, Writer};
use crate::seen::SeenSet;
use crate::watch::KeyHash;
use crate::{Result, Timestamp};

/// Record ids and when each was first seen, at 24 bytes each.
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
pub struct SeenIds(SeenSet);

impl SeenIds {
    /// Whether each of `ids` is new. Ids that were first seen more than `horizon` ago are forgotten.
    pub fn admit(
        &mut self,
        ids: &[impl AsRef<[u8]>],
        now: Timestamp,
        horizon: Duration,
    ) -> Vec<bool> {
        let recent = self.0.with_retiring(&[], now - horizon);
        let mut new = HashSet::new();
        // Ids come from outside, and a collision would drop a record.
        let hashes = ids.iter().map(|id| KeyHash::Sha256.of(id.as_ref()));
        let answers = hashes
            .map(|h| !recent.contains(h) && new.insert(h))
            .collect();
        let mut added: Vec<_> = new.into_iter().map(|hash| (hash, now)).collect();
        added.sort_unstable();
        self.0 = recent.with_retiring(&added, Timestamp::MIN);
        answers
    }

    /// The versioned bytes to store.
    pub fn encode(&self) -> Result<Vec<u8>> {
        let mut writer = Writer::new(Kind::Ids);
        self.0.write(&mut writer)?;
        Ok(writer.finish())
    }

    /// Reads what [`Self::encode`] wrote.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut reader = Reader::open(Kind::Ids, bytes)?;
        let seen = SeenSet::read(&mut reader)?;
        reader.finish()?;
        Ok(Self(seen))
    }
}
