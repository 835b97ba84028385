//! A column that is being filled, and can forget the values of a row that turned out bad.

use std::sync::Arc;

use arrow_array::types::*;
use arrow_array::{
    ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, LargeBinaryArray, LargeListArray,
    LargeStringArray, ListArray, MapArray, PrimitiveArray, StringArray, StructArray,
};
use arrow_buffer::{ArrowNativeType, NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, DataType, Field, FieldRef, TimeUnit};
use wellhead_core::Timestamp;

use super::cell::nanos_in;
use super::convert::{self, is_blank, mismatch};
use super::{Cell, DECIMAL_TEXT, Flaw, Spelling, Value, usual};
use crate::names::Names;
use crate::{MAX_DEPTH, json};

/// What a value is converted to.
#[derive(Clone, Debug)]
enum Kind {
    Bool,
    Int(i128, i128),
    Float32,
    Float64,
    FixedPoint(u8, i8),
    Decimal,
    Text,
    Bytes,
    Date,
    Timestamp(TimeUnit),
    List,
    Map,
    Row(Names),
}

#[derive(Clone, Debug)]
pub(crate) struct Column {
    field: FieldRef,
    kind: Kind,
    is_valid: Vec<bool>,
    /// Values of a fixed width, with floats as their bits. Or where each value ends, in `data` or in
    /// the first of `children`.
    numbers: Vec<i128>,
    data: Vec<u8>,
    /// The items of a list, the keys and values of a map, or the fields of a row.
    children: Vec<Column>,
    times: usual::Times,
}

fn int<T: Into<i128>>(least: T, most: T) -> Kind {
    Kind::Int(least.into(), most.into())
}

impl Column {
    /// Fails for a type that cannot be filled. `depth` is 1 for a field of the schema itself.
    pub(crate) fn new(field: &FieldRef, depth: usize) -> Result<Self, Flaw> {
        let within = |flaw: Flaw| flaw.within(field.name());
        let (kind, children): (_, &[FieldRef]) = match field.data_type() {
            _ if depth > MAX_DEPTH => return Err(json::too_deep()),
            DataType::Boolean => (Kind::Bool, &[]),
            DataType::Int8 => (int(i8::MIN, i8::MAX), &[]),
            DataType::Int16 => (int(i16::MIN, i16::MAX), &[]),
            DataType::Int32 => (int(i32::MIN, i32::MAX), &[]),
            DataType::Int64 => (int(i64::MIN, i64::MAX), &[]),
            DataType::UInt8 => (int(0, u8::MAX), &[]),
            DataType::UInt16 => (int(0, u16::MAX), &[]),
            DataType::UInt32 => (int(0, u32::MAX), &[]),
            DataType::UInt64 => (int(0, u64::MAX), &[]),
            DataType::Float32 => (Kind::Float32, &[]),
            DataType::Float64 => (Kind::Float64, &[]),
            &DataType::Decimal128(digits @ 1..=38, scale) => (Kind::FixedPoint(digits, scale), &[]),
            DataType::Utf8 if field.extension_type_name() == Some(DECIMAL_TEXT) => {
                (Kind::Decimal, &[])
            }
            DataType::Utf8 | DataType::LargeUtf8 => (Kind::Text, &[]),
            DataType::Binary | DataType::LargeBinary => (Kind::Bytes, &[]),
            DataType::Date32 => (Kind::Date, &[]),
            DataType::Timestamp(unit, _) => (Kind::Timestamp(*unit), &[]),
            DataType::List(item) | DataType::LargeList(item) => {
                (Kind::List, std::slice::from_ref(item))
            }
            DataType::Struct(fields) => (
                Kind::Row(Names::new(fields.iter().map(|it| it.name()))),
                fields,
            ),
            other => match entry_fields(other) {
                Some(pair) => (Kind::Map, pair),
                None => return Err(within(Flaw::new(format_args!("{other} cannot be read")))),
            },
        };
        let children = children.iter().map(|child| Self::new(child, depth + 1));
        Ok(Self {
            field: Arc::clone(field),
            kind,
            is_valid: Vec::new(),
            numbers: Vec::new(),
            data: Vec::new(),
            times: usual::Times::default(),
            children: children.collect::<Result<_, _>>().map_err(within)?,
        })
    }

