//! The local disk or the bucket that a path names.

use std::sync::Arc;

use wellhead_core::{Error, ErrorKind, Result};

#[cfg(feature = "objects")]
use super::objects::Bucket;
use super::{Coverage, FileMetadata, Lister, LocalFiles, Scope, Visit};

/// How to reach the object stores.
#[derive(Clone, Default)]
pub struct Stores {
    /// S3.
    #[cfg(feature = "s3")]
    pub s3: super::s3::S3Settings,
    /// Azure.
    #[cfg(feature = "azure")]
    pub azure: super::azure::AzureSettings,
}

#[derive(Clone)]
pub(crate) enum Storage {
    Local(Arc<LocalFiles>),
    #[cfg(feature = "objects")]
    Objects(Arc<dyn Bucket>),
}

pub(crate) fn scheme_of(pattern: &[u8]) -> Option<&[u8]> {
    let scheme = &pattern[..memchr::memmem::find(pattern, b"://")?];
    (!scheme.contains(&b'/')).then_some(scheme)
}

/// Fails unless `pattern` is local, or names a bucket of a store that can be read.
pub(crate) fn check_pattern(pattern: &[u8]) -> Result<()> {
    match scheme_of(pattern) {
        None => Ok(()),
        #[cfg(feature = "s3")]
        Some(b"s3") => super::s3::check_pattern(pattern),
        #[cfg(feature = "gcs")]
        Some(b"gs") => super::gcs::name_in(pattern).map(drop),
        #[cfg(feature = "azure")]
        Some(b"azfs" | b"abfss") => super::azure::parts_of(pattern).map(drop),
        Some(scheme) => Err(Error::new(
            ErrorKind::Configuration,
            match &*String::from_utf8_lossy(scheme) {
                known @ ("s3" | "gs" | "azfs" | "abfss") => {
                    format!("this Wellhead was built without {known}://. Run `make build`")
                }
                other => format!(
                    "{other}:// cannot be read or written. A path is local, or starts with s3://, \
                 gs://, azfs:// or abfss://"
                ),
            },
        )),
    }
}

impl Storage {
    /// The pattern has been checked.
    #[cfg_attr(not(any(feature = "azure", feature = "s3")), expect(unused_variables))]
    pub(crate) fn of(pattern: &[u8], stores: &Stores) -> Result<Self> {
        Ok(match scheme_of(pattern) {
            #[cfg(feature = "s3")]
            Some(b"s3") => {
                Self::Objects(super::s3::S3Files::new(stores.s3.clone()).bucket_of(pattern)?)
            }
            #[cfg(feature = "gcs")]
            Some(b"gs") => Self::Objects(super::gcs::bucket_of(pattern)?),
            #[cfg(feature = "azure")]
            Some(b"azfs" | b"abfss") => Self::Objects(stores.azure.bucket_of(pattern)?),
            _ => Self::Local(Arc::default()),
        })
    }

    pub(crate) fn is_local(&self) -> bool {
        matches!(self, Self::Local(_))
    }
}

impl Lister for Storage {
    type File = FileMetadata;

    fn list_within(
        &self,
        pattern: &[u8],
        scope: &Scope<'_>,
        visit: &mut Visit<'_, FileMetadata>,
    ) -> Result<Coverage> {
        match self {
            Self::Local(files) => files.list_within(pattern, scope, visit),
            #[cfg(feature = "objects")]
            Self::Objects(bucket) => bucket.list_within(pattern, scope, visit),
        }
    }

    fn exists(&self, path: &[u8]) -> Result<bool> {
        match self {
            Self::Local(files) => files.exists(path),
            #[cfg(feature = "objects")]
            Self::Objects(bucket) => bucket.exists(path),
        }
    }
}
