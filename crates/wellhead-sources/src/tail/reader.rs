//! Visits the files in turn, and hands out their records.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};
use wellhead_core::read::{Budget, Checkpoint, ReadStatus, UnboundedReader};
use wellhead_core::{Error, Result, Timestamp, Timestamped};

use super::content::Window;
use super::event_time::{EventClock, now};
use super::listing::Listing;
use super::losses::Losses;
use super::mark::TailMark;
use super::records::End;
use super::scan::{Before, Files};
use super::track::{Presence, ROTATION_WAIT, Track, Tracks};
use super::visit::{Format, Pause, Visit};
use super::{Line, TailFiles};
use crate::files::as_path;

/// How often a busy reader looks for other files, unless that would take a tenth of its time.
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// With more files than this, scans come no more often than `SCAN_PAUSE` for each, and only the open
/// ones are looked at in between.
const FEW_FILES: usize = 500;
const SCAN_PAUSE: Duration = Duration::from_micros(200);
/// So many names that are only listed cost as much as one file.
const NAMES_FOR_A_FILE: usize = 5;
/// How far the time of a file that is written now may lie behind the clock.
const FILE_TIME_LAG: Duration = Duration::from_millis(20);
const MOST_HANDLES: u64 = 256;
/// How long other files are read on after an invalid line, if they stay busy.
const FAIL_WITHIN: Duration = Duration::from_secs(60);

/// The reader of a [`TailFiles`].
pub struct TailReader {
    from_end: bool,
    /// Whether it was opened without a mark, and has not been read.
    is_new: bool,
    line_ending_timeout: Option<Duration>,
    files: Files,
    format: Format,
    /// The tracks that have yet to be visited in this pass.
    queue: VecDeque<u64>,
    visit: Option<Visit>,
    /// An archive cannot be entered in its middle, so one is kept open between its turns, and the
    /// others wait for it.
    archive: Option<(u64, Window)>,
    /// The tracks that may have a handle, the one that was read last at the back.
    handles: VecDeque<u64>,
    most_handles: usize,
    next_look: Instant,
    next_scan: Instant,
    looked_since_idle: bool,
    /// When a read that ends first had only files left that may be copies.
    waiting_since: Option<Instant>,
    is_last_pass: bool,
    /// The first invalid line, and when it was met.
    invalid: Option<(Error, Instant)>,
    /// Is reported once the lines before it have been committed.
    failure: Option<Error>,
    watermark: Timestamp,
    /// The last mark, while nothing has changed.
    mark: Option<TailMark>,
}

impl TailReader {
    /// Checks the settings, and touches no file.
    pub(super) fn new(source: &TailFiles) -> Result<Self> {
        let allowed = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Ok(Self {
            files: Files {
                listing: Listing::new(source)?,
                tracks: Tracks::new(),
                last: 0,
                root: None,
                began: now() - FILE_TIME_LAG,
                losses: Losses::default(),
                follow: source.follow,
            },
            format: Format::new(source)?,
            from_end: source.from_end,
            is_new: false,
            line_ending_timeout: source.line_ending_timeout,
            queue: VecDeque::new(),
            visit: None,
            archive: None,
            handles: VecDeque::new(),
            most_handles: (allowed / 4).clamp(1, MOST_HANDLES) as usize,
            next_look: Instant::now(),
            next_scan: Instant::now(),
            looked_since_idle: false,
            waiting_since: None,
            is_last_pass: false,
            invalid: None,
            failure: None,
            watermark: Timestamp::MIN,
            mark: None,
        })
    }

    pub(super) fn resumed(mut self, mark: Option<TailMark>) -> Self {
        self.is_new = mark.is_none();
        let before = match mark {
            Some(mark) => {
                if let (Some(clock), Some(newest)) = (&mut self.format.clock, mark.newest) {
                    clock.observe(newest, now());
                }
                self.files.restore(&mark)
            }
            None if self.from_end => Before::NothingWanted(self.format.text),
            None => Before::Nothing,
        };
        self.scan(before);
        self
    }

    /// How many files have lost lines or may have, and how many bytes are known to be lost, since
    /// the last call.
    #[doc(hidden)]
    pub fn take_losses(&self) -> (u64, u64) {
        self.files.losses.take()
    }

