//! The file poll function: local folders in Rust, every other scheme through Beam.

use std::ffi::OsString;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyBytes;
use wellhead::files::{
    EmptyMatch, FileMetadata, Glob, Lister, LocalFiles, MatchFiles, Novelty, Visit,
};
use wellhead::watch::{PollFn, Promise, Round};
use wellhead::{ErrorKind, Result, Timestamp};

use super::Output;
use crate::convert::{carry, in_python, raise};

const FILESYSTEM: &str = "apache_beam.io.filesystem";

/// Beam's `FileMetadata` for `file`.
pub(super) fn to_python<'py>(py: Python<'py>, file: &FileMetadata) -> PyResult<Bound<'py, PyAny>> {
    static CLASS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let class = CLASS.import(py, FILESYSTEM, "FileMetadata")?;
    class.call1((file.path.as_os_str(), file.size, file.modified_seconds))
}

/// Raises `ValueError` unless `pattern` is a valid file pattern.
#[pyfunction]
pub(crate) fn check_pattern(pattern: &[u8]) -> PyResult<()> {
    Glob::new(pattern).map(drop).map_err(raise)
}

/// The id in a state file of a watch over files.
#[pyfunction]
pub(crate) fn files_id(pattern: Option<&[u8]>, by_time: bool) -> String {
    let novelty = if by_time {
        Novelty::Modification
    } else {
        Novelty::Path
    };
    novelty.state_id(pattern)
}

struct AnyFiles {
    local: LocalFiles,
    /// Takes a pattern to `[(path, modified microseconds, FileMetadata)]`, or to `None` if it is
    /// local.
    list_remote: Py<PyAny>,
}

type RemoteFile = (Vec<u8>, i64, Py<PyAny>);

impl Lister for AnyFiles {
    type File = Output;

    fn list(&self, pattern: &[u8], visit: &mut Visit<'_, Output>) -> Result<()> {
        let remote: Option<Vec<RemoteFile>> = in_python(|py| {
            let listing = self.list_remote.call1(py, (PyBytes::new(py, pattern),))?;
            listing.extract(py)
        })?;
        let Some(remote) = remote else {
            return self.local.list(pattern, &mut |path, describe| {
                visit(path, &mut || {
                    Ok(describe()?.map(|(file, modified)| (Output::LocalFile(file), modified)))
                })
            });
        };
        for (path, modified, file) in remote {
            let mut found = Some((Output::Python(file), Timestamp::from_micros(modified)));
            visit(&path, &mut || Ok(found.take()))?;
        }
        Ok(())
    }
}

/// Polls file patterns.
#[pyclass(frozen, module = "wellhead._native")]
pub(crate) struct FilePoll(MatchFiles<AnyFiles>);

#[pymethods]
impl FilePoll {
    #[new]
    fn new(list_remote: Py<PyAny>, updates: bool, cursor: bool, empty: &str) -> Self {
        Self(MatchFiles {
            lister: AnyFiles {
                local: LocalFiles::default(),
                list_remote,
            },
            novelty: match (cursor, updates) {
                (true, _) => Novelty::ModificationTime,
                (false, true) => Novelty::Modification,
                (false, false) => Novelty::Path,
            },
            empty: match empty {
                "DISALLOW" => EmptyMatch::Disallow,
                "ALLOW_IF_WILDCARD" => EmptyMatch::AllowIfWildcard,
                _ => EmptyMatch::Allow,
            },
        })
    }
}

impl FilePoll {
    pub(super) fn poll(&self, input: &Py<PyAny>, round: &mut Round<'_, Output>) -> Result<Promise> {
        let pattern: OsString = in_python(|py| input.extract(py))?;
        self.0
            .poll(&pattern.into_encoded_bytes(), round)
            .map_err(|error| {
                if error.kind() != ErrorKind::Configuration {
                    return error;
                }
                // Beam reports a failed match with this class, and callers catch it.
                Python::attach(|py| {
                    let class = py.import(FILESYSTEM).and_then(|m| m.getattr("BeamIOError"));
                    let exception = class.and_then(|class| class.call1((error.to_string(),)));
                    carry(
                        error.kind(),
                        exception.map_or_else(|e| e, PyErr::from_value),
                    )
                })
            })
    }
}
