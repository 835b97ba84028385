//! A file for each subcommand.

#[cfg(feature = "kafka")]
pub(crate) mod kafka;
pub(crate) mod read;
pub(crate) mod state;
pub(crate) mod status;
pub(crate) mod tail;
pub(crate) mod watch;
