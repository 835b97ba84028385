//! Packs records into the one element that a splittable DoFn emits for many.

use pyo3::prelude::*;
use pyo3::types::PyList;
use wellhead_core::Timestamp;

/// `(earliest microseconds, (values, microseconds))`, where the list of times is `None` if they are
/// all the same.
pub(crate) type Chunk<'py> = (i64, (Bound<'py, PyList>, Option<Bound<'py, PyList>>));

/// The chunk of `values`, or `None` if there are none.
pub(crate) fn pack<'py>(
    py: Python<'py>,
    times: &[Timestamp],
    values: impl IntoIterator<Item = impl IntoPyObject<'py>, IntoIter: ExactSizeIterator>,
) -> PyResult<Option<Chunk<'py>>> {
    let Some(&earliest) = times.iter().min() else {
        return Ok(None);
    };
    let micros = (times.iter().any(|&time| time != earliest))
        .then(|| PyList::new(py, times.iter().map(|time| time.micros())))
        .transpose()?;
    Ok(Some((
        earliest.micros(),
        (PyList::new(py, values)?, micros),
    )))
}
