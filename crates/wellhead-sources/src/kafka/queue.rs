//! Takes events from librdkafka's queue, and commits and closes within a time limit.
//!
//! The `rdkafka` crate's own `poll` does not say at which topic and offset a partition ends or fails,
//! and panics on a header name that is not UTF-8. Its commit and its `Drop` wait for as long as a
//! broker is silent. So this calls the C library itself.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rdkafka::bindings as c;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::{RDKafkaErrorCode, RDKafkaRespErr};
use rdkafka::{Offset, TopicPartitionList};
use wellhead_core::Result;

use super::mark::PartitionId;
use super::native::{self, Fault, NO_ERROR, OwnedEvent, Quiet, lossy};
use super::oauth::Renewal;
use super::properties::Connection;
use super::{RecordTime, misconfigured};

/// A consumer, and the queue of all its records and errors.
pub(super) struct Queue {
    handle: NonNull<c::rd_kafka_queue_t>,
    pub(super) renewal: Option<Renewal>,
    consumer: ManuallyDrop<BaseConsumer<Quiet>>,
    /// Whether a commit has run out of time. librdkafka may still be trying it.
    has_abandoned_commit: AtomicBool,
}

// SAFETY: librdkafka's queues have locks of their own.
unsafe impl Send for Queue {}
// SAFETY: as above.
unsafe impl Sync for Queue {}

pub(super) enum Event<'a> {
    Record(Message<'a>),
    Fault(Fault),
    Other,
}

pub(super) struct Message<'a> {
    /// It is part of the event.
    message: NonNull<c::rd_kafka_message_t>,
    _event: OwnedEvent<'a>,
}

/// # Safety
/// `start` is null, or has `length` bytes behind it.
unsafe fn copied(start: *const c_void, length: usize) -> Option<Vec<u8>> {
    // SAFETY: the caller's promise.
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), length) }.to_vec())
}

impl Queue {
    pub(super) fn new(connection: &Connection) -> Result<Self> {
        let consumer = connection.load()?.create_with_context(Quiet);
        let consumer: BaseConsumer<Quiet> = consumer.map_err(native::cannot_start)?;
        let client = consumer.client().native_ptr();
        // SAFETY: the client is alive, and `drop` releases the handle before it.
        let handle = NonNull::new(unsafe { c::rd_kafka_queue_get_consumer(client) });
        let mut queue = Self {
            handle: handle.ok_or_else(|| misconfigured("Kafka's consumer has no queue"))?,
            renewal: None,
            consumer: ManuallyDrop::new(consumer),
            has_abandoned_commit: AtomicBool::new(false),
        };
        if let Some(login) = &connection.login {
            // SAFETY: `drop` ends the renewal before the client.
            queue.renewal = Some(unsafe { Renewal::start(client, login) }?);
        }
        Ok(queue)
    }

    pub(super) fn consumer(&self) -> &BaseConsumer<Quiet> {
        &self.consumer
    }

