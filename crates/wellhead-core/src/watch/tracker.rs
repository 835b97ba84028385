//! The restriction tracker of a Watch.

use std::sync::Arc;

use super::{Outputs, Polling, WatchRestriction};
use crate::{Error, ErrorKind, Result};

/// What a turn asks its tracker for.
#[derive(Debug)]
pub enum WatchClaim<O> {
    /// Leave to start on the restriction: to poll, or to emit a replay.
    Begin,
    /// The round that was begun gave these outputs, and left this residual unless it was the last.
    /// An input that is not yet due claims no outputs, and itself as the residual.
    Round(Outputs<O>, Option<Polling>),
}

#[derive(Debug)]
enum Phase<O> {
    Unclaimed,
    Polling,
    Claimed(Outputs<O>, Polling),
    Done,
}

/// Tracks one turn of one input: [`WatchClaim::Begin`], then unless it is a replay one
/// [`WatchClaim::Round`], then `try_split` to take the residual.
///
/// The runner may call `try_split` at any moment:
///
/// | Moment | Primary | Residual |
/// |---|---|---|
/// | nothing claimed | nothing | everything |
/// | a poll is running | declined, so that the poll is not thrown away | |
/// | a round claimed | replays the round | polls on, with the round's keys |
/// | the last round or a replay claimed | declined: nothing is left | |
#[derive(Debug)]
pub struct WatchTracker<O> {
    restriction: WatchRestriction<O>,
    phase: Phase<O>,
}

impl<O> WatchTracker<O> {
    /// A tracker for one turn on `restriction`.
    pub fn new(restriction: WatchRestriction<O>) -> Self {
        Self {
            restriction,
            phase: Phase::Unclaimed,
        }
    }

    /// The work that this tracker answers for.
    pub fn restriction(&self) -> &WatchRestriction<O> {
        &self.restriction
    }

    /// Whether the claim is granted. Emit nothing that was not.
    pub fn try_claim(&mut self, claim: WatchClaim<O>) -> bool {
        self.phase = match (&self.phase, claim) {
            (Phase::Unclaimed, WatchClaim::Begin) => match self.restriction {
                WatchRestriction::Polling(_) => Phase::Polling,
                WatchRestriction::Replay(_) => Phase::Done,
            },
            (Phase::Polling, WatchClaim::Round(outputs, Some(residual))) => {
                Phase::Claimed(outputs, residual)
            }
            (Phase::Polling, WatchClaim::Round(_, None)) => Phase::Done,
            _ => return false,
        };
        true
    }

    /// The primary and the residual, if the work can be divided now. A round is never divided, so
    /// the fraction that a runner asks for makes no difference.
    pub fn try_split(&mut self) -> Option<(WatchRestriction<O>, WatchRestriction<O>)> {
        let (outputs, residual) = match &self.phase {
            Phase::Unclaimed => (Outputs::default(), self.restriction.clone()),
            Phase::Claimed(outputs, residual) => (
                Arc::clone(outputs),
                WatchRestriction::Polling(residual.clone()),
            ),
            Phase::Polling | Phase::Done => return None,
        };
        self.phase = Phase::Done;
        self.restriction = WatchRestriction::Replay(outputs);
        Some((self.restriction.clone(), residual))
    }

    /// Whether all the work was claimed or handed back.
    pub fn is_done(&self) -> bool {
        matches!(self.phase, Phase::Done)
    }

    /// Fails if the turn ended with work that nobody has.
    pub fn check_done(&self) -> Result<()> {
        if self.is_done() {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Contract,
            "a Watch ended its turn without finishing its input or handing back the rest",
        ))
    }
}
