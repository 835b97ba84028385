//! Open readers, and the turns that drive them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use pyo3::exceptions::{PyBaseException, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use wellhead::host::{self, LaneReader, ReadSettings, ReaderCache, Runner, SplitId};
use wellhead_core::Timestamp;
use wellhead_core::read::{Finality, ReadLimits};
use wellhead_python::boundary::{in_python, lock, raise};

use super::ReadRestriction;
use super::source::PythonSource;
use super::start::Starting;
use crate::chunk::{Chunk, pack};
use crate::stage::{Resume, runner};

type Reader = LaneReader<Starting>;
type Cache = ReaderCache<Reader>;

/// Each read's cache, for as long as one of its DoFn instances lives.
static CACHES: Mutex<BTreeMap<u64, Weak<Cache>>> = Mutex::new(BTreeMap::new());

/// Closes the parked readers of every read, for a process that exits without tearing its DoFns down.
#[pyfunction]
pub(crate) fn close_parked_readers(py: Python<'_>) {
    let caches: Vec<_> = lock(py, &CACHES)
        .values()
        .filter_map(Weak::upgrade)
        .collect();
    py.detach(|| caches.iter().for_each(|cache| cache.close_all()));
}

fn ended(what: &str) -> PyErr {
    PyValueError::new_err(format!("{what} has ended"))
}

/// The attributes of a `ReadSettings`. Times are microseconds.
#[derive(FromPyObject)]
struct Settings {
    poll_interval: u64,
    max_records: usize,
    max_time: u64,
    finalize_deadline: u64,
    linger: u64,
    retry: u64,
    with_state: bool,
}

/// One DoFn instance's share of the readers of its read.
#[pyclass(module = "wellhead._native")]
pub(crate) struct Readers {
    cache: Option<Arc<Cache>>,
    settings: ReadSettings,
    bundle_began: Timestamp,
}

#[pymethods]
impl Readers {
    #[new]
    fn new(
        py: Python<'_>,
        transform: u64,
        #[pyo3(from_py_with = runner)] runner: Runner,
        settings: Settings,
    ) -> Self {
        let mut caches = lock(py, &CACHES);
        caches.retain(|_, cache| cache.strong_count() > 0);
        let cache = caches.get(&transform).and_then(Weak::upgrade);
        let cache = cache.unwrap_or_default();
        caches.insert(transform, Arc::downgrade(&cache));
        let limits = ReadLimits::new(
            Duration::from_micros(settings.poll_interval),
            settings.max_records,
            Duration::from_micros(settings.max_time),
        );
        Self {
            cache: Some(cache),
            settings: ReadSettings {
                limits,
                ack_deadline: Duration::from_micros(settings.finalize_deadline),
                finality: runner.finality(),
                linger: Duration::from_micros(settings.linger),
                retry_for: Duration::from_micros(settings.retry),
                keeps_starts: settings.with_state,
            },
            bundle_began: host::now(),
        }
    }

    fn rescheduled(&self, restriction: &ReadRestriction) -> ReadRestriction {
        ReadRestriction((restriction.0).rescheduled(&self.settings.limits, host::now()))
    }

