//! Drives the reader of a turn that is due.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use wellhead_core::read::{
    AckQueue, Acknowledgement, Allowance, Budget, CheckpointMark, Marks, Progress, ReadRestriction,
    ReadStatus, Reading, Record, UnboundedReader, UnboundedSource,
};
use wellhead_core::{Error, ErrorKind, Result, Timestamp, Timestamped};

use super::readers::{Open, Parked, Reader};
use super::{Merged, ReadEngine, ReadSettings, ReaderCache, Retrying, SplitId};
use crate::engine::acks::{Acks, chain};
use crate::engine::{Outcome, PendingAcks, Stage};
use crate::state::ReadProgress;
use crate::system::{fresh_ticket, lock};

/// [`Self::read`] while there is a [`Self::budget`], then [`Self::finish`], which reports any error
/// of the reader. Dropping it instead closes the reader.
pub(super) struct Work<S: UnboundedSource> {
    stage: Arc<Stage>,
    from: ReadRestriction,
    settings: ReadSettings,
    parked: Parked<S>,
    allowance: Allowance,
    began: Instant,
    status: Result<ReadStatus>,
    /// That of the mark which a split's first turn takes early.
    early_acknowledgement: Option<Acknowledgement>,
    /// That mark waits until the first chunk is emitted: taking it may change a lent record.
    owes_early_mark: bool,
    starts: Vec<(usize, Vec<u8>)>,
}

impl<S: UnboundedSource + Clone> Work<S> {
    pub(super) fn begin(
        stage: &Arc<Stage>,
        ReadEngine { settings, cache }: &ReadEngine<S>,
        id: SplitId,
        from: ReadRestriction,
        splits: impl FnOnce() -> Result<Vec<S>>,
    ) -> Self {
        let parked = from.resume().and_then(|at| cache.take(id, at.ticket));
        let parked = parked.unwrap_or_else(|| Parked {
            reader: None,
            acks: Arc::new(Acks {
                queue: Mutex::new(AckQueue::new(stage.runner.finality, settings.ack_deadline)),
                clock: stage.clock.clone(),
                failures: Arc::clone(&cache.failed_acks),
            }),
            busy: false,
        });
        let limits = settings.limits.shared_with(cache.busy());
        let mut work = Self {
            stage: Arc::clone(stage),
            from: ReadRestriction::Finished,
            settings: *settings,
            parked,
            allowance: Allowance::new(limits),
            began: Instant::now(),
            status: Ok(ReadStatus::Finished),
            early_acknowledgement: None,
            owes_early_mark: false,
            starts: Vec::new(),
        };
        if let ReadRestriction::Reading(reading) = &from {
            let (now, keeps_starts) = (stage.clock.now(), stage.session.is_some());
            // A read of no records still says where the next one starts.
            let only_starts = keeps_starts && reading.bounds.records == Some(0);
            if only_starts || !reading.is_over(now) {
                work.allowance = Allowance::new(reading.narrow(limits, now));
                work.status = work.open(reading, cache, splits).map(|()| ReadStatus::More);
                work.began = Instant::now();
            }
            if keeps_starts {
                work.find_starts(only_starts);
            }
        }
        Self { from, ..work }
    }

    fn open(
        &mut self,
        from: &Reading,
        cache: &ReaderCache<S>,
        splits: impl FnOnce() -> Result<Vec<S>>,
    ) -> Result<()> {
        // The splits of a counted read retry one by one. The retry of a turn would rewind them all,
        // and count their repeats. Nor must files get those.
        let writes_files = match &self.stage.session {
            Some(session) => session.with(|session| Ok(session.writes_files()))?,
            None => false,
        };
        let limit = match from.bounds.records {
            Some(1..) => std::mem::take(&mut self.settings.retry_for),
            None if writes_files => std::mem::take(&mut self.settings.retry_for),
            _ => Duration::ZERO,
        };
        if self.parked.reader.is_none() {
            let marks = from.mark.as_deref().map(Marks::decode).transpose()?;
            let retrying = |source| Retrying {
                source,
                limit,
                last_try: from.bounds.end() - self.settings.limits.poll_interval,
                clock: self.stage.clock.clone(),
                retried: Arc::clone(&cache.retried),
            };
            let merged = Merged(splits()?.into_iter().map(retrying).collect());
            self.parked.reader = Some(Open(merged.open(marks)?));
        }
        Ok(())
    }

