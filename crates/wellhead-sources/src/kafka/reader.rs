//! Reads the partitions of one split.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::types::RDKafkaErrorCode as Code;
use wellhead_core::read::{Budget, Checkpoint, ReadStatus, UnboundedReader};
use wellhead_core::{Error, ErrorKind, Result, Timestamp, Timestamped};

use super::client::{Client, Contact};
use super::commit::Commits;
use super::describe::TopicIds;
use super::mark::{KafkaMark, LastRecord, Offsets};
use super::native::Fault;
use super::partition::{IN_FLIGHT, Partition};
use super::queue::{Event, Message};
use super::survey::{Failure, Survey, Surveyor, Surveys};
use super::{KafkaRecord, KafkaSource, RecordTime, TimePolicy, loss, now, overruled, start};

/// A chunk ends once it holds this much, however few records that is.
const CHUNK_BYTES: usize = 4 << 20;
/// The longest wait within one read, for records that are on their way.
const LONGEST_WAIT: Duration = Duration::from_millis(20);
const WARN_EVERY: Duration = Duration::from_secs(60);

/// What is left to read of one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backlog {
    /// Its topic.
    pub topic: Arc<str>,
    /// Its number.
    pub partition: i32,
    /// How many offsets are left. Each holds at most one record.
    pub records: u64,
    /// That many records of the mean size so far.
    pub bytes: u64,
}

/// The reader of a [`KafkaSource`].
pub struct KafkaReader {
    source: KafkaSource,
    client: Arc<Client>,
    surveys: Option<Surveys>,
    commits: Option<Commits>,
    /// In the order of their ids.
    partitions: Vec<Partition>,
    /// The place of the one that gave the last record.
    current: usize,
    topics: TopicIds,
    /// The offsets of topics that this run does not read, for a later one that does.
    unread: KafkaMark,
    listed: Timestamp,
    trouble: Option<Failure>,
    /// Whether the trouble is with the whole cluster, and not with some partitions.
    is_cut_off: bool,
    has_mark: bool,
    /// Whether records were handed out since the last checkpoint.
    has_moved: bool,
    /// When a record last came, or none was due.
    waiting_since: Instant,
    promised: Timestamp,
    late: Throttle,
    untimed: Throttle,
    cut_off: Throttle,
}

#[derive(Default)]
struct Throttle(Option<Instant>);

impl Throttle {
    fn allows(&mut self) -> bool {
        let is_due = self.0.is_none_or(|last| last.elapsed() >= WARN_EVERY);
        if is_due {
            self.0 = Some(Instant::now());
        }
        is_due
    }
}

impl KafkaReader {
    pub(super) fn open(source: &KafkaSource, mark: Option<KafkaMark>) -> Result<Self> {
        let ((properties, subscription), (share, fixed)) = (source.parsed()?, source.own_split()?);
        let (client, has_mark) = (Arc::new(Client::new(properties)?), mark.is_some());
        let mut mark = match mark.or_else(|| fixed.clone()) {
            Some(mark) => mark,
            None => client.patiently(Contact::First, |until| {
                start::first(
                    source,
                    &client,
                    &subscription.list(&client, share, until)?,
                    until,
                )
            })?,
        };
        let own = mark.take(|topic| subscription.covers(topic));
        let (offsets, mut starts) = (own.0.clone(), own.0.clone());
        if has_mark {
            let fixed = fixed.map(|fixed| fixed.offsets).unwrap_or_default();
            starts.retain(|id, offset| fixed.get(id) == Some(offset));
        }
        let topics = own.1.clone();
        let mut surveyor = Surveyor::new(source, subscription, share, &client, own);
        client.patiently(Contact::Again, |until| {
            let outcome = surveyor.step(until);
            if surveyor.survey.of_cluster.is_some() {
                return outcome;
            }
            mark.check_cluster(&client)?;
            // A partition that is cut off keeps no other from being read.
            match outcome {
                Err(error) if source.follow && error.kind() == ErrorKind::Transient => Ok(()),
                outcome => outcome,
            }
        })?;
        overruled::warn(source, &client, &offsets, has_mark);
        let commits = client.properties.commit.then(|| {
            let settled = start::uncommitted(source, &client, starts)?;
            Ok(Commits::new(Arc::clone(&client), settled))
        });
        let commits = commits.transpose()?;
        Ok(Self {
            source: source.clone(),
            surveys: Some(surveyor.spawn()?),
            commits,
            client,
            partitions: Vec::new(),
            current: 0,
            topics,
            unread: mark,
            listed: Timestamp::MIN,
            trouble: None,
            is_cut_off: false,
            has_mark,
            has_moved: false,
            waiting_since: Instant::now(),
            promised: Timestamp::MIN,
            late: Throttle::default(),
            untimed: Throttle::default(),
            cut_off: Throttle::default(),
        })
        .and_then(|mut reader| {
            reader.follow_survey()?;
            // Those of topics that are gone.
            let KafkaMark {
                offsets,
                last_records,
                ..
            } = &mut reader.unread;
            last_records.retain(|id, _| offsets.contains_key(id));
            Ok(reader)
        })
    }

