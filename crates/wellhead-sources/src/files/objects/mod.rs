//! What S3, GCS and Azure have in common: buckets of objects, which are listed a page at a time.

#[cfg(any(feature = "azure", feature = "gcs"))]
pub(super) mod plain;
mod requests;
pub(super) mod transport;
mod writes;

use std::sync::Arc;
use std::time::Duration;

use object_store::client::HttpRequest;
use object_store::list::{PaginatedListOptions, PaginatedListResult};
use object_store::{ObjectMeta, ObjectStore, RetryConfig};
use tokio::runtime::{self, Runtime};
use wellhead_core::watch::KeyHash;
use wellhead_core::{Error, ErrorKind, Result, Timestamp};

use super::lister::WHOLE_SECONDS;
use super::{Coverage, FileMetadata, Found, Glob, Lister, Scope, Visit};

/// S3 dates a multipart upload by its start, and lists it only from its end.
const LONGEST_UPLOAD: Duration = Duration::from_secs(3600);

/// Makes a DELETE with an `If-Match` fit to send, given the object that it is for.
pub(crate) type SignDelete =
    Arc<dyn Fn(&mut HttpRequest, &ObjectMeta) -> object_store::Result<()> + Send + Sync>;

/// What makes requests for single objects, with credentials that are valid for now.
pub(crate) struct Client<'a> {
    pub(super) runtime: &'a Runtime,
    pub(super) store: Arc<dyn ObjectStore>,
    pub(super) sign_delete: SignDelete,
}

/// A bucket or a container. Its client connects through [`transport::Connector`].
pub(crate) trait Bucket: Send + Sync {
    /// What stands before a key in a path. It ends in a slash.
    fn url(&self) -> String;

    fn page(&self, prefix: &str, options: &PaginatedListOptions) -> Result<PaginatedListResult>;

    fn client(&self) -> Result<Client<'_>>;

    /// Whether a listing can start after a given key.
    fn takes_offsets(&self) -> bool {
        true
    }
}

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub(super) fn new_runtime() -> Result<Runtime> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| Error::new(ErrorKind::Transient, error))
}

/// A short retry saves listing the earlier pages again. The engine retries for longer.
pub(super) fn short_retry() -> RetryConfig {
    RetryConfig {
        max_retries: 3,
        retry_timeout: Duration::from_secs(10),
        ..RetryConfig::default()
    }
}

/// The name that comes first in `rest` of a URL, if it can be a bucket's, and what follows its slash.
pub(super) fn name_and_rest(rest: &str) -> Option<(&str, &str)> {
    let is_name = |c: char| c.is_ascii_alphanumeric() || ".-_".contains(c);
    let parts = rest.split_once('/');
    parts.filter(|(name, _)| !name.is_empty() && name.chars().all(is_name))
}

impl dyn Bucket + '_ {
    fn key_in<'a>(&self, path: &'a [u8]) -> Result<&'a str> {
        let (url, text) = (self.url(), str::from_utf8(path).ok());
        text.and_then(|path| path.strip_prefix(&url))
            .ok_or_else(|| {
                let path = String::from_utf8_lossy(path);
                Error::new(
                    ErrorKind::Configuration,
                    format!("{path:?} is not in {url}"),
                )
            })
    }
}

impl Lister for dyn Bucket + '_ {
    type File = FileMetadata;

    fn list_within(
        &self,
        pattern: &[u8],
        scope: &Scope<'_>,
        visit: &mut Visit<'_, FileMetadata>,
    ) -> Result<Coverage> {
        let (bucket, keys, glob) = (self.url(), self.key_in(pattern)?, Glob::new(pattern)?);
        let prefix = &keys[..keys.find(['*', '?', '[']).unwrap_or(keys.len())];
        let is_flat = !glob.reaches_into(format!("{bucket}{prefix}/").as_bytes());
        let mut options = PaginatedListOptions {
            delimiter: is_flat.then_some("/".into()),
            ..PaginatedListOptions::default()
        };
        let mut passed = None;
        loop {
            let page = self.page(prefix, &options)?;
            let last = page.result.objects.last();
            let last = last
                .map(|object| transport::key_of(&object.location))
                .transpose()?;
            for object in page.result.objects {
                let url = format!("{bucket}{}", transport::key_of(&object.location)?);
                // A key that ends in a slash stands for a folder.
                if url.ends_with('/') || !glob.matches(url.as_bytes()) {
                    continue;
                }
                let modified = Timestamp::from_micros(object.last_modified.timestamp_micros());
                visit(url.as_bytes(), &mut || {
                    let file = FileMetadata {
                        path: url.as_str().into(),
                        size: object.size,
                        modified_seconds: modified.micros() as f64 / 1e6,
                    };
                    Ok(Some(Found {
                        file,
                        size: object.size,
                        modified,
                        changed: Some(modified),
                        etag: (object.e_tag.as_ref())
                            .map(|tag| KeyHash::Murmur3.of(tag.as_bytes())),
                        birth: None,
                    }))
                })?;
            }
            let Some(token) = page.page_token.filter(|token| !token.is_empty()) else {
                return Ok(Coverage {
                    gap: None,
                    resolution: WHOLE_SECONDS,
                    backdating: LONGEST_UPLOAD,
                });
            };
            let is_unwanted = |folder: &&str| {
                let url = format!("{bucket}{folder}");
                !glob.may_match_below(url.as_bytes()) || !(scope.enters)(url.as_bytes())
            };
            let last = last.unwrap_or_default();
            let slashes = last
                .match_indices('/')
                .filter(|&(at, _)| at >= prefix.len());
            let unwanted = slashes.map(|(at, _)| &last[..=at]).find(is_unwanted);
            // Keys come in order, so the rest of that folder can be passed over. Each is passed
            // once, in case the server takes no notice.
            let end = unwanted.map(|folder| format!("{folder}{}", char::MAX));
            (options.offset, options.page_token) = if self.takes_offsets() && end > passed {
                passed.clone_from(&end);
                (end, None)
            } else {
                (None, Some(token))
            };
        }
    }

    fn exists(&self, path: &[u8]) -> Result<bool> {
        let key = self.key_in(path)?;
        let options = PaginatedListOptions {
            max_keys: Some(1),
            ..PaginatedListOptions::default()
        };
        let page = self.page(key, &options)?;
        let first = page
            .result
            .objects
            .first()
            .map(|object| transport::key_of(&object.location));
        Ok(first.transpose()?.is_some_and(|first| first == key))
    }
}
