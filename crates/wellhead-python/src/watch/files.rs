//! The file poll function: local folders and S3 in Rust, every other scheme through Beam.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use wellhead::files::s3::{self, S3Files, S3Settings};
use wellhead::files::{
    EmptyMatch, FileMetadata, Found, Glob, Lister, LocalFiles, MatchFiles, Novelty, Selection,
    Settle, Visit,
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
    if pattern.starts_with(s3::SCHEME.as_bytes()) {
        s3::check_pattern(pattern).map_err(raise)?;
    }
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

/// The attributes of a `_selection.Selection`.
#[derive(FromPyObject)]
pub(crate) struct Rules {
    include: Vec<Vec<u8>>,
    exclude: Vec<Vec<u8>>,
    recursive: bool,
    skip_temporary: bool,
    state_file: Option<PathBuf>,
}

impl From<Rules> for Selection {
    fn from(rules: Rules) -> Self {
        let mut selection = Self::default();
        (selection.include, selection.exclude) = (rules.include, rules.exclude);
        (selection.recursive, selection.skip_temporary) = (rules.recursive, rules.skip_temporary);
        selection.own_files.extend(rules.state_file);
        selection
    }
}

/// What `Storage.s3_settings` gives.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct S3Options {
    access_key_id: Option<String>,
    secret_access_key: Option<String>,
    session_token: Option<String>,
    endpoint: Option<String>,
    region: Option<String>,
    plain_http: bool,
    skip_verification: bool,
    ca_bundle: Option<PathBuf>,
}

impl From<S3Options> for S3Settings {
    fn from(options: S3Options) -> Self {
        let mut settings = Self::default();
        settings.access_key_id = options.access_key_id;
        settings.secret_access_key = options.secret_access_key;
        settings.session_token = options.session_token;
        (settings.endpoint, settings.region) = (options.endpoint, options.region);
        settings.plain_http = options.plain_http;
        settings.skip_verification = options.skip_verification;
        settings.ca_bundle = options.ca_bundle;
        settings
    }
}

struct AnyFiles {
    local: LocalFiles,
    s3: OnceLock<S3Files>,
    /// A `_storage.Storage`.
    storage: Py<PyAny>,
}

/// The path, the size, the modification time in microseconds, and Beam's `FileMetadata`.
type RemoteFile = (Vec<u8>, u64, i64, Py<PyAny>);

type NativeLister<'a> = &'a dyn Lister<File = FileMetadata>;

impl AnyFiles {
    /// What lists `path`, unless that is left to Beam.
    fn native(&self, path: &[u8]) -> Result<Option<NativeLister<'_>>> {
        if !path.starts_with(s3::SCHEME.as_bytes()) {
            let is_local: bool = in_python(|py| {
                self.storage
                    .call_method1(py, "is_local", (path,))?
                    .extract(py)
            })?;
            return Ok(is_local.then_some(&self.local));
        }
        if let Some(files) = self.s3.get() {
            return Ok(Some(files));
        }
        let options: S3Options =
            in_python(|py| self.storage.call_method0(py, "s3_settings")?.extract(py))?;
        Ok(Some(self.s3.get_or_init(|| S3Files::new(options.into()))))
    }
}

impl Lister for AnyFiles {
    type File = Output;

    fn list(&self, pattern: &[u8], visit: &mut Visit<'_, Output>) -> Result<()> {
        if let Some(lister) = self.native(pattern)? {
            return lister.list(pattern, &mut |path, describe| {
                visit(path, &mut || {
                    Ok(describe()?.map(|found| found.map(Output::File)))
                })
            });
        }
        let remote: Vec<RemoteFile> = in_python(|py| {
            self.storage
                .call_method1(py, "list", (pattern,))?
                .extract(py)
        })?;
        for (path, size, modified, file) in remote {
            visit(&path, &mut || {
                Ok(Some(Found {
                    file: Output::Python(Python::attach(|py| file.clone_ref(py))),
                    size,
                    modified: Timestamp::from_micros(modified),
                    changed: None,
                }))
            })?;
        }
        Ok(())
    }

    fn exists(&self, path: &[u8]) -> Result<bool> {
        match self.native(path)? {
            Some(lister) => lister.exists(path),
            None => in_python(|py| {
                self.storage
                    .call_method1(py, "exists", (path,))?
                    .extract(py)
            }),
        }
    }
}

/// The attributes of a `_match.MatchSettings`. Times are microseconds.
#[derive(FromPyObject)]
struct Settings {
    updates: bool,
    cursor: bool,
    empty: String,
    selection: Rules,
    settle: Option<u64>,
    marker: Option<Vec<u8>>,
}

/// Polls file patterns.
#[pyclass(frozen, module = "wellhead._native")]
pub(crate) struct FilePoll(MatchFiles<AnyFiles>);

#[pymethods]
impl FilePoll {
    #[new]
    fn new(storage: Py<PyAny>, settings: Settings) -> Self {
        let mut files = MatchFiles::new(AnyFiles {
            local: LocalFiles::default(),
            s3: OnceLock::new(),
            storage,
        });
        files.novelty = match (settings.cursor, settings.updates) {
            (true, _) => Novelty::ModificationTime,
            (false, true) => Novelty::Modification,
            (false, false) => Novelty::Path,
        };
        files.empty = match settings.empty.as_str() {
            "DISALLOW" => EmptyMatch::Disallow,
            "ALLOW_IF_WILDCARD" => EmptyMatch::AllowIfWildcard,
            _ => EmptyMatch::Allow,
        };
        files.selection = settings.selection.into();
        files.settle = match (settings.settle, settings.marker) {
            (Some(micros), _) => Settle::After(Duration::from_micros(micros)),
            (None, Some(name)) => Settle::Marker(name),
            (None, None) => Settle::AtOnce,
        };
        Self(files)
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