    /// The backlog of each partition whose end is known.
    pub fn backlogs(&self) -> impl Iterator<Item = Backlog> {
        self.partitions.iter().filter_map(|partition| {
            let (records, bytes) = partition.backlog()?;
            Some(Backlog {
                topic: Arc::clone(&partition.id.topic),
                partition: partition.id.number,
                records,
                bytes,
            })
        })
    }

    fn offsets(&self) -> Offsets {
        self.partitions
            .iter()
            .map(|partition| (partition.id.clone(), partition.next))
            .collect()
    }

    /// Takes up the partitions that are new, and lets go of those that were deleted.
    fn follow_survey(&mut self) -> Result<()> {
        let Some(Survey {
            partitions,
            topics,
            listed,
            of_cluster,
            of_leaders,
        }) = self.surveys.as_ref().and_then(Surveys::take)
        else {
            return Ok(());
        };
        let remade = self
            .topics
            .iter()
            .filter(|(topic, id)| topics.get(*topic).is_some_and(|now| now != *id));
        let remade: Vec<_> = remade.map(|(topic, _)| topic).collect();
        for topic in &remade {
            log::warn!("The Kafka topic {topic:?} was made anew, and is read from its start.");
        }
        let is_gone = |own: &mut Partition| {
            !partitions.contains_key(&own.id) || remade.contains(&&own.id.topic)
        };
        let gone: Offsets = self
            .partitions
            .extract_if(.., is_gone)
            .map(|own| (own.id, own.next))
            .collect();
        if let Some(id) = gone.keys().find(|id| !remade.contains(&&id.topic)) {
            log::warn!(
                "The Kafka topic {:?} is gone. If it comes back, it is read from its start.",
                id.topic
            );
        }
        self.client.unassign(&gone)?;
        let mut new = Offsets::new();
        for (place, (id, (start, end))) in partitions.into_iter().enumerate() {
            if self.partitions.get(place).is_none_or(|own| own.id != id) {
                new.insert(id.clone(), start);
                let last = self.unread.last_records.remove(&id);
                let last = last.filter(|_| !remade.contains(&&id.topic));
                self.partitions.insert(place, Partition::new(id, start));
                self.partitions[place].last = last;
            }
            self.partitions[place].heard(end);
        }
        self.client.assign(&new)?;
        let resumed = self
            .partitions
            .iter()
            .filter(|own| new.contains_key(&own.id));
        let resumed = resumed.filter_map(|own| Some((&own.id, own.next, own.last?.epoch)));
        self.client.validate(&resumed.collect::<Vec<_>>())?;
        self.is_cut_off = of_cluster.is_some();
        (self.topics, self.listed, self.trouble) = (topics, listed, of_cluster.or(of_leaders));
        Ok(())
    }

    /// Fails on trouble that has lasted, or warns of it while other partitions can still be read.
    fn check_trouble(&mut self, is_dry: bool) -> Result<()> {
        let has_lasted = |trouble: &&Failure| {
            trouble.kind == ErrorKind::PositionLost
                || trouble.since.elapsed() >= self.client.properties.timeout
        };
        // An error would have the records since the last checkpoint read again.
        let Some(trouble) = self
            .trouble
            .as_ref()
            .filter(has_lasted)
            .filter(|_| !self.has_moved)
        else {
            return Ok(());
        };
        if trouble.kind != ErrorKind::Transient {
            return Err(Error::new(trouble.kind, &trouble.message));
        }
        if self.is_cut_off && is_dry {
            return Err(self.client.unreachable(Contact::Again, &trouble.message));
        }
        if !is_dry && self.cut_off.allows() {
            log::warn!(
                "Kafka's partitions cannot all be reached, which holds the watermark back: {}",
                trouble.message
            );
        }
        Ok(())
    }

