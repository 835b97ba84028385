//! Requests to one bucket, which follow it to its region and renew their keys.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use object_store::CredentialProvider;
use object_store::aws::{AmazonS3, AwsAuthorizer};
use object_store::list::{PaginatedListOptions, PaginatedListResult, PaginatedListStore};
use tokio::runtime::Runtime;
use wellhead_core::{Error, ErrorKind, Result};

use super::credentials::Keys;
use super::settings::{self, Place};
use super::{S3Settings, SCHEME};
use crate::files::objects::transport::{Answer, Outcome, Trace};
use crate::files::objects::{Bucket, Client, new_runtime};

/// S3's codes for keys that it does not take, or no longer.
const WRONG_KEYS: &[&str] = &[
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidToken",
    "InvalidTokenId",
    "SignatureDoesNotMatch",
    "TokenRefreshRequired",
];

pub(super) struct S3Bucket {
    name: String,
    settings: S3Settings,
    place: Place,
    keys: Arc<Keys>,
    /// The region that requests are signed for, and their client.
    store: Mutex<(String, AmazonS3)>,
    has_answered: AtomicBool,
    /// Dropped last, after the connections that it drives.
    runtime: Runtime,
}

impl Bucket for S3Bucket {
    fn url(&self) -> String {
        format!("{SCHEME}{}/", self.name)
    }

    fn page(&self, prefix: &str, options: &PaginatedListOptions) -> Result<PaginatedListResult> {
        self.runtime.block_on(self.ask(prefix, options))
    }

    fn client(&self) -> Result<Client<'_>> {
        let keys = self.runtime.block_on(async {
            self.keep_keys_fresh().await?;
            Ok::<_, Error>(self.keys.get_credential().await.ok())
        })?;
        let store = self.store.lock().unwrap_or_else(PoisonError::into_inner);
        let (region, store) = store.clone();
        Ok(Client {
            runtime: &self.runtime,
            store: Arc::new(store),
            sign_delete: Arc::new(move |request, _| match &keys {
                Some(keys) => AwsAuthorizer::new(keys, "s3", &region).try_authorize(request, None),
                None => Ok(()),
            }),
        })
    }
}

impl S3Bucket {
    pub(super) fn new(name: &str, settings: &S3Settings) -> Result<Self> {
        let runtime = new_runtime()?;
        let (place, keys) = (runtime.block_on(settings.place())?, Arc::default());
        let store = settings.connect(name, &place, &place.region, &keys)?;
        Ok(Self {
            name: name.to_owned(),
            settings: settings.clone(),
            store: Mutex::new((place.region.clone(), store)),
            place,
            keys,
            has_answered: AtomicBool::new(false),
            runtime,
        })
    }

    async fn keep_keys_fresh(&self) -> Result<()> {
        if settings::is_anonymous() {
            return Ok(());
        }
        let fresh = self.keys.keep_fresh(&self.settings, &self.place.region);
        (fresh.await).map_err(|why| self.failure(self.kind_of_refusal(), &why))
    }

    async fn ask(
        &self,
        prefix: &str,
        options: &PaginatedListOptions,
    ) -> Result<PaginatedListResult> {
        let store = || self.store.lock().unwrap_or_else(PoisonError::into_inner);
        let (settings, home) = (&self.settings, &self.place.region);
        let without_keys = |why: String| self.failure(self.kind_of_refusal(), &why);
        let (mut may_move, mut may_renew) = (true, !settings::is_anonymous());
        self.keep_keys_fresh().await?;
        loop {
            let (trace, mut options) = (Trace::of_listing(), options.clone());
            options.extensions.insert(trace.clone());
            let (region, client) = store().clone();
            if let Ok(page) = client.list_paginated(Some(prefix), options).await {
                self.has_answered.store(true, Ordering::Relaxed);
                return Ok(page);
            }
            let answer = match trace.outcome() {
                Outcome::Answered(answer) => answer,
                Outcome::Unanswered(why) => return Err(self.failure(ErrorKind::Transient, &why)),
                Outcome::NotSent => return Err(without_keys("no request can be made".into())),
            };
            if let Some(true_region) = answer.region.as_ref().filter(|it| **it != region)
                && (300..=400).contains(&answer.status)
                && std::mem::take(&mut may_move)
            {
                let moved = settings.connect(&self.name, &self.place, true_region, &self.keys)?;
                *store() = (true_region.clone(), moved);
            } else if !(WRONG_KEYS.contains(&answer.code.as_str())
                && std::mem::take(&mut may_renew)
                && (self.keys.renew(settings, home).await).map_err(without_keys)?)
            {
                return Err(self.explain(&answer, &region));
            }
        }
    }

    /// Keys that have worked may be about to be renewed. Others are a mistake.
    fn kind_of_refusal(&self) -> ErrorKind {
        match self.has_answered.load(Ordering::Relaxed) {
            true => ErrorKind::Transient,
            false => ErrorKind::Configuration,
        }
    }

    fn explain(&self, answer: &Answer, region: &str) -> Error {
        use ErrorKind::{Configuration, Transient};
        let Answer { status, code, .. } = answer;
        let check_keys = "Check the access key and the secret, and that they may list the bucket.";
        let check_region = match &answer.region {
            Some(other) => format!("The bucket is in the region {other}. Check the endpoint."),
            None => format!("The bucket is not in the region {region}. Check the region."),
        };
        let (kind, remedy) = match (status, code.as_str()) {
            (200..=299, _) => (Transient, "The answer is no listing. Check the endpoint."),
            (408 | 429 | 500.., _) | (_, "RequestTimeout" | "SlowDown") => (Transient, ""),
            (404, _) => (
                Configuration,
                "The bucket does not exist. Check its name and the endpoint.",
            ),
            (300..=399, _)
            | (_, "AuthorizationHeaderMalformed" | "IllegalLocationConstraintException") => {
                (Configuration, check_region.as_str())
            }
            (_, code) if WRONG_KEYS.contains(&code) => (self.kind_of_refusal(), check_keys),
            _ => (Configuration, check_keys),
        };
        let why = format!("the server answered {status} {code}. {remedy}");
        self.failure(kind, why.trim_end())
    }

    fn failure(&self, kind: ErrorKind, why: &str) -> Error {
        Error::new(kind, format!("cannot list {SCHEME}{}: {why}", self.name))
    }
}
