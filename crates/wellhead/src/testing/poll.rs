//! The check of a poll function.

use std::collections::HashMap;

use wellhead_core::watch::{Dedup, OutputCodec, PollFn, WatchSpec};
use wellhead_core::{Result, Ticket, Timestamp};

use super::{Fault, Finding, Tally, compare_runs, once_in, or_retry};
use crate::host::now;

/// What [`check_poll_fn`] needs to know of a poll function.
#[non_exhaustive]
pub struct PollFnUnderTest<'a, P: PollFn> {
    /// Makes the poll function for one run, with the same outputs each time.
    pub make: &'a dyn Fn() -> Result<P>,
    /// What to poll.
    pub input: &'a P::Input,
    /// Tells outputs apart: two with one name should have had one key.
    pub name: &'a dyn Fn(&P::Output) -> Result<String>,
    /// The names of all the outputs, in any order, if they are known.
    pub expected: Option<&'a [String]>,
    /// The most rounds of a run.
    pub rounds: usize,
}

impl<'a, P: PollFn> PollFnUnderTest<'a, P> {
    /// With no outputs known, and 20 rounds at most.
    pub fn new(
        make: &'a dyn Fn() -> Result<P>,
        input: &'a P::Input,
        name: &'a dyn Fn(&P::Output) -> Result<String>,
    ) -> Self {
        Self {
            make,
            input,
            name,
            expected: None,
            rounds: 20,
        }
    }
}

/// Checks a poll function under `spec`, with each of `seeds`.
pub fn check_poll_fn<P: PollFn>(
    subject: &PollFnUnderTest<'_, P>,
    mut spec: WatchSpec<P::Input>,
    codec: &impl OutputCodec<P::Output>,
    seeds: impl IntoIterator<Item = u64>,
) -> Result<(), Finding> {
    let emitted = compare_runs(seeds, subject.expected, |rng| {
        tally(&run(subject, &spec, codec, rng)?, spec.dedup)
    })?;
    if matches!(spec.dedup, Dedup::TimestampCursor { .. }) {
        spec.dedup = Dedup::AllKeys;
        let listed = run(subject, &spec, codec, None).map_err(Finding::undisturbed)?;
        if let Some(missed) = listed.into_iter().find(|o| !emitted.contains_key(&o.name)) {
            return Err(Finding::undisturbed(Fault::BehindCursor(missed.name)));
        }
    }
    Ok(())
}

struct Emitted {
    name: String,
    /// How many polls had been made.
    polls: usize,
    late: bool,
}

fn run<P: PollFn>(
    subject: &PollFnUnderTest<'_, P>,
    spec: &WatchSpec<P::Input>,
    codec: &impl OutputCodec<P::Output>,
    mut rng: Option<fastrand::Rng>,
) -> Result<Vec<Emitted>, Fault> {
    let (poll_fn, input) = ((subject.make)()?, subject.input);
    let mut time = now();
    let mut left = Some(spec.initial(input, Timestamp::MIN, time.into(), Ticket(0))?);
    let (mut emitted, mut rounds, mut polls, mut failures) = (Vec::new(), 0, 0, 0);
    while let Some(from) = &left
        && (rounds < subject.rounds || from.holds_outputs())
    {
        time = time.max(from.resume.due);
        let polled = spec.round(
            from,
            codec,
            || Ok(time.into()),
            Ticket(0),
            |round| poll_fn.poll(input, round),
        );
        let Some(polled) = or_retry(polled, &mut failures)? else {
            continue;
        };
        if once_in(3, &mut rng) {
            // The bundle fails, and the round is made again.
            continue;
        }
        polls += usize::from(!from.holds_outputs());
        for (index, output) in polled.outputs.iter().enumerate() {
            let (name, late) = ((subject.name)(&output.value)?, index < polled.late);
            emitted.push(Emitted { name, polls, late });
        }
        (left, rounds) = (polled.residual, rounds + 1);
    }
    Ok(emitted)
}

fn tally(emitted: &[Emitted], dedup: Dedup) -> Result<Tally, Fault> {
    let (mut tally, mut last_seen) = (Tally::new(), HashMap::new());
    for Emitted { name, polls, late } in emitted {
        if *late {
            return Err(Fault::Late(name.clone()));
        }
        // A key that a poll left out is rightly new again, where only listed keys are kept.
        let may_be_new = |earlier| dedup == Dedup::WhileListed && polls - earlier > 1;
        if !last_seen.insert(name, polls).is_none_or(may_be_new) {
            return Err(Fault::Repeated(name.clone()));
        }
        *tally.entry(name.clone()).or_default() += 1;
    }
    Ok(tally)
}
