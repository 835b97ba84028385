//! Arrow batches as the elements of a pipeline.

mod aggregate;
pub(crate) mod crossing;
pub(crate) mod of_reads;
mod unbatch;

use std::fmt::Display;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

pub(crate) use aggregate::{Aggregation, Merged, Reducer};
pub(crate) use unbatch::Unbatcher;

pub(crate) fn refusal(error: impl Display) -> PyErr {
    PyValueError::new_err(format!("an Arrow batch cannot be used: {error}"))
}
