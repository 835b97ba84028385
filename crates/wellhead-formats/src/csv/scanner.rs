//! Goes through the rows of a CSV file, each of which may take several lines.

use std::sync::Arc;

use arrow_schema::{ArrowError, Schema};

use super::fields::{Split, UNCLOSED};
use super::{CsvRows, Start};
use crate::decoder::{Scanner, Step};
use crate::lines::{Line, Lines, Peeked};
use crate::rows::Batch;
use crate::{BadRow, Decoder, Place};

pub(crate) struct CsvScanner {
    lines: Lines,
    /// `None` for a file with no row at all.
    csv: Option<CsvRows>,
    limit: usize,
}

impl CsvScanner {
    pub(crate) fn new(
        decoder: &Decoder,
        path: &[u8],
        mut lines: Lines,
        from: Place,
    ) -> Result<Self, BadRow> {
        let settings = &decoder.settings;
        lines.skip_lines(settings.skip_lines, Line::first)?;
        let found = match settings.header {
            true => CsvRows::with_header(decoder, path, lines.head()?, settings.skip_lines),
            false => CsvRows::without_header(decoder)
                .map(|it| Some((it, Start::default())))
                .map_err(BadRow::of_file),
        };
        let (csv, start) = found?.unzip();
        let start = start.unwrap_or_default();
        lines.consume(start.bytes, start.lines);
        lines.resume(from)?;
        Ok(Self {
            lines,
            csv,
            limit: settings.max_row_bytes,
        })
    }
}

impl Scanner for CsvScanner {
    fn step(&mut self) -> Result<Step, BadRow> {
        let (lines, Some(csv)) = (&mut self.lines, &mut self.csv) else {
            return Ok(Step::End);
        };
        let split = lines.peek(|bytes, is_all| match csv.split(bytes, is_all)? {
            Split::Row(line, count) => Some((Ok((line, count)), line.text)),
            Split::Malformed(why) => Some((Err(why), 0)),
        })?;
        let why = match split {
            Peeked::End => return Ok(Step::End),
            Peeked::Whole(Ok((line, count))) => {
                let text = &lines.unread()[..line.text];
                let step = match csv.push_split(text) {
                    Ok(true) => Step::Row(line.length),
                    Ok(false) => Step::Nothing(line.length),
                    Err(flaw) if csv.has_ended => {
                        let row = BadRow::of_row(lines.number(), text, flaw);
                        return Err(BadRow {
                            is_whole: false,
                            ..row
                        });
                    }
                    Err(flaw) => Step::Bad(BadRow::of_row(lines.number(), text, flaw)),
                };
                lines.consume(line.length, count);
                return Ok(step);
            }
            Peeked::Whole(Err(why)) => why.to_owned(),
            Peeked::TooLong => format!("{UNCLOSED} within max_row_bytes, which is {}", self.limit),
        };
        // The next line may well start a row.
        let first =
            lines.peek(|bytes, is_all| Line::first(bytes, is_all).map(|it| (it, it.text)))?;
        Ok(Step::BadBeforeSkip(match first {
            Peeked::Whole(line) => {
                BadRow::of_row(lines.number(), &lines.unread()[..line.text], why)
            }
            _ => BadRow::too_large(lines.number(), lines.unread(), self.limit),
        }))
    }

    fn skip(&mut self) -> Result<(), BadRow> {
        self.lines.skip_line(Line::first)
    }

    fn place(&self) -> Place {
        self.lines.place()
    }

    fn finish(&mut self) -> Result<Batch, ArrowError> {
        let nothing = || {
            Ok((
                arrow_array::RecordBatch::new_empty(Arc::new(Schema::empty())),
                Vec::new(),
            ))
        };
        self.csv
            .as_mut()
            .map_or_else(nothing, |csv| csv.rows.finish())
    }
}
