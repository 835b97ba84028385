//! The restriction of a Watch, its tracker, and the rounds that it claims.

use std::sync::{Arc, Mutex};

use pyo3::exceptions::PyBaseException;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple};
use wellhead_core::watch::{self, Polled, WatchClaim};
use wellhead_python::boundary::{lock, raise};

use super::{Output, OutputCoder};
use crate::chunk::{Chunk, pack};
use crate::stage::Resume;

/// Keeps a chunk small enough to cross a shuffle, where a runner does not fuse it away.
const LARGEST_CHUNK: usize = 4096;

/// What is left to do for one input.
#[pyclass(frozen, module = "wellhead._native")]
pub(crate) struct WatchRestriction(pub(crate) watch::WatchRestriction<Output>);

#[pymethods]
impl WatchRestriction {
    #[staticmethod]
    fn decode(py: Python<'_>, encoded: &[u8], output_coder: Py<PyAny>) -> PyResult<Self> {
        let coder = OutputCoder(output_coder);
        let decoded = py.detach(|| watch::WatchRestriction::decode(encoded, &coder));
        decoded.map(Self).map_err(raise)
    }

    fn encode<'py>(
        &self,
        py: Python<'py>,
        output_coder: Py<PyAny>,
    ) -> PyResult<Bound<'py, PyBytes>> {
        let coder = OutputCoder(output_coder);
        let encoded = py.detach(|| self.0.encode(&coder)).map_err(raise)?;
        Ok(PyBytes::new(py, &encoded))
    }

    #[getter]
    fn resume(&self) -> Option<Resume> {
        match &self.0 {
            watch::WatchRestriction::Polling(polling) => Some(Resume(polling.resume)),
            watch::WatchRestriction::Replay(_) => None,
        }
    }

    #[getter]
    fn size(&self) -> usize {
        match &self.0 {
            watch::WatchRestriction::Polling(polling) => polling.size(),
            watch::WatchRestriction::Replay(outputs) => 16 * outputs.len(),
        }
    }

    fn drained(&self, output_coder: Py<PyAny>) -> PyResult<Self> {
        self.0
            .drained(&OutputCoder(output_coder))
            .map(Self)
            .map_err(raise)
    }

    /// The round that makes no poll: a replay's outputs, or else nothing, with all the work left.
    fn without_polling(&self) -> Round {
        let (outputs, residual) = match self.0.clone() {
            watch::WatchRestriction::Polling(polling) => (Arc::default(), Some(polling)),
            watch::WatchRestriction::Replay(outputs) => (outputs, None),
        };
        Round::from(Polled::unpolled(outputs, residual))
    }
}

/// The new outputs of a round, and what is left after it.
#[pyclass(frozen, module = "wellhead._native")]
pub(crate) struct Round {
    pub(crate) polled: Polled<Output>,
    /// Whether the poll function was called.
    #[pyo3(get)]
    pub(super) called: bool,
    /// The transient exception after which the poll is to be tried again.
    #[pyo3(get)]
    pub(super) error: Option<Py<PyBaseException>>,
    #[pyo3(get)]
    pub(super) nears_limit: bool,
}

impl From<Polled<Output>> for Round {
    fn from(polled: Polled<Output>) -> Self {
        Self {
            polled,
            called: false,
            error: None,
            nears_limit: false,
        }
    }
}

#[pymethods]
impl Round {
    #[getter]
    fn late(&self) -> usize {
        self.polled.late
    }

    #[getter]
    fn emitted(&self) -> usize {
        self.polled.outputs.len()
    }

    #[getter]
    fn dropped(&self) -> usize {
        self.polled.dropped
    }

    #[getter]
    fn skipped(&self) -> usize {
        self.polled.skipped
    }

    #[getter]
    fn seen_keys(&self) -> Option<usize> {
        self.polled.residual.as_ref().map(watch::Polling::seen_keys)
    }

    #[getter]
    fn resume(&self) -> Option<Resume> {
        self.polled
            .residual
            .as_ref()
            .map(|next| Resume(next.resume))
    }

    /// The outputs, oldest first. With `pair`, each is `(input, output)`.
    fn chunks<'py>(&self, input: Bound<'py, PyAny>, pair: bool) -> PyResult<Vec<Chunk<'py>>> {
        let py = input.py();
        let element = |output: &Output| match pair {
            true => PyTuple::new(py, [&input, output.bind(py)]).map(Bound::into_any),
            false => Ok(output.bind(py).clone()),
        };
        let mut chunks = Vec::new();
        for outputs in self.polled.outputs.chunks(LARGEST_CHUNK) {
            let times: Vec<_> = outputs.iter().map(|output| output.timestamp).collect();
            let values = outputs.iter().map(|output| element(&output.value));
            chunks.extend(pack(py, &times, values.collect::<PyResult<Vec<_>>>()?)?);
        }
        Ok(chunks)
    }
}

/// Tracks one turn of one input.
#[pyclass(frozen, module = "wellhead._native")]
pub(crate) struct WatchTracker(Mutex<watch::WatchTracker<Output>>);

#[pymethods]
impl WatchTracker {
    #[new]
    fn new(restriction: &WatchRestriction) -> Self {
        Self(Mutex::new(watch::WatchTracker::new(restriction.0.clone())))
    }

    fn restriction(&self, py: Python<'_>) -> WatchRestriction {
        WatchRestriction(lock(py, &self.0).restriction().clone())
    }

    /// Claims `round`, or with `None` leave to begin.
    fn try_claim(&self, py: Python<'_>, round: Option<&Round>) -> bool {
        let claim = round.map_or(WatchClaim::Begin, |Round { polled, .. }| {
            WatchClaim::Round(Arc::clone(&polled.outputs), polled.residual.clone())
        });
        lock(py, &self.0).try_claim(claim)
    }

    fn try_split(
        &self,
        py: Python<'_>,
        _fraction: f64,
    ) -> Option<(WatchRestriction, WatchRestriction)> {
        let (primary, residual) = lock(py, &self.0).try_split()?;
        Some((WatchRestriction(primary), WatchRestriction(residual)))
    }

    fn is_done(&self, py: Python<'_>) -> bool {
        lock(py, &self.0).is_done()
    }

    fn is_bounded(&self, py: Python<'_>) -> bool {
        self.restriction(py).resume().is_none()
    }

    fn check_done(&self, py: Python<'_>) -> PyResult<()> {
        lock(py, &self.0).check_done().map_err(raise)
    }
}
