//! A Watch's settings and poll function, together.

use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use wellhead::host::{fresh_ticket, now};
use wellhead::watch::{self, Cadence, Clocks, Dedup, KeyHash, WatchSpec};
use wellhead::{Result, Timestamp};

use super::{FilePoll, PythonPoll, Round, WatchRestriction, termination};
use crate::convert::{in_python, raise};

#[derive(FromPyObject)]
enum Poll {
    Python(Py<PythonPoll>),
    Files(Py<FilePoll>),
}

/// The attributes of a `WatchSettings`. Times are microseconds.
#[derive(FromPyObject)]
struct Settings<'py> {
    interval: u64,
    termination: Bound<'py, PyAny>,
    start: Option<i64>,
    dedup: bool,
    cursor_lateness: Option<u64>,
    hash: String,
    clock: Option<Py<PyAny>>,
}

/// Makes the rounds of one Watch.
#[pyclass(frozen, module = "wellhead._native")]
pub(crate) struct Watcher {
    spec: WatchSpec<Py<PyAny>>,
    poll: Poll,
    /// The user's clock for termination, in microseconds.
    clock: Option<Py<PyAny>>,
}

impl Watcher {
    fn clocks(&self) -> Result<Clocks> {
        let mut clocks = Clocks::from(now());
        if let Some(clock) = &self.clock {
            clocks.termination =
                Timestamp::from_micros(in_python(|py| clock.call0(py)?.extract(py))?);
        }
        Ok(clocks)
    }
}

#[pymethods]
impl Watcher {
    #[new]
    fn new(poll: Poll, settings: Settings<'_>) -> PyResult<Self> {
        let (cadence, dedup) = match (settings.dedup, settings.cursor_lateness) {
            (false, _) => (Cadence::Ticks, Dedup::Off),
            (true, None) => (Cadence::Pause, Dedup::AllKeys),
            (true, Some(micros)) => {
                let lateness = Duration::from_micros(micros);
                (Cadence::Pause, Dedup::TimestampCursor { lateness })
            }
        };
        let spec = WatchSpec {
            interval: Duration::from_micros(settings.interval),
            cadence,
            start: settings.start.map(Timestamp::from_micros),
            termination: termination::build(&settings.termination)?,
            dedup,
            hash: match settings.hash.as_str() {
                "sha256" => KeyHash::Sha256,
                _ => KeyHash::Murmur3,
            },
        };
        Ok(Self {
            spec,
            poll,
            clock: settings.clock,
        })
    }

    /// The restriction of `input`, whose event time is `micros`.
    fn initial(&self, input: Py<PyAny>, micros: i64) -> PyResult<WatchRestriction> {
        let watermark = Timestamp::from_micros(micros);
        let clocks = self.clocks().map_err(raise)?;
        let polling = self.spec.initial(&input, watermark, clocks, fresh_ticket());
        let polling = polling.map_err(raise)?;
        Ok(WatchRestriction(watch::WatchRestriction::Polling(polling)))
    }

    fn rescheduled(&self, restriction: &WatchRestriction) -> WatchRestriction {
        WatchRestriction(match &restriction.0 {
            watch::WatchRestriction::Polling(polling) => {
                watch::WatchRestriction::Polling(self.spec.rescheduled(polling, now()))
            }
            replay => replay.clone(),
        })
    }

    fn poll(&self, py: Python<'_>, input: Py<PyAny>, from: &WatchRestriction) -> PyResult<Round> {
        let watch::WatchRestriction::Polling(from) = &from.0 else {
            return Err(PyValueError::new_err("a replay is not polled"));
        };
        let polled = py.detach(|| {
            let mut round = self.spec.open_round(from, now())?;
            let promise = match &self.poll {
                Poll::Python(poll) => poll.get().poll(&input, &mut round),
                Poll::Files(poll) => poll.get().poll(&input, &mut round),
            }?;
            (self.spec).close_round(round, promise, self.clocks()?, fresh_ticket())
        });
        polled.map(Round).map_err(raise)
    }
}
