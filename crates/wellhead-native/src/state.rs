//! A run's hold on its state file, for the DoFns.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use pyo3::prelude::*;
use wellhead::host::lock;
use wellhead::state::{self, Claim, Entry, HeldOutputs, Safety, SplitNames, State};
use wellhead_core::{Error, ErrorKind, Result, Timestamp, read, watch};
use wellhead_python::boundary::{in_python, raise};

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

/// The attributes of a `State`.
#[derive(FromPyObject)]
struct Place {
    path: PathBuf,
    name: String,
    #[pyo3(attribute("_forget_micros"))]
    forget_micros: Option<u64>,
}

fn claim(occurrence: Option<u32>, details: String) -> Claim {
    Claim {
        occurrence,
        details: Some(details),
    }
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
        place: Place,
        source: &str,
        alias: Option<&str>,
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
        let mut state = State::new(place.path, place.name);
        if let Some(micros) = place.forget_micros {
            state = state.forget_finished_after(Duration::from_micros(micros));
        }
        let session = py.detach(|| state::Session::open(&state, source, alias, safety));
        Ok(Self(Mutex::new(Some(session.map_err(raise)?))))
    }

    fn stored(&self, py: Python<'_>) -> PyResult<Option<(String, String)>> {
        self.with(py, |session| {
            let stored = session.stored();
            Ok(stored.map(|(id, details)| (id.to_owned(), details.to_owned())))
        })
    }

    fn was_unmoved(&self, py: Python<'_>) -> PyResult<bool> {
        self.with(py, |session| Ok(session.was_unmoved()))
    }

    fn forget_first_cursors(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, state::Session::forget_first_cursors)
    }

    fn describe(&self, py: Python<'_>, details: String) -> PyResult<()> {
        self.with(py, |session| {
            session.describe(details);
            Ok(())
        })
    }

    fn vacancies(
        &self,
        py: Python<'_>,
        source: &str,
        name: &[u8],
        all: bool,
    ) -> PyResult<Vec<(u32, Option<String>)>> {
        self.with(py, |session| session.vacancies(source, name, all))
    }

    fn check_splits(&self, py: Python<'_>, source: &str, names: Vec<String>) -> PyResult<()> {
        self.with(py, |session| session.check_splits(source, &names))
    }

    /// Each of `splits` is a name, an occurrence and details. `initial` gives the bounds.
    fn restore_read(
        &self,
        py: Python<'_>,
        source: String,
        splits: Vec<(String, Option<u32>, String)>,
        initial: &ReadRestriction,
    ) -> PyResult<ReadRestriction> {
        let bounds = match &initial.0 {
            read::ReadRestriction::Reading(reading) => reading.bounds,
            _ => read::Bounds::default(),
        };
        let (own, claims): (_, Vec<_>) = (splits.into_iter())
            .map(|(name, occurrence, details)| (name, claim(occurrence, details)))
            .unzip();
        let all = None;
        let names = SplitNames { source, own, all };
        self.with(py, |session| session.restore_read(&names, &claims, bounds))
            .map(ReadRestriction)
    }

    /// `input` is a key, a label, an occurrence and details. `recode` takes the stored details and
    /// the held outputs, and gives those in the present encoding, or `None` if they are.
    fn restore_watch(
        &self,
        py: Python<'_>,
        input: (Vec<u8>, String, Option<u32>, String),
        initial: &WatchRestriction,
        first_cursor: Option<Vec<u8>>,
        recode: Py<PyAny>,
    ) -> PyResult<WatchRestriction> {
        let (key, label, occurrence, details) = input;
        let recode = |stored: &str, held: &HeldOutputs| {
            let outputs: Vec<_> = held.iter().map(|(_, bytes)| bytes.as_slice()).collect();
            let recoded: Option<Vec<Vec<u8>>> =
                in_python(|py| recode.call1(py, (stored, outputs))?.extract(py))?;
            let times = held.iter().map(|&(time, _)| time);
            Ok(recoded.map(|outputs| times.zip(outputs).collect()))
        };
        let restored = self.with(py, |session| {
            let input = (key.as_slice(), label.as_str(), claim(occurrence, details));
            session.restore_input(input, polling(initial)?.clone(), first_cursor, recode)
        })?;
        Ok(WatchRestriction(watch::WatchRestriction::Polling(restored)))
    }

    fn record_unmarked(
        &self,
        py: Python<'_>,
        start: &ReadRestriction,
        places: Vec<usize>,
    ) -> PyResult<()> {
        self.with(py, |session| session.record_unmarked(&start.0, &places))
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

    /// It is asked before each turn, so it first stores what has to precede one. It raises if that
    /// or an earlier write has failed.
    fn is_open(&self, py: Python<'_>) -> PyResult<bool> {
        self.with(py, |session| session.prepare().map(|()| session.is_open()))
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
