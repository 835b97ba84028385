//! A source and a poll function in Rust, as a wheel for Beam.

mod numbers;
mod words;

use pyo3::prelude::*;

#[pymodule]
fn rust_source(module: &Bound<'_, PyModule>) -> PyResult<()> {
    wellhead_python::add_source::<numbers::Numbers>(module, "Numbers")?;
    wellhead_python::add_poll_fn::<words::Words>(module, "Words")
}
