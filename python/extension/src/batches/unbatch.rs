//! Makes rows of batches.

use arrow_array::{RecordBatch, StructArray};
use pyo3::prelude::*;
use wellhead_batches::times;
use wellhead_formats::{Cell, Decoder};
use wellhead_python::boundary::raise;

use super::crossing;
use crate::sources::rows::{Maker, RowSettings};

/// How many rows become Python objects at once.
const MOST_OBJECTS: usize = 4096;

/// Rows, and the microseconds of each.
type Chunk<'py> = (Vec<Bound<'py, PyAny>>, Vec<i64>);

#[pyclass(module = "wellhead._native")]
pub(crate) struct Unbatcher {
    settings: RowSettings,
    decoder: Decoder,
    /// What is left of the element in hand, with the next part last.
    parts: Vec<RecordBatch>,
}

#[pymethods]
impl Unbatcher {
    #[new]
    fn new(settings: RowSettings) -> PyResult<Self> {
        Ok(Self {
            decoder: Decoder::new(&settings.decoding()?).map_err(raise)?,
            settings,
            parts: Vec::new(),
        })
    }

    /// Takes `element` in hand.
    fn begin(&mut self, element: &Bound<'_, PyAny>) -> PyResult<()> {
        let batches = crossing::batches_for("Unbatch", element)?;
        let parts = batches.iter().flat_map(|batch| {
            let starts = (0..batch.num_rows()).step_by(MOST_OBJECTS);
            starts.map(|start| batch.slice(start, MOST_OBJECTS.min(batch.num_rows() - start)))
        });
        self.parts = parts.rev().collect();
        Ok(())
    }

    /// The next of its rows, if it has any left.
    fn take<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Chunk<'py>>> {
        let Some(batch) = self.parts.pop() else {
            return Ok(None);
        };
        let times = times::of(&batch).map_err(raise)?;
        let fitted = py.detach(|| self.decoder.fit(times::without(batch)));
        let columns = StructArray::from(fitted.map_err(raise)?);
        let rows = Maker::new(py, &self.settings)?.run(|maker| {
            let rows = (0..times.len()).map(|row| maker.row(Cell::Row(&columns, row)));
            rows.collect::<PyResult<_>>()
        });
        Ok(Some((rows?, times.iter().map(|it| it.micros()).collect())))
    }
}
