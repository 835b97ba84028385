//! A Rust poll function as a Python object, which Wellhead's own module calls.

use pyo3::prelude::*;
use pyo3::types::PyList;
use wellhead_core::Error;
use wellhead_core::watch::{PollFn, relay};

use crate::boundary::raise;

type Input<B> = <<B as PollBinding>::PollFn as PollFn>::Input;
type Output<B> = <<B as PollBinding>::PollFn as PollFn>::Output;

/// How the settings, inputs and outputs of a poll function are converted.
pub trait PollBinding: Sized + Send + Sync + 'static {
    type PollFn: PollFn<Input: Sync, Output: Send>;

    /// `settings` is a dict.
    fn load(settings: &Bound<'_, PyAny>) -> PyResult<Self>;

    fn poll_fn(&self) -> &Self::PollFn;

    fn input(input: &Bound<'_, PyAny>) -> PyResult<Input<Self>>;

    fn convert(py: Python<'_>, outputs: Vec<Output<Self>>) -> PyResult<Bound<'_, PyList>>;

    /// The exception for a poll that failed.
    fn raise(_py: Python<'_>, error: Error) -> PyErr {
        raise(error)
    }
}

/// The answer of [`relay::answer`], and the new outputs.
type Polled<'py> = (Vec<u8>, Bound<'py, PyList>);

trait AnyPollFn: Send + Sync {
    fn state_id(&self) -> Option<String>;
    fn poll<'py>(&self, input: &Bound<'py, PyAny>, question: &[u8]) -> PyResult<Polled<'py>>;
}

impl<B: PollBinding> AnyPollFn for B {
    fn state_id(&self) -> Option<String> {
        self.poll_fn().state_id()
    }

    fn poll<'py>(&self, input: &Bound<'py, PyAny>, question: &[u8]) -> PyResult<Polled<'py>> {
        let (py, input) = (input.py(), &B::input(input)?);
        let polled =
            py.detach(|| relay::answer(question, |round| self.poll_fn().poll(input, round)));
        let (answer, outputs) = polled.map_err(|error| B::raise(py, error))?;
        Ok((answer, B::convert(py, outputs)?))
    }
}

/// Makes a poll function of its settings.
#[pyclass(frozen)]
pub struct PollLoader(fn(&Bound<'_, PyAny>) -> PyResult<LoadedPollFn>);

/// The loader of `B`.
pub fn loader<B: PollBinding>() -> PollLoader {
    PollLoader(|settings| Ok(LoadedPollFn(Box::new(B::load(settings)?))))
}

#[pymethods]
impl PollLoader {
    fn load(&self, settings: &Bound<'_, PyAny>) -> PyResult<LoadedPollFn> {
        self.0(settings)
    }
}

#[pyclass(frozen)]
struct LoadedPollFn(Box<dyn AnyPollFn>);

#[pymethods]
impl LoadedPollFn {
    fn state_id(&self) -> Option<String> {
        self.0.state_id()
    }

    fn poll<'py>(&self, input: &Bound<'py, PyAny>, question: &[u8]) -> PyResult<Polled<'py>> {
        self.0.poll(input, question)
    }
}
