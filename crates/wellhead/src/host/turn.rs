//! One turn of a read: from a restriction, through chunks of records, to a residual.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use wellhead_core::read::{
    AckQueue, Acknowledgement, Allowance, Bounds, Budget, CheckpointMark, Finality, Progress,
    ReadLimits, ReadRestriction, ReadStatus, Reading, UnboundedReader, UnboundedSource,
};
use wellhead_core::{Error, ErrorKind, Result, Timestamp, Timestamped};

use super::commit::chain;
use super::readers::{Open, Session};
use super::retrying::{Retrying, RetryingReader};
use super::{Commit, Merged, MergedReader, ReaderCache, SplitId, fresh_ticket, lock, now};

/// The settings of one read.
#[derive(Clone, Copy, Debug)]
pub struct ReadSettings {
    /// When a reader checkpoints.
    pub limits: ReadLimits,
    /// An acknowledgement that is not safe within this long of its checkpoint is dropped.
    pub ack_deadline: Duration,
    /// What it means when the runner finalizes a bundle.
    pub finality: Finality,
    /// How long a split that has ended waits for acknowledgements that need further turns. With
    /// zero they are dropped.
    pub linger: Duration,
    /// How long transient errors are retried before one fails the bundle.
    pub retry_for: Duration,
    /// Whether [`ReadTurn::on_splits`] finds the [`TurnEnd::starts`], for a host that stores them.
    pub keeps_starts: bool,
}

/// What a turn leaves behind.
pub struct TurnEnd {
    /// The work that is left.
    pub residual: ReadRestriction,
    /// To be run once the turn's records are committed, if anything waits for that.
    pub commit: Option<Commit>,
    /// The transient error after which the residual starts again from the last mark.
    pub retried: Option<Error>,
    /// How many records were emitted.
    pub records: usize,
    /// The latest mark, also of a split that has ended.
    pub mark: Option<Vec<u8>>,
    /// The latest watermark. A split that has only reached its bounds does not give the maximum.
    pub watermark: Timestamp,
    /// The splits that had no mark and have given one before any record, each with its place in the
    /// restriction. Store these before the records of the next turn leave.
    pub starts: Starts,
}

type Starts = Vec<(usize, Vec<u8>)>;

/// Drives a reader for one turn: [`Self::read`] while there is a [`Self::budget`], then
/// [`Self::finish`], which reports any error of the reader. Dropping it instead closes the reader.
pub struct ReadTurn<R: UnboundedReader> {
    cache: Arc<ReaderCache<R>>,
    split: SplitId,
    from: ReadRestriction,
    settings: ReadSettings,
    session: Session<R>,
    allowance: Allowance,
    began: Instant,
    status: Result<ReadStatus>,
    /// That of the mark which a split's first turn takes early.
    early_acknowledgement: Option<Acknowledgement>,
    starts: Starts,
    take_starts: fn(&mut R) -> Starts,
    /// That mark waits until the first chunk is emitted: taking it may change a lent record.
    owes_early_mark: bool,
}

/// Reads the splits of one restriction.
pub type LaneReader<S> = MergedReader<RetryingReader<S>>;

impl<S: UnboundedSource + Clone> ReadTurn<LaneReader<S>> {
    /// Like [`Self::begin`], on all the splits of `from`. Those of a counted read retry one by one,
    /// and tell `on_retry`: the retry of a turn would rewind them all, and count their repeats.
    pub fn on_splits(
        cache: &Arc<ReaderCache<LaneReader<S>>>,
        id: SplitId,
        from: &ReadRestriction,
        mut settings: ReadSettings,
        on_retry: Arc<dyn Fn(Error) + Send + Sync>,
        splits: impl FnOnce() -> Result<Vec<S>>,
    ) -> Self {
        let bounds = match from {
            ReadRestriction::Reading(reading) => reading.bounds,
            _ => Bounds::default(),
        };
        let limit = bounds
            .records
            .filter(|&records| records > 0)
            .map_or(Duration::ZERO, |_| std::mem::take(&mut settings.retry_for));
        let last_try = bounds.end() - settings.limits.poll_interval;
        let retrying = |source| Retrying {
            source,
            limit,
            last_try,
            on_retry: Arc::clone(&on_retry),
        };
        let mut turn = Self::begin(cache, id, from, settings, || {
            Ok(Merged(splits()?.into_iter().map(retrying).collect()))
        });
        if settings.keeps_starts {
            turn.take_starts = MergedReader::take_starts;
            turn.find_starts(bounds.records == Some(0));
        }
        turn
    }

    /// The places of the splits that are about to give a record, and could not say where they
    /// start. Ask before the first [`Self::read`].
    pub fn unmarked(&self) -> Vec<usize> {
        match (&self.session.reader, self.budget()) {
            (Some(Open(reader)), Some(_)) => reader.unmarked(),
            _ => Vec::new(),
        }
    }

