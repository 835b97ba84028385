//! The values that keys and results have, and how they are added and compared.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::num::NonZero;

use serde::{Deserialize, Serialize};
use wellhead_formats::Cell;
use wellhead_formats::arrow_array::Array;
use wellhead_formats::arrow_array::cast::AsArray;
use wellhead_formats::arrow_array::types::{Float64Type, Int64Type};
use wellhead_formats::arrow_schema::Field;

/// Why a value cannot be folded.
pub(super) type Unfit = &'static str;

const TOO_LARGE: Unfit = "has a value or a sum of more than 38 digits";
/// Those of a decimal that has no scale of its own, in a batch and in a file.
const PLACES: i8 = 18;
const MIXED: Unfit = "has another type in one batch than in another";

/// A value, whatever the width or the layout of its column. It is part of a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the variants are those of `Cell`")]
pub enum Scalar<'a> {
    #[default]
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    Decimal(i128, i8),
    Text(#[serde(borrow)] Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    Uuid([u8; 16]),
    Date(i64),
    Time(i128),
    Timestamp(i128, bool),
    Duration(i128),
}

/// The same decimal, with no zeros at the end of its fraction.
fn shortest(mut digits: i128, mut scale: i8) -> (i128, i8) {
    while scale > 0 && digits % 10 == 0 {
        (digits, scale) = (digits / 10, scale - 1);
    }
    (digits, scale)
}

fn fits(digits: i128) -> bool {
    digits.unsigned_abs() < 10u128.pow(38)
}

fn digits_at((digits, scale): (i128, i8), finer: i8) -> Option<i128> {
    digits.checked_mul(10i128.checked_pow(finer.abs_diff(scale).into())?)
}

fn exact_sum(one: (i128, i8), other: (i128, i8)) -> Option<Scalar<'static>> {
    let finer = one.1.max(other.1);
    let sum = digits_at(one, finer)?.checked_add(digits_at(other, finer)?)?;
    fits(sum).then_some(Scalar::Decimal(sum, finer))
}

fn shortest_cell(digits: i128, scale: i8) -> Cell<'static> {
    let (digits, scale) = shortest(digits, scale);
    Cell::Decimal(digits.into(), scale)
}

fn whole_micros(nanos: i128) -> i128 {
    nanos - nanos.rem_euclid(1000)
}

