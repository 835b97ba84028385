//! Any Python source, as a Rust source.
//!
//! Calls go through the adapters of `wellhead._read.adapter`, which check what users' code returns.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};
use wellhead_core::read::{
    Budget, Checkpoint, DEFAULT_SPLITS, ReadStatus, UnboundedReader, UnboundedSource,
    initial_splits,
};
use wellhead_core::{Error, ErrorKind, Result, Timestamp, Timestamped};
use wellhead_python::boundary::{carry, in_python, raise};

use super::stepper::Stepper;
use crate::retry::RetryRule;

/// Holds a `SourceAdapter`.
pub(crate) struct PythonSource(pub(crate) Py<PyAny>);

impl Clone for PythonSource {
    fn clone(&self) -> Self {
        Python::attach(|py| Self(self.0.clone_ref(py)))
    }
}

impl PythonSource {
    fn is_exported(&self, py: Python<'_>) -> PyResult<bool> {
        self.0.getattr(py, "is_exported")?.extract(py)
    }

    pub(super) fn warn_of_provisional_mark(&self) -> Result<()> {
        in_python(|py| self.0.call_method0(py, "warn_of_provisional_mark")).map(drop)
    }

    pub(super) fn warn_of_no_start(&self, cause: Error) -> Result<()> {
        in_python(|py| self.0.call_method1(py, "warn_of_no_start", (raise(cause),))).map(drop)
    }
}

impl UnboundedSource for PythonSource {
    type Mark = Vec<u8>;
    type Reader = PythonReader;

    fn split(&self, desired: usize) -> Result<Vec<Self>> {
        let returned = in_python(|py| match self.0.call_method1(py, "split", (desired,)) {
            // This is how an exported source's `ErrorKind::Configuration` arrives.
            Err(error) if error.is_instance_of::<PyValueError>(py) && self.is_exported(py)? => {
                Ok(Err(carry(ErrorKind::Configuration, error)))
            }
            returned => returned.map(Ok),
        })??;
        Python::attach(|py| {
            let adapters = self.0.call_method1(py, "adapt_splits", (returned,));
            let adapters = adapters.and_then(|list| list.extract::<Vec<Py<PyAny>>>(py));
            let adapters = adapters.map_err(|error| carry(ErrorKind::Contract, error))?;
            Ok(adapters.into_iter().map(Self).collect())
        })
    }

    fn open(&self, mark: Option<Vec<u8>>) -> Result<PythonReader> {
        let rule: RetryRule = in_python(|py| self.0.getattr(py, "retry_rule")?.extract(py))?;
        let has_mark = mark.is_some();
        let (adapter, stepper) = rule.run(|py| {
            let mark = mark.map(|mark| PyBytes::new(py, &mark));
            let adapter = self.0.bind(py).call_method1("open", (mark,))?;
            let stepper = (!self.is_exported(py)?).then(|| Stepper::new(&adapter));
            Ok((adapter.unbind(), stepper.transpose()?))
        })?;
        Ok(PythonReader {
            adapter,
            stepper,
            rule,
            has_mark,
        })
    }

    fn record_id(&self, record: &Py<PyAny>) -> Option<Vec<u8>> {
        in_python(|py| self.0.call_method1(py, "id_of", (record,))?.extract(py)).ok()?
    }
}

pub(crate) struct PythonReader {
    /// A `ReaderAdapter`, or the reader of an exported source.
    adapter: Py<PyAny>,
    /// An exported reader needs none.
    stepper: Option<Stepper>,
    rule: RetryRule,
    /// Whether it was opened at a mark, or has given one.
    has_mark: bool,
}

impl PythonReader {
    pub(super) fn has_moved(&self) -> bool {
        (self.stepper.as_ref()).is_some_and(|stepper| stepper.has_moved)
    }

    /// The mark of a reader in Python that has not been read, if it can give one yet. One that
    /// connects in `start` cannot, and may raise.
    pub(super) fn mark_before_start(&self) -> Option<Vec<u8>> {
        self.stepper.as_ref()?;
        let mark = in_python(|py| {
            let checkpoint = self.adapter.bind(py).call_method0("checkpoint")?;
            checkpoint.get_item(0)?.extract()
        });
        mark.ok().flatten()
    }
}

fn read_exported(
    reader: &Bound<'_, PyAny>,
    batch: &mut Vec<Timestamped<Py<PyAny>>>,
    budget: Budget,
) -> PyResult<ReadStatus> {
    let chunk = reader.call_method1("read", (budget.records, budget.time.as_micros()))?;
    let (values, times, has_more, has_ended): (Bound<'_, PyList>, Bound<'_, PyBytes>, bool, bool) =
        chunk.extract()?;
    let times = times.as_bytes().as_chunks().0;
    batch.extend(values.iter().zip(times).map(|(value, micros)| Timestamped {
        value: value.unbind(),
        timestamp: Timestamp::from_micros(i64::from_le_bytes(*micros)),
    }));
    Ok(match (has_more, has_ended) {
        (true, _) => ReadStatus::More,
        (false, false) => ReadStatus::Idle,
        (false, true) => ReadStatus::Finished,
    })
}

impl UnboundedReader for PythonReader {
    type Record = Py<PyAny>;
    type Mark = Vec<u8>;

    fn read(
        &mut self,
        batch: &mut Vec<Timestamped<Py<PyAny>>>,
        budget: Budget,
    ) -> Result<ReadStatus> {
        let Some(stepper) = &mut self.stepper else {
            return self
                .rule
                .run(|py| read_exported(self.adapter.bind(py), batch, budget));
        };
        let dry = self
            .rule
            .run(|py| stepper.fill(py, batch, budget))
            .map_err(|error| {
                // A reader that is opened without a mark may start beyond the record in hand.
                match stepper.has_moved && !self.has_mark {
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
        self.rule
            .run(|py| self.adapter.call_method0(py, "watermark")?.extract(py))
            .map(Timestamp::from_micros)
    }

    fn backlog(&mut self) -> Result<Option<u64>> {
        self.rule
            .run(|py| self.adapter.call_method0(py, "backlog")?.extract(py))
    }

    fn gap(&mut self) -> Option<String> {
        self.stepper.is_none().then_some(())?;
        // A module that was built with an earlier release has no such method.
        in_python(|py| self.adapter.call_method0(py, "gap")?.extract(py)).ok()?
    }

    fn checkpoint(&mut self) -> Result<Checkpoint<Vec<u8>>> {
        self.rule.run(|py| {
            let (mark, hook): (Option<Bound<'_, PyBytes>>, Option<Py<PyAny>>) = self
                .adapter
                .bind(py)
                .call_method0("checkpoint")?
                .extract()?;
            self.has_mark = true;
            let checkpoint = Checkpoint::new(mark.map(|mark| mark.as_bytes().to_vec()), None);
            Ok(match hook {
                Some(hook) => checkpoint
                    .on_commit(move || in_python(move |py| hook.into_bound(py).call0().map(drop))),
                None => checkpoint,
            })
        })
    }

    fn has_lent(&self) -> bool {
        (self.stepper.as_ref()).is_some_and(|stepper| stepper.has_lent)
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
