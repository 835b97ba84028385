//! Where S3 is: from the caller, the environment, or AWS's own files.

use std::error::Error as _;
use std::path::PathBuf;
use std::sync::Arc;

use aws_config::profile::{ProfileFileLoadError, ProfileSet};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::{Certificate, ClientConfigKey, ClientOptions};
use wellhead_core::Result;

use super::credentials::Keys;
use super::misconfigured;
use crate::files::objects::transport::{Connector, is_region};
use crate::files::objects::{short_retry, variable};

/// Each setting that is left out comes from the `AWS_*` variables, and then from the profile in
/// `~/.aws`. Without keys, credentials are found and renewed as by AWS's own tools.
// It has no `Debug`, which would show the secrets.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct S3Settings {
    /// The id of the access key.
    pub access_key_id: Option<String>,
    /// Its secret.
    pub secret_access_key: Option<String>,
    /// The token of a temporary key.
    pub session_token: Option<String>,
    /// The URL of a server that is not Amazon's.
    pub endpoint: Option<String>,
    /// The bucket's region.
    pub region: Option<String>,
    /// Whether to use plain HTTP where the endpoint does not say.
    pub plain_http: bool,
    /// Whether to accept any certificate.
    pub skip_verification: bool,
    /// A PEM file of further authorities to trust.
    pub ca_bundle: Option<PathBuf>,
}

/// The region and the endpoint that the user has chosen.
pub(super) struct Place {
    pub(super) region: String,
    endpoint: Option<String>,
}

/// As for boto3, which reads the objects. aws-config would take a blank variable for a name.
pub(super) fn profile_name() -> String {
    let given = ["AWS_PROFILE", "AWS_DEFAULT_PROFILE"]
        .into_iter()
        .find_map(variable);
    given.unwrap_or_else(|| "default".into())
}

pub(super) async fn profiles() -> Result<ProfileSet, String> {
    let (files, environment, names) = Default::default();
    let loaded =
        aws_config::profile::load(&files, &environment, &names, Some(profile_name().into()));
    // The cause names the file and the line.
    let explain = |error: ProfileFileLoadError| error.source().unwrap_or(&error).to_string();
    loaded
        .await
        .map_err(|error| explain(error).replace("\n ", ""))
}

/// Whether requests go unsigned, as a public bucket allows.
pub(super) fn is_anonymous() -> bool {
    variable("AWS_SKIP_SIGNATURE").is_some_and(|value| {
        ["1", "true", "on", "yes", "y"].contains(&value.to_lowercase().as_str())
    })
}

impl S3Settings {
    pub(super) async fn place(&self) -> Result<Place> {
        let profiles = profiles().await;
        let first = |given: &Option<String>, variables: &[&str], key| {
            (given.clone())
                .or_else(|| variables.iter().copied().find_map(variable))
                .or_else(|| profiles.as_ref().ok()?.get(key).map(str::to_owned))
        };
        let region = first(
            &self.region,
            &["AWS_REGION", "AWS_DEFAULT_REGION"],
            "region",
        );
        let variables = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];
        let endpoint = first(&self.endpoint, &variables, "endpoint_url");
        // A damaged file may name another server than Amazon's.
        if let (None, Err(why)) = (&endpoint, profiles) {
            return Err(misconfigured(why));
        }
        let region = region.unwrap_or_else(|| "us-east-1".into());
        Ok(Place { region, endpoint })
    }

    fn client(&self) -> Result<ClientOptions> {
        let mut client = ClientOptions::new()
            .with_allow_http(true)
            .with_allow_invalid_certificates(self.skip_verification);
        if let Some(path) = self
            .ca_bundle
            .clone()
            .or_else(|| variable("AWS_CA_BUNDLE").map(PathBuf::from))
        {
            let unreadable = |why: &dyn std::fmt::Display| {
                misconfigured(format!("cannot read the certificates in {path:?}: {why}"))
            };
            let pem = std::fs::read(&path).map_err(|error| unreadable(&error))?;
            for certificate in
                Certificate::from_pem_bundle(&pem).map_err(|error| unreadable(&error))?
            {
                client = client.with_root_certificate(certificate);
            }
        }
        Ok(client)
    }

    fn endpoint(&self, place: &Place, region: &str) -> Result<Option<String>> {
        let scheme = if self.plain_http { "http" } else { "https" };
        let given = place.endpoint.clone().or_else(|| match region {
            _ if region.starts_with("cn-") => Some(format!("s3.{region}.amazonaws.com.cn")),
            _ if self.plain_http => Some(format!("s3.{region}.amazonaws.com")),
            _ => None,
        });
        let Some(given) = given else {
            return Ok(None);
        };
        let text = if given.contains("://") {
            given
        } else {
            format!("{scheme}://{given}")
        };
        match url::Url::parse(&text) {
            Ok(url)
                if matches!(url.scheme(), "http" | "https") && !url.authority().contains('@') =>
            {
                Ok(Some(url.into()))
            }
            _ => Err(misconfigured(
                "the S3 endpoint must be a URL such as https://host:9000, with no login in it",
            )),
        }
    }

    pub(super) fn connect(
        &self,
        bucket: &str,
        place: &Place,
        region: &str,
        keys: &Arc<Keys>,
    ) -> Result<AmazonS3> {
        if bucket.ends_with("--x-s3")
            && place.endpoint.is_none()
            && variable("AWS_S3_EXPRESS").is_none()
        {
            return Err(misconfigured(format!(
                "{bucket} is a directory bucket of S3 Express, which lists its keys in no order \
                 and is not supported. Use a general purpose bucket in the region {region}."
            )));
        }
        if !is_region(region) {
            return Err(misconfigured(format!(
                "{region:?} is no name of an S3 region"
            )));
        }
        let mut builder = AmazonS3Builder::new().with_client_options(self.client()?);
        // The remaining variables name proxies, time limits and the like.
        for (name, value) in std::env::vars_os() {
            let name = name.to_string_lossy().to_lowercase();
            match (
                name.strip_prefix("aws_").and(name.parse().ok()),
                value.to_str(),
            ) {
                (
                    Some(
                        Key::AccessKeyId
                        | Key::SecretAccessKey
                        | Key::Token
                        | Key::Endpoint
                        | Key::S3Endpoint
                        | Key::Client(ClientConfigKey::AllowHttp),
                    ),
                    _,
                ) => {}
                (Some(key), Some(value)) if !value.is_empty() => {
                    builder = builder.with_config(key, value)
                }
                _ => {}
            }
        }
        if let Some(endpoint) = self.endpoint(place, region)? {
            builder = builder.with_endpoint(endpoint.trim_end_matches('/'));
        }
        let builder = builder
            .with_credentials(Arc::clone(keys) as _)
            .with_region(region)
            .with_bucket_name(bucket)
            .with_retry(short_retry());
        (builder.with_http_connector(Connector).build())
            .map_err(|error| misconfigured(format!("the S3 settings are wrong: {error}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chinas_regions_have_a_domain_of_their_own() {
        let place = Place {
            region: "cn-north-1".into(),
            endpoint: None,
        };
        let endpoint = S3Settings::default().endpoint(&place, &place.region);
        assert_eq!(
            endpoint.unwrap().unwrap(),
            "https://s3.cn-north-1.amazonaws.com.cn/"
        );
    }
}