    fn place_of(&mut self, (topic, number): (&[u8], i32)) -> Option<usize> {
        let order =
            |own: &Partition| (own.id.topic.as_bytes(), own.id.number).cmp(&(topic, number));
        if self
            .partitions
            .get(self.current)
            .is_none_or(|own| order(own).is_ne())
        {
            self.current = self.partitions.binary_search_by(order).ok()?;
        }
        Some(self.current)
    }

    /// Gives `None` for a record of a partition that has been let go, and for one whose value it has
    /// joined to that of the `last`.
    fn take_record(
        &mut self,
        message: &Message<'_>,
        now: Timestamp,
        last: Option<&mut Timestamped<KafkaRecord>>,
    ) -> Result<Option<Timestamped<KafkaRecord>>> {
        let Some(place) = self.place_of(message.partition()) else {
            return Ok(None);
        };
        let (partition, offset) = (&mut self.partitions[place], message.offset());
        if let (Some(separator), Some(last), TimePolicy::Processing) =
            (self.source.joins_values_with, last, self.source.time)
            && (last.value).join(separator, message.value().unwrap_or_default())
        {
            partition.read(offset, message.size(), now, now);
            partition.last = message.epoch().map(|epoch| LastRecord { offset, epoch });
            return Ok(None);
        }
        let headers = if self.source.headers {
            message.headers()
        } else {
            Some(Vec::new())
        };
        let value = KafkaRecord {
            topic: Arc::clone(&partition.id.topic),
            partition: partition.id.number,
            offset,
            time: message.time(),
            key: message.key(),
            value: message.value().map(<[u8]>::to_vec),
            joined: 0,
            headers: headers.ok_or_else(|| {
                Error::new(
                    ErrorKind::State,
                    format!(
                        "the headers at offset {offset} in {} are damaged",
                        partition.id
                    ),
                )
            })?,
        };
        let is_untimed = self.source.time == TimePolicy::LogAppend
            && !matches!(value.time, RecordTime::LogAppend(_));
        let (timestamp, own_time) = match is_untimed.then(|| partition.time_in_place(now)) {
            Some(Some(time)) => (time.max(self.promised), Timestamp::MIN),
            _ => self.source.time.of(&value, now).map(|time| (time, time))?,
        };
        if is_untimed && self.untimed.allows() {
            log::warn!(
                "The record at offset {offset} in {} has no LogAppendTime, so its event time is the \
                 partition's watermark.",
                partition.id
            );
        }
        partition.read(offset, message.size(), own_time, now);
        partition.last = message.epoch().map(|epoch| LastRecord { offset, epoch });
        if timestamp < self.promised && self.late.allows() {
            log::warn!(
                "The record at offset {offset} in {} lies {:?} behind the watermark, so a window may drop it. \
                 Raise max_out_of_orderness or idle_timeout.",
                partition.id,
                self.promised.since(timestamp)
            );
        }
        Ok(Some(Timestamped { value, timestamp }))
    }

    fn take_fault(&mut self, fault: Fault) -> Result<()> {
        let Some((id, offset)) = &fault.at else {
            self.client.note(fault);
            return Ok(());
        };
        let Some(place) = self.place_of((id.topic.as_bytes(), id.number)) else {
            return Ok(());
        };
        let partition = &mut self.partitions[place];
        let kind = match fault.code {
            Code::PartitionEOF => {
                partition.ended_at(*offset);
                return Ok(());
            }
            Code::AutoOffsetReset | Code::LogTruncation => {
                return loss::recover(&self.client, &self.topics, partition, &fault);
            }
            // The survey finds out whether it is gone.
            Code::UnknownTopicOrPartition | Code::UnknownTopic | Code::UnknownPartition => {
                return Ok(());
            }
            Code::TopicAuthorizationFailed | Code::MessageSizeTooLarge => ErrorKind::Configuration,
            Code::BadMessage | Code::BadCompression | Code::NotImplemented => ErrorKind::State,
            _ => ErrorKind::Transient,
        };
        // librdkafka would carry on after the records that it could not read.
        Err(Error::new(
            kind,
            format!(
                "{id} cannot be read at offset {}: {}",
                partition.next, fault.reason
            ),
        ))
    }

    /// Why a read returns that has emptied the queue.
    fn when_dry(&mut self) -> Result<ReadStatus> {
        self.check_trouble(true)?;
        let queue = &self.client.queue;
        if !self
            .partitions
            .iter()
            .any(|own| own.is_behind(|| queue.high_watermark(&own.id)))
        {
            self.waiting_since = Instant::now();
        } else if self.trouble.is_none()
            && self.waiting_since.elapsed() < self.source.fetch_patience
        {
            return Ok(ReadStatus::More);
        }
        Ok(ReadStatus::Idle)
    }

