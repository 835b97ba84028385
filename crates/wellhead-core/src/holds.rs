//! One watermark for a whole stage, on a runner that does not keep one for each restriction.
//!
//! Prism takes a stage's watermark from whichever bundle ended last, so a quick split would carry
//! it past a slow one in another bundle. All of a Prism stage runs in one worker process. So that
//! process can know every restriction, and have each report the least watermark of them all.

use std::collections::BTreeSet;

use crate::{Resume, Ticket, Timestamp};

/// The restrictions of one stage whose outputs are not all committed yet.
#[derive(Debug, Default)]
pub struct Holds {
    held: BTreeSet<(Timestamp, Ticket)>,
    reported: Option<Timestamp>,
}

impl Holds {
    /// Call this before the runner can see the restriction.
    ///
    /// Prism does not hold a stage back for inputs that have yet to reach it. If this restriction
    /// comes too late in that way, the result is the watermark that has overtaken it.
    pub fn hold(&mut self, resume: &Resume) -> Option<Timestamp> {
        self.held.insert((resume.watermark, resume.ticket));
        self.reported
            .filter(|&reported| reported > resume.watermark)
    }

    /// Call this once the bundle that worked on the restriction is committed. Any sooner, and
    /// another bundle could announce a watermark that overtakes this one's records.
    pub fn release(&mut self, resume: &Resume) {
        self.held.remove(&(resume.watermark, resume.ticket));
    }

    /// The watermark to report with `residual`, which came of a turn on `from`. That turn's own
    /// records are committed together with the report, so they do not hold it.
    pub fn report(&mut self, from: &Resume, residual: &Resume) -> Timestamp {
        let least = self.held.iter().find(|(_, ticket)| *ticket != from.ticket);
        let least = least.map_or(Timestamp::MAX, |(held, _)| *held);
        let watermark = residual.watermark.min(least);
        self.reported = self.reported.max(Some(watermark));
        watermark
    }

    /// The latest watermark that has been reported.
    pub fn reported(&self) -> Timestamp {
        self.reported.unwrap_or(Timestamp::MIN)
    }

    /// Whether the stage has no work left.
    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }
}