    /// With `only`, the turn hands out no record whatever it finds.
    fn find_starts(&mut self, only: bool) {
        let (Some(budget), Some(Open(reader))) = (self.budget(), &mut self.session.reader) else {
            return;
        };
        let Some(status) = (reader.find_starts(budget.time).transpose())
            .or_else(|| only.then_some(Ok(ReadStatus::More)))
        else {
            return;
        };
        (self.status, self.starts) = (status, reader.take_starts());
        self.allowance.cut_short();
        self.allowance.spend(0);
    }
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
    ) -> Self {
        let parked = from.resume().and_then(|at| cache.take(split, at.ticket));
        let mut session = parked.unwrap_or_else(|| Session {
            reader: None,
            acks: Arc::new(Mutex::new(AckQueue::new(
                settings.finality,
                settings.ack_deadline,
            ))),
            busy: false,
        });
        let mut limits = settings.limits.shared_with(cache.busy());
        // A read of no records still says where the next one starts.
        let opens = |reading: &Reading| {
            !reading.is_over(now()) || (settings.keeps_starts && reading.bounds.records == Some(0))
        };
        let status = match from {
            ReadRestriction::Reading(reading) if opens(reading) => {
                limits = reading.narrow(limits, now());
                open(&mut session, reading.mark.as_deref(), source).map(|()| ReadStatus::More)
            }
            _ => Ok(ReadStatus::Finished),
        };
        Self {
            cache: Arc::clone(cache),
            split,
            from: from.clone(),
            settings,
            session,
            allowance: Allowance::new(limits),
            began: Instant::now(),
            status,
            early_acknowledgement: None,
            starts: Vec::new(),
            take_starts: |_| Vec::new(),
            owes_early_mark: false,
        }
    }

    /// The budget of the next chunk, or `None` when the turn should finish.
    pub fn budget(&self) -> Option<Budget> {
        match self.status {
            Ok(ReadStatus::More) => self.allowance.next(self.began.elapsed()),
            _ => None,
        }
    }

    /// Reads a chunk, which may be empty. Emit it before the next call.
    pub fn read(&mut self, budget: Budget) -> Vec<Timestamped<R::Record>> {
        if let Err(error) = self.mark_early() {
            self.status = Err(error);
            return Vec::new();
        }
        let mut chunk = Vec::with_capacity(budget.records);
        if let Some(Open(reader)) = &mut self.session.reader {
            self.status = reader.read(&mut chunk, budget);
            self.starts.extend((self.take_starts)(reader));
        }
        if !self.starts.is_empty() {
            self.allowance.cut_short();
        }
        if chunk.len() > budget.records {
            let (reader, records) = (std::any::type_name::<R>(), chunk.len());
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
        self.allowance.spend(chunk.len());
        chunk
    }

    /// Gives a split that has no mark one to retry from. A reader that is opened without a mark
    /// may start at the end of the stream.
    fn mark_early(&mut self) -> Result<()> {
        if let (ReadRestriction::Reading(from), Some(Open(reader))) =
            (&mut self.from, &mut self.session.reader)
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

    /// Checkpoints the reader, then parks it, or closes it if its split has ended or it has failed.
    pub fn finish(mut self) -> Result<TurnEnd> {
        if let Err(error) = self.mark_early() {
            self.status = Err(error);
        }
        let status = std::mem::replace(&mut self.status, Ok(ReadStatus::Finished));
        self.session.busy = matches!(status, Ok(ReadStatus::More));
        let (mut residual, acknowledgement, retried) = match status.and_then(|s| self.checkpoint(s))
        {
            Ok((residual, acknowledgement)) => (residual, acknowledgement, None),
            Err(error) => match self.retry(&error) {
                Some(residual) => (residual, None, Some(error)),
                None => return Err(error),
            },
        };
        let early = self.early_acknowledgement.take();
        let acknowledgement = chain(early.into_iter().chain(acknowledgement));
        let now = now();
        let acks = Arc::clone(&self.session.acks);
        let mut receipt = lock(&acks).checkpoint(acknowledgement, now);
        if residual == ReadRestriction::Finished {
            (self.session.reader, self.session.busy) = (None, false);
            if lock(&acks).needs_turns() {
                let until = match self.from {
                    ReadRestriction::Closing { until, .. } => until,
                    _ => now + self.settings.linger,
                };
                residual = ReadRestriction::closing(until, now, fresh_ticket());
                if residual == ReadRestriction::Finished && !self.settings.linger.is_zero() {
                    receipt = lock(&acks).last_turn();
                }
            }
        }
        let (mark, watermark) = match self.from {
            ReadRestriction::Reading(reading) => (reading.mark, reading.resume.watermark),
            _ => (None, Timestamp::MAX),
        };
        if let Some(resume) = residual.resume() {
            self.cache.park(self.split, *resume, self.session);
        }
        Ok(TurnEnd {
            residual,
            commit: receipt.map(|receipt| Commit { acks, receipt }),
            retried,
            records: self.allowance.spent(),
            mark,
            watermark,
            starts: self.starts,
        })
    }

    /// Leaves the mark and the watermark that were reached in `from`.
    fn checkpoint(
        &mut self,
        status: ReadStatus,
    ) -> Result<(ReadRestriction, Option<Acknowledgement>)> {
        let (ReadRestriction::Reading(from), Some(Open(reader))) =
            (&mut self.from, &mut self.session.reader)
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
        let residual = from.after_turn(progress, &self.settings.limits, now(), fresh_ticket());
        from.mark = mark;
        from.resume.watermark = match residual.resume() {
            Some(resume) => resume.watermark,
            None => from.resume.watermark.max(watermark),
        };
        Ok((residual, checkpoint.acknowledgement))
    }

    fn retry(&mut self, error: &Error) -> Option<ReadRestriction> {
        (self.session.reader, self.session.busy) = (None, false);
        let ReadRestriction::Reading(from) = &self.from else {
            return None;
        };
        let (records, limit) = (self.allowance.spent(), self.settings.retry_for);
        from.retry(error, records, limit, now(), fresh_ticket())
    }
}

fn open<S: UnboundedSource>(
    session: &mut Session<S::Reader>,
    mark: Option<&[u8]>,
    source: impl FnOnce() -> Result<S>,
) -> Result<()> {
    if session.reader.is_none() {
        let mark = mark.map(S::Mark::decode).transpose()?;
        session.reader = Some(Open(source()?.open(mark)?));
    }
    Ok(())
}
