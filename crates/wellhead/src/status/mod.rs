//! What a running job tells the outside: `wellhead status` and Prometheus. It may change in any
//! release.
//!
//! The engine and the session keep a [`Monitor`] up to date. It has a lock of its own, so it can be
//! read while they wait for a disk or a store. Nothing here bears on what is committed.

mod metrics;
mod monitor;
mod report;
mod reporter;

pub use metrics::{export, metrics_address, serve_metrics};
pub use monitor::Monitor;
pub use report::{CommitWait, End, Report, Since};
pub(crate) use reporter::{Reporter, read_report};
