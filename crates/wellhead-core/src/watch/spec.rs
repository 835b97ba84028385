//! A Watch's settings.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{KeyHash, Termination};
use crate::Timestamp;

/// How the interval spaces polls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cadence {
    /// From the end of one poll to the start of the next.
    Pause,
    /// Poll `n` is due `n` intervals after the start. Missed polls are made up at once, and none
    /// waits for more than an interval after the one before it, should the clock be set back.
    Ticks,
}

/// Which keys are remembered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Dedup {
    /// None: every poll emits all that it lists.
    Off,
    /// All, at 16 bytes each.
    AllKeys,
    /// Those that the latest poll listed. A key that drops out and comes back is new again.
    WhileListed,
    /// Those within `lateness` of the newest event time, at 24 bytes each. An output further behind
    /// is taken as seen.
    TimestampCursor {
        /// How far outputs may be out of order.
        lateness: Duration,
    },
}

impl Dedup {
    /// The time that is kept with the key of an output at `time`. The maximum stands for none.
    pub(super) fn key_time(self, time: Timestamp) -> Timestamp {
        match self {
            Self::TimestampCursor { .. } => time,
            Self::Off | Self::AllKeys | Self::WhileListed => Timestamp::MAX,
        }
    }

    /// The event time before which keys are retired and outputs dropped.
    pub(super) fn floor(self, newest: Option<Timestamp>) -> Option<Timestamp> {
        match self {
            Self::TimestampCursor { lateness } => newest.map(|newest| newest - lateness),
            Self::Off | Self::AllKeys | Self::WhileListed => None,
        }
    }
}

/// The present, twice: a user may give termination conditions a clock of their own.
#[derive(Clone, Copy, Debug)]
pub struct Clocks {
    /// Schedules polls.
    pub wall: Timestamp,
    /// Is shown to the termination condition.
    pub termination: Timestamp,
}

impl From<Timestamp> for Clocks {
    fn from(now: Timestamp) -> Self {
        Self {
            wall: now,
            termination: now,
        }
    }
}

/// The settings of a Watch over inputs of type `I`.
///
/// ```
/// use std::time::Duration;
/// use wellhead_core::watch::{Dedup, Termination, WatchSpec};
///
/// let spec = WatchSpec::<String> {
///     dedup: Dedup::WhileListed,
///     termination: Termination::AfterIterations(10),
///     ..WatchSpec::every(Duration::from_secs(5))
/// };
/// ```
pub struct WatchSpec<I> {
    /// The time between polls of one input.
    pub interval: Duration,
    /// What the interval measures.
    pub cadence: Cadence,
    /// The wall time of the first poll, or `None` for when the input arrives.
    pub start: Option<Timestamp>,
    /// When to stop.
    pub termination: Termination<I>,
    /// Which keys are remembered.
    pub dedup: Dedup,
    /// How keys are hashed.
    pub hash: KeyHash,
    /// The most outputs of one round, at least 1. The rest wait in the restriction, and there is
    /// no poll until they are out.
    pub max_outputs: usize,
    /// A restriction that would be larger is an error. Dataflow takes no value above 80 MB.
    pub max_bytes: usize,
    /// How long transient errors are retried before one fails the bundle.
    pub retry_for: Duration,
    /// Has a literal end in `..`, so that settings can be added.
    #[doc(hidden)]
    pub _more: (),
}

impl<I> WatchSpec<I> {
    /// Polls for ever with a pause of `interval`, and remembers every key.
    pub fn every(interval: Duration) -> Self {
        Self {
            interval,
            cadence: Cadence::Pause,
            start: None,
            termination: Termination::Never,
            dedup: Dedup::AllKeys,
            hash: KeyHash::default(),
            max_outputs: usize::MAX,
            max_bytes: 80_000_000,
            retry_for: Duration::from_secs(300),
            _more: (),
        }
    }
}