    /// With `only`, the turn hands out no record whatever it finds.
    fn find_starts(&mut self, only: bool) {
        let (Some(budget), Some(Open(reader))) = (self.budget(), &mut self.parked.reader) else {
            return;
        };
        let Some(status) = (reader.find_starts(budget.time).transpose())
            .or_else(|| only.then_some(Ok(ReadStatus::More)))
        else {
            return;
        };
        (self.status, self.starts) = (status, reader.take_starts());
        self.allowance.cut_short();
        self.allowance.spend(0, 0);
    }

    /// The places of the splits that are about to give a record, and could not say where they
    /// start. Ask before the first [`Self::read`].
    pub(super) fn unmarked(&self) -> Vec<usize> {
        match (&self.parked.reader, self.budget()) {
            (Some(Open(reader)), Some(_)) => reader.unmarked(),
            _ => Vec::new(),
        }
    }

    /// The budget of the next chunk, or `None` when the turn should finish.
    pub(super) fn budget(&self) -> Option<Budget> {
        match self.status {
            Ok(ReadStatus::More) => self.allowance.next(self.began.elapsed()),
            _ => None,
        }
    }

    /// Reads a chunk, which may be empty. Emit it before the next call.
    pub(super) fn read(&mut self, budget: Budget) -> Vec<Timestamped<Record<S>>> {
        if let Err(error) = self.mark_early() {
            self.status = Err(error);
            return Vec::new();
        }
        let mut chunk = Vec::with_capacity(budget.records);
        if let Some(Open(reader)) = &mut self.parked.reader {
            self.status = reader.read(&mut chunk, budget);
            self.starts.extend(reader.take_starts());
        }
        if !self.starts.is_empty() {
            self.allowance.cut_short();
        }
        if chunk.len() > budget.records {
            let (reader, records) = (std::any::type_name::<S::Reader>(), chunk.len());
            let message = format!("{reader}::read gave {records} records for {budget:?}");
            self.status = Err(Error::new(ErrorKind::Contract, message));
        }
        if self.status.is_err() {
            chunk.clear();
        }
        let has_no_mark =
            matches!(&self.from, ReadRestriction::Reading(from) if from.mark.is_none());
        if has_no_mark && self.allowance.spent() == 0 {
            if chunk.is_empty() {
                // The runner gets where the split starts before any record depends on it.
                self.allowance.cut_short();
            } else {
                self.owes_early_mark = true;
            }
        }
        self.allowance
            .spend(chunk.len(), Reader::<S>::bytes_in(&chunk));
        chunk
    }

    /// Gives a split that has no mark one to retry from. A reader that is opened without a mark
    /// may start at the end of the stream.
    fn mark_early(&mut self) -> Result<()> {
        if let (ReadRestriction::Reading(from), Some(Open(reader))) =
            (&mut self.from, &mut self.parked.reader)
            && std::mem::take(&mut self.owes_early_mark)
            && !self.settings.retry_for.is_zero()
            && matches!(self.status, Ok(ReadStatus::More))
        {
            let checkpoint = reader.checkpoint()?;
            from.mark = checkpoint.mark.map(|mark| mark.encode()).transpose()?;
            self.early_acknowledgement = checkpoint.acknowledgement;
        }
        Ok(())
    }

