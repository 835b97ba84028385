//! A bucket whose client finds and renews its own credentials, as those of GCS and Azure do.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use object_store::ObjectStore;
use object_store::list::{PaginatedListOptions, PaginatedListResult, PaginatedListStore};
use tokio::runtime::Runtime;
use wellhead_core::{Error, ErrorKind, Result};

use super::transport::{Outcome, Trace};
use super::{Bucket, Client, SignDelete, new_runtime};

/// What differs between the two.
pub(crate) trait Store: ObjectStore + PaginatedListStore {
    /// Says where credentials come from.
    const CREDENTIALS: &str;
    const TAKES_OFFSETS: bool;

    /// `url` is the bucket's.
    fn sign_delete(&self, runtime: &Runtime, url: &str) -> SignDelete;
}

pub(crate) struct PlainBucket<S> {
    url: String,
    store: Arc<S>,
    has_answered: AtomicBool,
    /// Dropped last, after the connections that it drives.
    runtime: Runtime,
}

impl<S: Store> PlainBucket<S> {
    pub(crate) fn open(url: String, store: object_store::Result<S>) -> Result<Arc<dyn Bucket>> {
        let store = store.map_err(|error| {
            let message = format!("the settings for {url} are wrong: {error}");
            Error::new(ErrorKind::Configuration, message)
        })?;
        Ok(Arc::new(Self {
            url,
            store: Arc::new(store),
            has_answered: AtomicBool::new(false),
            runtime: new_runtime()?,
        }))
    }
}

impl<S: Store> Bucket for PlainBucket<S> {
    fn url(&self) -> String {
        self.url.clone()
    }

    fn page(&self, prefix: &str, options: &PaginatedListOptions) -> Result<PaginatedListResult> {
        use ErrorKind::{Configuration, Transient};
        let (trace, mut options) = (Trace::of_listing(), options.clone());
        options.extensions.insert(trace.clone());
        if let Ok(page) = (self.runtime).block_on(self.store.list_paginated(Some(prefix), options))
        {
            self.has_answered.store(true, Ordering::Relaxed);
            return Ok(page);
        }
        // Credentials that have worked may be about to be renewed. Others are a mistake.
        let refusal = match self.has_answered.load(Ordering::Relaxed) {
            true => Transient,
            false => Configuration,
        };
        let (kind, why) = match trace.outcome() {
            Outcome::NotSent => (
                refusal,
                format!("there are no credentials. {}", S::CREDENTIALS),
            ),
            Outcome::Unanswered(why) => (Transient, why),
            Outcome::Answered(answer) => {
                let (kind, remedy) = match answer.status {
                    200..=299 => (Transient, "The answer is no listing. Check the endpoint."),
                    408 | 429 | 500.. => (Transient, ""),
                    404 => (
                        Configuration,
                        "It does not exist. Check its name and the endpoint.",
                    ),
                    _ => (refusal, "Check the credentials, and that they may list it."),
                };
                let answer = format!("{} {}", answer.status, answer.code);
                (
                    kind,
                    format!("the server answered {}. {remedy}", answer.trim_end()),
                )
            }
        };
        Err(Error::new(
            kind,
            format!("cannot list {}: {}", self.url, why.trim_end()),
        ))
    }

    fn client(&self) -> Result<Client<'_>> {
        Ok(Client {
            runtime: &self.runtime,
            store: Arc::clone(&self.store) as _,
            sign_delete: self.store.sign_delete(&self.runtime, &self.url),
        })
    }

    fn takes_offsets(&self) -> bool {
        S::TAKES_OFFSETS
    }
}
