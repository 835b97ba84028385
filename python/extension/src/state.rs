//! A run's hold on its state file, for the DoFns.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use pyo3::prelude::*;
use wellhead::engine::{self, SharedSession};
use wellhead::state::{self, Claim, Entry, HeldOutputs, SplitNames, State};
use wellhead::status::Monitor;
use wellhead_core::read::ReadRestriction;
use wellhead_core::state::SessionWindow;
use wellhead_core::watch::{KeyHash, WatchRestriction};
use wellhead_core::{Result, Timestamp};
use wellhead_python::boundary::{in_python, lock, raise};

use crate::engine::{BundleEnd, PendingAcks};
use crate::graph::{Policy, policy_of};
use crate::restriction::Either::{Read, Watch};
use crate::restriction::{Restriction, mismatch};
use crate::write_files::{self, StagedWriter};

/// The attributes of a `State`.
#[derive(FromPyObject)]
pub(crate) struct Place {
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

#[pyfunction]
pub(crate) fn forget_paths(py: Python<'_>, place: Place, paths: Vec<String>) -> PyResult<()> {
    let state = State::new(place.path, place.name);
    py.detach(|| state.forget_paths(&paths)).map_err(raise)
}

/// For a run that has failed before it had a session.
#[pyfunction]
pub(crate) fn report_failure(py: Python<'_>, place: Place, error: &str) {
    // The job's own error is the one to raise.
    let _ = py.detach(|| State::new(place.path, place.name).report_failure(error));
}

fn time_of(micros: i128) -> Timestamp {
    Timestamp::from_micros(micros.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
}

/// Times are microseconds, and `now` is `time.monotonic_ns()`. Once it has ended, news of earlier turns is ignored.
#[pyclass(frozen, module = "wellhead._native")]
pub(crate) struct Session {
    pub(crate) shared: SharedSession,
    pub(crate) monitor: Monitor,
    /// The paths that were published as it ended.
    last_published: Mutex<Vec<(usize, String)>>,
}

impl Session {
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&mut state::Session<engine::PendingAcks>) -> Result<T> + Send,
    ) -> PyResult<T> {
        py.detach(|| self.shared.with(call)).map_err(raise)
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
        policy: Policy,
    ) -> PyResult<Self> {
        let mut state = State::new(place.path, place.name);
        if let Some(micros) = place.forget_micros {
            state = state.forget_finished_after(Duration::from_micros(micros));
        }
        let session = py.detach(|| state::Session::open(&state, source, alias, policy_of(policy)));
        Ok(Self {
            shared: SharedSession::new(session.map_err(raise)?),
            monitor: Monitor::default(),
            last_published: Mutex::default(),
        })
    }

    /// Begins to report on the run. `steps` names those at each level of shuffles.
    fn report(&self, py: Python<'_>, steps: Vec<String>) -> PyResult<()> {
        self.with(py, |session| session.report_to(self.monitor.clone(), steps))
    }

    fn note_failure(&self, error: &str) {
        self.monitor.fail(&error);
    }

    fn note_step(&self, step: Option<(String, u64, u64)>) {
        let span = Duration::from_micros;
        (self.monitor).note_step(step.map(|(name, age, still)| (name, span(age), span(still))));
    }

    fn stop(&self, py: Python<'_>) -> PyResult<Vec<PendingAcks>> {
        PendingAcks::of(py, || self.shared.if_open(state::Session::stop))
    }

    fn has_published(&self, py: Python<'_>) -> PyResult<bool> {
        py.detach(|| self.shared.if_open(|it| Ok(it.has_published())))
            .map_err(raise)
    }

    fn first_watermark(&self, py: Python<'_>) -> PyResult<i64> {
        self.with(py, |session| Ok(session.first_watermark().micros()))
    }

    fn is_open(&self, py: Python<'_>) -> bool {
        self.with(py, |_| Ok(())).is_ok()
    }

    /// Takes the settings of each writer, and whether it goes by window.
    fn write_files(
        &self,
        py: Python<'_>,
        all: Vec<(write_files::Settings, bool)>,
    ) -> PyResult<Vec<StagedWriter>> {
        let all = all.into_iter().map(|it| Ok((it.0.load()?, it.1)));
        let all = all.collect::<PyResult<_>>()?;
        let writers = self.with(py, |session| session.write_files(all))?;
        Ok(writers.into_iter().map(StagedWriter).collect())
    }

