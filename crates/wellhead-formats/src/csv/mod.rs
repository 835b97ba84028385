//! CSV, as spreadsheets save it and as people type it.

mod fields;
mod header;
mod scanner;

use std::collections::HashSet;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema};

use crate::decoder::Topic;
use crate::names::{Names, loose};
use crate::rows::Rows;
use crate::text::{LineFormat, utf8};
use crate::values::{Cell, Flaw, shown_mark};
use crate::{BadRow, DecimalMark, Decoder, Decoding};
use fields::{Dialect, Span, Split, is_spaced};
use header::{HeadRow, MOST_TITLES, rows_of};
pub(crate) use scanner::CsvScanner;

pub(crate) fn check_dialect(settings: &Decoding) -> Result<(), &'static str> {
    let given = [settings.delimiter, settings.quote, settings.escape];
    let is_fit = |byte: &u8| byte.is_ascii() && !b"\0\r\n".contains(byte);
    if !given.iter().flatten().all(is_fit) {
        Err("delimiter, quote and escape must each be one ASCII character, and no line ending")
    } else if given[0].is_some() && given[1..].contains(&given[0]) {
        Err("delimiter must differ from quote and escape")
    } else {
        Ok(())
    }
}

pub(crate) fn check_schema(settings: &Decoding) -> Result<(), String> {
    let Some(schema) = &settings.schema else {
        let message = "CSV without a header needs a schema, which gives its columns in order";
        return if settings.header {
            Ok(())
        } else {
            Err(message.into())
        };
    };
    match schema.fields().iter().find(|it| it.data_type().is_nested()) {
        Some(field) => Err(format!(
            "CSV has no lists or nested rows, so it cannot fill the field {:?}",
            field.name()
        )),
        None => Ok(()),
    }
}

/// Makes rows of the lines below one header.
pub(crate) struct CsvRows {
    rows: Rows,
    dialect: Dialect,
    /// For each name of the rows, its place among a line's fields.
    columns: Vec<Option<usize>>,
    /// A line has at least this many fields, and none with text beyond the second number.
    widths: (usize, usize),
    /// The header's names, in their loose form.
    header: Vec<String>,
    /// A bit for the first letter of each of those.
    first_letters: u128,
    /// Whether a second header has come, below which the columns are not known.
    has_ended: bool,
    is_spaced: bool,
    /// Whether the header's first name is in quotes that it does not need.
    is_quoted: bool,
    /// Whether that name needs them.
    needs_quotes: bool,
    spans: Vec<Span>,
}

/// Where the rows of a file start.
#[derive(Clone, Copy, Default)]
pub(crate) struct Start {
    pub(crate) bytes: usize,
    pub(crate) lines: u64,
}

impl CsvRows {
    /// For lines whose fields are those of the schema, in order.
    pub(crate) fn without_header(decoder: &Decoder) -> Result<Self, Flaw> {
        let settings = &decoder.settings;
        let mut rows = (decoder.typed_rows()).ok_or("CSV without a header needs a schema")?;
        let (width, delimiter) = (rows.names.len(), settings.delimiter.unwrap_or(b','));
        if delimiter == b';' {
            rows.spelling.doubt_the_point();
        }
        Ok(Self {
            rows,
            dialect: Dialect {
                delimiter,
                quote: settings.quote,
                escape: settings.escape,
            },
            columns: (0..width).map(Some).collect(),
            widths: (width, width),
            header: Vec::new(),
            first_letters: 0,
            has_ended: false,
            is_spaced: false,
            is_quoted: false,
            needs_quotes: false,
            spans: Vec::new(),
        })
    }

