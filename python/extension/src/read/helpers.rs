//! Record-id dedup and the watermark policy.

use std::time::Duration;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use wellhead::system::{fresh_ticket, now};
use wellhead_core::Timestamp;
use wellhead_core::read::{self, id_buckets};
use wellhead_python::boundary::raise;

/// The fields of the core's `Admitted`.
type Admitted = (Vec<bool>, Vec<usize>, Option<(usize, Vec<u8>)>, Vec<u8>);

#[pyclass(module = "wellhead._native")]
pub(crate) struct IdBuckets(id_buckets::IdBuckets);

#[pymethods]
impl IdBuckets {
    /// `values` are those of all buckets.
    #[new]
    fn new(header: Option<&[u8]>, values: &Bound<'_, PyAny>) -> PyResult<Self> {
        let mut buckets = id_buckets::IdBuckets::new(header).map_err(raise)?;
        for value in values.try_iter()? {
            buckets.load(value?.extract()?).map_err(raise)?;
        }
        Ok(Self(buckets))
    }

    /// `horizon` is in microseconds.
    fn admit(&mut self, ids: Vec<PyBackedBytes>, horizon: u64) -> PyResult<Admitted> {
        let admitted = (self.0).admit(
            &ids,
            (now(), fresh_ticket()),
            Duration::from_micros(horizon),
        );
        let it = admitted.map_err(raise)?;
        Ok((it.answers, it.expired, it.added, it.header))
    }
}

/// Times are microseconds.
#[pyclass(module = "wellhead._native")]
pub(crate) struct WatermarkPolicy(read::WatermarkPolicy);

#[pymethods]
impl WatermarkPolicy {
    #[new]
    fn new(out_of_orderness: u64, idle_timeout: Option<u64>) -> Self {
        let idle_timeout = idle_timeout.map(Duration::from_micros);
        let bound = Duration::from_micros(out_of_orderness);
        Self(read::WatermarkPolicy::new(bound, idle_timeout, now()))
    }

    fn observe(&mut self, event_time: i64) {
        self.0.observe(Timestamp::from_micros(event_time), now());
    }

    fn watermark(&mut self) -> i64 {
        self.0.watermark(now()).micros()
    }
}
