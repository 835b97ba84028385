//! A record, and its event time.

use std::sync::Arc;

use wellhead_core::{Result, Timestamp};

use super::misconfigured;

/// A record, as it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KafkaRecord {
    /// Its topic.
    pub topic: Arc<str>,
    /// Its partition.
    pub partition: i32,
    /// Its offset.
    pub offset: i64,
    /// Its timestamp.
    pub time: RecordTime,
    /// Its key, unless that is null.
    pub key: Option<Vec<u8>>,
    /// Its value, unless that is null.
    pub value: Option<Vec<u8>>,
    /// The names and values of its headers, in order. A name ends at its first NUL, and bytes of it
    /// that are not UTF-8 become U+FFFD.
    pub headers: Vec<(String, Option<Vec<u8>>)>,
    /// How many further values are joined to its own.
    #[doc(hidden)]
    pub joined: u8,
}

/// The most records whose values are joined.
pub const MOST_JOINED: u8 = 50;
/// The room for a value that others are joined to.
const JOINED_BYTES: usize = 8 << 10;

impl KafkaRecord {
    /// Adds `value` to its own after `separator`, unless it has enough.
    pub(super) fn join(&mut self, separator: u8, value: &[u8]) -> bool {
        let own = self.value.get_or_insert_default();
        let fits = self.joined < MOST_JOINED - 1 && own.len() + value.len() < JOINED_BYTES;
        if fits {
            own.reserve_exact(JOINED_BYTES - own.len());
            own.push(separator);
            own.extend_from_slice(value);
            self.joined += 1;
        }
        fits
    }
}

/// A record's own timestamp, in milliseconds since the epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordTime {
    /// It has none.
    Missing,
    /// The producer set it.
    Create(i64),
    /// The broker set it.
    LogAppend(i64),
}

/// What a record's event time is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TimePolicy {
    /// The time of reading.
    Processing,
    /// Its [`RecordTime::Create`]. Any other kind is an error.
    Create,
    /// Its [`RecordTime::LogAppend`]. One with any other kind gets its partition's watermark, and is
    /// an error if there is none yet.
    LogAppend,
}

/// The end of the year 9999. A timestamp in the wrong unit lies beyond it.
pub(super) const LAST_MILLIS: i64 = 253_402_300_799_999;

impl TimePolicy {
    pub(super) fn of(self, record: &KafkaRecord, now: Timestamp) -> Result<Timestamp> {
        let fault = match (self, record.time) {
            (Self::Processing, _) => return Ok(now),
            (Self::Create, RecordTime::Create(millis))
            | (Self::LogAppend, RecordTime::LogAppend(millis)) => {
                if (-LAST_MILLIS..=LAST_MILLIS).contains(&millis) {
                    return Ok(Timestamp::from_micros(millis * 1000));
                }
                format!("the timestamp {millis}, which is no time in milliseconds")
            }
            (_, RecordTime::Missing) => "no timestamp".to_owned(),
            (_, RecordTime::Create(_)) => "a CreateTime, and not a LogAppendTime".to_owned(),
            (_, RecordTime::LogAppend(_)) => "a LogAppendTime, and not a CreateTime".to_owned(),
        };
        Err(misconfigured(format_args!(
            "the record at offset {} in partition {} of the Kafka topic {:?} has {fault}. Choose \
             another timestamp policy.",
            record.offset, record.partition, record.topic
        )))
    }
}
