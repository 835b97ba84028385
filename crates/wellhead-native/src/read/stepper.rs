//! Takes records from a reader that is written in Python.
//!
//! The calls for each record go straight to the user's reader, and only odd answers to its adapter.

use std::time::Duration;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyFloat, PyInt, PyString, PyTuple};
use rustix::time::{ClockId, clock_gettime};
use wellhead_core::Timestamped;
use wellhead_core::read::Budget;

use crate::event_times::EventTimes;

pub(super) struct Stepper {
    /// A `ReaderAdapter`.
    adapter: Py<PyAny>,
    reader: Py<PyAny>,
    times: EventTimes,
    started: bool,
    /// Whether it has moved to a record.
    pub(super) has_moved: bool,
    /// Whether the reader has `read_batch`.
    in_batches: bool,
    /// Whether records are handed on as `(id, record)`.
    with_ids: bool,
    last_record: Option<Py<PyAny>>,
    /// A reader that refills one object must have each record emitted before it reads the next.
    /// A turn's first chunk is one record, so that is noticed before it does harm.
    reuses_records: bool,
}

/// It is right to a few milliseconds, and cheap enough to read for each record.
fn roughly_now() -> Duration {
    #[cfg(target_os = "linux")]
    let now = clock_gettime(ClockId::MonotonicCoarse);
    #[cfg(not(target_os = "linux"))]
    let now = clock_gettime(ClockId::Monotonic);
    now.try_into().unwrap_or_default()
}

fn is_immutable(value: &Bound<'_, PyAny>) -> bool {
    value.is_none()
        || value.is_instance_of::<PyString>()
        || value.is_instance_of::<PyBytes>()
        || value.is_instance_of::<PyInt>()
        || value.is_instance_of::<PyFloat>()
        || value.is_instance_of::<PyTuple>()
}

impl Stepper {
    pub(super) fn new(adapter: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self {
            adapter: adapter.clone().unbind(),
            reader: adapter.getattr("reader")?.unbind(),
            times: EventTimes::new(adapter.getattr("event_time")?)?,
            started: false,
            has_moved: false,
            in_batches: adapter.getattr("in_batches")?.extract()?,
            with_ids: adapter.getattr("with_ids")?.extract()?,
            last_record: None,
            reuses_records: false,
        })
    }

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

    /// Whether the reader ran dry before the budget ran out.
    pub(super) fn fill(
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
        let until = roughly_now() + budget.time;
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
            if self.reuses_records || roughly_now() >= until {
                break;
            }
        }
        Ok(false)
    }
}