/// Calls `take` with the number and the value of each row. The commonest types have loops of their own.
#[inline]
pub(super) fn each<'a>(
    column: &'a dyn Array,
    field: &'a Field,
    mut take: impl FnMut(usize, Scalar<'a>) -> Result<(), Unfit>,
) -> Result<(), Unfit> {
    let mut take = |(row, value): (usize, Option<Scalar<'a>>)| take(row, value.unwrap_or_default());
    if let Some(ints) = column.as_primitive_opt::<Int64Type>() {
        let values = ints.iter().map(|it| Some(Scalar::Int(it?.into())));
        values.enumerate().try_for_each(take)
    } else if let Some(floats) = column.as_primitive_opt::<Float64Type>() {
        let values = floats.iter().map(|it| it.map(Scalar::Float));
        values.enumerate().try_for_each(take)
    } else if let Some(texts) = column.as_string_opt::<i32>() {
        let values = texts.iter().map(|it| Some(Scalar::Text(it?.into())));
        values.enumerate().try_for_each(take)
    } else {
        (0..column.len())
            .try_for_each(|row| take((row, Some(Scalar::of(Cell::at(column, field, row))?))))
    }
}

impl<'a> Scalar<'a> {
    fn of(cell: Cell<'a>) -> Result<Self, Unfit> {
        Ok(match cell {
            Cell::Null => Self::Null,
            Cell::Bool(value) => Self::Bool(value),
            Cell::Int(value) => Self::Int(value),
            Cell::Float(value) => Self::Float(value),
            Cell::Decimal(mut digits, mut scale) => {
                // A column with many places may fill the 38 digits with zeros.
                while scale > 0
                    && !digits.to_i128().is_some_and(fits)
                    && digits.wrapping_rem(10.into()) == 0.into()
                {
                    (digits, scale) = (digits.wrapping_div(10.into()), scale - 1);
                }
                Self::Decimal(digits.to_i128().ok_or(TOO_LARGE)?, scale)
            }
            Cell::Text(text) => Self::Text(text.into()),
            Cell::Bytes(bytes) => Self::Bytes(bytes.into()),
            Cell::Uuid(bytes) => Self::Uuid(bytes.try_into().map_err(|_| MIXED)?),
            Cell::Date(days) => Self::Date(days),
            Cell::Time(nanos) => Self::Time(nanos),
            Cell::Timestamp(nanos, is_utc) => Self::Timestamp(nanos, is_utc),
            Cell::Duration(nanos) => Self::Duration(nanos),
            _ => return Err("has a type that cannot be aggregated"),
        })
    }

    /// The same value, as the formats have it.
    pub fn cell(&self) -> Cell<'_> {
        match *self {
            Self::Null => Cell::Null,
            Self::Bool(value) => Cell::Bool(value),
            Self::Int(value) => Cell::Int(value),
            Self::Float(value) => Cell::Float(value),
            Self::Decimal(digits, scale) => Cell::Decimal(digits.into(), scale),
            Self::Text(ref text) => Cell::Text(text),
            Self::Bytes(ref bytes) => Cell::Bytes(bytes),
            Self::Uuid(ref bytes) => Cell::Uuid(bytes),
            Self::Date(days) => Cell::Date(days),
            Self::Time(nanos) => Cell::Time(nanos),
            Self::Timestamp(nanos, is_utc) => Cell::Timestamp(nanos, is_utc),
            Self::Duration(nanos) => Cell::Duration(nanos),
        }
    }

    pub(super) fn into_owned(self) -> Scalar<'static> {
        match self {
            Self::Null => Scalar::Null,
            Self::Bool(value) => Scalar::Bool(value),
            Self::Int(value) => Scalar::Int(value),
            Self::Float(value) => Scalar::Float(value),
            Self::Decimal(digits, scale) => Scalar::Decimal(digits, scale),
            Self::Text(text) => Scalar::Text(text.into_owned().into()),
            Self::Bytes(bytes) => Scalar::Bytes(bytes.into_owned().into()),
            Self::Uuid(bytes) => Scalar::Uuid(bytes),
            Self::Date(days) => Scalar::Date(days),
            Self::Time(nanos) => Scalar::Time(nanos),
            Self::Timestamp(nanos, is_utc) => Scalar::Timestamp(nanos, is_utc),
            Self::Duration(nanos) => Scalar::Duration(nanos),
        }
    }

    /// What it holds on the heap, in bytes.
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            _ => 0,
        }
    }

    /// The one form that all equal values have as a key.
    #[inline]
    pub(super) fn into_key(self) -> Self {
        match self {
            Self::Float(value) if value.is_nan() => Self::Float(f64::NAN),
            // The sum is never negative zero.
            Self::Float(value) => Self::Float(value + 0.0),
            Self::Decimal(digits, scale) => {
                let (digits, scale) = shortest(digits, scale);
                Self::Decimal(digits, scale)
            }
            // Python's times have no nanoseconds, so results would show one key twice.
            Self::Time(nanos) => Self::Time(whole_micros(nanos)),
            Self::Timestamp(nanos, is_utc) => Self::Timestamp(whole_micros(nanos), is_utc),
            Self::Duration(nanos) => Self::Duration(whole_micros(nanos)),
            other => other,
        }
    }

    /// As a result. A decimal that has as many places as one with no scale of its own loses the
    /// zeros at its end.
    pub fn as_result(&self) -> Cell<'_> {
        match *self {
            Self::Decimal(digits, scale @ PLACES..) => shortest_cell(digits, scale),
            _ => self.cell(),
        }
    }

    /// The mean of `count` decimals that have this sum. It is rounded half to even, at [`PLACES`] or
    /// at their own scale, and has at most 38 digits.
    pub fn decimal_mean(&self, count: NonZero<u64>) -> Option<Cell<'static>> {
        let (&Self::Decimal(sum, scale), count) = (self, i128::from(count.get())) else {
            return None;
        };
        let size = sum.saturating_abs();
        let (whole, rest) = (size / count, size % count);
        let room = 37u32.saturating_sub(whole.checked_ilog10().unwrap_or(0));
        let more = room.min(
            PLACES
                .saturating_sub(scale)
                .clamp(0, PLACES)
                .unsigned_abs()
                .into(),
        );
        let (factor, scale) = (10i128.pow(more), scale + more as i8);
        let (digits, rest) = (
            whole * factor + rest * factor / count,
            rest * factor % count,
        );
        let is_up = 2 * rest > count || 2 * rest == count && digits % 2 == 1;
        Some(shortest_cell(
            (digits + i128::from(is_up)) * sum.signum(),
            scale,
        ))
    }

    fn as_float(&self) -> Option<f64> {
        match *self {
            Self::Float(value) => Some(value),
            Self::Int(value) => Some(value as f64),
            _ => None,
        }
    }

    /// The digits and the scale of an exact number.
    fn exact(&self) -> Result<(i128, i8), Unfit> {
        match *self {
            Self::Int(value) => Ok((value, 0)),
            Self::Decimal(digits, scale) => Ok((digits, scale)),
            _ => Err(MIXED),
        }
    }

    /// Adds `other`, which is not null. `true` counts as 1.
    #[inline]
    pub(super) fn add(&mut self, other: &Scalar<'_>) -> Result<(), Unfit> {
        match (&mut *self, other) {
            (Self::Float(sum), Scalar::Float(value)) => *sum += value,
            (Self::Int(sum), Scalar::Int(value)) => {
                *sum = sum.checked_add(*value).ok_or(TOO_LARGE)?;
            }
            _ => *self = self.rarer_sum(other)?,
        }
        Ok(())
    }

    fn rarer_sum(&self, other: &Scalar<'_>) -> Result<Self, Unfit> {
        Ok(match (self, other) {
            (_, &Scalar::Bool(value)) => {
                let mut sum = self.clone();
                return sum.add(&Scalar::Int(value.into())).map(|()| sum);
            }
            (Self::Null, _) => other.clone().into_owned(),
            _ => match self.as_float().zip(other.as_float()) {
                Some((one, other)) => Self::Float(one + other),
                None => {
                    let (one, other) = (self.exact()?, other.exact()?);
                    // The zeros at their ends are dropped only if there is no room for them.
                    let shorter = || exact_sum(shortest(one.0, one.1), shortest(other.0, other.1));
                    exact_sum(one, other).or_else(shorter).ok_or(TOO_LARGE)?
                }
            },
        })
    }

    /// Neither is null. NaN is greater than any other number, as in SQL.
    #[inline]
    pub(super) fn compare(&self, other: &Scalar<'_>) -> Result<Ordering, Unfit> {
        Ok(match (self, other) {
            (Self::Int(one), Scalar::Int(other))
            | (Self::Time(one), Scalar::Time(other))
            | (Self::Duration(one), Scalar::Duration(other))
            | (Self::Timestamp(one, true), Scalar::Timestamp(other, true))
            | (Self::Timestamp(one, false), Scalar::Timestamp(other, false)) => one.cmp(other),
            (Self::Bool(one), Scalar::Bool(other)) => one.cmp(other),
            (Self::Text(one), Scalar::Text(other)) => one.as_ref().cmp(other.as_ref()),
            (Self::Bytes(one), Scalar::Bytes(other)) => one.as_ref().cmp(other.as_ref()),
            (Self::Uuid(one), Scalar::Uuid(other)) => one.cmp(other),
            (Self::Date(one), Scalar::Date(other)) => one.cmp(other),
            _ => match self.as_float().zip(other.as_float()) {
                Some((one, other)) => {
                    (one.partial_cmp(&other)).unwrap_or_else(|| one.is_nan().cmp(&other.is_nan()))
                }
                None => {
                    let (one, other) = (self.exact()?, other.exact()?);
                    // Digits that overflow at the finer scale are further from zero than the other's.
                    let digits = |it: (i128, i8)| {
                        digits_at(it, one.1.max(other.1)).unwrap_or(it.0.signum() * i128::MAX)
                    };
                    digits(one).cmp(&digits(other))
                }
            },
        })
    }
}