    fn has_ended(&self) -> bool {
        !self.source.follow && self.partitions.iter().all(Partition::has_caught_up)
    }
}

impl UnboundedReader for KafkaReader {
    type Record = KafkaRecord;
    type Mark = KafkaMark;

    fn bytes_in(records: &[Timestamped<KafkaRecord>]) -> usize {
        let length = |bytes: &Option<Vec<u8>>| bytes.as_ref().map_or(0, Vec::len);
        let lengths = records.iter().map(|Timestamped { value: record, .. }| {
            let headers = record.headers.iter().map(|(_, value)| length(value));
            length(&record.key) + length(&record.value) + headers.sum::<usize>()
        });
        size_of_val(records) + lengths.sum::<usize>()
    }

    fn read(
        &mut self,
        batch: &mut Vec<Timestamped<KafkaRecord>>,
        budget: Budget,
    ) -> Result<ReadStatus> {
        if !std::mem::replace(&mut self.has_mark, true) {
            return Ok(ReadStatus::More);
        }
        if let Some(renewal) = &self.client.queue.renewal {
            renewal.warn_of_failure();
        }
        self.follow_survey()?;
        self.check_trouble(false)?;
        let (client, now) = (Arc::clone(&self.client), now().max(self.promised));
        let (before, mut bytes, mut wait) = (batch.len(), 0, Duration::ZERO);
        let most = budget.records.min(client.properties.max_records);
        let mut status = ReadStatus::More;
        while batch.len() - before < most && bytes < CHUNK_BYTES {
            match client.queue.poll(wait) {
                Some(Event::Record(message)) => {
                    let record = self.take_record(&message, now, batch[before..].last_mut())?;
                    batch.extend(record);
                    (bytes, wait) = (bytes + message.size(), Duration::ZERO);
                }
                Some(Event::Fault(fault)) => self.take_fault(fault)?,
                Some(Event::Other) => {}
                None => {
                    if batch.len() > before {
                        (self.has_moved, self.waiting_since) = (true, Instant::now());
                    }
                    status = self.when_dry()?;
                    if status == ReadStatus::Idle || batch.len() > before || !wait.is_zero() {
                        break;
                    }
                    wait = budget.time.clamp(Duration::from_millis(1), LONGEST_WAIT);
                }
            }
        }
        if batch.len() > before {
            (self.has_moved, self.waiting_since) = (true, Instant::now());
        }
        Ok(if self.has_ended() {
            ReadStatus::Finished
        } else {
            status
        })
    }

    fn watermark(&mut self) -> Result<Timestamp> {
        let (source, queue) = (&self.source, &self.client.queue);
        let mut least = match source.time {
            TimePolicy::Processing => now(),
            // A partition that has not been found yet is newer than the last listing.
            _ => self.listed - IN_FLIGHT - source.out_of_orderness,
        };
        for partition in &mut self.partitions {
            let id = partition.id.clone();
            least = least.min(partition.watermark(source, || queue.high_watermark(&id)));
        }
        self.promised = self.promised.max(least);
        Ok(self.promised)
    }

    fn checkpoint(&mut self) -> Result<Checkpoint<KafkaMark>> {
        self.has_moved = false;
        let (offsets, mut mark) = (self.offsets(), self.unread.clone());
        mark.offsets.extend(offsets.clone());
        let last_records = self
            .partitions
            .iter()
            .filter_map(|own| Some((own.id.clone(), own.last?)));
        mark.last_records.extend(last_records);
        mark.topics.extend(self.topics.clone());
        let acknowledgement = self
            .commits
            .as_mut()
            .and_then(|commits| commits.of(offsets));
        Ok(Checkpoint::new(Some(mark), acknowledgement))
    }

    fn backlog(&mut self) -> Result<Option<u64>> {
        let mut each = self.partitions.iter().map(Partition::backlog);
        Ok(each.try_fold(0u64, |sum, backlog| Some(sum.saturating_add(backlog?.1))))
    }

    /// The client stays, without its prefetched records, until the last acknowledgement has run.
    fn close(&mut self) -> Result<()> {
        let released = self.client.unassign(&self.offsets());
        self.surveys = None;
        while self.client.queue.poll(Duration::ZERO).is_some() {}
        released
    }
}
