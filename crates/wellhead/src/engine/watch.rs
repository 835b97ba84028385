//! One turn of a Watch: at most one round of one input.

use std::sync::Arc;
use std::time::Duration;

use wellhead_core::watch::{
    Clocks, OutputCodec, Outputs, Polled, Polling, Promise, Round, WatchClaim, WatchRestriction,
    WatchSpec, WatchTracker,
};
use wellhead_core::{Result, Resume, Timestamp, Timestamped};

use super::bundle::Turn;
use super::{Bundle, Clock, Notice, Outcome, Shared};
use crate::system::{fresh_ticket, lock};

/// Makes the rounds of one Watch.
pub struct WatchEngine<'a, I, C> {
    /// Its settings.
    pub spec: &'a WatchSpec<I>,
    /// Stores outputs that a cap holds back.
    pub codec: &'a C,
    /// The clock that termination conditions see, if that is not the stage's.
    pub termination_clock: Option<&'a (dyn Fn() -> Result<Timestamp> + Sync)>,
}

/// A round that has been made, and whose outputs are to be emitted.
pub struct WatchTurn<O> {
    tracker: Shared<WatchTracker<O>>,
    /// `None` for a replay, and for work that the runner has taken back.
    polling: Option<(Turn, Polling)>,
    polled: Polled<O>,
    is_claimed: bool,
    is_emitted: bool,
    outcome: Outcome<Polling>,
}

