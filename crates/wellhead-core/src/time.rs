//! Event time and wall time, in microseconds.

use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Microseconds since the Unix epoch, within Beam's range. Arithmetic saturates at its ends.
///
/// ```
/// use std::time::Duration;
/// use wellhead_core::Timestamp;
///
/// let later = Timestamp::from_micros(5) + Duration::from_secs(1);
/// assert_eq!(later.micros(), 1_000_005);
/// assert_eq!(Timestamp::MAX + Duration::from_secs(1), Timestamp::MAX);
/// ```
// Stored at a fixed width, so that a restriction keeps its size as time passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "Stored")]
pub struct Timestamp(#[serde(with = "postcard::fixint::le")] i64);

#[derive(Deserialize)]
struct Stored(#[serde(with = "postcard::fixint::le")] i64);

impl From<Stored> for Timestamp {
    fn from(stored: Stored) -> Self {
        Self::from_micros(stored.0)
    }
}

impl Timestamp {
    /// The watermark that promises nothing.
    pub const MIN: Self = Self(-9_223_372_036_854_775_000);
    /// The watermark that says nothing more will come.
    pub const MAX: Self = Self(9_223_372_036_854_775_000);

    /// The timestamp `micros` after the epoch, clamped to [`Self::MIN`] and [`Self::MAX`].
    pub fn from_micros(micros: i64) -> Self {
        Self(micros.clamp(Self::MIN.0, Self::MAX.0))
    }

    /// Microseconds since the epoch.
    pub fn micros(self) -> i64 {
        self.0
    }

    /// The time from `earlier` to this, or zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        if self > earlier {
            Duration::from_micros(self.0.abs_diff(earlier.0))
        } else {
            Duration::ZERO
        }
    }
}

fn saturating_micros(duration: Duration) -> u64 {
    u64::try_from(duration.as_micros()).unwrap_or(u64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self::from_micros(self.0.saturating_add_unsigned(saturating_micros(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self::from_micros(self.0.saturating_sub_unsigned(saturating_micros(duration)))
    }
}

/// A record or an output, with its event time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Timestamped<T> {
    /// The record or output.
    pub value: T,
    /// Its event time.
    pub timestamp: Timestamp,
}
