//! One poll, as its author sees it.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::remarks::Remarks;
use super::{Dedup, KeyHash};
use crate::seen::{Index, SeenSet};
use crate::{Result, Timestamp, Timestamped};

/// Lists the current outputs of an input. Watch keeps the new ones.
///
/// It keeps nothing between polls: they may run on different workers, and again after a failure.
///
/// ```
/// use wellhead_core::Result;
/// use wellhead_core::watch::{PollFn, Promise, Round};
///
/// struct Words;
///
/// impl PollFn for Words {
///     type Input = String;
///     type Output = String;
///
///     fn poll(&self, text: &String, round: &mut Round<'_, String>) -> Result<Promise> {
///         for word in text.split(' ') {
///             round.offer(word.as_bytes(), round.time(), || word.to_owned());
///         }
///         Ok(Promise::Watermark(round.time()))
///     }
/// }
/// ```
pub trait PollFn {
    /// What is watched.
    type Input;
    /// What is found.
    type Output;

    /// Tells this poll function from others in a state file. It is needed only with one, must be
    /// the same in every run, and is stored as it is, so it holds no secret.
    fn state_id(&self) -> Option<String> {
        None
    }

    /// Offers every output that `input` has now.
    fn poll(&self, input: &Self::Input, round: &mut Round<'_, Self::Output>) -> Result<Promise>;
}

/// What a poll says about later polls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Promise {
    /// Nothing: the watermark is inferred from the new outputs.
    Inferred,
    /// No later output lies before this time.
    Watermark(Timestamp),
    /// There will be no later output.
    Complete,
}

/// What became of an offered key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Offer {
    /// Its output will be emitted.
    New,
    /// It was seen before, or lies behind the timestamp cursor.
    Seen,
    /// It was new, but there was no output to build. It is not remembered.
    Withdrawn,
}

/// All that a poll goes by, but for the seen keys.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Terms<'a> {
    pub(super) dedup: Dedup,
    pub(super) hash: KeyHash,
    pub(super) time: Timestamp,
    pub(super) newest: Option<Timestamp>,
    #[serde(borrow)]
    pub(super) cursor: Option<&'a [u8]>,
}

/// Collects the new outputs of one poll.
pub struct Round<'a, O> {
    pub(super) terms: Terms<'a>,
    pub(super) seen: &'a SeenSet,
    index: Option<Index>,
    pub(super) keys: HashSet<u128>,
    pub(super) listed_again: Vec<u128>,
    pub(super) dropped: usize,
    pub(super) skipped: usize,
    pub(super) gap: Option<String>,
    pub(super) cursor: Option<Vec<u8>>,
    pub(super) delay: Option<Duration>,
    pub(super) remarks: Remarks,
    /// Each with the hash of its key. As bytes it leaves the pair aligned as the output is, so the
    /// outputs can be taken out in place.
    pub(super) outputs: Vec<(Timestamped<O>, [u8; 16])>,
}

impl<'a, O> Round<'a, O> {
    pub(super) fn new(terms: Terms<'a>, seen: &'a SeenSet) -> Self {
        Self {
            terms,
            seen,
            index: None,
            keys: HashSet::new(),
            listed_again: Vec::new(),
            dropped: 0,
            skipped: 0,
            gap: None,
            cursor: None,
            delay: None,
            remarks: Remarks::default(),
            outputs: Vec::new(),
        }
    }

    /// The wall time of this poll: when it began, or under [`Cadence::Ticks`](super::Cadence) its
    /// tick.
    pub fn time(&self) -> Timestamp {
        self.terms.time
    }

    /// The latest event time of earlier rounds, under the timestamp cursor.
    pub fn newest(&self) -> Option<Timestamp> {
        self.terms.newest
    }

    /// How far outputs may be out of order: the timestamp cursor's lateness, or zero.
    pub fn lateness(&self) -> Duration {
        match self.terms.dedup {
            Dedup::TimestampCursor { lateness } => lateness,
            Dedup::Off | Dedup::AllKeys | Dedup::WhileListed => Duration::ZERO,
        }
    }

    /// What the last [`Self::set_cursor`] of an earlier round of this input stored.
    pub fn cursor(&self) -> Option<&[u8]> {
        self.terms.cursor
    }

