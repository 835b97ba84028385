//! `wellhead._native`: conversion between Python and the Rust rules.
//!
//! Calls into the rules run detached from the interpreter, and the adapters of Python sources and
//! poll functions attach again. So no thread waits for a lock while it holds the GIL.

mod chunk;
mod convert;
mod read;
mod stage;
mod state;
mod tail;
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
    use crate::stage::{Hold, Resume, Stage};
    #[pymodule_export]
    use crate::state::{Session, name_splits};
    #[pymodule_export]
    use crate::tail::{Tail, TailReader};
    #[pymodule_export]
    use crate::testing::{check_poll_fn, check_source};
    #[pymodule_export]
    use crate::watch::{
        FilePoll, PythonPoll, Round, Termination, WatchRestriction, WatchTracker, Watcher,
        check_pattern, files_id,
    };

    /// Runs the `wellhead` command, and gives its exit code.
    #[pyfunction]
    fn run_command(py: Python<'_>, arguments: Vec<std::ffi::OsString>) -> u8 {
        py.detach(|| wellhead_cli::run(arguments))
    }

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        // Levels are not cached, so logging may be configured after the import. A second import of
        // the module finds the logger installed, which is as good.
        let _ = pyo3_log::Logger::new(module.py(), pyo3_log::Caching::Loggers)?
            .set_prefix("wellhead")
            .install();
        Ok(())
    }
}
