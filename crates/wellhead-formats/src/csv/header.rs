//! Finds the header of a CSV file, and with it the delimiter.

use std::collections::HashSet;

use super::fields::{Dialect, MOST_FIELDS, NO_DELIMITER, Span, Split, is_spaced};
use crate::Decoding;
use crate::lines::Line;
use crate::names::{Names, Slot};
use crate::values::shortened;

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// How many rows that are not empty may stand above a header.
pub(super) const MOST_TITLES: usize = 100;

/// A row near the start of a file.
#[derive(Clone, Debug)]
pub(super) struct HeadRow {
    pub(super) dialect: Dialect,
    /// Its fields, with any bytes that are not valid replaced.
    pub(super) fields: Vec<String>,
    pub(super) is_spaced: bool,
    /// Where it starts and ends.
    pub(super) start: usize,
    pub(super) end: usize,
    /// The numbers of its first line and its last, from 1.
    pub(super) first_line: u64,
    pub(super) last_line: u64,
}

impl HeadRow {
    /// How many of its fields hold anything.
    pub(super) fn filled(&self) -> usize {
        self.fields
            .iter()
            .filter(|it| !it.trim().is_empty())
            .count()
    }

    /// How many fields it has before the empty ones at its end.
    pub(super) fn width(&self) -> usize {
        self.fields
            .iter()
            .rposition(|it| !it.trim().is_empty())
            .map_or(0, |last| last + 1)
    }

    /// Its fields as the names of columns.
    pub(super) fn names(&self) -> Result<Vec<String>, String> {
        let named = self.fields[..self.width()]
            .iter()
            .zip(1..)
            .map(|(name, number)| match name.trim() {
                "" => format!("column_{number}"),
                name => name.to_owned(),
            });
        let (names, mut seen): (Vec<_>, _) = (named.collect(), HashSet::new());
        match names.iter().find(|name| !seen.insert(*name)) {
            Some(name) => Err(format!(
                "the header has the column {} twice",
                shortened(name)
            )),
            None => Ok(names),
        }
    }
}

/// The whole rows of `head` that are not empty. One that is malformed counts as a single field.
pub(super) fn rows_of(
    head: &[u8],
    is_all: bool,
    dialect: Dialect,
) -> impl Iterator<Item = HeadRow> {
    let (mut end, mut lines, mut spans) = (0, 0, Vec::<Span>::new());
    let rows = std::iter::from_fn(move || {
        let (start, rest) = (end, head.get(end..).filter(|rest| !rest.is_empty())?);
        let (line, count) = match dialect.split(rest, is_all, MOST_FIELDS, &mut spans) {
            Some(Split::Row(line, count)) => (line, count),
            _ => {
                spans.clear();
                (Line::first(rest, is_all)?, 1)
            }
        };
        let field = |span: &Span| dialect.text(rest, *span).into_owned();
        let fields = match spans.as_slice() {
            [] => vec![String::from_utf8_lossy(&rest[..line.text]).into_owned()],
            spans => spans.iter().map(field).collect(),
        };
        (end, lines) = (end + line.length, lines + count);
        Some(HeadRow {
            dialect,
            fields,
            is_spaced: is_spaced(rest, &spans)
                && rest[..line.text]
                    .windows(2)
                    .any(|it| it == [dialect.delimiter, b' ']),
            start,
            end,
            first_line: lines + 1 - count,
            last_line: lines,
        })
    });
    rows.filter(|row| row.filled() > 0)
}

fn dialects(settings: &Decoding) -> impl Iterator<Item = Dialect> {
    let delimiters = settings.delimiter.as_slice();
    let delimiters = if delimiters.is_empty() {
        &DELIMITERS
    } else {
        delimiters
    };
    delimiters.iter().map(|&delimiter| Dialect {
        delimiter,
        quote: settings.quote,
        escape: settings.escape,
    })
}

/// With one column there is no delimiter, unless the user has named one.
fn settled(mut header: HeadRow, settings: &Decoding) -> HeadRow {
    if header.fields.len() == 1 && settings.delimiter.is_none() {
        header.dialect.delimiter = NO_DELIMITER;
    }
    header
}

