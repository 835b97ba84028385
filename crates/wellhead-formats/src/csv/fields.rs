//! Divides CSV into rows and fields.
//!
//! The usual parsers take any bytes, so one stray quote joins the rows after it into one field
//! without a word. This one says so, and its caller carries on at the next line.

use std::borrow::Cow;

use crate::lines::Line;

/// The delimiter of a file with one column. No field holds it outside quotes.
pub(super) const NO_DELIMITER: u8 = b'\n';
/// Bounds the memory of a row that is all delimiters.
pub(super) const MOST_FIELDS: usize = 100_000;

#[derive(Clone, Copy, Debug)]
pub(super) struct Dialect {
    pub(super) delimiter: u8,
    pub(super) quote: Option<u8>,
    pub(super) escape: Option<u8>,
}

/// Where a field's text lies in its row.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub(super) start: usize,
    pub(super) end: usize,
    pub(super) is_quoted: bool,
    has_escapes: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Split {
    /// A row, and the number of its lines.
    Row(Line, u64),
    /// Why the first line starts no row.
    Malformed(&'static str),
}

pub(super) const UNCLOSED: &str = "a quote in it is not closed";
const STRAY: &str = "a quote in it is not closed, or text follows the closing one. Within quotes, \
                     a quote has to be doubled, or escape has to be set";

impl Dialect {
    /// Finds the fields of the first row, or gives `None` if more bytes are needed. A row of several
    /// lines may have no more than `width` fields that hold anything.
    #[inline]
    pub(super) fn split(
        &self,
        bytes: &[u8],
        is_all: bool,
        width: usize,
        spans: &mut Vec<Span>,
    ) -> Option<Split> {
        spans.clear();
        let (mut at, mut lines) = (0, 1);
        let after_spaces = |at: usize| {
            let is_space = |&&byte: &&u8| byte == b' ' && self.delimiter != b' ';
            at + bytes[at..].iter().take_while(is_space).count()
        };
        let ends_field = |&byte: &u8| byte == self.delimiter || byte == b'\n' || byte == b'\r';
        loop {
            let opening = after_spaces(at);
            let span = match bytes.get(opening).filter(|&&byte| Some(byte) == self.quote) {
                Some(&quote) => {
                    let Some(span) = self.quoted(bytes, opening + 1, quote) else {
                        return is_all.then_some(Split::Malformed(UNCLOSED));
                    };
                    lines += line_breaks(&bytes[span.start..span.end]);
                    at = after_spaces(span.end + 1);
                    if !bytes.get(at).is_none_or(ends_field) {
                        return Some(Split::Malformed(STRAY));
                    }
                    span
                }
                None => {
                    let start = at;
                    let length = memchr::memchr3(self.delimiter, b'\n', b'\r', &bytes[at..]);
                    at = length.map_or(bytes.len(), |it| at + it);
                    Span {
                        start,
                        end: at,
                        is_quoted: false,
                        has_escapes: false,
                    }
                }
            };
            if lines > 1 && spans.len() >= width && span.start < span.end {
                return Some(Split::Malformed(UNCLOSED));
            } else if spans.len() == MOST_FIELDS {
                return Some(Split::Malformed("it has more than 100,000 fields"));
            }
            spans.push(span);
            match bytes.get(at) {
                None | Some(b'\n' | b'\r') => {
                    return Some(Split::Row(Line::ending_at(at, bytes, is_all)?, lines));
                }
                _ => at += 1,
            }
        }
    }

    /// The text from `start` to the closing quote.
    fn quoted(&self, bytes: &[u8], start: usize, quote: u8) -> Option<Span> {
        let mut end = start;
        loop {
            let has_escapes = end > start;
            end += memchr::memchr2(quote, self.escape.unwrap_or(quote), bytes.get(end..)?)?;
            if bytes[end] == quote && bytes.get(end + 1) != Some(&quote) {
                return Some(Span {
                    start,
                    end,
                    is_quoted: true,
                    has_escapes,
                });
            }
            end += 2;
        }
    }

    /// The text of a field of `row`, with any bytes that are not valid replaced.
    pub(super) fn text<'a>(&self, row: &'a [u8], span: Span) -> Cow<'a, str> {
        let text = String::from_utf8_lossy(&row[span.start..span.end]);
        if !span.has_escapes {
            return text;
        }
        let is_special = |c: char| {
            [self.quote, self.escape]
                .iter()
                .any(|it| it.map(char::from) == Some(c))
        };
        let (mut plain, mut letters) = (String::with_capacity(text.len()), text.chars().peekable());
        while let Some(letter) = letters.next() {
            let escaped = is_special(letter).then(|| letters.next_if(|&next| is_special(next)));
            plain.push(escaped.flatten().unwrap_or(letter));
        }
        plain.into()
    }
}

impl Span {
    #[inline]
    pub(super) fn has_escapes(&self) -> bool {
        self.has_escapes
    }

    #[inline]
    pub(super) fn is_blank(&self, row: &[u8]) -> bool {
        row[self.start..self.end].trim_ascii_start().is_empty()
    }
}

fn line_breaks(text: &[u8]) -> u64 {
    let is_whole = |&at: &usize| text[at] == b'\n' || text.get(at + 1) != Some(&b'\n');
    memchr::memchr2_iter(b'\n', b'\r', text)
        .filter(is_whole)
        .count() as u64
}

/// Whether each delimiter of a row with text in it is followed by a space, as people type them.
pub(super) fn is_spaced(row: &[u8], spans: &[Span]) -> bool {
    let has_space =
        |span: &Span| span.start == span.end || span.is_quoted || row[span.start] == b' ';
    spans.len() > 1 && spans[1..].iter().all(has_space)
}
