//! The check of a poll function.

use wellhead_core::watch::{OutputCodec, Promise, Round, WatchSpec};
use wellhead_core::{Result, Ticket, Timestamp};

use super::{Fault, Finding, Tally, compare_runs, once_in};
use crate::host::now;

/// Checks a poll function over at most `rounds` rounds of `input`, with each of `seeds`.
///
/// `make` gives the poll function of one run, such as `move |round| poller.poll(input, round)`.
/// `name` tells outputs apart: two with one name should have had one key.
pub fn check_poll_fn<I, O, P: Fn(&mut Round<'_, O>) -> Result<Promise>>(
    spec: &WatchSpec<I>,
    input: &I,
    codec: &impl OutputCodec<O>,
    make: impl Fn() -> Result<P>,
    name: impl Fn(&O) -> Result<String>,
    rounds: usize,
    seeds: impl IntoIterator<Item = u64>,
) -> Result<(), Finding> {
    let run = |mut rng| {
        let poll = make()?;
        let mut time = now();
        let mut left = Some(spec.initial(input, Timestamp::MIN, time.into(), Ticket(0))?);
        let (mut tally, mut done) = (Tally::new(), 0);
        while let Some(from) = &left
            && done < rounds
        {
            time = time.max(from.resume.due);
            let polled = spec.round(from, codec, || Ok(time.into()), Ticket(0), &poll)?;
            if once_in(3, &mut rng) {
                // The bundle fails, and the round is made again.
                continue;
            }
            for (index, output) in polled.outputs.iter().enumerate() {
                let name = name(&output.value)?;
                if index < polled.late {
                    return Err(Fault::Late(name));
                }
                if tally.insert(name.clone(), 1).is_some() {
                    return Err(Fault::Repeated(name));
                }
            }
            (left, done) = (polled.residual, done + 1);
        }
        Ok(tally)
    };
    compare_runs(seeds, run, |_, _| false)
}