    pub(crate) fn field(&self) -> &Field {
        &self.field
    }

    pub(crate) fn is_numeric(&self) -> bool {
        use Kind::{Decimal, FixedPoint, Float32, Float64, Int};
        matches!(
            self.kind,
            Int(..) | Float32 | Float64 | FixedPoint(..) | Decimal
        )
    }

    /// The value that was pushed last, if it is a timestamp that has kept its microseconds.
    #[inline]
    pub(crate) fn last_time(&self) -> Option<Timestamp> {
        let is_time = matches!(self.kind, Kind::Timestamp(TimeUnit::Microsecond));
        let micros = self
            .numbers
            .last()
            .filter(|_| is_time && self.is_valid.last() == Some(&true));
        micros.map(|&micros| Timestamp::from_micros(micros as i64))
    }

    /// After a failure it may hold part of the value, until it is [truncated](Self::truncate).
    #[inline]
    pub(crate) fn push(&mut self, cell: Cell<'_>, spelling: &Spelling) -> Result<(), Flaw> {
        let number = match cell {
            Cell::Field(text) => self.usual(text.as_bytes(), false, spelling),
            Cell::Json(text) => self.usual(text.as_bytes(), true, spelling),
            _ => None,
        };
        let Some(number) = number else {
            return self.push_any(cell, spelling);
        };
        self.numbers.push(number);
        self.is_valid.push(true);
        Ok(())
    }

    /// What [`Self::push_any`] would add to `numbers`, for a value in its commonest spelling. Text
    /// is appended to `data`.
    #[inline]
    fn usual(&mut self, text: &[u8], is_json: bool, spelling: &Spelling) -> Option<i128> {
        let unquoted = || match (is_json, text) {
            (true, [b'"', inner @ .., b'"']) => Some(inner),
            _ => (!is_json && !text.is_empty()).then_some(text),
        };
        Some(match self.kind {
            Kind::Bool => match text {
                b"true" | b"True" => 1,
                b"false" | b"False" => 0,
                _ => return None,
            },
            Kind::Int(least, most) => {
                Some(i128::from(usual::integer(text)?)).filter(|it| (least..=most).contains(it))?
            }
            Kind::Float64 if is_json || spelling.has_point() => {
                usual::float(text)?.to_bits().into()
            }
            Kind::Text => {
                let plain = unquoted().filter(|it| !is_json || !it.contains(&b'\\'))?;
                self.data.extend_from_slice(plain);
                self.data.len() as i128
            }
            Kind::Timestamp(TimeUnit::Microsecond) => {
                let is_in_utc = spelling.calendar.is_utc_with_no_format()?;
                self.times.micros(unquoted()?, is_in_utc)?.into()
            }
            _ => return None,
        })
    }

    fn push_any(&mut self, cell: Cell<'_>, spelling: &Spelling) -> Result<(), Flaw> {
        let is_json = matches!(cell, Cell::Json(_));
        json::with_scalar(cell, |cell| {
            let is_text = matches!(self.kind, Kind::Text | Kind::Bytes);
            let is_float = matches!(self.kind, Kind::Float32 | Kind::Float64);
            let is_null = match cell {
                Cell::Missing | Cell::Null => true,
                Cell::Field(text) if is_text => text.is_empty() && self.field.is_nullable(),
                Cell::Field(text) | Cell::Text(text) => !is_text && is_blank(text, is_float),
                // That is how pandas writes a missing value.
                Cell::Number(text) => !is_float && text == "NaN",
                Cell::Float(value) => !is_float && value.is_nan(),
                _ => false,
            };
            match cell {
                _ if !is_null => self.push_value(cell, is_json, spelling),
                _ if self.field.is_nullable() => {
                    self.push_null();
                    Ok(())
                }
                Cell::Missing => Err(Flaw::new("it is missing, but is not optional")),
                _ => Err(Flaw::new("it has no value, but is not optional")),
            }
        })
    }

