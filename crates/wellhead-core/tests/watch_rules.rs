//! Hashes, state size, schedules and termination of Watch.
#![cfg(test)]

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use wellhead_core::read::CheckpointMark;
use wellhead_core::watch::*;
use wellhead_core::{Error, ErrorKind, Result, Ticket, Timestamp};

const SECOND: Duration = Duration::from_secs(1);

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_micros(seconds * 1_000_000)
}

fn initial(spec: &WatchSpec<u64>) -> Polling {
    let initial = spec.initial(&7, Timestamp::MIN, at(0).into(), Ticket(0));
    initial.unwrap()
}

/// A round at `now` that lists `keys`, each with itself as its time in microseconds.
fn poll(spec: &WatchSpec<u64>, from: &Polling, now: Timestamp, keys: Range<i64>) -> Polled<i64> {
    try_poll(spec, from, now, keys).unwrap()
}

fn try_poll(
    spec: &WatchSpec<u64>,
    from: &Polling,
    now: Timestamp,
    keys: Range<i64>,
) -> Result<Polled<i64>> {
    spec.round(
        from,
        &Number,
        || Ok(now.into()),
        Ticket(1),
        |round| {
            for key in keys {
                round.offer(&key.to_le_bytes(), Timestamp::from_micros(key), || key);
            }
            Ok(Promise::Inferred)
        },
    )
}

struct Number;

impl OutputCodec<i64> for Number {
    fn encode(&self, number: &i64) -> Result<Vec<u8>> {
        CheckpointMark::encode(number)
    }

    fn decode(&self, bytes: &[u8]) -> Result<i64> {
        CheckpointMark::decode(bytes)
    }
}

fn size(polling: &Polling) -> usize {
    WatchRestriction::Polling(polling.clone())
        .encode(&Number)
        .unwrap()
        .len()
}

/// The second of the last of at most 20 polls, one a second, with new keys at `outputs_at`.
fn last_poll(termination: Termination<u64>, outputs_at: &[i64]) -> Option<i64> {
    let spec = WatchSpec {
        termination,
        ..WatchSpec::every(SECOND)
    };
    let mut polling = initial(&spec);
    for second in 0..20 {
        let keys = second..second + i64::from(outputs_at.contains(&second));
        match poll(&spec, &polling, at(second), keys).residual {
            Some(next) => polling = next,
            None => return Some(second),
        }
    }
    None
}

#[test]
fn hashes_match_published_vectors() {
    // MurmurHash3_x64_128 with seed 0, as in Guava's Murmur3Hash128Test.
    for (key, hash) in [
        ("", 0),
        ("hell", 0x629942693e10f867_92db0b82baeb5347),
        ("hello", 0xcbd8a7b341bd9b02_5b1e906a48ae1d19),
        (
            "The quick brown fox jumps over the lazy dog",
            0xe34bbc7bbc071b6c_7a433ca9c49a9347,
        ),
        (
            "The quick brown fox jumps over the lazy cog",
            0x658ca970ff85269a_43fee3eaa68e5c3e,
        ),
    ] {
        assert_eq!(KeyHash::Murmur3.of(key.as_bytes()), hash, "{key:?}");
    }
    // FIPS 180's one-block example.
    assert_eq!(
        KeyHash::Sha256.of(b"abc"),
        0xba7816bf8f01cfea_414140de5dae2223
    );
}

#[test]
fn a_large_seen_set_finds_every_key_at_16_bytes_each() {
    let spec = WatchSpec::every(SECOND);
    let empty = initial(&spec);
    let first = poll(&spec, &empty, at(0), 0..30_000).residual.unwrap();
    let second = poll(&spec, &first, at(1), 0..50_000);
    assert!(second.outputs.iter().map(|o| o.value).eq(30_000..50_000));
    let full = second.residual.unwrap();
    assert!(poll(&spec, &full, at(2), 0..50_000).outputs.is_empty());
    assert_eq!(size(&full) - size(&empty), 16 * 50_000 + 2);
}

#[test]
fn an_output_is_built_only_for_a_new_key() {
    let spec = WatchSpec::every(SECOND);
    let polling = poll(&spec, &initial(&spec), at(0), 0..1).residual.unwrap();
    let polled = spec.round(
        &polling,
        &Number,
        || Ok(at(1).into()),
        Ticket(1),
        |round| {
            round.offer(&0i64.to_le_bytes(), at(1), || panic!("built"));
            Ok(Promise::Inferred)
        },
    );
    assert_eq!(polled.unwrap().dropped, 1);
}

