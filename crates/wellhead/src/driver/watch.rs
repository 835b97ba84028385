//! Drives a [`PollFn`].

use wellhead_core::watch::{
    OutputCodec, PollFn, Polling, Round, WatchRestriction, WatchSpec, WatchTracker,
};
use wellhead_core::{Result, Timestamp, Timestamped};

use super::slow_polls::SlowPolls;
use super::watermarks::Watermarks;
use super::{Driver, commit};
use crate::engine::{Clock, Notice, Shared, SharedSession, WatchEngine, WatchTurn};

/// What one round of one input found. That may be nothing.
pub struct Found<'a, P: PollFn> {
    input: &'a P::Input,
    watermark: Timestamp,
    turn: &'a WatchTurn<P::Output>,
    done: Vec<usize>,
    put_back: bool,
}

impl<'a, P: PollFn> Found<'a, P> {
    /// What was polled.
    pub fn input(&self) -> &'a P::Input {
        self.input
    }

    /// The new outputs, oldest first.
    pub fn outputs(&self) -> &'a [Timestamped<P::Output>] {
        self.turn.outputs()
    }

    /// No later round of any input has an output before this time, unless this one is put back.
    pub fn watermark(&self) -> Timestamp {
        self.watermark
    }

    /// Stores at once that the output at `index` is done, whatever becomes of the rest. Outputs that
    /// a cap had held back are committed only with their whole round.
    pub fn commit(&mut self, index: usize) -> Result<()> {
        self.turn.store_output(index)?;
        self.done.push(index);
        Ok(())
    }

    /// Has the next poll find every output again that was not [committed](Self::commit).
    pub fn put_back_rest(&mut self) {
        self.put_back = true;
    }
}

impl Driver {
    /// Polls each of `inputs` until it is complete, its termination condition holds or the driver is
    /// stopped. An input's bytes name it in the state file. `codec` stores outputs that a cap holds
    /// back.
    pub fn watch<P>(
        &self,
        poll_fn: &P,
        inputs: &[P::Input],
        spec: &WatchSpec<P::Input>,
        codec: &(impl OutputCodec<P::Output> + Sync),
        handle: impl FnMut(&mut Found<'_, P>) -> Result<()>,
    ) -> Result<()>
    where
        P: PollFn<Input: AsRef<[u8]> + Sync, Output: Send + Sync> + Sync,
    {
        self.reporting::<P>(poll_fn.state_id().as_deref(), |session| {
            self.watch_with(session, (poll_fn, inputs), spec, codec, handle)
        })
    }

    fn watch_with<P>(
        &self,
        session: Option<&SharedSession>,
        (poll_fn, inputs): (&P, &[P::Input]),
        spec: &WatchSpec<P::Input>,
        codec: &(impl OutputCodec<P::Output> + Sync),
        mut handle: impl FnMut(&mut Found<'_, P>) -> Result<()>,
    ) -> Result<()>
    where
        P: PollFn<Input: AsRef<[u8]> + Sync, Output: Send + Sync> + Sync,
    {
        let engine = WatchEngine {
            spec,
            codec,
            termination_clock: None,
        };
        let mut first_turns = Vec::new();
        for (index, input) in inputs.iter().enumerate() {
            let mut polling = engine.initial(&Clock::System, input, Timestamp::MIN)?;
            if let Some(session) = session {
                let (key, label) = (input.as_ref(), String::from_utf8_lossy(input.as_ref()));
                polling = session.with(|it| it.restore_watch(key, &label, polling))?;
            }
            first_turns.push((polling.resume.due, (index, polling)));
        }
        let stage = self.stage_of(session)?;
        let mut watermarks = Watermarks::new(first_turns.iter().map(|(_, (_, p))| &p.resume));
        let slow_polls = SlowPolls::default();
        let take = |(index, from): (usize, Polling)| {
            let (bundle, began_at) = (stage.start_bundle(), from.resume);
            let tracker = Shared::new(WatchTracker::new(WatchRestriction::Polling(from)).into());
            let poll = |round: &mut Round<'_, _>| {
                slow_polls.time(index, || poll_fn.poll(&inputs[index], round))
            };
            let turn = engine.begin(&bundle, tracker, Timestamp::MAX, poll)?;
            Ok((index, began_at, turn, bundle))
        };
        let run = || {
            self.run(first_turns, take, |taken: Result<_>, schedule| {
                let (index, from, mut turn, bundle) = taken?;
                let promised = turn.residual();
                watermarks.advance(index, &from, promised.as_ref());
                let mut found = Found {
                    input: &inputs[index],
                    watermark: watermarks.least(),
                    turn: &turn,
                    done: Vec::new(),
                    put_back: false,
                };
                handle(&mut found)?;
                if found.put_back {
                    let done = found.done;
                    engine.put_back(&mut turn, &done)?;
                    watermarks.advance(index, &promised.unwrap_or(from), turn.residual().as_ref());
                }
                let outcome = turn.finish()?;
                for notice in outcome.notices {
                    if let Notice::Retried(error) = notice {
                        let input = String::from_utf8_lossy(inputs[index].as_ref());
                        log::warn!("Polling {input:?} failed, and will be tried again: {error}");
                    }
                }
                commit(bundle)?;
                if let Some(next) = outcome.residual {
                    schedule.add(next.resume.due, (index, next));
                }
                Ok(())
            })
        };
        slow_polls.warn_during(inputs, run)
    }
}
