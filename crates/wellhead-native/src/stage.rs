//! Pacing and watermarks, for both DoFns.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use wellhead::host::{self, Runner, StageId};
use wellhead_core::Timestamp;

/// When a restriction carries on.
#[pyclass(frozen, module = "wellhead._native")]
pub(crate) struct Resume(pub(crate) wellhead_core::Resume);

#[pymethods]
impl Resume {
    #[getter]
    fn watermark(&self) -> i64 {
        self.0.watermark.micros()
    }
}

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

/// The runner that `wellhead._runners.Runner` calls `name`.
pub(crate) fn runner(name: &Bound<'_, PyAny>) -> PyResult<Runner> {
    Ok(match name.extract()? {
        "fn_api" => Runner::FnApi,
        "prism" => Runner::Prism,
        "flink" => Runner::Flink,
        _ => Runner::Other,
    })
}

/// Holds a stage's watermark until a bundle is committed.
#[pyclass(frozen, module = "wellhead._native")]
pub(crate) struct Hold(host::Hold);

#[pymethods]
impl Hold {
    fn release(&self, py: Python<'_>) {
        py.detach(|| self.0.release());
    }
}

#[pymethods]
impl Stage {
    #[new]
    fn new(job: u64, transform: u64, #[pyo3(from_py_with = runner)] runner: Runner) -> Self {
        Self(Some(host::Stage::new(StageId { job, transform }, runner)))
    }

    fn announce(&mut self, py: Python<'_>, resume: &Resume) -> PyResult<Option<i64>> {
        self.with(py, |stage| stage.announce(&resume.0).map(Timestamp::micros))
    }

    fn reported(&mut self, py: Python<'_>, resume: &Resume) -> PyResult<i64> {
        self.with(py, |stage| stage.reported(&resume.0).micros())
    }

    fn retire(&mut self, py: Python<'_>, resume: &Resume) -> PyResult<Option<Hold>> {
        self.with(py, |stage| stage.retire(&resume.0).map(Hold))
    }

    fn admit(&mut self, py: Python<'_>, resume: &Resume) -> PyResult<bool> {
        self.with(py, |stage| stage.admit(&resume.0))
    }

    fn defer(
        &mut self,
        py: Python<'_>,
        resume: &Resume,
        residual: &Resume,
    ) -> PyResult<(i64, u128)> {
        let deferral = self.with(py, |stage| stage.defer(&resume.0, &residual.0))?;
        Ok((deferral.watermark.micros(), deferral.delay.as_micros()))
    }

    fn finish_bundle(&mut self, py: Python<'_>) -> PyResult<f64> {
        self.with(py, |stage| stage.finish_bundle().as_secs_f64())
    }

    fn close(&mut self, py: Python<'_>) {
        py.detach(|| self.0 = None);
    }
}
