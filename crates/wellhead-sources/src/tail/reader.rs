//! Visits the files in turn, and hands out their records.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use regex::bytes::Regex;
use rustix::process::{Resource, getrlimit};
use wellhead_core::read::{Budget, Checkpoint, ReadStatus, UnboundedReader};
use wellhead_core::{Error, ErrorKind, Result, Timestamp, Timestamped};

use super::content::{Filled, Window};
use super::event_time::{EventClock, micros, regex};
use super::listing::{Listing, Stamp, family_of, open};
use super::records::{End, Splitter};
use super::scan::{Newcomers, Scan};
use super::text::Text;
use super::track::{TailMark, Track, Tracks};
use super::{Line, TailFiles, misconfigured};
use crate::files::as_path;

/// How much of one file is read before the next has its turn.
const QUANTUM: u64 = 256 << 10;
/// How often a busy reader looks for other files, unless that would take a tenth of its time.
const SCAN_EVERY: Duration = Duration::from_millis(250);
const MOST_HANDLES: u64 = 256;

fn now() -> Timestamp {
    micros(jiff::Timestamp::now())
}

/// One file's turn.
struct Visit {
    track: u64,
    path: Arc<Path>,
    window: Window,
    until: u64,
    /// Set once the window has reached the end of the file.
    end: Option<End>,
}

/// Why a visit gave no more records.
enum Pause {
    BudgetSpent,
    TurnOver,
    /// The file has been read to this end.
    Drained(End),
    Rewritten,
}

/// The reader of a [`TailFiles`].
pub struct TailReader {
    source: TailFiles,
    listing: Listing,
    text: Text,
    multiline_start: Option<Regex>,
    clock: Option<EventClock>,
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
    watermark: Timestamp,
}

impl TailReader {
    /// Checks the settings, and touches no file.
    pub(super) fn new(source: &TailFiles) -> Result<Self> {
        if source.max_line_bytes == 0 {
            return Err(misconfigured(
                "the limit on a line's length must be at least 1",
            ));
        }
        let start = |expression| {
            regex(expression, "the multi-line start")?;
            regex(&format!(r"\A(?:{expression})"), "the multi-line start")
        };
        let allowed = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Ok(Self {
            listing: Listing::new(source)?,
            text: Text::named(source.encoding.as_deref())?,
            multiline_start: source.multiline_start.as_deref().map(start).transpose()?,
            clock: source
                .time
                .as_ref()
                .map(|time| EventClock::new(time, now()))
                .transpose()?,
            source: source.clone(),
            tracks: Tracks::new(),
            queue: VecDeque::new(),
            visit: None,
            archive: None,
            handles: VecDeque::new(),
            most_handles: (allowed / 4).clamp(1, MOST_HANDLES) as usize,
            next_scan: Instant::now(),
            scanned_since_idle: false,
            watermark: Timestamp::MIN,
        })
    }

