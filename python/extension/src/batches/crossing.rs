//! Passes batches to and from Python through Arrow's C interfaces, with no copy.

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema};
use arrow_array::ffi_stream::RecordBatchStreamReader;
use arrow_array::{Array, RecordBatch, StructArray};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyDict, PyString, PyTuple};

use super::refusal;

/// `None` unless `element` is a batch, a table or a data frame.
#[expect(unsafe_code)]
pub(crate) fn batches_of(
    element: &Bound<'_, PyAny>,
) -> PyResult<Option<impl Iterator<Item = PyResult<RecordBatch>> + use<>>> {
    let method = intern!(element.py(), "__arrow_c_stream__");
    let is_row = element.is_instance_of::<PyTuple>()
        || element.is_instance_of::<PyDict>()
        || element.is_instance_of::<PyString>();
    if is_row || !element.get_type().hasattr(method)? {
        return Ok(None);
    }
    // The interface has no way to show that a whole row is null.
    let nulls = element.getattr_opt(intern!(element.py(), "null_count"))?;
    if nulls.is_some_and(|count| count.extract().is_ok_and(|count: usize| count > 0)) {
        return Err(refusal("one of its rows is null"));
    }
    // Polars gives a column of nulls a buffer, which pyarrow accepts and arrow-rs does not.
    let element = match element.get_type().module()?.to_str()?.starts_with("polars") {
        true => (element.py().import("pyarrow")?).call_method1("table", (element,))?,
        false => element.clone(),
    };
    let capsule = element.call_method0(method)?.cast_into::<PyCapsule>()?;
    let stream = capsule.pointer_checked(Some(c"arrow_array_stream"))?;
    // SAFETY: a capsule of that name holds an `ArrowArrayStream`, and is alive here. The reader moves
    // the stream out, and leaves one that the capsule's destructor knows as released.
    let reader = unsafe { RecordBatchStreamReader::from_raw(stream.as_ptr().cast()) };
    Ok(Some(reader.map_err(refusal)?.map(|it| it.map_err(refusal))))
}

/// The same, for a `transform` that takes nothing else.
pub(super) fn batches_for(
    transform: &str,
    element: &Bound<'_, PyAny>,
) -> PyResult<Vec<RecordBatch>> {
    let Some(batches) = batches_of(element)? else {
        return Err(PyTypeError::new_err(format!(
            "{transform} takes Arrow batches, but an element is of the type {}. Give the read \
             batches=\"arrow\", and have each Map return a batch, a table or a collected data frame.",
            element.get_type().qualname()?
        )));
    };
    batches.collect()
}

#[pyclass(frozen)]
struct Exported(RecordBatch);

#[pymethods]
impl Exported {
    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_array__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<(Bound<'py, PyCapsule>, Bound<'py, PyCapsule>)> {
        drop(requested_schema);
        let schema = FFI_ArrowSchema::try_from(self.0.schema_ref().as_ref()).map_err(refusal)?;
        let array = FFI_ArrowArray::new(&StructArray::from(self.0.clone()).into_data());
        Ok((
            PyCapsule::new_with_value(py, schema, c"arrow_schema")?,
            PyCapsule::new_with_value(py, array, c"arrow_array")?,
        ))
    }
}

/// A `pyarrow.RecordBatch`.
pub(super) fn to_pyarrow(py: Python<'_>, batch: RecordBatch) -> PyResult<Bound<'_, PyAny>> {
    static IMPORT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let import = IMPORT.import(py, "pyarrow", "record_batch")?;
    import.call1((Exported(batch),))
}
