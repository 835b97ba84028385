//! What is left to read of one split.

use serde::{Deserialize, Serialize};

use super::{ReadLimits, ReadStatus};
use crate::codec::{Kind, Reader, Writer};
use crate::{Result, Resume, Ticket, Timestamp};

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

    /// When to carry on, unless nothing is left.
    pub fn resume(&self) -> Option<&Resume> {
        match self {
            Self::Finished => None,
            Self::Reading(reading) => Some(&reading.resume),
        }
    }

    /// The same work, due no later than one poll interval from `now`.
    #[must_use]
    pub fn rescheduled(&self, limits: &ReadLimits, now: Timestamp) -> Self {
        let mut same = self.clone();
        if let Self::Reading(Reading { resume, .. }) = &mut same {
            resume.due = resume.due_within(now, limits.poll_interval);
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
