//! A Rust source as a Python object, which Wellhead's own module calls.

mod reader;

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyList;
use wellhead_core::read::{CheckpointMark, Record, UnboundedReader, UnboundedSource};

use crate::boundary::raise;
use reader::OpenReader;

type Reader<B> = <<B as SourceBinding>::Source as UnboundedSource>::Reader;

/// How the settings and records of a source are converted.
pub trait SourceBinding: Sized + Send + Sync + 'static {
    type Source: UnboundedSource<Reader: Send + UnboundedReader<Record: Send>> + Send;

    /// `settings` is a dict.
    fn load(settings: &Bound<'_, PyAny>) -> PyResult<Self>;

    fn source(&self) -> &Self::Source;

    /// What the Python class makes `split` of: by default, a dict of all its settings.
    fn settings_of<'py>(py: Python<'py>, split: &Self::Source) -> PyResult<Bound<'py, PyAny>>;

    /// One object for each record.
    fn convert<'py>(
        &self,
        py: Python<'py>,
        records: Vec<Record<Self::Source>>,
    ) -> PyResult<Bound<'py, PyList>>;

    /// Like [`Self::convert`], but it may leave records out, with their `times`. A source with
    /// record ids does not use it.
    fn convert_some<'py>(
        &self,
        py: Python<'py>,
        records: Vec<Record<Self::Source>>,
        _times: &mut Vec<[u8; 8]>,
    ) -> PyResult<Bound<'py, PyList>> {
        self.convert(py, records)
    }

    /// Updates Beam's metrics, at each checkpoint.
    fn report(&self, _py: Python<'_>, _reader: &Reader<Self>) -> PyResult<()> {
        Ok(())
    }
}

trait AnySource: Send + Sync {
    fn validate(&self, py: Python<'_>) -> PyResult<()>;
    fn state_id(&self) -> Option<String>;
    fn requires_deduping(&self) -> bool;
    fn split<'py>(&self, py: Python<'py>, desired: usize) -> PyResult<Vec<Bound<'py, PyAny>>>;
    fn open(
        self: Arc<Self>,
        py: Python<'_>,
        mark: Option<&[u8]>,
        id_prefix: Option<Vec<u8>>,
    ) -> PyResult<OpenReader>;
}

impl<B: SourceBinding> AnySource for B {
    fn validate(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.source().validate()).map_err(raise)
    }

    fn state_id(&self) -> Option<String> {
        self.source().state_id()
    }

    fn requires_deduping(&self) -> bool {
        self.source().requires_deduping()
    }

    fn split<'py>(&self, py: Python<'py>, desired: usize) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let splits = py.detach(|| self.source().split(desired)).map_err(raise)?;
        splits
            .iter()
            .map(|split| B::settings_of(py, split))
            .collect()
    }

    fn open(
        self: Arc<Self>,
        py: Python<'_>,
        mark: Option<&[u8]>,
        id_prefix: Option<Vec<u8>>,
    ) -> PyResult<OpenReader> {
        let reader = py.detach(|| {
            self.source()
                .open(mark.map(CheckpointMark::decode).transpose()?)
        });
        Ok(OpenReader::new(self, reader.map_err(raise)?, id_prefix))
    }
}

/// Makes a source of its settings.
#[pyclass(frozen)]
pub struct SourceLoader(fn(&Bound<'_, PyAny>) -> PyResult<LoadedSource>);

/// The loader of `B`.
pub fn loader<B: SourceBinding>() -> SourceLoader {
    SourceLoader(|settings| Ok(LoadedSource(Arc::new(B::load(settings)?))))
}

#[pymethods]
impl SourceLoader {
    fn load(&self, settings: &Bound<'_, PyAny>) -> PyResult<LoadedSource> {
        self.0(settings)
    }
}

#[pyclass(frozen)]
struct LoadedSource(Arc<dyn AnySource>);

#[pymethods]
impl LoadedSource {
    fn validate(&self, py: Python<'_>) -> PyResult<()> {
        self.0.validate(py)
    }

    fn state_id(&self) -> Option<String> {
        self.0.state_id()
    }

    fn requires_deduping(&self) -> bool {
        self.0.requires_deduping()
    }

    fn split<'py>(&self, py: Python<'py>, desired: usize) -> PyResult<Vec<Bound<'py, PyAny>>> {
        self.0.split(py, desired)
    }

    /// With an `id_prefix`, records are handed on as `(prefix and id, record)`.
    fn open(
        &self,
        py: Python<'_>,
        mark: Option<&[u8]>,
        id_prefix: Option<Vec<u8>>,
    ) -> PyResult<OpenReader> {
        Arc::clone(&self.0).open(py, mark, id_prefix)
    }
}
