//! Divides bytes into records: lines, or runs of lines.

use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

use super::text::Text;

/// How sure it is that no more bytes will follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum End {
    Open,
    /// The last record will get no more lines.
    Quiet,
    /// The last line will get no line ending either.
    Final,
}

/// What is left of a record that was cut, and is being passed over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Excess {
    pub(super) of_line: bool,
    /// The lowest bit says whether it is of a record. The rest are [`Self::taken_ahead`]. The first
    /// version stored a boolean, which has the same bytes.
    bits: u64,
}

impl Excess {
    fn is_of_record(self) -> bool {
        self.bits & 1 == 1
    }

    /// In a container's log: how many of the next lines of each stream were part of a record before.
    pub(super) fn taken_ahead(self) -> [u32; 2] {
        [self.bits as u32 >> 1, (self.bits >> 32) as u32]
    }

    pub(super) fn with_taken_ahead(self, [output, errors]: [u32; 2]) -> Self {
        let bits = u64::from(errors) << 32 | u64::from(output << 1);
        Self { bits, ..self }
    }

    pub(super) fn of_line_alone(self) -> Self {
        Self { bits: 0, ..self }
    }
}

/// What the lines so far have shown of a file's line endings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Endings {
    /// No line has been read.
    #[default]
    Unknown,
    /// LF or CRLF.
    Feeds,
    /// The same, but the last line was given without its ending, which may still come.
    FeedOwed,
    /// The file had CRs and no LF, so a CR ends a line too.
    Returns,
    /// The same, but the last line was given without its ending.
    ReturnOwed,
    /// The same, but the last line ended with a CR that may be half of a CRLF.
    ReturnsBeforeFeed,
}

impl Endings {
    /// As they were before the last line was given.
    pub(super) fn before_its_line(self) -> Self {
        match self {
            Self::Unknown | Self::Feeds | Self::FeedOwed => Self::Feeds,
            Self::Returns | Self::ReturnOwed | Self::ReturnsBeforeFeed => Self::Returns,
        }
    }
}

/// The first bytes that can be consumed.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Piece {
    pub(super) length: usize,
    /// How many of them are a record's text, and whether that was cut.
    pub(super) record: Option<(usize, bool)>,
}

#[derive(Clone, Copy)]
struct Span {
    /// Without the line ending.
    text: usize,
    length: usize,
    is_whole: bool,
}

pub(super) struct Splitter<'a> {
    pub(super) text: Text,
    pub(super) limit: usize,
    pub(super) start: Option<&'a Regex>,
}

