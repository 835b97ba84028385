//! The properties that only a consumer has.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use wellhead_core::Result;

use super::super::oauth::TokenFn;
use super::super::{Start, misconfigured, now};
use super::unused::Role;
use super::{Connection, Given, Number, refusal};

pub(super) const PASSED: &str = "check.crcs coordinator.query.interval.ms fetch.error.backoff.ms \
    fetch.min.bytes fetch.queue.backoff.ms group.id isolation.level queued.max.messages.kbytes \
    queued.min.messages";

#[rustfmt::skip]
pub(super) const NUMBERS: &[Number] = &[
    ("fetch.max.bytes", "fetch.max.bytes", 1000..=2_147_483_135),
    // The requests that move the watermark wait behind each fetch.
    ("fetch.max.wait.ms", "fetch.wait.max.ms", 0..=1000),
    ("fetch.wait.max.ms", "fetch.wait.max.ms", 0..=1000),
    ("fetch.message.max.bytes", "max.partition.fetch.bytes", 1..=1_000_000_000),
    ("max.partition.fetch.bytes", "max.partition.fetch.bytes", 1..=1_000_000_000),
    ("request.timeout.ms", "socket.timeout.ms", 10..=300_000),
];

/// Those that are taken one by one.
pub(super) const OTHERS: &str = "auto.commit.interval.ms auto.offset.reset default.api.timeout.ms \
    enable.auto.commit exclude.internal.topics max.poll.records";

const DEFAULTS: &[(&str, &str)] = &[
    // librdkafka assigns nothing without a group. This one is never joined or written to.
    ("group.id", "wellhead-no-group"),
    // As in Java.
    ("isolation.level", "read_uncommitted"),
    ("check.crcs", "true"),
    // All partitions share one queue, which a single fetch from each broker can overrun.
    ("queued.max.messages.kbytes", "16384"),
    ("fetch.max.bytes", "4194304"),
    // The next fetch waits until the queue is nearly empty. While one thread fills it and another
    // drains it, they contend for its lock and the allocator's, which doubles the CPU time.
    ("queued.min.messages", "3000"),
    ("fetch.queue.backoff.ms", "2"),
    // Other requests to a broker wait behind its fetch.
    ("fetch.wait.max.ms", "100"),
    // The reader keeps the offsets, and decides what follows when one is gone.
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("enable.partition.eof", "true"),
    ("max.poll.interval.ms", "86400000"),
];

/// The value of `auto.offset.reset`.
#[derive(Clone, Copy)]
pub(in crate::kafka) enum Reset {
    Unset,
    Never,
    To(Start),
}

pub(in crate::kafka) struct Properties {
    pub(in crate::kafka) connection: Connection,
    pub(in crate::kafka) group: Option<String>,
    pub(in crate::kafka) commit: bool,
    /// How often offsets that have not moved are committed again.
    pub(in crate::kafka) recommit_interval: Duration,
    pub(in crate::kafka) reset: Reset,
    /// How long the brokers may give no answer.
    pub(in crate::kafka) timeout: Duration,
    /// How long one look at the partitions may take. Closing a reader waits for it.
    pub(in crate::kafka) survey_timeout: Duration,
    pub(in crate::kafka) max_records: usize,
}

fn reset(given: &mut Given<'_>) -> Result<Reset> {
    let name = "auto.offset.reset";
    let value = given.left.get(name).map(|value| value.trim());
    if let Some(text) = value.and_then(|value| value.strip_prefix("by_duration:")) {
        given.take(name);
        let span = text.parse::<Span>().ok();
        let age = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
        let age = age.and_then(|age| Duration::try_from(age).ok());
        let age = age.ok_or_else(|| refusal(name, "needs a duration such as by_duration:PT1H"))?;
        return Ok(Reset::To(Start::Time(now() - age)));
    }
    let choices = [
        "earliest",
        "latest",
        "none",
        "smallest",
        "beginning",
        "largest",
        "end",
        "error",
    ];
    Ok(match given.choice(name, &choices)? {
        None => Reset::Unset,
        Some("earliest" | "smallest" | "beginning") => Reset::To(Start::Earliest),
        Some("latest" | "largest" | "end") => Reset::To(Start::Latest),
        Some(_) => Reset::Never,
    })
}

