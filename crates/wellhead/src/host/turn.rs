//! One turn of a read: from a restriction, through chunks of records, to a residual.

use std::sync::Arc;
use std::time::{Duration, Instant};

use wellhead_core::read::{
    Allowance, Budget, CheckpointMark, ReadLimits, ReadRestriction, ReadStatus, Reading,
    UnboundedReader, UnboundedSource,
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
    from: Reading,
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
        let ReadRestriction::Reading(from) = from.clone() else {
            return Err(Error::new(
                ErrorKind::Contract,
                "a finished split has no turn",
            ));
        };
        let session = match cache.take(split, from.resume.ticket) {
            Some(session) => session,
            None => {
                let mark = from.mark.as_deref().map(S::Mark::decode).transpose()?;
                Session {
                    reader: Open(source()?.open(mark)?),
                    acks: Arc::default(),
                }
            }
        };
        Ok(Self {
            cache: Arc::clone(cache),
            split,
            from,
            settings,
            session,
            allowance: Allowance::new(settings.limits),
            began: Instant::now(),
            status: ReadStatus::More,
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
        self.status = self.session.reader.0.read(&mut chunk, budget)?;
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
        let reader = &mut self.session.reader.0;
        let watermark = reader.watermark()?;
        let checkpoint = reader.checkpoint()?;
        // Encoded before the acknowledgement can run, so nothing that it does can move the mark.
        let mark = checkpoint.mark.map(|mark| mark.encode()).transpose()?;
        let now = now();
        let limits = &self.settings.limits;
        let residual =
            (self.from).after_turn(self.status, watermark, mark, limits, now, fresh_ticket());

        let acks = Arc::clone(&self.session.acks);
        let deadline = now + self.settings.ack_deadline;
        let receipt = lock(&acks).checkpoint(checkpoint.acknowledgement, deadline);
        if let Some(resume) = residual.resume() {
            self.cache.park(self.split, *resume, self.session);
        }
        Ok(TurnEnd {
            residual,
            commit: receipt.map(|receipt| Commit { acks, receipt }),
        })
    }
}
