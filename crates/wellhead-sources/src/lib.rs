//! Ready-made sources, poll functions and sinks.

pub mod files;
#[cfg(feature = "kafka")]
pub mod kafka;
pub mod read_files;
#[doc(hidden)]
pub mod seek;
pub mod tail;
#[doc(hidden)]
pub mod write_files;

use std::time::{SystemTime, UNIX_EPOCH};

use wellhead_core::Timestamp;

fn now() -> Timestamp {
    let since = SystemTime::now().duration_since(UNIX_EPOCH);
    Timestamp::from_micros(0) + since.unwrap_or_default()
}
