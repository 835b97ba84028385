//! `wellhead._native`: conversion between Python and the Rust rules.
//!
//! Calls into the rules run detached from the interpreter, and the adapters of Python sources and
//! poll functions attach again. So no thread waits for a lock while it holds the GIL.

mod batches;
mod engine;
mod event_times;
mod graph;
#[cfg(feature = "kafka")]
mod kafka;
mod operating;
mod read;
mod restriction;
mod retry;
mod sources;
mod state;
mod testing;
mod turn;
mod watch;
mod write_files;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        batches::{Aggregation, Merged, Reducer, Unbatcher},
        engine::{BundleEnd, Engine, PendingAcks},
        graph::{Graph, RunnerProfile},
        operating::{
            catch_signal, check_metrics_address, forget_signal, note_signal, received_signal,
            serve_metrics,
        },
        read::{IdBuckets, WatermarkPolicy, close_parked_readers, split_source},
        restriction::{Restriction, Tracker},
        sources::files::{check_pattern, files_id},
        state::{Session, forget_paths, name_splits, report_failure},
        testing::{check_poll_fn, check_source},
        turn::{Outcome, Turn},
        watch::{PythonPoll, Termination},
        write_files::{DirectWriter, StagedWriter, check_file_settings},
    };

    /// Runs the `wellhead` command, and gives its exit code.
    #[pyfunction]
    fn run_command(py: Python<'_>, arguments: Vec<std::ffi::OsString>) -> u8 {
        py.detach(|| wellhead_cli::run(arguments))
    }

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        wellhead_python::boundary::forward_logs(module.py())?;
        crate::sources::add_loaders(module)
    }
}
