//! A Rust reader as a Python object, which hands over whole chunks.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyList;
use wellhead_core::Result;
use wellhead_core::read::{
    Acknowledgement, Budget, CheckpointMark, ReadStatus, Record, UnboundedReader, UnboundedSource,
};

use super::{Reader, SourceBinding};
use crate::boundary::{lock, raise};

/// The records, their microseconds as 8 little-endian bytes each, whether more are available at
/// once, and whether none ever will be.
type Chunk<'py> = (Bound<'py, PyList>, Vec<u8>, bool, bool);

type Checkpoint = (Option<Vec<u8>>, Option<Acknowledge>);

trait AnyReader: Send {
    fn read<'py>(&mut self, py: Python<'py>, budget: Budget) -> PyResult<Chunk<'py>>;
    fn checkpoint(&mut self, py: Python<'_>) -> PyResult<Checkpoint>;
    fn watermark(&mut self) -> Result<i64>;
    fn backlog(&mut self) -> Result<Option<u64>>;
    fn gap(&mut self) -> Option<String>;
    fn close(&mut self) -> Result<()>;
}

struct Typed<B: SourceBinding> {
    binding: Arc<B>,
    reader: Reader<B>,
    id_prefix: Option<Vec<u8>>,
}

impl<B: SourceBinding> Typed<B> {
    fn convert<'py>(
        &self,
        py: Python<'py>,
        records: Vec<Record<B::Source>>,
        times: &mut Vec<[u8; 8]>,
    ) -> PyResult<Bound<'py, PyList>> {
        let id_of = |record| self.binding.source().record_id(record);
        let Some(prefix) = &self.id_prefix else {
            if records.first().and_then(id_of).is_some() {
                return Err(PyTypeError::new_err(format!(
                    "{} has record ids, so its requires_deduping() must be true",
                    std::any::type_name::<B::Source>()
                )));
            }
            return self.binding.convert_some(py, records, times);
        };
        // A record with no id is never dropped.
        let unique = || fastrand::u128(..).to_le_bytes().to_vec();
        let ids = records
            .iter()
            .map(|record| id_of(record).unwrap_or_else(unique));
        let ids: Vec<_> = ids.map(|id| [prefix.as_slice(), &id].concat()).collect();
        PyList::new(py, ids.into_iter().zip(self.binding.convert(py, records)?))
    }
}

impl<B: SourceBinding> AnyReader for Typed<B> {
    fn read<'py>(&mut self, py: Python<'py>, budget: Budget) -> PyResult<Chunk<'py>> {
        let (mut batch, reader) = (Vec::new(), &mut self.reader);
        let status = py
            .detach(|| reader.read(&mut batch, budget))
            .map_err(raise)?;
        let mut times: Vec<_> = batch
            .iter()
            .map(|record| record.timestamp.micros().to_le_bytes())
            .collect();
        let records = batch.into_iter().map(|record| record.value).collect();
        let (has_more, has_ended) = (status == ReadStatus::More, status == ReadStatus::Finished);
        Ok((
            self.convert(py, records, &mut times)?,
            times.into_flattened(),
            has_more,
            has_ended,
        ))
    }

    fn checkpoint(&mut self, py: Python<'_>) -> PyResult<Checkpoint> {
        self.binding.report(py, &self.reader)?;
        let reader = &mut self.reader;
        py.detach(|| {
            let checkpoint = reader.checkpoint()?;
            let acknowledge = checkpoint
                .acknowledgement
                .map(|run| Acknowledge(Mutex::new(Some(run))));
            Ok((
                checkpoint.mark.map(|mark| mark.encode()).transpose()?,
                acknowledge,
            ))
        })
        .map_err(raise)
    }

    fn watermark(&mut self) -> Result<i64> {
        Ok(self.reader.watermark()?.micros())
    }

    fn backlog(&mut self) -> Result<Option<u64>> {
        self.reader.backlog()
    }

    fn gap(&mut self) -> Option<String> {
        self.reader.gap()
    }

    fn close(&mut self) -> Result<()> {
        self.reader.close()
    }
}

/// It holds nothing once it is closed, so that a slow `Drop` does not run under the GIL.
#[pyclass(frozen)]
pub(super) struct OpenReader(Mutex<Option<Box<dyn AnyReader>>>);

impl OpenReader {
    pub(super) fn new<B: SourceBinding>(
        binding: Arc<B>,
        reader: Reader<B>,
        id_prefix: Option<Vec<u8>>,
    ) -> Self {
        Self(Mutex::new(Some(Box::new(Typed {
            binding,
            reader,
            id_prefix,
        }))))
    }

    fn with<T>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&mut dyn AnyReader) -> PyResult<T>,
    ) -> PyResult<T> {
        match &mut *lock(py, &self.0) {
            Some(reader) => call(reader.as_mut()),
            None => Err(PyTypeError::new_err("the reader is closed")),
        }
    }
}

#[pymethods]
impl OpenReader {
    fn read<'py>(&self, py: Python<'py>, records: usize, micros: u64) -> PyResult<Chunk<'py>> {
        let time = Duration::from_micros(micros);
        self.with(py, |reader| reader.read(py, Budget { records, time }))
    }

    fn checkpoint(&self, py: Python<'_>) -> PyResult<Checkpoint> {
        self.with(py, |reader| reader.checkpoint(py))
    }

    fn watermark(&self, py: Python<'_>) -> PyResult<i64> {
        self.with(py, |reader| py.detach(|| reader.watermark()).map_err(raise))
    }

    fn backlog(&self, py: Python<'_>) -> PyResult<Option<u64>> {
        self.with(py, |reader| py.detach(|| reader.backlog()).map_err(raise))
    }

    fn gap(&self, py: Python<'_>) -> PyResult<Option<String>> {
        self.with(py, |reader| Ok(reader.gap()))
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let reader = lock(py, &self.0).take();
        py.detach(|| reader.map_or(Ok(()), |mut reader| reader.close()))
            .map_err(raise)
    }
}

#[pyclass(frozen)]
struct Acknowledge(Mutex<Option<Acknowledgement>>);

#[pymethods]
impl Acknowledge {
    fn __call__(&self, py: Python<'_>) -> PyResult<()> {
        let run = lock(py, &self.0).take();
        py.detach(|| run.map_or(Ok(()), |run| run())).map_err(raise)
    }
}
