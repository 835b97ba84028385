//! The engine's Watch against a simple model, with splits and retries at any step.
#![cfg(test)]

#[path = "../../wellhead-core/tests/seeded/mod.rs"]
mod seeded;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use proptest::prelude::*;
use wellhead::engine::*;
use wellhead_core::runner::RunnerProfile;
use wellhead_core::watch::*;
use wellhead_core::{Timestamp, Timestamped};

type Restriction = WatchRestriction<u8>;
/// Keys and their event times.
type Listing = Vec<(u8, i64)>;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Moment {
    BeforeBegin,
    DuringPoll,
    AfterClaim,
}

#[derive(Clone, Copy, Debug)]
struct Attempt {
    split: Option<Moment>,
    fails: bool,
}

fn attempt() -> impl Strategy<Value = Attempt> {
    let moment = prop::sample::select(vec![
        Moment::BeforeBegin,
        Moment::DuringPoll,
        Moment::AfterClaim,
    ]);
    (prop::option::of(moment), prop::bool::weighted(0.3))
        .prop_map(|(split, fails)| Attempt { split, fails })
}

struct Key;

impl OutputCodec<u8> for Key {
    fn encode(&self, key: &u8) -> wellhead_core::Result<Vec<u8>> {
        Ok(vec![*key])
    }

    fn decode(&self, bytes: &[u8]) -> wellhead_core::Result<u8> {
        Ok(bytes[0])
    }
}

fn stored(restriction: &Restriction) -> Restriction {
    Restriction::decode(&restriction.encode(&Key).unwrap(), &Key).unwrap()
}

fn plain(outputs: &[Timestamped<u8>]) -> Listing {
    let pair = |output: &Timestamped<u8>| (output.value, output.timestamp.micros());
    outputs.iter().map(pair).collect()
}

/// What should be emitted, and the watermark after each round.
fn model(
    polls: &[(Listing, Option<i64>)],
    lateness: Option<i64>,
    listed: bool,
) -> (Listing, Vec<i64>) {
    let mut seen = BTreeMap::new();
    let (mut emitted, mut watermarks) = (Listing::new(), Vec::new());
    let (mut floor, mut watermark) = (None, Timestamp::MIN.micros());
    for (listing, promised) in polls {
        let mut new = Listing::new();
        for &(key, time) in listing {
            if Some(time) >= floor && !seen.contains_key(&key) {
                seen.insert(key, time);
                new.push((key, time));
            }
        }
        new.sort_by_key(|&(_, time)| time);
        emitted.extend(&new);
        let newest = emitted.iter().map(|&(_, time)| time).max();
        floor = lateness.zip(newest).map(|(late, newest)| newest - late);
        seen.retain(|_, time| Some(*time) >= floor);
        seen.retain(|key, _| !listed || listing.iter().any(|(other, _)| other == key));
        let next = promised.or(new.first().map(|&(_, time)| time)).or(floor);
        watermark = watermark.max(next.unwrap_or(watermark));
        watermarks.push(watermark);
    }
    watermarks.pop();
    (emitted, watermarks)
}

/// A runner that keeps only what it has committed.
struct Run<'a> {
    engine: WatchEngine<'a, (), Key>,
    stage: Arc<Stage>,
    polls: &'a [(Listing, Option<i64>)],
    rounds: usize,
    /// The watermark when the latest poll began.
    before_poll: i64,
    emitted: Listing,
    watermarks: Vec<i64>,
}

