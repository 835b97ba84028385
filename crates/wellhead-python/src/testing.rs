//! The test kit, for sources and poll functions written in Python.

use pyo3::exceptions::PyAssertionError;
use pyo3::prelude::*;
use wellhead::testing::{self, Fault, Finding, SourceUnderTest};

use crate::convert::{in_python, raise};
use crate::read::PythonSource;

/// An `AssertionError`, whose cause is the user's exception if there was one.
pub(crate) fn assertion(py: Python<'_>, finding: Finding) -> PyErr {
    let error = PyAssertionError::new_err(finding.to_string());
    if let Fault::Failed(cause) = finding.fault {
        error.set_cause(py, Some(raise(cause)));
    }
    error
}

/// `make` gives a `SourceAdapter`.
#[pyfunction]
pub(crate) fn check_source(
    py: Python<'_>,
    make: Py<PyAny>,
    name: Py<PyAny>,
    open_resources: Py<PyAny>,
    may_repeat: bool,
    max_records: usize,
    seeds: Vec<u64>,
) -> PyResult<()> {
    let subject = SourceUnderTest {
        make: &|| in_python(|py| make.call0(py)).map(PythonSource),
        name: &|record| in_python(|py| name.call1(py, (record,))?.extract(py)),
        open_resources: &|| in_python(|py| open_resources.call0(py)?.extract(py)),
        may_repeat,
        max_records,
    };
    testing::check_source(&subject, seeds).map_err(|finding| assertion(py, finding))
}
