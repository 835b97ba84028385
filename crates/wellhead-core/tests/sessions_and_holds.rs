//! A turn waits in the ledger for its merged sessions, for a hold, and with its window.
#![cfg(test)]

mod seeded;

use std::time::Duration;

use proptest::prelude::*;
use wellhead_core::Timestamp;
use wellhead_core::state::{CommitPolicy, Ledger, SessionWindow};

const GAP: i64 = 10;
const ZERO: Duration = Duration::ZERO;

fn at(millis: i64) -> Timestamp {
    Timestamp::from_micros(millis * 1000)
}

fn ledger(stamps_bundles: bool) -> Ledger<usize> {
    let policy = CommitPolicy::Watermark {
        levels: 1,
        closes_windows: stamps_bundles,
        stamps_bundles,
    };
    Ledger::new(policy, None)
}

/// Fires each timer that is due, and gives the turns that are then released.
fn advance(ledger: &mut Ledger<usize>, watermark: i64, now: Duration) -> Vec<usize> {
    while let Some(awaited) = ledger.awaited(now).filter(|&it| it <= at(watermark)) {
        ledger.passed(awaited, now);
    }
    ledger.release().changes
}

/// The end of the session that has `own`, among all `records` of a key and a time.
fn end_of_session(own: (u128, i64), records: &[(u128, i64)]) -> i64 {
    let mut times = Vec::from_iter(records.iter().filter(|it| it.0 == own.0).map(|it| it.1));
    times.sort_unstable();
    let extend = |end: i64, time: &i64| {
        if *time < end {
            end.max(time + GAP)
        } else {
            end
        }
    };
    times.iter().fold(own.1 + GAP, extend)
}

proptest! {
    #![proptest_config(seeded::config())]

    #[test]
    fn no_turn_leaves_before_its_session_has_ended_and_all_leave_in_the_end(
        steps in prop::collection::vec((0..3u128, 0..25i64, 0..8i64), 0..80)
    ) {
        let (mut ledger, mut watermark) = (ledger(false), 0);
        let (mut records, mut released) = (Vec::new(), Vec::new());
        for (key, ahead, by) in steps {
            let time = watermark + ahead;
            let entry = ledger.record(records.len(), records.len(), Some(at(watermark)));
            let (start, end) = (at(time), at(time + GAP));
            ledger.saw_sessions(0, [SessionWindow { key, start, end, expiry: end }]);
            ledger.delivered(entry);
            records.push((key, time));
            watermark += by;
            released.extend(advance(&mut ledger, watermark, ZERO).iter().map(|&it| (it, watermark)));
        }
        for &(turn, then) in &released {
            prop_assert!(end_of_session(records[turn], &records) <= then);
        }
        let rest = advance(&mut ledger, watermark + 10_000, ZERO);
        prop_assert_eq!(released.len() + rest.len(), records.len());
    }
}

#[test]
fn a_hold_has_to_pass_by_the_watermark_and_by_the_clock() {
    let second = Duration::from_secs(1);
    for clock_is_first in [true, false] {
        let mut ledger = ledger(false);
        let entry = ledger.record(0, 7, Some(at(0)));
        ledger.saw(0, at(500), second);
        ledger.delivered(entry);
        assert!(advance(&mut ledger, 501, ZERO).is_empty());
        let (watermark, now) =
            [(9000, second / 2), (1400, second * 9)][usize::from(clock_is_first)];
        assert!(advance(&mut ledger, watermark, now).is_empty());
        assert_eq!(advance(&mut ledger, 9000, second * 9), [7]);
    }
}

#[test]
fn a_stamped_turn_leaves_with_its_own_window_and_no_window_closes_without_it() {
    let mut ledger = ledger(true);
    let [first, second] = [(0, 999), (1, 1999)].map(|(turn, window)| {
        let entry = ledger.record(0, turn, Some(at(window - 500)));
        ledger.saw_in_bundle(&[entry], at(window));
        entry
    });
    ledger.passed(at(1000), ZERO);
    assert_eq!(ledger.release().frontier, Some(at(999)));
    ledger.delivered(first);
    ledger.delivered(second);
    assert_eq!(advance(&mut ledger, 1500, ZERO), [0]);
    assert_eq!(ledger.watermark(), at(1000));
}
