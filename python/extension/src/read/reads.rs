//! A read's settings and open readers, together.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyBytes;
use wellhead::engine::{Bundle, ReadEngine, ReadSettings, ReaderCache, Shared, SplitId};
use wellhead::system::{fresh_ticket, now};
use wellhead_core::read::{Bounds, ReadLimits, ReadRestriction, ReadTracker};
use wellhead_python::boundary::{in_python, lock, raise};

use super::{PythonSource, Starting};
use crate::turn::Reading;

/// Each read's cache, for as long as one of its DoFn instances lives.
static CACHES: Mutex<BTreeMap<u64, Weak<ReaderCache<Starting>>>> = Mutex::new(BTreeMap::new());

/// Closes the parked readers of every read, for a process that exits without tearing its DoFns down.
#[pyfunction]
pub(crate) fn close_parked_readers(py: Python<'_>) {
    let caches = Vec::from_iter(lock(py, &CACHES).values().filter_map(Weak::upgrade));
    py.detach(|| caches.iter().for_each(|cache| cache.close_all()));
}

/// The attributes of a `ReadSettings`. Times are microseconds.
#[derive(FromPyObject)]
pub(crate) struct Settings {
    poll_interval: u64,
    max_records: usize,
    max_time: u64,
    finalize_deadline: u64,
    max_num_records: Option<usize>,
    max_read_time: Option<u64>,
    ack_grace_period: u64,
    retry: u64,
    with_state: bool,
    in_batches: bool,
}

/// One DoFn instance's share of the readers of its read.
pub(crate) struct Reads {
    /// Made for the first turn. Beam never tears down the instance that makes initial restrictions,
    /// so a share of that one's would keep the readers open.
    engine: PyOnceLock<ReadEngine<Starting>>,
    transform: u64,
    settings: Settings,
    load: Py<PyAny>,
}

impl Reads {
    pub(crate) fn new(transform: u64, settings: Settings, load: Py<PyAny>) -> Self {
        Self {
            engine: PyOnceLock::new(),
            transform,
            settings,
            load,
        }
    }

    fn engine(&self, py: Python<'_>) -> &ReadEngine<Starting> {
        self.engine.get_or_init(py, || {
            let (settings, micros) = (&self.settings, Duration::from_micros);
            let (pause, time) = (micros(settings.poll_interval), micros(settings.max_time));
            let mut engine = ReadEngine::new(ReadSettings {
                limits: ReadLimits::new(pause, settings.max_records, time),
                ack_deadline: micros(settings.finalize_deadline),
                ack_grace_period: micros(settings.ack_grace_period),
                retry_for: micros(settings.retry),
            });
            let mut caches = lock(py, &CACHES);
            caches.retain(|_, cache| cache.strong_count() > 0);
            if let Some(cache) = caches.get(&self.transform).and_then(Weak::upgrade) {
                engine.cache = cache;
            }
            caches.insert(self.transform, Arc::downgrade(&engine.cache));
            engine
        })
    }

    pub(crate) fn evict_idle(&self, py: Python<'_>, bundle: &Bundle) {
        if let Some(engine) = self.engine.get(py) {
            py.detach(|| engine.evict_idle(bundle));
        }
    }

    pub(crate) fn initial(&self) -> ReadRestriction {
        let time = self.settings.max_read_time.map(Duration::from_micros);
        let (records, until) = (self.settings.max_num_records, time.map(|time| now() + time));
        ReadRestriction::initial(Bounds { records, until }, fresh_ticket())
    }

    pub(crate) fn begin(
        &self,
        bundle: &Bundle,
        tracker: &Shared<ReadTracker>,
        element: &Bound<'_, PyAny>,
    ) -> PyResult<Reading> {
        let (index, pickled): (i64, Bound<'_, PyBytes>) = element.extract()?;
        let (id, pickled) = (SplitId::new(index, pickled.as_bytes()), pickled.unbind());
        let splits = || {
            let adapters: Vec<_> =
                in_python(|py| self.load.call1(py, (index, &pickled))?.extract(py))?;
            let split = |adapter| Starting {
                source: PythonSource(adapter),
                keeps_starts: self.settings.with_state,
            };
            Ok(adapters.into_iter().map(split).collect())
        };
        let engine = self.engine(element.py());
        let begin = || engine.begin(bundle, Arc::clone(tracker), id, splits);
        let turn = element.py().detach(begin).map_err(raise)?;
        Ok((turn, self.settings.in_batches))
    }
}
