//! An input in a state file.
//!
//! Its schedule and its progress toward termination are not kept: each run polls at least once.

use std::sync::Arc;

use super::held::Held;
use super::{Polled, Polling};
use crate::Timestamp;
use crate::seen::SeenSet;
use crate::state::{Change, Position, Saved};

impl Polling {
    /// This input, which has just arrived, with what an earlier run stored of it.
    #[must_use]
    pub fn restored(mut self, saved: Saved) -> Self {
        let Saved {
            position,
            seen,
            held,
        } = saved;
        self.resume.watermark = self.resume.watermark.max(position.watermark);
        self.hash = position.hash.unwrap_or(self.hash);
        (self.newest, self.cursor) = (position.newest, position.mark);
        self.seen = Arc::new(SeenSet::restored(seen));
        self.held = (!held.is_empty()).then(|| {
            Arc::new(Held {
                outputs: held,
                watermark: Timestamp::MIN,
            })
        });
        self
    }

    /// Gives it `cursor` unless it has one, and says whether it did.
    pub fn start_at(&mut self, cursor: Vec<u8>) -> bool {
        let is_first = self.cursor.is_none();
        self.cursor.get_or_insert(cursor);
        is_first
    }

    /// The change that leaves everything as it is here.
    pub fn unchanged(&self) -> Change {
        let mut change = Change::of_split(None, self.resume.watermark);
        change.position = Position {
            mark: self.cursor.clone(),
            hash: Some(self.hash),
            newest: self.newest,
            ..change.position
        };
        change.held_kept = self.held.as_ref().map_or(0, |held| held.outputs.len());
        change
    }
}

impl<O> Polled<O> {
    /// What this round on `from` changes, unless that is the watermark alone.
    pub fn change(&self, from: &Polling) -> Option<Change> {
        let next = self.residual.as_ref().or(self.last.as_ref())?;
        let mut change = next.unchanged();
        if !Arc::ptr_eq(&from.seen, &next.seen) {
            change.added = next.seen.without(&from.seen).collect();
            change.removed = from.seen.without(&next.seen).map(|key| key.0).collect();
        }
        if let (None, Some(held)) = (&from.held, &next.held) {
            (change.held_kept, change.held_added) = (0, held.outputs.clone());
        }
        if change.position.watermark == Timestamp::MAX {
            change.position.watermark = self.stopped_at.unwrap_or(from.resume.watermark);
        }
        let same = self.outputs.is_empty()
            && change.added.is_empty()
            && change.removed.is_empty()
            && next.cursor == from.cursor
            && next.newest == from.newest;
        (!same).then_some(change)
    }

    /// The change that remembers the output at `index` alone.
    pub fn change_for(&self, from: &Polling, index: usize) -> Option<Change> {
        Some(Change {
            added: vec![self.key(index)?],
            ..from.unchanged()
        })
    }
}
