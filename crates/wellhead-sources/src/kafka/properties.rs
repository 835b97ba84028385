//! Translates the Java client's properties to librdkafka's.
//!
//! Only those that are named here or in [`super::security`] pass, because librdkafka ignores those of
//! its own that do not apply. No message shows the value of a property that may be secret.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use wellhead_core::{Error, Result};

use super::{Start, misconfigured, security};

const SAME: &[&str] = &[
    "allow.auto.create.topics",
    "bootstrap.servers",
    "broker.address.family",
    "check.crcs",
    "client.dns.lookup",
    "client.id",
    "client.rack",
    "connections.max.idle.ms",
    "enable.metrics.push",
    "fetch.max.bytes",
    "fetch.min.bytes",
    "fetch.wait.max.ms",
    "group.id",
    "isolation.level",
    "max.partition.fetch.bytes",
    "metadata.recovery.strategy",
    "queued.max.messages.kbytes",
    "queued.min.messages",
    "receive.message.max.bytes",
    "reconnect.backoff.max.ms",
    "reconnect.backoff.ms",
    "retry.backoff.max.ms",
    "retry.backoff.ms",
    "socket.connection.setup.timeout.ms",
    "socket.keepalive.enable",
];

const RENAMED: &[(&str, &str)] = &[
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("metadata.max.age.ms", "topic.metadata.refresh.interval.ms"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("request.timeout.ms", "socket.timeout.ms"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
];

const DEFAULTS: &[(&str, &str)] = &[
    ("client.id", "wellhead"),
    // librdkafka assigns nothing without a group. This one is never joined or written to.
    ("group.id", "wellhead-no-group"),
    // As in Java.
    ("isolation.level", "read_uncommitted"),
    ("check.crcs", "true"),
    ("reconnect.backoff.max.ms", "1000"),
    ("enable.metrics.push", "false"),
    // All partitions share one queue, which a single fetch from each broker can overrun.
    ("queued.max.messages.kbytes", "16384"),
    ("queued.min.messages", "50000"),
    ("fetch.max.bytes", "4194304"),
    ("fetch.queue.backoff.ms", "5"),
    // Other requests to a broker wait behind its fetch.
    ("fetch.wait.max.ms", "100"),
    // The reader keeps the offsets, and decides what follows when one is gone.
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("enable.partition.eof", "true"),
    ("max.poll.interval.ms", "86400000"),
];

const OF_GROUPS: &[&str] = &[
    "group.instance.id",
    "group.protocol",
    "group.remote.assignor",
    "heartbeat.interval.ms",
    "max.poll.interval.ms",
    "partition.assignment.strategy",
    "session.timeout.ms",
];

/// The value of `auto.offset.reset`.
#[derive(Clone, Copy)]
pub(super) enum Reset {
    Unset,
    Never,
    To(Start),
}

pub(super) struct Properties {
    pub(super) native: ClientConfig,
    pub(super) group: Option<String>,
    pub(super) commit: bool,
    pub(super) reset: Reset,
    /// How long the brokers may give no answer.
    pub(super) timeout: Duration,
    /// How long one look at the partitions may take. Closing a reader waits for it.
    pub(super) survey_timeout: Duration,
    pub(super) max_records: usize,
}

/// The properties that have not been translated yet.
pub(super) struct Given<'a>(BTreeMap<&'a str, &'a str>);

impl<'a> Given<'a> {
    pub(super) fn take(&mut self, name: &str) -> Option<&'a str> {
        self.0.remove(name)
    }

    /// Moves `name`, if it is given, to `native` as `theirs`.
    pub(super) fn pass(
        &mut self,
        name: &str,
        native: &mut ClientConfig,
        theirs: &str,
    ) -> Result<()> {
        self.take(name)
            .map_or(Ok(()), |value| set(native, name, theirs, value))
    }

    /// Which of `allowed` the value is, in any case.
    pub(super) fn choice(
        &mut self,
        name: &str,
        allowed: &[&'static str],
    ) -> Result<Option<&'static str>> {
        let choose = |value: &str| {
            let chosen = allowed
                .iter()
                .find(|one| one.eq_ignore_ascii_case(value.trim()));
            chosen.copied().ok_or_else(|| {
                refusal(
                    name,
                    format_args!("must be one of {allowed:?}, not {value:?}"),
                )
            })
        };
        self.take(name).map(choose).transpose()
    }

    fn refuse_the_rest(&self) -> Result<()> {
        // A key or password that was pasted over several lines of a file is read as names.
        let is_plain = |byte: u8| byte.is_ascii_lowercase() || b"._".contains(&byte);
        let is_name = |name: &&&str| {
            matches!(**name, "acks" | "debug" | "retries")
                || (name.contains(['.', '_']) && name.bytes().all(is_plain))
        };
        let named = self.0.keys().filter(is_name);
        let mut faults: Vec<_> = named
            .map(|name| format!("the Kafka property {name} cannot apply: {}", why_not(name)))
            .collect();
        if let others @ 1.. = self.0.len() - faults.len() {
            faults.push(format!(
                "{others} other name(s) are no Kafka properties, and are not shown in case they are part of a secret. \
                 In a file, each line of a long value ends with a backslash"
            ));
        }
        match faults.is_empty() {
            true => Ok(()),
            false => Err(misconfigured(faults.join("; "))),
        }
    }

    fn positive<T: FromStr + Default + PartialOrd>(&mut self, name: &str) -> Result<Option<T>> {
        let parse = |value: &str| {
            let number = value
                .trim()
                .parse()
                .ok()
                .filter(|number| *number > T::default());
            number.ok_or_else(|| {
                refusal(
                    name,
                    format_args!("must be a number above 0, not {value:?}"),
                )
            })
        };
        self.take(name).map(parse).transpose()
    }
}

pub(super) fn refusal(name: &str, why: impl std::fmt::Display) -> Error {
    misconfigured(format_args!("the Kafka property {name} {why}"))
}

/// Sets `theirs`, and blames a wrong value on `name`.
pub(super) fn set(native: &mut ClientConfig, name: &str, theirs: &str, value: &str) -> Result<()> {
    if native.get(theirs).is_some_and(|earlier| earlier != value) {
        return Err(refusal(
            name,
            format_args!("conflicts with another that also sets {theirs}"),
        ));
    }
    match ClientConfig::new()
        .set(theirs, value)
        .create_native_config()
    {
        Ok(_) => {
            native.set(theirs, value);
            Ok(())
        }
        // Only numbers, flags and choices can be wrong, so this shows no secret.
        Err(KafkaError::ClientConfig(_, why, ..)) => {
            Err(refusal(name, format_args!("is wrong: {why}")))
        }
        Err(_) => Err(refusal(name, "must not hold a NUL")),
    }
}

fn why_not(name: &str) -> &'static str {
    match name {
        _ if OF_GROUPS.contains(&name) => "partitions are assigned, and no group is joined",
        "auto.commit.interval.ms" => "offsets are committed when their records are safe",
        "key.deserializer" | "value.deserializer" => "deserializers are arguments of ReadFromKafka",
        _ => security::why_not(name).unwrap_or("Wellhead's consumer has no such setting"),
    }
}

