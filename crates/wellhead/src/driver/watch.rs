//! Drives a [`PollFn`].

use std::sync::Arc;

use wellhead_core::watch::{OutputCodec, PollFn, Polled, Polling, Round, WatchSpec};
use wellhead_core::{Result, Timestamp, Timestamped};

use super::Driver;
use super::pool::Schedule;
use super::slow_polls::SlowPolls;
use super::watermarks::Watermarks;
use crate::host::{fresh_ticket, now};
use crate::state::Session;

/// What one round of one input found. That may be nothing.
pub struct Found<'a, P: PollFn> {
    input: &'a P::Input,
    watermark: Timestamp,
    from: &'a Polling,
    polled: &'a Polled<P::Output>,
    session: Option<&'a mut Session<()>>,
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
        &self.polled.outputs
    }

    /// No later round of any input has an output before this time, unless this one is put back.
    pub fn watermark(&self) -> Timestamp {
        self.watermark
    }

    /// Stores at once that the output at `index` is done, whatever becomes of the rest. Outputs that
    /// a cap had held back are committed only with their whole round.
    pub fn commit(&mut self, index: usize) -> Result<()> {
        if let Some(session) = &mut self.session {
            session.store_output(self.from, self.polled, index)?;
        }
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
        mut handle: impl FnMut(&mut Found<'_, P>) -> Result<()>,
    ) -> Result<()>
    where
        P: PollFn<Input: AsRef<[u8]> + Sync, Output: Send + Sync> + Sync,
    {
        let mut session = self.open::<P>(poll_fn.state_id().as_deref())?;
        let mut first_turns = Vec::new();
        for (lane, input) in inputs.iter().enumerate() {
            let mut polling = spec.initial(input, Timestamp::MIN, now().into(), fresh_ticket())?;
            if let Some(session) = &mut session {
                let key = input.as_ref();
                polling = session.restore_watch(key, &String::from_utf8_lossy(key), polling)?;
            }
            first_turns.push((polling.resume.due, (lane, polling)));
        }
        let mut watermarks = Watermarks::new(first_turns.iter().map(|(_, (_, p))| &p.resume));
        let slow_polls = SlowPolls::default();
        let take = |(lane, from): (usize, Polling)| {
            // Nothing splits a round here, so it needs no tracker.
            let input = &inputs[lane];
            let poll =
                |round: &mut Round<'_, _>| slow_polls.time(lane, || poll_fn.poll(input, round));
            let clocks = (|| Ok(now().into()), now);
            let (polled, error) =
                spec.round_or_retry(&from, codec, clocks, fresh_ticket(), poll)?;
            if let Some(error) = error {
                let input = String::from_utf8_lossy(input.as_ref());
                log::warn!("Polling {input:?} failed, and will be tried again: {error}");
            }
            Result::<_>::Ok((lane, from, polled))
        };
        let finish = |taken: Result<(usize, Polling, Polled<_>)>,
                      schedule: &mut Schedule<'_, _>| {
            let (lane, from, mut polled) = taken?;
            let promised = polled.residual.as_ref().map(|next| next.resume);
            watermarks.advance(lane, &from.resume, promised.as_ref());
            let mut found = Found {
                input: &inputs[lane],
                watermark: watermarks.least(),
                from: &from,
                polled: &polled,
                session: session.as_mut(),
                done: Vec::new(),
                put_back: false,
            };
            handle(&mut found)?;
            if found.put_back {
                let done = found.done;
                polled = spec.only(&from, &polled, &done, now().into(), fresh_ticket())?;
                let residual = polled.residual.as_ref().map(|next| &next.resume);
                watermarks.advance(lane, &promised.unwrap_or(from.resume), residual);
            }
            // Storing asks only whether there were outputs, and needs the room that millions take.
            if let Some(outputs) = Arc::get_mut(&mut polled.outputs) {
                outputs.truncate(1);
                outputs.shrink_to_fit();
            }
            if let Some(session) = &mut session {
                let entry = session.record_round(&from, &polled, Timestamp::MIN)?;
                session.delivered(entry.as_slice())?;
            }
            if let Some(next) = polled.residual {
                schedule.add(next.resume.due, (lane, next));
            }
            Ok(())
        };
        slow_polls.warn_during(inputs, || self.run(first_turns, take, finish))
    }
}
