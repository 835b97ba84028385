//! A timed read whose source is down.
#![cfg(test)]

use std::time::Duration;

use wellhead::driver::{Driver, ReadOptions};
use wellhead::read::{Budget, Checkpoint, ReadStatus, UnboundedReader, UnboundedSource};
use wellhead::state::State;
use wellhead::{Error, ErrorKind, Result, Timestamp, Timestamped};

const RUN: Duration = Duration::from_millis(400);

/// Endless numbers. While it is down, each read takes that long and fails.
#[derive(Clone, Copy)]
struct Numbers {
    down: Option<Duration>,
    next: i64,
}

impl UnboundedSource for Numbers {
    type Mark = i64;
    type Reader = Self;

    fn state_id(&self) -> Option<String> {
        Some("numbers".into())
    }

    fn open(&self, mark: Option<i64>) -> Result<Self> {
        let next = mark.unwrap_or(0);
        Ok(Self { next, ..*self })
    }
}

impl UnboundedReader for Numbers {
    type Record = i64;
    type Mark = i64;

    fn read(&mut self, batch: &mut Vec<Timestamped<i64>>, _: Budget) -> Result<ReadStatus> {
        if let Some(time) = self.down {
            std::thread::sleep(time);
            return Err(Error::new(ErrorKind::Transient, "the source is down"));
        }
        let (value, timestamp) = (self.next, Timestamp::from_micros(0));
        batch.push(Timestamped { value, timestamp });
        self.next += 1;
        Ok(ReadStatus::More)
    }

    fn watermark(&mut self) -> Result<Timestamp> {
        Ok(Timestamp::MIN)
    }

    fn checkpoint(&mut self) -> Result<Checkpoint<i64>> {
        Ok(Checkpoint::at(self.next))
    }
}

#[test]
fn a_timed_read_with_a_stored_mark_fails_if_the_source_is_down_throughout() {
    let folder = tempfile::tempdir().unwrap();
    let read = |down, max_num_records, max_read_time| {
        let (mut options, mut values) = (ReadOptions::default(), Vec::new());
        options.limits.poll_interval = Duration::from_millis(10);
        (options.max_num_records, options.max_read_time) = (max_num_records, max_read_time);
        let driver = Driver::new().with_state(State::new(folder.path().join("db"), "job"));
        let outcome = driver.read(Numbers { down, next: 0 }, options, |batch| {
            values.extend(batch.records.iter().map(|record| record.value));
            Ok(())
        });
        outcome.map(|()| values)
    };
    assert_eq!(read(None, Some(2), None).unwrap(), [0, 1]);
    for count in [None, Some(5)] {
        for attempt in [Duration::ZERO, RUN] {
            let error = read(Some(attempt), count, Some(RUN)).unwrap_err();
            assert!(error.to_string().contains("the source is down"), "{error}");
        }
    }
    assert_eq!(read(None, Some(2), None).unwrap(), [2, 3]);
}
