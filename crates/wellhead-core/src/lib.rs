//! The contracts and rules of Wellhead's two primitives, [`read`] and [`watch`].
//!
//! Everything here is deterministic: no clock, thread, file or random number is touched. A host
//! passes the time and each fresh [`Ticket`] in as arguments, so the Beam DoFns and Rust programs
//! run the same rules, and tests step virtual time.

mod codec;
mod error;
pub mod holds;
pub mod pacing;
pub mod read;
mod resume;
pub mod retry;
mod seen;
pub mod state;
mod time;
pub mod watch;

pub use error::{Error, ErrorKind, Result};
pub use resume::{Resume, Ticket};
pub use time::{Timestamp, Timestamped};
