//! What is known of one file, under whatever names it goes by.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::content::{Anchor, Sample, Window};
use super::head::Head;
use super::listing::{Candidate, Identity, Role, Stamp, age, open};
use super::mark::{Details, Place};
use super::names::is_named_after;
use super::records::End;

/// How long the steps of a rotation may lie apart. A rotated or deleted file has to be still for
/// this long before it counts as finished, because its writer may not have opened the new one yet.
pub(super) const ROTATION_WAIT: Duration = Duration::from_secs(5);
/// File times are coarse, so a stamp that is younger than this may hide a later change.
const STAMP_GRAIN: Duration = Duration::from_secs(2);
const DORMANT_AFTER: Duration = Duration::from_secs(24 * 3600);

/// How long a file has to be still before its last record counts as complete.
#[derive(Clone, Copy, Debug)]
pub(super) struct Waits {
    /// For further lines of a multi-line record.
    pub(super) lines: Duration,
    /// For the ending of its last line.
    pub(super) ending: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Presence {
    /// No scan has come to it since it was read from a mark.
    Stored,
    AtPath,
    /// It is still open, and has no name.
    Deleted,
    Missing(Absence),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Absence {
    pub(super) since: Instant,
    /// How many whole searches have not found its content.
    pub(super) searches: u8,
    /// Whether its path has other content now.
    pub(super) is_replaced: bool,
    /// Whether it went while no job ran.
    pub(super) while_stopped: bool,
}

/// Why a file with no content of its own yet is not read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Hold {
    #[default]
    None,
    /// It will soon show whether it is a copy.
    Waiting,
    /// With this size and modification time it is a copy of this track's file.
    CopyOf(u64, Stamp),
}

#[derive(Debug)]
pub(super) struct Track {
    pub(super) place: Place,
    pub(super) details: Details,
    pub(super) presence: Presence,
    pub(super) hold: Hold,
    /// Kept open so that a deleted file can be read to its end.
    pub(super) file: Option<Arc<File>>,
    /// As of the last look. `None` while there is nothing to read from.
    pub(super) stamp: Option<Stamp>,
    /// The stamp under which its content needs no further check.
    pub(super) checked: Option<Stamp>,
    pub(super) sample: Sample,
    /// Its stamp when the sample last showed where it had been written.
    sampled: Option<Stamp>,
    /// When it was first listed, and when a look last found it changed or gone.
    pub(super) found: Instant,
    pub(super) changed: Instant,
    /// Its stamp when it was last read to its end, and how sure that end was.
    pub(super) drained: Option<(Stamp, End)>,
    /// Whether it is followed and not read, because the selection has changed.
    pub(super) is_left_out: bool,
    /// Whether it is a rotation from before the job began.
    pub(super) is_old: bool,
    /// Whether its next line is invalid.
    pub(super) is_blocked: bool,
    /// Whether a visit did not find the bytes that were read.
    pub(super) is_rewritten: bool,
    pub(super) head: Option<Arc<Head>>,
}

impl Track {
    pub(super) fn stored(place: Place, details: Details) -> Self {
        Self {
            place,
            details,
            presence: Presence::Stored,
            hold: Hold::None,
            file: None,
            stamp: None,
            checked: None,
            sample: Sample::default(),
            sampled: None,
            found: Instant::now(),
            changed: Instant::now(),
            drained: None,
            is_left_out: false,
            is_old: false,
            is_blocked: false,
            is_rewritten: false,
            head: None,
        }
    }

    /// The track of a file that has not been looked into.
    pub(super) fn new(file: &Candidate) -> Self {
        let mut track = Self::stored(Place::default(), Details::default());
        (track.place.path, track.place.identity) = (file.path.clone(), Some(file.identity));
        (track.details.is_asked, track.place.is_retired) = (file.is_asked(), !file.is_asked());
        (track.details.target, track.presence) = (file.target.clone(), Presence::AtPath);
        if let Role::Rotation(rotations) = &file.role {
            track.details.origin = Some(rotations.origin.clone());
            track.is_old = file.stamp.modified < rotations.since;
        }
        track
    }

    /// The path by which the pattern asks for its log.
    pub(super) fn origin(&self) -> &[u8] {
        self.details.origin.as_ref().unwrap_or(&self.place.path)
    }

    /// Its path, that of its log, and where that led.
    pub(super) fn paths(&self) -> impl Iterator<Item = &[u8]> {
        let others = [&self.details.origin, &self.details.target]
            .into_iter()
            .flatten();
        [&self.place.path]
            .into_iter()
            .chain(others)
            .map(Vec::as_slice)
    }

    /// Whether the usual rotations give it a name like that of `path`.
    pub(super) fn may_be_named(&self, path: &[u8]) -> bool {
        self.paths().any(|own| is_named_after(path, own))
    }

