//! What a poll says of its own listing, beside its outputs and its promise.

use serde::{Deserialize, Serialize};

use super::{Dedup, Round};
use crate::Timestamp;

/// The default says nothing, and is all that a poll function of protocol 1 can say.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Remarks {
    pub(super) partial: bool,
    pub(super) cursor_limit: Option<Timestamp>,
    /// The hash of each key that is replaced, and the hash and time of the key in its place.
    pub(super) replaced: Vec<(u128, (u128, Timestamp))>,
    pub(super) cursor_skips_nothing: bool,
    pub(super) stamped_by_poll: bool,
}

#[doc(hidden)]
impl<O> Round<'_, O> {
    /// Which keys are remembered.
    pub fn dedup(&self) -> Dedup {
        self.terms.dedup
    }

    /// Whether anything is remembered of the outputs of earlier rounds.
    pub fn follows_outputs(&self) -> bool {
        self.seen.len() > 0 || self.terms.newest.is_some()
    }

    /// Says that the listing may have missed outputs. Then no key is forgotten, and the timestamp
    /// cursor stays where it is.
    pub fn note_partial(&mut self) {
        self.remarks.partial = true;
    }

    /// Keeps the timestamp cursor from passing `limit`, which is no later than [`Self::time`]. Later
    /// outputs are emitted all the same, and their keys are kept.
    ///
    /// A cursor that lies ahead of the poll itself was set by a wrong clock. It goes back to one
    /// interval before `limit`, and the next poll may repeat outputs from there on.
    pub fn limit_timestamp_cursor(&mut self, limit: Timestamp) {
        self.remarks.cursor_limit = Some(limit);
    }

    /// If `old` was seen, remembers `new` in its place with no output, and says so. `new` must not
    /// have been seen. `timestamp` is the event time of their output.
    pub fn replace_key(&mut self, old: &[u8], new: &[u8], timestamp: Timestamp) -> bool {
        if !self.has_seen(old) {
            return false;
        }
        let (old, new) = (self.hash_of(old), self.hash_of(new));
        if self.keys.insert(new) {
            let time = self.terms.dedup.key_time(timestamp);
            self.remarks.replaced.push((old, (new, time)));
        }
        self.dropped += 1;
        true
    }

    /// Like [`Self::set_cursor`], for a cursor with which the next poll still lists all that this one
    /// did. It is stored even if outputs are put back.
    pub fn set_notes(&mut self, cursor: Vec<u8>) {
        self.set_cursor(cursor);
        self.remarks.cursor_skips_nothing = true;
    }

    /// Says that every output, now and later, has the time of its poll. So the watermark may move on
    /// to the next tick, and an output that a clock has put behind the watermark is moved up to it.
    pub fn note_stamped_by_poll(&mut self) {
        self.remarks.stamped_by_poll = true;
    }
}
