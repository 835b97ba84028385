//! What the engine does on each runner, in virtual time.
#![cfg(test)]

use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use wellhead::engine::*;
use wellhead::state::{CommitPolicy, Session, State};
use wellhead_core::read::*;
use wellhead_core::runner::RunnerProfile;
use wellhead_core::watch::*;
use wellhead_core::{Result, Ticket, Timestamp, Timestamped};

const HOUR: Duration = Duration::from_secs(3600);
const START: i64 = 1_000_000_000;

/// Records of `size` bytes, until there have been `end`.
#[derive(Clone, Default)]
struct Blocks {
    size: usize,
    end: i64,
    acknowledged: Arc<AtomicI64>,
    closes: Arc<AtomicUsize>,
}

struct Reader(Blocks, i64);

impl UnboundedSource for Blocks {
    type Mark = i64;
    type Reader = Reader;

    fn open(&self, mark: Option<i64>) -> Result<Reader> {
        Ok(Reader(self.clone(), mark.unwrap_or(0)))
    }
}

impl UnboundedReader for Reader {
    type Record = Vec<u8>;
    type Mark = i64;

    fn read(&mut self, batch: &mut Vec<Timestamped<Vec<u8>>>, most: Budget) -> Result<ReadStatus> {
        while batch.len() < most.records && self.1 < self.0.end {
            let (value, timestamp) = (vec![0; self.0.size], Timestamp::from_micros(self.1));
            batch.push(Timestamped { value, timestamp });
            self.1 += 1;
        }
        Ok(match self.1 < self.0.end {
            true => ReadStatus::More,
            false => ReadStatus::Finished,
        })
    }

    fn bytes_in(records: &[Timestamped<Vec<u8>>]) -> usize {
        records.iter().map(|record| record.value.len()).sum()
    }

    fn watermark(&mut self) -> Result<Timestamp> {
        Ok(Timestamp::from_micros(self.1))
    }

    fn checkpoint(&mut self) -> Result<Checkpoint<i64>> {
        let (acknowledged, next) = (Arc::clone(&self.0.acknowledged), self.1);
        Ok(Checkpoint::at(next).on_commit(move || {
            acknowledged.store(next, Relaxed);
            Ok(())
        }))
    }

    fn close(&mut self) -> Result<()> {
        self.0.closes.fetch_add(1, Relaxed);
        Ok(())
    }
}

fn stage(runner: RunnerProfile, session: Option<SharedSession>) -> Arc<Stage> {
    // Tests run side by side, and stages of one job know of each other.
    let job = fastrand::u64(..);
    let clock = Clock::virtual_at(Timestamp::from_micros(START));
    Arc::new(Stage::new(
        StageId { job, transform: 0 },
        runner,
        clock,
        session,
    ))
}

fn blocks(size: usize, end: i64) -> Blocks {
    Blocks {
        size,
        end,
        ..Blocks::default()
    }
}

fn read_engine() -> ReadEngine<Blocks> {
    ReadEngine::new(ReadSettings::new(ReadLimits::new(HOUR, usize::MAX, HOUR)))
}

fn begin_read(
    engine: &ReadEngine<Blocks>,
    bundle: &Bundle,
    source: &Blocks,
    from: Option<ReadRestriction>,
) -> ReadTurn<Blocks> {
    let from = from.unwrap_or(ReadRestriction::initial(Bounds::default(), Ticket(0)));
    let (tracker, id) = (Mutex::new(ReadTracker::new(from)), SplitId::new(0, b""));
    (engine.begin(bundle, tracker.into(), id, || Ok(vec![source.clone()]))).unwrap()
}

fn commit(bundle: Bundle) {
    for acks in bundle.finish().commit().unwrap() {
        assert!(acks.run().failed.is_empty());
    }
}

#[test]
fn a_turn_ends_with_the_record_that_reaches_its_bytes() {
    let mut engine = read_engine();
    engine.settings.limits.max_bytes = 100_500;
    let (stage, source, mut left) = (stage(RunnerProfile::FN_API, None), blocks(1000, 250), None);
    let mut counts = Vec::new();
    while counts.is_empty() || left.is_some() {
        let mut turn = begin_read(&engine, &stage.start_bundle(), &source, left);
        counts.push((&mut turn).flatten().count());
        left = turn.finish().unwrap().residual;
    }
    assert_eq!(counts, [101, 101, 48]);
}

#[test]
fn a_dropped_turn_closes_its_reader_and_its_bundle_acknowledges_nothing() {
    let (engine, source) = (read_engine(), blocks(1, 100));
    let bundle = stage(RunnerProfile::PRISM, None).start_bundle();
    let mut turn = begin_read(&engine, &bundle, &source, None);
    assert!(turn.next().is_some() && turn.next().is_some());
    drop(turn);
    assert_eq!(source.closes.load(Relaxed), 1);
    commit(bundle);
    assert_eq!(source.acknowledged.load(Relaxed), 0);
}

