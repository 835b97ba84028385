//! Counts up, with the number `n` at `n` milliseconds after 1970.

use serde::{Deserialize, Serialize};
use wellhead_core::read::{Budget, Checkpoint, ReadStatus, UnboundedReader, UnboundedSource};
use wellhead_core::{Error, ErrorKind, Result, Timestamp, Timestamped};

/// Its fields are the keyword arguments of the Python class.
#[derive(Clone, Serialize, Deserialize)]
pub struct Numbers {
    /// The numbers stay below this.
    stop: i64,
    /// Deliver each number twice, as a queue may. Beam drops the second by its id.
    #[serde(default)]
    twice: bool,
    /// A split takes the numbers that leave `.0` when divided by `.1`.
    #[serde(default)]
    share: Option<(u16, u16)>,
}

impl UnboundedSource for Numbers {
    type Mark = i64;
    type Reader = Counter;

    fn validate(&self) -> Result<()> {
        match self.stop {
            0.. => Ok(()),
            _ => Err(Error::new(
                ErrorKind::Configuration,
                "stop must not be negative",
            )),
        }
    }

    fn split(&self, _desired: usize) -> Result<Vec<Self>> {
        let split = |index| Self {
            share: Some((index, 2)),
            ..*self
        };
        Ok(vec![split(0), split(1)])
    }

    fn open(&self, mark: Option<i64>) -> Result<Counter> {
        let (first, step) = self.share.unwrap_or((0, 1));
        let (done, step) = (mark.unwrap_or(0), step.into());
        Ok(Counter {
            first: first.into(),
            step,
            stop: self.stop,
            copies: 1 + i64::from(self.twice),
            done,
        })
    }

    fn state_id(&self) -> Option<String> {
        Some(format!("numbers {:?}", self.share))
    }

    fn requires_deduping(&self) -> bool {
        self.twice
    }

    fn record_id(&self, number: &i64) -> Option<Vec<u8>> {
        self.twice.then(|| number.to_le_bytes().into())
    }
}

pub struct Counter {
    first: i64,
    step: i64,
    stop: i64,
    copies: i64,
    /// How many records have been handed out.
    done: i64,
}

impl Counter {
    fn next(&self) -> Timestamped<i64> {
        let value = self.first + self.done / self.copies * self.step;
        Timestamped {
            value,
            timestamp: Timestamp::from_micros(value.saturating_mul(1000)),
        }
    }
}

impl UnboundedReader for Counter {
    type Record = i64;
    type Mark = i64;

    fn read(&mut self, batch: &mut Vec<Timestamped<i64>>, budget: Budget) -> Result<ReadStatus> {
        for _ in 0..budget.records {
            let record = self.next();
            if record.value >= self.stop {
                return Ok(ReadStatus::Finished);
            }
            batch.push(record);
            self.done += 1;
        }
        Ok(ReadStatus::More)
    }

    fn watermark(&mut self) -> Result<Timestamp> {
        Ok(self.next().timestamp)
    }

    fn checkpoint(&mut self) -> Result<Checkpoint<i64>> {
        Ok(Checkpoint::at(self.done))
    }
}
