//! Watches for files that match a pattern.

#[cfg(feature = "azure")]
pub mod azure;
mod by_time;
#[cfg(feature = "gcs")]
pub(crate) mod gcs;
mod glob;
mod keys;
mod lister;
mod local;
#[cfg(feature = "objects")]
pub(crate) mod objects;
mod poll;
#[cfg(feature = "s3")]
pub mod s3;
mod selection;
mod settle;
#[doc(hidden)]
pub mod storage;
mod version;
mod walk;

#[doc(hidden)]
pub use glob::Glob;
#[doc(hidden)]
pub use keys::keys_of;
pub use lister::FileMetadata;
#[doc(hidden)]
pub use lister::{Birth, Coverage, Found, Lister, Scope, Visit};
pub use local::LocalFiles;
pub(crate) use local::as_path;
#[doc(hidden)]
pub use local::{rename_to_free, resolved};
pub(crate) use poll::pattern_id;
pub use poll::{EmptyMatch, MatchFiles, Novelty};
pub use selection::Selection;
pub(crate) use selection::{Selected, is_temporary, name_start};
pub use settle::Settle;
pub(crate) use settle::{Settling, Unsettled};
pub(crate) use version::{Fault, Version};
pub(crate) use walk::{failure_in, found, is_absence};

/// The pattern that matches `path` alone, whatever wildcards its name has.
pub fn escape(path: &[u8]) -> Vec<u8> {
    Glob::escape(path)
}
