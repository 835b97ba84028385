//! `wellhead kafka`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use clap::Args;
use serde_json::{Map, Value, json};
use wellhead::Timestamp;
use wellhead::kafka::{
    KafkaRecord, KafkaSource, MOST_JOINED, RecordTime, Start, Topics, read_properties,
};

use crate::arguments::{ReadArguments, StateArguments, duration};
use crate::records::{Joined, Reading};
use crate::{Failure, job};

const EXAMPLES: &str = "\
Examples:
  Print each value, from the oldest, until Ctrl-C:
    wellhead kafka orders --brokers 127.0.0.1:19092
  From cron, pass on the records that no earlier run has:
    wellhead kafka orders --brokers 127.0.0.1:19092 --state jobs.db --once --exec ./ship.sh
  Log in as a Java client would, and show all of each record:
    wellhead kafka --pattern 'orders-.*' --config client.properties --start latest --json";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct KafkaArguments {
    /// The topics to read
    #[arg(value_name = "TOPIC", required_unless_present = "pattern")]
    topics: Vec<String>,
    /// Read the topics whose whole name matches this regular expression
    #[arg(long, value_name = "REGEX", conflicts_with = "topics")]
    pattern: Option<String>,
    #[command(flatten)]
    client: ClientArguments,
    /// Start at this group's offsets, and commit to it what has been printed
    #[arg(short, long)]
    group: Option<String>,
    /// Where a partition with no stored offset starts: earliest (the default), latest,
    /// milliseconds since 1970, or a time such as 2026-01-31T12:00:00Z
    #[arg(long, value_name = "WHERE", value_parser = start)]
    start: Option<Start>,
    /// The pause after all has been read: seconds, or such as 500ms
    #[arg(long, default_value = "100ms", value_name = "TIME", value_parser = duration)]
    interval: Duration,
    #[command(flatten)]
    kept: StateArguments,
    #[command(flatten)]
    read: ReadArguments,
    /// Print each record's key and a tab before its value
    #[arg(long, help_heading = "Output")]
    keys: bool,
    /// End each record with NUL
    #[arg(short = '0', long, help_heading = "Output")]
    null: bool,
    /// Print a line of JSON for each record, with its place, time, key and headers
    #[arg(long, conflicts_with_all = ["keys", "null"], help_heading = "Output")]
    json: bool,
}

/// How to reach the cluster.
#[derive(Debug, Args)]
pub(crate) struct ClientArguments {
    /// One or more brokers, with commas between them
    #[arg(
        short,
        long,
        value_name = "HOST:PORT",
        visible_alias = "bootstrap-server"
    )]
    brokers: Option<String>,
    /// A Java properties file for the consumer. Put passwords here
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Set one property of the consumer
    #[arg(short = 'X', long, value_name = "NAME=VALUE")]
    property: Vec<String>,
}

impl ClientArguments {
    pub(crate) fn properties(&self) -> Result<BTreeMap<String, String>, Failure> {
        let from_file = self.config.as_deref().map(read_properties).transpose();
        let mut properties = from_file.map_err(job::usage)?.unwrap_or_default();
        for property in &self.property {
            // It is split here, because clap's message would show a password.
            let (name, value) = property
                .split_once('=')
                .ok_or_else(|| Failure::Usage("-X takes NAME=VALUE".into()))?;
            properties.insert(name.into(), value.into());
        }
        properties.extend(
            self.brokers
                .clone()
                .map(|it| ("bootstrap.servers".into(), it)),
        );
        if !properties.contains_key("bootstrap.servers") {
            return Err(Failure::Usage(
                "give --brokers HOST:PORT, or bootstrap.servers in --config".into(),
            ));
        }
        Ok(properties)
    }
}

fn start(text: &str) -> Result<Start, &'static str> {
    let since_1970 = match (text, text.parse()) {
        ("earliest", _) => return Ok(Start::Earliest),
        ("latest", _) => return Ok(Start::Latest),
        (_, Ok(millis)) => Some(Duration::from_millis(millis)),
        _ => humantime::parse_rfc3339(text)
            .ok()
            .and_then(|time| time.duration_since(UNIX_EPOCH).ok()),
    };
    let time = since_1970.map(|since| Start::Time(Timestamp::from_micros(0) + since));
    time.ok_or("give earliest, latest, milliseconds since 1970, or a UTC time such as 2026-01-31T12:00:00Z")
}

