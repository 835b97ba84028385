//! The engine of one DoFn instance, and what its bundles leave to be committed.

use std::sync::{Arc, Mutex};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use wellhead::engine::{self, Bundle, Clock, Stage, StageId};
use wellhead_core::Timestamp;
use wellhead_python::boundary::{lock, raise};

use crate::graph::RunnerProfile;
use crate::read::{self, Reads};
use crate::restriction::Either::{self, Read, Watch};
use crate::restriction::{Restriction, Tracker, mismatch};
use crate::state::Session;
use crate::turn::Turn;
use crate::watch::{self, Poll, Watcher};

pub(crate) fn ended(what: &str) -> PyErr {
    PyValueError::new_err(format!("{what} has ended"))
}

/// The job, the run of the transform, the runner, the session, and the labels of its metrics if
/// those are served.
type Place<'py> = (
    u64,
    u64,
    PyRef<'py, RunnerProfile>,
    Option<PyRef<'py, Session>>,
    Option<(String, String)>,
);

struct Running {
    stage: Arc<Stage>,
    primitive: Either<Reads, Watcher>,
    bundle: Mutex<Option<Bundle>>,
}

/// It is locked because a worker that shuts down closes it from another thread.
#[pyclass(frozen, module = "wellhead._native")]
pub(crate) struct Engine(Mutex<Option<Arc<Running>>>);

impl Engine {
    fn new(
        (job, transform, runner, session, labels): Place<'_>,
        primitive: Either<Reads, Watcher>,
    ) -> Self {
        let own = session.as_ref().map(|session| session.monitor.clone());
        let stage = Stage {
            id: StageId { job, transform },
            runner: runner.0,
            clock: Clock::System,
            session: session.map(|session| session.shared.clone()),
            monitor: match labels {
                Some((step, state)) => wellhead::status::export(&step, &state, own),
                None => own.unwrap_or_default(),
            },
            is_stopping: || wellhead_cli::signals::received().is_some(),
        };
        let running = Running {
            stage: Arc::new(stage),
            primitive,
            bundle: Mutex::default(),
        };
        Self(Mutex::new(Some(Arc::new(running))))
    }

    fn running(&self, py: Python<'_>) -> PyResult<Arc<Running>> {
        lock(py, &self.0).clone().ok_or_else(|| ended("the stage"))
    }
}

#[pymethods]
impl Engine {
    /// `load` makes a `SourceAdapter` of each pickled source of an element.
    #[staticmethod]
    fn of_read(place: Place<'_>, settings: read::Settings, load: Py<PyAny>) -> Self {
        let reads = Reads::new(place.1, settings, load);
        Self::new(place, Read(reads))
    }

    /// `poll` comes with its `BackgroundPolls`, if it has any. With `paired`, each output is emitted as `(input, output)`.
    #[staticmethod]
    fn of_watch(
        place: Place<'_>,
        settings: watch::Settings<'_>,
        poll: (Poll, Option<Py<PyAny>>),
        output_coder: Py<PyAny>,
        paired: bool,
    ) -> PyResult<Self> {
        let watcher = Watcher::new(settings, poll, output_coder, paired)?;
        Ok(Self::new(place, Watch(watcher)))
    }

    /// The whole of a split, or of `input`, which has the event time `micros`.
    fn initial(&self, py: Python<'_>, input: Py<PyAny>, micros: i64) -> PyResult<Restriction> {
        let running = self.running(py)?;
        Ok(Restriction(match &running.primitive {
            Read(reads) => Read(reads.initial()),
            Watch(watcher) => Watch(watcher.initial(&input, Timestamp::from_micros(micros))?),
        }))
    }

    fn hold_watermark(&self, py: Python<'_>, restriction: &Restriction) -> PyResult<Option<i64>> {
        let stage = &self.running(py)?.stage;
        let overtaken_at = restriction.resume().and_then(|at| stage.hold_watermark(at));
        Ok(overtaken_at.map(Timestamp::micros))
    }

    /// Adds to a counter that no turn's outcome has.
    fn count(&self, py: Python<'_>, metric: &str, value: u64) -> PyResult<()> {
        self.running(py)?.stage.monitor.count(metric, value);
        Ok(())
    }