    fn push_null(&mut self) {
        let number = match self.kind {
            Kind::Decimal | Kind::Text | Kind::Bytes => self.data.len(),
            Kind::List | Kind::Map => self.children[0].is_valid.len(),
            _ => {
                self.children.iter_mut().for_each(Self::push_null);
                0
            }
        };
        self.numbers.push(number as i128);
        self.is_valid.push(false);
    }

    fn push_value(
        &mut self,
        cell: Cell<'_>,
        is_json: bool,
        spelling: &Spelling,
    ) -> Result<(), Flaw> {
        let mut append = |bytes: &[u8]| {
            self.data.extend_from_slice(bytes);
            self.data.len() as i128
        };
        let number = match &self.kind {
            Kind::Bool => convert::boolean(cell)?.into(),
            &Kind::Int(least, most) => match convert::integer(cell, spelling)? {
                value if (least..=most).contains(&value) => value,
                value => {
                    return Err(Flaw::new(format_args!(
                        "{value} is not within {least} to {most}"
                    )));
                }
            },
            Kind::Float32 => match convert::float(cell, spelling)? {
                value if value.is_finite() && (value as f32).is_infinite() => {
                    return Err(Flaw::new(format_args!(
                        "{value:e} is too large for 32 bits"
                    )));
                }
                value => (value as f32).to_bits().into(),
            },
            Kind::Float64 => convert::float(cell, spelling)?.to_bits().into(),
            &Kind::FixedPoint(digits, scale) => {
                convert::fixed_point(cell, (digits, scale), spelling)?
            }
            Kind::Decimal => append(convert::decimal(cell, spelling)?.as_bytes()),
            Kind::Text => append(convert::text(cell)?.as_bytes()),
            Kind::Bytes => append(&convert::bytes(cell, is_json)?),
            Kind::Date => convert::date(cell, spelling)?.into(),
            &Kind::Timestamp(unit) => {
                let count = convert::timestamp(cell, spelling)?.div_euclid(nanos_in(unit));
                let too_far = |_| Flaw::new("it lies too far from 1970 for nanoseconds");
                i64::try_from(count).map_err(too_far)?.into()
            }
            Kind::List => push_items(&mut self.children[0], cell, spelling)?,
            Kind::Map => push_entries(&mut self.children, cell, spelling)?,
            Kind::Row(names) => {
                for (child, cell) in self.children.iter_mut().zip(cells_of(cell, names)?) {
                    (child.push(cell, spelling)).map_err(|flaw| flaw.within(child.field.name()))?;
                }
                0
            }
        };
        self.numbers.push(number);
        self.is_valid.push(true);
        Ok(())
    }

    /// Keeps the first `length` values.
    pub(crate) fn truncate(&mut self, length: usize) {
        self.is_valid.truncate(length);
        self.numbers.truncate(length);
        let end = match self.kind {
            Kind::Row(_) => length,
            _ => self.numbers.last().map_or(0, |&end| end as usize),
        };
        self.data.truncate(end);
        self.children
            .iter_mut()
            .for_each(|child| child.truncate(end));
    }

