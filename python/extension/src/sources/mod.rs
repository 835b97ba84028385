//! The built-in sources. They are exported as those of any other wheel are.

pub(crate) mod files;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "kafka")]
mod kafka_columns;
mod read_files;
pub(crate) mod rows;
mod tail;
mod tuples;

use pyo3::prelude::*;
use wellhead_python::{poll, source};

/// Their classes are defined in Python, because the command loads this module without Beam.
pub(crate) fn add_loaders(module: &Bound<'_, PyModule>) -> PyResult<()> {
    #[cfg(feature = "kafka")]
    {
        module.add("KAFKA", source::loader::<kafka::Kafka>())?;
        module.add_function(wrap_pyfunction!(kafka::kafka_ends, module)?)?;
        module.add_function(wrap_pyfunction!(kafka::kafka_warnings, module)?)?;
        crate::kafka::add(module)?;
    }
    module.add("NEEDS_SCHEMA", crate::batches::of_reads::NEEDS_SCHEMA)?;
    module.add("FILES", poll::loader::<files::FilePoll>())?;
    module.add_function(wrap_pyfunction!(read_files::format_of, module)?)?;
    module.add("READ_FILES", source::loader::<read_files::Files>())?;
    module.add("TAIL", source::loader::<tail::Tail>())
}
