//! The restriction tracker of a read.

use super::ReadRestriction;
use crate::{Error, ErrorKind, Result};

/// What a turn asks its tracker for.
#[derive(Clone, Debug)]
pub enum ReadClaim {
    /// Leave to read one more chunk.
    Chunk,
    /// The turn is over, and this is what is left.
    Checkpoint(ReadRestriction),
}

#[derive(Debug)]
enum Phase {
    Unread,
    Reading,
    /// The runner wants the rest back, so the chunk in hand is the last.
    Yielding,
    Checkpointed(ReadRestriction),
}

/// Tracks one turn of one split: any number of [`ReadClaim::Chunk`], one
/// [`ReadClaim::Checkpoint`], then `try_split(0.0)` to take the residual.
///
/// A stream has no primary that could be read again, and its reader must not be called from the
/// runner's thread. So a split that the runner asks for in mid-turn is declined, and the next chunk
/// is refused instead: the turn then checkpoints by itself, with its reader, watermark and
/// acknowledgement in order.
#[derive(Debug)]
pub struct ReadTracker {
    restriction: ReadRestriction,
    phase: Phase,
}

impl ReadTracker {
    /// A tracker for one turn on `restriction`.
    pub fn new(restriction: ReadRestriction) -> Self {
        let phase = match restriction {
            ReadRestriction::Finished => Phase::Checkpointed(ReadRestriction::Finished),
            _ => Phase::Unread,
        };
        Self { restriction, phase }
    }

    /// The work that this tracker answers for.
    pub fn restriction(&self) -> &ReadRestriction {
        &self.restriction
    }

    /// Whether the claim is granted. The first chunk always is, so every turn makes progress.
    pub fn try_claim(&mut self, claim: ReadClaim) -> bool {
        self.phase = match (&self.phase, claim) {
            (Phase::Checkpointed(_), _) | (Phase::Yielding, ReadClaim::Chunk) => return false,
            (_, ReadClaim::Chunk) => Phase::Reading,
            (_, ReadClaim::Checkpoint(residual)) => Phase::Checkpointed(residual),
        };
        true
    }

    /// The primary and the residual, if the work can be divided now.
    pub fn try_split(&mut self, fraction: f64) -> Option<(ReadRestriction, ReadRestriction)> {
        match &mut self.phase {
            Phase::Reading => {
                self.phase = Phase::Yielding;
                None
            }
            // At any other fraction a runner starts the residual beside the primary, and could
            // acknowledge it before the primary's records are committed.
            Phase::Checkpointed(residual) if fraction == 0.0 && residual.resume().is_some() => {
                self.restriction = ReadRestriction::Finished;
                let residual = std::mem::replace(residual, ReadRestriction::Finished);
                Some((ReadRestriction::Finished, residual))
            }
            _ => None,
        }
    }

    /// Whether all the work was read or handed back.
    pub fn is_done(&self) -> bool {
        matches!(self.phase, Phase::Checkpointed(ReadRestriction::Finished))
    }

    /// Fails if the turn ended with work that nobody has.
    pub fn check_done(&self) -> Result<()> {
        if self.is_done() {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Contract,
            "a read ended its turn without finishing its split or handing back the rest",
        ))
    }
}
