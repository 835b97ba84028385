//! The settings and the writers of `WriteFiles`.

mod values;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow_array::RecordBatch;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyList;
use wellhead::Timestamp;
use wellhead::files::storage::Stores;
use wellhead::write_files::{self, Batch, Window, WriteFiles};
use wellhead_batches::times;
use wellhead_formats::encode::{Encoding, Packing, Rows};
use wellhead_python::boundary::{lock, raise};

use crate::batches::crossing;
use crate::sources::rows::{RowSettings, Shape};
use values::Values;

/// What `_files.write.WriteFiles` makes of its arguments. Times are microseconds.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Settings {
    folder: String,
    rows: RowSettings,
    compression: Option<String>,
    escape_formulas: bool,
    partition_by: Vec<String>,
    roll_interval: u64,
    max_file_bytes: u64,
    retry: u64,
    #[cfg(feature = "s3")]
    s3: Option<crate::sources::files::S3Options>,
    /// The connection string, the endpoint and the client's id.
    #[cfg(feature = "azure")]
    azure: Option<[Option<String>; 3]>,
}

impl Settings {
    pub(crate) fn load(self) -> PyResult<WriteFiles> {
        #[cfg_attr(not(any(feature = "azure", feature = "s3")), expect(unused_mut))]
        let mut stores = Stores::default();
        #[cfg(feature = "s3")]
        if let Some(options) = self.s3 {
            stores.s3 = options.into();
        }
        #[cfg(feature = "azure")]
        if let Some(options) = self.azure {
            let azure = &mut stores.azure;
            [azure.connection_string, azure.endpoint, azure.client_id] = options;
        }
        Ok(WriteFiles {
            folder: self.folder,
            encoding: Encoding {
                read_as: self.rows.decoding()?,
                packing: self.compression.as_deref().and_then(Packing::named),
                escapes_formulas: self.escape_formulas,
            },
            partition_by: self.partition_by,
            roll_interval: Duration::from_micros(self.roll_interval),
            max_file_bytes: self.max_file_bytes,
            retry: Duration::from_micros(self.retry),
            stores,
        })
    }
}

#[pyfunction]
pub(crate) fn check_file_settings(settings: Settings) -> PyResult<()> {
    settings.load()?.validate().map_err(raise)
}

/// Elements, the start and the end of their window, and the shape of their class.
#[derive(FromPyObject)]
struct Elements<'py>(Bound<'py, PyList>, Option<(i64, i64)>, Option<Shape>);

impl Elements<'_> {
    /// Calls `write` detached, with the rows in their order.
    fn write(self, write: impl Fn(Batch) -> wellhead::Result<()> + Sync) -> PyResult<()> {
        let (py, Self(elements, window, shape)) = (self.0.py(), self);
        let own_fields = shape.as_ref().map(Shape::fields).transpose()?;
        let window = window.map(|(start, end)| Window {
            start: Timestamp::from_micros(start),
            end: Timestamp::from_micros(end),
        });
        let write = |rows: Rows| {
            let own_fields = own_fields.clone();
            let batch = (rows.count() > 0).then_some(Batch {
                rows,
                window,
                own_fields,
            });
            py.detach(|| batch.map_or(Ok(()), &write)).map_err(raise)
        };
        let (mut values, mut rows) = (Values::new(py)?, Vec::with_capacity(elements.len()));
        for element in elements {
            if let Ok(list) = element.cast::<PyList>() {
                for row in list {
                    rows.push(values.of_row(&row)?);
                }
            } else if let Some(batches) = crossing::batches_of(&element)? {
                write(Rows::Values(std::mem::take(&mut rows)))?;
                for batch in batches {
                    write(without_times(batch?, window)?.into())?;
                }
            } else {
                rows.push(values.of_row(&element)?);
            }
        }
        write(Rows::Values(rows))
    }
}

/// A `WindowInto` puts a whole batch into the window of its earliest row.
fn without_times(batch: RecordBatch, window: Option<Window>) -> PyResult<RecordBatch> {
    if let Some(window) = window.filter(|_| batch.column_by_name(times::COLUMN).is_some()) {
        let times = times::of(&batch).map_err(raise)?;
        if !times
            .iter()
            .all(|it| (window.start..window.end).contains(it))
        {
            return Err(PyValueError::new_err(
                "a batch has rows that belong in other windows than its own. Put wellhead.Unbatch() \
                 before the WindowInto.",
            ));
        }
    }
    Ok(times::without(batch))
}

#[pyclass(frozen, module = "wellhead._native")]
pub(crate) struct StagedWriter(pub(crate) Arc<write_files::StagedWriter>);

#[pymethods]
impl StagedWriter {
    fn write(&self, elements: Elements<'_>) -> PyResult<()> {
        elements.write(|batch| self.0.write(batch))
    }
}

#[pyclass(frozen, module = "wellhead._native")]
pub(crate) struct DirectWriter(Mutex<write_files::DirectWriter>);

#[pymethods]
impl DirectWriter {
    #[new]
    fn new(py: Python<'_>, settings: Settings) -> PyResult<Self> {
        let settings = settings.load()?;
        let writer = py.detach(|| write_files::DirectWriter::open(settings));
        Ok(Self(writer.map_err(raise)?.into()))
    }

    fn has_failed(&self, py: Python<'_>) -> bool {
        lock(py, &self.0).has_failed()
    }

    fn write(&self, elements: Elements<'_>, may_stay_open: bool) -> PyResult<()> {
        elements.write(|batch| wellhead::system::lock(&self.0).write(batch, may_stay_open))
    }

    /// `next_bundle` is in seconds.
    fn finish_bundle(&self, py: Python<'_>, next_bundle: Option<f64>) -> PyResult<Vec<String>> {
        let next = next_bundle.and_then(|it| Duration::try_from_secs_f64(it).ok());
        let finished = py.detach(|| wellhead::system::lock(&self.0).finish_bundle(next));
        finished.map_err(raise)
    }
}
