//! Where a bounded read stops.

use serde::{Deserialize, Serialize};

use super::ReadLimits;
use crate::Timestamp;

/// How much more a restriction may read. The default is no bound.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    /// Stop after this many more records.
    pub records: Option<usize>,
    /// Stop at this wall time.
    pub until: Option<Timestamp>,
}

impl Bounds {
    /// Whether nothing more may be read.
    pub fn reached(&self, now: Timestamp) -> bool {
        self.records == Some(0) || self.until.is_some_and(|until| now >= until)
    }

    /// The limits of a turn that stays within these bounds.
    pub fn narrow(&self, limits: ReadLimits, now: Timestamp) -> ReadLimits {
        ReadLimits {
            max_records: limits.max_records.min(self.records.unwrap_or(usize::MAX)),
            max_time: limits.max_time.min(self.end().since(now)),
            ..limits
        }
    }

    /// When reading stops, or the maximum.
    pub fn end(&self) -> Timestamp {
        self.until.unwrap_or(Timestamp::MAX)
    }

    pub(super) fn less(self, records: usize) -> Self {
        Self {
            records: self.records.map(|left| left.saturating_sub(records)),
            ..self
        }
    }
}
