//! The engine's reads against a simple model: whatever the runner does, what
//! it commits is the stream, in order, once.
#![cfg(test)]

#[path = "../../wellhead-core/tests/seeded/mod.rs"]
mod seeded;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use proptest::prelude::*;
use wellhead::engine::*;
use wellhead_core::read::*;
use wellhead_core::runner::RunnerProfile;
use wellhead_core::{Error, ErrorKind, Result, Ticket, Timestamp, Timestamped};

#[derive(Clone, Copy, Debug)]
enum Event {
    Record,
    Idle,
    Watermark(i64),
}

#[derive(Debug, Default)]
struct Log {
    opens: usize,
    closes: usize,
    acknowledged: Vec<usize>,
    fail_next_read: bool,
}

/// Each record is its own index among the events.
#[derive(Clone, Default)]
struct Script {
    events: Vec<Event>,
    log: Arc<Mutex<Log>>,
}

struct Reader {
    script: Script,
    next: usize,
}

impl UnboundedSource for Script {
    type Mark = i64;
    type Reader = Reader;

    fn open(&self, mark: Option<i64>) -> Result<Reader> {
        self.log.lock().unwrap().opens += 1;
        Ok(Reader {
            script: self.clone(),
            next: mark.unwrap_or(0) as usize,
        })
    }
}

impl UnboundedReader for Reader {
    type Record = usize;
    type Mark = i64;

    fn read(&mut self, batch: &mut Vec<Timestamped<usize>>, budget: Budget) -> Result<ReadStatus> {
        if std::mem::take(&mut self.script.log.lock().unwrap().fail_next_read) {
            self.next += 1;
            return Err(Error::new(ErrorKind::Transient, "lost the connection"));
        }
        while batch.len() < budget.records {
            let Some(event) = self.script.events.get(self.next) else {
                return Ok(ReadStatus::Finished);
            };
            let (value, timestamp) = (self.next, Timestamp::from_micros(0));
            self.next += 1;
            match event {
                Event::Record => batch.push(Timestamped { value, timestamp }),
                Event::Idle => return Ok(ReadStatus::Idle),
                Event::Watermark(_) => {}
            }
        }
        Ok(ReadStatus::More)
    }

    fn watermark(&mut self) -> Result<Timestamp> {
        let mut passed = self.script.events[..self.next].iter().rev();
        let latest = passed.find_map(|event| match event {
            Event::Watermark(micros) => Some(Timestamp::from_micros(*micros)),
            _ => None,
        });
        Ok(latest.unwrap_or(Timestamp::MIN))
    }

    fn checkpoint(&mut self) -> Result<Checkpoint<i64>> {
        let (log, next) = (Arc::clone(&self.script.log), self.next);
        Ok(Checkpoint::at(next as i64).on_commit(move || {
            log.lock().unwrap().acknowledged.push(next);
            Ok(())
        }))
    }

    fn close(&mut self) -> Result<()> {
        self.script.log.lock().unwrap().closes += 1;
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Reader,
    Downstream,
    AfterCheckpoint,
    OtherWorker,
}

#[derive(Clone, Debug, Default)]
struct Attempt {
    /// The fraction at which the runner asks for a split, before each step of the turn.
    splits: Vec<Option<f64>>,
    fault: Option<Fault>,
}

fn attempt() -> impl Strategy<Value = Attempt> {
    use Fault::*;
    let split = prop::option::of(prop::sample::select(vec![0.0, 0.5, 1.0]));
    let fault = prop::sample::select(vec![Reader, Downstream, AfterCheckpoint, OtherWorker]);
    (
        prop::collection::vec(split, 0..8),
        prop::option::weighted(0.3, fault),
    )
        .prop_map(|(splits, fault)| Attempt { splits, fault })
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        6 => Just(Event::Record),
        1 => Just(Event::Idle),
        2 => (0..100i64).prop_map(Event::Watermark),
        1 => Just(Event::Watermark(i64::MAX)),
    ]
}

/// One worker of a runner that keeps resume delays, in virtual time.
struct Worker {
    stage: Arc<Stage>,
    engine: ReadEngine<Script>,
}

impl Worker {
    fn new(clock: &Clock, max_records: usize) -> Self {
        let hour = Duration::from_secs(3600);
        let stage = Stage::new(
            StageId::default(),
            RunnerProfile::FN_API,
            clock.clone(),
            None,
        );
        Self {
            stage: Arc::new(stage),
            engine: ReadEngine::new(ReadSettings::new(ReadLimits::new(hour, max_records, hour))),
        }
    }

