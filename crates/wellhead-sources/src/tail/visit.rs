//! One file's turn: from its bytes to lines with event times.

use std::borrow::Cow;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use regex::bytes::Regex;
use wellhead_core::{Error, ErrorKind, Result, Timestamp, Timestamped};

use super::container::{Joiner, Message};
use super::content::{Filled, Window};
use super::event_time::{CONTAINER, EventClock, now, regex};
use super::listing::Stamp;
use super::records::{End, Endings, Splitter};
use super::text::Text;
use super::track::{Track, Waits};
use super::{Line, TailFiles, head, misconfigured};
use crate::files::as_path;
use std::fs::File;

/// How much of one file is read before the next has its turn.
const QUANTUM: u64 = 256 << 10;
const LARGEST_BLOCK: usize = 64 << 10;

/// How a source's files are to be understood.
pub(super) struct Format {
    pub(super) text: Text,
    pub(super) multiline_start: Option<Regex>,
    pub(super) waits: Waits,
    pub(super) clock: Option<EventClock>,
    limit: usize,
    strict: bool,
    /// For the logs of containers: how long a record waits for a further line.
    container: Option<Duration>,
    has_runtimes_time: bool,
    keeps_heads: bool,
    gives_runs: bool,
}

impl Format {
    pub(super) fn new(source: &TailFiles) -> Result<Self> {
        if source.max_line_bytes == 0 {
            return Err(misconfigured(
                "the limit on a line's length must be at least 1",
            ));
        }
        let at_start = |expression| {
            // On its own first, so that an error shows what the user wrote.
            regex(expression, "the multi-line start")?;
            regex(&format!(r"\A(?:{expression})"), "the multi-line start")
        };
        let text = Text::named(source.encoding.as_deref())?;
        let has_runtimes_time = (source.time.as_ref()).is_some_and(|time| time.format == CONTAINER);
        match source.container_logs {
            false if has_runtimes_time => {
                Err("the timestamp format \"container\" needs container logs")
            }
            true if text.unit() > Some(1) => Err("the logs of containers are never UTF-16"),
            true if source.keeps_heads => {
                Err("the logs of containers have no header. Set header to False")
            }
            _ => Ok(()),
        }
        .map_err(misconfigured)?;
        Ok(Self {
            text,
            container: source.container_logs.then_some(source.multiline_timeout),
            has_runtimes_time,
            keeps_heads: source.keeps_heads,
            gives_runs: source.gives_runs && source.time.is_none() && !source.container_logs,
            multiline_start: source
                .multiline_start
                .as_deref()
                .map(at_start)
                .transpose()?,
            // A read that ends gives unended lines only in its last pass.
            waits: match source.follow {
                true => Waits {
                    lines: source.multiline_timeout,
                    ending: source.line_ending_timeout.unwrap_or(Duration::MAX),
                },
                false => Waits {
                    lines: Duration::ZERO,
                    ending: Duration::MAX,
                },
            },
            clock: source
                .time
                .as_ref()
                .map(|time| EventClock::new(time, now()))
                .transpose()?,
            limit: source.max_line_bytes,
            strict: source.strict,
        })
    }
}

/// Why a visit gave no more records.
pub(super) enum Pause {
    BudgetSpent,
    TurnOver,
    /// The file has been read to this end.
    Drained(End),
    Rewritten,
    /// The next line is not valid, and the source is strict.
    Invalid(Error),
    Unreadable(io::Error),
}

pub(super) struct Visit {
    pub(super) track: u64,
    pub(super) window: Window,
    /// Set once the window has reached the end of the file.
    pub(super) end: Option<End>,
    path: Arc<Path>,
    until: u64,
}

impl Visit {
    pub(super) fn new(track: u64, path: &[u8], window: Window) -> Self {
        Self {
            track,
            path: as_path(path).into(),
            until: window.offset() + QUANTUM,
            window,
            end: None,
        }
    }

    /// Carries on after [`Pause::TurnOver`].
    pub(super) fn next_turn(&mut self) {
        self.until = self.window.offset() + QUANTUM;
    }

