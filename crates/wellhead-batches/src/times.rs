//! A batch is one element, so each row's event time is in a column.

use std::sync::Arc;

use wellhead_core::{Result, Timestamp};
use wellhead_formats::Cell;
use wellhead_formats::arrow_array::cast::AsArray;
use wellhead_formats::arrow_array::types::TimestampMicrosecondType;
use wellhead_formats::arrow_array::{RecordBatch, TimestampMicrosecondArray};
use wellhead_formats::arrow_schema::{DataType, Field, Schema, TimeUnit};

use crate::refusal;

/// The name of that column. Polars keeps no metadata, so nothing else could mark it.
pub const COLUMN: &str = "__event_time";

/// `rows` with a last column of their `times`.
pub fn attach(rows: &RecordBatch, times: impl Iterator<Item = Timestamp>) -> Result<RecordBatch> {
    if rows.column_by_name(COLUMN).is_some() {
        return Err(refusal(format_args!(
            "a batch keeps its event times in the column {COLUMN:?}, but the rows have one of \
             their own. Give a schema without it"
        )));
    }
    let (schema, mut columns, _) = rows.clone().into_parts();
    let times = TimestampMicrosecondArray::from_iter_values(times.map(Timestamp::micros));
    let kind = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    columns.push(Arc::new(times.with_data_type(kind.clone())));
    let fields = schema.fields().iter().cloned();
    let fields = Vec::from_iter(fields.chain([Arc::new(Field::new(COLUMN, kind, false))]));
    RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).map_err(refusal)
}

/// The other columns of `batch`.
pub fn without(mut batch: RecordBatch) -> RecordBatch {
    if let Ok(place) = batch.schema_ref().index_of(COLUMN) {
        batch.remove_column(place);
    }
    batch
}

/// The event time of each row. A time with no zone is taken as UTC.
pub fn of(batch: &RecordBatch) -> Result<Vec<Timestamp>> {
    let Some((place, field)) = batch.schema_ref().column_with_name(COLUMN) else {
        return Err(refusal(format_args!(
            "a batch has no column {COLUMN:?}, which holds the event times of its rows. Keep that \
             column when you select others, or add it"
        )));
    };
    let column = batch.column(place);
    if !matches!(field.data_type(), DataType::Timestamp(..)) {
        return Err(refusal(format_args!(
            "the column {COLUMN:?} has the type {}, but must hold timestamps",
            field.data_type()
        )));
    }
    if column.null_count() > 0 {
        return Err(refusal(format_args!(
            "the column {COLUMN:?} has a null, but each row needs an event time"
        )));
    }
    let checked = |micros: i128| {
        let time = Timestamp::from_micros(micros as i64);
        match i128::from(time.micros()) == micros {
            true => Ok(time),
            false => Err(refusal(format_args!(
                "the column {COLUMN:?} has a time that is beyond Beam's range"
            ))),
        }
    };
    let mut times = Vec::with_capacity(column.len());
    if let Some(micros) = column.as_primitive_opt::<TimestampMicrosecondType>() {
        for &micros in micros.values() {
            times.push(checked(micros.into())?);
        }
    }
    for row in times.len()..column.len() {
        if let Cell::Timestamp(nanos, _) = Cell::at(column, field, row) {
            times.push(checked(nanos.div_euclid(1000))?);
        }
    }
    Ok(times)
}
