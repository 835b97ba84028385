//! The read's tracker, turn and reader cache against a simple model: whatever the runner does, what
//! it commits is the stream, in order, once.
#![cfg(test)]

#[path = "../../wellhead-core/tests/seeded/mod.rs"]
mod seeded;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use proptest::prelude::*;
use wellhead::host::*;
use wellhead_core::read::*;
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

fn settings(max_records: usize) -> ReadSettings {
    let hour = Duration::from_secs(3600);
    ReadSettings {
        limits: ReadLimits::new(hour, max_records, hour),
        ack_deadline: hour,
        finality: Finality::Exact,
        linger: hour,
        retry_for: Duration::ZERO,
        keeps_starts: false,
    }
}

/// One bundle. Gives its records and its end, unless it failed.
fn bundle(
    cache: &Arc<ReaderCache<Reader>>,
    script: &Script,
    from: &ReadRestriction,
    max_records: usize,
    attempt: &Attempt,
) -> Option<(Vec<usize>, TurnEnd)> {
    let mut tracker = ReadTracker::new(from.clone());
    let mut taken = Vec::new();
    let mut splits = attempt.splits.iter();
    let mut runner_may_split = |tracker: &mut ReadTracker| {
        let fraction = splits.next().copied().flatten();
        taken.extend(fraction.and_then(|fraction| tracker.try_split(fraction)));
    };

    runner_may_split(&mut tracker);
    let (split, settings) = (SplitId::new(0, b""), settings(max_records));
    let mut turn = ReadTurn::begin(cache, split, from, settings, || Ok(script.clone()));
    script.log.lock().unwrap().fail_next_read = attempt.fault == Some(Fault::Reader);
    let mut records = Vec::new();
    while let Some(budget) = turn.budget()
        && tracker.try_claim(ReadClaim::Chunk)
    {
        runner_may_split(&mut tracker);
        records.extend(turn.read(budget).iter().map(|record| record.value));
        if attempt.fault == Some(Fault::Downstream) {
            return None;
        }
    }
    assert!(records.len() <= max_records);
    assert!(tracker.check_done().is_err());
    let end = turn.finish().ok()?;
    assert!(tracker.try_claim(ReadClaim::Checkpoint(end.residual.clone())));
    runner_may_split(&mut tracker);
    taken.extend(tracker.try_split(0.0));
    tracker.check_done().unwrap();

    let expected =
        (end.residual.resume()).map(|_| (ReadRestriction::Finished, end.residual.clone()));
    assert_eq!(taken, Vec::from_iter(expected), "not one residual");
    (attempt.fault != Some(Fault::AfterCheckpoint)).then_some((records, end))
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
        let mut workers = [Arc::default(), Arc::default()];
        let faults = attempts.iter().filter(|attempt| attempt.fault.is_some()).count();
        let mut attempts = attempts.into_iter();
        let (mut committed, mut acknowledged) = (Vec::new(), Vec::new());
        let mut left = ReadRestriction::initial(Bounds::default(), Ticket(0));
        while let Some(&before) = left.resume() {
            let attempt = attempts.next().unwrap_or_default();
            if attempt.fault == Some(Fault::OtherWorker) {
                workers.swap(0, 1);
            }
            let done = bundle(&workers[0], &script, &left, max_records, &attempt);
            prop_assert_eq!(&script.log.lock().unwrap().acknowledged, &acknowledged);
            let Some((records, end)) = done else { continue };
            committed.extend(records);
            left = ReadRestriction::decode(&end.residual.encode().unwrap()).unwrap();
            acknowledged.push(match &left {
                ReadRestriction::Reading(Reading { resume, mark, .. }) => {
                    prop_assert!((before.watermark..Timestamp::MAX).contains(&resume.watermark));
                    i64::decode(mark.as_ref().unwrap()).unwrap() as usize
                }
                _ => script.events.len(),
            });
            let commit = end.commit.unwrap();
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
    let cache = Arc::default();
    let from = ReadRestriction::initial(Bounds::default(), Ticket(0));
    let (_, end) = bundle(&cache, &script, &from, 5, &Attempt::default()).unwrap();
    let due = end.residual.resume().unwrap().due;

    cache.evict_idle(due + Duration::from_secs(59));
    assert_eq!(script.log.lock().unwrap().closes, 0);
    cache.evict_idle(due + Duration::from_secs(61));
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
    let (records, _) = bundle(&Arc::default(), &script, &from, 100, &attempt).unwrap();
    assert_eq!(records, [0]);
}
