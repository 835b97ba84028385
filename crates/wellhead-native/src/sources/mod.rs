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

/// Hides a tuple of strings, numbers and bytes from the garbage collector, as it can be in no cycle.
/// A chunk of them would otherwise set off collections of Beam's whole heap.
#[allow(unsafe_code)]
fn untracked(tuple: Bound<'_, PyAny>) -> Bound<'_, PyAny> {
    if tuple.is_instance_of::<PyTuple>() {
        // SAFETY: a tuple supports collection, and may be untracked at any time, as Python's own are.
        unsafe { pyo3::ffi::PyObject_GC_UnTrack(tuple.as_ptr().cast()) }
    }
    tuple
}
