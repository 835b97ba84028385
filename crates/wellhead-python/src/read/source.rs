//! A source written in Python, as a Rust source.
//!
//! The calls for each record go straight to the user's reader. All others go through the adapters
//! of `wellhead._source_adapter`, which check what the user's code returns.

use std::time::Instant;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyFloat, PyInt, PyString, PyTuple};
use wellhead::read::{
    Budget, Checkpoint, DEFAULT_SPLITS, ReadStatus, UnboundedReader, UnboundedSource,
    initial_splits,
};
use wellhead::{ErrorKind, Result, Timestamp, Timestamped};

use crate::convert::{EventTimes, carry, in_python, raise};

/// Holds a `SourceAdapter`.
pub(crate) struct PythonSource(pub(crate) Py<PyAny>);

impl Clone for PythonSource {
    fn clone(&self) -> Self {
        Python::attach(|py| Self(self.0.clone_ref(py)))
    }
}

impl UnboundedSource for PythonSource {
    type Mark = Vec<u8>;
    type Reader = PythonReader;

    fn split(&self, desired: usize) -> Result<Vec<Self>> {
        let returned = in_python(|py| self.0.call_method1(py, "split", (desired,)))?;
        Python::attach(|py| {
            let adapters = self.0.call_method1(py, "adapt_splits", (returned,));
            let adapters = adapters.and_then(|list| list.extract::<Vec<Py<PyAny>>>(py));
            let adapters = adapters.map_err(|error| carry(ErrorKind::Contract, error))?;
            Ok(adapters.into_iter().map(Self).collect())
        })
    }

    fn open(&self, mark: Option<Vec<u8>>) -> Result<PythonReader> {
        in_python(|py| {
            let has_mark = mark.is_some();
            let mark = mark.map(|mark| PyBytes::new(py, &mark));
            let adapter = self.0.bind(py).call_method1("open", (mark,))?;
            Ok(PythonReader {
                reader: adapter.getattr("reader")?.unbind(),
                times: EventTimes::new(adapter.getattr("event_time")?)?,
                is_native: adapter.getattr("is_native")?.extract()?,
                in_batches: adapter.getattr("in_batches")?.extract()?,
                with_ids: adapter.getattr("with_ids")?.extract()?,
                adapter: adapter.unbind(),
                started: false,
                has_mark,
                has_moved: false,
                last_record: None,
                reuses_records: false,
            })
        })
    }

    fn record_id(&self, record: &Py<PyAny>) -> Option<Vec<u8>> {
        in_python(|py| self.0.call_method1(py, "id_of", (record,))?.extract(py)).ok()?
    }
}

pub(crate) struct PythonReader {
    /// A `ReaderAdapter`.
    adapter: Py<PyAny>,
    reader: Py<PyAny>,
    times: EventTimes,
    started: bool,
    /// Whether it was opened at a mark, or has given one.
    has_mark: bool,
    /// Whether it has moved to a record.
    has_moved: bool,
    /// Whether the reader is a `NativeReader`, whose chunks need no checks.
    is_native: bool,
    /// Whether the reader has `read_batch`.
    in_batches: bool,
    /// Whether records are handed on as `(id, record)`.
    with_ids: bool,
    last_record: Option<Py<PyAny>>,
    /// A reader that refills one object must have each record emitted before it reads the next.
    /// A turn's first chunk is one record, so that is noticed before it does harm.
    reuses_records: bool,
}

fn is_immutable(value: &Bound<'_, PyAny>) -> bool {
    value.is_none()
        || value.is_instance_of::<PyString>()
        || value.is_instance_of::<PyBytes>()
        || value.is_instance_of::<PyInt>()
        || value.is_instance_of::<PyFloat>()
        || value.is_instance_of::<PyTuple>()
}

impl PythonReader {
    fn step(&mut self, py: Python<'_>) -> PyResult<bool> {
        let method = if std::mem::replace(&mut self.started, true) {
            intern!(py, "advance")
        } else {
            intern!(py, "start")
        };
        let answer = self.reader.bind(py).call_method0(method)?;
        answer.extract().or_else(|_| {
            let adapter = self.adapter.bind(py);
            adapter
                .call_method1("has_record", (method, answer))?
                .extract()
        })
    }

    fn read_chunk(
        &self,
        py: Python<'_>,
        batch: &mut Vec<Timestamped<Py<PyAny>>>,
        budget: Budget,
    ) -> PyResult<ReadStatus> {
        let chunk = self.reader.call_method1(
            py,
            "read_chunk",
            (budget.records, budget.time.as_micros()),
        )?;
        let (values, times, has_more, has_ended): (Vec<Py<PyAny>>, Vec<i64>, bool, bool) =
            chunk.extract(py)?;
        let times = times.into_iter().map(Timestamp::from_micros);
        batch.extend(
            values
                .into_iter()
                .zip(times)
                .map(|(value, timestamp)| Timestamped { value, timestamp }),
        );
        Ok(match (has_more, has_ended) {
            (true, _) => ReadStatus::More,
            (false, false) => ReadStatus::Idle,
            (false, true) => ReadStatus::Finished,
        })
    }

