//! The types of Parquet's columns, for rows that have no schema.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields, TimeUnit};

use super::{MOST_COLUMNS, no_row};
use crate::values::{DECIMAL_TEXT, Flaw, Value};

/// Parquet needs one scale for a whole column. This is Spark's default.
const DECIMAL: DataType = DataType::Decimal128(38, 18);

pub(super) fn too_wide() -> Flaw {
    Flaw::new(format_args!(
        "the rows have more than {MOST_COLUMNS} different fields. Give a schema, or write JSON lines"
    ))
}

/// `fields` with a type that Parquet has for each decimal, and text where only nulls were seen.
pub(super) fn for_parquet(fields: &Fields) -> Fields {
    fields.iter().map(settled).collect()
}

fn settled(field: &FieldRef) -> FieldRef {
    let kind = match field.data_type() {
        _ if field.extension_type_name() == Some(DECIMAL_TEXT) => DECIMAL,
        DataType::Null => DataType::Utf8,
        DataType::List(item) => DataType::List(settled(item)),
        DataType::Map(entries, is_sorted) => DataType::Map(settled(entries), *is_sorted),
        DataType::Struct(fields) => DataType::Struct(for_parquet(fields)),
        other => other.clone(),
    };
    Arc::new(Field::new(field.name(), kind, field.is_nullable()))
}

/// Makes `known`, which is the type of the rows so far, hold `rows` too. Gives its columns.
pub(super) fn widen(known: &mut DataType, rows: &[Value]) -> Result<Fields, Flaw> {
    if let Some(other) = rows.iter().find(|row| !matches!(row, Value::Fields(_))) {
        return Err(no_row(other.cell()));
    }
    *known = holding(known, Vec::from_iter(rows), &mut 0)?;
    match known {
        DataType::Struct(fields) if !fields.is_empty() => Ok(for_parquet(fields)),
        _ => Err("it has no fields".into()),
    }
}

/// `columns` counts the fields of all levels.
fn holding(known: &DataType, values: Vec<&Value>, columns: &mut usize) -> Result<DataType, Flaw> {
    use DataType::{Float64, Int64, List, Null, Struct};
    let mut kind = known.clone();
    for value in &values {
        kind = match (kind, value) {
            (kind, Value::Null)
            | (kind @ List(_), Value::Items(_))
            | (kind @ Struct(_), Value::Fields(_))
            | (kind @ (Float64 | DECIMAL), Value::Int(_)) => kind,
            (Int64, Value::Float(_)) => Float64,
            (Int64, Value::Number(_)) => DECIMAL,
            (kind, value) => match type_of(value)? {
                own if kind == Null || kind == own => own,
                _ => {
                    return Err(Flaw::new(format_args!(
                        "it is {}, but other rows have {kind} there. Give them one type",
                        value.cell().kind()
                    )));
                }
            },
        };
    }
    let is_inexact = |value: &&Value| matches!(value, &&Value::Int(it) if it as f64 as i128 != it);
    Ok(match kind {
        Float64 if values.iter().any(is_inexact) => {
            return Err("other rows have a float there, which cannot hold this integer".into());
        }
        List(item) => {
            let items = values.iter().flat_map(|value| match value {
                Value::Items(items) => &items[..],
                _ => &[],
            });
            DataType::new_list(holding(item.data_type(), items.collect(), columns)?, true)
        }
        Struct(fields) => match fields_holding(&fields, &values, columns)? {
            none if none.is_empty() => return Err("it has no fields. Give a schema".into()),
            fields => Struct(fields),
        },
        kind => kind,
    })
}

fn fields_holding(known: &Fields, rows: &[&Value], columns: &mut usize) -> Result<Fields, Flaw> {
    let mut all = Vec::from_iter((known.iter()).map(|it| (&**it.name(), it.data_type(), vec![])));
    let mut places: HashMap<&str, usize> = all.iter().map(|it| it.0).zip(0..).collect();
    for row in rows {
        let Value::Fields(fields) = row else { continue };
        for (likely, (name, value)) in fields.iter().enumerate() {
            let place = match all.get(likely) {
                Some(field) if *field.0 == **name => likely,
                _ => *places.entry(name).or_insert(all.len()),
            };
            if place == all.len() {
                all.push((name, &DataType::Null, Vec::new()));
            }
            all[place].2.push(value);
        }
    }
    *columns += all.len();
    if *columns > MOST_COLUMNS {
        return Err(too_wide());
    }
    let fields = all.into_iter().map(|(name, kind, values)| {
        let kind = holding(kind, values, columns).map_err(|flaw| flaw.within(name))?;
        Ok(Field::new(name, kind, true))
    });
    fields.collect()
}

fn type_of(value: &Value) -> Result<DataType, Flaw> {
    Ok(match value {
        Value::Null => DataType::Null,
        Value::Bool(_) => DataType::Boolean,
        Value::Int(_) => DataType::Int64,
        Value::Float(_) => DataType::Float64,
        Value::Number(_) => DECIMAL,
        Value::Text(_) => DataType::Utf8,
        Value::Bytes(_) => DataType::Binary,
        Value::Date(_) => DataType::Date32,
        Value::Timestamp(_, is_utc) => {
            DataType::Timestamp(TimeUnit::Microsecond, is_utc.then(|| "UTC".into()))
        }
        Value::Items(_) => DataType::new_list(DataType::Null, true),
        Value::Fields(_) => DataType::Struct(Fields::empty()),
        Value::Time(_) | Value::Duration(_) => {
            return Err(Flaw::new(format_args!(
                "it is {}, which gets to Parquet only in an Arrow batch. Make it a number or text",
                value.cell().kind()
            )));
        }
    })
}
