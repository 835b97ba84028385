//! Keeps record ids in a runner's state, at a cost that does not grow with their number.
//!
//! A worker has the ids of a shard in memory, and appends the new ones to one of a few buckets. Each
//! bucket takes the ids of a span of time, and is cleared as a whole. A small header changes with each
//! step, so a worker knows whether its memory is still what the runner has.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::SeenIds;
use crate::codec::{Kind, Reader, Writer, damaged};
use crate::{Result, Ticket, Timestamp};

/// Savepoints depend on this number.
pub const BUCKETS: usize = 4;

#[derive(Debug, Serialize, Deserialize)]
struct Header {
    ticket: Ticket,
    /// The bucket that takes new ids, and since when.
    current: usize,
    since: Timestamp,
    /// No id of a bucket is later. An empty one has no time.
    latest: [Option<Timestamp>; BUCKETS],
}

/// The ids of one shard.
#[derive(Debug)]
pub struct IdBuckets {
    header: Option<Header>,
    seen: SeenIds,
}

/// What came of some ids, and what to do with the runner's state, in this order.
#[derive(Debug)]
pub struct Admitted {
    /// Whether each is new.
    pub answers: Vec<bool>,
    /// The buckets to clear.
    pub expired: Vec<usize>,
    /// A bucket, and what to append to it.
    pub added: Option<(usize, Vec<u8>)>,
    /// What replaces the header.
    pub header: Vec<u8>,
}

impl IdBuckets {
    /// A shard that has no `header` may have ids in its first bucket alone.
    pub fn new(header: Option<&[u8]>) -> Result<Self> {
        let decoded = header.map(|bytes| {
            let mut reader = Reader::open(Kind::IdBuckets, bytes)?;
            match reader.take::<Header>()? {
                header if header.current < BUCKETS => reader.finish().map(|()| header),
                _ => Err(damaged("it names a bucket that there is not")),
            }
        });
        Ok(Self {
            header: decoded.transpose()?,
            seen: SeenIds::default(),
        })
    }

    /// Takes in one of the values in a bucket, which are what [`SeenIds::encode`] writes.
    pub fn load(&mut self, value: &[u8]) -> Result<()> {
        self.seen.load(value)
    }

    /// As [`SeenIds::admit`].
    pub fn admit(
        &mut self,
        ids: &[impl AsRef<[u8]>],
        (now, ticket): (Timestamp, Ticket),
        horizon: Duration,
    ) -> Result<Admitted> {
        let header = self.header.get_or_insert_with(|| Header {
            ticket,
            current: 0,
            since: now,
            latest: std::array::from_fn(|bucket| (bucket == 0).then_some(now)),
        });
        let mut expired = Vec::new();
        for (bucket, latest) in header.latest.iter_mut().enumerate() {
            expired.extend((latest.take_if(|it| *it < now - horizon)).map(|_| bucket));
        }
        let next = (header.current + 1) % BUCKETS;
        let span = horizon / (BUCKETS as u32 - 1);
        if now.since(header.since) >= span && header.latest[next].is_none() {
            (header.current, header.since) = (next, now);
        }
        let (answers, new) = self.seen.admit_and_encode(ids, now, horizon)?;
        let latest = &mut header.latest[header.current];
        *latest = (*latest).max(new.as_ref().map(|_| now));
        header.ticket = ticket;
        let mut writer = Writer::new(Kind::IdBuckets);
        writer.put(header)?;
        Ok(Admitted {
            answers,
            expired,
            added: new.map(|bytes| (header.current, bytes)),
            header: writer.finish(),
        })
    }
}
