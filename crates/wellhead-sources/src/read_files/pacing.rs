//! When the next listing is due, and when the read is over.

use std::time::{Duration, Instant};

use wellhead_core::{Error, ErrorKind, Result, Timestamp};

use super::listing::Listing;
use super::mark::Progress;
use super::warnings::Warnings;
use super::{AfterRead, ReadFiles, Schedule};
use crate::files::storage::scheme_of;
use crate::files::{Glob, Settle, as_path};

/// The interval for a local folder, and for an object store, which charges for each listing.
const INTERVALS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(10));
/// By default, the pause after a listing is at least this many times as long as the listing.
const PAUSE_FACTOR: u32 = 5;
/// How long a read that is to end waits for files that change, beyond the time of `settle`.
const PATIENCE: Duration = Duration::from_secs(10);

/// Whether a read of one local file or folder has found none, and will not have removed it itself.
fn is_missing(source: &ReadFiles, listing: &Listing) -> bool {
    let pattern = &source.pattern;
    let is_local_name = scheme_of(pattern).is_none() && Glob::escape(pattern) == *pattern;
    let expects_it = !source.follow && source.after_read == AfterRead::Keep;
    is_local_name && expects_it && !listing.has_match && !as_path(pattern).exists()
}

pub(super) struct Pacing {
    interval: Duration,
    /// The engine's pause counts from the start of a turn, so the next may come a little early.
    next: Instant,
    /// When a read that is to end stops waiting.
    deadline: Option<Instant>,
    is_first: bool,
    is_over: bool,
}

impl Pacing {
    pub(super) fn new(source: &ReadFiles, is_local: bool) -> Self {
        Self {
            interval: (source.interval).unwrap_or(if is_local { INTERVALS.0 } else { INTERVALS.1 }),
            next: Instant::now(),
            deadline: None,
            is_first: true,
            is_over: false,
        }
    }

    pub(super) fn is_over(&self, source: &ReadFiles, progress: &Progress) -> bool {
        self.is_over
            || source
                .schedule
                .is_some_and(|it| progress.due.max(it.start) >= it.stop)
    }

    pub(super) fn is_due(&self, source: &ReadFiles, progress: &Progress, now: Timestamp) -> bool {
        match source.schedule {
            Some(schedule) if self.deadline.is_none() => now >= progress.due.max(schedule.start),
            _ => Instant::now() >= self.next,
        }
    }

    /// A listing that began at `began` has just been made.
    pub(super) fn note_listing(
        &mut self,
        source: &ReadFiles,
        listing: &Listing,
        began: Instant,
        warnings: &mut Warnings,
    ) {
        let least = source
            .interval
            .map_or(began.elapsed() * PAUSE_FACTOR, |_| Duration::ZERO);
        let pause = self.interval.mul_f32(0.9).max(least);
        self.next = began + pause.min(Duration::from_secs(u32::MAX.into()));
        if std::mem::take(&mut self.is_first)
            && !listing.has_match
            && source.split.unwrap_or(0) == 0
        {
            let what = if source.follow {
                "matches no file yet."
            } else {
                "matches no file."
            };
            warnings.warn("empty", &source.pattern, what);
        }
    }

    /// The files of `listing`, which was made at `listed_at`, have been read as far as they could be.
    pub(super) fn end_listing(
        &mut self,
        source: &ReadFiles,
        (listing, listed_at): (&Listing, Timestamp),
        progress: &mut Progress,
        warnings: &mut Warnings,
    ) -> Result<()> {
        let due = source
            .schedule
            .map(|it| (self.due_after(it, progress.due, listed_at), it));
        let is_last = due.map_or(!source.follow, |(due, schedule)| due >= schedule.stop);
        if is_last && self.waits_on(source, listing, warnings)? {
            self.next = self.next.min(Instant::now() + INTERVALS.0 / 2);
            return Ok(());
        }
        self.is_over = is_last;
        if let Some((due, schedule)) = due {
            let stored = progress.change();
            stored.due = due;
            stored.seen.retain(|_, _| !schedule.repeats);
        }
        Ok(())
    }

    /// Listings that are overdue would find nothing new, so they count only if each repeats.
    fn due_after(&self, schedule: Schedule, due: Timestamp, listed_at: Timestamp) -> Timestamp {
        let (due, step) = (due.max(schedule.start), self.interval.as_micros().max(1));
        let missed = if schedule.repeats {
            0
        } else {
            listed_at.since(due).as_micros() / step
        };
        due + Duration::from_micros(u64::try_from((missed + 1) * step).unwrap_or(u64::MAX))
    }

    /// Whether a read that would end now lists once more, because files were there and are not read.
    fn waits_on(
        &mut self,
        source: &ReadFiles,
        listing: &Listing,
        warnings: &mut Warnings,
    ) -> Result<bool> {
        let settle = match source.settle {
            Settle::After(wait) => wait.min(Duration::from_secs(u32::MAX.into())),
            _ => Duration::ZERO,
        };
        let deadline = *self
            .deadline
            .get_or_insert_with(|| Instant::now() + settle + PATIENCE);
        let may_settle = !matches!(source.settle, Settle::Marker(_)) && !listing.waiting.is_empty();
        if (may_settle || listing.has_changed || listing.gap.is_some()) && Instant::now() < deadline
        {
            return Ok(true);
        }
        let changing = listing
            .waiting
            .values()
            .next()
            .filter(|_| source.settle == Settle::AtOnce);
        let changing = changing.map(|path| {
            format!(
                "{:?} keeps changing, or is open for writing. Have it closed, or exclude it",
                as_path(path)
            )
        });
        let missing = is_missing(source, listing).then(|| "there is no such file or folder".into());
        if let Some(why) = listing.gap.clone().or(changing).or(missing) {
            let pattern = String::from_utf8_lossy(&source.pattern);
            let message = format!("cannot read all the files of {pattern:?}: {why}");
            return Err(Error::new(ErrorKind::Configuration, message));
        }
        for path in listing.waiting.values() {
            warnings.warn("unsettled", path, "is not complete, so it was left out.");
        }
        Ok(false)
    }
}