#[test]
fn ten_thousand_empty_polls_keep_the_restriction_at_its_size() {
    let spec = WatchSpec {
        termination: Termination::AfterIterations(u64::MAX),
        ..WatchSpec::every(SECOND)
    };
    let mut polling = poll(&spec, &initial(&spec), at(0), 0..5).residual.unwrap();
    let before = size(&polling);
    for second in 0..10_000 {
        polling = poll(&spec, &polling, at(second), 0..0).residual.unwrap();
    }
    assert_eq!(size(&polling), before);
}

#[test]
fn a_million_rising_keys_come_once_each_in_bounded_state_under_the_cursor() {
    let lateness = Duration::from_micros(500);
    let spec = WatchSpec {
        dedup: Dedup::TimestampCursor { lateness },
        ..WatchSpec::every(SECOND)
    };
    let mut polling = initial(&spec);
    for first in (0..1_000_000).step_by(10_000) {
        let polled = poll(&spec, &polling, at(0), 0.max(first - 1000)..first + 10_000);
        assert!(
            polled
                .outputs
                .iter()
                .map(|o| o.value)
                .eq(first..first + 10_000)
        );
        polling = polled.residual.unwrap();
        assert_eq!(polling.seen_keys(), 501);
    }
}

#[test]
fn keys_survive_turning_the_cursor_on() {
    let mut spec = WatchSpec::every(SECOND);
    let polling = poll(&spec, &initial(&spec), at(0), 5..9).residual.unwrap();
    spec.dedup = Dedup::TimestampCursor { lateness: SECOND };
    let polling = poll(&spec, &polling, at(1), 9..10).residual.unwrap();
    assert!(poll(&spec, &polling, at(2), 5..10).outputs.is_empty());
}

#[test]
fn stored_state_is_refused_under_another_hash_or_condition() {
    let mut spec = WatchSpec::every(SECOND);
    let polling = initial(&spec);
    spec.termination = Termination::AfterIterations(3);
    assert_eq!(
        try_poll(&spec, &polling, at(0), 0..0).unwrap_err().kind(),
        ErrorKind::State
    );

    spec.hash = KeyHash::Sha256;
    let error = try_poll(&spec, &polling, at(0), 0..0).unwrap_err();
    assert!(error.to_string().contains("hashed with Murmur3"), "{error}");
}

#[test]
fn a_pause_follows_the_poll_and_ticks_follow_the_start() {
    let mut spec = WatchSpec::every(SECOND);
    spec.start = Some(at(100));
    let next_due = |spec: &WatchSpec<u64>| {
        let polled = poll(spec, &initial(spec), at(150), 0..0);
        polled.residual.unwrap().resume.due
    };
    assert_eq!(next_due(&spec), at(151));
    spec.cadence = Cadence::Ticks;
    assert_eq!(next_due(&spec), at(101));
}

#[test]
fn a_clock_that_was_set_back_costs_one_interval_but_the_start_holds() {
    let mut spec = WatchSpec::every(SECOND);
    let polling = poll(&spec, &initial(&spec), at(500), 0..0)
        .residual
        .unwrap();
    assert_eq!(spec.rescheduled(&polling, at(10)).resume.due, at(11));
    spec.start = Some(at(100));
    assert_eq!(
        spec.rescheduled(&initial(&spec), at(10)).resume.due,
        at(100)
    );
}

#[test]
fn time_limits_hold_only_once_they_are_exceeded() {
    let quiet = || Termination::after_time_since_new_output(2 * SECOND);
    assert_eq!(
        last_poll(Termination::after_total_of(3 * SECOND), &[]),
        Some(4)
    );
    assert_eq!(last_poll(quiet(), &[5, 7]), Some(10));
    assert_eq!(last_poll(quiet(), &[]), None);
}

#[test]
fn a_limit_may_depend_on_the_input() {
    let limit: Limit<u64> = Arc::new(|&input| Ok(Duration::from_secs(input)));
    assert_eq!(last_poll(Termination::AfterTotalOf(limit), &[]), Some(8));
}

#[test]
fn there_is_always_one_poll() {
    assert_eq!(last_poll(Termination::AfterIterations(0), &[]), Some(0));
}