    fn scan(&mut self, before: Before) {
        let began = Instant::now();
        let names = self.files.scan(before);
        let tracks = &self.files.tracks;
        let is_open = |id: &u64| tracks.get(id).is_some_and(|track| track.file.is_some());
        self.archive
            .take_if(|(id, _)| !is_open(id) || !tracks[id].is_ready(self.format.waits));
        self.handles.retain(is_open);
        let cost = tracks.len() + names / NAMES_FOR_A_FILE;
        self.next_look = Instant::now() + LOOK_EVERY.max(10 * began.elapsed());
        self.next_scan = match u32::try_from(cost).unwrap_or(u32::MAX) {
            count if cost > FEW_FILES && self.files.follow => began + SCAN_PAUSE * count,
            _ => began,
        };
        (self.looked_since_idle, self.mark) = (true, None);
    }

    fn look(&mut self) {
        if Instant::now() >= self.next_scan {
            return self.scan(Before::Scan);
        }
        self.files.glance(self.handles.iter().copied());
        (self.looked_since_idle, self.next_look) = (true, Instant::now() + LOOK_EVERY);
    }

    /// Starts a pass over the files that have something to read. What was rotated goes before the
    /// file that replaced it, oldest first.
    fn plan_pass(&mut self) {
        let tracks = self.files.tracks.iter();
        let ready: Vec<_> = tracks
            .filter(|(_, track)| track.is_ready(self.format.waits))
            .collect();
        let mut oldest = HashMap::new();
        let is_rotated =
            |track: &Track| track.place.is_retired || track.presence == Presence::Deleted;
        for (id, track) in ready.iter().filter(|(_, track)| is_rotated(track)) {
            // Packing may have given the one that was being read a later time.
            let order = ((track.place.anchor.offset == 0, track.stamp), **id);
            let first = oldest.entry(track.origin()).or_insert(order);
            *first = order.min(*first);
        }
        let is_next = |(id, track): &&(&u64, &Track)| {
            oldest
                .get(track.origin())
                .is_none_or(|first| first.1 == **id)
        };
        let mut next: Vec<_> = ready.iter().filter(is_next).collect();
        next.sort_by_key(|(_, track)| &track.place.path);
        let next = next.into_iter().map(|(id, _)| **id);
        self.queue = next
            .chain(self.archive.as_ref().map(|&(id, _)| id))
            .collect();
    }

    /// The next track to visit, unless all have been read to their ends.
    fn next_track(&mut self) -> Option<u64> {
        if self.is_last_pass {
            return self.queue.pop_front();
        }
        if Instant::now() >= self.next_look {
            self.look();
        }
        if self.queue.is_empty() {
            self.plan_pass();
        }
        if self.queue.is_empty() && !self.looked_since_idle {
            self.look();
            self.plan_pass();
        }
        self.queue.pop_front()
    }

    fn begin_visit(&mut self, id: u64) -> Option<Visit> {
        let track = self
            .files
            .tracks
            .get_mut(&id)
            .filter(|track| track.is_ready(self.format.waits))?;
        let window = match self.archive.take_if(|(open, _)| *open == id) {
            Some((_, window)) => Ok(Some(window)),
            None if track.sample.is_packed && self.archive.is_some() => return None,
            None => track.open_window(),
        };
        let window = self.files.listing.or_warn(&track.place.path, window);
        let Some(Some(window)) = window else {
            // The next scan finds out what has become of it.
            track
                .stamp
                .take_if(|_| window.is_none() || track.is_rewritten);
            self.keep_handle(id);
            return None;
        };
        let visit = Visit::new(id, &track.place.path, window);
        self.keep_handle(id);
        Some(visit)
    }

    fn keep_handle(&mut self, id: u64) {
        self.handles.retain(|&other| other != id);
        self.handles.push_back(id);
        let tracks = &mut self.files.tracks;
        // A deleted file has nothing but its handle, and an archive's is in use.
        let can_close = |other: &u64| {
            *other != id
                && self.archive.as_ref().is_none_or(|(open, _)| open != other)
                && (tracks.get(other)).is_none_or(|track| track.presence != Presence::Deleted)
        };
        if self.handles.len() > self.most_handles
            && let Some(oldest) = self
                .handles
                .iter()
                .position(can_close)
                .and_then(|at| self.handles.remove(at))
            && let Some(track) = tracks.get_mut(&oldest)
        {
            track.file = None;
        }
    }

