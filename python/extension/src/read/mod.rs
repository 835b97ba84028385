//! UnboundedSource, for the Python DoFn.

mod helpers;
mod reads;
mod sizes;
mod snapshot;
mod source;
mod start;
mod stepper;

pub(crate) use helpers::{IdBuckets, WatermarkPolicy};
pub(crate) use reads::{Reads, Settings, close_parked_readers};
pub(crate) use source::{PythonSource, split_source};
pub(crate) use start::Starting;
