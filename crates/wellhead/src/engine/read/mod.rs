//! One turn of a read: from a restriction, through chunks of records, to a residual.

mod merged;
mod readers;
mod retrying;
mod work;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use wellhead_core::read::{
    ReadClaim, ReadLimits, ReadRestriction, ReadTracker, Record, UnboundedSource,
};
use wellhead_core::{Result, Timestamped};

use super::bundle::Turn;
use super::{Bundle, Outcome, Shared};
use crate::system::lock;
use work::Work;

pub use merged::Merged;
pub use readers::{ReaderCache, SplitId};
pub use retrying::Retrying;

/// The longest pause of a split whose acknowledgements need further turns.
const ACK_PAUSE: Duration = Duration::from_secs(1);

/// The settings of one read.
#[derive(Clone, Copy, Debug)]
pub struct ReadSettings {
    /// When a reader checkpoints.
    pub limits: ReadLimits,
    /// An acknowledgement that is not safe within this long of its checkpoint is dropped.
    pub ack_deadline: Duration,
    /// How long the acknowledgements of a split that has ended need to become safe, or zero if that
    /// is not known. After it, the next finalization runs them.
    pub ack_grace_period: Duration,
    /// How long transient errors are retried before one fails the bundle.
    pub retry_for: Duration,
}

impl ReadSettings {
    /// With these `limits`, no deadline and no retry.
    pub fn new(limits: ReadLimits) -> Self {
        Self {
            limits,
            ack_deadline: Duration::MAX,
            ack_grace_period: Duration::ZERO,
            retry_for: Duration::ZERO,
        }
    }
}

/// Reads the splits of one read.
pub struct ReadEngine<S: UnboundedSource> {
    /// Its settings.
    pub settings: ReadSettings,
    /// Its open readers on this worker.
    pub cache: Arc<ReaderCache<S>>,
}

/// Gives chunks of records. Emit each before asking for the next. An error of the reader ends them,
/// and [`Self::finish`] retries or reports it.
pub struct ReadTurn<S: UnboundedSource> {
    cache: Arc<ReaderCache<S>>,
    tracker: Shared<ReadTracker>,
    id: SplitId,
    from: ReadRestriction,
    /// `None` if nothing is left to read.
    turn: Option<Turn>,
    /// `None` if nothing is due.
    work: Option<Work<S>>,
}

impl<S: UnboundedSource + Clone> ReadEngine<S> {
    /// An engine with no reader open.
    pub fn new(settings: ReadSettings) -> Self {
        let cache = Arc::default();
        Self { settings, cache }
    }

    /// Begins a turn on the restriction of `tracker`, with the reader that stopped there. Only if
    /// there is none is `splits` called, for the sources that the restriction reads.
    pub fn begin(
        &self,
        bundle: &Bundle,
        tracker: Shared<ReadTracker>,
        id: SplitId,
        splits: impl FnOnce() -> Result<Vec<S>>,
    ) -> Result<ReadTurn<S>> {
        let (stage, cache) = (&bundle.stage, Arc::clone(&self.cache));
        let now = stage.clock.now();
        let from = (lock(&tracker).restriction()).rescheduled(&self.settings.limits, now);
        let turn = from.resume().map(|at| bundle.begin(*at)).transpose()?;
        let work = (turn.as_ref().filter(|turn| turn.is_due()))
            .map(|_| Work::begin(stage, self, id, from.clone(), splits));
        if let (Some(session), Some(work)) = (&stage.session, &work) {
            session.with(|session| session.record_unmarked(&from, &work.unmarked()))?;
        }
        Ok(ReadTurn {
            cache,
            tracker,
            id,
            from,
            turn,
            work,
        })
    }

    /// Closes the readers whose splits have moved to another worker. Call it at a bundle's end: a
    /// reader that only waited for its turn is then safe.
    pub fn evict_idle(&self, bundle: &Bundle) {
        self.cache.evict_idle(bundle.began);
    }
}

impl<S: UnboundedSource + Clone> Iterator for ReadTurn<S> {
    type Item = Vec<Timestamped<Record<S>>>;

    fn next(&mut self) -> Option<Self::Item> {
        let work = self.work.as_mut()?;
        loop {
            let is_stopping = self.turn.as_ref()?.bundle.stage.is_stopping;
            let budget = work.budget().filter(|_| !is_stopping())?;
            lock(&self.tracker)
                .try_claim(ReadClaim::Chunk)
                .then_some(())?;
            let mut chunk = work.read(budget);
            if let Some(time) = self.turn.as_ref().and_then(Turn::time) {
                chunk.iter_mut().for_each(|record| record.timestamp = time);
            }
            if !chunk.is_empty() {
                return Some(chunk);
            }
        }
    }
}

impl<S: UnboundedSource + Clone> ReadTurn<S> {
    /// Checkpoints the reader, then parks it, or closes it if its split has ended or it has failed.
    pub fn finish(self) -> Result<Outcome<ReadRestriction>> {
        let (cache, mut outcome) = (self.cache, Outcome::default());
        let Some(mut turn) = self.turn else {
            return Ok(outcome);
        };
        let failures = cache.failed_acks.swap(0, Ordering::Relaxed);
        outcome.count("failed_acknowledgements", failures);
        let (mut residual, mut acks) = (self.from.clone(), None);
        if let Some(work) = self.work {
            let progress;
            (residual, progress, acks) = work.finish(&cache, self.id, &mut outcome)?;
            // With state, they wait in the ledger.
            turn.record(residual.resume(), |session, reported| {
                session.record_read(&self.from, &progress, reported, acks.take())
            })?;
            outcome.count("records", progress.records);
            let backlog = residual.resume().and(residual.backlog());
            (outcome.metrics).extend(backlog.map(|bytes| ("backlog_bytes", bytes)));
        }
        let retried = std::mem::take(&mut *lock(&cache.retried));
        retried
            .into_iter()
            .for_each(|error| outcome.note_retry(error));
        let waiting = (residual.resume()).and_then(|at| cache.poll_pending_acks(self.id, at));
        let needs_turns = waiting.is_some();
        let acks = acks.into_iter().chain(waiting.flatten()).collect();
        lock(&self.tracker).try_claim(ReadClaim::Checkpoint(residual.clone()));
        turn.finish(residual.resume(), acks, &mut outcome);
        if let Some(deferral) = outcome.deferral.as_mut().filter(|_| needs_turns) {
            deferral.delay = deferral.delay.min(ACK_PAUSE);
        }
        outcome.residual = residual.resume().is_some().then_some(residual);
        Ok(outcome)
    }
}