    fn warn_of_what_is_left(&self) {
        let tracks = self.files.tracks.values();
        let is_unended =
            |track: &&Track| !track.sample.is_packed && track.backlog(self.format.waits) > 0;
        let unended = tracks.clone().filter(is_unended);
        if let Some(first) = unended.clone().next() {
            let (path, files) = (as_path(&first.place.path), unended.count());
            log::warn!(
                "The last line of {files} file(s), such as {path:?}, has no line ending yet, and was \
                 not read. A line ending timeout would give it."
            );
        }
        for track in tracks {
            let path = as_path(&track.place.path);
            if track.is_waiting() {
                log::warn!("{path:?} may be a copy that is still being written, and was not read.");
            } else if track.sample.is_packed
                && matches!(track.drained, Some((_, End::Open | End::Quiet)))
            {
                log::warn!(
                    "The archive {path:?} ends too early, or is still being written. Its lines were read as far as it goes."
                );
            }
        }
    }

    /// Reads on in the file of `visit`. Gives whether that was enough for one batch.
    fn continue_visit(
        &mut self,
        mut visit: Visit,
        batch: &mut Vec<Timestamped<Line>>,
        most: usize,
    ) -> bool {
        let Files {
            tracks,
            listing,
            losses,
            ..
        } = &mut self.files;
        let Some(track) = tracks.get_mut(&visit.track) else {
            return false;
        };
        let pause = visit.read(track, &mut self.format, self.watermark, batch, most);
        (track.place.anchor, self.mark) = (visit.window.anchor(), None);
        let end = match pause {
            Pause::BudgetSpent => {
                self.visit = Some(visit);
                return true;
            }
            Pause::TurnOver => {
                if visit.window.is_packed() {
                    self.archive = Some((visit.track, visit.window));
                }
                self.queue.extend(self.is_last_pass.then_some(visit.track));
                return true;
            }
            Pause::Invalid(error) => {
                track.is_blocked = true;
                self.invalid.get_or_insert((error, Instant::now()));
                return false;
            }
            Pause::Rewritten => {
                (track.stamp, track.checked) = (None, None);
                (self.next_look, self.next_scan) = (Instant::now(), Instant::now());
                return false;
            }
            Pause::Drained(end) if !visit.window.is_packed() => end,
            Pause::Drained(_) if visit.end == Some(End::Final) => {
                losses.note_unread(track, 0);
                track.place.finished = Some(visit.window.read_to());
                End::Final
            }
            Pause::Drained(_) if track.still() < ROTATION_WAIT => {
                track.end(self.format.waits).min(End::Quiet)
            }
            Pause::Drained(_) => {
                let what = format_args!(
                    "is an archive that ends too early. Its lines were read as far as it goes."
                );
                losses.note(&track.place.path, 0, what);
                End::Final
            }
            // The system has failed, so it is tried again at the next scan.
            Pause::Unreadable(error) if error.raw_os_error().is_some() => {
                track.stamp = None;
                listing.or_warn::<()>(&track.place.path, Err(error));
                End::Final
            }
            Pause::Unreadable(error) => {
                let offset = track.place.anchor.offset;
                let what = format_args!(
                    "was read up to byte {offset} of its content. If there is more, it is lost: {error}"
                );
                losses.note(&track.place.path, 0, what);
                track.place.finished = track.stamp.map(|stamp| stamp.size);
                End::Final
            }
        };
        track.drained = track.stamp.map(|stamp| (stamp, end));
        false
    }

