//! Binds a type whose settings serde converts, and whose records convert themselves.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyList;
use serde::Serialize;
use serde::de::DeserializeOwned;
use wellhead_core::read::{Record, UnboundedSource};
use wellhead_core::watch::PollFn;

use crate::poll::PollBinding;
use crate::source::SourceBinding;

pub(crate) struct Plain<T>(T);

impl<T: DeserializeOwned> Plain<T> {
    /// A misspelt setting would otherwise leave its default in force.
    fn parse(settings: &Bound<'_, PyAny>) -> PyResult<Self> {
        let mut unknown = None;
        let mut note = |path: serde_ignored::Path<'_>| unknown = Some(path.to_string());
        let mut fields = pythonize::Depythonizer::from_object(settings);
        let fields = serde_ignored::Deserializer::new(&mut fields, &mut note);
        let parsed = serde_path_to_error::deserialize(fields);
        let fault = match (unknown, parsed) {
            (None, Ok(value)) => return Ok(Self(value)),
            (Some(name), _) => format!("there is no setting {name}"),
            (None, Err(error)) => error.to_string(),
        };
        Err(PyTypeError::new_err(fault))
    }
}

impl<S> SourceBinding for Plain<S>
where
    S: UnboundedSource<Reader: Send> + Serialize + DeserializeOwned + Send + Sync + 'static,
    Record<S>: for<'py> IntoPyObject<'py> + Send,
{
    type Source = S;

    fn load(settings: &Bound<'_, PyAny>) -> PyResult<Self> {
        Self::parse(settings)
    }

    fn source(&self) -> &S {
        &self.0
    }

    fn settings_of<'py>(py: Python<'py>, split: &S) -> PyResult<Bound<'py, PyAny>> {
        Ok(pythonize::pythonize(py, split)?)
    }

    fn convert<'py>(
        &self,
        py: Python<'py>,
        records: Vec<Record<S>>,
    ) -> PyResult<Bound<'py, PyList>> {
        PyList::new(py, records)
    }
}

impl<P> PollBinding for Plain<P>
where
    P: PollFn + DeserializeOwned + Send + Sync + 'static,
    P::Input: for<'py> FromPyObjectOwned<'py> + Sync,
    P::Output: for<'py> IntoPyObject<'py> + Send,
{
    type PollFn = P;

    fn load(settings: &Bound<'_, PyAny>) -> PyResult<Self> {
        Self::parse(settings)
    }

    fn poll_fn(&self) -> &P {
        &self.0
    }

    fn input(input: &Bound<'_, PyAny>) -> PyResult<P::Input> {
        input.extract().map_err(Into::into)
    }

    fn convert(py: Python<'_>, outputs: Vec<P::Output>) -> PyResult<Bound<'_, PyList>> {
        PyList::new(py, outputs)
    }
}
