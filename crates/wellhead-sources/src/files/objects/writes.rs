//! Makes objects, and handles those that Wellhead has made itself, whose names are never used twice.

use std::sync::Arc;

use bytes::Bytes;
use object_store::list::PaginatedListOptions;
use object_store::{GetOptions, PutMode, PutOptions};
use wellhead_core::{Error, ErrorKind, Result};

use super::requests::fault_of;
use super::transport::{Outcome, Trace, key_of};
use super::{Bucket, variable};
use crate::files::Fault;

fn error_of(fault: Fault, path: &[u8]) -> Error {
    let why = match fault {
        Fault::Failed(error) => return error,
        Fault::Denied(why) => why,
        Fault::Gone => "there is no such bucket".into(),
        Fault::Changed => "another object has that name, and is not replaced. Move it away".into(),
    };
    let path = String::from_utf8_lossy(path);
    Error::new(
        ErrorKind::Configuration,
        format!("cannot write {path:?}: {why}"),
    )
}

/// The emulator of GCS takes a plain upload only at what looks like a signed URL.
fn trace_of_upload(path: &[u8]) -> Trace {
    if !path.starts_with(b"gs://") || variable("STORAGE_EMULATOR_HOST").is_none() {
        return Trace::default();
    }
    Trace::rewriting(Arc::new(|request| {
        if let Ok(uri) = format!("{}?X-Goog-Algorithm=none", request.uri()).parse() {
            *request.uri_mut() = uri;
        }
        Ok(())
    }))
}

impl dyn Bucket + '_ {
    /// Keys that have expired are refused too. A listing renews them.
    fn renewing<T>(&self, path: &[u8], ask: impl Fn() -> Result<T, Fault>) -> Result<T> {
        let answer = match ask() {
            Err(Fault::Denied(_)) => self.paths_from(path).map(|_| ask())?,
            other => other,
        };
        answer.map_err(|fault| error_of(fault, path))
    }

    /// The paths of all objects that start with `prefix`.
    pub(crate) fn paths_from(&self, prefix: &[u8]) -> Result<Vec<String>> {
        let (mut paths, mut options) = (Vec::new(), PaginatedListOptions::default());
        loop {
            let page = self.page(self.key_in(prefix)?, &options)?;
            for object in page.result.objects {
                paths.push(format!("{}{}", self.url(), key_of(&object.location)?));
            }
            options.page_token = page.page_token.filter(|token| !token.is_empty());
            if options.page_token.is_none() {
                return Ok(paths);
            }
        }
    }

    /// `None` if there is no such object.
    pub(crate) fn fetch(&self, path: &[u8]) -> Result<Option<Bytes>> {
        self.renewing(path, || {
            let (client, trace) = (self.client()?, Trace::default());
            let answer = client.get(&self.location(path)?, GetOptions::new(), &trace);
            match answer.and_then(|it| client.runtime.block_on(it.bytes()).ok()) {
                Some(bytes) => Ok(Some(bytes)),
                None => match fault_of(&trace, path) {
                    Fault::Gone => Ok(None),
                    fault => Err(fault),
                },
            }
        })
    }

    /// Replaces nothing. An object with these very bytes is that of an earlier try.
    pub(crate) fn create(&self, path: &[u8], bytes: Bytes) -> Result<()> {
        let is_made = self.renewing(path, || {
            let (client, trace) = (self.client()?, trace_of_upload(path));
            let (key, mut options) = (self.location(path)?, PutOptions::from(PutMode::Create));
            options.extensions.insert(trace.clone());
            let put = client.store.put_opts(&key, bytes.clone().into(), options);
            _ = client.runtime.block_on(put);
            match trace.outcome() {
                Outcome::Answered(it) if [200, 201].contains(&it.status) => Ok(true),
                Outcome::Answered(it) if [409, 412].contains(&it.status) => Ok(false),
                _ => Err(fault_of(&trace, path)),
            }
        })?;
        match (!is_made).then(|| self.fetch(path)).transpose()? {
            Some(Some(there)) if there != bytes => Err(error_of(Fault::Changed, path)),
            Some(None) => Err(Error::new(
                ErrorKind::Transient,
                "another upload of the same object is under way",
            )),
            _ => Ok(()),
        }
    }

    /// It is no error if the object is gone.
    pub(crate) fn remove(&self, path: &[u8]) -> Result<()> {
        self.renewing(path, || {
            match self.head(path).and_then(|it| self.delete_as(path, it)) {
                Err(Fault::Gone) => Ok(()),
                other => other,
            }
        })
    }
}