    /// Whether the reader ran dry before the budget ran out.
    fn fill(
        &mut self,
        py: Python<'_>,
        batch: &mut Vec<Timestamped<Py<PyAny>>>,
        budget: Budget,
    ) -> PyResult<bool> {
        if self.in_batches {
            let records = self
                .adapter
                .bind(py)
                .call_method1("read_batch", (budget.records,))?;
            for (value, time) in records.extract::<Vec<(Py<PyAny>, Bound<'_, PyAny>)>>()? {
                let timestamp = self.times.read(time)?;
                batch.push(Timestamped { value, timestamp });
            }
            return Ok(batch.is_empty());
        }
        let began = Instant::now();
        for _ in 0..budget.records {
            if !self.step(py)? {
                return Ok(true);
            }
            self.has_moved = true;
            let reader = self.reader.bind(py);
            let mut value = reader.call_method0(intern!(py, "get_current"))?.unbind();
            let time = reader.call_method0(intern!(py, "get_current_timestamp"))?;
            let timestamp = self.times.read(time)?;
            let last = self.last_record.replace(value.clone_ref(py));
            if last.is_some_and(|last| last.is(&value)) && !is_immutable(value.bind(py)) {
                self.reuses_records = true;
                if !batch.is_empty() {
                    self.adapter.call_method0(py, "warn_of_reuse")?;
                }
            }
            if self.with_ids {
                value = self
                    .adapter
                    .call_method1(py, intern!(py, "with_id"), (value,))?;
            }
            batch.push(Timestamped { value, timestamp });
            if self.reuses_records || began.elapsed() >= budget.time {
                break;
            }
        }
        Ok(false)
    }
}

impl UnboundedReader for PythonReader {
    type Record = Py<PyAny>;
    type Mark = Vec<u8>;

    fn read(
        &mut self,
        batch: &mut Vec<Timestamped<Py<PyAny>>>,
        budget: Budget,
    ) -> Result<ReadStatus> {
        if self.is_native {
            return in_python(|py| self.read_chunk(py, batch, budget));
        }
        let dry = in_python(|py| self.fill(py, batch, budget)).map_err(|error| {
            // A reader that is opened without a mark may start beyond the record in hand.
            match self.has_moved && !self.has_mark {
                true => carry(ErrorKind::UserCode, raise(error)),
                false => error,
            }
        })?;
        Ok(if !dry {
            ReadStatus::More
        } else if self.watermark()? == Timestamp::MAX {
            ReadStatus::Finished
        } else {
            ReadStatus::Idle
        })
    }

    fn watermark(&mut self) -> Result<Timestamp> {
        in_python(|py| self.adapter.call_method0(py, "watermark")?.extract(py))
            .map(Timestamp::from_micros)
    }

    fn backlog(&mut self) -> Result<Option<u64>> {
        in_python(|py| self.adapter.call_method0(py, "backlog")?.extract(py))
    }

    fn checkpoint(&mut self) -> Result<Checkpoint<Vec<u8>>> {
        in_python(|py| {
            let (mark, hook): (Option<Bound<'_, PyBytes>>, Option<Py<PyAny>>) = self
                .adapter
                .bind(py)
                .call_method0("checkpoint")?
                .extract()?;
            self.has_mark = true;
            let checkpoint = Checkpoint {
                mark: mark.map(|mark| mark.as_bytes().to_vec()),
                acknowledgement: None,
            };
            Ok(match hook {
                Some(hook) => checkpoint
                    .on_commit(move || in_python(move |py| hook.into_bound(py).call0().map(drop))),
                None => checkpoint,
            })
        })
    }

    fn close(&mut self) -> Result<()> {
        in_python(|py| self.adapter.call_method0(py, "close").map(drop))
    }
}

/// The adapters of the splits of `source`, and the exception that kept it whole, if one did.
#[pyfunction]
pub(crate) fn split_source(
    source: Py<PyAny>,
    desired: Option<usize>,
) -> PyResult<(Vec<Py<PyAny>>, Option<PyErr>)> {
    let desired = desired.unwrap_or(DEFAULT_SPLITS);
    let outcome = initial_splits(PythonSource(source), desired).map_err(raise)?;
    let splits = outcome.splits.into_iter().map(|split| split.0).collect();
    Ok((splits, outcome.failure.map(raise)))
}
