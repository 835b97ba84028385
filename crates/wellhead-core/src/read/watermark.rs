//! A ready-made watermark for the author of a reader.

use std::time::Duration;

use crate::Timestamp;

/// Trails the newest event time by a bound, and follows the clock once the split has gone quiet.
///
/// ```
/// use std::time::Duration;
/// use wellhead_core::{Timestamp, read::WatermarkPolicy};
///
/// let at = |seconds: i64| Timestamp::from_micros(seconds * 1_000_000);
/// let mut policy = WatermarkPolicy::new(Duration::from_secs(5), Some(Duration::from_secs(60)), at(1000));
/// policy.observe(at(100), at(1000));
/// assert_eq!(policy.watermark(at(1060)), at(95));
/// assert_eq!(policy.watermark(at(1061)), at(1056));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct WatermarkPolicy {
    out_of_orderness: Duration,
    idle_timeout: Option<Duration>,
    last_record: Timestamp,
    watermark: Timestamp,
}

impl WatermarkPolicy {
    /// A record may lie up to `out_of_orderness` before an earlier one. With an `idle_timeout`, a
    /// record that ends a longer silence may be late.
    pub fn new(out_of_orderness: Duration, idle_timeout: Option<Duration>, now: Timestamp) -> Self {
        Self {
            out_of_orderness,
            idle_timeout,
            last_record: now,
            watermark: Timestamp::MIN,
        }
    }

    /// Notes a record that is handed out.
    pub fn observe(&mut self, event_time: Timestamp, now: Timestamp) {
        self.last_record = now;
        self.watermark = self.watermark.max(event_time - self.out_of_orderness);
    }

    /// The watermark. It never moves back.
    pub fn watermark(&mut self, now: Timestamp) -> Timestamp {
        if (self.idle_timeout).is_some_and(|timeout| now.since(self.last_record) > timeout) {
            self.watermark = self.watermark.max(now - self.out_of_orderness);
        }
        self.watermark
    }
}
