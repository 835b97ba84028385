//! Reports and counts what is gone before it was read.

use std::collections::HashSet;
use std::fmt::Arguments;
use std::sync::atomic::{AtomicU64, Ordering};

use super::names::{folder_of, has_stem_of, rotated_from, usually_rotated_from};
use super::scan::{Files, SEARCHES, Scan};
use super::track::{Absence, ROTATION_WAIT, Track};
use crate::files::as_path;

/// How many files one scan names. The rest are only counted.
const MOST_NAMED: u64 = 100;

/// How many files have lost lines or may have, and how many bytes are known to be lost.
#[derive(Default)]
pub(super) struct Losses {
    total: (u64, u64),
    in_this_scan: u64,
    /// How many files the last summary had.
    summed: u64,
    untaken: (AtomicU64, AtomicU64),
}

impl Losses {
    pub(super) fn note(&mut self, path: &[u8], bytes: u64, what: Arguments<'_>) {
        self.total = (self.total.0 + 1, self.total.1 + bytes);
        self.untaken.0.fetch_add(1, Ordering::Relaxed);
        self.untaken.1.fetch_add(bytes, Ordering::Relaxed);
        self.in_this_scan += 1;
        if self.in_this_scan <= MOST_NAMED {
            log::warn!("{:?} {what}", as_path(path));
        }
    }

    /// Notes the bytes of `track` that were seen and not read, beyond the first `kept`. Gives whether
    /// there are any.
    pub(super) fn note_unread(&mut self, track: &Track, kept: u64) -> bool {
        let is_passed_over = track.place.excess.of_line || track.place.finished.is_some();
        let unread = track
            .details
            .size
            .saturating_sub(kept.max(track.place.anchor.offset));
        let is_loss =
            unread > 0 && !track.is_left_out && !(is_passed_over && track.place.is_retired);
        if is_loss {
            let what = format_args!(
                "was deleted, truncated or replaced, and no copy has the last {unread} bytes that \
                 were seen in it. They were not read, and are lost."
            );
            self.note(&track.place.path, unread, what);
        }
        is_loss
    }

    /// The files and bytes since the last call.
    pub(super) fn take(&self) -> (u64, u64) {
        (
            self.untaken.0.swap(0, Ordering::Relaxed),
            self.untaken.1.swap(0, Ordering::Relaxed),
        )
    }

    pub(super) fn sum_up(&mut self) {
        if let (files @ 2.., bytes) = self.total
            && std::mem::replace(&mut self.summed, files) < files
        {
            log::warn!(
                "In all, {files} files have lost lines or may have, and {bytes} bytes are known to be lost."
            );
        }
    }

    /// `has_rotation` says whether a file has turned up that its log was rotated to.
    fn note_gone(&mut self, track: &Track, absence: Absence, has_rotation: impl FnOnce() -> bool) {
        let Track { place, details, .. } = track;
        let could_grow = match track.is_own() {
            true => absence.is_replaced || (absence.while_stopped && !details.is_dormant),
            false => absence.is_replaced && absence.while_stopped,
        };
        // It was empty, or it was not read because it looked like a copy.
        let is_harmless = !track.is_own()
            && (!(could_grow || details.size > 0)
                || place.is_retired
                || !rotated_from(&place.path).is_empty()
                || has_rotation());
        if is_harmless
            || track.is_left_out
            || place.misses > 0
            || place.finished.is_some()
            || track.has_reached_limit(place.anchor.offset)
        {
            return;
        }
        if details.is_packed && track.is_own() {
            let what = format_args!(
                "is gone, and no copy was found. All after byte {} of the archive's content is lost.",
                place.anchor.offset
            );
            self.note(
                &place.path,
                details.size.saturating_sub(place.anchor.offset),
                what,
            );
        } else if !self.note_unread(track, 0) && could_grow && !place.is_retired {
            let what = format_args!(
                "was deleted, truncated or replaced, and no copy was found. It had been read to its \
                 end at byte {}. Whatever was written to it after that is lost.",
                place.anchor.offset
            );
            self.note(&place.path, 0, what);
        }
    }
}