#[test]
fn an_unknown_runner_has_to_finalize_a_later_bundle_before_anything_is_acknowledged() {
    for (runner, wanted) in [("prism", vec![3]), ("some other", vec![0, 3, 3])] {
        let (engine, source) = (read_engine(), blocks(1, 3));
        let (stage, mut left) = (stage(RunnerProfile::named(runner), None), None);
        let mut acknowledged = Vec::new();
        while acknowledged.is_empty() || left.is_some() {
            let bundle = stage.start_bundle();
            let mut turn = begin_read(&engine, &bundle, &source, left);
            (&mut turn).for_each(drop);
            let outcome = turn.finish().unwrap();
            commit(bundle);
            acknowledged.push(source.acknowledged.load(Relaxed));
            (stage.clock).sleep(outcome.deferral.map_or(Duration::ZERO, |it| it.delay));
            left = outcome.residual;
        }
        assert_eq!(acknowledged, wanted, "{runner}");
    }
}

fn watch(spec: &WatchSpec<()>) -> WatchEngine<'_, (), RawBytes> {
    WatchEngine {
        spec,
        codec: &RawBytes,
        termination_clock: None,
    }
}

fn begin_round(
    spec: &WatchSpec<()>,
    bundle: &Bundle,
    from: Polling,
    poll: impl FnOnce(&mut Round<'_, Vec<u8>>) -> Result<Promise>,
) -> WatchTurn<Vec<u8>> {
    let tracker = Mutex::new(WatchTracker::new(WatchRestriction::Polling(from)));
    (watch(spec).begin(bundle, tracker.into(), Timestamp::MAX, poll)).unwrap()
}

#[test]
fn polls_are_exactly_one_interval_apart_however_a_runner_treats_resume_delays() {
    let kept: fn(Duration) -> Duration = |delay| delay;
    let cut_to_seconds = |delay: Duration| Duration::from_secs(delay.as_secs());
    for (runner, wait) in [
        (RunnerProfile::PRISM, kept),
        (RunnerProfile::FLINK, cut_to_seconds),
        (RunnerProfile::FN_API, |_| Duration::ZERO),
    ] {
        for millis in [300, 1500, 3000] {
            let (stage, spec) = (
                stage(runner, None),
                WatchSpec::every(Duration::from_millis(millis)),
            );
            let mut left = watch(&spec)
                .initial(&stage.clock, &(), Timestamp::MIN)
                .unwrap();
            stage.hold_watermark(&left.resume);
            let (mut polls, mut bundles) = (Vec::new(), 0);
            while polls.len() < 5 {
                let bundle = stage.start_bundle();
                let turn = begin_round(&spec, &bundle, left, |round| {
                    polls.push(round.time().micros() - START);
                    Ok(Promise::Inferred)
                });
                let (outcome, end) = (turn.finish().unwrap(), bundle.finish());
                let delay = wait(outcome.deferral.unwrap().delay);
                stage.clock.sleep(end.idle_sleep + delay);
                (left, bundles) = (outcome.residual.unwrap(), bundles + 1);
                end.commit().unwrap();
                assert!(bundles < 100, "{runner:?} spins");
            }
            let wanted = Vec::from_iter((0..5).map(|n| n * 1000 * millis as i64));
            assert_eq!(polls, wanted, "{runner:?}");
        }
    }
}

#[test]
fn the_end_of_a_job_stores_a_finished_round_and_never_a_dropped_one() {
    for policy in [CommitPolicy::Fused, CommitPolicy::End] {
        let folder = tempfile::tempdir().unwrap();
        let (state, spec) = (
            State::new(folder.path().join("db"), "job"),
            WatchSpec::every(HOUR),
        );
        let outputs = [false, true, true].map(|finishes| {
            let session = SharedSession::new(Session::open(&state, "poll", None, policy).unwrap());
            let stage = stage(RunnerProfile::FN_API, Some(session.clone()));
            let initial = watch(&spec)
                .initial(&stage.clock, &(), Timestamp::MIN)
                .unwrap();
            let from = session.with(|it| it.restore_watch(b"input", "input", initial));
            let bundle = stage.start_bundle();
            let mut turn = begin_round(&spec, &bundle, from.unwrap(), |round| {
                round.offer(b"a", round.time(), || b"a".to_vec());
                Ok(Promise::Complete)
            });
            let outputs = turn.next().unwrap_or_default().len();
            match finishes {
                true => drop(turn.finish().unwrap()),
                false => drop(turn),
            }
            commit(bundle);
            session.take().unwrap().finish().unwrap();
            outputs
        });
        assert_eq!(outputs, [1, 1, 0], "{policy:?}");
    }
}
