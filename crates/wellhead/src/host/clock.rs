//! The wall clock, which may be set back at any moment.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use wellhead_core::Timestamp;

/// The wall time.
pub fn now() -> Timestamp {
    let epoch = Timestamp::from_micros(0);
    match SystemTime::now().duration_since(UNIX_EPOCH) {
        Ok(since) => epoch + since,
        Err(before) => epoch - before.duration(),
    }
}

/// A reading of the wall clock, and of one that cannot be set.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reading {
    pub(crate) wall: Timestamp,
    steady: Instant,
}

impl Reading {
    pub(crate) fn take() -> Self {
        let wall = now();
        let steady = Instant::now();
        Self { wall, steady }
    }

    /// How far the wall clock has been set back since. In this order of readings, a thread that is
    /// held up between two of them finds too little and never too much.
    pub(crate) fn set_back(&self) -> Duration {
        let expected = self.wall + self.steady.elapsed();
        expected.since(now())
    }
}