impl Run<'_> {
    /// Runs one turn, and returns what is left.
    fn turn(&mut self, from: &Polling, attempt: Attempt) -> Option<Restriction> {
        let whole = Restriction::Polling(from.clone());
        let tracker = Arc::new(Mutex::new(WatchTracker::new(whole.clone())));
        let try_split = || tracker.lock().unwrap().try_split();
        let check_done = || tracker.lock().unwrap().check_done();
        if attempt.split == Some(Moment::BeforeBegin) {
            let (primary, residual) = try_split().unwrap();
            assert_eq!(primary, Restriction::Replay(Arc::default()));
            assert!(self.outputs_without_poll(&tracker).is_empty());
            check_done().unwrap();
            return Some(residual);
        }
        let clock = &self.stage.clock;
        clock.sleep(from.resume.due.since(clock.now()));
        let (bundle, shared) = (self.stage.start_bundle(), Arc::clone(&tracker));
        let turn = self.engine.begin(&bundle, shared, Timestamp::MAX, |round| {
            let (listing, promised) = &self.polls[self.rounds];
            for &(key, time) in listing {
                round.offer(&[key], Timestamp::from_micros(time), || key);
            }
            if attempt.split == Some(Moment::DuringPoll) {
                assert_eq!(try_split(), None, "a running poll was thrown away");
            }
            Ok(promised.map_or(Promise::Inferred, |micros| {
                Promise::Watermark(Timestamp::from_micros(micros))
            }))
        });
        let mut turn = turn.unwrap();
        let was_done = check_done().is_ok();
        let split = try_split();
        let outputs = turn.next().unwrap_or_default();
        let last = turn.finish().unwrap().residual.is_none();
        assert_eq!(was_done, last);
        assert_eq!(split.is_none(), last, "a poll would follow the last");
        assert_eq!(try_split(), None, "the residual was given twice");
        check_done().unwrap();
        let committed = match (&split, attempt.fails) {
            (_, false) => outputs,
            // The runner kept the residual that it asked for, and retries only the primary.
            (Some((primary, _)), true) if attempt.split == Some(Moment::AfterClaim) => {
                self.replay(stored(primary))
            }
            (_, true) => return Some(whole),
        };
        assert!(committed.len() <= self.engine.spec.max_outputs);
        if from.holds_outputs() {
            let announced = from.resume.watermark;
            let passed = committed.iter().any(|output| output.timestamp < announced);
            assert!(
                !passed || announced.micros() == self.before_poll,
                "a held output was passed"
            );
        } else {
            self.rounds += 1;
            self.before_poll = from.resume.watermark.micros();
        }
        self.emitted.extend(plain(&committed));
        let (_, residual) = split?;
        if let Restriction::Polling(next) = &residual
            && !next.holds_outputs()
        {
            self.watermarks.push(next.resume.watermark.micros());
        }
        Some(residual)
    }

    fn outputs_without_poll(&self, tracker: &Shared<WatchTracker<u8>>) -> Outputs<u8> {
        let (bundle, tracker) = (self.stage.start_bundle(), Arc::clone(tracker));
        let poll = |_: &mut Round<'_, u8>| panic!("a primary would poll again");
        let turn = self.engine.begin(&bundle, tracker, Timestamp::MAX, poll);
        turn.unwrap().next().unwrap_or_default()
    }

    fn replay(&self, primary: Restriction) -> Outputs<u8> {
        let tracker = Arc::new(Mutex::new(WatchTracker::new(primary)));
        let outputs = self.outputs_without_poll(&tracker);
        assert_eq!(tracker.lock().unwrap().try_split(), None);
        tracker.lock().unwrap().check_done().unwrap();
        outputs
    }
}

proptest! {
    #![proptest_config(seeded::config())]

    #[test]
    fn splits_retries_and_caps_change_neither_outputs_nor_watermarks(
        polls in prop::collection::vec(
            (prop::collection::vec((0..40u8, 0..60i64), 0..12), prop::option::of(0..60i64)),
            1..12,
        ),
        attempts in prop::collection::vec(attempt(), 0..30),
        lateness in prop::option::of(0..30i64),
        listed in any::<bool>(),
        cap in prop::option::of(1..5usize),
        sha in any::<bool>(),
    ) {
        let spec = WatchSpec {
            termination: Termination::AfterIterations(polls.len() as u64),
            max_outputs: cap.unwrap_or(usize::MAX),
            dedup: lateness.map_or(if listed { Dedup::WhileListed } else { Dedup::AllKeys }, |micros| Dedup::TimestampCursor {
                lateness: Duration::from_micros(micros.unsigned_abs()),
            }),
            hash: if sha { KeyHash::Sha256 } else { KeyHash::Murmur3 },
            ..WatchSpec::every(Duration::from_secs(1))
        };
        let clock = Clock::virtual_at(Timestamp::from_micros(0));
        let engine = WatchEngine { spec: &spec, codec: &Key, termination_clock: None };
        let initial = engine.initial(&clock, &(), Timestamp::MIN).unwrap();
        let stage = Stage::new(StageId::default(), RunnerProfile::FN_API, clock, None);
        let mut run = Run { engine, stage: Arc::new(stage), polls: &polls, rounds: 0, before_poll: 0, emitted: vec![], watermarks: vec![] };
        let mut attempts = attempts.into_iter();
        let mut left = Some(Restriction::Polling(initial));
        while let Some(Restriction::Polling(from)) = left.as_ref().map(stored) {
            left = run.turn(&from, attempts.next().unwrap_or(Attempt { split: None, fails: false }));
        }
        prop_assert_eq!(run.rounds, polls.len());
        prop_assert_eq!((run.emitted, run.watermarks), model(&polls, lateness, listed && lateness.is_none()));
    }
}
