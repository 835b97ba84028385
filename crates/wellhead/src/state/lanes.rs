//! The restrictions that a run has in hand.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use wellhead_core::state::Entry;
use wellhead_core::{Ticket, Timestamp};

use super::parts::Part;
use crate::host::now;

/// A runner may repeat the bundle in which a lane ended, so this many ended ones are still known.
const ENDED_LANES: usize = 4096;

/// One restriction's run of turns.
pub(super) struct Lane {
    pub(super) parts: Arc<[Part]>,
    /// The entry of its last turn.
    pub(super) last_entry: Option<Entry>,
    /// Its watermark is no promise beyond this.
    pub(super) stopped_at: Timestamp,
    /// Since when, and for how many turns, its watermark has stood still.
    pub(super) still: (Timestamp, u32),
    pub(super) start: Start,
    phase: Phase,
    /// The ticket that its last turn began with, and those that its attempts left.
    tickets: Vec<Ticket>,
}

/// How far an input is with its rounds before the first output, which say where it starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Start {
    Unchanged,
    Changed,
    Passed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Restored,
    Running,
    Ended,
}

#[derive(Default)]
pub(super) struct Lanes {
    lanes: HashMap<usize, Lane>,
    by_ticket: HashMap<Ticket, usize>,
    added: usize,
    /// Oldest first.
    ended: VecDeque<usize>,
    running: usize,
    /// How many lanes of each source have not ended.
    unfinished: HashMap<String, usize>,
}

impl Lanes {
    pub(super) fn add(&mut self, parts: Vec<Part>, ticket: Ticket) {
        let lane = Lane {
            parts: parts.into(),
            last_entry: None,
            stopped_at: Timestamp::MAX,
            still: (now(), 0),
            start: Start::Unchanged,
            phase: Phase::Restored,
            tickets: vec![ticket],
        };
        *self.unfinished.entry(lane.source().to_owned()).or_default() += 1;
        self.added += 1;
        self.by_ticket.insert(ticket, self.added);
        self.lanes.insert(self.added, lane);
    }

    /// The lane that has the restriction with `ticket`, and its number.
    pub(super) fn find(&mut self, ticket: Ticket) -> Option<(usize, &mut Lane)> {
        let number = *self.by_ticket.get(&ticket)?;
        Some((number, self.lanes.get_mut(&number)?))
    }

    /// Notes a turn on `from` that left `residual`. Gives the entry of the attempt that it repeats.
    pub(super) fn advance(&mut self, from: Ticket, residual: Option<Ticket>) -> Option<Entry> {
        let number = *self.by_ticket.get(&from)?;
        let lane = self.lanes.get_mut(&number)?;
        let repeated = lane.last_entry.take().filter(|_| lane.tickets[0] == from);
        if lane.tickets[0] != from {
            for ticket in lane.tickets.drain(..).filter(|&ticket| ticket != from) {
                self.by_ticket.remove(&ticket);
            }
            lane.tickets.push(from);
        }
        lane.tickets.extend(residual);
        self.by_ticket.extend(residual.map(|next| (next, number)));

        let after = residual.map_or(Phase::Ended, |_| Phase::Running);
        let before = std::mem::replace(&mut lane.phase, after);
        self.running += usize::from(after == Phase::Running);
        self.running -= usize::from(before == Phase::Running);
        if (before == Phase::Ended) != (after == Phase::Ended) {
            let unfinished = self.unfinished.entry(lane.source().to_owned()).or_default();
            if before == Phase::Ended {
                *unfinished += 1;
                self.ended.retain(|&ended| ended != number);
            } else {
                *unfinished -= 1;
                if *unfinished == 0 {
                    self.unfinished.remove(lane.source());
                }
                self.note_end(number);
            }
        }
        repeated
    }

    fn note_end(&mut self, number: usize) {
        self.ended.push_back(number);
        if self.ended.len() > ENDED_LANES
            && let Some(oldest) = self.ended.pop_front()
            && let Some(lane) = self.lanes.remove(&oldest)
        {
            for ticket in lane.tickets {
                self.by_ticket.remove(&ticket);
            }
        }
    }

    /// Whether a lane has had a turn, and has more to come.
    pub(super) fn any_running(&self) -> bool {
        self.running > 0
    }

    pub(super) fn any_unfinished(&self) -> bool {
        !self.unfinished.is_empty()
    }

    /// Whether a split of `source` has yet to end.
    pub(super) fn is_reading(&self, source: &str) -> bool {
        !source.is_empty() && self.unfinished.contains_key(source)
    }
}

impl Lane {
    fn source(&self) -> &str {
        self.parts.first().map_or("", |part| &part.source)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lanes_that_have_ended_take_no_more_memory_as_they_grow_in_number() {
        let mut lanes = Lanes::default();
        lanes.add(Vec::new(), Ticket(0));
        for input in 1..3 * ENDED_LANES as u64 {
            let (first, second) = (Ticket(2 * input), Ticket(2 * input + 1));
            lanes.add(Vec::new(), first);
            lanes.advance(first, Some(second));
            lanes.advance(second, None);
            assert!(lanes.find(second).is_some(), "its bundle may be repeated");
        }
        let kept = ENDED_LANES + 1;
        assert_eq!((lanes.lanes.len(), lanes.by_ticket.len()), (kept, kept));
        assert!(lanes.any_unfinished() && !lanes.any_running());
        lanes.advance(Ticket(0), None);
        assert!(!lanes.any_unfinished());
    }
}