    /// Whether it has content of its own. Until then it may turn out to be a copy, and is not read.
    pub(super) fn is_own(&self) -> bool {
        self.details.seen.offset > 0
            || self.place.anchor.offset > 0
            || self.place.finished.is_some()
    }

    /// Whether it has content, and is yet to be judged or is held back.
    pub(super) fn is_newcomer(&self) -> bool {
        !self.is_own() && self.stamp.is_some() && self.sample.size > 0
    }

    /// Its identity, unless that may be another file's by now and no content would show it.
    pub(super) fn lasting_identity(&self) -> Option<Identity> {
        let lasts =
            |identity: &Identity| self.is_own() || self.file.is_some() || identity.born().is_some();
        self.place.identity.filter(lasts)
    }

    pub(super) fn absence(&self) -> Option<Absence> {
        match self.presence {
            Presence::Missing(absence) => Some(absence),
            _ => None,
        }
    }

    pub(super) fn open(&self) -> io::Result<Arc<File>> {
        self.open_at(&self.place.path)
    }

    fn open_at(&self, path: &[u8]) -> io::Result<Arc<File>> {
        (self.file.clone()).map_or_else(|| open(path, self.place.identity), Ok)
    }

    /// Opens its file, and keeps it open. Gives a window at its place if there is anything to read.
    pub(super) fn open_window(&mut self) -> io::Result<Option<Window>> {
        let file = self.open()?;
        self.file = Some(Arc::clone(&file));
        if !self.is_own() {
            self.drained = self.stamp.map(|stamp| (stamp, End::Final));
            return Ok(None);
        }
        let window = Window::at(&file, self.place.anchor)?;
        let mut window = window.filter(|window| self.details.seen.starts(window.head()));
        if let Some(window) = &mut window {
            window.note_written(self.sample.size);
        }
        self.is_rewritten = window.is_none();
        Ok(window)
    }

    /// Whether it is not read because it may be a copy.
    pub(super) fn is_waiting(&self) -> bool {
        self.hold == Hold::Waiting && self.is_newcomer() && !self.is_left_out
    }

    pub(super) fn note_stamp(&mut self, stamp: Option<Stamp>) {
        if self.stamp != stamp {
            (self.stamp, self.changed) = (stamp, Instant::now());
        }
    }

    /// Notes that its content is at `path` now. `is_replaced` says whether its log goes on without it.
    pub(super) fn move_to(&mut self, path: &[u8], is_asked: bool, is_replaced: bool) {
        if self.place.path != path {
            let origin = self.origin().to_vec();
            let is_rotated =
                !is_asked || is_replaced || path.starts_with(&origin) || self.may_be_named(path);
            self.place.is_retired = origin != path && (self.place.is_retired || is_rotated);
            self.details.origin = self.place.is_retired.then_some(origin);
            self.place.path = path.to_vec();
        }
        self.is_left_out &= !is_asked;
        if !self.is_left_out {
            self.details.is_asked = is_asked;
        }
        (self.presence, self.place.misses) = (Presence::AtPath, 0);
    }

    /// This track, with the file of `copy`. It has yet to be moved to its path.
    pub(super) fn continued_in(self, mut copy: Self) -> Self {
        let finished = self
            .place
            .finished
            .filter(|&size| copy.stamp.is_some_and(|stamp| stamp.size == size));
        copy.place = Place {
            identity: copy.place.identity,
            finished: finished.filter(|_| copy.place.path == self.place.path),
            ..self.place
        };
        copy.details = Details {
            seen: Anchor::after(copy.sample.written_head()),
            modified: copy.details.modified,
            is_packed: copy.details.is_packed,
            ..self.details
        };
        (copy.hold, copy.drained) = (Hold::None, None);
        (copy.is_left_out, copy.is_blocked) = (self.is_left_out, self.is_blocked);
        copy
    }

    /// Whether its file, which has `stamp` now, still holds all that was seen of it.
    pub(super) fn check(&mut self, stamp: Stamp) -> io::Result<bool> {
        self.check_at(&self.place.path.clone(), stamp)
    }

