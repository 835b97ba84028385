//! Ready-made sources and poll functions.

pub mod files;
pub mod tail;
