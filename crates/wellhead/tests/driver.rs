//! The driver and the state file, through their public API.
#![cfg(test)]

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;

use wellhead::driver::{Driver, ReadOptions};
use wellhead::read::*;
use wellhead::state::{self, State};
use wellhead::watch::{Dedup, PollFn, Promise, RawBytes, Round, Termination, WatchSpec};
use wellhead::{Error, ErrorKind, Result, Timestamp, Timestamped};

#[derive(Default)]
struct Log {
    acknowledged: Vec<i64>,
    open: usize,
    fail_at: Option<i64>,
}

/// Split `k` reads `100 * k..100 * k + length`, at those times, and then ends or idles.
#[derive(Clone, Default)]
struct Ranges {
    splits: i64,
    length: i64,
    endless: bool,
    ids_modulo: Option<i64>,
    meet: Option<Arc<Barrier>>,
    log: Arc<Mutex<Log>>,
    first: i64,
    next: i64,
}

fn ranges(splits: i64, length: i64) -> Ranges {
    Ranges {
        splits,
        length,
        ..Ranges::default()
    }
}

impl UnboundedSource for Ranges {
    type Mark = i64;
    type Reader = Self;

    fn state_id(&self) -> Option<String> {
        Some("ranges".into())
    }

    fn split(&self, _: usize) -> Result<Vec<Self>> {
        let split = |k| Self {
            first: 100 * k,
            ..self.clone()
        };
        Ok((0..self.splits).map(split).collect())
    }

    fn open(&self, mark: Option<i64>) -> Result<Self> {
        self.log.lock().unwrap().open += 1;
        self.meet.as_deref().map(Barrier::wait);
        Ok(Self {
            next: mark.unwrap_or(self.first),
            ..self.clone()
        })
    }

    fn record_id(&self, record: &i64) -> Option<Vec<u8>> {
        (record % self.ids_modulo?).encode().ok()
    }
}

impl UnboundedReader for Ranges {
    type Record = i64;
    type Mark = i64;

    fn read(&mut self, batch: &mut Vec<Timestamped<i64>>, _: Budget) -> Result<ReadStatus> {
        if self
            .log
            .lock()
            .unwrap()
            .fail_at
            .take_if(|at| *at == self.next)
            .is_some()
        {
            return Err(Error::new(ErrorKind::Transient, "lost the connection"));
        }
        if self.next == self.first + self.length {
            return Ok(if self.endless {
                ReadStatus::Idle
            } else {
                ReadStatus::Finished
            });
        }
        let (value, timestamp) = (self.next, self.watermark()?);
        batch.push(Timestamped { value, timestamp });
        self.next += 1;
        Ok(ReadStatus::More)
    }

    fn watermark(&mut self) -> Result<Timestamp> {
        Ok(Timestamp::from_micros(self.next))
    }

    fn checkpoint(&mut self) -> Result<Checkpoint<i64>> {
        let (log, next) = (Arc::clone(&self.log), self.next);
        Ok(Checkpoint::at(next).on_commit(move || {
            log.lock().unwrap().acknowledged.push(next);
            Ok(())
        }))
    }

    fn close(&mut self) -> Result<()> {
        self.log.lock().unwrap().open -= 1;
        Ok(())
    }
}

fn options() -> ReadOptions {
    let mut options = ReadOptions::default();
    options.limits.max_records = 4;
    options.limits.poll_interval = Duration::from_millis(1);
    options
}

fn driver_in(folder: &Path) -> Driver {
    Driver::new().with_state(State::new(folder.join("db"), "job"))
}

fn read(driver: &Driver, source: &Ranges, options: ReadOptions) -> Result<Vec<i64>> {
    let (mut values, mut watermark) = (Vec::new(), Timestamp::MIN);
    driver.read(source.clone(), options, |batch| {
        assert!(
            batch
                .records
                .iter()
                .all(|record| record.timestamp >= watermark)
        );
        assert!(batch.watermark >= watermark);
        watermark = batch.watermark;
        values.extend(batch.records.iter().map(|record| record.value));
        Ok(())
    })?;
    assert_eq!(
        (watermark, source.log.lock().unwrap().open),
        (Timestamp::MAX, 0)
    );
    values.sort_unstable();
    Ok(values)
}

