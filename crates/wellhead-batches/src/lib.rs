//! The rules for Arrow batches in a pipeline: where they keep their rows' event times, and how they
//! are aggregated.

pub mod aggregate;
pub mod times;

use std::fmt::Display;

use wellhead_core::{Error, ErrorKind};

fn refusal(message: impl Display) -> Error {
    Error::new(ErrorKind::Configuration, message)
}
