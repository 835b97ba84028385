//! Watch, for the Python DoFn.

mod files;
mod poll;
mod termination;
mod tracker;
mod watcher;

use pyo3::prelude::*;
use wellhead::files::FileMetadata;

pub(crate) use files::{FilePoll, check_pattern};
pub(crate) use poll::PythonPoll;
pub(crate) use termination::Termination;
pub(crate) use tracker::{Round, WatchRestriction, WatchTracker};
pub(crate) use watcher::Watcher;

/// An output of any poll function. A native one becomes a Python object only when it is emitted.
enum Output {
    Python(Py<PyAny>),
    LocalFile(FileMetadata),
}

impl Output {
    fn to_python<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        match self {
            Self::Python(value) => Ok(value.bind(py).clone()),
            Self::LocalFile(file) => files::to_python(py, file),
        }
    }
}
