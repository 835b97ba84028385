//! Where S3 is and who asks: from the caller, the environment, or AWS's own files.

use std::path::PathBuf;
use std::time::Duration;

use ini::Ini;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::{Certificate, ClientConfigKey, ClientOptions, RetryConfig};
use wellhead_core::Result;

use super::misconfigured;
use super::transport::Connector;

pub(super) const NO_CREDENTIALS: &str = "there are no credentials. Pass --s3_access_key_id and \
    --s3_secret_access_key to a pipeline, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.";

/// Each setting that is left out comes from the `AWS_*` variables, and then from the profile in
/// `~/.aws`. With no keys at all, the machine's or the container's role is asked for.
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

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// A value of the chosen profile.
fn from_profile(key: &str) -> Option<String> {
    let profile = variable("AWS_PROFILE").unwrap_or_else(|| "default".into());
    let files = [
        ("AWS_SHARED_CREDENTIALS_FILE", "credentials"),
        ("AWS_CONFIG_FILE", "config"),
    ];
    files.into_iter().find_map(|(given, name)| {
        let usual = || Some(std::env::home_dir()?.join(".aws").join(name));
        let file = Ini::load_from_file_noescape(variable(given).map(PathBuf::from).or_else(usual)?)
            .ok()?;
        let sections = [profile.clone(), format!("profile {profile}")];
        sections
            .into_iter()
            .find_map(|section| file.get_from(Some(section), key).map(str::to_owned))
    })
}

impl S3Settings {
    /// The id, the secret and the token, all from one place.
    fn keys(&self) -> Result<Option<(String, String, Option<String>)>> {
        let names = [
            "aws_access_key_id",
            "aws_secret_access_key",
            "aws_session_token",
        ];
        let has_role = variable("AWS_WEB_IDENTITY_TOKEN_FILE").is_some();
        let places = [
            [
                &self.access_key_id,
                &self.secret_access_key,
                &self.session_token,
            ]
            .map(Clone::clone),
            names.map(|name| variable(&name.to_uppercase())),
            names.map(|name| from_profile(name).filter(|_| !has_role)),
        ];
        match places
            .into_iter()
            .find(|[id, secret, _]| id.is_some() || secret.is_some())
        {
            None => Ok(None),
            // They go into headers, where `object_store` would panic over anything else.
            Some(keys)
                if !keys
                    .iter()
                    .flatten()
                    .all(|key| key.bytes().all(|b| b.is_ascii_graphic() || b == b' ')) =>
            {
                Err(misconfigured(
                    "an S3 key or token holds a line break, or another character that none has",
                ))
            }
            Some([Some(id), Some(secret), token]) => Ok(Some((id, secret, token))),
            Some(_) => Err(misconfigured(
                "S3 needs both the id of an access key and its secret, and has one",
            )),
        }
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

    fn endpoint(&self, region: &str) -> Result<Option<String>> {
        let scheme = if self.plain_http { "http" } else { "https" };
        let given = (self.endpoint.clone())
            .or_else(|| {
                ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"]
                    .into_iter()
                    .find_map(variable)
            })
            .or_else(|| from_profile("endpoint_url"))
            .or_else(|| {
                self.plain_http
                    .then(|| format!("s3.{region}.amazonaws.com"))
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

    pub(super) fn connect(&self, bucket: &str) -> Result<AmazonS3> {
        let region = (self.region.clone())
            .or_else(|| {
                ["AWS_REGION", "AWS_DEFAULT_REGION"]
                    .into_iter()
                    .find_map(variable)
            })
            .or_else(|| from_profile("region"))
            .unwrap_or_else(|| "us-east-1".into());
        if !region
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        {
            return Err(misconfigured(format!(
                "{region:?} is no name of an S3 region"
            )));
        }
        // A short retry saves listing the earlier pages again. Watch retries for longer.
        let retry = RetryConfig {
            max_retries: 3,
            retry_timeout: Duration::from_secs(10),
            ..RetryConfig::default()
        };
        let mut builder = AmazonS3Builder::new().with_client_options(self.client()?);
        // The remaining variables name roles, proxies and the like.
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
        if let Some(endpoint) = self.endpoint(&region)? {
            builder = builder.with_endpoint(endpoint.trim_end_matches('/'));
        }
        let has = |key| builder.get_config_value(&key).is_some();
        let has_role = [
            Key::WebIdentityTokenFile,
            Key::ContainerCredentialsRelativeUri,
            Key::ContainerCredentialsFullUri,
        ]
        .into_iter()
        .any(has);
        let is_set = |name| variable(name).is_some_and(|value| value.eq_ignore_ascii_case("true"));
        match self.keys()? {
            Some((id, secret, token)) => {
                builder = builder
                    .with_access_key_id(id)
                    .with_secret_access_key(secret);
                builder = token.into_iter().fold(builder, AmazonS3Builder::with_token);
            }
            None if has_role || is_set("AWS_SKIP_SIGNATURE") => {}
            None if variable("AWS_PROFILE").is_some() => {
                return Err(misconfigured(
                    "the profile that AWS_PROFILE names has no keys. For single sign-on or a role, put \
                     what `aws configure export-credentials` prints into the environment.",
                ));
            }
            None if is_set("AWS_EC2_METADATA_DISABLED") => {
                return Err(misconfigured(format!(
                    "cannot list s3://{bucket}: {NO_CREDENTIALS}"
                )));
            }
            None => {}
        }
        let builder = builder
            .with_region(region)
            .with_bucket_name(bucket)
            .with_retry(retry);
        (builder.with_http_connector(Connector).build())
            .map_err(|error| misconfigured(format!("the S3 settings are wrong: {error}")))
    }
}
