//! Visits the files in turn, and hands out their records.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};
use wellhead_core::read::{Budget, Checkpoint, ReadStatus, UnboundedReader};
use wellhead_core::{Error, Result, Timestamp, Timestamped};

use super::content::Window;
use super::event_time::{EventClock, now};
use super::listing::{Listing, family_of, open};
use super::records::End;
use super::scan::{Newcomers, Scan};
use super::track::{TailMark, Track, Tracks};
use super::visit::{Format, Pause, Visit};
use super::{Line, TailFiles};
use crate::files::as_path;

/// How often a busy reader looks for other files, unless that would take a tenth of its time.
const SCAN_EVERY: Duration = Duration::from_millis(250);
const MOST_HANDLES: u64 = 256;

/// The reader of a [`TailFiles`].
pub struct TailReader {
    from_end: bool,
    follow: bool,
    listing: Listing,
    format: Format,
    tracks: Tracks,
    /// The tracks that have yet to be visited in this pass.
    queue: VecDeque<u64>,
    visit: Option<Visit>,
    /// An archive cannot be entered in its middle, so one is kept open between its turns, and the
    /// others wait for it.
    archive: Option<(u64, Window)>,
    /// The tracks that may have a handle, the one that was read last at the back.
    handles: VecDeque<u64>,
    most_handles: usize,
    next_scan: Instant,
    scanned_since_idle: bool,
    /// Is reported once the lines before it have been committed.
    failure: Option<Error>,
    watermark: Timestamp,
}

impl TailReader {
    /// Checks the settings, and touches no file.
    pub(super) fn new(source: &TailFiles) -> Result<Self> {
        let allowed = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Ok(Self {
            listing: Listing::new(source)?,
            format: Format::new(source)?,
            from_end: source.from_end,
            follow: source.follow,
            tracks: Tracks::new(),
            queue: VecDeque::new(),
            visit: None,
            archive: None,
            handles: VecDeque::new(),
            most_handles: (allowed / 4).clamp(1, MOST_HANDLES) as usize,
            next_scan: Instant::now(),
            scanned_since_idle: false,
            failure: None,
            watermark: Timestamp::MIN,
        })
    }

    pub(super) fn resumed(mut self, mark: Option<TailMark>) -> Result<Self> {
        let newcomers = match mark {
            Some(mark) => {
                self.tracks = (0..).zip(mark.places.into_iter().map(Track::new)).collect();
                if let (Some(clock), Some(newest)) = (&mut self.format.clock, mark.newest) {
                    clock.observe(newest, now());
                }
                Newcomers::Read
            }
            None if self.from_end => Newcomers::SkipToEnd(self.format.text),
            None => Newcomers::ReadIfMatching,
        };
        self.scan(newcomers)?;
        Ok(self)
    }

    fn scan(&mut self, newcomers: Newcomers) -> Result<()> {
        let began = Instant::now();
        let mut scan = Scan::new(&self.listing, &mut self.tracks, self.listing.list()?);
        if scan.follow_tracks() {
            scan = Scan::new(&self.listing, &mut self.tracks, self.listing.list()?);
            scan.follow_tracks();
        }
        scan.add_newcomers(newcomers);
        let is_open = |id: &u64| {
            self.tracks
                .get(id)
                .is_some_and(|track| track.file.is_some())
        };
        self.archive
            .take_if(|(id, _)| !is_open(id) || !self.tracks[id].is_ready(Duration::ZERO));
        self.handles.retain(is_open);
        self.next_scan = Instant::now() + SCAN_EVERY.max(10 * began.elapsed());
        self.scanned_since_idle = true;
        Ok(())
    }

    /// Starts a pass over the files that have something to read. What was rotated goes before the
    /// file that replaced it, oldest first.
    fn plan_pass(&mut self) {
        let quiet = self.format.quiet;
        let ready = || {
            self.tracks
                .iter()
                .filter(|(_, track)| track.is_ready(quiet))
        };
        let mut oldest = HashMap::new();
        for (&id, track) in ready().filter(|(_, track)| track.place.is_retired) {
            let first = oldest
                .entry(family_of(&track.place.path))
                .or_insert((track.stamp, id));
            *first = (track.stamp, id).min(*first);
        }
        let is_next = |id: u64, track: &Track| {
            let waits_for =
                |family: &Vec<u8>| oldest.get(family).is_some_and(|first| first.1 != id);
            oldest.is_empty()
                || !(waits_for(&track.place.path) || waits_for(&family_of(&track.place.path)))
        };
        let next = ready()
            .filter(|(id, track)| is_next(**id, track))
            .map(|(&id, _)| id);
        self.queue = next
            .chain(self.archive.as_ref().map(|&(id, _)| id))
            .collect();
    }

    /// The next track to visit, unless all have been read to their ends.
    fn next_track(&mut self) -> Result<Option<u64>> {
        if Instant::now() >= self.next_scan {
            self.scan(Newcomers::Read)?;
        }
        if self.queue.is_empty() {
            self.plan_pass();
        }
        if self.queue.is_empty() && !self.scanned_since_idle {
            self.scan(Newcomers::Read)?;
            self.plan_pass();
        }
        Ok(self.queue.pop_front())
    }

    fn begin_visit(&mut self, id: u64) -> Option<Visit> {
        let quiet = self.format.quiet;
        let track = self
            .tracks
            .get_mut(&id)
            .filter(|track| track.is_ready(quiet))?;
        let window = match self.archive.take_if(|(open, _)| *open == id) {
            Some((_, window)) => Ok(Some(window)),
            None if track.is_gzip && self.archive.is_some() => return None,
            None => (track.file.clone())
                .map_or_else(|| open(&track.place.path, track.place.identity), Ok)
                .and_then(|file| Window::at(track.file.insert(file), track.place.anchor)),
        };
        let Some(Some(window)) = self.listing.files.or_skip(&track.place.path, window) else {
            // The next scan finds out what has become of it.
            (track.file, track.stamp) = (None, None);
            return None;
        };
        track.is_gzip = window.is_gzip();
        let visit = Visit::new(id, &track.place.path, window);
        self.keep_handle(id);
        Some(visit).filter(|visit| !visit.window.is_gzip() || self.archive.is_none())
    }

