//! Sits between `object_store` and its HTTP client, for four things that it lacks.
//!
//! It fails a whole listing over one key that is no path by its rules, such as one with a newline or
//! two slashes in a row, and drops the slash from a folder's key. So keys reach it in hexadecimal.
//! Its errors hold neither the status nor the code as values, but do hold the server's text. And it
//! cannot delete on a condition, so a conditional HEAD is turned into a DELETE here. Its time
//! limit is the same for an upload of any size.

use std::error::Error as _;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::Duration;

use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use object_store::path::Path;
use regex::bytes::{Captures, Regex};
use wellhead_core::{Error, ErrorKind, Result};

/// That of `object_store`.
const TIME_LIMIT: Duration = Duration::from_secs(30);
/// In bytes a second.
const SLOWEST_UPLOAD: u64 = 256 << 10;

/// What became of the last attempt at a request.
#[derive(Clone, Debug, Default)]
pub(crate) enum Outcome {
    /// It could not be signed.
    #[default]
    NotSent,
    Unanswered(String),
    Answered(Answer),
}

#[derive(Clone, Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    /// The server's code for an error of a listing.
    pub(crate) code: String,
    /// Where the server says that the bucket is.
    #[cfg_attr(not(feature = "s3"), expect(dead_code))]
    pub(crate) region: Option<String>,
}

type Rewrite = Arc<dyn Fn(&mut HttpRequest) -> object_store::Result<()> + Send + Sync>;

/// Goes into the extensions of a request.
#[derive(Clone, Default)]
pub(crate) struct Trace {
    outcome: Arc<Mutex<Outcome>>,
    is_listing: bool,
    rewrite: Option<Rewrite>,
}

impl Trace {
    pub(crate) fn of_listing() -> Self {
        Self {
            is_listing: true,
            ..Self::default()
        }
    }

    /// For a request that `rewrite` changes before it is sent.
    pub(super) fn rewriting(rewrite: Rewrite) -> Self {
        Self {
            rewrite: Some(rewrite),
            ..Self::default()
        }
    }

    pub(crate) fn outcome(&self) -> Outcome {
        self.outcome
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    fn set(&self, outcome: Outcome) {
        *self.outcome.lock().unwrap_or_else(PoisonError::into_inner) = outcome;
    }
}

pub(crate) fn is_region(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    name.len() <= 64 && name.chars().all(is_plain)
}

#[derive(Debug)]
pub(crate) struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Service(client, options.clone())))
    }
}

#[derive(Debug)]
struct Service(HttpClient, ClientOptions);

#[expect(clippy::unwrap_used, reason = "the expressions are constant")]
static ELEMENTS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    [
        r"(?-u)<(Key|Name|Prefix)>([^<]*)<",
        r"<Code>(\w{1,64})</Code>",
    ]
    .map(|text| Regex::new(text).unwrap())
});

impl Service {
    async fn send(&self, request: HttpRequest) -> Result<(HttpResponse, Outcome), HttpError> {
        let size = request.body().content_length() as u64;
        let client = match Duration::from_secs(size / SLOWEST_UPLOAD) {
            needed if needed < TIME_LIMIT / 2 => self.0.clone(),
            needed => ReqwestConnector::default()
                .connect(&self.1.clone().with_timeout(TIME_LIMIT + needed))
                .map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))?,
        };
        let response = client.execute(request).await?;
        let answer = Answer {
            status: response.status().as_u16(),
            code: String::new(),
            region: None,
        };
        Ok((response, Outcome::Answered(answer)))
    }

    async fn list(&self, request: HttpRequest) -> Result<(HttpResponse, Outcome), HttpError> {
        let (mut head, body) = self.0.execute(request).await?.into_parts();
        let (body, [names, code]) = (body.bytes().await?, &*ELEMENTS);
        let code = code
            .captures(&body)
            .map(|found| String::from_utf8_lossy(&found[1]).into_owned());
        let outcome = Outcome::Answered(Answer {
            status: head.status.as_u16(),
            code: code.unwrap_or_default(),
            region: (head.headers.get("x-amz-bucket-region"))
                .and_then(|region| region.to_str().ok())
                .filter(|region| is_region(region))
                .map(Into::into),
        });
        let in_hex = |found: &Captures<'_>| {
            let digits = found[2].iter().flat_map(|byte| [byte >> 4, byte & 15]);
            let hex: Vec<_> = digits
                .map(|digit| b"0123456789abcdef"[usize::from(digit)])
                .collect();
            [b"<", &found[1], b">", &hex, b"<"].concat()
        };
        // Any other page of XML or HTML would be read as a listing with no keys.
        // And one that is cut short with no way to its next page, as the last.
        let has = |text: &str| memchr::memmem::find(&body, text.as_bytes()).is_some();
        let is_listing = has("<EnumerationResults")
            || has("<ListBucketResult")
                && (!has("<IsTruncated>true") || has("<NextContinuationToken>"));
        let body = if is_listing {
            names.replace_all(&body, in_hex).into_owned()
        } else {
            Vec::new()
        };
        head.headers.remove("content-length");
        Ok((HttpResponse::from_parts(head, body.into()), outcome))
    }
}

#[async_trait::async_trait]
impl HttpService for Service {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let Some(trace) = request.extensions().get::<Trace>().cloned() else {
            return self.0.execute(request).await;
        };
        let server = request.uri().host().unwrap_or_default().to_owned();
        if let Some(rewrite) = &trace.rewrite {
            rewrite(&mut request).map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))?;
        }
        let answered = match trace.is_listing {
            true => self.list(request).await,
            false => self.send(request).await,
        };
        match answered {
            Ok((response, outcome)) => {
                trace.set(outcome);
                Ok(response)
            }
            Err(error) => {
                let cause = std::iter::successors(error.source(), |cause| (*cause).source()).last();
                let cause = cause.map_or_else(|| error.to_string(), ToString::to_string);
                trace.set(Outcome::Unanswered(format!(
                    "no answer from {server}: {cause}"
                )));
                Err(error)
            }
        }
    }
}

/// The key of an object in a listing that came through here.
pub(crate) fn key_of(location: &Path) -> Result<String> {
    let decode = || {
        let pairs = location.as_ref().as_bytes().chunks(2);
        let bytes = pairs.map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok());
        let escaped = String::from_utf8(bytes.collect::<Option<_>>()?).ok()?;
        Some(quick_xml::escape::unescape(&escaped).ok()?.into_owned())
    };
    decode().ok_or_else(|| {
        Error::new(
            ErrorKind::Transient,
            format!("the server listed a key that cannot be read: {location}"),
        )
    })
}
