//! Kafka's settings and records.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyString};
use wellhead::Timestamp;
use wellhead::kafka::{
    KafkaReader, KafkaRecord, KafkaSource, RecordTime, Start, TimePolicy, Topics,
};
use wellhead_python::boundary::raise;
use wellhead_python::source::SourceBinding;

use super::kafka_columns;
use super::rows::{Message, Messages, RowSettings};
use super::tuples::{NamedTuple, uncollected, untracked};
use crate::batches::of_reads;

/// How long the program that submits a job tries to reach the brokers.
const SUBMITTER_PATIENCE: Duration = Duration::from_secs(3);
const MODULE: &str = "wellhead._kafka.records";

/// The settings of a `_kafka.KafkaTopics`. Times are microseconds.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Settings {
    properties: BTreeMap<String, String>,
    topics: Vec<String>,
    pattern: Option<String>,
    start: Option<String>,
    start_time: Option<i64>,
    follow: bool,
    commit: bool,
    policy: String,
    out_of_orderness: u64,
    idle_timeout: u64,
    discovery_interval: Option<u64>,
    fetch_patience: u64,
    splits: Option<NonZero<u16>>,
    with_metadata: bool,
    deserializers: [String; 2],
    /// The source of tokens, and what stands in for each of `deserializers`.
    #[pyo3(default)]
    functions: Option<[Option<Py<PyAny>>; 3]>,
    #[pyo3(default)]
    rows: Option<RowSettings>,
    #[pyo3(default)]
    as_arrow: bool,
    latest: Option<Vec<u8>>,
    split: Option<Vec<u8>>,
}

/// What one of Java's deserializers does, or a function of the user's.
pub(super) enum Deserializer {
    Bytes,
    Text,
    /// Big-endian, in this many bytes.
    Number(usize),
    Function(Py<PyAny>),
}

/// What a message calls the key or the value of `record`.
fn place(what: &str, record: &KafkaRecord) -> String {
    format!(
        "the {what} at offset {} in partition {} of the Kafka topic {:?}",
        record.offset, record.partition, record.topic
    )
}

/// A record's own timestamp, and the number and the name of its kind in Java's `TimestampType`.
pub(super) fn own_time(record: &KafkaRecord) -> (i64, i32, &'static str) {
    match record.time {
        RecordTime::Missing => (-1, -1, "NoTimestampType"),
        RecordTime::Create(millis) => (millis, 0, "CreateTime"),
        RecordTime::LogAppend(millis) => (millis, 1, "LogAppendTime"),
    }
}

impl Deserializer {
    fn named(name: &str) -> Self {
        match name {
            "String" => Self::Text,
            "Integer" => Self::Number(4),
            "Long" => Self::Number(8),
            _ => Self::Bytes,
        }
    }

    /// `bytes` are `what` of `record`: its key or its value.
    pub(super) fn number(
        bytes: &[u8],
        width: usize,
        what: &str,
        record: &KafkaRecord,
    ) -> PyResult<i64> {
        let Some(first) = bytes.first().filter(|_| bytes.len() == width) else {
            return Err(PyValueError::new_err(format!(
                "{} has {} bytes, but {what}_deserializer takes {width}",
                place(what, record),
                bytes.len()
            )));
        };
        let sign = i64::from(first.cast_signed() >> 7);
        Ok((bytes.iter()).fold(sign, |number, byte| number << 8 | i64::from(*byte)))
    }

    fn apply<'py>(
        &self,
        py: Python<'py>,
        bytes: Option<&[u8]>,
        what: &str,
        record: &KafkaRecord,
    ) -> PyResult<Bound<'py, PyAny>> {
        match (self, bytes) {
            (_, None) => Ok(py.None().into_bound(py)),
            (Self::Bytes, Some(bytes)) => Ok(PyBytes::new(py, bytes).into_any()),
            (Self::Text, Some(bytes)) => String::from_utf8_lossy(bytes).into_bound_py_any(py),
            (&Self::Number(width), Some(bytes)) => {
                Self::number(bytes, width, what, record)?.into_bound_py_any(py)
            }
            (Self::Function(function), Some(bytes)) => {
                function.bind(py).call1((bytes,)).or_else(|error| {
                    error.add_note(
                        py,
                        format!(
                            "{what}_deserializer raised this for {}",
                            place(what, record)
                        ),
                    )?;
                    Err(error)
                })
            }
        }
    }
}

