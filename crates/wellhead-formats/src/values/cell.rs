//! One value, from whichever format.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrowPrimitiveType, StructArray, downcast_dictionary_array};
use arrow_buffer::{ArrowNativeType, i256};
use arrow_schema::extension::EXTENSION_TYPE_NAME_KEY;
use arrow_schema::{DataType, Field, IntervalUnit, TimeUnit};

use super::Value;

/// The extension type of a column of text that holds decimals, each with its own scale.
pub(crate) const DECIMAL_TEXT: &str = "wellhead.decimal";

/// A field for decimals of any precision and scale.
pub fn decimal_field(name: &str, is_optional: bool) -> Field {
    let kind = [(EXTENSION_TYPE_NAME_KEY.to_owned(), DECIMAL_TEXT.to_owned())];
    Field::new(name, DataType::Utf8, is_optional).with_metadata(HashMap::from(kind))
}

/// A value that borrows from a line or from an array.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "most variants are named for their types")]
pub enum Cell<'a> {
    /// The row has no such field.
    Missing,
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    /// The digits, and how many of them are the fraction.
    Decimal(i256, i8),
    /// A number as programs write it.
    Number(&'a str),
    Text(&'a str),
    /// A field of CSV, where nothing but empty text stands for null.
    Field(&'a str),
    /// The text of a valid JSON value.
    Json(&'a str),
    Bytes(&'a [u8]),
    Uuid(&'a [u8]),
    /// Days since 1970.
    Date(i64),
    /// Nanoseconds since midnight.
    Time(i128),
    /// Nanoseconds since 1970, and whether that is in UTC rather than in no stated zone.
    Timestamp(i128, bool),
    /// Nanoseconds.
    Duration(i128),
    /// Months, days and nanoseconds.
    Interval(i32, i32, i64),
    /// The items, their field, and where those of this list start and end.
    List(&'a dyn Array, &'a Field, usize, usize),
    /// The keys and values, and where those of this map start and end.
    Map(&'a StructArray, usize, usize),
    Row(&'a StructArray, usize),
    /// A list that a program has made.
    Items(&'a [Value]),
    /// A row or a map that a program has made.
    Fields(&'a [(Arc<str>, Value)]),
    Unsupported(&'a DataType),
}

pub(crate) fn nanos_in(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// A decimal as programs write it, with all the digits of its scale.
pub fn decimal_text(digits: i256, scale: i8) -> String {
    let Ok(scale @ 1..) = usize::try_from(scale) else {
        return format!("{digits}{}", "0".repeat(scale.unsigned_abs().into()));
    };
    let (sign, digits) = (
        if digits.is_negative() { "-" } else { "" },
        digits.to_string(),
    );
    let padded = format!("{:0>1$}", digits.trim_start_matches('-'), scale + 1);
    let (whole, fraction) = padded.split_at(padded.len() - scale);
    format!("{sign}{whole}.{fraction}")
}

#[inline]
fn value<T: ArrowPrimitiveType>(array: &dyn Array, row: usize) -> T::Native {
    array.as_primitive::<T>().value(row)
}

impl<'a> Cell<'a> {
    /// The value in `row` of a column.
    #[inline]
    pub fn at(array: &'a dyn Array, field: &'a Field, row: usize) -> Self {
        let cell = Self::stored(array, row);
        if field.metadata().is_empty() {
            return cell;
        }
        match (cell, field.extension_type_name()) {
            (Self::Text(text), Some(DECIMAL_TEXT)) => Self::Number(text),
            (Self::Text(text), Some(crate::json::CHECKED_JSON)) => Self::Json(text),
            (Self::Bytes(bytes), Some("arrow.uuid")) if bytes.len() == 16 => Self::Uuid(bytes),
            _ => cell,
        }
    }

    /// The value in `row` of the column at `place`.
    #[inline]
    pub fn in_row(columns: &'a StructArray, place: usize, row: usize) -> Self {
        Self::at(
            columns.column(place).as_ref(),
            &columns.fields()[place],
            row,
        )
    }

    /// A whole row. One that [is bare](crate::Decoding::is_bare) is the value of its one column.
    #[inline]
    pub fn of_row(columns: &'a StructArray, row: usize, is_bare: bool) -> Self {
        match is_bare {
            true => Self::in_row(columns, 0, row),
            false => Self::Row(columns, row),
        }
    }

    fn stored(array: &'a dyn Array, row: usize) -> Self {
        use TimeUnit::{Microsecond, Millisecond, Nanosecond, Second};
        if array.is_null(row) {
            return Self::Null;
        }
        let ends = |offsets: &[i32]| (offsets[row].as_usize(), offsets[row + 1].as_usize());
        match array.data_type() {
            DataType::Null => Self::Null,
            DataType::Boolean => Self::Bool(array.as_boolean().value(row)),
            DataType::Int8 => Self::Int(value::<Int8Type>(array, row).into()),
            DataType::Int16 => Self::Int(value::<Int16Type>(array, row).into()),
            DataType::Int32 => Self::Int(value::<Int32Type>(array, row).into()),
            DataType::Int64 => Self::Int(value::<Int64Type>(array, row).into()),
            DataType::UInt8 => Self::Int(value::<UInt8Type>(array, row).into()),
            DataType::UInt16 => Self::Int(value::<UInt16Type>(array, row).into()),
            DataType::UInt32 => Self::Int(value::<UInt32Type>(array, row).into()),
            DataType::UInt64 => Self::Int(value::<UInt64Type>(array, row).into()),
            DataType::Float16 => Self::Float(value::<Float16Type>(array, row).into()),
            DataType::Float32 => Self::Float(value::<Float32Type>(array, row).into()),
            DataType::Float64 => Self::Float(value::<Float64Type>(array, row)),
            &DataType::Decimal32(_, scale) => {
                Self::Decimal(value::<Decimal32Type>(array, row).into(), scale)
            }
            &DataType::Decimal64(_, scale) => {
                Self::Decimal(value::<Decimal64Type>(array, row).into(), scale)
            }
            &DataType::Decimal128(_, scale) => {
                Self::Decimal(i256::from_i128(value::<Decimal128Type>(array, row)), scale)
            }
            &DataType::Decimal256(_, scale) => {
                Self::Decimal(value::<Decimal256Type>(array, row), scale)
            }
            DataType::Utf8 => Self::Text(array.as_string::<i32>().value(row)),
            DataType::LargeUtf8 => Self::Text(array.as_string::<i64>().value(row)),
            DataType::Utf8View => Self::Text(array.as_string_view().value(row)),
            DataType::Binary => Self::Bytes(array.as_binary::<i32>().value(row)),
            DataType::LargeBinary => Self::Bytes(array.as_binary::<i64>().value(row)),
            DataType::BinaryView => Self::Bytes(array.as_binary_view().value(row)),
            DataType::FixedSizeBinary(_) => Self::Bytes(array.as_fixed_size_binary().value(row)),
            DataType::Date32 => Self::Date(value::<Date32Type>(array, row).into()),
            DataType::Date64 => Self::Date(value::<Date64Type>(array, row).div_euclid(86_400_000)),
            &(DataType::Time32(unit) | DataType::Time64(unit)) => {
                let count = match unit {
                    Second => value::<Time32SecondType>(array, row).into(),
                    Millisecond => value::<Time32MillisecondType>(array, row).into(),
                    Microsecond => value::<Time64MicrosecondType>(array, row),
                    Nanosecond => value::<Time64NanosecondType>(array, row),
                };
                Self::Time(i128::from(count) * nanos_in(unit))
            }
            DataType::Timestamp(unit, zone) => {
                let count = match unit {
                    Second => value::<TimestampSecondType>(array, row),
                    Millisecond => value::<TimestampMillisecondType>(array, row),
                    Microsecond => value::<TimestampMicrosecondType>(array, row),
                    Nanosecond => value::<TimestampNanosecondType>(array, row),
                };
                Self::Timestamp(i128::from(count) * nanos_in(*unit), zone.is_some())
            }
            &DataType::Duration(unit) => {
                let count = match unit {
                    Second => value::<DurationSecondType>(array, row),
                    Millisecond => value::<DurationMillisecondType>(array, row),
                    Microsecond => value::<DurationMicrosecondType>(array, row),
                    Nanosecond => value::<DurationNanosecondType>(array, row),
                };
                Self::Duration(i128::from(count) * nanos_in(unit))
            }
            DataType::Interval(IntervalUnit::MonthDayNano) => {
                let span = value::<IntervalMonthDayNanoType>(array, row);
                Self::Interval(span.months, span.days, span.nanoseconds)
            }
            DataType::List(item) => {
                let list = array.as_list::<i32>();
                let (start, end) = ends(list.value_offsets());
                Self::List(list.values().as_ref(), item, start, end)
            }
            DataType::LargeList(item) => {
                let list = array.as_list::<i64>();
                let [start, end] = [row, row + 1].map(|at| list.value_offsets()[at].as_usize());
                Self::List(list.values().as_ref(), item, start, end)
            }
            DataType::FixedSizeList(item, size) => {
                let (items, size) = (array.as_fixed_size_list().values(), size.as_usize());
                Self::List(items.as_ref(), item, row * size, (row + 1) * size)
            }
            DataType::Map(..) => {
                let (start, end) = ends(array.as_map().value_offsets());
                Self::Map(array.as_map().entries(), start, end)
            }
            DataType::Struct(_) => Self::Row(array.as_struct(), row),
            DataType::Union(branches, _) => {
                let (union, id) = (array.as_union(), array.as_union().type_id(row));
                let branch = branches.iter().find(|branch| branch.0 == id);
                branch.map_or(Self::Null, |(_, field)| {
                    Self::at(union.child(id).as_ref(), field, union.value_offset(row))
                })
            }
            other => downcast_dictionary_array!(
                array => {
                    let stored = |key| Self::stored(array.values().as_ref(), key);
                    array.key(row).map_or(Self::Null, stored)
                },
                _ => Self::Unsupported(other)
            ),
        }
    }

    /// What a message calls its type.
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Missing | Self::Null => "null",
            Self::Bool(_) => "a boolean",
            Self::Int(_) | Self::Float(_) | Self::Decimal(..) | Self::Number(_) => "a number",
            Self::Text(_) | Self::Field(_) => "text",
            Self::Json(text) if text.starts_with('[') => "a list",
            Self::Json(_) => "an object",
            Self::Bytes(_) => "bytes",
            Self::Uuid(_) => "a UUID",
            Self::Date(_) => "a date",
            Self::Time(_) => "a time of day",
            Self::Timestamp(..) => "a timestamp",
            Self::Duration(_) | Self::Interval(..) => "a duration",
            Self::List(..) => "a list",
            Self::Items(_) => "a list or a tuple",
            Self::Map(..) => "a map",
            Self::Row(..) | Self::Fields(_) => "a row",
            Self::Unsupported(_) => "a type that cannot be read",
        }
    }
}
