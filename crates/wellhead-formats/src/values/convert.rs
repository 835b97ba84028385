//! What a single value is as each type of a schema. A conversion that would lose anything fails,
//! but for a float's last digits and the fractions of a timestamp's unit.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use wellhead_core::Timestamp;

use super::cell::decimal_text;
use super::numbers::{self, Marks};
use super::times::{DAY, DAYS, nanos_of};
use super::{Calendar, Cell, Flaw};
use crate::{DecimalMark, json};

/// What stands for null in CSV, where the field is not text.
const NULLS: [&str; 8] = ["null", "none", "na", "n/a", "#n/a", "\\n", "nat", "-"];
const BY_PROGRAMS: Marks = Marks::Named(DecimalMark::Point);

/// How one file spells its values.
#[derive(Clone, Debug)]
pub(crate) struct Spelling {
    marks: Marks,
    pub(super) calendar: Calendar,
}

impl Spelling {
    pub(crate) fn new(decimal: Option<DecimalMark>, calendar: Calendar) -> Self {
        let marks = decimal.map_or(Marks::PointIsPlain, Marks::Named);
        Self { marks, calendar }
    }

    /// Whether `1.234` has a fraction.
    #[inline]
    pub(super) fn has_point(&self) -> bool {
        matches!(self.marks, Marks::PointIsPlain | BY_PROGRAMS)
    }

    /// For a file that may come from where a point groups thousands.
    pub(crate) fn doubt_the_point(&mut self) {
        if self.marks == Marks::PointIsPlain {
            self.marks = Marks::Unknown;
        }
    }
}

/// Whether `text` stands for null in a field that is not text.
#[inline]
pub(super) fn is_blank(text: &str, is_float: bool) -> bool {
    if text.as_bytes().first().is_some_and(u8::is_ascii_digit) {
        return false;
    }
    let is = |word: &&str| text.trim().eq_ignore_ascii_case(word);
    is(&"") || NULLS.iter().any(is) || (!is_float && is(&"nan"))
}

#[cold]
pub(super) fn mismatch(cell: Cell<'_>, wanted: &str) -> Flaw {
    match cell {
        Cell::Text(text) | Cell::Field(text) => Flaw::of(text, format_args!("is not {wanted}")),
        _ => Flaw::new(format_args!("it is {}, and not {wanted}", cell.kind())),
    }
}

pub(super) fn boolean(cell: Cell<'_>) -> Result<bool, Flaw> {
    let among = |text: &str, words: [&str; 6]| {
        words
            .iter()
            .any(|word| text.trim().eq_ignore_ascii_case(word))
    };
    match cell {
        Cell::Bool(value) => Ok(value),
        Cell::Int(value @ 0..=1) => Ok(value == 1),
        Cell::Text(text) | Cell::Field(text) | Cell::Number(text) => match text {
            _ if among(text, ["true", "1", "yes", "t", "y", "on"]) => Ok(true),
            _ if among(text, ["false", "0", "no", "f", "n", "off"]) => Ok(false),
            _ => Err(Flaw::of(text, "is neither true nor false")),
        },
        _ => Err(mismatch(cell, "true or false")),
    }
}

/// A finite number, as programs write it.
pub(super) fn decimal<'a>(cell: Cell<'a>, spelling: &Spelling) -> Result<Cow<'a, str>, Flaw> {
    match cell {
        Cell::Number(text) => numbers::plain(text, BY_PROGRAMS),
        Cell::Text(text) | Cell::Field(text) => numbers::plain(text, spelling.marks),
        Cell::Int(value) => Ok(value.to_string().into()),
        Cell::Float(value) if value.is_finite() => Ok(value.to_string().into()),
        Cell::Float(value) => Err(Flaw::new(format_args!("{value} is not a finite number"))),
        Cell::Decimal(digits, scale) => Ok(decimal_text(digits, scale).into()),
        _ => Err(mismatch(cell, "a number")),
    }
}

pub(super) fn fixed_point(
    cell: Cell<'_>,
    (precision, scale): (u8, i8),
    spelling: &Spelling,
) -> Result<i128, Flaw> {
    let plain = decimal(cell, spelling)?;
    match numbers::scaled(&plain, scale.into()) {
        Some((value, true)) if value.unsigned_abs() < 10u128.pow(precision.into()) => Ok(value),
        _ => Err(Flaw::of(
            &plain,
            format_args!("does not fit {precision} digits with {scale} after the point"),
        )),
    }
}

#[inline]
pub(super) fn integer(cell: Cell<'_>, spelling: &Spelling) -> Result<i128, Flaw> {
    match cell {
        Cell::Int(value) => Ok(value),
        Cell::Number(text) => numbers::integer(text, BY_PROGRAMS),
        Cell::Text(text) | Cell::Field(text) => numbers::integer(text, spelling.marks),
        _ => numbers::integer(&decimal(cell, spelling)?, BY_PROGRAMS),
    }
}