pub(crate) struct Kafka {
    source: KafkaSource,
    /// Of keys, and of values.
    deserializers: [Deserializer; 2],
    /// Makes a row of each value, in place of its deserializer.
    rows: Option<Messages>,
    as_arrow: bool,
}

impl SourceBinding for Kafka {
    type Source = KafkaSource;

    fn load(settings: &Bound<'_, PyAny>) -> PyResult<Self> {
        let settings: Settings = settings.extract()?;
        let mut source = KafkaSource::new(
            settings
                .pattern
                .map_or(Topics::Named(settings.topics), Topics::Matching),
        );
        source.properties = settings.properties;
        source.start = match (settings.start_time, settings.start.as_deref()) {
            (Some(micros), _) => Some(Start::Time(Timestamp::from_micros(micros))),
            (None, Some("earliest")) => Some(Start::Earliest),
            (None, Some(_)) => Some(Start::Latest),
            (None, None) => None,
        };
        source.from_group = source.start.is_none();
        source.is_start_explicit = source.start.is_some();
        (source.follow, source.commit, source.headers) =
            (settings.follow, settings.commit, settings.with_metadata);
        source.time = match settings.policy.as_str() {
            "CreateTime" => TimePolicy::Create,
            "LogAppendTime" => TimePolicy::LogAppend,
            _ => TimePolicy::Processing,
        };
        source.out_of_orderness = Duration::from_micros(settings.out_of_orderness);
        source.idle_timeout = Duration::from_micros(settings.idle_timeout);
        source.discovery_interval = settings.discovery_interval.map(Duration::from_micros);
        source.fetch_patience = Duration::from_micros(settings.fetch_patience);
        (source.splits, source.latest, source.split) =
            (settings.splits, settings.latest, settings.split);
        let [tokens, keys, values] = settings.functions.unwrap_or_default();
        (source.tokens, source.is_quiet) = (tokens.map(crate::kafka::tokens), true);
        let [key_name, value_name] = &settings.deserializers;
        let deserializers = [(keys, key_name), (values, value_name)].map(|(function, name)| {
            function.map_or_else(|| Deserializer::named(name), Deserializer::Function)
        });
        Ok(Self {
            source,
            deserializers,
            rows: settings.rows.map(Messages::new).transpose()?,
            as_arrow: settings.as_arrow,
        })
    }

    fn source(&self) -> &KafkaSource {
        &self.source
    }

    fn settings_of<'py>(py: Python<'py>, split: &KafkaSource) -> PyResult<Bound<'py, PyAny>> {
        (&split.split).into_bound_py_any(py)
    }

    fn convert<'py>(
        &self,
        py: Python<'py>,
        records: Vec<KafkaRecord>,
    ) -> PyResult<Bound<'py, PyList>> {
        if self.as_arrow {
            let batch = match self.source.headers {
                true => kafka_columns::with_metadata(&Vec::from_iter(&records), None),
                false => kafka_columns::pairs(&records, &self.deserializers),
            };
            return PyList::new(py, of_reads::records_of(py, batch?)?);
        } else if self.source.headers {
            return with_metadata(py, &records);
        }
        let [keys, values] = &self.deserializers;
        let pairs = |keep: fn(Bound<'py, PyAny>) -> Bound<'py, PyAny>| {
            let pairs = PyList::empty(py);
            for record in &records {
                let key = keys.apply(py, record.key.as_deref(), "key", record)?;
                let value = values.apply(py, record.value.as_deref(), "value", record)?;
                pairs.append(keep((key, value).into_bound_py_any(py)?))?;
            }
            Ok(pairs)
        };
        match &self.deserializers {
            [Deserializer::Function(_), _] | [_, Deserializer::Function(_)] => pairs(|pair| pair),
            _ => uncollected(py, || pairs(untracked)),
        }
    }

    fn convert_some<'py>(
        &self,
        py: Python<'py>,
        records: Vec<KafkaRecord>,
        times: &mut Vec<[u8; 8]>,
    ) -> PyResult<Bound<'py, PyList>> {
        let Some(rows) = &self.rows else {
            return self.convert(py, records);
        };
        let has_metadata = self.source.headers;
        let messages = Vec::from_iter(records.iter().map(|record| Value(record, has_metadata)));
        if self.as_arrow {
            return rows.convert_to_batches(py, &messages, times, |batch, places| {
                let own = || Vec::from_iter(places.iter().map(|&place| &records[place]));
                match has_metadata {
                    true => kafka_columns::with_metadata(&own(), Some(batch)),
                    false => Ok(batch),
                }
            });
        }
        let beside = (has_metadata.then(|| with_metadata(py, &records))).transpose()?;
        rows.convert(py, &messages, times, beside)
    }

    fn report(&self, py: Python<'_>, reader: &KafkaReader) -> PyResult<()> {
        let each = reader.backlogs().map(|left| {
            (
                left.topic.to_string(),
                left.partition,
                left.records,
                left.bytes,
            )
        });
        py.import("wellhead._beam.metrics")?
            .call_method1("note_partitions", (each.collect::<Vec<_>>(),))
            .map(drop)
    }
}