    /// Gives the residual, how far the turn came, and what waits for the commit of its records.
    pub(super) fn finish(
        mut self,
        cache: &ReaderCache<S>,
        id: SplitId,
        outcome: &mut Outcome<ReadRestriction>,
    ) -> Result<(ReadRestriction, ReadProgress, Option<PendingAcks>)> {
        if let Err(error) = self.mark_early() {
            self.status = Err(error);
        }
        let status = std::mem::replace(&mut self.status, Ok(ReadStatus::Finished));
        self.parked.busy = matches!(status, Ok(ReadStatus::More));
        outcome.gap = (self.parked.reader.as_mut()).and_then(|Open(reader)| reader.gap());
        let (mut residual, acknowledgement) = match status.and_then(|s| self.checkpoint(s)) {
            Ok(checkpointed) => checkpointed,
            Err(error) => {
                let Some(residual) = self.retry(&error) else {
                    return Err(error);
                };
                outcome.note_retry(error);
                (residual, None)
            }
        };
        let early = self.early_acknowledgement.take();
        let acknowledgement = chain(early.into_iter().chain(acknowledgement));
        let (now, acks) = (self.stage.clock.now(), Arc::clone(&self.parked.acks));
        let mut receipt = lock(&acks.queue).checkpoint(acknowledgement, now);
        if residual == ReadRestriction::Finished {
            (self.parked.reader, self.parked.busy) = (None, false);
            if lock(&acks.queue).needs_turns() {
                let grace = self.settings.ack_grace_period;
                let until = match self.from {
                    ReadRestriction::Closing { until, .. } => until,
                    _ => now + grace.max(self.stage.runner.ack_grace_period),
                };
                residual = ReadRestriction::closing(until, now, fresh_ticket());
                if residual == ReadRestriction::Finished && !grace.is_zero() {
                    receipt = lock(&acks.queue).last_turn();
                }
            }
        }
        let (mark, watermark) = match self.from {
            ReadRestriction::Reading(reading) => (reading.mark, reading.resume.watermark),
            _ => (None, Timestamp::MAX),
        };
        let progress = ReadProgress {
            residual: residual.resume().copied(),
            records: self.allowance.spent(),
            mark,
            watermark,
            starts: self.starts,
        };
        if let Some(resume) = progress.residual {
            cache.park(id, resume, self.parked);
        }
        Ok((
            residual,
            progress,
            receipt.map(|receipt| PendingAcks(acks, receipt)),
        ))
    }

    /// Leaves the mark and the watermark that were reached in `from`.
    fn checkpoint(
        &mut self,
        status: ReadStatus,
    ) -> Result<(ReadRestriction, Option<Acknowledgement>)> {
        let (ReadRestriction::Reading(from), Some(Open(reader))) =
            (&mut self.from, &mut self.parked.reader)
        else {
            return Ok((ReadRestriction::Finished, None));
        };
        let (watermark, backlog) = (reader.watermark()?, reader.backlog()?);
        let checkpoint = reader.checkpoint()?;
        let progress = Progress {
            status,
            records: self.allowance.spent(),
            watermark,
            backlog,
            // Encoded before the acknowledgement can run, so nothing it does can move the mark.
            mark: checkpoint.mark.map(|mark| mark.encode()).transpose()?,
        };
        let mark = progress.mark.clone();
        let now = self.stage.clock.now();
        let residual = from.after_turn(progress, &self.settings.limits, now, fresh_ticket());
        from.mark = mark;
        from.resume.watermark = match residual.resume() {
            Some(resume) => resume.watermark,
            None => from.resume.watermark.max(watermark),
        };
        Ok((residual, checkpoint.acknowledgement))
    }

    fn retry(&mut self, error: &Error) -> Option<ReadRestriction> {
        (self.parked.reader, self.parked.busy) = (None, false);
        let ReadRestriction::Reading(from) = &self.from else {
            return None;
        };
        let (records, limit) = (self.allowance.spent(), self.settings.retry_for);
        from.retry(
            error,
            records,
            limit,
            self.stage.clock.now(),
            fresh_ticket(),
        )
    }
}
