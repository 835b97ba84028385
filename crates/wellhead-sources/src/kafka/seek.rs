//! Moves the offsets of a stored mark.

use std::collections::BTreeSet;

use wellhead_core::{Error, ErrorKind, Result};

use super::client::{Client, Contact};
use super::mark::{KafkaMark, Offsets};
use super::properties::Properties;
use super::{KafkaSource, Start, misconfigured};
use crate::seek::{Move, Target};

impl KafkaMark {
    /// The topic, the number and the next offset of each partition.
    #[doc(hidden)]
    pub fn partitions(&self) -> impl Iterator<Item = (&str, i32, i64)> {
        (self.offsets.iter()).map(|(id, &offset)| (&*id.topic, id.number, offset))
    }

    /// Moves the partitions that are `chosen` by their topic and number. Of `source` only the
    /// properties count.
    #[doc(hidden)]
    pub fn seek(
        &mut self,
        source: &KafkaSource,
        chosen: impl Fn(&str, i32) -> bool,
        target: Target,
    ) -> Result<Vec<Move>> {
        let mut partitions = BTreeSet::from_iter(self.offsets.keys().cloned());
        partitions.retain(|id| chosen(&id.topic, id.number));
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let client = Client::new(Properties::parse(&source.properties, None, false)?)?;
        let topics = BTreeSet::from_iter(partitions.iter().map(|id| &*id.topic));
        let ids = client.patiently(Contact::First, |until| client.topic_ids(&topics, until))?;
        self.check_cluster(&client)?;
        for (topic, id) in self.topics.iter().filter(|it| topics.contains(&**it.0)) {
            if ids.get(topic) != Some(id) {
                let message = format!(
                    "the Kafka topic {topic:?} is gone, has been made anew or may not be read, so \
                     its stored offsets mean nothing. Choose other topics, or run the job first."
                );
                return Err(Error::new(ErrorKind::State, message));
            }
        }
        let offsets_at = |start: Start| {
            client.patiently(Contact::First, |until| {
                start.offsets(&client, &partitions, until)
            })
        };
        let offsets = match target {
            Target::Start => offsets_at(Start::Earliest)?,
            Target::End => offsets_at(Start::Latest)?,
            Target::Time(time) => offsets_at(Start::Time(time))?,
            Target::Offset(offset) => all_at(
                offset,
                offsets_at(Start::Earliest)?,
                &offsets_at(Start::Latest)?,
            )?,
        };
        let mut moves = Vec::new();
        for (id, to) in offsets {
            let from = self.offsets.insert(id.clone(), to).unwrap_or(to);
            if from != to {
                // It would be checked against the leader's log at the new offset.
                self.last_records.remove(&id);
            }
            moves.push(Move {
                name: format!("topic {}, partition {}", id.topic, id.number),
                from: from.unsigned_abs(),
                to: to.unsigned_abs(),
            });
        }
        Ok(moves)
    }
}

/// Fails unless `offset` lies between the first offset of each partition and its end.
fn all_at(offset: u64, firsts: Offsets, ends: &Offsets) -> Result<Offsets> {
    let at = |(id, first)| {
        let end = ends.get(&id).copied().unwrap_or(first);
        match i64::try_from(offset) {
            Ok(offset) if (first..=end).contains(&offset) => Ok((id, offset)),
            _ => Err(misconfigured(format_args!(
                "{id} starts at offset {first} and ends at {end}, so it has no offset {offset}"
            ))),
        }
    };
    firsts.into_iter().map(at).collect()
}
