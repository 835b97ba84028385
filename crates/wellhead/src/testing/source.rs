//! The check of an [`UnboundedSource`].

use std::sync::Arc;
use std::time::Duration;

use wellhead_core::read::{
    Bounds, CheckpointMark, DEFAULT_SPLITS, Finality, ReadLimits, ReadRestriction, UnboundedReader,
    UnboundedSource, initial_splits,
};
use wellhead_core::{Result, Ticket};

use super::{Fault, Finding, Tally, compare_runs, once_in};
use crate::host::{Commit, ReadSettings, ReadTurn, ReaderCache, SplitId};

/// A split that gives nothing for this many turns in a row counts as read.
const PATIENCE: usize = 20;

type Record<S> = <<S as UnboundedSource>::Reader as UnboundedReader>::Record;

/// What [`check_source`] needs to know of a source.
pub struct SourceUnderTest<'a, S: UnboundedSource> {
    /// Makes the source for one run, with the same records each time: acknowledgements may have
    /// used up the last run's.
    pub make: &'a dyn Fn() -> Result<S>,
    /// Names a record, by its id if it has one.
    pub name: &'a dyn Fn(&Record<S>) -> Result<String>,
    /// Counts what readers open, such as connections.
    pub open_resources: &'a dyn Fn() -> Result<usize>,
    /// Whether a record may come twice, as it may from a source with record ids.
    pub may_repeat: bool,
    /// Reads no more than this many distinct records of a split.
    pub max_records: usize,
}

/// Checks a source with each of `seeds`.
pub fn check_source<S: UnboundedSource + Clone>(
    subject: &SourceUnderTest<'_, S>,
    seeds: impl IntoIterator<Item = u64>,
) -> Result<(), Finding> {
    let run = |mut rng| {
        let source = (subject.make)()?;
        source.validate()?;
        let split = initial_splits(source, DEFAULT_SPLITS)?;
        let open_before = (subject.open_resources)()?;
        let mut tally = Tally::new();
        for split in &split.splits {
            read_split(subject, split, &mut rng, &mut tally)?;
        }
        match (subject.open_resources)()?.saturating_sub(open_before) {
            0 => Ok(tally),
            left => Err(Fault::LeftOpen(left)),
        }
    };
    compare_runs(seeds, run, |got, expected| got > expected && expected > 0)
}

fn read_split<S: UnboundedSource + Clone>(
    subject: &SourceUnderTest<'_, S>,
    split: &S,
    rng: &mut Option<fastrand::Rng>,
    tally: &mut Tally,
) -> Result<(), Fault> {
    let cache = Arc::new(ReaderCache::default());
    let mut left = ReadRestriction::initial(Bounds::default(), Ticket(0));
    let mut commits: Vec<Commit> = Vec::new();
    let (mut quiet, mut records) = (0, 0);
    while let ReadRestriction::Reading(from) = &left
        && quiet < PATIENCE
        && records < subject.max_records
    {
        if let Some(mark) = &from.mark
            && S::Mark::decode(mark)?.encode()? != *mark
        {
            return Err(Fault::MarkChanged);
        }
        // A runner's split ends a turn at any record. The undisturbed run is a turn for each
        // record, so that it sees every watermark.
        let cap = rng.as_mut().map_or(1, |rng| rng.usize(1..8));
        let settings = settings(cap.min(subject.max_records - records));
        let open = || Ok(split.clone());
        let mut turn = ReadTurn::begin(&cache, SplitId::new(0, b""), &left, settings, open);
        let mut chunk = Vec::new();
        while let Some(budget) = turn.budget() {
            chunk.extend(turn.read(budget));
        }
        let end = turn.finish()?;
        if once_in(5, rng) {
            // The bundle fails, and is retried from the last mark.
            continue;
        }
        quiet += 1;
        for record in chunk {
            let name = (subject.name)(&record.value)?;
            if subject.may_repeat && tally.contains_key(&name) {
                continue;
            }
            if record.timestamp < from.resume.watermark {
                return Err(Fault::Late(name));
            }
            *tally.entry(name).or_default() += 1;
            (quiet, records) = (0, records + 1);
        }
        left = end.residual;
        commits.extend(end.commit);
        if once_in(4, rng) {
            // The worker dies, with some of its finalizations still to come or lost for good.
            cache.close_all();
            if once_in(2, rng) {
                commits.clear();
            }
        }
        if !once_in(2, rng) {
            // Newest first, so those of a reader that has died come after its successor's.
            for commit in commits.drain(..).rev() {
                commit.run().failed.into_iter().next().map_or(Ok(()), Err)?;
            }
        }
    }
    Ok(())
}

fn settings(max_records: usize) -> ReadSettings {
    ReadSettings {
        limits: ReadLimits {
            poll_interval: Duration::ZERO,
            max_records,
            max_time: Duration::from_secs(3600),
        },
        ack_deadline: Duration::MAX,
        finality: Finality::Exact,
        linger: Duration::ZERO,
        retry_for: Duration::ZERO,
    }
}
