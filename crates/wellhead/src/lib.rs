//! Endless sources with Apache Beam's semantics.
//!
//! Implement [`read::UnboundedSource`] for a stream with checkpoints, or [`watch::PollFn`] for
//! something that is listed again and again. [`read_files`], [`files`], [`tail`] and the feature
//! `kafka` have ready-made ones. A [`driver::Driver`] runs either, and with a [`state::State`] carries on after a
//! restart. [`testing`] checks yours.
//!
//! What these pages show is kept in every later release.

pub mod driver;
#[doc(hidden)]
pub mod engine;
pub mod state;
#[doc(hidden)]
pub mod status;
#[doc(hidden)]
pub mod system;
pub mod testing;

/// UnboundedSource: a reader with checkpoints, watermarks and acknowledgements.
pub mod read {
    pub use wellhead_core::read::{
        Acknowledgement, Budget, Checkpoint, CheckpointMark, ReadLimits, ReadStatus, Record,
        UnboundedReader, UnboundedSource, WatermarkPolicy,
    };
}

/// Watch: poll, drop what was seen, emit what is new, until a termination condition holds.
pub mod watch {
    pub use wellhead_core::watch::{
        Cadence, Dedup, KeyHash, Limit, Offer, OutputCodec, PollFn, Promise, RawBytes, Round,
        Termination, TerminationCondition, WatchSpec,
    };
}

pub use wellhead_core::{Error, ErrorKind, Result, Timestamp, Timestamped};
#[cfg(feature = "kafka")]
pub use wellhead_sources::kafka;
pub use wellhead_sources::{files, read_files, tail};
#[doc(hidden)]
pub use wellhead_sources::{seek, write_files};
