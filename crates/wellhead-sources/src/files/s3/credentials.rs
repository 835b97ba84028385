//! Who asks S3: the keys that the caller gave, or those that aws-config finds.

use std::error::Error as _;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use aws_config::provider_config::ProviderConfig;
use aws_config::web_identity_token::WebIdentityTokenCredentialsProvider;
use aws_config::{Region, default_provider::credentials::DefaultCredentialsChain};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;

use super::settings::{S3Settings, profile_name, profiles};
use crate::files::objects::variable;

const NONE: &str = "there are no credentials. Pass --s3_access_key_id and --s3_secret_access_key \
    to a pipeline, set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or have AWS_PROFILE name a profile that has some.";
/// Keys are renewed this long before they expire, or halfway there if that is later.
const MARGIN: Duration = Duration::from_secs(300);
const LONGEST_SEARCH: Duration = Duration::from_secs(60);

/// The keys that sign requests. Only [`Self::renew`] changes them.
#[derive(Default)]
pub(super) struct Keys(Mutex<Option<Held>>);

struct Held {
    keys: Arc<AwsCredential>,
    renew_at: Option<SystemTime>,
    expires_at: Option<SystemTime>,
}

fn has_passed(time: Option<SystemTime>) -> bool {
    time.is_some_and(|time| time <= SystemTime::now())
}

/// What went wrong, without the layers that only say that something did.
fn explain(error: &CredentialsError) -> String {
    if let CredentialsError::CredentialsNotLoaded(_) = error {
        return NONE.to_owned();
    }
    let causes = std::iter::successors(error.source(), |cause| (*cause).source());
    let causes = causes.filter(|cause| !cause.is::<CredentialsError>());
    let mut texts: Vec<_> = causes.map(ToString::to_string).collect();
    texts.dedup();
    format!("AWS's credentials cannot be had: {}", texts.join(": "))
}

async fn find(settings: &S3Settings, region: &str) -> Result<Credentials, String> {
    let half = "S3 needs both the id of an access key and its secret, and has one";
    match (&settings.access_key_id, &settings.secret_access_key) {
        (Some(id), Some(secret)) => {
            let token = settings.session_token.clone();
            return Ok(Credentials::new(id, secret, token, None, "settings"));
        }
        (None, None) => {}
        _ => return Err(half.into()),
    }
    // aws-config would go on to the machine's role after either of these mistakes.
    let has_keys = variable("AWS_ACCESS_KEY_ID").is_some();
    if has_keys != variable("AWS_SECRET_ACCESS_KEY").is_some() {
        return Err(half.into());
    }
    let has_identity = !has_keys && variable("AWS_WEB_IDENTITY_TOKEN_FILE").is_some();
    let name = profile_name();
    if !has_keys
        && !has_identity
        && profiles().await?.get_profile(&name).is_none()
        && name != "default"
    {
        return Err(format!(
            "the AWS profile {name:?} does not exist. In ~/.aws/config, it starts with [profile {name}]"
        ));
    }
    // A provider reads AWS's files only once, so each search has a new one.
    let region = Region::new(region.to_owned());
    let config = ProviderConfig::default().with_region(Some(region.clone()));
    let search = async {
        // As for AWS's own command, a web identity comes before the keys of a profile.
        if has_identity {
            let provider = WebIdentityTokenCredentialsProvider::builder().configure(&config);
            return provider.build().provide_credentials().await;
        }
        let chain = DefaultCredentialsChain::builder().configure(config);
        chain
            .region(region)
            .profile_name(&name)
            .build()
            .await
            .provide_credentials()
            .await
    };
    let found = tokio::time::timeout(LONGEST_SEARCH, search).await;
    let found = found.map_err(|_| format!("no AWS credentials came within {LONGEST_SEARCH:?}"))?;
    found.map_err(|error| explain(&error))
}

impl Keys {
    fn held(&self) -> MutexGuard<'_, Option<Held>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Renews them if they are missing or expire soon. A failure counts once they have expired.
    pub(super) async fn keep_fresh(
        &self,
        settings: &S3Settings,
        region: &str,
    ) -> Result<(), String> {
        let times = self.held().as_ref().map(|it| (it.renew_at, it.expires_at));
        match times {
            Some((renew_at, _)) if !has_passed(renew_at) => Ok(()),
            Some((_, expires_at)) if !has_passed(expires_at) => {
                if let Err(why) = self.renew(settings, region).await {
                    log::warn!("S3's credentials expire soon, and cannot be renewed: {why}");
                }
                Ok(())
            }
            _ => self.renew(settings, region).await.map(drop),
        }
    }

    /// Looks for keys again, and says whether it found others.
    pub(super) async fn renew(&self, settings: &S3Settings, region: &str) -> Result<bool, String> {
        let found = find(settings, region).await?;
        let keys = Arc::new(AwsCredential {
            key_id: found.access_key_id().into(),
            secret_key: found.secret_access_key().into(),
            token: found.session_token().map(Into::into),
        });
        // They go into headers, where `object_store` would panic over anything else.
        let mut parts = [&keys.key_id, &keys.secret_key]
            .into_iter()
            .chain(&keys.token);
        if !parts.all(|part| part.bytes().all(|b| b.is_ascii_graphic() || b == b' ')) {
            return Err(
                "an S3 key or token holds a line break, or another character that none has".into(),
            );
        }
        let renew_at = found.expiry().and_then(|expiry| {
            let left = expiry.duration_since(SystemTime::now()).unwrap_or_default();
            expiry.checked_sub(MARGIN.min(left / 2))
        });
        let before = self.held().replace(Held {
            keys: Arc::clone(&keys),
            renew_at,
            expires_at: found.expiry(),
        });
        Ok(before.is_none_or(|before| before.keys != keys))
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Keys").finish_non_exhaustive()
    }
}

#[async_trait::async_trait]
impl CredentialProvider for Keys {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let keys = self.held().as_ref().map(|held| Arc::clone(&held.keys));
        keys.ok_or_else(|| object_store::Error::Generic {
            store: "S3",
            source: NONE.into(),
        })
    }
}