    /// Gives its values, and is then empty.
    pub(crate) fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        use TimeUnit::{Microsecond, Millisecond, Nanosecond, Second};
        let (length, data) = (self.is_valid.len(), std::mem::take(&mut self.data));
        let nulls = (self.is_valid.contains(&false)).then(|| NullBuffer::from(&self.is_valid[..]));
        let children = self.children.iter_mut().map(Self::finish);
        let mut children = children.collect::<Result<Vec<_>, _>>()?;
        // Each number was checked against its type when it was pushed.
        macro_rules! cast {
            ($type:ty) => {
                self.primitives::<$type>(nulls, |number| number as _)
            };
        }
        let array: ArrayRef = match self.field.data_type() {
            DataType::Boolean => {
                let values = self.numbers.iter().map(|&number| number != 0);
                Arc::new(BooleanArray::new(values.collect(), nulls))
            }
            DataType::Int8 => cast!(Int8Type),
            DataType::Int16 => cast!(Int16Type),
            DataType::Int32 => cast!(Int32Type),
            DataType::Int64 => cast!(Int64Type),
            DataType::UInt8 => cast!(UInt8Type),
            DataType::UInt16 => cast!(UInt16Type),
            DataType::UInt32 => cast!(UInt32Type),
            DataType::UInt64 => cast!(UInt64Type),
            DataType::Float32 => {
                self.primitives::<Float32Type>(nulls, |it| f32::from_bits(it as _))
            }
            DataType::Float64 => {
                self.primitives::<Float64Type>(nulls, |it| f64::from_bits(it as _))
            }
            DataType::Decimal128(..) => self.primitives::<Decimal128Type>(nulls, |number| number),
            DataType::Date32 => cast!(Date32Type),
            DataType::Timestamp(Second, _) => cast!(TimestampSecondType),
            DataType::Timestamp(Millisecond, _) => cast!(TimestampMillisecondType),
            DataType::Timestamp(Microsecond, _) => cast!(TimestampMicrosecondType),
            DataType::Timestamp(Nanosecond, _) => cast!(TimestampNanosecondType),
            DataType::Utf8 => Arc::new(StringArray::try_new(self.ends()?, data.into(), nulls)?),
            DataType::Binary => Arc::new(BinaryArray::try_new(self.ends()?, data.into(), nulls)?),
            DataType::LargeUtf8 => {
                Arc::new(LargeStringArray::try_new(self.ends()?, data.into(), nulls)?)
            }
            DataType::LargeBinary => {
                Arc::new(LargeBinaryArray::try_new(self.ends()?, data.into(), nulls)?)
            }
            DataType::List(item) => Arc::new(ListArray::try_new(
                item.clone(),
                self.ends()?,
                children.remove(0),
                nulls,
            )?),
            DataType::LargeList(item) => {
                let items = children.remove(0);
                Arc::new(LargeListArray::try_new(
                    item.clone(),
                    self.ends()?,
                    items,
                    nulls,
                )?)
            }
            DataType::Map(entry, is_sorted) => {
                let pair = self.children.iter().map(|child| Arc::clone(&child.field));
                let entries = StructArray::try_new(pair.collect(), children, None)?;
                Arc::new(MapArray::try_new(
                    entry.clone(),
                    self.ends()?,
                    entries,
                    nulls,
                    *is_sorted,
                )?)
            }
            _ => {
                let fields = self.children.iter().map(|child| Arc::clone(&child.field));
                Arc::new(StructArray::try_new_with_length(
                    fields.collect(),
                    children,
                    nulls,
                    length,
                )?)
            }
        };
        self.truncate(0);
        Ok(array)
    }

    fn primitives<T: ArrowPrimitiveType>(
        &self,
        nulls: Option<NullBuffer>,
        convert: impl Fn(i128) -> T::Native,
    ) -> ArrayRef {
        let values = self.numbers.iter().map(|&number| convert(number));
        let array = PrimitiveArray::<T>::new(values.collect(), nulls);
        Arc::new(array.with_data_type(self.field.data_type().clone()))
    }

    fn ends<O: ArrowNativeType>(&self) -> Result<OffsetBuffer<O>, ArrowError> {
        let ends = [0].iter().chain(&self.numbers).map(|&end| {
            O::from_usize(end as usize).ok_or(ArrowError::OffsetOverflowError(end as usize))
        });
        Ok(OffsetBuffer::new(
            ends.collect::<Result<Vec<_>, _>>()?.into(),
        ))
    }
}