    fn keep_handle(&mut self, id: u64) {
        self.handles.retain(|&other| other != id);
        self.handles.push_back(id);
        // A deleted file has nothing but its handle, and an archive's is in use.
        let can_close = |other: &u64| {
            *other != id
                && self.archive.as_ref().is_none_or(|(open, _)| open != other)
                && self
                    .tracks
                    .get(other)
                    .is_none_or(|track| track.place.misses == 0)
        };
        if self.handles.len() > self.most_handles
            && let Some(oldest) = self
                .handles
                .iter()
                .position(can_close)
                .and_then(|at| self.handles.remove(at))
            && let Some(track) = self.tracks.get_mut(&oldest)
        {
            track.file = None;
        }
    }

    fn warn_of_unfinished_lines(&self) {
        let mut waiting = self
            .tracks
            .values()
            .filter(|track| track.backlog(Duration::ZERO) > 0);
        if let Some(first) = waiting.next() {
            let (path, files) = (as_path(&first.place.path), 1 + waiting.count());
            log::warn!(
                "The last line of {files} file(s), such as {path:?}, has no line ending yet, and was not read."
            );
        }
    }

    /// Reads on in the file of `visit`. Gives whether that was enough for one batch.
    fn continue_visit(
        &mut self,
        mut visit: Visit,
        batch: &mut Vec<Timestamped<Line>>,
        most: usize,
    ) -> bool {
        let Some(track) = self.tracks.get_mut(&visit.track) else {
            return false;
        };
        let pause = visit.read(track, &mut self.format, self.watermark, batch, most);
        track.place.anchor = visit.window.anchor();
        let end = match pause {
            Pause::BudgetSpent => {
                self.visit = Some(visit);
                return true;
            }
            Pause::TurnOver => {
                if track.is_gzip {
                    self.archive = Some((visit.track, visit.window));
                }
                return true;
            }
            Pause::Invalid(error) => {
                self.failure = Some(error);
                return true;
            }
            Pause::Rewritten => {
                (track.stamp, self.next_scan) = (None, Instant::now());
                return false;
            }
            Pause::Drained(end) if !track.is_gzip => end,
            Pause::Drained(_) if visit.end == Some(End::Final) => {
                track.place.finished = Some(visit.window.read_to());
                End::Final
            }
            Pause::Drained(_) => {
                let (end, path) = (track.end(self.format.quiet), as_path(&track.place.path));
                if end == End::Final {
                    log::warn!(
                        "The archive {path:?} ends too early. Its lines were read as far as it goes."
                    );
                }
                end
            }
            // It is tried again when it changes.
            Pause::Unreadable(error) => {
                self.listing
                    .files
                    .or_skip::<()>(&track.place.path, Err(error));
                End::Final
            }
        };
        track.drained = track.stamp.map(|stamp| (stamp, end));
        false
    }
}

impl UnboundedReader for TailReader {
    type Record = Line;
    type Mark = TailMark;

    fn read(&mut self, batch: &mut Vec<Timestamped<Line>>, budget: Budget) -> Result<ReadStatus> {
        self.failure.take().map_or(Ok(()), Err)?;
        let (began, most) = (Instant::now(), batch.len() + budget.records);
        loop {
            if let Some(visit) = self.visit.take() {
                if self.continue_visit(visit, batch, most) || began.elapsed() >= budget.time {
                    return Ok(if self.failure.is_some() {
                        ReadStatus::Idle
                    } else {
                        ReadStatus::More
                    });
                }
            } else if let Some(id) = self.next_track()? {
                self.visit = self.begin_visit(id);
            } else {
                self.scanned_since_idle = false;
                if !self.follow {
                    self.warn_of_unfinished_lines();
                    // It notes how much a copy that is made from now on must hold.
                    self.scan(Newcomers::Read)?;
                }
                return Ok(if self.follow {
                    ReadStatus::Idle
                } else {
                    ReadStatus::Finished
                });
            }
        }
    }

    fn watermark(&mut self) -> Result<Timestamp> {
        let quiet = self.format.quiet;
        let watermark = self.format.clock.as_mut().map_or_else(now, |clock| {
            // A file that is behind holds the others back, as does a record that waits for more lines.
            let waits = |track: &Track| matches!(track.drained, Some((_, End::Open)));
            let is_behind = |track: &&Track| {
                track.is_ready(quiet) || (self.format.multiline_start.is_some() && waits(track))
            };
            clock.watermark(
                self.tracks
                    .values()
                    .filter(is_behind)
                    .map(|track| track.times),
                now(),
            )
        });
        self.watermark = self.watermark.max(watermark);
        Ok(self.watermark)
    }

    fn backlog(&mut self) -> Result<Option<u64>> {
        Ok(Some(
            self.tracks
                .values()
                .map(|track| track.backlog(self.format.quiet))
                .sum(),
        ))
    }

    fn checkpoint(&mut self) -> Result<Checkpoint<TailMark>> {
        Ok(Checkpoint::at(TailMark {
            places: self
                .tracks
                .values()
                .map(|track| track.place.clone())
                .collect(),
            newest: self.format.clock.as_ref().and_then(EventClock::newest),
        }))
    }

    fn close(&mut self) -> Result<()> {
        (self.visit, self.archive) = (None, None);
        self.tracks.clear();
        Ok(())
    }
}
