//! Drives an [`UnboundedSource`].

use std::time::Duration;

use wellhead_core::read::{
    Bounds, DEFAULT_SPLITS, ReadLimits, ReadRestriction, ReadTracker, Record, SeenIds,
    UnboundedSource, initial_splits,
};
use wellhead_core::{Result, Timestamp, Timestamped};

use super::watermarks::Watermarks;
use super::{Driver, commit};
use crate::engine::{Notice, ReadEngine, ReadSettings, Shared, SharedSession, SplitId};
use crate::state::{SplitNames, name_splits};
use crate::system::{fresh_ticket, now};

/// A batch of this many records gets all its room at once, because growing would copy it.
const LARGE_BATCH: usize = 1000;

/// The settings of a read. Change the fields of the default.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ReadOptions {
    /// The pause after a reader was idle (1 s), and the most records (100,000), bytes (64 MiB) and
    /// time (0.1 s) of one batch. Each batch costs a write to the disk.
    pub limits: ReadLimits,
    /// How many splits the source is asked for.
    pub splits: usize,
    /// Stop after exactly this many records, counted before any are dropped by id. One thread then
    /// reads all the splits in turn.
    pub max_num_records: Option<usize>,
    /// Stop after this long.
    pub max_read_time: Option<Duration>,
    /// How long a record id is remembered (10 min), at 24 bytes each. A restart forgets them all.
    pub dedup_horizon: Duration,
    /// How long transient errors are retried (5 min).
    pub retry_for: Duration,
}

impl Default for ReadOptions {
    fn default() -> Self {
        Self {
            limits: ReadLimits::new(Duration::from_secs(1), 100_000, Duration::from_millis(100)),
            splits: DEFAULT_SPLITS,
            max_num_records: None,
            max_read_time: None,
            dedup_horizon: Duration::from_secs(600),
            retry_for: Duration::from_secs(300),
        }
    }
}

/// Records of one split, in its order. There are none if only the watermark has moved.
#[derive(Debug)]
#[non_exhaustive]
pub struct Batch<R> {
    /// The records.
    pub records: Vec<Timestamped<R>>,
    /// No later batch of any split has a record before this time. It is [`Timestamp::MAX`] in the
    /// last batch of a read that ends.
    pub watermark: Timestamp,
}

/// The records of all `chunks`, of which there are no more than `most`.
fn joined<R>(chunks: impl Iterator<Item = Vec<R>>, most: usize) -> Vec<R> {
    let mut records = Vec::new();
    for mut chunk in chunks {
        if records.len() + chunk.len() > LARGE_BATCH {
            records.reserve(most.min(100 * LARGE_BATCH).saturating_sub(records.len()));
        }
        records.append(&mut chunk);
    }
    records
}

fn drop_seen<S: UnboundedSource>(
    source: &S,
    records: &mut Vec<Timestamped<Record<S>>>,
    seen: &mut SeenIds,
    horizon: Duration,
) {
    let ids = records.iter().enumerate();
    let (places, ids): (Vec<_>, Vec<_>) = ids
        .filter_map(|(place, record)| Some((place, source.record_id(&record.value)?)))
        .unzip();
    if ids.is_empty() {
        return;
    }
    let mut keep = vec![true; records.len()];
    for (place, new) in places.into_iter().zip(seen.admit(&ids, now(), horizon)) {
        keep[place] = new;
    }
    let mut keep = keep.into_iter();
    records.retain(|_| keep.next() == Some(true));
}

impl Driver {
    /// Reads `source` until it ends, reaches a bound or is stopped. Every reader is closed by the
    /// time that this returns.
    pub fn read<S>(
        &self,
        source: S,
        options: ReadOptions,
        handle: impl FnMut(Batch<Record<S>>) -> Result<()>,
    ) -> Result<()>
    where
        S: UnboundedSource<Reader: Send> + Clone + Send + Sync,
        Record<S>: Send,
    {
        source.validate()?;
        self.reporting::<S>(source.state_id().as_deref(), |session| {
            self.read_with(session, source, options, handle)
        })
    }