    fn start_bundle(&self, py: Python<'_>) -> PyResult<()> {
        let running = self.running(py)?;
        *lock(py, &running.bundle) = Some(running.stage.start_bundle());
        Ok(())
    }

    /// `input` is a read's element, or what a Watch polls. `sides` go to a Python poll function as
    /// they are, and the watermark of its input will not pass `ceiling`.
    #[pyo3(signature = (tracker, input, sides, ceiling=None))]
    fn begin(
        &self,
        tracker: &Tracker,
        input: Bound<'_, PyAny>,
        sides: Py<PyAny>,
        ceiling: Option<i64>,
    ) -> PyResult<Turn> {
        let (py, running) = (input.py(), self.running(input.py())?);
        let bundle = lock(py, &running.bundle).clone();
        let bundle = bundle.ok_or_else(|| ended("the bundle"))?;
        Ok(Turn::new(match (&running.primitive, &tracker.0) {
            (Read(reads), Read(tracker)) => Read(reads.begin(&bundle, tracker, &input)?),
            (Watch(watcher), Watch(tracker)) => {
                let ceiling = ceiling.map_or(Timestamp::MAX, Timestamp::from_micros);
                Watch(watcher.begin(&bundle, tracker, input, &sides, ceiling)?)
            }
            _ => return Err(mismatch()),
        }))
    }

    fn finish_bundle(&self, py: Python<'_>) -> PyResult<BundleEnd> {
        let running = self.running(py)?;
        let bundle = lock(py, &running.bundle).take();
        let bundle = bundle.ok_or_else(|| ended("the bundle"))?;
        if let Read(reads) = &running.primitive {
            reads.evict_idle(py, &bundle);
        }
        let end = bundle.finish();
        Ok(BundleEnd {
            idle_sleep: end.idle_sleep.as_secs_f64(),
            awaits_commit: end.awaits_commit(),
            next_turn: end.next_turn().map(|it| it.as_secs_f64()),
            ticks: end.ticks().to_vec(),
            end: Mutex::new(Some(end)),
        })
    }

    /// The last instance of a read that is closed closes its readers.
    fn close(&self, py: Python<'_>) {
        let running = lock(py, &self.0).take();
        py.detach(|| drop(running));
    }
}

/// A bundle that the runner has yet to commit.
#[pyclass(frozen, module = "wellhead._native")]
pub(crate) struct BundleEnd {
    /// In seconds.
    #[pyo3(get)]
    idle_sleep: f64,
    #[pyo3(get)]
    awaits_commit: bool,
    /// In seconds, unless it has left no residual.
    #[pyo3(get)]
    next_turn: Option<f64>,
    pub(crate) ticks: Vec<wellhead::state::Entry>,
    end: Mutex<Option<engine::BundleEnd>>,
}

#[pymethods]
impl BundleEnd {
    fn commit(&self, py: Python<'_>) -> PyResult<Vec<PendingAcks>> {
        let end = lock(py, &self.end).take();
        PendingAcks::of(py, || end.map_or(Ok(Vec::new()), engine::BundleEnd::commit))
    }
}

/// The acknowledgements of a turn that has been committed.
#[pyclass(frozen, module = "wellhead._native")]
pub(crate) struct PendingAcks(engine::PendingAcks);

impl PendingAcks {
    /// Those that `commit` gives. It runs detached.
    pub(crate) fn of(
        py: Python<'_>,
        commit: impl FnOnce() -> wellhead::Result<Vec<engine::PendingAcks>> + Send,
    ) -> PyResult<Vec<Self>> {
        let all = py.detach(commit).map_err(raise)?;
        Ok(all.into_iter().map(Self).collect())
    }
}

#[pymethods]
impl PendingAcks {
    /// The exceptions of those that failed, and the number that had expired.
    fn run(&self, py: Python<'_>) -> (Vec<PyErr>, usize) {
        let report = py.detach(|| self.0.run());
        let failed = report.failed.into_iter().map(raise);
        (failed.collect(), report.expired)
    }
}
