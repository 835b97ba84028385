//! Writes CSV that is read back as the same rows.

use std::collections::HashSet;
use std::sync::Arc;

use super::{Encoding, field_of};
use crate::DecimalMark;
use crate::csv::{letter_bit, needs_quotes};
use crate::names::loose;
use crate::print::{Floats, print_value};
use crate::values::{Cell, Flaw};

/// What makes a spreadsheet take a cell for a formula. East Asian ones take the wide forms too.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

pub(super) fn nested() -> Flaw {
    Flaw::new("CSV has no lists or nested rows. Write JSON lines or Parquet")
}

/// Appends a value that is not nested, with no quotes.
pub(super) fn print_plain(out: &mut Vec<u8>, cell: Cell<'_>) -> Result<(), Flaw> {
    match cell {
        Cell::Missing | Cell::Null => {}
        Cell::Text(text) | Cell::Field(text) | Cell::Json(text) => out.extend(text.bytes()),
        Cell::Bytes(bytes) if str::from_utf8(bytes).is_ok() => out.extend(bytes),
        Cell::Bytes(_) => {
            return Err("its bytes are not text in UTF-8. Write JSON lines or Parquet".into());
        }
        Cell::List(..) | Cell::Map(..) | Cell::Row(..) | Cell::Items(_) | Cell::Fields(_) => {
            return Err(nested());
        }
        _ => {
            let start = out.len();
            print_value(out, cell, Floats::Bare)?;
            if out[start] == b'"' {
                out.pop();
                out.remove(start);
            }
        }
    }
    Ok(())
}

pub(super) struct CsvLines {
    names: Arc<[String]>,
    delimiter: u8,
    has_decimal_comma: bool,
    escapes_formulas: bool,
    /// The loose forms of the names, and a bit for the first letter of each.
    header: (HashSet<String>, u128),
    text: Vec<u8>,
}

impl CsvLines {
    pub(super) fn new(settings: &Encoding, names: Arc<[String]>) -> Self {
        Self {
            delimiter: settings.read_as.delimiter.unwrap_or(b','),
            has_decimal_comma: settings.read_as.decimal == Some(DecimalMark::Comma),
            escapes_formulas: settings.escapes_formulas,
            header: (
                names.iter().map(|name| loose(name)).collect(),
                names.iter().fold(0, |bits, name| bits | letter_bit(name)),
            ),
            names,
            text: Vec::new(),
        }
    }

    pub(super) fn print_header(&mut self, out: &mut Vec<u8>) -> Result<(), Flaw> {
        let names = Arc::clone(&self.names);
        self.print(out, |place| Cell::Text(&names[place]), false)
    }

    /// A row that looks empty, or like a header, has its first field in quotes. That tells a reader
    /// not to pass over it.
    pub(super) fn print_row(&mut self, out: &mut Vec<u8>, row: Cell<'_>) -> Result<(), Flaw> {
        let names = Arc::clone(&self.names);
        let cell = |place: usize| field_of(row, &names[place], place);
        let texts = || {
            (0..names.len()).map(|place| match cell(place) {
                Cell::Missing | Cell::Null => Some(""),
                Cell::Text(text) => Some(text),
                Cell::Bytes(bytes) => str::from_utf8(bytes).ok(),
                _ => None,
            })
        };
        let (loose_names, letters) = &self.header;
        let alike = || texts().flatten().filter(|it| letters & letter_bit(it) != 0);
        let is_name = |text: &&str| loose_names.contains(&loose(text));
        let is_odd = texts().all(|text| text.is_some_and(|it| it.trim_ascii().is_empty()))
            || (alike().nth(1).is_some() && alike().filter(is_name).nth(1).is_some());
        self.print(out, cell, is_odd)
    }

    fn print<'a>(
        &mut self,
        out: &mut Vec<u8>,
        cell: impl Fn(usize) -> Cell<'a>,
        quotes_first: bool,
    ) -> Result<(), Flaw> {
        for (place, name) in self.names.iter().enumerate() {
            let (cell, text) = (cell(place), &mut self.text);
            text.clear();
            print_plain(text, cell).map_err(|flaw| flaw.within(name))?;
            match cell {
                Cell::Float(_) | Cell::Decimal(..) | Cell::Number(_) if self.has_decimal_comma => {
                    let point = text.iter_mut().find(|byte| **byte == b'.');
                    point.into_iter().for_each(|point| *point = b',');
                }
                Cell::Text(_) | Cell::Json(_) | Cell::Bytes(_)
                    if self.escapes_formulas && is_formula(text) =>
                {
                    text.insert(0, b'\'');
                }
                _ => {}
            }
            let is_quoted = (quotes_first && place == 0) || needs_quotes(text, self.delimiter);
            out.extend((place > 0).then_some(self.delimiter));
            if is_quoted {
                out.push(b'"');
                for &byte in text.iter() {
                    out.extend(std::iter::repeat_n(byte, 1 + usize::from(byte == b'"')));
                }
                out.push(b'"');
            } else {
                out.extend_from_slice(text);
            }
        }
        Ok(())
    }
}

fn is_formula(text: &[u8]) -> bool {
    let text = String::from_utf8_lossy(text);
    text.starts_with(['\t', '\r', '\n']) || text.trim_start().starts_with(FORMULA_STARTS)
}