/// The first of the rows that have most of `names`, or `None` if the file is empty.
pub(super) fn by_names(
    head: &[u8],
    is_all: bool,
    settings: &Decoding,
    names: &Names,
) -> Option<HeadRow> {
    let mut best: Option<((usize, bool, usize), HeadRow)> = None;
    for dialect in dialects(settings) {
        for (place, row) in rows_of(head, is_all, dialect)
            .take(MOST_TITLES + 1)
            .enumerate()
        {
            let found = names
                .among(&row.fields)
                .into_iter()
                .filter(Slot::is_filled)
                .count();
            if found == names.len() && place == 0 {
                return Some(settled(row, settings));
            }
            // If none has any, the message shows the likeliest.
            let rank = (found, row.filled() > 1, usize::MAX - row.start);
            if best.as_ref().is_none_or(|best| rank > best.0) {
                best = Some((rank, row));
            }
        }
    }
    best.map(|best| settled(best.1, settings))
}

/// The header that the shape of the rows shows, or `None` if the file is empty.
pub(super) fn by_shape(
    head: &[u8],
    is_all: bool,
    settings: &Decoding,
) -> Result<Option<HeadRow>, String> {
    let mut found = Vec::new();
    for dialect in dialects(settings) {
        let rows: Vec<_> = rows_of(head, is_all, dialect)
            .take(MOST_TITLES + 1)
            .collect();
        found.extend(table_in(rows, head));
    }
    // A delimiter that the first row has goes before one that only later rows have.
    let rank =
        |(header, rows): &(HeadRow, usize)| (*rows, usize::MAX - header.start, header.width());
    found.sort_by_key(|table| std::cmp::Reverse(rank(table)));
    match found.as_slice() {
        [first, second, ..] if rank(first) == rank(second) => {
            let [one, other] = [first, second].map(|it| char::from(it.0.dialect.delimiter));
            Err(format!(
                "both {one:?} and {other:?} may separate its fields. Set delimiter, or give a schema"
            ))
        }
        [(header, _), ..] => Ok(Some(header.clone())),
        [] => {
            let first = dialects(settings).filter_map(|it| rows_of(head, is_all, it).next());
            let first = first.max_by_key(|row| (row.filled(), row.dialect.delimiter == b','));
            let Some(header) = first else { return Ok(None) };
            let mut widths = dialects(settings).map(|dialect| {
                let rows = rows_of(head, is_all, dialect).skip(1).take(MOST_TITLES);
                let (wide, all) = rows.fold((0, 0), |sum, row| {
                    (sum.0 + usize::from(row.filled() > 1), sum.1 + 1)
                });
                all > 0 && wide == all
            });
            if header.filled() == 1 && settings.delimiter.is_none() && widths.any(|is_wide| is_wide)
            {
                return Err("its first row has one field and the others have more, so it may be a \
                            title or the header of one column. Set skip_lines or delimiter, or give \
                            a schema".into());
            }
            Ok(Some(settled(header, settings)))
        }
    }
}

/// The header of a table of several columns, and how many of the `rows` are of that table.
fn table_in(rows: Vec<HeadRow>, head: &[u8]) -> Option<(HeadRow, usize)> {
    let fits = |header: &HeadRow, row: &HeadRow| {
        row.width() <= header.width() && header.width() <= row.fields.len()
    };
    let (place, members) = rows.iter().enumerate().find_map(|(place, header)| {
        let members = rows[place..].iter().filter(|row| fits(header, row)).count();
        let is_table = header.filled() > 1 && 2 * members > rows.len() - place;
        is_table.then_some((place, members))
    })?;
    let (header, titles) = (&rows[place], &rows[..place]);
    // Rows are passed over only on evidence that they are no data.
    let Some(last) = titles.last() else {
        return Some((header.clone(), members));
    };
    let is_set_apart = last.last_line + 1 < header.first_line
        || last.fields.len() == header.fields.len()
        || header.width() > 2
        || head[last.start..].starts_with(b"sep=")
        || head[last.start..].starts_with(b"#");
    let is_name = |field: &String| {
        !field
            .trim()
            .starts_with(|c: char| c.is_ascii_digit() || c == '-')
    };
    let are_titles = titles.iter().all(|title| title.filled() == 1)
        || (last.last_line + 1 < header.first_line
            && titles.iter().all(|it| it.filled() < header.filled()));
    (is_set_apart && are_titles && header.fields.iter().all(is_name))
        .then(|| (header.clone(), members))
}
