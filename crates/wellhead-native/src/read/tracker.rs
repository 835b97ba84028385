//! The restriction of a read, and its tracker.

use std::sync::Mutex;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use wellhead::host::{fresh_ticket, now};
use wellhead_core::read::{self, Bounds, ReadClaim};
use wellhead_python::boundary::{lock, raise};

use crate::stage::Resume;

/// What is left to read of one split.
#[pyclass(frozen, eq, module = "wellhead._native")]
#[derive(PartialEq)]
pub(crate) struct ReadRestriction(pub(crate) read::ReadRestriction);

#[pymethods]
impl ReadRestriction {
    #[staticmethod]
    fn initial(records: Option<usize>, micros: Option<u64>) -> Self {
        let until = micros.map(|micros| now() + Duration::from_micros(micros));
        let bounds = Bounds { records, until };
        Self(read::ReadRestriction::initial(bounds, fresh_ticket()))
    }

    fn drained(&self) -> Self {
        Self(self.0.drained())
    }

    #[getter]
    fn backlog(&self) -> Option<u64> {
        self.0.backlog()
    }

    #[staticmethod]
    fn decode(encoded: &[u8]) -> PyResult<Self> {
        read::ReadRestriction::decode(encoded)
            .map(Self)
            .map_err(raise)
    }

    fn encode<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &self.0.encode().map_err(raise)?))
    }

    #[getter]
    fn resume(&self) -> Option<Resume> {
        self.0.resume().copied().map(Resume)
    }
}

/// Tracks one turn of one split.
#[pyclass(frozen, module = "wellhead._native")]
pub(crate) struct ReadTracker(Mutex<read::ReadTracker>);

#[pymethods]
impl ReadTracker {
    #[new]
    fn new(restriction: &ReadRestriction) -> Self {
        Self(Mutex::new(read::ReadTracker::new(restriction.0.clone())))
    }

    fn restriction(&self, py: Python<'_>) -> ReadRestriction {
        ReadRestriction(lock(py, &self.0).restriction().clone())
    }

    /// Claims the checkpoint that leaves `residual`, or with `None` one more chunk.
    fn try_claim(&self, py: Python<'_>, residual: Option<&ReadRestriction>) -> bool {
        let claim = residual.map_or(ReadClaim::Chunk, |r| ReadClaim::Checkpoint(r.0.clone()));
        lock(py, &self.0).try_claim(claim)
    }

    fn try_split(
        &self,
        py: Python<'_>,
        fraction: f64,
    ) -> Option<(ReadRestriction, ReadRestriction)> {
        let (primary, residual) = lock(py, &self.0).try_split(fraction)?;
        Some((ReadRestriction(primary), ReadRestriction(residual)))
    }

    fn is_done(&self, py: Python<'_>) -> bool {
        lock(py, &self.0).is_done()
    }

    fn is_bounded(&self, py: Python<'_>) -> bool {
        lock(py, &self.0).restriction().resume().is_none()
    }

    fn check_done(&self, py: Python<'_>) -> PyResult<()> {
        lock(py, &self.0).check_done().map_err(raise)
    }
}
