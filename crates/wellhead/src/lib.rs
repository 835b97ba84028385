//! Endless sources with Apache Beam's semantics.
//!
//! Implement [`read::UnboundedSource`] for a stream with checkpoints, or [`watch::PollFn`] for
//! something that is listed again and again. [`files`], [`tail`] and the feature `kafka`
//! have ready-made ones. A
//! [`driver::Driver`] runs either, and with a [`state::State`] carries on after a restart.
//! [`testing`] checks yours. [`host`] is what the driver and Beam's workers share.

pub mod driver;
pub mod host;
pub mod state;
pub mod testing;

pub use wellhead_core::{
    Error, ErrorKind, Result, Resume, Ticket, Timestamp, Timestamped, read, watch,
};
#[cfg(feature = "kafka")]
pub use wellhead_sources::kafka;
pub use wellhead_sources::{files, tail};