    /// The same, for a file that is at `path` now.
    pub(super) fn check_at(&mut self, path: &[u8], stamp: Stamp) -> io::Result<bool> {
        self.note_stamp(Some(stamp));
        let is_finished = self.place.finished == Some(stamp.size);
        if self.is_rewritten {
            return Ok(false);
        } else if is_finished && self.details.modified == stamp.modified {
            self.sample.is_packed = true;
            return Ok(true);
        } else if self.checked == Some(stamp) && !self.has_filled_padding(path)? {
            self.details.is_dormant = age(stamp.modified) >= DORMANT_AFTER;
            return Ok(true);
        }
        let (file, is_settled) = (self.open_at(path)?, self.untouched() >= STAMP_GRAIN);
        let known = Some(self.sample.size).filter(|_| self.sample.is_padded);
        let mut sample = Sample::of(&file, known)?;
        if known == Some(sample.size) && is_settled && self.sampled != Some(stamp) {
            // It was written, and not where it had got to.
            sample = Sample::of(&file, None)?;
        }
        self.sampled = self
            .sampled
            .filter(|_| known == Some(sample.size) && !is_settled)
            .or(Some(stamp));
        if self.is_own() {
            // The rest of an archive is checked when it is read.
            let holds = self.details.seen.starts(&sample.head)
                && self.place.anchor.starts(&sample.head)
                && (sample.is_packed
                    || (sample.size >= self.details.size
                        && Window::at(&file, self.place.anchor)?.is_some()));
            if !holds {
                return Ok(false);
            }
            self.place.finished.take_if(|_| !is_finished);
        } else if !sample.is_packed && sample.size < self.details.size {
            // It has lost what it had while it waited.
            return Ok(false);
        }
        self.drained.take_if(|_| sample.size != self.sample.size);
        self.checked = is_settled.then_some(stamp);
        self.note_sample(sample, stamp);
        if self.is_own() {
            self.note_head();
        }
        Ok(true)
    }

    /// Takes the first bytes of its sample for its own.
    pub(super) fn note_head(&mut self) {
        let head = self.sample.written_head();
        self.details.seen = Anchor::after(head);
        if let (0, Some(end)) = (self.place.first.offset, memchr::memchr(b'\n', head)) {
            self.place.first = Anchor::after(&head[..=end]);
        }
    }

    fn has_filled_padding(&self, path: &[u8]) -> io::Result<bool> {
        let mut next = [0; 2];
        if self.sample.is_padded {
            self.open_at(path)?.read_at(&mut next, self.sample.size)?;
        }
        Ok(next != [0; 2])
    }

    fn note_sample(&mut self, sample: Sample, stamp: Stamp) {
        if self.is_own() {
            self.details.size = self.details.size.max(sample.size);
        }
        self.details.is_packed = sample.is_packed;
        self.details.modified = stamp.modified;
        self.details.is_dormant = age(stamp.modified) >= DORMANT_AFTER;
        self.sample = sample;
    }

    /// For how long it is known to have been there.
    pub(super) fn age(&self) -> Duration {
        self.born()
            .map(age)
            .unwrap_or_default()
            .max(self.found.elapsed())
    }

    /// In microseconds, where the file system tells.
    pub(super) fn born(&self) -> Option<i64> {
        self.place.identity?.born()
    }

    /// For how long it has not been written, renamed or given other times.
    pub(super) fn untouched(&self) -> Duration {
        let by_its_own_time = self.stamp.map(|stamp| age(stamp.changed));
        by_its_own_time
            .unwrap_or_default()
            .max(self.changed.elapsed())
    }

    /// For how long it has not been written.
    pub(super) fn still(&self) -> Duration {
        let by_its_own_time = self.stamp.map(|stamp| age(stamp.modified));
        by_its_own_time
            .unwrap_or_default()
            .max(self.changed.elapsed())
    }

    /// How sure its end is.
    pub(super) fn end(&self, waits: Waits) -> End {
        let (still, is_rotated) = (
            self.still(),
            self.place.is_retired || self.presence == Presence::Deleted,
        );
        if still >= waits.ending || (is_rotated && still >= ROTATION_WAIT) {
            End::Final
        } else if still >= waits.lines {
            End::Quiet
        } else {
            End::Open
        }
    }

    pub(super) fn has_reached_limit(&self, offset: u64) -> bool {
        self.details.limit.is_some_and(|limit| offset >= limit)
    }

    /// Whether a visit could give anything.
    pub(super) fn is_ready(&self, waits: Waits) -> bool {
        let Some(stamp) = self.stamp else {
            return false;
        };
        let has_more = |(then, end)| then != stamp || (end < End::Final && end < self.end(waits));
        self.place.finished != Some(stamp.size)
            && !(self.is_left_out
                || self.is_blocked
                || self.has_reached_limit(self.place.anchor.offset))
            && self.drained.is_none_or(has_more)
    }

    /// About how many bytes are left, or for an archive that has not been read to its end, its size.
    pub(super) fn backlog(&self, waits: Waits) -> u64 {
        match self.stamp.filter(|_| self.is_own() && !self.is_left_out) {
            Some(stamp) if self.sample.is_packed => stamp.size * u64::from(self.is_ready(waits)),
            Some(stamp) => {
                let size = if self.sample.is_padded || stamp.size == self.sample.size + 1 {
                    self.sample.size
                } else {
                    stamp.size
                };
                size.saturating_sub(self.place.anchor.offset)
            }
            None => 0,
        }
    }
}

/// By a number that lasts as long as the reader.
pub(super) type Tracks = BTreeMap<u64, Track>;
