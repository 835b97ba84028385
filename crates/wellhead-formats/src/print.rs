//! Writes a value as JSON, in a form that is read back as the same value.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::SignedDuration;
use jiff::civil::DateTime;

use crate::values::{Cell, DAY, EPOCH, Flaw, decimal_text, uuid_text};

/// The wall-clock time `nanos` after the start of 1970, if the calendar has it.
pub fn civil_time(nanos: i128) -> Option<DateTime> {
    let seconds = i64::try_from(nanos.div_euclid(1_000_000_000)).ok()?;
    let since = SignedDuration::new(seconds, nanos.rem_euclid(1_000_000_000) as i32);
    EPOCH.checked_add(since).ok()
}

fn print_text(out: &mut Vec<u8>, text: &str) {
    // Writing to a vector cannot fail.
    let _ = serde_json::to_writer(out, text);
}

fn print_all<T>(
    out: &mut Vec<u8>,
    [open, close]: [u8; 2],
    all: impl Iterator<Item = T>,
    mut print: impl FnMut(&mut Vec<u8>, T) -> Result<(), Flaw>,
) -> Result<(), Flaw> {
    out.push(open);
    for (place, one) in all.enumerate() {
        if place > 0 {
            out.push(b',');
        }
        print(out, one)?;
    }
    out.push(close);
    Ok(())
}

/// Appends `cell` to `out`. Bytes are in base64, times in ISO 8601, and a float that is not finite
/// is text.
pub fn print_json(out: &mut Vec<u8>, cell: Cell<'_>) {
    // It fails only with bare floats.
    _ = print_value(out, cell, Floats::AsText);
}

/// How a float that is not finite is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Floats {
    /// For any parser of JSON. A type that has no form in JSON is then null.
    AsText,
    /// As Python, pyarrow and DuckDB read it back.
    Bare,
}

pub(crate) fn print_value(out: &mut Vec<u8>, cell: Cell<'_>, floats: Floats) -> Result<(), Flaw> {
    let print_field = |out: &mut Vec<u8>, name: &str, cell| {
        print_text(out, name);
        out.push(b':');
        print_value(out, cell, floats).map_err(|flaw| flaw.within(name))
    };
    let time = |nanos, form: fn(DateTime) -> String| {
        civil_time(nanos).map_or_else(|| format!("{nanos} ns"), form)
    };
    match cell {
        Cell::Unsupported(kind) if floats == Floats::Bare => {
            return Err(Flaw::new(format_args!("only Parquet takes {kind}")));
        }
        Cell::Missing | Cell::Null | Cell::Unsupported(_) => out.extend(b"null"),
        Cell::Bool(value) => _ = write!(out, "{value}"),
        Cell::Int(value) => _ = serde_json::to_writer(out, &value),
        Cell::Float(value) if value.is_finite() => _ = serde_json::to_writer(out, &value),
        Cell::Float(value) => match (value.to_string().replace("inf", "Infinity"), floats) {
            (text, Floats::AsText) => print_text(out, &text),
            (text, Floats::Bare) => out.extend(text.bytes()),
        },
        Cell::Decimal(digits, scale) => out.extend(decimal_text(digits, scale).bytes()),
        Cell::Number(text) => {
            // JSON allows no zero before another digit.
            let digits = text.trim_start_matches(['-', '0']);
            let zero = if digits.starts_with(|c: char| c.is_ascii_digit()) {
                ""
            } else {
                "0"
            };
            _ = write!(
                out,
                "{}{zero}{digits}",
                if text.starts_with('-') { "-" } else { "" }
            );
        }
        Cell::Json(text) => out.extend(text.bytes()),
        Cell::Text(text) | Cell::Field(text) => print_text(out, text),
        Cell::Bytes(bytes) => print_text(out, &STANDARD.encode(bytes)),
        Cell::Uuid(bytes) => print_text(out, &uuid_text(bytes)),
        Cell::Date(days) => print_text(
            out,
            &time(i128::from(days) * DAY, |it| it.date().to_string()),
        ),
        Cell::Time(nanos) => print_text(out, &time(nanos, |it| it.time().to_string())),
        Cell::Timestamp(nanos, true) => print_text(out, &time(nanos, |it| format!("{it}Z"))),
        Cell::Timestamp(nanos, false) => print_text(out, &time(nanos, |it| it.to_string())),
        Cell::Duration(nanos) => _ = write!(out, "\"PT{}S\"", nanos as f64 / 1e9),
        Cell::Interval(months, days, nanos) => {
            _ = write!(out, "\"P{months}M{days}DT{}S\"", nanos as f64 / 1e9)
        }
        Cell::List(items, field, start, end) => print_all(out, *b"[]", start..end, |out, row| {
            print_value(out, Cell::at(items, field, row), floats)
        })?,
        Cell::Items(items) => print_all(out, *b"[]", items.iter(), |out, item| {
            print_value(out, item.cell(), floats)
        })?,
        Cell::Map(entries, start, end) => print_all(out, *b"{}", start..end, |out, row| {
            let mut key = Vec::new();
            print_value(&mut key, Cell::in_row(entries, 0, row), floats)?;
            match key.starts_with(b"\"") {
                true => out.extend(key),
                false => print_text(out, &String::from_utf8_lossy(&key)),
            }
            out.push(b':');
            print_value(out, Cell::in_row(entries, 1, row), floats)
        })?,
        Cell::Row(columns, row) => print_all(out, *b"{}", 0..columns.num_columns(), |out, at| {
            print_field(
                out,
                columns.fields()[at].name(),
                Cell::in_row(columns, at, row),
            )
        })?,
        Cell::Fields(fields) => print_all(out, *b"{}", fields.iter(), |out, (name, value)| {
            print_field(out, name, value.cell())
        })?,
    }
    Ok(())
}