    fn read_with<S>(
        &self,
        session: Option<&SharedSession>,
        source: S,
        options: ReadOptions,
        mut handle: impl FnMut(Batch<Record<S>>) -> Result<()>,
    ) -> Result<()>
    where
        S: UnboundedSource<Reader: Send> + Clone + Send + Sync,
        Record<S>: Send,
    {
        let id = source.state_id();
        let split = initial_splits(source.clone(), options.splits)?;
        match split.failure {
            // The stored marks are those of the splits.
            Some(error) if session.is_some() => return Err(error),
            Some(error) => log::warn!("The source failed to split, so it is read whole: {error}"),
            None => {}
        }
        let own_id = |split: &S| split.state_id().filter(|own| Some(own) != id.as_ref());
        let ids: Vec<_> = split
            .splits
            .iter()
            .map(|s| own_id(s).unwrap_or_default())
            .collect();
        let names = name_splits(&ids);

        // A count can be exact only if one restriction has all the splits.
        let splits_each = options.max_num_records.map_or(1, |_| names.len());
        let bounds = Bounds {
            records: options.max_num_records,
            until: options.max_read_time.map(|time| now() + time),
        };
        let elements: Vec<_> = split.splits.chunks(splits_each).collect();
        let mut first_turns = Vec::new();
        for (element, own) in names.chunks(splits_each).enumerate() {
            let names = SplitNames {
                source: id.clone().unwrap_or_default(),
                own: own.to_vec(),
                all: (element == 0).then(|| names.clone()),
            };
            let restriction = match session {
                Some(session) => session.with(|it| it.restore_read(&names, &[], bounds))?,
                None => ReadRestriction::initial(bounds, fresh_ticket()),
            };
            first_turns.push((Timestamp::MIN, (element, restriction)));
        }
        // With state, no split gets a second turn until all have said where they start.
        let mut unstarted = session.as_ref().map_or(0, |_| first_turns.len());
        let stage = self.stage_of(session)?;
        let engine = ReadEngine::new(ReadSettings {
            retry_for: options.retry_for,
            ..ReadSettings::new(options.limits)
        });
        let mut watermarks =
            Watermarks::new(first_turns.iter().filter_map(|(_, (_, r))| r.resume()));
        let take = |(element, from): (usize, ReadRestriction)| {
            let (bundle, began_at) = (stage.start_bundle(), from.resume().copied());
            let tracker = Shared::new(ReadTracker::new(from).into());
            let (id, splits) = (SplitId::new(element as i64, b""), elements[element]);
            let mut turn = engine.begin(&bundle, tracker, id, || Ok(splits.to_vec()))?;
            let records = joined(&mut turn, options.limits.max_records);
            Ok((element, began_at, records, turn.finish()?, bundle))
        };
        let (mut seen, mut residuals) = (SeenIds::default(), Vec::new());
        self.run(first_turns, take, |taken: Result<_>, schedule| {
            let (element, from, mut records, outcome, bundle) = taken?;
            for notice in outcome.notices {
                if let Notice::Retried(error) = notice {
                    log::warn!("Reading failed, and will resume from the last mark: {error}");
                }
            }
            let next = outcome.residual.as_ref().and_then(|r| r.resume().copied());
            let turn = outcome.residual.map(|residual| (element, residual));
            residuals.extend(next.map(|next| next.due).zip(turn));
            unstarted = unstarted.saturating_sub(1);
            // The next batch is read while this one is handled, and handled once this one is stored.
            if unstarted == 0 {
                for (due, turn) in residuals.drain(..) {
                    schedule.add(due, turn);
                }
            }
            let before = watermarks.least();
            if let Some(from) = from {
                watermarks.advance(element, &from, next.as_ref());
            }
            drop_seen(&source, &mut records, &mut seen, options.dedup_horizon);
            let watermark = watermarks.least();
            if !records.is_empty() || watermark > before {
                handle(Batch { records, watermark })?;
            }
            commit(bundle)
        })
    }
}
