//! Merges the session windows that go into a shuffle, as its runner will.

use std::collections::HashMap;

use crate::Timestamp;

/// A window of one key, before or after merging.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionWindow {
    /// The hash of its key and of its step. Keys that collide only make a session seem longer.
    pub key: u128,
    /// The first time in it.
    pub start: Timestamp,
    /// The first time after it.
    pub end: Timestamp,
    /// The last time at which it can be written.
    pub expiry: Timestamp,
}

/// The sessions that may not have been written yet, each with the first batch that went into it.
#[derive(Debug, Default)]
pub(super) struct OpenSessions {
    by_key: HashMap<u128, Vec<(SessionWindow, u64)>>,
    /// How many batches have gone in.
    pub(super) batches: u64,
}

impl OpenSessions {
    /// Windows that only touch count as merged, which is the careful side.
    pub(super) fn add(&mut self, batch: impl IntoIterator<Item = SessionWindow>) {
        self.batches += 1;
        for mut new in batch {
            // They lie apart, in ascending order.
            let (sessions, mut first) = (self.by_key.entry(new.key).or_default(), self.batches);
            let from = sessions.partition_point(|it| it.0.end < new.start);
            let to = sessions.partition_point(|it| it.0.start <= new.end);
            for (old, batch) in sessions.drain(from..to.max(from)) {
                (new.start, new.end) = (new.start.min(old.start), new.end.max(old.end));
                (new.expiry, first) = (new.expiry.max(old.expiry), first.min(batch));
            }
            sessions.insert(from, (new, first));
        }
    }

    /// Forgets those that `watermark` has passed. Gives the earliest batch that is in one of the
    /// rest, and when the last of its sessions expires unless it grows.
    pub(super) fn close(&mut self, watermark: Timestamp) -> Option<(u64, Timestamp)> {
        self.by_key.retain(|_, sessions| {
            sessions.retain(|it| it.0.expiry >= watermark);
            !sessions.is_empty()
        });
        let all = self.by_key.values().flatten();
        all.map(|(session, first)| (*first, session.expiry))
            .min_by_key(|&(first, expiry)| (first, std::cmp::Reverse(expiry)))
    }
}
