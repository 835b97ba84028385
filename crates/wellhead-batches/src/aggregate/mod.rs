//! Aggregates batches by key and window, in two stages with a shuffle between them.
//!
//! A [`Reducer`] folds rows into groups, and hands those on as [`Partial`] results. Each of those has
//! the groups of many keys, because Beam spends more on an element than this does on a hundred rows.
//! After the shuffle, [`Merged`] folds the partial results of one window together.

mod groups;
mod reducer;
mod scalar;

use std::num::NonZero;

use serde::{Deserialize, Serialize};
use wellhead_core::Result;
use wellhead_core::watch::KeyHash;
use wellhead_formats::arrow_schema::{DataType, Schema};

use crate::refusal;
pub use groups::{Accumulator, Merged};
pub use reducer::{Partial, Reducer};
pub use scalar::Scalar;

/// What is computed of a field. Each leaves out nulls. The order is part of a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Function {
    Sum,
    Count,
    Min,
    Max,
    Mean,
}

impl Function {
    const ALL: [Self; 5] = [Self::Sum, Self::Count, Self::Min, Self::Max, Self::Mean];

    fn name(self) -> &'static str {
        ["sum", "count", "min", "max", "mean"][self as usize]
    }

    /// The function that users call `name`.
    pub fn named(name: &str) -> Result<Self> {
        (Self::ALL.into_iter().find(|it| it.name() == name)).ok_or_else(|| {
            let all = Self::ALL.map(Self::name);
            refusal(format_args!(
                "the function must be one of {all:?}, not {name:?}"
            ))
        })
    }
}

/// Windows of one size that start at even steps. All are microseconds.
#[derive(Clone, Copy, Debug)]
pub struct Windows {
    /// The length of each.
    pub size: NonZero<u64>,
    /// The time from the start of one to that of the next.
    pub period: NonZero<u64>,
    /// The start of any one.
    pub offset: i64,
}

impl Windows {
    /// The longest span round `micros` in which no window starts or ends. All the rows of such a
    /// *slice* are in the same windows, so each is folded only once.
    fn slice_of(self, micros: i64) -> std::ops::Range<i64> {
        let (period, time) = (i128::from(self.period.get()), i128::from(micros));
        let within = (time - i128::from(self.offset)).rem_euclid(period);
        let end_of_one = i128::from(self.size.get()) % period;
        let (start, end) = match within < end_of_one {
            true => (0, end_of_one),
            false => (end_of_one, period),
        };
        let at = |place: i128| (time - within + place).clamp(i64::MIN.into(), i64::MAX.into());
        at(start) as i64..at(end) as i64
    }
}

/// What to compute.
#[derive(Clone, Debug)]
pub struct Aggregation {
    /// The fields to group by.
    pub keys: Vec<String>,
    /// The field and the function of each result. With no field, rows are counted.
    pub results: Vec<(Option<String>, Function)>,
    /// `None` for the global window.
    pub windows: Option<Windows>,
    /// Among how many partial results the keys of a slice are divided. With `None` each has its own.
    pub shards: Option<NonZero<u16>>,
}

/// The places of an aggregation's fields among the columns of a batch.
struct Places {
    keys: Vec<usize>,
    results: Vec<Option<usize>>,
}

impl Aggregation {
    /// Fails unless batches of `schema` have its fields, each of a type that fits.
    pub fn check(&self, schema: &Schema) -> Result<()> {
        self.places_in(schema).map(drop)
    }

    fn places_in(&self, schema: &Schema) -> Result<Places> {
        let keys = self.keys.iter().map(|name| find(schema, name, None));
        let results = self.results.iter().map(|(name, function)| {
            (name
                .as_ref()
                .map(|name| find(schema, name, Some(*function))))
            .transpose()
        });
        Ok(Places {
            keys: keys.collect::<Result<_>>()?,
            results: results.collect::<Result<_>>()?,
        })
    }

    /// Equal for aggregations whose partial results can be merged. It is stored.
    fn id(&self) -> Result<u64> {
        let described = postcard::to_stdvec(&(&self.keys, &self.results, self.shards));
        Ok(KeyHash::Murmur3.of(&described.map_err(refusal)?) as u64)
    }
}

/// The place of the column that is given to `function`, or with none, that is a key.
fn find(schema: &Schema, name: &str, function: Option<Function>) -> Result<usize> {
    let fields = schema.fields().iter().enumerate();
    let (place, field) = match Vec::from_iter(fields.filter(|it| it.1.name() == name))[..] {
        [only] => only,
        [] => {
            let names = Vec::from_iter(schema.fields().iter().map(|it| it.name()).take(50));
            return Err(refusal(format_args!(
                "Aggregate needs the field {name:?}, but the batch has only {names:?}"
            )));
        }
        _ => {
            return Err(refusal(format_args!(
                "a batch has the field {name:?} twice"
            )));
        }
    };
    let kind = match field.data_type() {
        DataType::Dictionary(_, values) => values,
        plain => plain,
    };
    let is_number = kind.is_numeric() || matches!(kind, DataType::Null | DataType::Boolean);
    let is_time = kind.is_temporal() && !matches!(kind, DataType::Interval(_));
    let (fits, needed) = match function {
        Some(Function::Count) => (true, ""),
        Some(Function::Sum | Function::Mean) if kind.is_string() => (
            false,
            "numbers. Give the read a schema that makes this field one",
        ),
        Some(Function::Sum | Function::Mean) => (is_number, "numbers"),
        _ => (
            is_number || is_time || kind.is_string() || kind.is_binary(),
            "numbers, text, bytes, dates or times",
        ),
    };
    match fits {
        true => Ok(place),
        false => Err(refusal(format_args!(
            "the field {name:?} has the type {kind}, but {} needs {needed}",
            function.map_or("a key", Function::name)
        ))),
    }
}
