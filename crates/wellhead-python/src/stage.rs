//! Pacing, for both DoFns.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use wellhead::host::{self, Runner, StageId};

/// When a restriction carries on. Python only passes it along.
#[pyclass(frozen, module = "wellhead._native")]
pub(crate) struct Resume(pub(crate) wellhead::Resume);

/// One DoFn instance's view of its stage.
#[pyclass(module = "wellhead._native")]
pub(crate) struct Stage(Option<host::Stage>);

impl Stage {
    fn with<T: Send>(
        &mut self,
        py: Python<'_>,
        call: impl FnOnce(&mut host::Stage) -> T + Send,
    ) -> PyResult<T> {
        let stage = self.0.as_mut();
        let stage = stage.ok_or_else(|| PyValueError::new_err("the stage is closed"))?;
        Ok(py.detach(|| call(stage)))
    }
}

#[pymethods]
impl Stage {
    #[new]
    fn new(job: u64, transform: u64, runner: &str) -> Self {
        let runner = match runner {
            "fn_api" => Runner::FnApi,
            _ => Runner::Other,
        };
        Self(Some(host::Stage::new(StageId { job, transform }, runner)))
    }

    fn admit(&mut self, py: Python<'_>, resume: &Resume) -> PyResult<bool> {
        self.with(py, |stage| stage.admit(&resume.0))
    }

    fn defer(&mut self, py: Python<'_>, residual: &Resume) -> PyResult<(i64, u128)> {
        let deferral = self.with(py, |stage| stage.defer(&residual.0))?;
        Ok((deferral.watermark.micros(), deferral.delay.as_micros()))
    }

    fn finish_bundle(&mut self, py: Python<'_>) -> PyResult<f64> {
        self.with(py, |stage| stage.finish_bundle().as_secs_f64())
    }

    fn close(&mut self, py: Python<'_>) {
        py.detach(|| self.0 = None);
    }
}
