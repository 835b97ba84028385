//! The logs of containers, in CRI's format or in Docker's, where a long line comes in parts.
//!
//! Lines of the other stream may lie between those parts. So a record is put together by looking
//! ahead, and only its first line is consumed. The mark holds how many lines of each stream are to
//! be passed over because they were taken in that way.

use std::borrow::Cow;
use std::time::Duration;

use regex::bytes::Regex;
use wellhead_formats::{JsonValue, parse_json};

use super::records::{End, Endings, Excess, Splitter};
use super::text::Text;

/// A runtime writes parts of 16 KiB, which JSON may make six times as long.
const LONGEST_PART: usize = 1 << 20;

/// One line of the log.
struct Part<'a> {
    time: Cow<'a, [u8]>,
    /// 0 for standard output, and 1 for standard error.
    stream: usize,
    text: Cow<'a, [u8]>,
    ends_line: bool,
}

fn stream_named(name: &[u8]) -> Option<usize> {
    [b"stdout", b"stderr"].iter().position(|&it| it == name)
}

impl<'a> Part<'a> {
    fn of(line: &'a [u8]) -> Option<Self> {
        match line.starts_with(b"{") {
            true => Self::of_docker(line),
            false => Self::of_cri(line),
        }
    }

    /// `2026-01-02T03:04:05.678Z stdout F text`, with `P` for `F` where more follows.
    fn of_cri(line: &'a [u8]) -> Option<Self> {
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        let mut fields = line.splitn(4, |&byte| byte == b' ');
        let (time, stream) = (fields.next()?, stream_named(fields.next()?)?);
        let ends_line = match fields.next()?.split(|&byte| byte == b':').next()? {
            b"F" => true,
            b"P" => false,
            _ => return None,
        };
        let text = fields.next().unwrap_or_default();
        (time.first()?.is_ascii_digit()).then(|| Self {
            time: time.into(),
            stream,
            text: text.into(),
            ends_line,
        })
    }

    /// `{"log":"text\n","stream":"stdout","time":"…"}`, with no `\n` where more follows.
    fn of_docker(line: &'a [u8]) -> Option<Self> {
        let JsonValue::Object(fields) = parse_json(str::from_utf8(line).ok()?)? else {
            return None;
        };
        let field = |name| match &fields.iter().find(|field| field.0 == name)?.1 {
            JsonValue::Str(text) => Some(text.as_bytes()),
            _ => None,
        };
        let log = field("log")?;
        let whole = log.strip_suffix(b"\n");
        Some(Self {
            time: field("time")?.to_vec().into(),
            stream: stream_named(field("stream")?)?,
            text: whole.unwrap_or(log).to_vec().into(),
            ends_line: whole.is_some(),
        })
    }

    fn instant(&self) -> Option<jiff::Timestamp> {
        str::from_utf8(&self.time).ok()?.parse().ok()
    }
}

/// What a program wrote as one line, or as one record of several.
pub(super) struct Message {
    pub(super) text: Vec<u8>,
    /// When its first part was written, as the runtime spelt it.
    pub(super) time: Vec<u8>,
    pub(super) is_cut: bool,
}

pub(super) struct Joiner<'a> {
    pub(super) limit: usize,
    pub(super) start: Option<&'a Regex>,
    /// How long after its last line a record of several lines is complete.
    pub(super) timeout: Duration,
}

impl Joiner<'_> {
    /// How many of `bytes` can be consumed, and the message that starts in them. `None` if more are
    /// needed. A line of neither format is a message as it stands.
    pub(super) fn next(
        &self,
        bytes: &[u8],
        (excess, endings): (&mut Excess, &mut Endings),
        end: End,
    ) -> Option<(usize, Option<Message>)> {
        let lines = Splitter {
            text: Text::Raw,
            limit: self.limit.max(LONGEST_PART),
            start: None,
        };
        let (mut taken, mut after) = (excess.taken_ahead(), (excess.of_line_alone(), *endings));
        let piece = lines.next(bytes, (&mut after.0, &mut after.1), end)?;
        let (line, rest) = bytes.split_at(piece.length);
        let part = Part::of(line.strip_suffix(b"\n").unwrap_or(line));
        let message = match (piece.record, part) {
            (None, _) => None,
            (Some((_, false)), Some(part)) if taken[part.stream] > 0 => {
                taken[part.stream] -= 1;
                None
            }
            (Some((_, false)), Some(part)) => {
                let stream = part.stream;
                let (message, ahead) = self.join(part, rest, end)?;
                taken[stream] = ahead;
                Some(message)
            }
            (Some((length, is_cut)), _) => Some(Message {
                text: line[..length].to_vec(),
                time: Vec::new(),
                is_cut,
            }),
        };
        (*excess, *endings) = (after.0.with_taken_ahead(taken), after.1);
        Some((piece.length, message))
    }

    /// The message that starts with `first`, and how many lines of `rest` are part of it. One that
    /// grows past the limit ends there, and its further parts are another.
    fn join(&self, first: Part<'_>, mut rest: &[u8], end: End) -> Option<(Message, u32)> {
        let mut message = Message {
            text: Vec::new(),
            time: first.time.to_vec(),
            is_cut: false,
        };
        let (stream, available, mut taken) = (first.stream, rest.len(), 0);
        // The length of the whole lines in the message, and how many parts those took.
        let (mut whole, mut next, mut last_at) = (None, Some(first), None);
        loop {
            match next.take() {
                Some(part) if part.stream == stream => {
                    message.text.extend_from_slice(&part.text);
                    if part.ends_line {
                        message.text.pop_if(|last| *last == b'\r');
                        let starts = |&(length, _): &(usize, u32)| {
                            self.start
                                .is_some_and(|it| it.is_match(&message.text[length + 1..]))
                        };
                        if whole.as_ref().is_some_and(starts) {
                            break;
                        }
                        whole = Some((message.text.len(), taken));
                        if self.start.is_none() {
                            break;
                        }
                        message.text.push(b'\n');
                        last_at = part.instant();
                    }
                    taken += 1;
                }
                Some(other) if whole.is_some() => {
                    let gap = other
                        .instant()
                        .zip(last_at)
                        .map(|(at, last)| at.duration_since(last));
                    if gap.is_some_and(|gap| gap.is_positive() && gap.unsigned_abs() > self.timeout)
                    {
                        break;
                    }
                }
                _ => {}
            }
            if message.text.len() > self.limit
                || (available - rest.len()) / 8 > self.limit.max(LONGEST_PART)
            {
                message.is_cut = whole.is_none();
                break;
            }
            let line = match memchr::memchr(b'\n', rest) {
                Some(at) => rest.split_off(..=at)?.strip_suffix(b"\n")?,
                None if end == End::Final && !rest.is_empty() => std::mem::take(&mut rest),
                None if end == End::Final || end == End::Quiet && whole.is_some() => break,
                None if rest.len() > self.limit.max(LONGEST_PART) => break,
                None => return None,
            };
            next = Part::of(line);
        }
        let (length, taken) = whole.unwrap_or((message.text.len(), taken.saturating_sub(1)));
        message.text.truncate(length);
        Some((message, taken))
    }
}
