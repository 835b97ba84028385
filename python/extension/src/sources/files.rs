//! The file poll function: local folders and S3 in Rust, every other scheme through Beam.

use std::ffi::OsString;
use std::path::PathBuf;
#[cfg(feature = "s3")]
use std::sync::OnceLock;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyList;
#[cfg(feature = "s3")]
use wellhead::files::s3::{self, S3Files, S3Settings};
use wellhead::files::{
    Coverage, EmptyMatch, FileMetadata, Found, Glob, Lister, LocalFiles, MatchFiles, Novelty,
    Scope, Selection, Settle, Visit,
};
use wellhead::{Error, ErrorKind, Result, Timestamp};
use wellhead_python::boundary::{in_python, raise};
use wellhead_python::poll::PollBinding;

const FILESYSTEM: &str = "apache_beam.io.filesystem";
const S3_SCHEME: &[u8] = b"s3://";

#[cfg(not(feature = "s3"))]
fn without_s3<T>() -> Result<T> {
    let message = "This Wellhead was built without S3. Run `make build`.";
    Err(Error::new(ErrorKind::Configuration, message))
}

/// A native one becomes a Python object only if it is new.
pub(crate) enum Output {
    Python(Py<PyAny>),
    File(FileMetadata),
}

/// Raises `ValueError` unless `pattern` is a valid file pattern.
#[pyfunction]
pub(crate) fn check_pattern(pattern: &[u8]) -> PyResult<()> {
    if pattern.starts_with(S3_SCHEME) {
        #[cfg(feature = "s3")]
        s3::check_pattern(pattern).map_err(raise)?;
        #[cfg(not(feature = "s3"))]
        without_s3::<()>().map_err(raise)?;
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

/// A `_selection.Selection`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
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

pub(super) fn settle_of(micros: Option<u64>, marker: Option<Vec<u8>>) -> Settle {
    match (micros, marker) {
        (Some(micros), _) => Settle::After(Duration::from_micros(micros)),
        (None, Some(name)) => Settle::Marker(name),
        (None, None) => Settle::AtOnce,
    }
}

/// What `storage.s3_settings` gives.
#[cfg(feature = "s3")]
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct S3Options {
    access_key_id: Option<String>,
    secret_access_key: Option<String>,
    session_token: Option<String>,
    endpoint: Option<String>,
    region: Option<String>,
    plain_http: bool,
    skip_verification: bool,
    ca_bundle: Option<PathBuf>,
}

#[cfg(feature = "s3")]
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

pub(crate) struct AnyFiles {
    local: LocalFiles,
    #[cfg(feature = "s3")]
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
        if !path.starts_with(S3_SCHEME) {
            let is_local: bool = in_python(|py| {
                self.storage
                    .call_method1(py, "is_local", (path,))?
                    .extract(py)
            })?;
            return Ok(is_local.then_some(&self.local));
        }
        self.s3().map(Some)
    }

    #[cfg(not(feature = "s3"))]
    fn s3(&self) -> Result<NativeLister<'_>> {
        without_s3()
    }

    #[cfg(feature = "s3")]
    fn s3(&self) -> Result<NativeLister<'_>> {
        if let Some(files) = self.s3.get() {
            return Ok(files);
        }
        let options: S3Options =
            in_python(|py| self.storage.call_method0(py, "s3_settings")?.extract(py))?;
        Ok(self.s3.get_or_init(|| S3Files::new(options.into())))
    }
}

impl Lister for AnyFiles {
    type File = Output;

    fn list_within(
        &self,
        pattern: &[u8],
        scope: &Scope<'_>,
        visit: &mut Visit<'_, Output>,
    ) -> Result<Coverage> {
        if let Some(lister) = self.native(pattern)? {
            return lister.list_within(pattern, scope, &mut |path, describe| {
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
                    etag: None,
                    birth: None,
                }))
            })?;
        }
        Ok(Coverage::default())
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

/// The settings of a `_match._FilePoll`. Times are microseconds.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Settings {
    storage: Py<PyAny>,
    updates: bool,
    cursor: bool,
    empty: String,
    selection: Rules,
    settle: Option<u64>,
    marker: Option<Vec<u8>>,
}

/// Polls file patterns.
pub(crate) struct FilePoll(MatchFiles<AnyFiles>);

impl PollBinding for FilePoll {
    type PollFn = MatchFiles<AnyFiles>;

    fn load(settings: &Bound<'_, PyAny>) -> PyResult<Self> {
        let settings: Settings = settings.extract()?;
        let mut files = MatchFiles::new(AnyFiles {
            local: LocalFiles::default(),
            #[cfg(feature = "s3")]
            s3: OnceLock::new(),
            storage: settings.storage,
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
        files.settle = settle_of(settings.settle, settings.marker);
        Ok(Self(files))
    }

    fn poll_fn(&self) -> &MatchFiles<AnyFiles> {
        &self.0
    }

    fn input(pattern: &Bound<'_, PyAny>) -> PyResult<Vec<u8>> {
        Ok(pattern.extract::<OsString>()?.into_encoded_bytes())
    }

    fn convert(py: Python<'_>, outputs: Vec<Output>) -> PyResult<Bound<'_, PyList>> {
        static CLASS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let class = CLASS.import(py, FILESYSTEM, "FileMetadata")?;
        let files = outputs.into_iter().map(|output| match output {
            Output::Python(file) => Ok(file.into_bound(py)),
            Output::File(file) => {
                class.call1((file.path.as_os_str(), file.size, file.modified_seconds))
            }
        });
        PyList::new(py, files.collect::<PyResult<Vec<_>>>()?)
    }

    fn raise(py: Python<'_>, error: Error) -> PyErr {
        if error.kind() != ErrorKind::Configuration {
            return raise(error);
        }
        // Beam reports a failed match with this class, and callers catch it.
        let class = py
            .import(FILESYSTEM)
            .and_then(|module| module.getattr("BeamIOError"));
        let exception = class.and_then(|class| class.call1((error.to_string(),)));
        exception.map_or_else(|failure| failure, PyErr::from_value)
    }
}