/// The key and the value of a map.
fn entry_fields(map: &DataType) -> Option<&[FieldRef]> {
    let DataType::Map(entry, false) = map else {
        return None;
    };
    match entry.data_type() {
        DataType::Struct(pair) if pair.len() == 2 && !pair[0].is_nullable() => Some(pair),
        _ => None,
    }
}

/// Gives how many items there are then.
fn push_items(items: &mut Column, list: Cell<'_>, spelling: &Spelling) -> Result<i128, Flaw> {
    let mut place = 0;
    let mut push = |item: Cell<'_>| {
        place += 1;
        (items.push(item, spelling)).map_err(|flaw| flaw.within(format_args!("[{}]", place - 1)))
    };
    match list {
        Cell::Json(text) if text.starts_with('[') => json::each_item(text, push)?,
        Cell::List(array, field, start, end) => {
            (start..end).try_for_each(|row| push(Cell::at(array, field, row)))?;
        }
        Cell::Items(items) => items.iter().try_for_each(|item| push(item.cell()))?,
        _ => return Err(mismatch(list, "a list")),
    }
    Ok(items.is_valid.len() as i128)
}

/// Gives how many entries there are then.
fn push_entries(pair: &mut [Column], map: Cell<'_>, spelling: &Spelling) -> Result<i128, Flaw> {
    let mut push = |key: Cell<'_>, value: Cell<'_>| {
        let pushed = (pair[0].push(key, spelling)).and_then(|()| pair[1].push(value, spelling));
        pushed.map_err(|flaw| flaw.within(convert::text(key).unwrap_or_default()))
    };
    match map {
        Cell::Json(text) if text.starts_with('{') => json::each_entry(text, push)?,
        Cell::Map(entries, start, end) => (start..end).try_for_each(|row| {
            push(Cell::in_row(entries, 0, row), Cell::in_row(entries, 1, row))
        })?,
        Cell::Fields(entries) => {
            (entries.iter()).try_for_each(|(key, value)| push(Cell::Text(key), value.cell()))?;
        }
        _ => return Err(mismatch(map, "a map")),
    }
    Ok(pair[0].is_valid.len() as i128)
}

/// The value that `row` has for each of `names`.
fn cells_of<'a>(row: Cell<'a>, names: &Names) -> Result<Vec<Cell<'a>>, Flaw> {
    let mut cells = Vec::with_capacity(names.len());
    match row {
        Cell::Json(text) if text.starts_with('{') => {
            let mut slots = Vec::new();
            json::find_fields(text, names, &mut slots)?;
            for (place, slot) in slots.into_iter().enumerate() {
                cells.push(json::cell_in(text, slot).map_err(|it| it.within(names.name(place)))?);
            }
        }
        Cell::Row(columns, row) => {
            let slots = names.among(columns.fields().iter().map(|field| field.name()));
            for (place, slot) in slots.into_iter().enumerate() {
                let column = slot
                    .get()
                    .map_err(|why| Flaw::new(why).within(names.name(place)))?;
                cells.push(column.map_or(Cell::Missing, |at| Cell::in_row(columns, at, row)));
            }
        }
        Cell::Fields(fields) => {
            names.check_all_known(fields.iter().map(|field| &field.0))?;
            let slots = names.among(fields.iter().map(|field| &field.0));
            for (place, slot) in slots.into_iter().enumerate() {
                let field = (slot.get()).map_err(|why| Flaw::new(why).within(names.name(place)))?;
                cells.push(field.map_or(Cell::Missing, |at| fields[at].1.cell()));
            }
        }
        Cell::Items(items) if items.len() == names.len() => {
            cells.extend(items.iter().map(Value::cell));
        }
        Cell::Items(items) => {
            let (given, wanted) = (items.len(), names.len());
            return Err(Flaw::new(format_args!(
                "it has {given} values, but the schema has {wanted} fields"
            )));
        }
        _ => return Err(mismatch(row, "a row of fields")),
    }
    Ok(cells)
}

#[cfg(test)]
#[path = "usual_tests.rs"]
mod tests;
