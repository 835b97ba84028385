//! A turn of either primitive: its chunks and its outcome as Python objects.

use std::sync::Mutex;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyList;
use wellhead::engine::{self, Notice, ReadTurn, WatchTurn};
use wellhead_core::Timestamp;
use wellhead_python::boundary::{lock, raise};

use crate::batches::of_reads;
use crate::engine::ended;
use crate::read::Starting;
use crate::restriction::Either::{self, Read, Watch};
use crate::watch::Output;

/// Keeps a chunk small enough to cross a shuffle, where a runner does not fuse it away.
const LARGEST_CHUNK: usize = 4096;

/// Beam emits a chunk faster if all its records have one time. That pays from about this many.
const SHORTEST_RUN: usize = 256;

/// `(earliest microseconds, (values, microseconds))`, where the list of times is `None` if they are
/// all the same.
type Chunk<'py> = (i64, (Bound<'py, PyList>, Option<Bound<'py, PyList>>));

/// A turn of a read, and whether its chunks are to stay whole.
pub(crate) type Reading = (ReadTurn<Starting>, bool);

/// A round, and the input to pair its outputs with, if they are.
pub(crate) type Round = (WatchTurn<Output>, Option<Py<PyAny>>);

fn pack<'py>(times: &[Timestamp], values: Bound<'py, PyList>) -> PyResult<Chunk<'py>> {
    let earliest = times.iter().copied().min().unwrap_or(Timestamp::MIN);
    let micros = (times.iter().any(|&time| time != earliest))
        .then(|| PyList::new(values.py(), times.iter().map(|time| time.micros())))
        .transpose()?;
    Ok((earliest.micros(), (values, micros)))
}

/// It is locked because a worker that shuts down closes it from another thread.
#[pyclass(frozen, module = "wellhead._native")]
pub(crate) struct Turn(Mutex<Option<Either<Reading, Round>>>);

impl Turn {
    pub(crate) fn new(turn: Either<Reading, Round>) -> Self {
        Self(Mutex::new(Some(turn)))
    }
}

#[pymethods]
impl Turn {
    /// What to emit before the next call. It is empty when the turn should finish.
    fn next<'py>(&self, py: Python<'py>) -> PyResult<Vec<Chunk<'py>>> {
        match lock(py, &self.0)
            .as_mut()
            .ok_or_else(|| ended("the turn"))?
        {
            Read((turn, stays_whole)) => {
                let Some(records) = py.detach(|| turn.next()) else {
                    return Ok(Vec::new());
                };
                let records = of_reads::gather(py, records)?;
                let times = Vec::from_iter(records.iter().map(|record| record.timestamp));
                let runs = times.chunk_by(PartialEq::eq);
                let is_whole =
                    *stays_whole || runs.clone().nth(times.len() / SHORTEST_RUN).is_some();
                let parts = if is_whole {
                    vec![&*times]
                } else {
                    runs.collect()
                };
                let mut values = records.into_iter().map(|record| record.value);
                let pack = |own: &[_]| pack(own, PyList::new(py, values.by_ref().take(own.len()))?);
                parts.into_iter().map(pack).collect()
            }
            Watch((turn, input)) => (turn.next().iter())
                .flat_map(|outputs| outputs.chunks(LARGEST_CHUNK))
                .map(|outputs| {
                    let times: Vec<_> = outputs.iter().map(|output| output.timestamp).collect();
                    let values = outputs.iter().map(|output| &output.value);
                    let values = match &*input {
                        Some(input) => PyList::new(py, values.map(|value| (input, value))),
                        None => PyList::new(py, values),
                    };
                    pack(&times, values?)
                })
                .collect(),
        }
    }

    fn finish(&self, py: Python<'_>) -> PyResult<Outcome> {
        let turn = lock(py, &self.0).take();
        match turn.ok_or_else(|| ended("the turn"))? {
            Read((turn, _)) => Outcome::of(py, py.detach(|| turn.finish())),
            Watch((turn, _)) => Outcome::of(py, py.detach(|| turn.finish())),
        }
    }

    /// Unless the turn has finished, this closes its reader, and nothing of it will be committed.
    fn close(&self, py: Python<'_>) {
        let turn = lock(py, &self.0).take();
        if turn.is_some() {
            py.detach(|| drop(turn));
        }
    }
}

/// Times are microseconds.
#[pyclass(frozen, get_all, module = "wellhead._native")]
pub(crate) struct Outcome {
    /// The watermark and the delay of the residual, if there is one.
    deferral: Option<(i64, u128)>,
    /// The entry, if there is one, and the event time of a tick.
    tick: Option<(Option<u64>, i64)>,
    metrics: Py<PyList>,
    /// The kind of each, and what it holds.
    notices: Py<PyList>,
}

impl Outcome {
    fn of<R>(py: Python<'_>, outcome: wellhead::Result<engine::Outcome<R>>) -> PyResult<Self> {
        let outcome = outcome.map_err(raise)?;
        let notices = outcome.notices.into_iter().map(|notice| match notice {
            Notice::Retried(error) => ("retried", raise(error)).into_py_any(py),
            Notice::Late(outputs) => ("late", outputs).into_py_any(py),
            Notice::NearsLimit(keys) => ("nears_limit", keys).into_py_any(py),
            Notice::Overtaken(at) => ("overtaken", at.micros()).into_py_any(py),
            Notice::Acknowledges => ("acknowledges", py.None()).into_py_any(py),
        });
        Ok(Self {
            deferral: (outcome.deferral).map(|it| (it.watermark.micros(), it.delay.as_micros())),
            tick: (outcome.tick).map(|tick| (tick.entry.map(|it| it.0), tick.time.micros())),
            metrics: PyList::new(py, outcome.metrics)?.unbind(),
            notices: PyList::new(py, notices.collect::<PyResult<Vec<_>>>()?)?.unbind(),
        })
    }
}