#[test]
fn splits_are_read_at_once_on_threads() {
    let source = Ranges {
        meet: Some(Arc::new(Barrier::new(3))),
        ..ranges(3, 2)
    };
    let values = read(&Driver::new().with_threads(3), &source, options()).unwrap();
    assert_eq!(values, [0, 1, 100, 101, 200, 201]);
}

#[test]
fn a_batch_whose_handler_fails_is_not_committed_or_acknowledged() {
    let folder = tempfile::tempdir().unwrap();
    let (driver, source) = (driver_in(folder.path()), ranges(1, 20));
    let outcome = driver.read(source.clone(), options(), |batch| {
        match batch.records.iter().any(|record| record.value == 9) {
            true => Err(Error::new(ErrorKind::UserCode, "on purpose")),
            false => Ok(()),
        }
    });
    assert_eq!(outcome.unwrap_err().to_string(), "on purpose");
    let last = *source.log.lock().unwrap().acknowledged.last().unwrap();
    assert!((6..=9).contains(&last));
    assert_eq!(
        read(&driver, &source, options()).unwrap(),
        Vec::from_iter(last..20)
    );
}

#[test]
fn a_stop_commits_all_that_was_read_and_closes_the_readers() {
    let folder = tempfile::tempdir().unwrap();
    let endless = Ranges {
        endless: true,
        ..ranges(2, 50)
    };
    let (driver, mut values) = (driver_in(folder.path()), Vec::new());
    let handle = |batch: wellhead::driver::Batch<i64>| {
        values.extend(batch.records.iter().map(|record| record.value));
        driver.stop().request();
        Ok(())
    };
    driver.read(endless.clone(), options(), handle).unwrap();
    assert_eq!(endless.log.lock().unwrap().open, 0);
    values.extend(read(&driver_in(folder.path()), &ranges(2, 50), options()).unwrap());
    values.sort_unstable();
    assert_eq!(values, Vec::from_iter((0..50).chain(100..150)));
}

#[test]
fn bounds_and_retries_and_record_ids_hold() {
    let source = Ranges {
        endless: true,
        ..ranges(2, 10)
    };
    source.log.lock().unwrap().fail_at = Some(3);
    let mut counted = options();
    counted.max_num_records = Some(15);
    let values = read(&Driver::new(), &source, counted).unwrap();
    assert_eq!((values.len(), BTreeSet::from_iter(values).len()), (15, 15));

    let mut timed = options();
    timed.max_read_time = Some(Duration::from_millis(50));
    assert!(read(&Driver::new(), &source, timed).unwrap().len() <= 20);

    let with_ids = Ranges {
        ids_modulo: Some(100),
        ..ranges(2, 10)
    };
    with_ids.log.lock().unwrap().fail_at = Some(6);
    assert_eq!(
        read(&Driver::new(), &with_ids, options()).unwrap().len(),
        10
    );
}

#[test]
fn another_number_of_nameless_splits_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let driver = driver_in(folder.path());
    read(&driver, &ranges(2, 1), options()).unwrap();
    let error = read(&driver, &ranges(3, 1), options()).unwrap_err();
    assert!(error.to_string().contains("is not among the 3"), "{error}");
}

#[test]
fn a_run_whose_name_was_taken_from_it_stores_and_acknowledges_nothing_more() {
    let folder = tempfile::tempdir().unwrap();
    let (driver, source) = (driver_in(folder.path()), ranges(1, 20));
    let outcome = driver.read(source.clone(), options(), |_| {
        for entry in folder
            .path()
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().path())
        {
            if entry
                .extension()
                .is_some_and(|extension| extension == "lock")
            {
                std::fs::remove_file(entry).unwrap();
            }
        }
        read(&driver, &ranges(1, 20), options()).map(drop)
    });
    assert!(
        outcome
            .unwrap_err()
            .to_string()
            .contains("another job has taken")
    );
    assert!(source.log.lock().unwrap().acknowledged.is_empty());
    assert!(read(&driver, &source, options()).unwrap().is_empty());
}

/// Lists the numbers below its own, each at that time.
struct Below(i64);