    /// Reads on, until `batch` has `most` records.
    pub(super) fn read(
        &mut self,
        track: &mut Track,
        format: &mut Format,
        watermark: Timestamp,
        batch: &mut Vec<Timestamped<Line>>,
        most: usize,
    ) -> Pause {
        loop {
            if format.keeps_heads {
                match head::refresh(
                    track,
                    &self.window,
                    format.text,
                    self.end.unwrap_or(End::Open),
                ) {
                    Ok(true) => {}
                    Ok(false) => return Pause::Rewritten,
                    Err(error) => return Pause::Unreadable(error),
                }
            }
            if let Err(error) = self.take_records(track, format, watermark, batch, most) {
                return Pause::Invalid(error);
            } else if batch.len() >= most {
                return Pause::BudgetSpent;
            } else if let Some(end) = self.end {
                // With nothing left over, no waiting can complete a record.
                return Pause::Drained(if self.window.unread().is_empty() {
                    End::Final
                } else {
                    end
                });
            } else if self.window.offset() >= self.until
                || track.has_reached_limit(self.window.offset())
            {
                return Pause::TurnOver;
            }
            // Taken before the read, so that all which it counts has been read when that finds no more.
            if let Some(Ok(metadata)) = track.file.as_ref().map(|file| file.metadata()) {
                let stamp = Stamp::of(&metadata);
                track.note_stamp(Some(stamp));
                track.details.modified = stamp.modified;
            }
            let text = format.text.of_file(self.window.head()).0;
            self.end = match self.window.fill(text.unit()) {
                Ok(Filled::More) => None,
                Ok(Filled::Complete) => Some(End::Final),
                Ok(Filled::End) if self.window.is_packed() => Some(End::Open),
                Ok(Filled::End) => Some(track.end(format.waits)),
                Ok(Filled::Rewritten) => return Pause::Rewritten,
                Err(error) => return Pause::Unreadable(error),
            };
        }
    }

    /// Takes the whole records that the window holds.
    fn take_records(
        &mut self,
        track: &mut Track,
        format: &mut Format,
        watermark: Timestamp,
        batch: &mut Vec<Timestamped<Line>>,
        most: usize,
    ) -> Result<()> {
        let (window, read_time) = (&mut self.window, now().max(watermark));
        let (text, mark_length) = format.text.of_file(window.head());
        let is_at_start = window.offset() == 0;
        if is_at_start {
            window.consume(mark_length);
        }
        let splitter = Splitter {
            text,
            limit: format.limit,
            start: format.multiline_start.as_ref(),
        };
        let joiner = format.container.map(|timeout| Joiner {
            limit: format.limit,
            start: splitter.start,
            timeout,
        });
        let joins_lines = splitter.start.is_some() && text != Text::Raw && joiner.is_none();
        let (end, mut block) = (self.end.unwrap_or(End::Open), Block::default());
        while batch.len() < most {
            let excess_before = track.place.excess;
            let (state, mut runtimes_time) =
                ((&mut track.place.excess, &mut track.details.endings), None);
            // A file is known by the end of its first line, too.
            let may_run = format.gives_runs && track.place.first.offset > 0;
            let run =
                may_run.then(|| splitter.run(window.unread(), (*state.0, *state.1), LARGEST_BLOCK));
            let next = match &joiner {
                None => (run
                    .flatten()
                    .or_else(|| splitter.next(window.unread(), state, end)))
                .map(|piece| {
                    let text =
                        |(length, is_cut)| (block.text(window, length, most - batch.len()), is_cut);
                    (piece.length, piece.record.map(text))
                }),
                Some(joiner) => {
                    joiner
                        .next(window.unread(), state, end)
                        .map(|(length, message)| {
                            let text = |message: Message| {
                                runtimes_time = format.has_runtimes_time.then_some(message.time);
                                ((message.text.into(), false), message.is_cut)
                            };
                            (length, message.map(text))
                        })
                }
            };
            let Some((consumed, record)) = next else {
                break;
            };
            let Some(((bytes, is_ascii), is_cut)) = record else {
                window.consume(consumed);
                continue;
            };
            let (content, has_replacements) = match text.keeps(is_ascii) && !joins_lines {
                true => (bytes, false),
                false => match text.decode(&bytes, is_cut) {
                    (decoded, replaced) if joins_lines => (
                        with_line_feeds(&decoded, track.details.endings).into(),
                        replaced,
                    ),
                    (Cow::Borrowed(same), replaced) => (bytes.slice_ref(same), replaced),
                    (Cow::Owned(decoded), replaced) => (decoded.into(), replaced),
                },
            };
            let mut line = Line {
                path: Arc::clone(&self.path),
                offset: window.offset(),
                text: content,
                is_cut,
                has_replacements,
                lacks_time: false,
                head: track.head.clone(),
            };
            if has_replacements && format.strict {
                // It has no ending of its own yet, if it is read again.
                track.details.endings = track.details.endings.before_its_line();
                track.place.excess = excess_before;
                return Err(invalid_bytes(&line, track.file.as_ref(), text));
            }
            let timestamp = match &mut format.clock {
                Some(clock) => {
                    let text = runtimes_time.as_deref().unwrap_or(&line.text);
                    let (time, is_told) =
                        clock.stamp(text, &mut track.details.times, read_time, watermark);
                    line.lacks_time = !is_told;
                    time
                }
                None => read_time,
            };
            batch.push(Timestamped {
                value: line,
                timestamp,
            });
            window.consume(consumed);
            if track.place.first.offset == 0 {
                track.place.first = window.anchor();
            }
        }
        if is_at_start && window.offset() > 0 && text.unit() == Some(1) {
            warn_of_nuls(&self.path, track.sample.written_head());
        }
        Ok(())
    }
}

