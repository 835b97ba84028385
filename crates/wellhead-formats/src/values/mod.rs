//! Single values: how files spell them, and how they become those of a schema's types.

mod cell;
mod column;
mod convert;
mod numbers;
mod owned;
mod times;
mod usual;

use std::fmt::{self, Display};

pub(crate) use cell::DECIMAL_TEXT;
pub use cell::{Cell, decimal_field, decimal_text};
pub(crate) use column::Column;
#[cfg(any(feature = "avro", feature = "parquet"))]
pub(crate) use convert::within_calendar;
pub(crate) use convert::{Spelling, event_time, uuid_text};
pub(crate) use numbers::shown_mark;
pub use owned::Value;
pub(crate) use times::{Calendar, DAY, EPOCH};

/// Why a row is bad.
#[derive(Debug)]
pub(crate) struct Flaw(Box<(String, String)>);

impl Flaw {
    #[cold]
    pub(crate) fn new(why: impl Display) -> Self {
        Self(Box::new((String::new(), why.to_string())))
    }

    /// That `value` is not what it should be.
    #[cold]
    pub(crate) fn of(value: &str, why: impl Display) -> Self {
        Self::new(format_args!("{} {why}", shortened(value)))
    }

    /// The same flaw, seen from the row or the list that has it at `step`.
    #[cold]
    pub(crate) fn within(mut self, step: impl Display) -> Self {
        let path = &mut self.0.0;
        let dot = if path.is_empty() || path.starts_with('[') {
            ""
        } else {
            "."
        };
        *path = format!("{step}{dot}{path}");
        self
    }
}

impl From<&str> for Flaw {
    fn from(why: &str) -> Self {
        Self::new(why)
    }
}

impl Display for Flaw {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            (path, why) if path.is_empty() => out.write_str(why),
            (path, why) => write!(out, "field {path:?}: {why}"),
        }
    }
}

/// The start of `text`, in quotes.
pub(crate) fn shortened(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