    /// Begins a turn on a split. `load` makes a `SourceAdapter` of each of its pickled sources.
    /// `on_retry` takes the errors that the splits of a counted read retry by themselves.
    fn begin(
        &self,
        py: Python<'_>,
        element: (i64, Bound<'_, PyBytes>),
        restriction: &ReadRestriction,
        load: Py<PyAny>,
        on_retry: Py<PyAny>,
    ) -> PyResult<ReadTurn> {
        let cache = self.cache.as_ref().ok_or_else(|| ended("the read"))?;
        let from = &restriction.0;
        let (index, source) = element;
        let split = SplitId::new(index, source.as_bytes());
        let source = source.unbind();
        let keeps_starts = self.settings.keeps_starts;
        let load = || {
            let adapters: Vec<_> = in_python(|py| load.call1(py, (&source,))?.extract(py))?;
            let source = |adapter| Starting {
                source: PythonSource(adapter),
                keeps_starts,
            };
            Ok(adapters.into_iter().map(source).collect())
        };
        let on_retry = Arc::new(move |error| {
            Python::attach(|py| {
                if let Err(failure) = on_retry.call1(py, (raise(error),)) {
                    failure.write_unraisable(py, None);
                }
            });
        });
        let turn = py.detach(|| {
            host::ReadTurn::on_splits(cache, split, from, self.settings, on_retry, load)
        });
        Ok(ReadTurn(Mutex::new(Some(turn))))
    }

    /// Whether acknowledgements need another turn soon, and what to run when this one is finalized.
    fn tend(
        &self,
        py: Python<'_>,
        element: (i64, Bound<'_, PyBytes>),
        at: &Resume,
    ) -> (bool, Option<Commit>) {
        let Some(cache) = self
            .cache
            .as_ref()
            .filter(|_| self.settings.finality != Finality::Exact)
        else {
            return (false, None);
        };
        let split = SplitId::new(element.0, element.1.as_bytes());
        let waiting = py.detach(|| cache.tend(split, &at.0));
        (waiting.is_some(), waiting.flatten().map(Commit))
    }

    fn start_bundle(&mut self) {
        self.bundle_began = host::now();
    }

    fn finish_bundle(&self, py: Python<'_>) {
        if let Some(cache) = &self.cache {
            py.detach(|| cache.evict_idle(self.bundle_began));
        }
    }

    /// Gives up the share. The last one closes the readers.
    fn close(&mut self, py: Python<'_>) {
        py.detach(|| self.cache = None);
    }
}

/// One turn of one split. It is locked because a worker that shuts down closes it from another
/// thread.
#[pyclass(frozen, module = "wellhead._native")]
pub(crate) struct ReadTurn(Mutex<Option<host::ReadTurn<Reader>>>);

#[pymethods]
impl ReadTurn {
    fn unmarked(&self, py: Python<'_>) -> Vec<usize> {
        (lock(py, &self.0).as_ref()).map_or_else(Vec::new, host::ReadTurn::unmarked)
    }

    fn has_budget(&self, py: Python<'_>) -> bool {
        (lock(py, &self.0).as_ref()).is_some_and(|turn| turn.budget().is_some())
    }

    fn read<'py>(&self, py: Python<'py>) -> PyResult<Option<Chunk<'py>>> {
        let mut turn = lock(py, &self.0);
        let turn = turn.as_mut().ok_or_else(|| ended("the turn"))?;
        let Some(budget) = turn.budget() else {
            return Ok(None);
        };
        let records = py.detach(|| turn.read(budget));
        let times: Vec<_> = records.iter().map(|record| record.timestamp).collect();
        pack(py, &times, records.into_iter().map(|record| record.value))
    }

    fn finish(&self, py: Python<'_>) -> PyResult<TurnEnd> {
        let turn = lock(py, &self.0).take().ok_or_else(|| ended("the turn"))?;
        let mut end = py.detach(|| turn.finish()).map_err(raise)?;
        Ok(TurnEnd {
            commit: (end.commit.take().map(|commit| Py::new(py, Commit(commit)))).transpose()?,
            retried: end.retried.take().map(|error| raise(error).into_value(py)),
            end,
        })
    }

    /// Closes the reader, unless the turn has finished.
    fn close(&self, py: Python<'_>) {
        let turn = lock(py, &self.0).take();
        drop(turn);
    }
}

/// What a turn leaves behind.
#[pyclass(frozen, module = "wellhead._native")]
pub(crate) struct TurnEnd {
    pub(crate) end: host::TurnEnd,
    #[pyo3(get)]
    commit: Option<Py<Commit>>,
    #[pyo3(get)]
    retried: Option<Py<PyBaseException>>,
}

#[pymethods]
impl TurnEnd {
    #[getter]
    fn residual(&self) -> ReadRestriction {
        ReadRestriction(self.end.residual.clone())
    }
}

/// To be run when the bundle of a turn has been committed.
#[pyclass(frozen, module = "wellhead._native")]
pub(crate) struct Commit(host::Commit);

#[pymethods]
impl Commit {
    /// The exceptions of the acknowledgements that failed, and the number that had expired.
    fn run(&self, py: Python<'_>) -> (Vec<PyErr>, usize) {
        let report = py.detach(|| self.0.run());
        (
            report.failed.into_iter().map(raise).collect(),
            report.expired,
        )
    }
}
