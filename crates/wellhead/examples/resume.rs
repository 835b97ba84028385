//! Reads three counters on threads, with no Beam, and carries on where its last run stopped.
//!
//! ```sh
//! cargo run -p wellhead --example resume -- /tmp/counters.db
//! ```

use std::time::Duration;

use wellhead::driver::{Driver, ReadOptions};
use wellhead::read::{Budget, Checkpoint, ReadStatus, UnboundedReader, UnboundedSource};
use wellhead::state::State;
use wellhead::{Result, Timestamp, Timestamped};

/// All the counters, or one of them.
#[derive(Clone)]
struct Counters(Option<&'static str>);

struct Counter {
    name: &'static str,
    next: i64,
}

impl UnboundedSource for Counters {
    type Mark = i64;
    type Reader = Counter;

    fn state_id(&self) -> Option<String> {
        Some(self.0.unwrap_or("counters").to_owned())
    }

    fn split(&self, _desired: usize) -> Result<Vec<Self>> {
        Ok(["red", "green", "blue"]
            .map(|name| Self(Some(name)))
            .to_vec())
    }

    fn open(&self, mark: Option<i64>) -> Result<Counter> {
        Ok(Counter {
            name: self.0.unwrap_or("all"),
            next: mark.unwrap_or(0),
        })
    }
}

impl UnboundedReader for Counter {
    type Record = String;
    type Mark = i64;

    /// There is one more record each time that it looks.
    fn read(&mut self, batch: &mut Vec<Timestamped<String>>, _: Budget) -> Result<ReadStatus> {
        let (value, timestamp) = (format!("{} {}", self.name, self.next), self.watermark()?);
        batch.push(Timestamped { value, timestamp });
        self.next += 1;
        Ok(ReadStatus::Idle)
    }

    fn watermark(&mut self) -> Result<Timestamp> {
        Ok(Timestamp::from_micros(self.next * 1_000_000))
    }

    fn checkpoint(&mut self) -> Result<Checkpoint<i64>> {
        Ok(Checkpoint::at(self.next))
    }
}

fn main() -> std::result::Result<(), String> {
    let path = std::env::args_os()
        .nth(1)
        .ok_or("give the path of a state file")?;
    let driver = Driver::new().with_state(State::new(path, "example"));
    let mut options = ReadOptions::default();
    options.limits.poll_interval = Duration::from_millis(200);

    let (stop, mut printed) = (driver.stop(), 0);
    let outcome = driver.read(Counters(None), options, |batch| {
        for record in &batch.records {
            println!("{}", record.value);
        }
        printed += batch.records.len();
        if printed >= 9 {
            stop.request();
        }
        // The batch is committed once this returns.
        Ok(())
    });
    outcome.map_err(|error| error.to_string())
}
