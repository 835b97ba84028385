//! The keys that were emitted: sorted, packed 128-bit hashes.

use crate::codec::{Reader, Writer, damaged};
use crate::{Result, Timestamp};

/// 16 bytes a key, or 24 when keys are retired by time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct SeenSet {
    /// Strictly ascending.
    hashes: Vec<u128>,
    /// The event time of each hash, or empty when keys are kept for ever.
    times: Vec<Timestamp>,
}

/// Where the hashes of a [`SeenSet`] with each prefix start, at up to 4 bytes a key. It finds a hash
/// with two reads of memory, and is worth building for a poll that lists much of the set again.
pub(crate) struct Index {
    shift: u32,
    starts: Vec<u32>,
}

impl Index {
    pub(crate) fn of(set: &SeenSet) -> Option<Self> {
        let bits = u32::try_from(set.len())
            .ok()?
            .checked_ilog2()
            .filter(|&bits| bits > 0)?;
        let (shift, mut starts) = (64 - bits, vec![0u32; (1 << bits) + 1]);
        for &hash in &set.hashes {
            starts[((hash >> 64) as u64 >> shift) as usize + 1] += 1;
        }
        let mut total = 0;
        for start in &mut starts {
            total += *start;
            *start = total;
        }
        Some(Self { shift, starts })
    }

    fn prefix(&self, hash: u128) -> usize {
        ((hash >> 64) as u64 >> self.shift) as usize
    }

    /// Loads what [`Self::finds`] will read. In this loop the waits for memory overlap.
    pub(crate) fn prefetch(&self, hashes: &[u128], set: &SeenSet) {
        let at = |place: usize| set.hashes.get(place).copied().unwrap_or(0);
        let starts = hashes
            .iter()
            .map(|&hash| self.starts[self.prefix(hash)] as usize);
        std::hint::black_box(starts.fold(0, |sum, start| sum ^ at(start) ^ at(start + 3)));
    }

    /// `set` is the one that it was made of.
    pub(crate) fn finds(&self, hash: u128, set: &SeenSet) -> bool {
        let prefix = self.prefix(hash);
        let (start, end) = (
            self.starts[prefix] as usize,
            self.starts[prefix + 1] as usize,
        );
        // Four are compared whatever the prefix has, because a branch on each would be mispredicted.
        let first = set.hashes[start..].first_chunk::<4>();
        first.is_some_and(|first| {
            first
                .iter()
                .fold(false, |found, &other| found | (other == hash))
        }) || set.hashes[start..end].binary_search(&hash).is_ok()
    }
}

impl SeenSet {
    pub(crate) fn len(&self) -> usize {
        self.hashes.len()
    }

    pub(crate) fn size(&self) -> usize {
        16 * self.hashes.len() + 8 * self.times.len()
    }

    /// The set of `hashes`, kept for ever.
    pub(crate) fn of(mut hashes: Vec<u128>) -> Self {
        hashes.sort_unstable();
        hashes.dedup();
        Self {
            hashes,
            times: Vec::new(),
        }
    }

    pub(crate) fn contains(&self, hash: u128) -> bool {
        // Hashes are uniform, so a hash's value says where it lies to within about the square root
        // of the length. Searching there first saves most cache misses of a binary search.
        let length = self.hashes.len();
        let guess = (((hash >> 64) * length as u128) >> 64) as usize;
        let reach = 1 << (length.max(1).ilog2() / 2 + 1);
        let near = &self.hashes[guess.saturating_sub(reach)..length.min(guess + reach)];
        let haystack = match (near.first(), near.last()) {
            (Some(&first), Some(&last)) if (first..=last).contains(&hash) => near,
            _ => &self.hashes,
        };
        haystack.binary_search(&hash).is_ok()
    }

    /// This set and `added`, which is sorted and holds no hash of this set, kept for ever.
    pub(crate) fn with(&self, added: &[u128]) -> Self {
        let mut hashes = Vec::with_capacity(self.len() + added.len());
        let mut rest = self.hashes.as_slice();
        for &hash in added {
            let (before, after) = rest.split_at(rest.partition_point(|&old| old < hash));
            hashes.extend_from_slice(before);
            hashes.push(hash);
            rest = after;
        }
        hashes.extend_from_slice(rest);
        Self {
            hashes,
            times: Vec::new(),
        }
    }

    /// This set and `added`, less every key whose time is before `floor`. A key that was stored
    /// without a time, because retirement was off then, is never retired.
    pub(crate) fn with_retiring(&self, added: &[(u128, Timestamp)], floor: Timestamp) -> Self {
        let times = self.times.iter().copied();
        let old = self.hashes.iter().copied();
        let mut kept: Vec<_> = old
            .zip(times.chain(std::iter::repeat(Timestamp::MAX)))
            .chain(added.iter().copied())
            .filter(|&(_, time)| time >= floor)
            .collect();
        // Two sorted runs, which the stable sort merges in linear time.
        kept.sort_by_key(|&(hash, _)| hash);
        let (hashes, times) = kept.into_iter().unzip();
        Self { hashes, times }
    }

    /// This set less the hashes `removed`, and with `added`, which holds no hash of this set.
    pub(crate) fn exchanging(
        &self,
        removed: Vec<u128>,
        added: impl IntoIterator<Item = (u128, Timestamp)>,
    ) -> Self {
        let mut keys: Vec<_> = self.without(&Self::of(removed)).chain(added).collect();
        keys.sort_by_key(|&(hash, _)| hash);
        Self::restored(keys)
    }

    /// The set of `keys`, which ascend. The maximum stands for no time.
    pub(crate) fn restored(keys: Vec<(u128, Timestamp)>) -> Self {
        let timed = keys.iter().any(|&(_, time)| time < Timestamp::MAX);
        Self {
            hashes: keys.iter().map(|&(hash, _)| hash).collect(),
            times: keys
                .iter()
                .filter(|_| timed)
                .map(|&(_, time)| time)
                .collect(),
        }
    }

    /// The keys that `other` lacks, as [`Self::restored`] takes them.
    pub(crate) fn without<'a>(
        &'a self,
        other: &'a Self,
    ) -> impl Iterator<Item = (u128, Timestamp)> {
        let mut others = other.hashes.iter().peekable();
        self.hashes
            .iter()
            .enumerate()
            .filter_map(move |(index, hash)| {
                while others.next_if(|&other| other < hash).is_some() {}
                let time = || self.times.get(index).copied().unwrap_or(Timestamp::MAX);
                (others.peek() != Some(&hash)).then(|| (*hash, time()))
            })
    }

    pub(crate) fn write(&self, writer: &mut Writer) -> Result<()> {
        writer.put(&(self.len(), !self.times.is_empty()))?;
        writer.put_packed(self.hashes.iter().map(|hash| hash.to_le_bytes()));
        writer.put_packed(self.times.iter().map(|time| time.micros().to_le_bytes()));
        Ok(())
    }

    pub(crate) fn read(reader: &mut Reader<'_>) -> Result<Self> {
        let (length, timed): (usize, bool) = reader.take()?;
        let hashes = reader.take_packed(length)?.iter();
        let hashes: Vec<_> = hashes.map(|bytes| u128::from_le_bytes(*bytes)).collect();
        if !hashes.is_sorted_by(|a, b| a < b) {
            return Err(damaged("its seen keys are out of order"));
        }
        let times = reader.take_packed(if timed { length } else { 0 })?.iter();
        let times = times.map(|bytes| Timestamp::from_micros(i64::from_le_bytes(*bytes)));
        Ok(Self {
            hashes,
            times: times.collect(),
        })
    }
}