    /// One bundle. Gives its records, its residual and its end, unless it failed.
    fn bundle(
        &self,
        script: &Script,
        from: &ReadRestriction,
        attempt: &Attempt,
    ) -> Option<(Vec<usize>, ReadRestriction, BundleEnd)> {
        let clock = &self.stage.clock;
        clock.sleep(from.resume().unwrap().due.since(clock.now()));
        let tracker = Arc::new(Mutex::new(ReadTracker::new(from.clone())));
        let mut taken = Vec::new();
        let mut splits = attempt.splits.iter();
        let mut runner_may_split = || {
            let fraction = splits.next().copied().flatten();
            taken.extend(fraction.and_then(|it| tracker.lock().unwrap().try_split(it)));
        };

        runner_may_split();
        script.log.lock().unwrap().fail_next_read = attempt.fault == Some(Fault::Reader);
        let (bundle, id) = (self.stage.start_bundle(), SplitId::new(0, b""));
        let splits = || Ok(vec![script.clone()]);
        let mut turn = (self.engine.begin(&bundle, Arc::clone(&tracker), id, splits)).unwrap();
        let mut records = Vec::new();
        for chunk in &mut turn {
            runner_may_split();
            records.extend(chunk.iter().map(|record| record.value));
            if attempt.fault == Some(Fault::Downstream) {
                return None;
            }
        }
        assert!(records.len() <= self.engine.settings.limits.max_records);
        assert!(tracker.lock().unwrap().check_done().is_err());
        let residual = turn.finish().ok()?.residual;
        runner_may_split();
        taken.extend(tracker.lock().unwrap().try_split(0.0));
        tracker.lock().unwrap().check_done().unwrap();

        let expected = (residual.clone()).map(|residual| (ReadRestriction::Finished, residual));
        assert_eq!(taken, Vec::from_iter(expected), "not one residual");
        let residual = residual.unwrap_or(ReadRestriction::Finished);
        (attempt.fault != Some(Fault::AfterCheckpoint))
            .then(|| (records, residual, bundle.finish()))
    }
}

fn clock() -> Clock {
    Clock::virtual_at(Timestamp::from_micros(0))
}

proptest! {
    #![proptest_config(seeded::config())]

    #[test]
    fn splits_and_retries_lose_and_repeat_nothing(
        events in prop::collection::vec(event(), 0..80),
        attempts in prop::collection::vec(attempt(), 0..40),
        max_records in 1..40usize,
    ) {
        let script = Script { events, ..Script::default() };
        let clock = clock();
        let mut workers = [(); 2].map(|()| Worker::new(&clock, max_records));
        let faults = attempts.iter().filter(|attempt| attempt.fault.is_some()).count();
        let mut attempts = attempts.into_iter();
        let (mut committed, mut acknowledged) = (Vec::new(), Vec::new());
        let mut left = ReadRestriction::initial(Bounds::default(), Ticket(0));
        while let Some(&before) = left.resume() {
            let attempt = attempts.next().unwrap_or_default();
            if attempt.fault == Some(Fault::OtherWorker) {
                workers.swap(0, 1);
            }
            let done = workers[0].bundle(&script, &left, &attempt);
            prop_assert_eq!(&script.log.lock().unwrap().acknowledged, &acknowledged);
            let Some((records, residual, end)) = done else { continue };
            committed.extend(records);
            left = ReadRestriction::decode(&residual.encode().unwrap()).unwrap();
            acknowledged.push(match &left {
                ReadRestriction::Reading(Reading { resume, mark, .. }) => {
                    prop_assert!((before.watermark..Timestamp::MAX).contains(&resume.watermark));
                    let Marks(marks) = Marks::decode(mark.as_ref().unwrap()).unwrap();
                    i64::decode(marks[0].as_ref().unwrap()).unwrap() as usize
                }
                _ => script.events.len(),
            });
            let commit = end.commit().unwrap().pop().unwrap();
            commit.run();
            commit.run();
        }
        drop(workers);

        let is_record = |&index: &usize| matches!(script.events[index], Event::Record);
        prop_assert_eq!(committed, Vec::from_iter((0..script.events.len()).filter(is_record)));
        let log = script.log.lock().unwrap();
        prop_assert_eq!(&log.acknowledged, &acknowledged);
        prop_assert_eq!(log.closes, log.opens);
        prop_assert!(log.opens <= 1 + faults);
    }
}

#[test]
fn a_reader_is_evicted_only_when_its_residual_is_long_overdue() {
    let script = Script {
        events: vec![Event::Idle],
        ..Script::default()
    };
    let worker = Worker::new(&clock(), 5);
    let from = ReadRestriction::initial(Bounds::default(), Ticket(0));
    let (_, residual, _) = worker.bundle(&script, &from, &Attempt::default()).unwrap();
    let (clock, due) = (&worker.stage.clock, residual.resume().unwrap().due);
    let evict_at = |time: Timestamp| {
        clock.sleep(time.since(clock.now()));
        worker.engine.evict_idle(&worker.stage.start_bundle());
    };

    evict_at(due + Duration::from_secs(59));
    assert_eq!(script.log.lock().unwrap().closes, 0);
    evict_at(due + Duration::from_secs(61));
    assert_eq!(script.log.lock().unwrap().closes, 1);
}

#[test]
fn a_split_request_ends_the_turn_after_the_chunk_in_hand() {
    let script = Script {
        events: vec![Event::Record; 100],
        ..Script::default()
    };
    let attempt = Attempt {
        splits: vec![None, Some(0.5)],
        fault: None,
    };
    let from = ReadRestriction::initial(Bounds::default(), Ticket(0));
    let (records, ..) = Worker::new(&clock(), 100)
        .bundle(&script, &from, &attempt)
        .unwrap();
    assert_eq!(records, [0]);
}