impl Properties {
    /// `commit` is whether the caller has asked for commits.
    pub(in crate::kafka) fn parse(
        properties: &BTreeMap<String, String>,
        tokens: Option<&TokenFn>,
        commit: bool,
    ) -> Result<Self> {
        let mut given = Given::new(properties);
        // Beside this, the name has librdkafka's meaning.
        let name = "request.timeout.ms";
        if given.left.contains_key("socket.timeout.ms") && given.take(name).is_some() {
            given.ignore(name, "socket.timeout.ms counts instead");
        }
        for name in ["fetch.max.wait.ms", "fetch.wait.max.ms"] {
            let millis = given.left.get(name).and_then(|it| it.trim().parse().ok());
            if millis.is_some_and(|millis: u64| millis > 1000) {
                given.ignore(name, "beyond 1000, as the watermark waits for each fetch");
            }
        }
        given.pass_all(PASSED)?;
        given.pass_numbers(NUMBERS)?;
        let group = given.native.get("group.id").map(str::to_owned);
        if group.as_deref() == Some("") {
            return Err(refusal("group.id", "must not be empty"));
        }
        let auto_commit = given.flag("enable.auto.commit")?;
        let commit = commit || auto_commit == Some(true);
        let name = "auto.commit.interval.ms";
        let interval = given.at_least::<u32>(name, 0)?;
        if interval.is_some() && !commit {
            given.ignore(name, "no offsets are committed");
        }
        let reset = reset(&mut given)?;
        given.choice("exclude.internal.topics", &["true"])?;
        let millis = given.at_least::<u32>("default.api.timeout.ms", 1)?;
        let millis = millis.unwrap_or(15_000).min(3_600_000);
        let max_records = given.at_least("max.poll.records", 1)?;
        given.set_defaults(DEFAULTS);
        // It is a producer's limit, but librdkafka refuses a smaller `fetch.max.bytes`.
        let fetched = given.number("fetch.max.bytes").unwrap_or(0);
        let native = &mut given.native;
        native.set(
            "message.max.bytes",
            fetched.clamp(1000, 1_000_000).to_string(),
        );
        // This is how long librdkafka keeps a commit for a group that has no coordinator.
        native.set("session.timeout.ms", millis.to_string());

        let mut connection = Connection::of(given, Role::Consumer, tokens)?;
        if commit && group.is_none() {
            return Err(misconfigured(
                "committing Kafka's offsets needs the property group.id",
            ));
        }
        if let (Some(group), None, false) = (&group, auto_commit, commit) {
            connection.warnings.push(format!(
                "No offsets are committed to the Kafka group {group:?}. To commit them once their \
                 records are safe, pass commit_offset_in_finalize=True or set enable.auto.commit=true. \
                 To only start at the group's offsets, set enable.auto.commit=false."
            ));
        }
        let timeout = Duration::from_millis(millis.into());
        Ok(Self {
            survey_timeout: timeout / 3 + 5 * connection.millis("fetch.wait.max.ms"),
            connection,
            group,
            commit,
            recommit_interval: Duration::from_millis(interval.unwrap_or(30_000).max(100).into()),
            reset,
            timeout,
            max_records: max_records.unwrap_or(usize::MAX),
        })
    }

    /// Where `auto.offset.reset` has a partition start that has no offset yet.
    pub(in crate::kafka) fn first_start(&self) -> Option<Start> {
        match self.reset {
            Reset::Unset => Some(Start::Latest),
            Reset::Never => None,
            Reset::To(start) => Some(start),
        }
    }
}
