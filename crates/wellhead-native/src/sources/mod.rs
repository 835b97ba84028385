//! The built-in sources. They are exported as those of any other wheel are.

pub(crate) mod files;
#[cfg(feature = "kafka")]
mod kafka;
mod tail;

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use wellhead_python::{poll, source};

/// Their classes are defined in Python, because the command loads this module without Beam.
pub(crate) fn add_loaders(module: &Bound<'_, PyModule>) -> PyResult<()> {
    #[cfg(feature = "kafka")]
    {
        module.add("KAFKA", source::loader::<kafka::Kafka>())?;
        module.add_function(wrap_pyfunction!(kafka::kafka_ends, module)?)?;
    }
    module.add("FILES", poll::loader::<files::FilePoll>())?;
    module.add("TAIL", source::loader::<tail::Tail>())
}

/// Makes instances of a named tuple without running its `__new__`, which is written in Python.
struct NamedTuple<'py> {
    class: Bound<'py, PyAny>,
    new: Bound<'py, PyAny>,
}

impl<'py> NamedTuple<'py> {
    fn new(class: Bound<'py, PyAny>) -> PyResult<Self> {
        let new = class.py().get_type::<PyTuple>().getattr("__new__")?;
        Ok(Self { class, new })
    }

    fn of(&self, fields: impl IntoPyObject<'py, Target = PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        self.new.call1((&self.class, fields))
    }
}