    /// Stores a position for later polls, such as a page token. It is committed with the outputs.
    pub fn set_cursor(&mut self, cursor: Vec<u8>) {
        self.cursor = Some(cursor);
        self.remarks.cursor_skips_nothing = false;
    }

    /// Has the next poll of this input come after `delay`, in place of the interval. With zero it
    /// comes at once, as for the next page of a listing.
    pub fn set_delay(&mut self, delay: Duration) {
        self.delay = Some(delay);
    }

    /// Whether `key` is remembered from an earlier round.
    pub fn has_seen(&self, key: &[u8]) -> bool {
        self.terms.dedup != Dedup::Off && self.knows(self.hash_of(key))
    }

    fn knows(&self, hash: u128) -> bool {
        match &self.index {
            Some(index) => index.finds(hash, self.seen),
            None => self.seen.contains(hash),
        }
    }

    /// Offers `key` if that adds nothing, and says whether it did. A new key is left for
    /// [`Self::offer`].
    pub fn offer_again(&mut self, key: &[u8]) -> bool {
        self.try_offer::<Infallible>(key, || Ok(None)) == Ok(Offer::Seen)
    }

    /// Counts outputs that are new, and are lost because they lie behind the timestamp cursor.
    #[doc(hidden)]
    pub fn note_skipped(&mut self, count: usize) {
        self.skipped += count;
    }

    /// Says why the poll leaves out some of its input until a failure has passed.
    #[doc(hidden)]
    pub fn note_gap(&mut self, why: Option<String>) {
        self.gap = why;
    }

    /// Offers the output with `key`. `build` runs only if the key is new. Of two offers of one key,
    /// the first wins.
    pub fn offer(&mut self, key: &[u8], timestamp: Timestamp, build: impl FnOnce() -> O) -> Offer {
        let Ok(offer) = self.try_offer::<Infallible>(key, || {
            let value = build();
            Ok(Some(Timestamped { value, timestamp }))
        });
        offer
    }

    /// Like [`Self::offer`], where finding the output and its time costs something, can fail, or
    /// can come to nothing.
    pub fn try_offer<E>(
        &mut self,
        key: &[u8],
        build: impl FnOnce() -> Result<Option<Timestamped<O>>, E>,
    ) -> Result<Offer, E> {
        self.try_offer_hashed(self.hash_of(key), build)
    }

    /// The hash by which `key` is remembered, if keys are.
    #[doc(hidden)]
    pub fn hash_of(&self, key: &[u8]) -> u128 {
        match self.terms.dedup {
            Dedup::Off => 0,
            _ => self.terms.hash.of(key),
        }
    }

    /// Speeds up the offers of a few dozen hashes that are about to be made.
    #[doc(hidden)]
    pub fn prefetch(&self, hashes: &[u128]) {
        if let Some(index) = &self.index {
            index.prefetch(hashes, self.seen);
        }
    }

    /// Like [`Self::try_offer`], with what [`Self::hash_of`] gave.
    #[doc(hidden)]
    pub fn try_offer_hashed<E>(
        &mut self,
        hash: u128,
        build: impl FnOnce() -> Result<Option<Timestamped<O>>, E>,
    ) -> Result<Offer, E> {
        let hash = (self.terms.dedup != Dedup::Off).then_some(hash);
        if self.index.is_none() && self.dropped > self.seen.len() / 64 {
            self.index = Index::of(self.seen);
        }
        let earlier = hash.filter(|&hash| self.knows(hash));
        if earlier.is_some() || hash.is_some_and(|hash| self.keys.contains(&hash)) {
            if self.terms.dedup == Dedup::WhileListed {
                self.listed_again.extend(earlier);
            }
            self.dropped += 1;
            return Ok(Offer::Seen);
        }
        let Some(output) = build()? else {
            return Ok(Offer::Withdrawn);
        };
        // The key that would prove it new may have been retired.
        if Some(output.timestamp) < self.terms.dedup.floor(self.terms.newest) {
            self.dropped += 1;
            return Ok(Offer::Seen);
        }
        self.keys.extend(hash);
        self.outputs.push((output, hash.unwrap_or(0).to_le_bytes()));
        Ok(Offer::New)
    }
}
