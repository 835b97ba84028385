//! One turn of a read: from a restriction, through chunks of records, to a residual.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use wellhead_core::read::{
    AckQueue, Acknowledgement, Allowance, Budget, CheckpointMark, Finality, ReadLimits,
    ReadRestriction, ReadStatus, UnboundedReader, UnboundedSource,
};
use wellhead_core::{Error, ErrorKind, Result, Timestamped};

use super::readers::{Open, Session};
use super::{Commit, ReaderCache, SplitId, fresh_ticket, lock, now};

/// The settings of one read.
#[derive(Clone, Copy, Debug)]
pub struct ReadSettings {
    /// When a reader checkpoints.
    pub limits: ReadLimits,
    /// An acknowledgement that is not safe within this long of its checkpoint is dropped.
    pub ack_deadline: Duration,
    /// What it means when the runner finalizes a bundle.
    pub finality: Finality,
    /// How long a split that has ended waits for acknowledgements that need further turns.
    pub linger: Duration,
}

/// What a turn leaves behind.
pub struct TurnEnd {
    /// The work that is left.
    pub residual: ReadRestriction,
    /// To be run once the turn's records are committed, if anything waits for that.
    pub commit: Option<Commit>,
}

/// Drives a reader for one turn: [`Self::read`] while there is a [`Self::budget`], then
/// [`Self::finish`]. Dropping it instead, after an error say, closes the reader.
pub struct ReadTurn<R: UnboundedReader> {
    cache: Arc<ReaderCache<R>>,
    split: SplitId,
    from: ReadRestriction,
    settings: ReadSettings,
    session: Session<R>,
    allowance: Allowance,
    began: Instant,
    status: ReadStatus,
}

impl<R: UnboundedReader> ReadTurn<R> {
    /// Takes up the reader that stopped at `from`. Only if there is none is `source` called, to
    /// open one.
    pub fn begin<S: UnboundedSource<Reader = R>>(
        cache: &Arc<ReaderCache<R>>,
        split: SplitId,
        from: &ReadRestriction,
        settings: ReadSettings,
        source: impl FnOnce() -> Result<S>,
    ) -> Result<Self> {
        let parked = from.resume().and_then(|at| cache.take(split, at.ticket));
        let session = match parked {
            Some(session) => session,
            None => Session {
                reader: match from {
                    ReadRestriction::Reading(reading) => {
                        let mark = reading.mark.as_deref().map(S::Mark::decode).transpose()?;
                        Some(Open(source()?.open(mark)?))
                    }
                    _ => None,
                },
                acks: Arc::new(Mutex::new(AckQueue::new(
                    settings.finality,
                    settings.ack_deadline,
                ))),
            },
        };
        Ok(Self {
            cache: Arc::clone(cache),
            split,
            from: from.clone(),
            settings,
            status: match session.reader {
                Some(_) => ReadStatus::More,
                None => ReadStatus::Finished,
            },
            session,
            allowance: Allowance::new(settings.limits),
            began: Instant::now(),
        })
    }

    /// The budget of the next chunk, or `None` when the turn should finish.
    pub fn budget(&self) -> Option<Budget> {
        match self.status {
            ReadStatus::More => self.allowance.next(self.began.elapsed()),
            ReadStatus::Idle | ReadStatus::Finished => None,
        }
    }

    /// Reads a chunk, which may be empty. Emit it before the next call.
    pub fn read(&mut self, budget: Budget) -> Result<Vec<Timestamped<R::Record>>> {
        let mut chunk = Vec::new();
        if let Some(Open(reader)) = &mut self.session.reader {
            self.status = reader.read(&mut chunk, budget)?;
        }
        if chunk.len() > budget.records {
            return Err(Error::new(
                ErrorKind::Contract,
                format!(
                    "{}::read gave {} records, but its budget was {}",
                    std::any::type_name::<R>(),
                    chunk.len(),
                    budget.records
                ),
            ));
        }
        self.allowance.spend(chunk.len());
        Ok(chunk)
    }

    /// Checkpoints the reader, then parks it, or closes it if its split has ended.
    pub fn finish(mut self) -> Result<TurnEnd> {
        let (mut residual, acknowledgement) = self.checkpoint()?;
        let now = now();
        let acks = Arc::clone(&self.session.acks);
        let mut receipt = lock(&acks).checkpoint(acknowledgement, now);
        if residual == ReadRestriction::Finished {
            self.session.reader = None;
            if lock(&acks).needs_turns() {
                let until = match self.from {
                    ReadRestriction::Closing { until, .. } => until,
                    _ => now + self.settings.linger,
                };
                residual = ReadRestriction::closing(until, now, fresh_ticket());
                if residual == ReadRestriction::Finished {
                    receipt = lock(&acks).last_turn();
                }
            }
        }
        if let Some(resume) = residual.resume() {
            self.cache.park(self.split, *resume, self.session);
        }
        Ok(TurnEnd {
            residual,
            commit: receipt.map(|receipt| Commit { acks, receipt }),
        })
    }

    fn checkpoint(&mut self) -> Result<(ReadRestriction, Option<Acknowledgement>)> {
        let (ReadRestriction::Reading(from), Some(Open(reader))) =
            (&self.from, &mut self.session.reader)
        else {
            return Ok((ReadRestriction::Finished, None));
        };
        let watermark = reader.watermark()?;
        let checkpoint = reader.checkpoint()?;
        // Encoded before the acknowledgement can run, so nothing that it does can move the mark.
        let mark = checkpoint.mark.map(|mark| mark.encode()).transpose()?;
        let limits = &self.settings.limits;
        let residual = from.after_turn(self.status, watermark, mark, limits, now(), fresh_ticket());
        Ok((residual, checkpoint.acknowledgement))
    }
}
