//! Endless sources with Apache Beam's semantics.
//!
//! Implement [`read::UnboundedSource`] for a stream with checkpoints, or [`watch::PollFn`] for
//! something that is listed again and again. [`files`] has a ready-made poll function. [`host`]
//! adds what running either needs: a clock, open readers and pacing. [`testing`] checks yours.

pub mod host;
pub mod testing;

pub use wellhead_core::{
    Error, ErrorKind, Result, Resume, Ticket, Timestamp, Timestamped, read, watch,
};
pub use wellhead_sources::files;
