//! Lists `s3://` patterns.

mod bucket;
mod credentials;
mod settings;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use wellhead_core::{Error, ErrorKind, Result};

use super::objects::{Bucket, name_and_rest};
use super::{Coverage, FileMetadata, Lister, Scope, Visit};
use bucket::S3Bucket;

pub use settings::S3Settings;

/// What the patterns and paths of [`S3Files`] start with.
#[doc(hidden)]
pub const SCHEME: &str = "s3://";

/// Lists objects from the part of a pattern before its first wildcard.
///
/// An outage or throttling is a transient error. No error holds a secret or S3's own words,
/// which may repeat one.
pub struct S3Files {
    settings: S3Settings,
    buckets: Mutex<HashMap<String, Arc<dyn Bucket>>>,
}

fn misconfigured(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Configuration, message)
}

/// The bucket and the key.
fn parts_of(url: &[u8]) -> Result<(&str, &str)> {
    let rest = str::from_utf8(url)
        .ok()
        .and_then(|url| url.strip_prefix(SCHEME));
    rest.and_then(name_and_rest).ok_or_else(|| {
        misconfigured("an S3 pattern is s3://bucket/key in UTF-8, with no wildcard or login in the bucket's name")
    })
}

/// Fails unless `pattern` names a bucket and keys in it.
#[doc(hidden)]
pub fn check_pattern(pattern: &[u8]) -> Result<()> {
    parts_of(pattern).map(drop)
}

impl S3Files {
    /// It connects to nothing until it lists.
    pub fn new(settings: S3Settings) -> Self {
        Self {
            settings,
            buckets: Mutex::default(),
        }
    }

    pub(crate) fn bucket_of(&self, path: &[u8]) -> Result<Arc<dyn Bucket>> {
        let name = parts_of(path)?.0;
        let mut buckets = self.buckets.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(bucket) = buckets.get(name) {
            return Ok(Arc::clone(bucket));
        }
        let bucket: Arc<dyn Bucket> = Arc::new(S3Bucket::new(name, &self.settings)?);
        buckets.insert(name.to_owned(), Arc::clone(&bucket));
        Ok(bucket)
    }
}

impl Lister for S3Files {
    type File = FileMetadata;

    fn list_within(
        &self,
        pattern: &[u8],
        scope: &Scope<'_>,
        visit: &mut Visit<'_, FileMetadata>,
    ) -> Result<Coverage> {
        self.bucket_of(pattern)?.list_within(pattern, scope, visit)
    }

    fn exists(&self, path: &[u8]) -> Result<bool> {
        self.bucket_of(path)?.exists(path)
    }
}