    pub(super) fn poll(&self, wait: Duration) -> Option<Event<'_>> {
        // SAFETY: the queue is alive. The event is ours, and each accessor fits its type.
        unsafe {
            let event = OwnedEvent::poll(self.handle.as_ptr(), wait)?;
            let raw = event.raw();
            Some(match c::rd_kafka_event_type(raw) {
                c::RD_KAFKA_EVENT_FETCH => {
                    match NonNull::new(c::rd_kafka_event_message_next(raw).cast_mut()) {
                        Some(message) if message.as_ref().err == NO_ERROR => {
                            Event::Record(Message {
                                message,
                                _event: event,
                            })
                        }
                        _ => Event::Fault(event.fault()),
                    }
                }
                c::RD_KAFKA_EVENT_ERROR => Event::Fault(event.fault()),
                _ => Event::Other,
            })
        }
    }

    /// Commits `offsets` to the group, and waits for the answer for no longer than `wait`.
    pub(super) fn commit(&self, offsets: &TopicPartitionList, wait: Duration) -> KafkaResult<()> {
        let client = self.consumer.client().native_ptr();
        // SAFETY: the client is alive, and the request copies the list. It has a reference of its
        // own to the queue, so an answer that comes after the queue is destroyed is dropped.
        let code = unsafe {
            let answers = c::rd_kafka_queue_new(client);
            let sent =
                c::rd_kafka_commit_queue(client, offsets.ptr(), answers, None, ptr::null_mut());
            let code = match sent {
                NO_ERROR => OwnedEvent::poll(answers, wait).map(|event| event.fault().code),
                refused => Some(refused.into()),
            };
            c::rd_kafka_queue_destroy(answers);
            code
        };
        self.has_abandoned_commit
            .fetch_or(code.is_none(), Ordering::Relaxed);
        match code.unwrap_or(RDKafkaErrorCode::OperationTimedOut) {
            RDKafkaErrorCode::NoError => Ok(()),
            code => Err(KafkaError::ConsumerCommit(code)),
        }
    }

    /// Has the leader confirm that its log still has the records of `epoch` up to `offset`, before
    /// the assigned partition is read from there. librdkafka does so on a seek, and not on assignment.
    pub(super) fn validate(
        &self,
        positions: &[(&PartitionId, i64, i32)],
        wait: Duration,
    ) -> KafkaResult<()> {
        let mut list = TopicPartitionList::new();
        for (place, (id, offset, epoch)) in positions.iter().enumerate() {
            list.add_partition_offset(&id.topic, id.number, Offset::Offset(*offset))?;
            // SAFETY: the list has an entry at this place now.
            unsafe {
                c::rd_kafka_topic_partition_set_leader_epoch((*list.ptr()).elems.add(place), *epoch)
            };
        }
        let began = Instant::now();
        loop {
            list = self.consumer.seek_partitions(list, wait)?;
            let outcome = list.elements().iter().try_for_each(|entry| entry.error());
            // A partition that was released just now starts again only once it has stopped.
            let code = outcome
                .as_ref()
                .err()
                .and_then(|it| it.rdkafka_error_code());
            if code != Some(RDKafkaErrorCode::State) || began.elapsed() >= wait {
                return outcome;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Where the last fetch said that the partition ends, open transactions included. It is
    /// negative before the first.
    pub(super) fn high_watermark(&self, id: &PartitionId) -> i64 {
        let (mut low, mut high) = (-1, -1);
        if let Ok(topic) = CString::new(id.topic.as_bytes()) {
            let client = self.consumer.client().native_ptr();
            // SAFETY: the client is alive, and the call keeps none of the pointers.
            unsafe {
                c::rd_kafka_get_watermark_offsets(
                    client,
                    topic.as_ptr(),
                    id.number,
                    &mut low,
                    &mut high,
                )
            };
        }
        high
    }
}

/// An orderly close waits for every commit, which librdkafka tries for minutes. One that got
/// through that late would also move the group back, behind the commits of the next reader.
fn destroy_without_commits(consumer: ManuallyDrop<BaseConsumer<Quiet>>) {
    let client = consumer.client().native_ptr();
    // SAFETY: the client is ours, and its wrapper is neither used again nor dropped. That leaks the
    // wrapper's few hundred bytes.
    unsafe { c::rd_kafka_destroy_flags(client, c::RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE) }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.renewal = None;
        // SAFETY: both are ours and are not used again, and the consumer goes only after the handle.
        let consumer = unsafe {
            c::rd_kafka_queue_destroy(self.handle.as_ptr());
            ManuallyDrop::take(&mut self.consumer)
        };
        // If no thread can be started, it is leaked rather than waited for.
        let consumer = ManuallyDrop::new(consumer);
        let has_abandoned_commit = *self.has_abandoned_commit.get_mut();
        native::close_within_limit(move || match has_abandoned_commit {
            true => destroy_without_commits(consumer),
            false => drop(ManuallyDrop::into_inner(consumer)),
        });
    }
}

impl Message<'_> {
    fn fields(&self) -> &c::rd_kafka_message_t {
        // SAFETY: the message lives as long as its event.
        unsafe { self.message.as_ref() }
    }

    /// The topic's name, and the partition's number.
    pub(super) fn partition(&self) -> (&[u8], i32) {
        // SAFETY: a fetched message keeps its topic alive, and a topic has a name.
        let name = unsafe { CStr::from_ptr(c::rd_kafka_topic_name(self.fields().rkt)) };
        (name.to_bytes(), self.fields().partition)
    }

    pub(super) fn offset(&self) -> i64 {
        self.fields().offset
    }

    /// The epoch of the leader that wrote it, unless its format has none.
    pub(super) fn epoch(&self) -> Option<i32> {
        // SAFETY: the message is alive.
        let epoch = unsafe { c::rd_kafka_message_leader_epoch(self.message.as_ptr()) };
        (epoch >= 0).then_some(epoch)
    }

    pub(super) fn key(&self) -> Option<Vec<u8>> {
        // SAFETY: the length is that of the key.
        unsafe { copied(self.fields().key, self.fields().key_len) }
    }

    pub(super) fn value(&self) -> Option<&[u8]> {
        let (start, length) = (self.fields().payload, self.fields().len);
        // SAFETY: the length is that of the payload, which lives as long as the message.
        (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), length) })
    }

    pub(super) fn size(&self) -> usize {
        self.fields().key_len + self.fields().len
    }

    pub(super) fn time(&self) -> RecordTime {
        use c::rd_kafka_timestamp_type_t as Kind;
        let mut kind = Kind::RD_KAFKA_TIMESTAMP_NOT_AVAILABLE;
        // SAFETY: the message is alive.
        let millis = unsafe { c::rd_kafka_message_timestamp(self.message.as_ptr(), &mut kind) };
        match kind {
            _ if millis == -1 => RecordTime::Missing,
            Kind::RD_KAFKA_TIMESTAMP_NOT_AVAILABLE => RecordTime::Missing,
            Kind::RD_KAFKA_TIMESTAMP_CREATE_TIME => RecordTime::Create(millis),
            Kind::RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME => RecordTime::LogAppend(millis),
        }
    }

    /// Gives `None` if they cannot be parsed.
    pub(super) fn headers(&self) -> Option<Vec<(String, Option<Vec<u8>>)>> {
        let (mut all, mut headers) = (Vec::new(), ptr::null_mut());
        let (mut name, mut value, mut length) = (ptr::null(), ptr::null(), 0);
        // SAFETY: the headers belong to the message, and are copied while it lives.
        unsafe {
            match c::rd_kafka_message_headers(self.message.as_ptr(), &mut headers) {
                NO_ERROR => {}
                RDKafkaRespErr::RD_KAFKA_RESP_ERR__NOENT => return Some(all),
                _ => return None,
            }
            while c::rd_kafka_header_get_all(headers, all.len(), &mut name, &mut value, &mut length)
                == NO_ERROR
            {
                all.push((lossy(name).into_owned(), copied(value, length)));
            }
        }
        Some(all)
    }
}