    /// For the file at `path` that starts with `head`, after `skipped` lines. `None` if that holds
    /// no row at all.
    pub(crate) fn with_header(
        decoder: &Decoder,
        path: &[u8],
        (head, is_all): (&[u8], bool),
        skipped: u64,
    ) -> Result<Option<(Self, Start)>, BadRow> {
        let (settings, typed) = (&decoder.settings, decoder.typed_rows());
        let header = match &typed {
            Some(rows) => header::by_names(head, is_all, settings, &rows.names),
            None => header::by_shape(head, is_all, settings)
                .or_else(|why| {
                    // Where the rows leave it open, the suffix may tell.
                    memchr::memmem::find(&path.to_ascii_lowercase(), b".tsv").ok_or(why)?;
                    let tabs = Decoding {
                        delimiter: Some(b'\t'),
                        ..settings.clone()
                    };
                    header::by_shape(head, is_all, &tabs)
                })
                .map_err(BadRow::of_file)?,
        };
        let Some(header) = header else {
            let why = "it has no header in its first MiB. Set skip_lines, or another format";
            return if is_all {
                Ok(None)
            } else {
                Err(BadRow::of_file(why))
            };
        };
        let refuse = |row: &HeadRow, why: String| BadRow {
            is_whole: false,
            ..BadRow::of_row(
                skipped + row.first_line,
                head[row.start..row.end].trim_ascii_end(),
                why,
            )
        };
        let invalid = utf8(&head[header.start..header.end]).err();
        let (rows, columns, widest) = match typed {
            Some(rows) => {
                let columns = decoder.columns_for(&rows, &header.fields, path).map_err(|why| {
                    let remedy = "If the file has no header or another delimiter, set header or delimiter";
                    refuse(&header, format!("{why}. {}", invalid.map_or(remedy.into(), |it| format!("Also, {it}"))))
                })?;
                (rows, columns, header.fields.len())
            }
            None => {
                let made =
                    invalid.map_or_else(|| text_rows(decoder, &header), |it| Err(it.to_string()));
                let rows = made.map_err(|why| refuse(&header, why))?;
                (
                    rows,
                    (0..header.width()).map(Some).collect(),
                    header.width(),
                )
            }
        };
        let first_name = header.fields.first().map_or("", |name| name);
        let needs_quotes = needs_quotes(first_name.as_bytes(), header.dialect.delimiter);
        let mut csv = Self {
            rows,
            dialect: header.dialect,
            columns,
            widths: (header.width(), widest),
            header: header.fields[..header.width()]
                .iter()
                .map(|it| loose(it))
                .collect(),
            first_letters: header
                .fields
                .iter()
                .fold(0, |bits, name| bits | letter_bit(name)),
            has_ended: false,
            is_spaced: header.is_spaced,
            is_quoted: head.get(header.start).copied() == header.dialect.quote && !needs_quotes,
            needs_quotes,
            spans: Vec::new(),
        };
        csv.judge_the_point(&head[header.end..], is_all);
        let titles = Vec::from_iter(rows_of(&head[..header.start], true, header.dialect));
        let header_line = skipped + header.first_line;
        for (place, title) in titles.iter().enumerate() {
            let line = head[title.start..title.end].trim_ascii_end();
            let is_name =
                |field: &&String| !field.trim().is_empty() && csv.header.contains(&loose(field));
            let names = title.fields.iter().filter(is_name).count();
            let kind = if names >= title.filled().min(2) && place + 1 < titles.len() {
                "the header of other rows"
            } else if title.filled() > 1 && matches!(csv.push(line), Ok(true)) {
                "a row"
            } else {
                continue;
            };
            let why = format!(
                "it could be {kind}, but stands above the header on line {header_line}. If it is a \
                 title, set skip_lines"
            );
            return Err(refuse(title, why));
        }
        // No schema's names vouch for this header, or the titles have fields of their own.
        if !titles.is_empty()
            && (settings.schema.is_none() || titles.iter().any(|it| it.filled() > 1))
        {
            decoder.warn_once(Topic::Titles, path, format_args!(
                "has its header on line {header_line}. The lines above that are passed over as titles."
            ));
        }
        let start = Start {
            bytes: header.end,
            lines: header.last_line,
        };
        Ok(Some((csv, start)))
    }

    /// Whether `1.234` has a fraction is unclear in a file that may have decimal commas.
    fn judge_the_point(&mut self, head: &[u8], is_all: bool) {
        let columns = self.rows.columns.iter().zip(&self.columns);
        let numeric: Vec<_> = columns
            .filter(|it| it.0.is_numeric())
            .filter_map(|it| *it.1)
            .collect();
        let rows = rows_of(head, is_all, self.dialect).take(if numeric.is_empty() {
            0
        } else {
            MOST_TITLES
        });
        let (mut has_point, mut has_comma) = (false, false);
        for row in rows.filter(|row| row.fields.len() >= self.widths.0) {
            for mark in numeric
                .iter()
                .filter_map(|&place| shown_mark(row.fields.get(place)?))
            {
                has_point |= mark == DecimalMark::Point;
                has_comma |= mark == DecimalMark::Comma;
            }
        }
        if has_comma || (self.dialect.delimiter == b';' && !has_point) {
            self.rows.spelling.doubt_the_point();
        }
    }

    #[inline]
    fn split(&mut self, bytes: &[u8], is_all: bool) -> Option<Split> {
        self.dialect
            .split(bytes, is_all, self.widths.1, &mut self.spans)
    }

    /// Files that were joined have their header at the start of each.
    #[inline]
    fn is_header(&self, row: &str) -> bool {
        let texts = || {
            self.spans
                .iter()
                .map(|span| &row[span.start..span.end])
                .zip(&self.header)
        };
        // With one column, a value may well be the same as its name.
        self.header.len() > 1
            && texts().all(|(text, name)| first_letter(text) == first_letter(name))
            && texts().all(|(text, name)| loose(text.trim_matches(['\u{feff}', '"'])) == *name)
    }

    /// Whether the row that was split last names the header's columns anew: in another order, with
    /// more of them or with fewer.
    #[inline]
    fn is_other_header(&self, row: &str) -> bool {
        let texts = || self.spans.iter().map(|span| &row[span.start..span.end]);
        let is_value = |text: &str| text.starts_with(|c: char| c.is_ascii_digit());
        if self.header.len() < 2 || texts().any(is_value) {
            return false;
        }
        let needed = self
            .header
            .len()
            .min(texts().filter(|it| !it.is_empty()).count())
            .max(2);
        let starts_alike = |text: &&str| self.first_letters & letter_bit(text) != 0;
        let alike = || texts().filter(|text| !text.is_empty()).filter(starts_alike);
        if alike().count() < needed {
            return false;
        }
        let names: HashSet<_> = alike()
            .map(|text| loose(text.trim_matches(['\u{feff}', '"'])))
            .collect();
        self.header
            .iter()
            .filter(|name| names.contains(*name))
            .count()
            >= needed
    }

