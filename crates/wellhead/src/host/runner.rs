//! The habits of each runner that a host has to answer.

use std::time::Duration;

use wellhead_core::Timestamp;
use wellhead_core::read::Finality;

/// A Beam runner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runner {
    /// Ignores resume delays, and runs all stages in turn on one thread.
    FnApi,
    /// Takes a stage's watermark from its latest bundle alone.
    Prism,
    /// Cuts resume delays to whole seconds, and finalizes bundles that no checkpoint covers yet.
    Flink,
    /// Any other, which is taken to follow Beam's model.
    Other,
}

impl Runner {
    /// What it means when this runner finalizes a bundle.
    pub fn finality(self) -> Finality {
        match self {
            Self::Flink => Finality::NextCheckpoint,
            Self::FnApi | Self::Prism | Self::Other => Finality::Exact,
        }
    }

    /// The latest watermark that a residual may report.
    pub(super) fn latest_watermark(self) -> Timestamp {
        match self {
            // The global window ends a day before the maximum. A job whose sources have shut down
            // takes any later watermark for the end, and drops the residual.
            Self::Flink => Timestamp::MAX - Duration::from_secs(24 * 3600 + 1),
            Self::FnApi | Self::Prism | Self::Other => Timestamp::MAX,
        }
    }

    /// The longest sleep of a bundle in which nothing was due.
    pub(super) fn longest_nap(self) -> Duration {
        match self {
            // Bounds the wait of other libraries' stages, whose due times are unknown here.
            Self::FnApi => Duration::from_secs(1),
            // It keeps delays itself, and a sleeping bundle would take one of its eight slots.
            Self::Prism => Duration::ZERO,
            // Work that this worker knows nothing of may be waiting behind the bundle.
            Self::Flink | Self::Other => Duration::from_millis(50),
        }
    }
}
