//! Watches for files that match a pattern.

mod glob;
mod local;
mod poll;

pub use glob::Glob;
pub use local::{FileMetadata, LocalFiles};
pub use poll::{EmptyMatch, Found, Lister, MatchFiles, Novelty, Visit};
