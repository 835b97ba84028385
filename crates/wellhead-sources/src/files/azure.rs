//! Containers of Azure Blob Storage, for `azfs://` and `abfss://` patterns.

use std::collections::HashMap;
use std::sync::Arc;

use object_store::azure::{
    AzureAuthorizer, AzureConfigKey, AzureCredential, MicrosoftAzure, MicrosoftAzureBuilder,
};
use tokio::runtime::Runtime;
use wellhead_core::{Error, ErrorKind, Result};

use super::objects::plain::{PlainBucket, Store};
use super::objects::transport::Connector;
use super::objects::{Bucket, SignDelete, name_and_rest, short_retry, variable};

/// Each setting that is left out comes from the `AZURE_*` variables. Without a key or a signature,
/// the machine's managed identity is used.
// It has no `Debug`, which would show the secrets.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct AzureSettings {
    /// As the portal gives it. By default, `AZURE_STORAGE_CONNECTION_STRING`.
    pub connection_string: Option<String>,
    /// The URL of the account's blob service.
    pub endpoint: Option<String>,
    /// Which managed identity to use.
    pub client_id: Option<String>,
}

fn misconfigured(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Configuration, message)
}

/// The account, the container, and the key or the pattern of keys.
pub(crate) fn parts_of(path: &[u8]) -> Result<(&str, &str, &str)> {
    let parse = || match str::from_utf8(path).ok()?.split_once("://")? {
        ("azfs", rest) => {
            let (account, rest) = name_and_rest(rest)?;
            name_and_rest(rest).map(|(container, key)| (account, container, key))
        }
        (_, rest) => {
            let (container, rest) = rest.split_once('@')?;
            let (host, key) = name_and_rest(rest)?;
            name_and_rest(&format!("{container}/")).filter(|parts| parts.1.is_empty())?;
            Some((host.strip_suffix(".dfs.core.windows.net")?, container, key))
        }
    };
    parse().ok_or_else(|| {
        misconfigured(
            "an Azure pattern is azfs://account/container/key or \
             abfss://container@account.dfs.core.windows.net/key, with wildcards only in the key",
        )
    })
}

impl Store for MicrosoftAzure {
    const CREDENTIALS: &str = "Pass --azure_connection_string to a pipeline, set \
        AZURE_STORAGE_CONNECTION_STRING, or give the machine a managed identity.";
    const TAKES_OFFSETS: bool = false;

    /// Only a signature that is made with the account's key depends on the method.
    fn sign_delete(&self, runtime: &Runtime, url: &str) -> SignDelete {
        let account = parts_of(url.as_bytes()).map_or("", |it| it.0).to_owned();
        let credential = runtime.block_on(self.credentials().get_credential()).ok();
        Arc::new(move |request, _| match credential.as_deref() {
            Some(key @ AzureCredential::AccessKey(_)) => {
                request.headers_mut().remove(http::header::AUTHORIZATION);
                AzureAuthorizer::new(key, &account).try_authorize(request)
            }
            _ => Ok(()),
        })
    }
}

impl AzureSettings {
    fn builder(&self, account: &str) -> Result<MicrosoftAzureBuilder> {
        let text = (self.connection_string.clone())
            .or_else(|| variable("AZURE_STORAGE_CONNECTION_STRING"))
            .unwrap_or_default();
        let fields = text.split(';').map(str::trim).filter(|it| !it.is_empty());
        let fields = fields.map(|it| it.split_once('=').map(|(k, v)| (k.to_lowercase(), v)));
        let fields: HashMap<_, _> = fields.collect::<Option<_>>().ok_or_else(|| {
            misconfigured("an Azure connection string has the form Name=value;Name=value")
        })?;
        let field = |name: &str| fields.get(name).copied();
        if let Some(other) = field("accountname").filter(|&it| it != account) {
            return Err(misconfigured(format!(
                "the connection string is for the account {other:?}, and the pattern names {account:?}"
            )));
        }
        let mut builder = MicrosoftAzureBuilder::from_env().with_account(account);
        let by_suffix = field("endpointsuffix").map(|suffix| {
            let scheme = field("defaultendpointsprotocol").unwrap_or("https");
            format!("{scheme}://{account}.blob.{suffix}")
        });
        let endpoint = field("blobendpoint")
            .or(self.endpoint.as_deref())
            .or(by_suffix.as_deref());
        for (key, value) in [
            (AzureConfigKey::AccessKey, field("accountkey")),
            (AzureConfigKey::SasKey, field("sharedaccesssignature")),
            (AzureConfigKey::UseEmulator, field("usedevelopmentstorage")),
            (
                AzureConfigKey::Endpoint,
                endpoint.map(|it| it.trim_end_matches('/')),
            ),
            (AzureConfigKey::ClientId, self.client_id.as_deref()),
        ] {
            if let Some(value) = value {
                builder = builder.with_config(key, value);
            }
        }
        match builder.get_config_value(&AzureConfigKey::Endpoint) {
            Some(url) if !url.starts_with("http") || url.parse::<http::Uri>().is_err() => {
                Err(misconfigured(
                    "Azure's endpoint must be a URL such as https://name.blob.core.windows.net",
                ))
            }
            _ => Ok(builder),
        }
    }

    pub(crate) fn bucket_of(&self, pattern: &[u8]) -> Result<Arc<dyn Bucket>> {
        let (account, container, keys) = parts_of(pattern)?;
        let builder = self
            .builder(account)?
            .with_container_name(container)
            .with_allow_http(true);
        let store = builder
            .with_retry(short_retry())
            .with_http_connector(Connector);
        let url = String::from_utf8_lossy(&pattern[..pattern.len() - keys.len()]);
        PlainBucket::open(url.into_owned(), store.build())
    }
}