    pub(super) fn resumed(mut self, mark: Option<TailMark>) -> Result<Self> {
        let newcomers = match mark {
            Some(mark) => {
                self.tracks = (0..).zip(mark.places.into_iter().map(Track::new)).collect();
                if let (Some(clock), Some(newest)) = (&mut self.clock, mark.newest) {
                    clock.observe(newest, now());
                }
                Newcomers::Read
            }
            None if self.source.from_end => Newcomers::SkipToEnd(self.text),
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

    /// How long a multi-line record waits for more lines.
    fn quiet(&self) -> Duration {
        if self.source.follow {
            self.source.multiline_timeout
        } else {
            Duration::ZERO
        }
    }

    /// Starts a pass over the files that have something to read. What was rotated goes before the
    /// file that replaced it, oldest first.
    fn plan_pass(&mut self) {
        let quiet = self.quiet();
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
            oldest.is_empty()
                || oldest
                    .get(&family_of(&track.place.path))
                    .is_none_or(|first| first.1 == id)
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
        let quiet = self.quiet();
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
        let path = as_path(&track.place.path).into();
        self.keep_handle(id);
        (!window.is_gzip() || self.archive.is_none()).then(|| Visit {
            track: id,
            path,
            until: window.offset() + QUANTUM,
            window,
            end: None,
        })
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

    /// Reads on in the file of `visit`, until `batch` has `most` records.
    fn take_records(
        &mut self,
        visit: &mut Visit,
        batch: &mut Vec<Timestamped<Line>>,
        most: usize,
    ) -> Result<io::Result<Pause>> {
        let (quiet, read_time) = (self.quiet(), now().max(self.watermark));
        let Some(track) = self.tracks.get_mut(&visit.track) else {
            return Ok(Ok(Pause::Rewritten));
        };
        let window = &mut visit.window;
        loop {
            let (text, mark_length) = self.text.of_file(window.head());
            if window.offset() == 0 {
                window.consume(mark_length);
            }
            let splitter = Splitter {
                text,
                limit: self.source.max_line_bytes,
                start: self.multiline_start.as_ref(),
            };
            let end = visit.end.unwrap_or(End::Open);
            while batch.len() < most
                && let Some(piece) = splitter.next(window.unread(), &mut track.place.excess, end)
            {
                if let Some((length, is_cut)) = piece.record {
                    let (decoded, has_replacements) =
                        text.decode(&window.unread()[..length], is_cut);
                    let mut line = Line {
                        path: Arc::clone(&visit.path),
                        offset: window.offset(),
                        text: if splitter.start.is_some() && text != Text::Raw {
                            without_returns(&decoded)
                        } else {
                            decoded.into_owned()
                        },
                        is_cut,
                        has_replacements,
                        lacks_time: false,
                    };
                    if has_replacements && self.source.strict {
                        return Err(invalid_bytes(&line));
                    }
                    let timestamp = match &mut self.clock {
                        Some(clock) => {
                            clock.stamp(&mut line, &mut track.times, read_time, self.watermark)
                        }
                        None => read_time,
                    };
                    batch.push(Timestamped {
                        value: line,
                        timestamp,
                    });
                }
                window.consume(piece.length);
                if track.place.first.offset == 0 && piece.record.is_some() {
                    track.place.first = window.anchor();
                }
            }
            if batch.len() >= most {
                return Ok(Ok(Pause::BudgetSpent));
            } else if let Some(end) = visit.end {
                // With nothing left over, no waiting can complete a record.
                return Ok(Ok(Pause::Drained(if window.unread().is_empty() {
                    End::Final
                } else {
                    end
                })));
            } else if window.offset() >= visit.until {
                return Ok(Ok(Pause::TurnOver));
            }
            // Taken before the read, so that all which it counts has been read when that finds no more.
            if let Some(Ok(metadata)) = track.file.as_ref().map(|file| file.metadata()) {
                track.note_stamp(Some(Stamp::of(&metadata)));
            }
            visit.end = match window.fill() {
                Ok(Filled::More) => None,
                Ok(Filled::Complete) => Some(End::Final),
                Ok(Filled::End) if window.is_gzip() => Some(End::Open),
                Ok(Filled::End) => Some(track.end(quiet)),
                Ok(Filled::Rewritten) => return Ok(Ok(Pause::Rewritten)),
                Err(error) => return Ok(Err(error)),
            };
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

    fn end_visit(&mut self, visit: Visit, pause: io::Result<Pause>) {
        let quiet = self.quiet();
        let Some(track) = self.tracks.get_mut(&visit.track) else {
            return;
        };
        track.place.anchor = visit.window.anchor();
        let drained = match self.listing.files.or_skip(&track.place.path, pause) {
            Some(Pause::BudgetSpent) => return self.visit = Some(visit),
            Some(Pause::TurnOver) => {
                return self.archive = self
                    .archive
                    .take()
                    .or(track.is_gzip.then_some((visit.track, visit.window)));
            }
            Some(Pause::Rewritten) => {
                (track.stamp, self.next_scan) = (None, Instant::now());
                return;
            }
            Some(Pause::Drained(end)) if !track.is_gzip => end,
            Some(Pause::Drained(_)) if visit.end == Some(End::Final) => {
                track.place.finished = Some(visit.window.read_to());
                End::Final
            }
            Some(Pause::Drained(_)) => {
                let end = track.end(quiet);
                if end == End::Final {
                    log::warn!(
                        "The archive {:?} ends too early. Its lines were read as far as it goes.",
                        visit.path
                    );
                }
                end
            }
            // It is tried again when it changes.
            None => End::Final,
        };
        track.drained = track.stamp.map(|stamp| (stamp, drained));
    }
}

fn without_returns(text: &[u8]) -> Vec<u8> {
    let mut kept = Vec::with_capacity(text.len());
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        match line.strip_suffix(b"\r\n") {
            Some(line) => kept.extend([line, b"\n"].concat()),
            None => kept.extend_from_slice(line),
        }
    }
    kept
}

fn invalid_bytes(line: &Line) -> Error {
    let message = format!(
        "the line at byte {} of {:?} is not valid in the file's encoding. Name the right one, have \
         invalid bytes replaced, or read raw bytes.",
        line.offset, line.path
    );
    Error::new(ErrorKind::Configuration, message)
}

impl UnboundedReader for TailReader {
    type Record = Line;
    type Mark = TailMark;

    fn read(&mut self, batch: &mut Vec<Timestamped<Line>>, budget: Budget) -> Result<ReadStatus> {
        let (began, most) = (Instant::now(), batch.len() + budget.records);
        loop {
            if let Some(mut visit) = self.visit.take() {
                let pause = self.take_records(&mut visit, batch, most)?;
                // A whole turn's bytes are enough for one batch, however few records they are.
                let is_full = matches!(pause, Ok(Pause::BudgetSpent | Pause::TurnOver));
                self.end_visit(visit, pause);
                if is_full || began.elapsed() >= budget.time {
                    return Ok(ReadStatus::More);
                }
            } else if let Some(id) = self.next_track()? {
                self.visit = self.begin_visit(id);
            } else {
                self.scanned_since_idle = false;
                if !self.source.follow {
                    self.warn_of_unfinished_lines();
                }
                return Ok(if self.source.follow {
                    ReadStatus::Idle
                } else {
                    ReadStatus::Finished
                });
            }
        }
    }

    fn watermark(&mut self) -> Result<Timestamp> {
        let quiet = self.quiet();
        let watermark = self.clock.as_mut().map_or_else(now, |clock| {
            // A file that is behind holds the others back, as does a record that waits for more lines.
            let waits = |track: &Track| matches!(track.drained, Some((_, End::Open)));
            let is_behind = |track: &&Track| {
                track.is_ready(quiet) || (self.multiline_start.is_some() && waits(track))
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
                .map(|track| track.backlog(self.quiet()))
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
            newest: self.clock.as_ref().and_then(EventClock::newest),
        }))
    }

    fn close(&mut self) -> Result<()> {
        (self.visit, self.archive) = (None, None);
        self.tracks.clear();
        Ok(())
    }
}