fn source_of(arguments: &KafkaArguments) -> Result<KafkaSource, Failure> {
    let named = Topics::Named(arguments.topics.clone());
    let mut source = KafkaSource::new(arguments.pattern.clone().map_or(named, Topics::Matching));
    source.properties = arguments.client.properties()?;
    let properties = &mut source.properties;
    properties.extend(arguments.group.clone().map(|it| ("group.id".into(), it)));
    let by_default = (!properties.contains_key("auto.offset.reset")).then_some(Start::Earliest);
    let is_off = properties
        .get("enable.auto.commit")
        .is_some_and(|value| value.trim().eq_ignore_ascii_case("false"));
    source.commit = properties.contains_key("group.id") && !is_off;
    source.start = arguments.start.or(by_default);
    source.is_start_explicit = arguments.start.is_some();
    (source.follow, source.headers) = (!arguments.read.once, arguments.json);
    let joins = Joined::is_possible(&arguments.read) && !(arguments.json || arguments.keys);
    source.joins_values_with = joins.then_some(if arguments.null { 0 } else { b'\n' });
    Ok(source)
}

/// Bytes that are not UTF-8 are shown as well as can be, and exactly in `<name>_hex`.
fn put_bytes(fields: &mut Map<String, Value>, name: &str, bytes: Option<&[u8]>) {
    fields.insert(name.into(), json!(bytes.map(String::from_utf8_lossy)));
    if let Some(bytes) = bytes.filter(|bytes| str::from_utf8(bytes).is_err()) {
        fields.insert(format!("{name}_hex"), crate::hex(bytes).into());
    }
}

fn as_json(record: &KafkaRecord) -> Value {
    let header = |(name, value): &(String, Option<Vec<u8>>)| {
        let mut fields = Map::from_iter([("key".into(), name.as_str().into())]);
        put_bytes(&mut fields, "value", value.as_deref());
        Value::Object(fields)
    };
    let time = match record.time {
        RecordTime::Missing => None,
        RecordTime::Create(millis) | RecordTime::LogAppend(millis) => Some(millis as f64 / 1e3),
    };
    let mut fields = Map::from_iter([
        ("topic".into(), json!(*record.topic)),
        ("partition".into(), record.partition.into()),
        ("offset".into(), record.offset.into()),
        ("time".into(), time.into()),
        (
            "headers".into(),
            record.headers.iter().map(header).collect(),
        ),
    ]);
    put_bytes(&mut fields, "key", record.key.as_deref());
    put_bytes(&mut fields, "value", record.value.as_deref());
    fields.into()
}

fn write(output: &mut Vec<u8>, record: &KafkaRecord, arguments: &KafkaArguments) -> io::Result<()> {
    if arguments.json {
        return writeln!(output, "{}", as_json(record));
    }
    if arguments.keys {
        output.write_all(record.key.as_deref().unwrap_or_default())?;
        output.write_all(b"\t")?;
    }
    output.write_all(record.value.as_deref().unwrap_or_default())?;
    output.write_all(if arguments.null { b"\0" } else { b"\n" })
}

pub(crate) fn run(arguments: &KafkaArguments) -> Result<u8, Failure> {
    let (source, (driver, ending)) = (
        source_of(arguments)?,
        job::driver("kafka", &arguments.kept)?,
    );
    let mut reading = Reading {
        driver: &driver,
        ending: &ending,
        arguments: &arguments.read,
        interval: arguments.interval,
        resumes: arguments.kept.state.is_some() || source.commit,
        ends_with_nul: arguments.null,
        joined: Joined::default(),
    };
    if source.joins_values_with.is_some() {
        reading.joined.most = usize::from(MOST_JOINED) - 1;
    }
    reading.run(source, |output, record| {
        reading.joined.count(record.value.joined.into());
        write(output, &record.value, arguments)
    })?;
    Ok(ending.exit_code().unwrap_or(0))
}
