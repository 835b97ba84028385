//! Reads Kafka topics, with assigned partitions and no group rebalancing, and writes to them.

mod client;
mod commit;
mod describe;
mod loss;
mod mark;
mod native;
mod oauth;
mod overruled;
mod partition;
mod producer;
mod properties;
mod queue;
mod reader;
mod record;
mod seek;
mod start;
mod survey;
mod topics;
mod writer;

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZero;
use std::time::Duration;

use wellhead_core::read::{CheckpointMark, UnboundedSource};
use wellhead_core::state::{seal, unseal};
use wellhead_core::{Error, ErrorKind, Result};

use crate::now;
use client::{Client, Contact};
use properties::Properties;
use topics::{Share, Subscription};

pub use mark::KafkaMark;
pub use reader::{Backlog, KafkaReader};
#[doc(hidden)]
pub use record::MOST_JOINED;
pub use record::{KafkaRecord, RecordTime, TimePolicy};
pub use start::Start;
pub use topics::Topics;
#[doc(hidden)]
pub use {
    oauth::Token, oauth::TokenFn, properties::read_properties, writer::KafkaWriter,
    writer::NewRecord,
};

/// Reads Kafka topics, and the partitions that they gain meanwhile.
///
/// ```no_run
/// use wellhead_core::read::UnboundedSource;
/// use wellhead_sources::kafka::{KafkaSource, Start, Topics};
///
/// let mut source = KafkaSource::new(Topics::Named(vec!["orders".into()]));
/// source.properties.insert("bootstrap.servers".into(), "127.0.0.1:19092".into());
/// source.start = Some(Start::Earliest);
/// let reader = source.open(None)?;
/// # Ok::<(), wellhead_core::Error>(())
/// ```
#[derive(Clone)]
#[non_exhaustive]
pub struct KafkaSource {
    /// What to read.
    pub topics: Topics,
    /// Consumer properties, by the Java client's names or librdkafka's. One that is unknown, or that
    /// bears on security or delivery and cannot apply, is an error.
    pub properties: BTreeMap<String, String>,
    /// Where OAUTHBEARER's tokens come from, instead of the properties.
    #[doc(hidden)]
    pub tokens: Option<TokenFn>,
    /// Whether the caller shows [`Self::warnings`] itself.
    #[doc(hidden)]
    pub is_quiet: bool,
    /// For a caller that only prints values: a record's value may then be those of up to
    /// [`MOST_JOINED`] records, with this byte between them.
    #[doc(hidden)]
    pub joins_values_with: Option<u8>,
    /// Whether a first run starts at the offsets of `group.id`, where it has any.
    pub from_group: bool,
    /// Where it starts otherwise. With `None` that is up to `auto.offset.reset`.
    pub start: Option<Start>,
    /// Whether the user asked for [`Start::Earliest`], which may also be a program's default. If so,
    /// a stored offset that counts instead is warned of, as for any other start.
    #[doc(hidden)]
    pub is_start_explicit: bool,
    /// With `false` the read ends once it has all that was there when it began.
    pub follow: bool,
    /// Whether acknowledgements commit offsets to `group.id`.
    pub commit: bool,
    /// Whether records get their headers.
    pub headers: bool,
    /// What a record's event time is.
    pub time: TimePolicy,
    /// How much older a record may be than the newest before it in its partition.
    pub out_of_orderness: Duration,
    /// A partition that is caught up, and has gained nothing for this long, follows the clock.
    pub idle_timeout: Duration,
    /// The pause between looks for new partitions, which the watermark waits for. By default 1 s,
    /// or 5 s for a pattern.
    pub discovery_interval: Option<Duration>,
    /// How long to wait for records that are known to be there, before the reader is idle.
    pub fetch_patience: Duration,
    /// How many splits share the partitions. Each has a client, with up to 16 MB of prefetched
    /// records. With `None` the number follows that of the partitions, which does not suit a state
    /// file.
    pub splits: Option<NonZero<u16>>,
    /// What [`Self::ends`] gave earlier, to stand for "latest".
    #[doc(hidden)]
    pub latest: Option<Vec<u8>>,
    /// Which split this is, and where it starts.
    #[doc(hidden)]
    pub split: Option<Vec<u8>>,
}

fn misconfigured(message: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Configuration, message)
}

