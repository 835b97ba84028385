//! Kafka's records as Arrow batches.

use std::sync::Arc;

use arrow_array::builder::{LargeBinaryBuilder, LargeStringBuilder};
use arrow_array::{
    Array, ArrayRef, Int32Array, Int64Array, LargeBinaryArray, LargeStringArray, ListArray,
    RecordBatch, StringArray, StructArray, UInt32Array,
};
use arrow_buffer::OffsetBuffer;
use pyo3::prelude::*;
use wellhead::kafka::KafkaRecord;
use wellhead_formats::arrow_schema::Field;

use super::kafka::{Deserializer, own_time};
use crate::batches::refusal;

/// A name, its values, and whether they may be null.
type Column = (&'static str, ArrayRef, bool);

fn batch_of(columns: impl IntoIterator<Item = Column>) -> PyResult<RecordBatch> {
    RecordBatch::try_from_iter_with_nullable(columns).map_err(refusal)
}

/// The columns `key` and `value`.
pub(super) fn pairs(
    records: &[KafkaRecord],
    [keys, values]: &[Deserializer; 2],
) -> PyResult<RecordBatch> {
    batch_of([
        column("key", keys, records, |it| it.key.as_deref())?,
        column("value", values, records, |it| it.value.as_deref())?,
    ])
}

fn column(
    name: &'static str,
    deserializer: &Deserializer,
    records: &[KafkaRecord],
    part: fn(&KafkaRecord) -> Option<&[u8]>,
) -> PyResult<Column> {
    let all = records.iter().map(part);
    let values: ArrayRef = match *deserializer {
        Deserializer::Text => Arc::new(LargeStringArray::from_iter(
            all.map(|bytes| bytes.map(String::from_utf8_lossy)),
        )),
        Deserializer::Number(width) => {
            let number = |it| part(it).map(|bytes| Deserializer::number(bytes, width, name, it));
            let numbers = records.iter().map(|it| number(it).transpose());
            Arc::new(numbers.collect::<PyResult<Int64Array>>()?)
        }
        Deserializer::Bytes | Deserializer::Function(_) => {
            Arc::new(LargeBinaryArray::from_iter(all))
        }
    };
    Ok((name, values, true))
}

/// A column for each field of `KafkaRecord`. With `rows`, the column `row` follows, which has one of
/// them for each record that has a value.
pub(super) fn with_metadata(
    records: &[&KafkaRecord],
    rows: Option<RecordBatch>,
) -> PyResult<RecordBatch> {
    macro_rules! each {
        ($name:literal, $array:ty, $is_optional:literal, $value:expr) => {{
            let values = Vec::from_iter(records.iter().map($value));
            ($name, Arc::new(<$array>::from(values)) as _, $is_optional)
        }};
    }
    let mut columns = vec![
        each!("topic", StringArray, false, |it| &*it.topic),
        each!("partition", Int32Array, false, |it| it.partition),
        each!("offset", Int64Array, false, |it| it.offset),
        each!("timestamp", Int64Array, false, |it| own_time(it).0),
        each!("key", LargeBinaryArray, true, |it| it.key.as_deref()),
        each!("value", LargeBinaryArray, true, |it| it.value.as_deref()),
        ("headers", headers(records)?, true),
        each!("timestampTypeId", Int32Array, false, |it| own_time(it).1),
        each!("timestampTypeName", StringArray, false, |it| own_time(it).2),
    ];
    if let Some(rows) = rows {
        let mut places = 0..;
        let places = (records.iter()).map(|it| it.value.as_ref().and_then(|_| places.next()));
        let (rows, places) = (StructArray::from(rows), UInt32Array::from_iter(places));
        let spread = arrow_select::take::take(&rows, &places, None).map_err(refusal)?;
        columns.push(("row", spread, true));
    }
    batch_of(columns)
}

fn headers(records: &[&KafkaRecord]) -> PyResult<ArrayRef> {
    let (mut keys, mut values) = (LargeStringBuilder::new(), LargeBinaryBuilder::new());
    for (key, value) in records.iter().flat_map(|record| &record.headers) {
        keys.append_value(key);
        values.append_option(value.as_ref());
    }
    let all = StructArray::from(batch_of([
        ("key", Arc::new(keys.finish()) as _, false),
        ("value", Arc::new(values.finish()) as _, true),
    ])?);
    let item = Arc::new(Field::new_list_field(all.data_type().clone(), false));
    let ends = OffsetBuffer::from_lengths(records.iter().map(|record| record.headers.len()));
    let lists = ListArray::try_new(item, ends, Arc::new(all), None);
    Ok(Arc::new(lists.map_err(refusal)?))
}