impl<I, C> WatchEngine<'_, I, C> {
    /// The restriction of `input`, which has just arrived with the event time `watermark`.
    pub fn initial(&self, clock: &Clock, input: &I, watermark: Timestamp) -> Result<Polling> {
        (self.spec).initial(input, watermark, self.clocks(clock)?, fresh_ticket())
    }

    /// Begins a turn on the restriction of `tracker`. It calls `poll` if a poll is due. The watermark
    /// will not pass `ceiling`.
    pub fn begin<O>(
        &self,
        bundle: &Bundle,
        tracker: Shared<WatchTracker<O>>,
        ceiling: Timestamp,
        poll: impl FnOnce(&mut Round<'_, O>) -> Result<Promise>,
    ) -> Result<WatchTurn<O>>
    where
        C: OutputCodec<O>,
    {
        self.begin_overlapping(bundle, tracker, ceiling, |_| Ok(None), poll)
    }

    /// Like [`Self::begin`], for polls that run in the background. `start` starts the poll of a
    /// restriction, unless it has done so for that ticket, and says for how long it has been running.
    /// Until it says `None`, turns change nothing but the due time. Then `poll` takes the result.
    pub fn begin_overlapping<O>(
        &self,
        bundle: &Bundle,
        tracker: Shared<WatchTracker<O>>,
        ceiling: Timestamp,
        start: impl FnOnce(&Polling) -> Result<Option<Duration>>,
        poll: impl FnOnce(&mut Round<'_, O>) -> Result<Promise>,
    ) -> Result<WatchTurn<O>>
    where
        C: OutputCodec<O>,
    {
        let claimed = {
            let mut tracker = lock(&tracker);
            let is_granted = tracker.try_claim(WatchClaim::Begin);
            is_granted.then(|| tracker.restriction().clone())
        };
        let (clock, mut outcome) = (&bundle.stage.clock, Outcome::default());
        let (polling, polled) = match claimed {
            None => (None, Polled::unpolled(Outputs::default(), None)),
            Some(WatchRestriction::Replay(outputs)) => (None, Polled::unpolled(outputs, None)),
            Some(WatchRestriction::Polling(from)) => {
                let mut from = self.spec.rescheduled(&from, clock.now());
                let mut turn = bundle.begin(from.resume)?;
                if turn.is_due()
                    && !from.holds_outputs()
                    && let Some(so_far) = start(&from)?
                {
                    turn.postpone();
                    from = self.spec.awaiting(&from, so_far, clock.now());
                }
                let mut polled = match turn.is_due() {
                    true => self.round(clock, &from, poll, &mut outcome)?,
                    false => Polled::unpolled(Outputs::default(), Some(from.clone())),
                };
                polled.hold_at(&from, ceiling);
                (Some((turn, from)), polled)
            }
        };
        let mut turn = WatchTurn {
            tracker,
            polling,
            polled,
            is_claimed: false,
            is_emitted: false,
            outcome,
        };
        // A runner may take the residual while the outputs are being emitted.
        if !bundle.stage.runner.is_own {
            turn.claim()?;
        }
        Ok(turn)
    }

    /// Has the next poll find every output of `turn` again that is not at `done`. Only the driver's
    /// turns are still open to that.
    pub(crate) fn put_back<O>(&self, turn: &mut WatchTurn<O>, done: &[usize]) -> Result<()> {
        if let Some((Turn { bundle, .. }, from)) = &turn.polling {
            let now = self.clocks(&bundle.stage.clock)?;
            turn.polled = (self.spec).only(from, &turn.polled, done, now, fresh_ticket())?;
        }
        Ok(())
    }

    fn clocks(&self, clock: &Clock) -> Result<Clocks> {
        let mut clocks = Clocks::from(clock.now());
        if let Some(read) = self.termination_clock {
            clocks.termination = read()?;
        }
        Ok(clocks)
    }

    /// A round whose poll fails with a transient error only waits for the next try.
    fn round<O>(
        &self,
        clock: &Clock,
        from: &Polling,
        poll: impl FnOnce(&mut Round<'_, O>) -> Result<Promise>,
        outcome: &mut Outcome<Polling>,
    ) -> Result<Polled<O>>
    where
        C: OutputCodec<O>,
    {
        let (spec, ticket) = (self.spec, fresh_ticket());
        let polled = match spec.round(from, self.codec, || self.clocks(clock), ticket, poll) {
            Ok(polled) => polled,
            Err(error) => {
                let Some(again) = spec.retry(from, &error, clock.now(), ticket) else {
                    return Err(error);
                };
                outcome.note_retry(error);
                Polled::unpolled(Outputs::default(), Some(again))
            }
        };
        outcome.count("polls", (!from.holds_outputs()).into());
        outcome.count("records", polled.outputs.len());
        outcome.count("duplicates_dropped", polled.dropped);
        outcome.gap.clone_from(&polled.gap);
        if polled.skipped > 0 {
            outcome.count("files_skipped", polled.skipped);
        }
        if polled.late > 0 {
            outcome.count("late_outputs", polled.late);
            outcome.notices.push(Notice::Late(polled.late));
        }
        if let Some(next) = &polled.residual {
            outcome.count("seen_keys", next.seen_keys());
            if spec.nears_limit(next) {
                outcome.notices.push(Notice::NearsLimit(next.seen_keys()));
            }
        }
        Ok(polled)
    }
}

impl<O> Iterator for WatchTurn<O> {
    type Item = Outputs<O>;

    /// A round is never divided, so its outputs are one chunk.
    fn next(&mut self) -> Option<Outputs<O>> {
        let is_first = !std::mem::replace(&mut self.is_emitted, true);
        (is_first && !self.outputs().is_empty()).then(|| Arc::clone(&self.polled.outputs))
    }
}

impl<O> WatchTurn<O> {
    /// Ends the turn, once its outputs are emitted.
    pub fn finish(mut self) -> Result<Outcome<Polling>> {
        // The ledger asks only whether there were outputs, and needs the room that millions take.
        if let Some(outputs) = Arc::get_mut(&mut self.polled.outputs) {
            outputs.truncate(1);
            outputs.shrink_to_fit();
        }
        self.claim()?;
        let residual = self.residual();
        if let Some((turn, _)) = self.polling {
            turn.finish(residual.as_ref(), Vec::new(), &mut self.outcome);
        }
        self.outcome.residual = self.polled.residual;
        Ok(self.outcome)
    }

    /// All the outputs, oldest first.
    pub(crate) fn outputs(&self) -> &[Timestamped<O>] {
        &self.polled.outputs
    }

    /// When to poll on, unless this round is the last.
    pub(crate) fn residual(&self) -> Option<Resume> {
        self.polled.residual.as_ref().map(|next| next.resume)
    }

    /// Stores at once that the output at `index` is done. All earlier rounds must be stored.
    pub(crate) fn store_output(&self, index: usize) -> Result<()> {
        let Some((turn, from)) = &self.polling else {
            return Ok(());
        };
        turn.bundle
            .stage
            .session
            .as_ref()
            .map_or(Ok(()), |session| {
                session.with(|session| session.store_output(from, &self.polled, index))
            })
    }

    fn claim(&mut self) -> Result<()> {
        let (residual, polled) = (self.residual(), &self.polled);
        if let Some((turn, from)) = &mut self.polling
            && !std::mem::replace(&mut self.is_claimed, true)
        {
            if turn.is_due() {
                turn.record(residual.as_ref(), |session, reported| {
                    session.record_round(from, polled, reported)
                })?;
            }
            let round = WatchClaim::Round(Arc::clone(&polled.outputs), polled.residual.clone());
            lock(&self.tracker).try_claim(round);
        }
        Ok(())
    }
}