/// A record, and whether it may lack a value.
struct Value<'a>(&'a KafkaRecord, bool);

impl Message for Value<'_> {
    fn bytes(&self) -> Option<&[u8]> {
        self.0.value.as_deref()
    }

    fn flaw(&self) -> Option<&'static str> {
        let why = "it is a tombstone, with no value. with_metadata=True gives those a row of None";
        (self.0.value.is_none() && !self.1).then_some(why)
    }

    fn place(&self) -> (String, Option<i64>, String) {
        let KafkaRecord {
            topic,
            partition,
            offset,
            ..
        } = self.0;
        let words = place("value", self.0);
        (format!("{topic}-{partition}"), Some(*offset), words)
    }
}

fn with_metadata<'py>(py: Python<'py>, records: &[KafkaRecord]) -> PyResult<Bound<'py, PyList>> {
    let (module, rows) = (py.import(MODULE)?, PyList::empty(py));
    let row = NamedTuple::new(module.getattr("KafkaRecord")?)?;
    let header = NamedTuple::new(module.getattr("KafkaHeader")?)?;
    let mut last_topic: Option<(&Arc<str>, Bound<'py, PyString>)> = None;
    let mut last_kind: Option<(i32, Bound<'py, PyString>)> = None;
    for record in records {
        let topic = match &last_topic {
            Some((last, name)) if **last == record.topic => name,
            _ => {
                &last_topic
                    .insert((&record.topic, PyString::new(py, &record.topic)))
                    .1
            }
        };
        let (millis, kind, name) = own_time(record);
        last_kind.take_if(|last| last.0 != kind);
        let (_, name) = last_kind.get_or_insert_with(|| (kind, PyString::new(py, name)));
        let headers = record.headers.iter().map(|(key, value)| {
            header.of([key.into_bound_py_any(py)?, value.into_bound_py_any(py)?])
        });
        let headers = headers.collect::<PyResult<Vec<_>>>()?;
        rows.append(row.of([
            topic.clone().into_any(),
            record.partition.into_bound_py_any(py)?,
            record.offset.into_bound_py_any(py)?,
            millis.into_bound_py_any(py)?,
            record.key.as_deref().into_bound_py_any(py)?,
            record.value.as_deref().into_bound_py_any(py)?,
            headers.into_bound_py_any(py)?,
            kind.into_bound_py_any(py)?,
            name.clone().into_any(),
        ])?)?;
    }
    Ok(rows)
}

/// What the setting `latest` takes, if these settings may start at the latest offsets.
#[pyfunction]
pub(crate) fn kafka_ends(settings: &Bound<'_, PyAny>) -> PyResult<Option<Vec<u8>>> {
    let source = Kafka::load(settings)?.source;
    settings
        .py()
        .detach(|| source.ends(SUBMITTER_PATIENCE))
        .map_err(raise)
}

/// Checks the settings, and gives the warnings about them.
#[pyfunction]
pub(crate) fn kafka_warnings(settings: &Bound<'_, PyAny>) -> PyResult<Vec<String>> {
    Kafka::load(settings)?.source.warnings().map_err(raise)
}
