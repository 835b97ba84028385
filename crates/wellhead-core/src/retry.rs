//! Backs off from transient errors. The wait is a resume delay, so it holds no other work back.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Ticket, Timestamp};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
/// No pause between two tries is longer.
pub const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// An unbroken run of transient errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failing {
    since: Timestamp,
    failures: u32,
}

impl Failing {
    /// The run after one more error and when to try again, or `None` once it has lasted `limit`.
    /// The ticket is random, and so serves as the jitter.
    pub fn after(
        earlier: Option<Self>,
        limit: Duration,
        now: Timestamp,
        ticket: Ticket,
    ) -> Option<(Self, Timestamp)> {
        let Self { since, failures } = earlier.unwrap_or(Self {
            since: now,
            failures: 0,
        });
        if now.since(since) >= limit {
            return None;
        }
        let half = LONGEST_PAUSE.min(FIRST_PAUSE * (1 << failures.min(16))) / 2;
        let pause = half + half * u32::from(ticket.0 as u16) / u32::from(u16::MAX);
        let failures = failures.saturating_add(1);
        Some((Self { since, failures }, (now + pause).min(since + limit)))
    }
}