impl PollFn for Below {
    type Input = &'static str;
    type Output = Vec<u8>;

    fn state_id(&self) -> Option<String> {
        Some("numbers".into())
    }

    fn poll(&self, _: &&str, round: &mut Round<'_, Vec<u8>>) -> Result<Promise> {
        for number in 0..self.0 {
            let key = number.encode()?;
            round.offer(&key, Timestamp::from_micros(number), || key.clone());
        }
        round.set_cursor(self.0.encode()?);
        Ok(Promise::Inferred)
    }
}

fn polls(count: u64) -> WatchSpec<&'static str> {
    WatchSpec {
        termination: Termination::AfterIterations(count),
        ..WatchSpec::every(Duration::ZERO)
    }
}

fn watch(driver: &Driver, below: i64, spec: &WatchSpec<&'static str>) -> Result<Vec<i64>> {
    let mut numbers = Vec::new();
    driver.watch(&Below(below), &["input"], spec, &RawBytes, |found| {
        numbers.extend(
            found
                .outputs()
                .iter()
                .map(|output| output.timestamp.micros()),
        );
        Ok(())
    })?;
    Ok(numbers)
}

#[test]
fn outputs_that_are_put_back_come_again_and_committed_ones_never_do() {
    let lateness = Duration::ZERO;
    for dedup in [
        Dedup::AllKeys,
        Dedup::WhileListed,
        Dedup::TimestampCursor { lateness },
    ] {
        let folder = tempfile::tempdir().unwrap();
        let (driver, spec) = (driver_in(folder.path()), WatchSpec { dedup, ..polls(2) });
        let mut rounds = Vec::new();
        let outcome = driver.watch(&Below(4), &["input"], &spec, &RawBytes, |found| {
            rounds.push(found.outputs().len());
            found.commit(found.outputs().len() - 1)?;
            found.put_back_rest();
            match rounds.len() {
                1 => Ok(()),
                _ => Err(Error::new(ErrorKind::UserCode, "on purpose")),
            }
        });
        assert_eq!((outcome.is_err(), rounds), (true, vec![4, 3]));
        assert_eq!(watch(&driver, 5, &spec).unwrap(), [0, 1, 4]);
        assert!(watch(&driver, 5, &spec).unwrap().is_empty());
    }
}

#[test]
fn a_commit_rewrites_only_the_pages_that_it_changes() {
    let folder = tempfile::tempdir().unwrap();
    let (driver, path) = (driver_in(folder.path()), folder.path().join("db"));
    watch(&driver, 50_000, &polls(1)).unwrap();
    let before = std::fs::read(&path).unwrap();
    assert_eq!(watch(&driver, 50_001, &polls(1)).unwrap(), [50_000]);
    let after = std::fs::read(&path).unwrap();
    let pages = before.chunks(4096).zip(after.chunks(4096));
    assert!(before.len() > 250 * 4096 && pages.filter(|(a, b)| a != b).count() < 10);
}

#[test]
fn a_changed_byte_is_an_error_or_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (driver, path) = (driver_in(folder.path()), folder.path().join("db"));
    watch(&driver, 20, &polls(1)).unwrap();
    let (sound, mut refused) = (std::fs::read(&path).unwrap(), 0);
    let mut rng = fastrand::Rng::with_seed(5);
    let used: Vec<_> = (0..sound.len()).filter(|&at| sound[at] != 0).collect();
    for _ in 0..300 {
        let mut damaged = sound.clone();
        damaged[used[rng.usize(..used.len())]] ^= 1 << rng.u8(..8);
        std::fs::write(&path, &damaged).unwrap();
        match watch(&driver, 21, &polls(1)) {
            Ok(new) => assert_eq!(new, [20]),
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::State);
                assert!(
                    error.to_string().contains(path.to_str().unwrap()),
                    "{error}"
                );
                assert!(
                    std::fs::read(&path).unwrap() == damaged,
                    "written before: {error}"
                );
                refused += 1;
            }
        }
    }
    assert!(refused > 50);
    std::fs::write(&path, sound).unwrap();
    assert_eq!(state::list(&path).unwrap()[0].parts[0].seen_keys, 20);
}