impl KafkaSource {
    /// One split that follows `topics` in processing time, from the group's offsets or the latest.
    pub fn new(topics: Topics) -> Self {
        Self {
            topics,
            properties: BTreeMap::new(),
            tokens: None,
            is_quiet: false,
            joins_values_with: None,
            from_group: true,
            start: None,
            is_start_explicit: false,
            follow: true,
            commit: false,
            headers: true,
            time: TimePolicy::Processing,
            out_of_orderness: Duration::ZERO,
            idle_timeout: Duration::from_secs(2),
            discovery_interval: None,
            fetch_patience: Duration::from_secs(2),
            splits: Some(NonZero::<u16>::MIN),
            latest: None,
            split: None,
        }
    }

    /// The present end of every partition, if a first run may start there.
    #[doc(hidden)]
    pub fn ends(&self, timeout: Duration) -> Result<Option<Vec<u8>>> {
        let (mut properties, subscription) = self.parsed()?;
        if self.start.or(properties.first_start()) != Some(Start::Latest) {
            return Ok(None);
        }
        properties.timeout = properties.timeout.min(timeout);
        let client = Client::new(properties)?;
        let ends = client.patiently(Contact::First, |until| {
            let partitions = subscription.list(&client, Share::WHOLE, until)?;
            Ok(KafkaMark::new(&client, client.ends(&partitions, until)?))
        });
        ends?.encode().map(Some)
    }

    /// What the user should know about the properties.
    #[doc(hidden)]
    pub fn warnings(&self) -> Result<Vec<String>> {
        Ok(self.parsed()?.0.connection.warnings)
    }

    /// Logs them, unless this is a split of a source that has.
    fn warn(&self) -> Result<()> {
        if !self.is_quiet && self.split.is_none() {
            self.warnings()?
                .iter()
                .for_each(|text| log::warn!("{text}"));
        }
        Ok(())
    }

    fn parsed(&self) -> Result<(Properties, Subscription)> {
        let properties = Properties::parse(&self.properties, self.tokens.as_ref(), self.commit)?;
        Ok((properties, Subscription::new(&self.topics)?))
    }

    /// Its share of the partitions, and where they start if that has been fixed.
    fn own_split(&self) -> Result<(Share, Option<KafkaMark>)> {
        self.split
            .as_deref()
            .map_or(Ok((Share::WHOLE, None)), unseal)
    }
}

impl UnboundedSource for KafkaSource {
    type Mark = KafkaMark;
    type Reader = KafkaReader;

    fn validate(&self) -> Result<()> {
        self.parsed().map(drop)
    }

    /// Offsets are stored by topic, so the topics may change from run to run.
    fn state_id(&self) -> Option<String> {
        Some(match self.own_split() {
            Ok((Share { index, of }, _)) if of > 1 => format!("Kafka {}/{of}", index + 1),
            _ => "Kafka".to_owned(),
        })
    }

    /// Fixes where each partition starts, so that a reader which is opened again skips nothing.
    fn split(&self, desired: usize) -> Result<Vec<Self>> {
        self.warn()?;
        let (properties, subscription) = self.parsed()?;
        let client = Client::new(properties)?;
        let (count, starts) = client.patiently(Contact::First, |until| {
            let partitions = subscription.list(&client, Share::WHOLE, until)?;
            match start::first(self, &client, &partitions, until) {
                // A split that has a stored mark needs no start, and any other will say so.
                Err(error) if error.kind() == ErrorKind::PositionLost => {
                    Ok((partitions.len(), None))
                }
                starts => Ok((partitions.len(), Some(starts?))),
            }
        })?;
        if let (0, Topics::Matching(pattern)) = (count, &self.topics) {
            log::warn!("No Kafka topic matches the whole of {pattern:?} yet.");
        }
        let fitting = u16::try_from(count.min(desired).max(1)).unwrap_or(u16::MAX);
        let of = self.splits.map_or(fitting, NonZero::get);
        let split = |share| {
            let split = Some(seal(&(
                share,
                starts.as_ref().map(|all| all.within(share)),
            ))?);
            let split = Self {
                split,
                ..self.clone()
            };
            overruled::begin_run(&split);
            Ok(split)
        };
        (0..of).map(|index| split(Share { index, of })).collect()
    }

    fn open(&self, mark: Option<KafkaMark>) -> Result<KafkaReader> {
        self.warn()?;
        KafkaReader::open(self, mark)
    }
}

/// It leaves the properties out, because they hold passwords.
impl fmt::Debug for KafkaSource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("KafkaSource");
        fields.field("topics", &self.topics).finish_non_exhaustive()
    }
}
