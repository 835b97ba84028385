//! The event time of rows, and a watermark that moves only between listings.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use wellhead_core::Timestamp;

use super::listing::Listing;
use super::mark::{Key, Progress};
use super::warnings::Warnings;
use super::{FileBatch, ReadFiles};

/// How long a file may hold the watermark before the user is told.
const PATIENCE: Duration = Duration::from_secs(120);

/// A watermark that is due once the files which were found with its rows have been read.
struct Held {
    watermark: Timestamp,
    by: HashSet<Key>,
    since: Timestamp,
}

pub(super) struct EventTimes {
    is_by_field: bool,
    out_of_orderness: Duration,
    idle_timeout: Option<Duration>,
    /// When the latest listing began. Between listings it follows the clock.
    listed_at: Timestamp,
    last_file_at: Timestamp,
    held: Option<Held>,
    /// The file whose late rows were last warned of, and how late they were.
    warned: Option<(Arc<Path>, Duration)>,
}

impl EventTimes {
    pub(super) fn new(source: &ReadFiles, progress: &Progress) -> Self {
        let is_by_field = source.decoding.event_time.is_some();
        Self {
            is_by_field,
            out_of_orderness: source.out_of_orderness,
            idle_timeout: source.idle_timeout,
            listed_at: progress.watermark,
            last_file_at: crate::now(),
            held: None,
            warned: None,
        }
    }

    /// No file is in hand, so none can be found before `now`.
    pub(super) fn follow_clock(&mut self, now: Timestamp) {
        self.listed_at = self.listed_at.max(now);
    }

    pub(super) fn watermark(&self, progress: &Progress) -> Timestamp {
        match self.is_by_field {
            true => progress.watermark,
            false => self.listed_at,
        }
    }

    /// Notes the times of some rows. One in the future would make all later files late.
    pub(super) fn observe(&mut self, times: &[Timestamp], progress: &mut Progress) {
        let now = crate::now();
        self.last_file_at = now;
        if let Some(newest) = times.iter().max().map(|&it| it.min(now))
            && newest > progress.newest
        {
            progress.change().newest = newest;
        }
    }

    /// Gives each row of `batch` its time, and returns that of its bad rows.
    pub(super) fn stamp(
        &mut self,
        batch: &mut FileBatch,
        progress: &mut Progress,
        warnings: &mut Warnings,
    ) -> Timestamp {
        if !self.is_by_field {
            progress.change().watermark = self.listed_at;
            batch.times = vec![self.listed_at; batch.rows.num_rows()];
            return self.listed_at;
        }
        self.observe(&batch.times, progress);
        let late = || {
            batch
                .times
                .iter()
                .filter(|&&time| time < progress.watermark)
        };
        if let Some(&earliest) = late().min() {
            warnings.counts.late_rows += late().count() as u64;
            let behind = progress.watermark.since(earliest);
            self.warn_of_late_rows(&batch.path, behind, warnings);
        }
        match progress.newest {
            Timestamp::MIN => self.listed_at,
            newest => newest.max(progress.watermark),
        }
    }

    fn warn_of_late_rows(&mut self, path: &Arc<Path>, behind: Duration, warnings: &mut Warnings) {
        if (self.warned.as_ref()).is_some_and(|last| last.0 == *path && last.1 >= behind) {
            return;
        }
        self.warned = Some((Arc::clone(path), behind));
        let needed = (behind + self.out_of_orderness).as_secs_f64().ceil();
        let what = format!(
            "has rows that are late by up to {:.3} s, and windows may drop them. Raise \
             max_out_of_orderness to {needed} s or more, or give the windows an allowed_lateness.",
            behind.as_secs_f64()
        );
        warnings.warn("late", path.as_os_str().as_encoded_bytes(), what);
    }

    /// All the files of `listing` that could be read have been.
    pub(super) fn end_listing(
        &mut self,
        listing: &Listing,
        progress: &mut Progress,
        warnings: &mut Warnings,
    ) {
        if !self.is_by_field || listing.gap.is_some() {
            return;
        }
        let quiet_for = self.listed_at.since(self.last_file_at);
        let newest = match self.idle_timeout.is_some_and(|timeout| quiet_for > timeout) {
            true => progress.newest.max(self.listed_at),
            false => progress.newest,
        };
        let mut next = Held {
            watermark: newest - self.out_of_orderness,
            by: listing.waiting.keys().copied().collect(),
            since: self.listed_at,
        };
        let mut due = Timestamp::MIN;
        if let Some(mut held) = self.held.take() {
            held.by.retain(|key| next.by.contains(key));
            match held
                .by
                .iter()
                .next()
                .and_then(|key| listing.waiting.get(key))
            {
                None => due = held.watermark,
                Some(path) => {
                    if self.listed_at.since(held.since) > PATIENCE {
                        held.since = self.listed_at;
                        warnings.warn(
                            "held",
                            path,
                            "is not complete yet, and holds the watermark back.",
                        );
                    }
                    next = held;
                }
            }
        }
        match next.by.is_empty() {
            true => due = due.max(next.watermark),
            false => self.held = Some(next),
        }
        if due > progress.watermark {
            progress.change().watermark = due;
        }
    }
}
