//! Signals and metrics.

use std::net::SocketAddr;

use pyo3::prelude::*;
use wellhead::status;
use wellhead_cli::signals;
use wellhead_python::boundary::raise;

/// Has the first signal of this kind ask every stage to stop, and a second one kill.
#[pyfunction]
pub(crate) fn catch_signal(number: i32) -> PyResult<()> {
    Ok(signals::catch(number)?)
}

/// For a signal that Python has caught instead.
#[pyfunction]
pub(crate) fn note_signal(number: i32) {
    signals::on_signal(number);
}

#[pyfunction]
pub(crate) fn received_signal() -> Option<i32> {
    signals::received()
}

#[pyfunction]
pub(crate) fn forget_signal() {
    signals::forget();
}

fn address_of(text: &str) -> PyResult<SocketAddr> {
    status::metrics_address(text).map_err(raise)
}

#[pyfunction]
pub(crate) fn check_metrics_address(text: &str) -> PyResult<()> {
    address_of(text).map(drop)
}

#[pyfunction]
pub(crate) fn serve_metrics(py: Python<'_>, address: &str) -> PyResult<()> {
    let address = address_of(address)?;
    py.detach(|| status::serve_metrics(address)).map_err(raise)
}
