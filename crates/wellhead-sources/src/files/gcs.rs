//! Buckets of Google Cloud Storage, for `gs://` patterns.

use std::sync::Arc;

use http::header::{ACCEPT_ENCODING, IF_MATCH};
use object_store::gcp::{GcpCredential, GoogleCloudStorage, GoogleCloudStorageBuilder};
use object_store::{ClientOptions, HeaderMap, HeaderValue, StaticCredentialProvider};
use tokio::runtime::Runtime;
use wellhead_core::{Error, ErrorKind, Result};

use super::objects::plain::{PlainBucket, Store};
use super::objects::transport::Connector;
use super::objects::{Bucket, SignDelete, name_and_rest, short_retry, variable};

impl Store for GoogleCloudStorage {
    const CREDENTIALS: &str = "Set GOOGLE_APPLICATION_CREDENTIALS to the key file of a service \
        account, or run `gcloud auth application-default login`.";
    const TAKES_OFFSETS: bool = true;

    /// GCS deletes on the condition of a generation, and not of an ETag.
    fn sign_delete(&self, _: &Runtime, _: &str) -> SignDelete {
        Arc::new(|request, object| {
            if let Some(Ok(generation)) = object.version.as_deref().map(HeaderValue::from_str) {
                request.headers_mut().remove(IF_MATCH);
                (request.headers_mut()).insert("x-goog-if-generation-match", generation);
            }
            Ok(())
        })
    }
}

/// The name of the bucket of `pattern`.
pub(crate) fn name_in(pattern: &[u8]) -> Result<&str> {
    let rest = str::from_utf8(pattern)
        .ok()
        .and_then(|it| it.strip_prefix("gs://"));
    let message =
        "a GCS pattern is gs://bucket/key in UTF-8, with no wildcard in the bucket's name";
    (rest.and_then(name_and_rest).map(|parts| parts.0))
        .ok_or_else(|| Error::new(ErrorKind::Configuration, message))
}

pub(crate) fn bucket_of(pattern: &[u8]) -> Result<Arc<dyn Bucket>> {
    // GCS would otherwise unpack an object that is marked as gzip, and take no notice of a range.
    let headers = HeaderMap::from_iter([(ACCEPT_ENCODING, HeaderValue::from_static("gzip"))]);
    let client = ClientOptions::new()
        .with_allow_http(true)
        .with_default_headers(headers);
    let (name, mut builder) = (name_in(pattern)?, GoogleCloudStorageBuilder::from_env());
    // Google's own clients take this variable, and then look for no credentials.
    if let Some(host) = variable("STORAGE_EMULATOR_HOST") {
        let scheme = if host.contains("://") { "" } else { "http://" };
        let url = format!("{scheme}{}", host.trim_end_matches('/'));
        if url.parse::<http::Uri>().is_err() {
            let message = "STORAGE_EMULATOR_HOST must be a URL such as http://localhost:4443";
            return Err(Error::new(ErrorKind::Configuration, message));
        }
        let nobody = StaticCredentialProvider::new(GcpCredential {
            bearer: String::new(),
        });
        builder = builder
            .with_base_url(&url)
            .with_credentials(Arc::new(nobody));
    }
    let builder = builder.with_bucket_name(name).with_client_options(client);
    let store = builder
        .with_retry(short_retry())
        .with_http_connector(Connector);
    PlainBucket::open(format!("gs://{name}/"), store.build())
}
