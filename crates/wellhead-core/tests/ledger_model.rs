//! The ledger against a model of two shuffles in a row: whatever the order of events, nothing is
//! released before its record has left the last one, and all is released in the end.
#![cfg(test)]

mod seeded;

use std::time::Duration;

use proptest::prelude::*;
use wellhead_core::Timestamp;
use wellhead_core::state::{CommitPolicy, Entry, Ledger};

fn at(millis: i64) -> Timestamp {
    Timestamp::from_micros(millis * 1000)
}

const ZERO: Duration = Duration::ZERO;
const LIVE: CommitPolicy = CommitPolicy::Watermark {
    levels: 2,
    closes_windows: true,
    stamps_bundles: false,
};

#[derive(Clone, Copy, Debug)]
enum Event {
    /// An element emits a record, this far ahead of the source's watermark or behind it.
    Emit(usize, i64),
    Deliver(usize),
    /// A record leaves its shuffle, and goes into the next one with a time this much later.
    Move(usize, i64),
    Advance(i64),
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        (0..3usize, -5..20i64).prop_map(|(element, ahead)| Event::Emit(element, ahead)),
        any::<usize>().prop_map(Event::Deliver),
        (any::<usize>(), 0..20i64).prop_map(|(which, later)| Event::Move(which, later)),
        (0..15i64).prop_map(Event::Advance),
    ]
}

struct Model {
    ledger: Ledger<(usize, usize)>,
    /// Each record's shuffle and time. The third shuffle is the sink.
    records: Vec<(usize, i64)>,
    undelivered: Vec<Entry>,
    /// The watermark after the source and after each shuffle.
    watermarks: [i64; 3],
    released: Vec<(usize, usize)>,
}

impl Model {
    fn apply(&mut self, event: Event) {
        match event {
            Event::Emit(element, ahead) => {
                let (change, time) = ((element, self.records.len()), self.watermarks[0] + ahead);
                let entry = self
                    .ledger
                    .record(element, change, Some(at(self.watermarks[0])));
                self.undelivered.push(entry);
                self.ledger.saw(0, at(time), ZERO);
                self.records.push((0, time));
            }
            Event::Deliver(which) if !self.undelivered.is_empty() => {
                let entry = self.undelivered.remove(which % self.undelivered.len());
                self.ledger.delivered(entry);
            }
            Event::Move(which, later) if !self.records.is_empty() => {
                let which = which % self.records.len();
                let (level, time) = self.records[which];
                self.records[which] = (level + 1, time + later);
                self.ledger.saw(level + 1, at(time + later), ZERO);
            }
            Event::Advance(by) => self.watermarks[0] += by,
            Event::Deliver(_) | Event::Move(..) => {}
        }
        for level in 0..2 {
            let waiting = self.records.iter().filter(|record| record.0 == level);
            let held = waiting
                .map(|record| record.1)
                .fold(self.watermarks[level], i64::min);
            self.watermarks[level + 1] = self.watermarks[level + 1].max(held);
        }
        while let Some(awaited) = self
            .ledger
            .awaited(ZERO)
            .filter(|&t| t <= at(self.watermarks[2]))
        {
            self.ledger.passed(awaited, ZERO);
        }
        let release = self.ledger.release();
        assert!(release.frontier <= Some(at(self.watermarks[2])));
        for (element, record) in release.changes {
            assert!(self.records[record].0 >= 2, "released too early");
            assert!(
                self.released
                    .iter()
                    .all(|&(l, r)| l != element || r < record)
            );
            self.released.push((element, record));
        }
    }
}

proptest! {
    #![proptest_config(seeded::config())]

    #[test]
    fn changes_leave_in_order_and_only_after_their_work(events in prop::collection::vec(event(), 0..120)) {
        let mut model = Model {
            ledger: Ledger::new(LIVE, None),
            records: Vec::new(),
            undelivered: Vec::new(),
            watermarks: [0; 3],
            released: Vec::new(),
        };
        let count = events.iter().filter(|event| matches!(event, Event::Emit(..))).count();
        let rest = (0..2 * count).flat_map(|n| [Event::Deliver(0), Event::Move(n, 0)]);
        for event in events.into_iter().chain(rest).chain([Event::Advance(1_000_000)]) {
            model.apply(event);
        }
        prop_assert_eq!(model.released.len(), count);
    }
}

#[test]
fn a_restart_emits_nothing_until_the_frontier_has_got_through() {
    let mut ledger = Ledger::<()>::new(LIVE, Some(at(50)));
    assert_eq!(
        (ledger.is_open(), ledger.awaited(ZERO)),
        (false, Some(at(50)))
    );
    ledger.passed(at(50), ZERO);
    assert_eq!((ledger.is_open(), ledger.awaited(ZERO)), (true, None));
    assert!(Ledger::<()>::new(CommitPolicy::Fused, Some(at(50))).is_open());
}

#[test]
fn a_window_that_only_a_stop_closed_does_not_stay_closed() {
    let mut ledger = Ledger::<()>::new(LIVE, None);
    ledger.stopped_at(at(42));
    ledger.passed(at(50), ZERO);
    assert_eq!(ledger.release().frontier, Some(at(42)));
}

#[test]
fn after_a_failed_bundle_the_watermark_releases_nothing() {
    let mut ledger = Ledger::new(LIVE, None);
    let entry = ledger.record(0, (), Some(at(1)));
    ledger.delivered(entry);
    ledger.abandon();
    ledger.passed(Timestamp::MAX, ZERO);
    let release = ledger.release();
    assert_eq!((release.changes.len(), release.frontier), (0, None));
}
