//! Errors, times and locks across the boundary.

use std::error::Error as _;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::exceptions::{
    PyConnectionError, PyRuntimeError, PyTimeoutError, PyTypeError, PyValueError,
};
use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use wellhead::{Error, ErrorKind, Timestamp};

/// Carries a Python exception through Rust, so that [`raise`] can raise it again intact.
pub(crate) fn carry(kind: ErrorKind, exception: PyErr) -> Error {
    Error::new(kind, &exception).caused_by(exception)
}

/// Runs Python code from within the rules.
pub(crate) fn in_python<T>(run: impl FnOnce(Python<'_>) -> PyResult<T>) -> wellhead::Result<T> {
    Python::attach(|py| {
        run(py).map_err(|exception| {
            let transient = exception.is_instance_of::<PyConnectionError>(py)
                || exception.is_instance_of::<PyTimeoutError>(py);
            let kind = if transient {
                ErrorKind::Transient
            } else {
                ErrorKind::UserCode
            };
            carry(kind, exception)
        })
    })
}

/// The exception for `error`.
pub(crate) fn raise(error: Error) -> PyErr {
    if let Some(carried) = error.source().and_then(|e| e.downcast_ref::<PyErr>()) {
        return Python::attach(|py| carried.clone_ref(py));
    }
    let message = error.to_string();
    match error.kind() {
        ErrorKind::Transient => PyConnectionError::new_err(message),
        ErrorKind::Configuration | ErrorKind::State => PyValueError::new_err(message),
        ErrorKind::Contract => PyTypeError::new_err(message),
        _ => PyRuntimeError::new_err(message),
    }
}

/// Locks `mutex`, giving up the GIL while it waits.
pub(crate) fn lock<'a, T>(py: Python<'_>, mutex: &'a Mutex<T>) -> MutexGuard<'a, T> {
    mutex
        .lock_py_attached(py)
        .unwrap_or_else(PoisonError::into_inner)
}

/// Reads the event times that users' code gives, once for each record.
pub(crate) struct EventTimes {
    /// Beam's `Timestamp` class.
    class: Py<PyAny>,
    /// Takes any other value to microseconds, or raises an error that names its origin.
    convert: Py<PyAny>,
    /// The last `Timestamp`. Records often share one, and its `micros` is slow to compute.
    last: Option<(Py<PyAny>, Timestamp)>,
}

impl EventTimes {
    pub(crate) fn new(convert: Bound<'_, PyAny>) -> PyResult<Self> {
        static CLASS: pyo3::sync::PyOnceLock<Py<PyAny>> = pyo3::sync::PyOnceLock::new();
        let class = CLASS.import(convert.py(), "apache_beam.utils.timestamp", "Timestamp")?;
        Ok(Self {
            class: class.clone().unbind(),
            convert: convert.unbind(),
            last: None,
        })
    }

    pub(crate) fn read(&mut self, time: Bound<'_, PyAny>) -> PyResult<Timestamp> {
        let py = time.py();
        if let Some((last, timestamp)) = &self.last
            && last.is(&time)
        {
            return Ok(*timestamp);
        }
        if time.get_type().is(&self.class)
            && let Ok(micros) =
                (time.getattr(pyo3::intern!(py, "micros"))).and_then(|m| m.extract())
            && Timestamp::from_micros(micros).micros() == micros
        {
            let timestamp = Timestamp::from_micros(micros);
            self.last = Some((time.unbind(), timestamp));
            return Ok(timestamp);
        }
        let micros = self.convert.bind(py).call1((time,))?;
        micros.extract().map(Timestamp::from_micros)
    }
}
