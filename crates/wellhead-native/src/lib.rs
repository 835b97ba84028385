//! `wellhead._native`: conversion between Python and the Rust rules.
//!
//! Calls into the rules run detached from the interpreter, and the adapters of Python sources and
//! poll functions attach again. So no thread waits for a lock while it holds the GIL.

mod chunk;
mod event_times;
mod read;
mod sources;
mod stage;
mod state;
mod testing;
mod watch;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::read::{
        Commit, ReadRestriction, ReadTracker, ReadTurn, Readers, TurnEnd, WatermarkPolicy,
        admit_ids, close_parked_readers, split_source,
    };
    #[pymodule_export]
    use crate::sources::files::{check_pattern, files_id};
    #[pymodule_export]
    use crate::stage::{Hold, Resume, Stage};
    #[pymodule_export]
    use crate::state::{Session, name_splits};
    #[pymodule_export]
    use crate::testing::{check_poll_fn, check_source};
    #[pymodule_export]
    use crate::watch::{PythonPoll, Round, Termination, WatchRestriction, WatchTracker, Watcher};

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