    /// Whether the row that was split last has its first field in quotes, in a file that otherwise
    /// has those only where they are needed. That is how the encoder marks a row which only looks
    /// empty, or like a header.
    #[inline]
    fn is_marked(&self, row: &[u8]) -> bool {
        let is_sparing = |span: &Span| {
            !span.is_quoted || needs_quotes(&row[span.start..span.end], self.dialect.delimiter)
        };
        matches!(&self.spans[..], [first, rest @ ..]
            if first.is_quoted && !self.is_quoted && rest.iter().any(is_sparing))
    }

    /// Adds the row that was split last.
    #[inline]
    fn push_split(&mut self, bytes: &[u8]) -> Result<bool, Flaw> {
        let (least, most) = self.widths;
        // In a single column, a pair of quotes is a row with no text.
        let is_nothing = |span: &Span| span.is_blank(bytes) && !(span.is_quoted && least == 1);
        let is_marked = self.is_marked(bytes);
        if !is_marked && self.spans.iter().all(is_nothing) {
            return Ok(false);
        }
        let row = utf8(bytes)?;
        let extra = self.spans.get(most..).unwrap_or_default();
        let fits = self.spans.len() >= least && extra.iter().all(|span| span.is_blank(bytes));
        // The header itself has such quotes if its first name needs them.
        let is_marked = is_marked && !self.needs_quotes;
        if !is_marked && fits && self.is_header(row) {
            return Ok(false);
        } else if !is_marked && self.is_other_header(row) {
            self.has_ended = true;
            return Err(
                "it is a second header, with other columns than the first. Divide the file there"
                    .into(),
            );
        } else if !fits {
            let (count, of) = (
                self.spans.len(),
                if self.header.is_empty() {
                    "schema"
                } else {
                    "header"
                },
            );
            let plural = if count == 1 { "" } else { "s" };
            return Err(Flaw::new(format_args!(
                "it has {count} field{plural}, but the {of} has {least}"
            )));
        }
        if self.is_spaced && is_spaced(bytes, &self.spans) {
            for span in self.spans[1..]
                .iter_mut()
                .filter(|it| !it.is_quoted && it.start < it.end)
            {
                span.start += 1;
            }
        }
        let span_of = |place: usize| self.spans.get(self.columns[place]?).copied();
        let unescaped: Vec<_> = match self.spans.iter().any(Span::has_escapes) {
            true => (0..self.columns.len())
                .map(|place| Some(self.dialect.text(bytes, span_of(place)?)))
                .collect(),
            false => Vec::new(),
        };
        self.rows.push(|place| {
            let text = match unescaped.get(place) {
                Some(text) => text.as_deref(),
                None => span_of(place).map(|span| &row[span.start..span.end]),
            };
            Ok(text.map_or(Cell::Missing, Cell::Field))
        })?;
        Ok(true)
    }
}

/// It tells most rows from the header, for less than their loose forms would cost.
fn first_letter(text: &str) -> Option<u8> {
    let letter = text.bytes().find(u8::is_ascii_alphanumeric);
    letter.map(|letter| letter.to_ascii_lowercase())
}

/// A reader that is not told the delimiter looks for all the usual ones.
pub(crate) fn needs_quotes(text: &[u8], delimiter: u8) -> bool {
    let is_special = |byte: &u8| *byte == delimiter || b",;\t|\"\r\n".contains(byte);
    text.iter().any(is_special) || text.trim_ascii().len() < text.len()
}

pub(crate) fn letter_bit(text: &str) -> u128 {
    1 << first_letter(text).unwrap_or(0)
}

/// Rows with a column of text for each name in `header`.
fn text_rows(decoder: &Decoder, header: &HeadRow) -> Result<Rows, String> {
    let names = header.names()?;
    let time = decoder.settings.event_time.as_ref().map(|name| {
        let place = Names::new([name]).among(&names)[0].get()?;
        let lacking = || format!("there is no column {name:?} for the event time");
        Ok::<_, String>((place.ok_or_else(lacking)?, name))
    });
    let fields = names
        .iter()
        .map(|name| Field::new(name, DataType::Utf8, false));
    let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
    Rows::new(schema, time.transpose()?, decoder.spelling()).map_err(|flaw| flaw.to_string())
}

impl LineFormat for CsvRows {
    fn push(&mut self, line: &[u8]) -> Result<bool, Flaw> {
        match self.split(line, true) {
            Some(Split::Row(row, _)) if line[row.length..].trim_ascii().is_empty() => {
                self.push_split(&line[..row.text])
            }
            Some(Split::Malformed(why)) => Err(why.into()),
            _ => Err("it holds more than one row".into()),
        }
    }

    fn rows(&mut self) -> &mut Rows {
        &mut self.rows
    }
}
