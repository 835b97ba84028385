//! Ships a Rust source or poll function to Apache Beam's Python SDK, in a wheel of your own.
//!
//! Call [`add_source`] or [`add_poll_fn`] in a `#[pymodule]`, and build it with maturin. The wheel
//! depends on the `wellhead` package. `examples/rust_source` in Wellhead's repository is a whole one.
//!
//! Only Python objects and versioned bytes pass between your module and Wellhead's, so they need not
//! come from one compiler or one release.

#[doc(hidden)]
pub mod boundary;
mod plain;
#[doc(hidden)]
pub mod poll;
#[doc(hidden)]
pub mod source;

use pyo3::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use wellhead_core::read::{Record, UnboundedSource};
use wellhead_core::watch::PollFn;

use plain::Plain;

/// Raised with each change to the methods of the classes in [`source`] and [`poll`].
const PROTOCOL: u32 = 1;

/// Adds the class `name` to `module`: a `wellhead.UnboundedSource` that reads `S`.
///
/// Its keyword arguments are the fields of `S`. Splits travel to workers and into savepoints in the
/// same form, so a field that a later version adds needs a `#[serde(default)]`.
pub fn add_source<S>(module: &Bound<'_, PyModule>, name: &str) -> PyResult<()>
where
    S: UnboundedSource<Reader: Send> + Serialize + DeserializeOwned + Send + Sync + 'static,
    Record<S>: for<'py> IntoPyObject<'py> + Send,
{
    add_class(module, name, "ExportedSource", source::loader::<Plain<S>>())
}

/// Adds the class `name` to `module`: a `wellhead.PollFn` that polls with `P`.
///
/// Its keyword arguments are the fields of `P`.
pub fn add_poll_fn<P>(module: &Bound<'_, PyModule>, name: &str) -> PyResult<()>
where
    P: PollFn + DeserializeOwned + Send + Sync + 'static,
    P::Input: for<'py> FromPyObjectOwned<'py> + Sync,
    P::Output: for<'py> IntoPyObject<'py> + Send,
{
    add_class(module, name, "ExportedPollFn", poll::loader::<Plain<P>>())
}

fn add_class<'py>(
    module: &Bound<'py, PyModule>,
    name: &str,
    base: &str,
    loader: impl IntoPyObject<'py>,
) -> PyResult<()> {
    boundary::forward_logs(module.py())?;
    let exported = module.py().import("wellhead._exported")?;
    let arguments = (
        PROTOCOL,
        exported.getattr(base)?,
        module.name()?,
        name,
        loader,
    );
    module.add(name, exported.call_method1("define", arguments)?)
}
