//! The batches of the ready-made sources.
//!
//! The engine counts records, and may give them other event times. So a source hands it one record
//! for each row, which is the same [`BatchRow`] for all the rows of a batch. The batch gets its column
//! of times only when the engine emits it.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use wellhead_batches::times;
use wellhead_core::Timestamped;
use wellhead_formats::arrow_schema::{DataType, Field, Schema};
use wellhead_formats::is_json_text;
use wellhead_python::boundary::raise;

use super::{crossing, refusal};

/// Stands for any one row of its batch.
#[pyclass(frozen)]
struct BatchRow {
    batch: RecordBatch,
    /// The size of one row, by the name that the estimate of a record's size looks for.
    #[pyo3(get)]
    nbytes: usize,
}

/// The records for the rows of `batch`. They have to stay together.
pub(crate) fn records_of(
    py: Python<'_>,
    batch: RecordBatch,
) -> PyResult<impl ExactSizeIterator<Item = Bound<'_, PyAny>>> {
    let (schema, rows) = (batch.schema_ref(), batch.num_rows());
    if schema.fields().iter().any(|field| is_json_text(field)) {
        return Err(PyValueError::new_err(NEEDS_SCHEMA));
    }
    let sizes = batch.columns().iter();
    let bytes = sizes.map(|column| column.to_data().get_slice_memory_size().unwrap_or(0));
    let nbytes = bytes.sum::<usize>() / rows.max(1);
    let record = Bound::new(py, BatchRow { batch, nbytes })?.into_any();
    Ok(std::iter::repeat_n(record, rows))
}

/// Why JSON lines with no schema are refused.
pub(crate) const NEEDS_SCHEMA: &str =
    "batches=\"arrow\" needs a schema for JSON lines, which says what the columns and types are";

/// The field that `with_path` adds.
pub(crate) fn path_field() -> Field {
    Field::new("path", DataType::Utf8, false)
}

/// `rows` after a first column of the `paths` of their files.
pub(crate) fn with_paths(
    rows: RecordBatch,
    paths: impl Iterator<Item = impl AsRef<str>>,
) -> PyResult<RecordBatch> {
    let ((schema, mut columns, _), path) = (rows.into_parts(), path_field());
    if schema.index_of(path.name()).is_ok() {
        return Err(PyValueError::new_err(
            "with_path adds the column \"path\" to each batch, but the rows have one of their own",
        ));
    }
    let paths: ArrayRef = Arc::new(StringArray::from_iter_values(paths));
    columns.insert(0, paths);
    let own = schema.fields().iter().cloned();
    let fields = Vec::from_iter([Arc::new(path)].into_iter().chain(own));
    RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).map_err(refusal)
}

/// Replaces the records of each batch with one `pyarrow.RecordBatch`, at the earliest of their times.
pub(crate) fn gather(
    py: Python<'_>,
    records: Vec<Timestamped<Py<PyAny>>>,
) -> PyResult<Vec<Timestamped<Py<PyAny>>>> {
    let is_row = |it: &Timestamped<Py<PyAny>>| it.value.bind(py).is_exact_instance_of::<BatchRow>();
    if !records.iter().any(is_row) {
        return Ok(records);
    }
    let runs = records.chunk_by(|one, next| one.value.is(&next.value) && is_row(one));
    let gathered = runs.map(|run| {
        let (first, all) = (&run[0], run.iter().map(|record| record.timestamp));
        let value = match first.value.bind(py).cast_exact::<BatchRow>() {
            Ok(row) => {
                let batch = times::attach(&row.get().batch, all.clone()).map_err(raise)?;
                crossing::to_pyarrow(py, batch)?.unbind()
            }
            Err(_) => first.value.clone_ref(py),
        };
        let timestamp = all.min().unwrap_or(first.timestamp);
        Ok(Timestamped { value, timestamp })
    });
    let gathered = gathered.collect();
    (records.into_iter()).for_each(|record| record.value.drop_ref(py));
    gathered
}