#[inline]
pub(super) fn float(cell: Cell<'_>, spelling: &Spelling) -> Result<f64, Flaw> {
    match cell {
        Cell::Float(value) => Ok(value),
        Cell::Int(value) => Ok(value as f64),
        Cell::Number(text) => numbers::float(text, BY_PROGRAMS),
        Cell::Text(text) | Cell::Field(text) => numbers::float(text, spelling.marks),
        _ => numbers::float(&decimal(cell, spelling)?, BY_PROGRAMS),
    }
}

#[inline]
pub(super) fn text<'a>(cell: Cell<'a>) -> Result<Cow<'a, str>, Flaw> {
    match cell {
        Cell::Text(text) | Cell::Field(text) | Cell::Number(text) => Ok(text.into()),
        // Older writers of Parquet do not mark their text as such.
        Cell::Bytes(bytes) => (str::from_utf8(bytes).map(Cow::Borrowed))
            .map_err(|_| Flaw::new("its bytes are not text in UTF-8")),
        Cell::Int(value) => Ok(value.to_string().into()),
        Cell::Decimal(digits, scale) => Ok(decimal_text(digits, scale).into()),
        Cell::Uuid(bytes) => Ok(uuid_text(bytes).into()),
        _ => Err(mismatch(cell, "text")),
    }
}

/// There are 16 `bytes`.
pub(crate) fn uuid_text(bytes: &[u8]) -> String {
    let hex = |part: &[u8]| part.iter().map(|byte| format!("{byte:02x}")).collect();
    let parts: [String; 5] = [0..4, 4..6, 6..8, 8..10, 10..16].map(|at| hex(&bytes[at]));
    parts.join("-")
}

pub(super) fn bytes(cell: Cell<'_>, is_json: bool) -> Result<Cow<'_, [u8]>, Flaw> {
    match cell {
        Cell::Bytes(bytes) | Cell::Uuid(bytes) => Ok(bytes.into()),
        Cell::Text(text) if is_json => (STANDARD_PAD_INDIFFERENT.decode(text).map(Cow::Owned))
            .map_err(|_| Flaw::of(text, "is not base64, in which JSON holds bytes")),
        Cell::Text(text) | Cell::Field(text) => Ok(text.as_bytes().into()),
        _ => Err(mismatch(cell, "bytes")),
    }
}

/// Fails unless Python and SQL have a date for these nanoseconds since 1970.
#[inline]
pub(crate) fn within_calendar(nanos: i128) -> Result<i128, Flaw> {
    match (DAYS.start() * DAY..(DAYS.end() + 1) * DAY).contains(&nanos) {
        true => Ok(nanos),
        false => Err(Flaw::new("it lies outside the years 1 to 9999")),
    }
}

/// Days since 1970.
pub(super) fn date(cell: Cell<'_>, spelling: &Spelling) -> Result<i64, Flaw> {
    let nanos = match cell {
        Cell::Date(days) => i128::from(days) * DAY,
        Cell::Timestamp(nanos, _) => nanos,
        Cell::Text(text) | Cell::Field(text) | Cell::Number(text) => {
            let why = "is a number, and not a date. If it is a spreadsheet's count of days, save \
                       the column as dates";
            let written = spelling.calendar.read(text.trim())?;
            nanos_of(written.ok_or_else(|| Flaw::of(text, why))?.0)
        }
        _ => return Err(mismatch(cell, "a date")),
    };
    match within_calendar(nanos)? % DAY {
        0 => Ok((nanos / DAY) as i64),
        _ => Err(Flaw::new(
            "it has a time of day, which a date would lose. Use a timestamp",
        )),
    }
}

/// Nanoseconds since 1970.
pub(super) fn timestamp(cell: Cell<'_>, spelling: &Spelling) -> Result<i128, Flaw> {
    let calendar = &spelling.calendar;
    within_calendar(match cell {
        Cell::Timestamp(nanos, _) => nanos,
        Cell::Date(days) => i128::from(days) * DAY,
        Cell::Text(text) | Cell::Field(text) => match calendar.read(text.trim())? {
            Some(written) => calendar.instant(written)?,
            None => calendar.since_epoch(text.trim(), matches!(cell, Cell::Field(_)))?,
        },
        Cell::Int(_) | Cell::Float(_) | Cell::Decimal(..) | Cell::Number(_) => {
            calendar.since_epoch(&decimal(cell, spelling)?, false)?
        }
        _ => return Err(mismatch(cell, "a time")),
    })
}

pub(crate) fn event_time(cell: Cell<'_>, spelling: &Spelling) -> Result<Timestamp, Flaw> {
    json::with_scalar(cell, |cell| match cell {
        Cell::Missing | Cell::Null | Cell::Field("") => {
            Err(Flaw::new("it has no value, but is the row's event time"))
        }
        _ => Ok(Timestamp::from_micros(
            timestamp(cell, spelling)?.div_euclid(1000) as i64,
        )),
    })
}