fn may_be_rotation_of(new: &Track, log: &[u8]) -> bool {
    let path = &new.place.path;
    let is_archive_beside = new.sample.is_packed && folder_of(path) == folder_of(log);
    path != log && (new.origin() == log || has_stem_of(path, log) || is_archive_beside)
}

impl Scan<'_> {
    pub(super) fn forget_what_is_gone(&mut self) {
        self.warn_of_strangers();
        let Files {
            tracks,
            losses,
            listing,
            follow,
            ..
        } = &mut *self.files;
        let is_gone = |id: &u64, track: &Track| {
            track.absence().filter(|absence| {
                let may_return =
                    *follow && !absence.while_stopped && absence.since.elapsed() < ROTATION_WAIT;
                absence.searches >= SEARCHES
                    && !self.awaited.contains(id)
                    && !(may_return && track.is_own())
            })
        };
        let gone: Vec<_> = tracks
            .iter()
            .filter_map(|(id, track)| Some((*id, is_gone(id, track)?)))
            .collect();
        for (id, absence) in gone {
            if let Some(track) = tracks.remove(&id) {
                let mut new = tracks.range(self.first_new..);
                losses.note_gone(&track, absence, || {
                    new.any(|(_, new)| may_be_rotation_of(new, track.origin()))
                });
            }
        }
        if std::mem::take(&mut losses.in_this_scan) > MOST_NAMED {
            losses.sum_up();
        }
        if self.is_away
            && let Some(track) = tracks.values().find(|track| track.absence().is_some())
            && listing.may_warn_of(folder_of(track.origin()))
        {
            log::warn!(
                "The folder of {:?} is gone, or empty as if its disk were not mounted. Its files are remembered until it has any again.",
                as_path(track.origin())
            );
        }
    }

    /// A log may have been rotated more than once while no job ran. Nothing but a name can tie the
    /// later rotations to it, so this names the files whose names leave that open.
    fn warn_of_strangers(&mut self) {
        let tracks = &self.files.tracks;
        if self.strangers.is_empty() {
            return;
        }
        let known: HashSet<_> = tracks
            .values()
            .filter_map(|track| track.place.identity)
            .collect();
        let listed = self.listed.files.iter().chain(&self.strangers);
        let paths: HashSet<_> = listed.clone().map(|file| &file.path).collect();
        let other_logs: HashSet<_> = listed
            .flat_map(|file| rotated_from(&file.path))
            .filter(|log| paths.contains(log))
            .collect();
        // Where rotations have gone whose names tell nothing of their log.
        let unnamed = tracks.values().filter(|track| {
            !track
                .paths()
                .skip(1)
                .any(|log| has_stem_of(&track.place.path, log))
        });
        let unnamed: HashSet<_> = unnamed
            .filter_map(|track| {
                Some((
                    track.details.origin.as_deref()?,
                    folder_of(&track.place.path),
                ))
            })
            .collect();
        let doubtful = self.strangers.iter().filter(|file| {
            let is_of_another = other_logs.contains(&file.path)
                || usually_rotated_from(&file.path)
                    .iter()
                    .any(|log| paths.contains(log));
            file.stamp.size > 0
                && !known.contains(&file.identity)
                && !is_of_another
                && !self.files.listing.excludes(&file.path)
        });
        let pairs = doubtful.filter_map(|file| {
            let log = self.rotated.iter().find(|log| {
                let folder = folder_of(&file.path);
                file.identity
                    .born()
                    .unwrap_or(i64::MAX)
                    .min(file.stamp.modified)
                    >= log.since
                    && ((folder == folder_of(&log.origin) && has_stem_of(&file.path, &log.origin))
                        || unnamed.contains(&(&log.origin[..], folder)))
            })?;
            Some((as_path(&file.path), as_path(&log.origin)))
        });
        for (path, log) in pairs.take(MOST_NAMED as usize) {
            log::warn!(
                "{path:?} was made while no job ran, and {log:?} was rotated then. It is not read. If it is a rotation of that log, have the pattern match it."
            );
        }
    }
}