    fn take_published(&self, py: Python<'_>) -> PyResult<Vec<(usize, String)>> {
        let taken = py.detach(|| self.shared.if_open(|it| Ok(it.take_published())));
        let mut paths = taken.map_err(raise)?;
        paths.append(&mut lock(py, &self.last_published));
        Ok(paths)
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
        initial: &Restriction,
    ) -> PyResult<Restriction> {
        let Read(ReadRestriction::Reading(initial)) = &initial.0 else {
            return Err(mismatch());
        };
        let (own, claims): (_, Vec<_>) = (splits.into_iter())
            .map(|(name, occurrence, details)| (name, claim(occurrence, details)))
            .unzip();
        let all = None;
        let names = SplitNames { source, own, all };
        self.with(py, |session| {
            session.restore_read(&names, &claims, initial.bounds)
        })
        .map(|restored| Restriction(Read(restored)))
    }

    /// `input` is a key, a label, an occurrence and details. `recode` takes the stored details and
    /// the held outputs, and gives those in the present encoding, or `None` if they are.
    fn restore_watch(
        &self,
        py: Python<'_>,
        input: (Vec<u8>, String, Option<u32>, String),
        initial: &Restriction,
        first_cursor: Option<Vec<u8>>,
        recode: Py<PyAny>,
    ) -> PyResult<Restriction> {
        let Watch(WatchRestriction::Polling(initial)) = &initial.0 else {
            return Err(mismatch());
        };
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
            session.restore_input(input, initial.clone(), first_cursor, recode)
        })?;
        Ok(Restriction(Watch(WatchRestriction::Polling(restored))))
    }

    fn delivered(&self, py: Python<'_>, entry: u64) -> PyResult<Vec<PendingAcks>> {
        PendingAcks::of(py, || {
            self.shared.if_open(|it| it.delivered(&[Entry(entry)]))
        })
    }

    fn saw(&self, py: Python<'_>, level: usize, time: i128, hold: u64) -> PyResult<()> {
        self.with(py, |session| {
            session.saw(level, time_of(time), Duration::from_micros(hold));
            Ok(())
        })
    }

    fn saw_in_bundle(&self, py: Python<'_>, bundle: &BundleEnd, time: i128) -> PyResult<()> {
        self.with(py, |session| {
            session.saw_in_bundle(&bundle.ticks, time_of(time));
            Ok(())
        })
    }

    /// Each of `windows` is an encoded key, a start and an end.
    fn saw_sessions(
        &self,
        py: Python<'_>,
        level: usize,
        step: &str,
        windows: Vec<(Vec<u8>, i128, i128)>,
        lateness: i128,
    ) -> PyResult<()> {
        let hash = |bytes: &[u8]| KeyHash::Murmur3.of(bytes);
        let step = hash(step.as_bytes());
        let windows = windows.into_iter().map(|(key, start, end)| SessionWindow {
            key: hash(&key) ^ step,
            start: time_of(start),
            end: time_of(end),
            expiry: time_of(end + lateness),
        });
        self.with(py, |session| {
            session.saw_sessions(level, windows);
            Ok(())
        })
    }

    fn awaited(&self, py: Python<'_>, now: u64) -> PyResult<Option<i64>> {
        let now = Duration::from_nanos(now);
        let awaited = py.detach(|| self.shared.if_open(|session| Ok(session.awaited(now))));
        Ok(awaited.map_err(raise)?.map(Timestamp::micros))
    }

    fn passed(&self, py: Python<'_>, watermark: i64, now: u64) -> PyResult<Vec<PendingAcks>> {
        let (watermark, now) = (Timestamp::from_micros(watermark), Duration::from_nanos(now));
        PendingAcks::of(py, || self.shared.if_open(|it| it.passed(watermark, now)))
    }

    fn abandon(&self, py: Python<'_>) {
        py.detach(|| self.shared.abandon());
    }

    fn finish(&self, py: Python<'_>) -> PyResult<Vec<PendingAcks>> {
        PendingAcks::of(py, || {
            let Some(mut session) = self.shared.take() else {
                return Ok(Vec::new());
            };
            let acks = session.store_all()?;
            *wellhead::system::lock(&self.last_published) = session.take_published();
            Ok(acks)
        })
    }

    /// Lets go of the name, and stores nothing more.
    fn close(&self, py: Python<'_>) {
        py.detach(|| drop(self.shared.take()));
    }
}
