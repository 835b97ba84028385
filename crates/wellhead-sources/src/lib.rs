//! Ready-made sources and poll functions.

pub mod files;
#[cfg(feature = "kafka")]
pub mod kafka;
pub mod tail;