    /// What to say when all files have been read to their ends, or `None` to read on.
    fn when_drained(&mut self) -> Option<ReadStatus> {
        self.looked_since_idle = false;
        if self.invalid.is_some() || self.files.follow {
            self.failure = self.invalid.take().map(|(error, _)| error);
            return Some(ReadStatus::Idle);
        }
        if !self.is_last_pass {
            if self.files.tracks.values().any(Track::is_waiting)
                && self
                    .waiting_since
                    .get_or_insert_with(Instant::now)
                    .elapsed()
                    < 2 * ROTATION_WAIT
            {
                return Some(ReadStatus::Idle);
            }
            self.is_last_pass = true;
            if let Some(timeout) = self.line_ending_timeout {
                self.format.waits.ending = timeout;
                let tracks = self.files.tracks.iter();
                self.queue = tracks
                    .filter(|(_, track)| track.is_ready(self.format.waits))
                    .map(|(&id, _)| id)
                    .collect();
                return None;
            }
        }
        // It notes how much a copy that is made from now on must hold.
        self.scan(Before::Scan);
        self.warn_of_what_is_left();
        Some(ReadStatus::Finished)
    }
}

impl UnboundedReader for TailReader {
    type Record = Line;
    type Mark = TailMark;

    fn bytes_in(lines: &[Timestamped<Line>]) -> usize {
        size_of_val(lines)
            + lines
                .iter()
                .map(|line| line.value.text.len())
                .sum::<usize>()
    }

    fn read(&mut self, batch: &mut Vec<Timestamped<Line>>, budget: Budget) -> Result<ReadStatus> {
        // A turn first asks for one record, and stores the start if it gets none. A caller that asks
        // for more is not looking for one.
        if std::mem::take(&mut self.is_new) && budget.records == 1 {
            return Ok(ReadStatus::More);
        }
        self.failure.take().map_or(Ok(()), Err)?;
        if let Some((error, _)) = self
            .invalid
            .take_if(|(_, since)| since.elapsed() >= FAIL_WITHIN)
        {
            self.failure = Some(error);
            return Ok(ReadStatus::Idle);
        }
        let (began, most) = (Instant::now(), batch.len() + budget.records);
        loop {
            if let Some(visit) = self.visit.take() {
                if self.continue_visit(visit, batch, most) || began.elapsed() >= budget.time {
                    return Ok(ReadStatus::More);
                }
            } else if let Some(id) = self.next_track() {
                self.visit = self.begin_visit(id);
            } else if let Some(status) = self.when_drained() {
                return Ok(status);
            }
        }
    }

    fn watermark(&mut self) -> Result<Timestamp> {
        let Format {
            waits,
            multiline_start,
            clock,
            ..
        } = &mut self.format;
        let watermark = clock.as_mut().map_or_else(now, |clock| {
            // A file that is behind holds the others back, as does a record that waits for more lines.
            let is_open = |track: &Track| matches!(track.drained, Some((_, End::Open)));
            let is_behind = |track: &&Track| {
                track.is_ready(*waits)
                    || track.is_blocked
                    || track.is_waiting()
                    || (multiline_start.is_some() && track.stamp.is_some() && is_open(track))
            };
            let behind = self.files.tracks.values().filter(is_behind);
            clock.watermark(behind.map(|track| track.details.times), now())
        });
        self.watermark = self.watermark.max(watermark);
        Ok(self.watermark)
    }

    fn backlog(&mut self) -> Result<Option<u64>> {
        let tracks = self.files.tracks.values();
        Ok(Some(
            tracks.map(|track| track.backlog(self.format.waits)).sum(),
        ))
    }

    fn gap(&mut self) -> Option<String> {
        self.files.listing.gap.clone()
    }

    fn checkpoint(&mut self) -> Result<Checkpoint<TailMark>> {
        let tracks = self.files.tracks.values();
        let mark = self.mark.get_or_insert_with(|| TailMark {
            places: tracks.clone().map(|track| track.place.clone()).collect(),
            newest: self.format.clock.as_ref().and_then(EventClock::newest),
            details: tracks.map(|track| track.details.clone()).collect(),
            root: self.files.root,
            began: Some(self.files.began),
            encoded: Arc::default(),
        });
        Ok(Checkpoint::at(mark.clone()))
    }

    fn close(&mut self) -> Result<()> {
        // The read has reached a bound before it could fail.
        for error in self
            .invalid
            .take()
            .map(|(error, _)| error)
            .into_iter()
            .chain(self.failure.take())
        {
            log::warn!("A file was not read to its end: {error}");
        }
        self.files.losses.sum_up();
        (self.visit, self.archive) = (None, None);
        self.files.tracks.clear();
        Ok(())
    }
}
