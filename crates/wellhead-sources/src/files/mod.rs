//! Watches for files that match a pattern.

mod by_time;
mod glob;
mod keys;
mod lister;
mod local;
mod poll;
#[cfg(feature = "s3")]
pub mod s3;
mod selection;
mod settle;
mod walk;

#[doc(hidden)]
pub use glob::Glob;
pub use lister::FileMetadata;
#[doc(hidden)]
pub use lister::{Birth, Coverage, Found, Lister, Scope, Visit};
pub use local::LocalFiles;
pub(crate) use local::as_path;
pub(crate) use poll::pattern_id;
pub use poll::{EmptyMatch, MatchFiles, Novelty};
pub use selection::Selection;
pub(crate) use selection::{Selected, name_start};
pub use settle::Settle;
pub(crate) use walk::is_absence;

/// The pattern that matches `path` alone, whatever wildcards its name has.
pub fn escape(path: &[u8]) -> Vec<u8> {
    Glob::escape(path)
}