impl Splitter<'_> {
    /// As much of `bytes` as shows that a line is too long, and whether there is that much.
    fn within_reach<'a>(&self, bytes: &'a [u8]) -> (&'a [u8], bool) {
        let unit = self.text.endings().0.len();
        let reach = (self.limit / unit).saturating_add(2).saturating_mul(unit);
        (&bytes[..bytes.len().min(reach)], bytes.len() >= reach)
    }

    /// The first line, or enough of it to show that it is too long.
    fn line(&self, bytes: &[u8], by_returns: bool, end: End) -> Option<Span> {
        let (line_feed, carriage_return) = self.text.endings();
        let (unit, (mut bytes, is_long)) = (line_feed.len(), self.within_reach(bytes));
        let at_return = by_returns.then(|| self.find_either(bytes)).flatten();
        if let Some(at) = at_return {
            bytes = &bytes[..bytes.len().min(at + 2 * unit)];
        }
        let (text, length, is_whole) = match (self.text.find_line_feed(bytes), at_return) {
            (Some(at), _) if bytes[..at].ends_with(carriage_return) => (at - unit, at + unit, true),
            (_, Some(at)) | (Some(at), _) => (at, at + unit, true),
            _ if is_long => (bytes.len(), bytes.len(), false),
            _ if end == End::Final && !bytes.is_empty() => {
                // An archive of a file that was not filled yet has its NULs.
                let is_text = |byte: &u8| *byte != 0 || self.text.unit() != Some(1);
                let text = bytes.iter().rposition(is_text).map_or(0, |at| at + 1);
                (text, bytes.len(), true)
            }
            _ => return None,
        };
        Some(Span {
            text,
            length,
            is_whole,
        })
    }

    /// The place of the first CR or LF.
    fn find_either(&self, bytes: &[u8]) -> Option<usize> {
        let (line_feed, carriage_return) = self.text.endings();
        let mut units = bytes.chunks_exact(line_feed.len());
        let at = units.position(|unit| unit == line_feed || unit == carriage_return)?;
        Some(at * line_feed.len())
    }

    /// Whether a file that starts with `bytes` ends its lines with CR alone, if that shows yet.
    fn has_only_returns(&self, bytes: &[u8], end: End) -> Option<bool> {
        let (bytes, is_long) = self.within_reach(bytes);
        let Some(unit) = self
            .text
            .unit()
            .filter(|_| self.text.find_line_feed(bytes).is_none())
        else {
            return Some(false);
        };
        // A CR at the very end may be half of a CRLF.
        let at = self.text.find_return(bytes);
        match at.is_some_and(|at| at + unit < bytes.len()) {
            true if is_long || end >= End::Quiet => Some(true),
            _ if is_long || (end == End::Final && !bytes.is_empty()) => Some(at.is_some()),
            _ => None,
        }
    }

    /// How many of `bytes` are the ending that the last line lacked, if that shows yet.
    fn owed_ending(&self, bytes: &[u8], endings: Endings, end: End) -> Option<usize> {
        let (line_feed, carriage_return) = self.text.endings();
        let after_return = bytes.strip_prefix(carriage_return);
        let rest = after_return.unwrap_or(bytes);
        let taken = bytes.len() - rest.len();
        match rest.starts_with(line_feed) {
            true => Some(taken + line_feed.len()),
            false if rest.len() < line_feed.len() && (end < End::Final || bytes.is_empty()) => None,
            false if endings == Endings::ReturnOwed => Some(taken),
            false => Some(0),
        }
    }

    /// Makes `endings` either `Feeds` or `Returns`, and gives how many bytes to pass over first.
    #[cold]
    fn settle_endings(&self, bytes: &[u8], endings: &mut Endings, end: End) -> Option<usize> {
        let line_feed = self.text.endings().0;
        let (by_returns, owed) = match *endings {
            Endings::Unknown => (self.has_only_returns(bytes, end)?, 0),
            Endings::Feeds => (false, 0),
            Endings::Returns => (true, 0),
            Endings::FeedOwed => (false, self.owed_ending(bytes, *endings, end)?),
            Endings::ReturnOwed => (true, self.owed_ending(bytes, *endings, end)?),
            Endings::ReturnsBeforeFeed => {
                let is_feed = bytes.get(..line_feed.len())? == line_feed;
                (true, line_feed.len() * usize::from(is_feed))
            }
        };
        *endings = if by_returns {
            Endings::Returns
        } else {
            Endings::Feeds
        };
        Some(owed)
    }

    fn starts_a_record(&self, line: &[u8]) -> bool {
        self.start
            .is_none_or(|start| start.is_match(&self.text.decode(line, false).0))
    }

    /// The first piece of `bytes`, or `None` if more are needed.
    #[inline]
    pub(super) fn next(
        &self,
        bytes: &[u8],
        (excess, endings): (&mut Excess, &mut Endings),
        end: End,
    ) -> Option<Piece> {
        // Nearly every line is a whole record that ends with the byte LF.
        if (*endings, *excess) == (Endings::Feeds, Excess::default())
            && self.start.is_none()
            && self.text.endings().0.len() == 1
            && bytes.first() != Some(&0)
            && let Some(at) = memchr::memchr(b'\n', &bytes[..bytes.len().min(self.limit)])
        {
            let text = at - usize::from(bytes[..at].ends_with(b"\r"));
            return Some(Piece {
                length: at + 1,
                record: Some((text, false)),
            });
        }
        self.next_of_any_kind(bytes, (excess, endings), end)
    }

    /// All the first lines within `most` bytes as one record, as far as they are ASCII that each
    /// give their own bytes and end with LF.
    pub(super) fn run(&self, bytes: &[u8], state: (Excess, Endings), most: usize) -> Option<Piece> {
        if state != (Excess::default(), Endings::Feeds)
            || self.start.is_some()
            || !self.text.keeps(true)
        {
            return None;
        }
        let bytes = &bytes[..bytes.len().min(self.limit).min(most)];
        // With no early exit, the compiler looks at a whole part at once.
        let is_plain = |part: &&[u8]| {
            let each = part.iter().map(|&it| it.cast_signed() > 0 && it != b'\r');
            each.fold(true, |all, one| all & one)
        };
        let plain: usize = bytes
            .chunks(128)
            .take_while(is_plain)
            .map(<[u8]>::len)
            .sum();
        let end = memchr::memrchr(b'\n', &bytes[..plain])?;
        Some(Piece {
            length: end + 1,
            record: Some((end, false)),
        })
    }

    fn next_of_any_kind(
        &self,
        bytes: &[u8],
        (excess, endings): (&mut Excess, &mut Endings),
        end: End,
    ) -> Option<Piece> {
        // A writer that keeps its place in a truncated file leaves a hole of NULs before it.
        if bytes.first() == Some(&0) && self.text.unit() == Some(1) {
            let length = bytes.iter().take_while(|&&byte| byte == 0).count();
            return Some(Piece {
                length,
                record: None,
            });
        }
        if *endings != Endings::Feeds
            && let length @ 1.. = self.settle_endings(bytes, endings, end)?
        {
            return Some(Piece {
                length,
                record: None,
            });
        }
        let by_returns = *endings == Endings::Returns;
        let mut record = self.line(bytes, by_returns, end)?;
        if excess.of_line || (excess.is_of_record() && !self.starts_a_record(&bytes[..record.text]))
        {
            excess.of_line = !record.is_whole;
            return Some(Piece {
                length: record.length,
                record: None,
            });
        }
        while self.start.is_some() && record.text <= self.limit {
            let rest = &bytes[record.length..];
            match self.line(rest, by_returns, end) {
                Some(line) if self.starts_a_record(&rest[..line.text]) => break,
                Some(line) => {
                    record = Span {
                        text: record.length + line.text,
                        length: record.length + line.length,
                        ..line
                    };
                }
                None if end >= End::Quiet => break,
                None => return None,
            }
        }
        let (line_feed, carriage_return) = self.text.endings();
        if record.length == bytes.len() && record.is_whole && !bytes.ends_with(line_feed) {
            *endings = match by_returns {
                true if bytes.ends_with(carriage_return) => Endings::ReturnsBeforeFeed,
                true => Endings::ReturnOwed,
                false => Endings::FeedOwed,
            };
        }
        let is_cut = record.text > self.limit;
        *excess = Excess {
            of_line: !record.is_whole,
            bits: (is_cut && self.start.is_some()).into(),
        };
        Some(Piece {
            length: record.length,
            record: Some((record.text.min(self.limit), is_cut)),
        })
    }
}
