//! What is left to read of one split.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{ReadLimits, ReadStatus};
use crate::codec::{Kind, Reader, Writer};
use crate::{Result, Resume, Ticket, Timestamp};

const CLOSING_PAUSE: Duration = Duration::from_millis(500);

/// The work that remains for one split.
///
/// ```
/// use wellhead_core::Ticket;
/// use wellhead_core::read::ReadRestriction;
///
/// let restriction = ReadRestriction::initial(Ticket(1));
/// assert_eq!(ReadRestriction::decode(&restriction.encode()?)?, restriction);
/// # Ok::<(), wellhead_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReadRestriction {
    /// Nothing is left.
    Finished,
    /// Everything after a mark.
    Reading(Reading),
    /// No records, but acknowledgements that need a few more turns to become safe.
    Closing {
        /// When to look at them again.
        resume: Resume,
        /// When to stop waiting for them.
        until: Timestamp,
    },
}

/// A split that is being read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    /// When to read on, and the watermark so far.
    pub resume: Resume,
    /// The encoded mark, or `None` to open the reader without one.
    pub mark: Option<Vec<u8>>,
}

impl ReadRestriction {
    /// The whole of a split.
    pub fn initial(ticket: Ticket) -> Self {
        let resume = Resume {
            ticket,
            due: Timestamp::MIN,
            watermark: Timestamp::MIN,
        };
        Self::Reading(Reading { resume, mark: None })
    }

    /// A split that has ended, and whose acknowledgements are waited for `until` then at most.
    pub fn closing(until: Timestamp, now: Timestamp, ticket: Ticket) -> Self {
        if now >= until {
            return Self::Finished;
        }
        let resume = Resume {
            ticket,
            due: now + CLOSING_PAUSE,
            watermark: Timestamp::MAX,
        };
        Self::Closing { resume, until }
    }

    /// When to carry on, unless nothing is left.
    pub fn resume(&self) -> Option<&Resume> {
        match self {
            Self::Finished => None,
            Self::Reading(reading) => Some(&reading.resume),
            Self::Closing { resume, .. } => Some(resume),
        }
    }

    /// The same work, due no later than one poll interval from `now`.
    #[must_use]
    pub fn rescheduled(&self, limits: &ReadLimits, now: Timestamp) -> Self {
        let mut same = self.clone();
        match &mut same {
            Self::Finished => {}
            Self::Reading(Reading { resume, .. }) => {
                resume.due = resume.due_within(now, limits.poll_interval);
            }
            Self::Closing { resume, .. } => resume.due = resume.due_within(now, CLOSING_PAUSE),
        }
        same
    }

    /// The versioned bytes to store.
    pub fn encode(&self) -> Result<Vec<u8>> {
        let mut writer = Writer::new(Kind::Read);
        writer.put(self)?;
        Ok(writer.finish())
    }

    /// Reads what [`Self::encode`] wrote.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut reader = Reader::open(Kind::Read, bytes)?;
        let restriction = reader.take()?;
        reader.finish()?;
        Ok(restriction)
    }
}

impl Reading {
    /// What is left after a turn whose last read said `status`, and whose reader then gave
    /// `watermark` and `mark`.
    pub fn after_turn(
        &self,
        status: ReadStatus,
        watermark: Timestamp,
        mark: Option<Vec<u8>>,
        limits: &ReadLimits,
        now: Timestamp,
        ticket: Ticket,
    ) -> ReadRestriction {
        let due = match status {
            ReadStatus::Finished => return ReadRestriction::Finished,
            ReadStatus::Idle => now + limits.poll_interval,
            ReadStatus::More => now,
        };
        // A reader may report the maximum while it still hands out its last records. Taking it
        // now would close every window before them.
        let watermark = if watermark < Timestamp::MAX {
            watermark
        } else {
            self.resume.watermark
        };
        let resume = self.resume.next(ticket, due, watermark);
        ReadRestriction::Reading(Self { resume, mark })
    }
}
