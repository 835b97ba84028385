//! Files with a row on each line: text and JSON lines.

use std::sync::Arc;

use arrow_schema::{ArrowError, DataType, Field, Schema};

use crate::decoder::{Scanner, Step};
use crate::lines::{Line, Lines, Peeked};
use crate::rows::{Batch, Rows};
use crate::values::{Cell, Flaw};
use crate::{BadRow, Decoder, Place, Verbatim};

/// Makes rows of lines, or of messages.
pub(crate) trait LineFormat: Send {
    /// Gives `false` for a line that holds no row.
    fn push(&mut self, line: &[u8]) -> Result<bool, Flaw>;

    fn rows(&mut self) -> &mut Rows;
}

#[inline]
pub(crate) fn utf8(line: &[u8]) -> Result<&str, Flaw> {
    str::from_utf8(line).map_err(|_| {
        Flaw::new(
            "it has bytes that are not valid in its encoding. Set encoding, such as \"cp1252\"",
        )
    })
}

/// NULs are valid in most encodings, so nothing else would show that a file is misread.
pub(crate) fn refuse_nuls(head: &[u8]) -> Result<(), BadRow> {
    let head = &head[..head.len().min(256)];
    match 4 * memchr::memchr_iter(0, head).count() > head.len().max(8) {
        true => Err(BadRow::of_file(
            "it has many NUL bytes, so it is no text in this encoding. If it is UTF-16, set \
             encoding to \"utf-16-le\" or \"utf-16-be\"",
        )),
        false => Ok(()),
    }
}

pub(crate) struct TextRows {
    rows: Rows,
    as_bytes: bool,
}

impl TextRows {
    pub(crate) fn new(decoder: &Decoder) -> Result<Self, Flaw> {
        if decoder.settings.schema.is_some() || decoder.settings.event_time.is_some() {
            return Err(Flaw::new(
                "lines of text have no fields for a schema or an event_time. Set format to \"csv\" \
                 or \"jsonl\"",
            ));
        }
        let as_bytes = (decoder.settings.verbatim.as_ref()).is_some_and(|it| it.as_bytes);
        let kind = if as_bytes {
            DataType::Binary
        } else {
            DataType::Utf8
        };
        let schema = Arc::new(Schema::new(vec![Field::new("text", kind, false)]));
        let rows = Rows::new(schema, None, decoder.spelling())?;
        Ok(Self { rows, as_bytes })
    }
}

impl LineFormat for TextRows {
    fn push(&mut self, line: &[u8]) -> Result<bool, Flaw> {
        let cell = match self.as_bytes {
            true => Cell::Bytes(line),
            false => Cell::Text(utf8(line)?),
        };
        self.rows.push(|_| Ok(cell)).map(|()| true)
    }

    fn rows(&mut self) -> &mut Rows {
        &mut self.rows
    }
}

/// What ends a line.
pub(crate) enum Endings {
    /// LF, CRLF or CR.
    Any,
    Verbatim(Verbatim),
}

impl Endings {
    /// Those of a text file. A lone CR is part of a line, unless the file's head has no LF.
    pub(crate) fn of_text(head: &[u8]) -> Self {
        match memchr::memchr(b'\n', head) {
            None if head.contains(&b'\r') => Self::Any,
            _ => Self::Verbatim(Verbatim::default()),
        }
    }

    #[inline]
    fn first_line(&self, bytes: &[u8], is_all: bool) -> Option<Line> {
        let Self::Verbatim(rules) = self else {
            return Line::first(bytes, is_all);
        };
        let is_escaped = |at: usize| {
            let escapes = bytes[..at]
                .iter()
                .rev()
                .take_while(|&&it| Some(it) == rules.escape);
            escapes.count() % 2 == 1
        };
        let found = match &rules.ending {
            Some(ending) => memchr::memmem::find_iter(bytes, ending)
                .find(|&at| !is_escaped(at))
                .map(|at| (at, at + ending.len())),
            None => memchr::memchr_iter(b'\n', bytes)
                .find(|&at| !is_escaped(at))
                .map(|at| {
                    let has_return = bytes[..at].ends_with(b"\r") && !is_escaped(at - 1);
                    (at - usize::from(has_return), at + 1)
                }),
        };
        let (text, length) = found.or(is_all.then_some((bytes.len(), bytes.len())))?;
        let text = if rules.keeps_endings { length } else { text };
        Some(Line { text, length })
    }
}

pub(crate) struct LineScanner<F> {
    lines: Lines,
    endings: Endings,
    format: F,
    limit: usize,
}

impl<F: LineFormat> LineScanner<F> {
    pub(crate) fn new(
        decoder: &Decoder,
        mut lines: Lines,
        (endings, format): (Endings, F),
        from: Place,
    ) -> Result<Self, BadRow> {
        let find = |bytes: &[u8], is_all| endings.first_line(bytes, is_all);
        lines.skip_lines(decoder.settings.skip_lines, find)?;
        lines.resume(from)?;
        Ok(Self {
            lines,
            endings,
            format,
            limit: decoder.settings.max_row_bytes,
        })
    }
}

impl<F: LineFormat> Scanner for LineScanner<F> {
    fn step(&mut self) -> Result<Step, BadRow> {
        let (lines, endings) = (&mut self.lines, &self.endings);
        let find = |bytes: &[u8], is_all| endings.first_line(bytes, is_all);
        let line = match lines.peek(|bytes, is_all| find(bytes, is_all).map(|it| (it, it.text)))? {
            Peeked::Whole(line) => line,
            Peeked::End => return Ok(Step::End),
            Peeked::TooLong => {
                let bad = BadRow::too_large(lines.number(), lines.unread(), self.limit);
                return Ok(Step::BadBeforeSkip(bad));
            }
        };
        let text = &lines.unread()[..line.text];
        let step = match self.format.push(text) {
            Ok(true) => Step::Row(line.length),
            Ok(false) => Step::Nothing(line.length),
            Err(flaw) => Step::Bad(BadRow::of_row(lines.number(), text, flaw)),
        };
        lines.consume(line.length, 1);
        Ok(step)
    }

    fn skip(&mut self) -> Result<(), BadRow> {
        (self.lines).skip_line(|bytes, is_all| self.endings.first_line(bytes, is_all))
    }

    fn place(&self) -> Place {
        self.lines.place()
    }

    fn finish(&mut self) -> Result<Batch, ArrowError> {
        self.format.rows().finish()
    }
}