/// A copy of a stretch of the file, which its lines share, so that each needs no allocation.
#[derive(Default)]
struct Block {
    bytes: Bytes,
    offset: u64,
    is_ascii: bool,
}

impl Block {
    /// The next `length` bytes of `window`, and whether they are known to be ASCII. At most `wanted`
    /// records will be asked for.
    fn text(&mut self, window: &Window, length: usize, wanted: usize) -> (Bytes, bool) {
        let mut start = usize::try_from(window.offset() - self.offset).unwrap_or(usize::MAX);
        if start.saturating_add(length) > self.bytes.len() {
            let size = wanted.saturating_mul(256).min(LARGEST_BLOCK).max(length);
            let unread = window.unread();
            self.bytes = Bytes::copy_from_slice(&unread[..size.min(unread.len())]);
            (self.offset, self.is_ascii, start) = (window.offset(), self.bytes.is_ascii(), 0);
        }
        (self.bytes.slice(start..start + length), self.is_ascii)
    }
}

/// NULs are valid in most encodings, so nothing else would show that UTF-16 is misread.
fn warn_of_nuls(path: &Path, head: &[u8]) {
    let text = &head[head.iter().take_while(|&&byte| byte == 0).count()..];
    if 4 * memchr::memchr_iter(0, text).count() > text.len() {
        log::warn!(
            "{path:?} has many NUL bytes in its lines. If it is UTF-16, name that encoding."
        );
    }
}

/// A record of several lines, with LF for each ending.
fn with_line_feeds(text: &[u8], endings: Endings) -> Vec<u8> {
    let mut kept = Vec::with_capacity(text.len());
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        match line.strip_suffix(b"\r\n") {
            Some(line) => kept.extend([line, b"\n"].concat()),
            None => kept.extend_from_slice(line),
        }
    }
    if endings.before_its_line() == Endings::Returns {
        kept.iter_mut()
            .filter(|byte| **byte == b'\r')
            .for_each(|byte| *byte = b'\n');
    }
    kept
}

/// The number of the line that starts at `offset`.
fn line_number(file: &Arc<File>, offset: u64, text: Text) -> Option<u64> {
    let (mut window, mut number) = (Window::open(file, 0).ok()?, 1);
    let unit = text.endings().0.len();
    while window.offset() < offset {
        match text.find_line_feed(window.unread()) {
            Some(at) => {
                window.consume(at + unit);
                number += 1;
            }
            None => {
                window.consume(window.unread().len() / unit * unit);
                (window.fill(None).ok()? == Filled::More).then_some(())?;
            }
        }
    }
    (window.offset() == offset).then_some(number)
}

fn invalid_bytes(line: &Line, file: Option<&Arc<File>>, text: Text) -> Error {
    let number = file.and_then(|file| line_number(file, line.offset, text));
    let message = format!(
        "{} at byte {} of {:?} is not valid in the file's encoding. Name the right encoding, or \
         read raw bytes. To get past it, run once with errors set to replace and the same state.",
        number.map_or("the line".to_owned(), |number| format!("line {number}")),
        line.offset,
        line.path
    );
    Error::new(ErrorKind::Configuration, message)
}
