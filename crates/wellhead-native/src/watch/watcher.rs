//! A Watch's settings and poll function, together.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use wellhead::host::{fresh_ticket, now};
use wellhead_core::watch::{self, Cadence, Clocks, Dedup, KeyHash, Promise, WatchSpec, relay};
use wellhead_core::{Result, Timestamp};
use wellhead_python::boundary::{in_python, raise};

use super::{Output, OutputCoder, PythonPoll, Round, WatchRestriction, termination};

#[derive(FromPyObject)]
pub(crate) enum Poll {
    Python(Py<PythonPoll>),
    /// One that is written in Rust, in this module or another.
    Exported(Py<PyAny>),
}

impl Poll {
    /// `sides` go to a Python poll function as they are.
    pub(crate) fn poll(
        &self,
        input: &Py<PyAny>,
        sides: &Py<PyAny>,
        round: &mut watch::Round<'_, Output>,
    ) -> Result<Promise> {
        match self {
            Self::Python(poll) => poll.get().poll(input, sides, round),
            Self::Exported(poll) => relay::ask(round, |question| {
                in_python(|py| {
                    poll.call_method1(py, "poll", (input, question))?
                        .extract(py)
                })
            }),
        }
    }
}

/// The attributes of a `WatchSettings`. Times are microseconds.
#[derive(FromPyObject)]
pub(crate) struct Settings<'py> {
    interval: u64,
    termination: Bound<'py, PyAny>,
    start: Option<i64>,
    retention: Option<String>,
    lateness: u64,
    max_outputs: usize,
    max_bytes: usize,
    retry: u64,
    hash: String,
    clock: Option<Py<PyAny>>,
}

impl Settings<'_> {
    pub(crate) fn spec(&self) -> PyResult<WatchSpec<Py<PyAny>>> {
        let lateness = Duration::from_micros(self.lateness);
        let (cadence, dedup) = match self.retention.as_deref() {
            None => (Cadence::Ticks, Dedup::Off),
            Some("recent") => (Cadence::Pause, Dedup::TimestampCursor { lateness }),
            Some("listed") => (Cadence::Pause, Dedup::WhileListed),
            Some(_) => (Cadence::Pause, Dedup::AllKeys),
        };
        Ok(WatchSpec {
            cadence,
            start: self.start.map(Timestamp::from_micros),
            termination: termination::build(&self.termination)?,
            dedup,
            hash: match self.hash.as_str() {
                "sha256" => KeyHash::Sha256,
                _ => KeyHash::Murmur3,
            },
            max_outputs: self.max_outputs,
            max_bytes: self.max_bytes,
            retry_for: Duration::from_micros(self.retry),
            ..WatchSpec::every(Duration::from_micros(self.interval))
        })
    }
}

/// How many rounds this process has begun.
static ROUNDS: AtomicU64 = AtomicU64::new(0);

/// Makes the rounds of one Watch.
#[pyclass(frozen, module = "wellhead._native")]
pub(crate) struct Watcher {
    spec: WatchSpec<Py<PyAny>>,
    poll: Poll,
    coder: OutputCoder,
    /// The user's clock for termination, in microseconds.
    clock: Option<Py<PyAny>>,
    /// The polls of this process that have yet to return, which `_slow_polls` warns of.
    running: Py<PyDict>,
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
    fn new(poll: Poll, output_coder: Py<PyAny>, settings: Settings<'_>) -> PyResult<Self> {
        let slow_polls = settings.termination.py().import("wellhead._slow_polls")?;
        Ok(Self {
            running: slow_polls.call_method0("running_polls")?.extract()?,
            spec: settings.spec()?,
            poll,
            coder: OutputCoder(output_coder),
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

    /// The round after `restriction`. `sides` go to a Python poll function as they are.
    #[pyo3(signature = (input, sides, restriction, ceiling=None))]
    fn round(
        &self,
        py: Python<'_>,
        input: Py<PyAny>,
        sides: Py<PyAny>,
        restriction: &WatchRestriction,
        ceiling: Option<i64>,
    ) -> PyResult<Round> {
        let watch::WatchRestriction::Polling(from) = &restriction.0 else {
            return Err(PyValueError::new_err("a replay is not polled"));
        };
        let number = ROUNDS.fetch_add(1, Ordering::Relaxed);
        self.running.bind(py).set_item(number, &input)?;
        let polled = py.detach(|| {
            let poll = |round: &mut watch::Round<'_, _>| self.poll.poll(&input, &sides, round);
            (self.spec).round_or_retry(
                from,
                &self.coder,
                (|| self.clocks(), now),
                fresh_ticket(),
                poll,
            )
        });
        self.running.bind(py).del_item(number)?;
        let (mut polled, error) = polled.map_err(raise)?;
        polled.hold_at(from, ceiling.map_or(Timestamp::MAX, Timestamp::from_micros));
        let nears_limit = polled
            .residual
            .as_ref()
            .is_some_and(|r| self.spec.nears_limit(r));
        let mut round = Round::from(polled);
        round.called = !from.holds_outputs();
        round.error = error.map(|error| raise(error).into_value(py));
        round.nears_limit = nears_limit;
        Ok(round)
    }
}
