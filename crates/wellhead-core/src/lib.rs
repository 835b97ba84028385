//! The contracts and rules of Wellhead's two primitives, [`read`] and [`watch`].
//!
//! Everything here is deterministic: no clock, thread, file or random number is touched. The engine
//! passes the time and each fresh ticket in as arguments, so tests can step virtual time.
//!
//! What these pages show is kept in every later release. Hidden items serve Wellhead's own engine, and
//! may change.

#[doc(hidden)]
pub mod codec;
mod error;
#[doc(hidden)]
pub mod graph;
#[doc(hidden)]
pub mod holds;
#[doc(hidden)]
pub mod pacing;
pub mod read;
mod resume;
#[doc(hidden)]
pub mod retry;
#[doc(hidden)]
pub mod runner;
mod seen;
#[doc(hidden)]
pub mod state;
mod time;
pub mod watch;

pub use error::{Error, ErrorKind, Result};
#[doc(hidden)]
pub use resume::{Resume, Ticket};
pub use time::{Timestamp, Timestamped};