#[test]
fn conditions_combine_at_any_depth() {
    use Termination::{AfterIterations as Polls, Never};
    assert_eq!(last_poll(Polls(3) | Polls(6), &[]), Some(2));
    assert_eq!(last_poll(Polls(3) & Polls(6), &[]), Some(5));
    assert_eq!(last_poll(Polls(3) & Never, &[]), None);
    let total = Termination::after_total_of(8 * SECOND);
    assert_eq!(
        last_poll((Polls(2) | Never | Polls(4)) & total, &[]),
        Some(9)
    );
    assert!((Polls::<()>(3) & Never).is_never());
    assert!(!(Polls::<()>(3) | Never).is_never());
}

#[test]
fn a_quiet_source_under_the_cursor_moves_the_watermark_to_the_floor() {
    let lateness = Duration::from_micros(10);
    let spec = WatchSpec {
        dedup: Dedup::TimestampCursor { lateness },
        ..WatchSpec::every(SECOND)
    };
    let busy = poll(&spec, &initial(&spec), at(0), 0..101)
        .residual
        .unwrap();
    let quiet = poll(&spec, &busy, at(1), 0..101).residual.unwrap();
    assert_eq!([busy, quiet].map(|p| p.resume.watermark.micros()), [0, 90]);
}

#[test]
fn transient_errors_back_off_up_to_the_limit_and_others_fail_at_once() {
    let spec = WatchSpec::every(SECOND);
    let mut polling = initial(&spec);
    let other = Error::new(ErrorKind::UserCode, "");
    assert_eq!(spec.retry(&polling, &other, at(0), Ticket(0)), None);

    let (transient, mut now, mut pauses) = (Error::new(ErrorKind::Transient, ""), at(0), vec![]);
    while let Some(next) = spec.retry(&polling, &transient, now, Ticket(u64::MAX)) {
        polling = spec.rescheduled(&next, now);
        pauses.push(polling.resume.due.since(now).as_millis());
        now = polling.resume.due;
    }
    assert_eq!(
        pauses[..10],
        [200, 400, 800, 1600, 3200, 6400, 12800, 25600, 30000, 30000]
    );
    assert_eq!(now, at(300));
    let jittered = spec.retry(&initial(&spec), &transient, at(0), Ticket(0));
    assert_eq!(jittered.unwrap().resume.due.micros(), 100_000);
}

#[test]
fn a_clock_that_is_set_back_before_the_start_costs_one_interval_once_polling_has_begun() {
    for cadence in [Cadence::Pause, Cadence::Ticks] {
        let spec = WatchSpec {
            cadence,
            start: Some(at(500)),
            ..WatchSpec::every(SECOND)
        };
        let first = poll(&spec, &initial(&spec), at(500), 0..0).residual;
        let waiting = spec.rescheduled(&first.unwrap(), at(10));
        let second = poll(&spec, &waiting, at(11), 0..0).residual.unwrap();
        assert_eq!((waiting.resume.due, second.resume.due), (at(11), at(12)));
    }
}

#[test]
fn a_round_that_is_put_back_keeps_the_cursor_that_finds_it_again() {
    let spec = WatchSpec::every(SECOND);
    let round = |from: &Polling| {
        let page = |round: &mut Round<'_, i64>| {
            let page = round.cursor().map_or(0, |cursor| cursor[0]);
            round.offer(&[page], at(0), || page.into());
            round.set_cursor(vec![page + 1]);
            Ok(Promise::Inferred)
        };
        let polled = spec.round(from, &Number, || Ok(at(0).into()), Ticket(0), page);
        polled.unwrap()
    };
    let from = initial(&spec);
    let put_back = spec.only(&from, &round(&from), &[], at(0).into(), Ticket(0));
    let again = round(&put_back.unwrap().residual.unwrap());
    assert_eq!(again.outputs[0].value, 0);
}

#[test]
fn a_poll_without_remarks_is_answered_as_protocol_1_has_it() {
    let spec = WatchSpec::every(SECOND);
    let poll = |round: &mut Round<'_, i64>| {
        relay::ask(round, |question| {
            let (answer, outputs) = relay::answer(question, |_| Ok(Promise::Complete))?;
            // Each is between the head of its frame and a checksum.
            let question_body = [&[1, 0][..], &[0; 8], &[0, 0, 0, 0]].concat();
            assert_eq!(question[4..question.len() - 4], question_body);
            assert_eq!(answer[4..answer.len() - 4], [2, 0, 0, 0, 0, 0]);
            Ok((answer, outputs))
        })
    };
    let clocks = || Ok(at(0).into());
    let polled = spec.round(&initial(&spec), &Number, clocks, Ticket(0), poll);
    assert!(polled.unwrap().residual.is_none());
}
