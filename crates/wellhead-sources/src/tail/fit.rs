//! Decides whether another file is the copy of a track's, and how much of it was read.
//!
//! To take another file for the copy would skip its first lines, and to miss the copy only repeats
//! them. So content that two files may share by chance needs a second sign.

use std::io;
use std::time::Duration;

use super::content::{Anchor, SPAN, Window, end_of};
use super::track::{ROTATION_WAIT, Track};

/// How long before a file's last change its copy may have been made, in microseconds.
pub(super) const COPY_LEAD: i64 = 60_000_000;
/// How long a file that is written again from its start has to get back to where it was.
const LONGEST_REWRITE: Duration = Duration::from_secs(300);

/// How much of what was read another file has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fit {
    All,
    /// It ends at `end`, as a copy does that was made before the last lines were written. It is
    /// proven to be the same up to `proven`.
    Shorter {
        proven: Anchor,
        end: u64,
    },
    /// It may get the rest.
    Growing,
    None,
}

/// A track that looks for its content, up to `reach`.
pub(super) struct Seeker<'a> {
    pub(super) track: &'a Track,
    pub(super) reach: Anchor,
    /// Whether its path has other content now.
    pub(super) is_replaced: bool,
}

impl Seeker<'_> {
    /// A place that every copy has.
    pub(super) fn key(&self) -> Anchor {
        let Track { place, details, .. } = self.track;
        let anchors = [place.earlier, place.first, self.reach, details.seen];
        anchors
            .into_iter()
            .find(|anchor| anchor.offset > 0)
            .unwrap_or_default()
    }

    /// Whether so little can be compared with `other` that they may agree by chance.
    pub(super) fn is_short(&self, other: &Track) -> bool {
        let seen = self.track.details.seen.offset;
        let compared = self
            .reach
            .offset
            .max(if other.sample.size >= seen { seen } else { 0 });
        self.is_little(compared)
    }

    /// A header is no more evidence for being long.
    fn is_little(&self, bytes: u64) -> bool {
        bytes < SPAN as u64 || bytes <= self.track.place.first.offset
    }

    pub(super) fn is_in_place(&self, other: &Track) -> bool {
        other.place.path == self.track.place.path
    }

    /// Whether its name or its form is that of a rotation.
    fn looks_rotated(&self, other: &Track) -> bool {
        self.track.may_be_named(&other.place.path)
            || other.details.origin.as_deref() == Some(self.track.origin())
            || (other.sample.is_packed && !self.was_packed())
    }

    fn was_packed(&self) -> bool {
        self.track.details.is_packed || self.track.place.finished.is_some()
    }

    /// Whether anything but its content suggests that `other` is the copy, or no line of its own
    /// would be read anyway.
    pub(super) fn has_second_sign(&self, other: &Track) -> bool {
        let track = self.track;
        let is_unwanted = !other.details.is_asked && other.details.origin.is_none();
        let is_rotation = self.is_replaced || track.place.is_retired || self.looks_rotated(other);
        other.details.modified == track.details.modified
            || (!self.was_packed() && (is_rotation || is_unwanted))
    }

    /// Whether a file that was not listed has been written recently enough to be the copy.
    pub(super) fn is_recent(&self, other: &Track) -> bool {
        let earliest = self.track.details.modified.saturating_sub(COPY_LEAD);
        let born = other.born();
        other.stamp.is_some_and(|stamp| stamp.changed >= earliest)
            && (!self.is_short(other)
                || self.looks_rotated(other)
                || born.is_none_or(|born| born >= earliest))
    }

    pub(super) fn fit(&self, other: &Track) -> io::Result<Fit> {
        let Track {
            place,
            details,
            sample,
            ..
        } = self.track;
        if other.sample.size >= details.seen.offset && !details.seen.starts(&other.sample.head) {
            return Ok(Fit::None);
        } else if let Some(size) = place.finished {
            if self.is_in_place(other) && other.stamp.is_some_and(|stamp| stamp.size == size) {
                return Ok(Fit::All);
            } else if self.key().offset == 0 {
                return Ok(Fit::None);
            }
        }
        let file = other.open()?;
        if self.key().starts(&other.sample.head) && Window::at(&file, self.reach)?.is_some() {
            return Ok(Fit::All);
        }
        let ((end, is_whole), is_fresh) = (end_of(&file)?, other.untouched() < ROTATION_WAIT);
        let heads = sample
            .written_head()
            .iter()
            .zip(other.sample.written_head());
        if end.offset >= self.reach.offset || heads.into_iter().any(|(own, other)| own != other) {
            return Ok(Fit::None);
        } else if self.is_in_place(other) {
            let is_rewrite = !details.seen.is_short() && details.seen.starts(&other.sample.head);
            let in_time =
                (self.track.absence()).is_some_and(|gone| gone.since.elapsed() < LONGEST_REWRITE);
            return Ok(if is_rewrite && is_fresh && in_time {
                Fit::Growing
            } else {
                Fit::None
            });
        }
        let has = |anchor| Window::at(&file, anchor).map(|window| window.is_some());
        Ok(
            if !(self.has_second_sign(other) && has(place.first)? && has(place.earlier)?) {
                Fit::None
            } else if !is_whole && is_fresh {
                Fit::Growing
            } else {
                self.shorter(other, end)
            },
        )
    }

    /// Nothing is stored of the lines between `earlier` and the end of a shorter file, so to skip them
    /// takes other evidence that it is the copy.
    fn shorter(&self, other: &Track, end: Anchor) -> Fit {
        let Track {
            place,
            details,
            sample,
            ..
        } = self.track;
        let is_compared = details.copied == end || end.offset <= sample.written_head().len() as u64;
        let seen = Some(details.seen.offset).filter(|&seen| seen <= end.offset);
        let has_more_than_a_header =
            place.earlier.offset.max(seen.unwrap_or(0)) > place.first.offset;
        // A copy that lacks the last lines was begun before they were written.
        let begun = other.born().unwrap_or(i64::MAX).min(other.details.modified);
        let is_in_time = begun <= details.modified;
        let proven = if is_compared
            || (is_in_time && (has_more_than_a_header || self.looks_rotated(other)))
        {
            end
        } else if has_more_than_a_header {
            place.earlier
        } else {
            return Fit::None;
        };
        Fit::Shorter {
            proven,
            end: end.offset,
        }
    }

    /// Whether its content has gone to `copy`, although the file `in_place` has it too.
    pub(super) fn has_gone_to(&self, copy: &Track, in_place: &Track) -> io::Result<bool> {
        let end = end_of(&copy.open()?)?.0;
        let is_whole = end.offset >= self.track.details.size;
        Ok(
            (is_whole && self.is_little(end.offset) && self.looks_rotated(copy))
                || Window::at(&in_place.open()?, end)?.is_none(),
        )
    }
}
