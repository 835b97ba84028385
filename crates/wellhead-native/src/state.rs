//! A run's hold on its state file, for the DoFns.

use std::path::PathBuf;
use std::sync::Mutex;

use pyo3::prelude::*;
use wellhead::host::lock;
use wellhead::state::{self, Entry, Safety, SplitNames, State};
use wellhead_core::{Error, ErrorKind, Result, Timestamp, read, watch};
use wellhead_python::boundary::raise;

use crate::read::{ReadRestriction, TurnEnd};
use crate::watch::{Round, WatchRestriction};

/// Python callables, to be run in order.
type Acknowledgements = Vec<Py<PyAny>>;

/// The attributes of a `_shape.Safety`.
#[derive(FromPyObject)]
struct Shape {
    when: String,
    levels: usize,
    closes_windows: bool,
}

#[pyfunction]
pub(crate) fn name_splits(ids: Vec<String>) -> Vec<String> {
    state::name_splits(&ids)
}

fn ended() -> Error {
    Error::new(
        ErrorKind::State,
        "the job has ended, and let go of its state",
    )
}

fn polling(restriction: &WatchRestriction) -> Result<&watch::Polling> {
    match &restriction.0 {
        watch::WatchRestriction::Polling(polling) => Ok(polling),
        watch::WatchRestriction::Replay(_) => {
            Err(Error::new(ErrorKind::Contract, "a replay is not polled"))
        }
    }
}

/// Times are microseconds. Once it has ended, news of earlier turns is ignored.
#[pyclass(frozen, module = "wellhead._native")]
pub(crate) struct Session(Mutex<Option<state::Session<Py<PyAny>>>>);

impl Session {
    /// Gives `None` if the session has ended.
    fn if_open<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&mut state::Session<Py<PyAny>>) -> Result<T> + Send,
    ) -> PyResult<Option<T>> {
        py.detach(|| lock(&self.0).as_mut().map(call).transpose())
            .map_err(raise)
    }

    fn with<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&mut state::Session<Py<PyAny>>) -> Result<T> + Send,
    ) -> PyResult<T> {
        self.if_open(py, call)?.ok_or_else(|| raise(ended()))
    }
}

#[pymethods]
impl Session {
    #[new]
    fn new(
        py: Python<'_>,
        path: PathBuf,
        name: &str,
        source: &str,
        shape: Shape,
    ) -> PyResult<Self> {
        let safety = match shape.when.as_str() {
            "fused" => Safety::Fused,
            "watermark" => Safety::Watermark {
                levels: shape.levels,
                closes_windows: shape.closes_windows,
            },
            _ => Safety::End,
        };
        let session = py.detach(|| state::Session::open(&State::new(path, name), source, safety));
        Ok(Self(Mutex::new(Some(session.map_err(raise)?))))
    }

    /// `initial` gives the bounds.
    fn restore_read(
        &self,
        py: Python<'_>,
        names: (String, Vec<String>, Option<Vec<String>>),
        initial: &ReadRestriction,
    ) -> PyResult<ReadRestriction> {
        let (source, own, all) = names;
        let bounds = match &initial.0 {
            read::ReadRestriction::Reading(reading) => reading.bounds,
            _ => read::Bounds::default(),
        };
        let names = SplitNames { source, own, all };
        self.with(py, |session| session.restore_read(&names, bounds))
            .map(ReadRestriction)
    }

    fn restore_watch(
        &self,
        py: Python<'_>,
        key: &[u8],
        label: &str,
        initial: &WatchRestriction,
    ) -> PyResult<WatchRestriction> {
        let restored = self.with(py, |session| {
            session.restore_watch(key, label, polling(initial)?.clone())
        })?;
        Ok(WatchRestriction(watch::WatchRestriction::Polling(restored)))
    }

    fn record_read(
        &self,
        py: Python<'_>,
        start: &ReadRestriction,
        end: &TurnEnd,
        reported: i64,
        acknowledge: Option<Py<PyAny>>,
    ) -> PyResult<Option<u64>> {
        let reported = Timestamp::from_micros(reported);
        let entry = self.with(py, |session| {
            session.record_read(&start.0, &end.end, reported, acknowledge)
        })?;
        Ok(entry.map(|entry| entry.0))
    }

    fn record_round(
        &self,
        py: Python<'_>,
        start: &WatchRestriction,
        round: &Round,
        reported: i64,
    ) -> PyResult<Option<u64>> {
        let reported = Timestamp::from_micros(reported);
        let entry = self.with(py, |session| {
            session.record_round(polling(start)?, &round.polled, reported)
        })?;
        Ok(entry.map(|entry| entry.0))
    }

    fn delivered(&self, py: Python<'_>, entries: Vec<u64>) -> PyResult<Acknowledgements> {
        let entries: Vec<_> = entries.into_iter().map(Entry).collect();
        Ok(self
            .if_open(py, |session| session.delivered(&entries))?
            .unwrap_or_default())
    }

    fn saw(&self, py: Python<'_>, level: usize, time: i128) -> PyResult<()> {
        let time = Timestamp::from_micros(time.clamp(i64::MIN.into(), i64::MAX.into()) as i64);
        self.with(py, |session| {
            session.saw(level, time);
            Ok(())
        })
    }

    fn awaited(&self, py: Python<'_>) -> PyResult<Option<i64>> {
        let awaited = self.if_open(py, |session| Ok(session.awaited()))?;
        Ok(awaited.flatten().map(Timestamp::micros))
    }

    fn passed(&self, py: Python<'_>, watermark: i64) -> PyResult<Acknowledgements> {
        let watermark = Timestamp::from_micros(watermark);
        Ok(self
            .if_open(py, |session| session.passed(watermark))?
            .unwrap_or_default())
    }

    /// Raises if a write has failed.
    fn is_open(&self, py: Python<'_>) -> PyResult<bool> {
        self.with(py, |session| session.check().map(|()| session.is_open()))
    }

    fn abandon(&self, py: Python<'_>) {
        py.detach(|| lock(&self.0).as_mut().map(state::Session::abandon));
    }

    fn finish(&self, py: Python<'_>) -> PyResult<Acknowledgements> {
        let finish = || lock(&self.0).take().map(state::Session::finish).transpose();
        Ok(py.detach(finish).map_err(raise)?.unwrap_or_default())
    }

    /// Lets go of the name, and stores nothing more.
    fn close(&self, py: Python<'_>) {
        py.detach(|| lock(&self.0).take());
    }
}