impl Properties {
    pub(super) fn parse(given: &BTreeMap<String, String>) -> Result<Self> {
        let mut given = Given(
            given
                .iter()
                .map(|(name, value)| (name.as_str(), value.as_str()))
                .collect(),
        );
        let mut native = ClientConfig::new();
        for (name, theirs) in SAME
            .iter()
            .map(|name| (name, name))
            .chain(RENAMED.iter().map(|(a, b)| (a, b)))
        {
            match given.take(name).map(str::trim) {
                // Java's word for the system's default.
                Some("-1") if name.ends_with("buffer.bytes") || name.ends_with("idle.ms") => {}
                // librdkafka takes no more, and a retry follows either way.
                Some(value)
                    if *name == "request.timeout.ms"
                        && value.parse().is_ok_and(|millis: u32| millis > 300_000) =>
                {
                    set(&mut native, name, theirs, "300000")?
                }
                Some(value) => set(&mut native, name, theirs, value)?,
                None => {}
            }
        }
        security::translate(&mut given, &mut native)?;
        let group = native.get("group.id").map(str::to_owned);
        let commit = given.choice("enable.auto.commit", &["true", "false"])? == Some("true");
        let reset = match given.choice("auto.offset.reset", &["earliest", "latest", "none"])? {
            None => Reset::Unset,
            Some("earliest") => Reset::To(Start::Earliest),
            Some("latest") => Reset::To(Start::Latest),
            Some(_) => Reset::Never,
        };
        given.choice("exclude.internal.topics", &["true"])?;
        let millis = given
            .positive::<u32>("default.api.timeout.ms")?
            .unwrap_or(15_000)
            .min(3_600_000);
        let max_records = given.positive("max.poll.records")?.unwrap_or(usize::MAX);

        given.refuse_the_rest()?;
        if native.get("bootstrap.servers").is_none_or(str::is_empty) {
            return Err(refusal(
                "bootstrap.servers",
                "is needed: a broker's host:port",
            ));
        }
        if group.as_deref() == Some("") {
            return Err(refusal("group.id", "must not be empty"));
        }
        for (name, value) in DEFAULTS {
            if native.get(name).is_none() {
                native.set(*name, *value);
            }
        }
        let wait = native
            .get("fetch.wait.max.ms")
            .and_then(|millis| millis.parse().ok());
        let wait = wait.filter(|millis| *millis <= 1000).map(Duration::from_millis).ok_or_else(|| {
            refusal("fetch.max.wait.ms", "must be at most 1000, because the requests that move the watermark wait behind each fetch")
        })?;
        // It is a producer's limit, but librdkafka refuses a smaller `fetch.max.bytes`.
        let fetched = native
            .get("fetch.max.bytes")
            .and_then(|bytes| bytes.parse().ok());
        native.set(
            "message.max.bytes",
            fetched.unwrap_or(0).clamp(1000, 1_000_000).to_string(),
        );
        // This is how long librdkafka keeps a commit for a group that has no coordinator.
        native.set("session.timeout.ms", millis.to_string());
        native.set_log_level(RDKafkaLogLevel::Warning);
        let timeout = Duration::from_millis(millis.into());
        Ok(Self {
            native,
            group,
            commit,
            reset,
            timeout,
            survey_timeout: timeout / 3 + 5 * wait,
            max_records,
        })
    }

    /// Where `auto.offset.reset` has a partition start that has no offset yet.
    pub(super) fn first_start(&self) -> Option<Start> {
        match self.reset {
            Reset::Unset => Some(Start::Latest),
            Reset::Never => None,
            Reset::To(start) => Some(start),
        }
    }
}
