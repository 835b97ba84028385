//! Reads, copies and deletes one version of an object.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{CopyOptions, GetOptions, GetResult, ObjectMeta};
use wellhead_core::watch::KeyHash;
use wellhead_core::{Error, ErrorKind};

use super::transport::{Outcome, Trace};
use super::{Bucket, Client};
use crate::files::{Fault, Found, Lister};

/// Whether `object` is what a listing `found`. An ETag may be listed without its quotes.
fn is_version(object: &ObjectMeta, found: &Found<()>) -> bool {
    let has_tag = |listed| {
        let tag = object.e_tag.as_deref().unwrap_or_default();
        let bare = tag.trim_matches('"');
        let forms = [tag, bare, &format!("\"{bare}\"")];
        forms
            .iter()
            .any(|form| KeyHash::Murmur3.of(form.as_bytes()) == listed)
    };
    let has_time = || object.last_modified.timestamp() == found.modified.micros() / 1_000_000;
    object.size == found.size && found.etag.map_or_else(has_time, has_tag)
}

pub(super) fn fault_of(trace: &Trace, path: &[u8]) -> Fault {
    let why = match trace.outcome() {
        Outcome::Answered(answer) => match answer.status {
            404 => return Fault::Gone,
            412 | 416 => return Fault::Changed,
            200..=299 => "the answer is cut short, or is not what was asked for".into(),
            status @ (408 | 429 | 500..) => format!("the server answered {status}"),
            status => {
                return Fault::Denied(format!(
                    "the server answered {status}. Check the permissions, and that the object is \
                     not in an archive"
                ));
            }
        },
        Outcome::Unanswered(why) => why,
        Outcome::NotSent => "no request can be made".into(),
    };
    let path = String::from_utf8_lossy(path);
    Error::new(
        ErrorKind::Transient,
        format!("cannot reach {path:?}: {why}"),
    )
    .into()
}

impl Client<'_> {
    pub(super) fn get(
        &self,
        key: &Path,
        mut options: GetOptions,
        trace: &Trace,
    ) -> Option<GetResult> {
        options.extensions.insert(trace.clone());
        self.runtime
            .block_on(self.store.get_opts(key, options))
            .ok()
    }
}

impl dyn Bucket + '_ {
    /// `object_store` would refuse an odd key, or ask for another one.
    pub(super) fn location(&self, path: &[u8]) -> Result<Path, Fault> {
        let key = self.key_in(path)?;
        let location = Path::parse(key).ok().filter(|it| it.as_ref() == key);
        location.ok_or_else(|| {
            let why = "its key has a control character, or a part that is empty, \".\" or \"..\"";
            Fault::Denied(format!("{why}, so it cannot be asked for. Rename it"))
        })
    }

    /// A refusal or an absence may be that of the keys or of the bucket. A listing tells, and renews
    /// the keys.
    fn checked<T>(&self, path: &[u8], ask: impl Fn() -> Result<T, Fault>) -> Result<T, Fault> {
        match ask() {
            Err(Fault::Denied(_) | Fault::Gone) if !self.exists(path)? => Err(Fault::Gone),
            Err(Fault::Denied(_) | Fault::Gone) => ask(),
            other => other,
        }
    }

    pub(crate) fn read(
        &self,
        path: &[u8],
        found: &Found<()>,
        range: Range<u64>,
    ) -> Result<Bytes, Fault> {
        let key = self.location(path)?;
        self.checked(path, || {
            let (client, trace) = (self.client()?, Trace::default());
            let options = GetOptions::new().with_range(Some(range.clone()));
            let failed = || fault_of(&trace, path);
            let answer = client.get(&key, options, &trace).ok_or_else(failed)?;
            if !is_version(&answer.meta, found) {
                return Err(Fault::Changed);
            }
            let bytes = client.runtime.block_on(answer.bytes()).ok();
            (bytes.filter(|it| it.len() as u64 == range.end - range.start)).ok_or_else(failed)
        })
    }

    pub(super) fn head(&self, path: &[u8]) -> Result<ObjectMeta, Fault> {
        let (key, trace) = (self.location(path)?, Trace::default());
        let answer = (self.client()?).get(&key, GetOptions::new().with_head(true), &trace);
        Ok(answer.ok_or_else(|| fault_of(&trace, path))?.meta)
    }

    fn head_of(&self, path: &[u8], found: &Found<()>) -> Result<ObjectMeta, Fault> {
        let object = self.checked(path, || self.head(path))?;
        is_version(&object, found)
            .then_some(object)
            .ok_or(Fault::Changed)
    }

    /// It looks first, because not every server heeds the condition.
    pub(crate) fn delete(&self, path: &[u8], found: &Found<()>) -> Result<(), Fault> {
        self.delete_as(path, self.head_of(path, found)?)
    }

    pub(super) fn delete_as(&self, path: &[u8], object: ObjectMeta) -> Result<(), Fault> {
        let client = self.client()?;
        let (key, sign) = (self.location(path)?, Arc::clone(&client.sign_delete));
        let options = GetOptions::new()
            .with_head(true)
            .with_if_match(object.e_tag.clone());
        let trace = Trace::rewriting(Arc::new(move |request| {
            *request.method_mut() = http::Method::DELETE;
            sign(request, &object)
        }));
        client.get(&key, options, &trace);
        match trace.outcome() {
            Outcome::Answered(answer) if (200..300).contains(&answer.status) => Ok(()),
            _ => Err(fault_of(&trace, path)),
        }
    }

    /// Copies it to the first of `places` that is free, unless it finds a copy on the way.
    pub(crate) fn copy(
        &self,
        path: &[u8],
        found: &Found<()>,
        places: impl Iterator<Item = Vec<u8>>,
    ) -> Result<(), Fault> {
        let original = self.head_of(path, found)?;
        for place in places {
            match self.head(&place) {
                Ok(other) if (&other.e_tag, other.size) == (&original.e_tag, original.size) => {
                    return Ok(());
                }
                Ok(_) => continue,
                Err(Fault::Gone) => {}
                Err(fault) => return Err(fault),
            }
            let (client, trace, mut options) =
                (self.client()?, Trace::default(), CopyOptions::new());
            options.extensions.insert(trace.clone());
            let (from, to) = (self.location(path)?, self.location(&place)?);
            let copied = client
                .runtime
                .block_on(client.store.copy_opts(&from, &to, options));
            // Azure may go on copying after it has answered, and shows no bytes until it is done.
            return match copied.is_ok() && self.head(&place)?.size == found.size {
                true => Ok(()),
                false => Err(Fault::Denied("the server made no whole copy of it".into())),
            };
        }
        Err(Fault::Denied("all the names for its copy are taken".into()))
    }
}
