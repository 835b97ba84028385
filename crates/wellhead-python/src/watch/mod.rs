//! Watch, for the Python DoFn.

mod files;
mod poll;
mod termination;
mod tracker;
mod watcher;

use pyo3::prelude::*;
use wellhead::files::FileMetadata;
use wellhead::watch::OutputCodec;

use crate::convert::in_python;

pub(crate) use files::{FilePoll, Rules, check_pattern, files_id};
pub(crate) use poll::PythonPoll;
pub(crate) use termination::Termination;
pub(crate) use tracker::{Round, WatchRestriction, WatchTracker};
pub(crate) use watcher::{Poll, Settings, Watcher};

/// An output of any poll function. A native one becomes a Python object only when it is emitted.
pub(crate) enum Output {
    Python(Py<PyAny>),
    File(FileMetadata),
}

impl Output {
    pub(crate) fn to_python<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        match self {
            Self::Python(value) => Ok(value.bind(py).clone()),
            Self::File(file) => files::to_python(py, file),
        }
    }
}

/// Holds a Beam coder.
pub(crate) struct OutputCoder(pub(crate) Py<PyAny>);

impl OutputCodec<Output> for OutputCoder {
    fn encode(&self, output: &Output) -> wellhead::Result<Vec<u8>> {
        in_python(|py| {
            (self
                .0
                .call_method1(py, "encode", (output.to_python(py)?,))?)
            .extract(py)
        })
    }

    fn decode(&self, bytes: &[u8]) -> wellhead::Result<Output> {
        in_python(|py| self.0.call_method1(py, "decode", (bytes,))).map(Output::Python)
    }
}
