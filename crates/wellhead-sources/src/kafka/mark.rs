//! Where each partition has got to.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wellhead_core::read::CheckpointMark;
use wellhead_core::state::{seal, unseal};
use wellhead_core::{Error, ErrorKind, Result};

use super::client::Client;
use super::topic_ids::TopicIds;
use super::topics::Share;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct PartitionId {
    pub(super) topic: Arc<str>,
    pub(super) number: i32,
}

impl fmt::Display for PartitionId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "partition {} of the Kafka topic {:?}",
            self.number, self.topic
        )
    }
}

pub(super) type Offsets = BTreeMap<PartitionId, i64>;

/// The next offset of each partition of a split.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KafkaMark {
    pub(super) cluster: Option<String>,
    pub(super) offsets: Offsets,
    pub(super) topics: TopicIds,
}

impl KafkaMark {
    pub(super) fn new(client: &Client, offsets: Offsets) -> Self {
        Self {
            cluster: client.cluster(),
            offsets,
            topics: TopicIds::new(),
        }
    }

    pub(super) fn within(&self, share: Share) -> Self {
        let mut own = self.clone();
        own.offsets.retain(|id, _| share.has(id));
        own
    }

    /// Takes out the topics that `is_read`.
    pub(super) fn take(&mut self, is_read: impl Fn(&str) -> bool) -> (Offsets, TopicIds) {
        let (offsets, topics) = (
            std::mem::take(&mut self.offsets),
            std::mem::take(&mut self.topics),
        );
        let (taken, ids);
        (taken, self.offsets) = offsets.into_iter().partition(|(id, _)| is_read(&id.topic));
        (ids, self.topics) = topics.into_iter().partition(|(topic, _)| is_read(topic));
        (taken, ids)
    }

    /// Another cluster's offsets would skip records, or find none.
    pub(super) fn check_cluster(&self, client: &Client) -> Result<()> {
        match (&self.cluster, client.cluster()) {
            (Some(stored), Some(found)) if *stored != found => Err(Error::new(
                ErrorKind::State,
                format!(
                    "the stored offsets are those of the Kafka cluster {stored}, but \
                     bootstrap.servers leads to the cluster {found}. Correct the address, or start afresh."
                ),
            )),
            _ => Ok(()),
        }
    }
}

impl CheckpointMark for KafkaMark {
    fn encode(&self) -> Result<Vec<u8>> {
        seal(self)
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        unseal(bytes)
    }
}
