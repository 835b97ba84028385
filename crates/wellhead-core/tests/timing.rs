//! Chunk budgets, pacing and acknowledgement deadlines, in virtual time.
#![cfg(test)]

use std::time::Duration;

use wellhead_core::Timestamp;
use wellhead_core::pacing::{Admission, BundlePace};
use wellhead_core::read::{AckQueue, Allowance, ReadLimits};

const MILLISECOND: Duration = Duration::from_millis(1);

fn at(millis: i64) -> Timestamp {
    Timestamp::from_micros(millis * 1000)
}

/// The chunk sizes of a turn of at most a second, in which each record takes `each`.
fn chunks(max_records: usize, each: Duration) -> Vec<usize> {
    let mut allowance = Allowance::new(ReadLimits {
        poll_interval: Duration::ZERO,
        max_records,
        max_time: 1000 * MILLISECOND,
    });
    let (mut chunks, mut elapsed) = (Vec::new(), Duration::ZERO);
    while let Some(budget) = allowance.next(elapsed) {
        allowance.spend(budget.records);
        elapsed += each * u32::try_from(budget.records).unwrap();
        chunks.push(budget.records);
    }
    chunks
}

#[test]
fn cheap_records_come_in_few_chunks_up_to_the_exact_cap() {
    let chunks = chunks(10_000, Duration::from_micros(1));
    assert_eq!(chunks.iter().sum::<usize>(), 10_000);
    assert!(chunks.len() <= 6, "{chunks:?}");
}

#[test]
fn a_slow_later_step_overruns_the_time_cap_by_one_record_at_most() {
    assert_eq!(chunks(10_000, 30 * MILLISECOND).iter().sum::<usize>(), 34);
    assert_eq!(chunks(10_000, 5000 * MILLISECOND), [1]);
}

#[test]
fn a_bundle_with_nothing_due_sleeps_until_the_first_work_of_any_stage() {
    let mut pace = BundlePace::default();
    for due in [at(900), at(400)] {
        assert_eq!(pace.admit(due, at(0)), Admission::Early);
        pace.deferred(due);
    }
    assert_eq!(pace.nap([at(700)].into_iter(), at(0)), 400 * MILLISECOND);
    assert_eq!(pace.nap([at(100)].into_iter(), at(0)), 100 * MILLISECOND);
    assert_eq!(pace.nap([at(-5)].into_iter(), at(0)), Duration::ZERO);
}

#[test]
fn a_bundle_that_worked_does_not_sleep() {
    let mut pace = BundlePace::default();
    assert_eq!(pace.admit(at(0), at(0)), Admission::After(Duration::ZERO));
    pace.deferred(at(500));
    assert_eq!(pace.nap(std::iter::empty(), at(0)), Duration::ZERO);
}

#[test]
fn short_waits_cannot_add_up_to_hold_due_work_back() {
    let mut pace = BundlePace::default();
    let admitted = (0..1000).filter(|_| pace.admit(at(1), at(0)) != Admission::Early);
    assert_eq!(admitted.count(), 20);
    assert_eq!(pace.admit(at(0), at(0)), Admission::After(Duration::ZERO));
}

#[test]
fn acknowledgements_leave_once_in_order_and_not_after_their_deadline() {
    let mut queue = AckQueue::default();
    assert_eq!(queue.checkpoint(None, at(0)), None);
    let receipts = [("a", 5), ("b", 50), ("c", 50), ("d", 50)]
        .map(|(name, deadline)| queue.checkpoint(Some(name), at(deadline)).unwrap());
    let released = queue.committed(receipts[2], at(10));
    assert_eq!(
        (released.expired, released.due),
        (vec!["a"], vec!["b", "c"])
    );
    assert!(queue.committed(receipts[1], at(10)).due.is_empty());
    assert_eq!(queue.committed(receipts[3], at(10)).due, ["d"]);
}
