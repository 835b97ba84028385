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
    of_record: bool,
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
    /// The first line, or enough of it to show that it is too long.
    fn line(&self, bytes: &[u8], end: End) -> Option<Span> {
        let (line_feed, carriage_return) = self.text.endings();
        let unit = line_feed.len();
        let reach = (self.limit / unit).saturating_add(2).saturating_mul(unit);
        let bytes = &bytes[..bytes.len().min(reach)];
        let (text, length, is_whole) = match self.text.find_line_feed(bytes) {
            Some(at) if bytes[..at].ends_with(carriage_return) => (at - unit, at + unit, true),
            Some(at) => (at, at + unit, true),
            None if bytes.len() == reach => (reach, reach, false),
            None if end == End::Final && !bytes.is_empty() => (bytes.len(), bytes.len(), true),
            None => return None,
        };
        Some(Span {
            text,
            length,
            is_whole,
        })
    }

    fn starts_a_record(&self, line: &[u8]) -> bool {
        self.start
            .is_none_or(|start| start.is_match(&self.text.decode(line, false).0))
    }

    /// The first piece of `bytes`, or `None` if more are needed.
    pub(super) fn next(&self, bytes: &[u8], excess: &mut Excess, end: End) -> Option<Piece> {
        // A writer that keeps its place in a truncated file leaves a hole of NULs before it.
        if bytes.first() == Some(&0) && self.text != Text::Raw && self.text.endings().0.len() == 1 {
            let length = bytes.iter().take_while(|&&byte| byte == 0).count();
            return Some(Piece {
                length,
                record: None,
            });
        }
        let mut record = self.line(bytes, end)?;
        if excess.of_line || (excess.of_record && !self.starts_a_record(&bytes[..record.text])) {
            excess.of_line = !record.is_whole;
            return Some(Piece {
                length: record.length,
                record: None,
            });
        }
        while self.start.is_some() && record.text <= self.limit {
            let rest = &bytes[record.length..];
            match self.line(rest, end) {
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
        let is_cut = record.text > self.limit;
        *excess = Excess {
            of_line: !record.is_whole,
            of_record: is_cut && self.start.is_some(),
        };
        Some(Piece {
            length: record.length,
            record: Some((record.text.min(self.limit), is_cut)),
        })
    }
}
