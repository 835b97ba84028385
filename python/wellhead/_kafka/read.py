"""Reads Kafka, with no Java."""

import dataclasses
import datetime
import re
from collections.abc import Callable, Iterable
from typing import Any, Literal, Self

import apache_beam as beam
from apache_beam.pvalue import PBegin, PCollection
from apache_beam.utils.timestamp import Timestamp

from wellhead import _arguments, _native
from wellhead._contracts.retry import RetryOn
from wellhead._exported import ExportedSource
from wellhead._kafka import client, records
from wellhead._log import LOGGER
from wellhead._read.transforms import ReadAllFromUnboundedSources
from wellhead._rows import arrow
from wellhead._rows.formats import FormatLike
from wellhead._rows.reading import GoodAndBad, ReadsRows, Rows
from wellhead._state.state import State
from wellhead._time import RETRY_SECONDS, DurationLike, duration_micros, timestamp_micros

_MOST_SPLITS = 1024


class KafkaTopics(ExportedSource):
    _loader = getattr(_native, "KAFKA", None)  # type: ignore[assignment]
    # A job that starts from a savepoint has its own functions and classes, too.
    _secret = ("properties", "functions", "rows", "as_arrow")

    def split(self, desired_num_splits: int, options: object = None) -> list[Self]:
        return [self.with_settings({"split": own}) for own in self.load().split(desired_num_splits)]


def _topics(topics: object, pattern: object) -> list[str]:
    if isinstance(topics, str | bytes) or not isinstance(topics, Iterable | None):
        raise TypeError(f"topics must be a list of names, such as ['orders'], not {topics!r}")
    names = list(topics or [])
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"Each of topics must be a str: {names!r}")
    if names and pattern is not None:
        raise ValueError("Give topics or a topic_pattern, and not both")
    return names


def _start_micros(start_read_time: object) -> int | None:
    if start_read_time is None:
        return None
    if isinstance(start_read_time, datetime.datetime | Timestamp):
        return timestamp_micros(start_read_time, "start_read_time")
    millis = _arguments.count(start_read_time, "start_read_time, in milliseconds,", least=0)
    return min(millis * 1000, _arguments.LARGEST_COUNT)


class ReadFromKafka(ReadsRows):
    """Reads Kafka topics, and emits `(key, value)` for each record, a `KafkaRecord`, or a row.

    It takes the arguments of `apache_beam.io.kafka.ReadFromKafka`, but for those that need Java.
    A duration is seconds, a `timedelta` or a Beam `Duration`.

    Args:
        consumer_config: properties by the names of the Java client or of librdkafka, or the path
            of a file of them. `bootstrap.servers` is needed.
        topics: the names of the topics.
        key_deserializer: the Java name of Kafka's own for bytes, strings, integers or longs, or a
            function of the bytes. A null key stays `None`.
        value_deserializer: likewise.
        start_read_time: start at this time: milliseconds since 1970, a `datetime` or a `Timestamp`.
        max_num_records: stop after this many records.
        max_read_time: stop after this long.
        commit_offset_in_finalize: commit offsets to `group.id` once their records are safe.
        timestamp_policy: `"ProcessingTime"`, `"CreateTime"` or `"LogAppendTime"`.
        consumer_polling_timeout: how long to wait for records that are known to be there, before
            pausing for `poll_interval`.
        with_metadata: emit `KafkaRecord`s.
        redistribute: follow the read with a `Reshuffle`.
        redistribute_num_keys: the number of its buckets.
        dynamic_read_poll_interval_seconds: the pause between looks for new partitions, which are
            always made and which the watermark waits for. By default 1 s, or 5 s for a pattern.
        topic_pattern: a regular expression for whole topic names, instead of `topics`.
        start: `"earliest"` or `"latest"`, whatever offsets the group has. By default a first run
            starts at those, and else as `auto.offset.reset` says.
        follow: with `False` the read ends once it has caught up, and its output is bounded.
        max_out_of_orderness: how much older a record may be than the newest in its partition.
        idle_timeout: a partition that has gained nothing for this long follows the clock.
        splits: how many readers share the partitions. By default one for each, up to 20, but one
            in all with `state` or `max_num_records`.
        oauth_cb: gives tokens for OAUTHBEARER, as in confluent-kafka.
        format: `"text"`, `"csv"` or `"jsonl"`, or their settings. Each value then gives a row, or
            with `with_metadata` a `(KafkaRecord, row)`.
        schema: as for `ReadFiles`. The fields of CSV are the schema's, in order.
        batches: `True` for lists of records or rows, or `"arrow"` for `pyarrow.RecordBatch`es.

    The rest are as for `ReadFromUnboundedSource`.
    """

    byte_array_deserializer = f"{client.JAVA_PACKAGE}.ByteArrayDeserializer"
    processing_time_policy = "ProcessingTime"
    create_time_policy = "CreateTime"
    log_append_time = "LogAppendTime"

    def __init__(
        self,
        consumer_config: client.Config,
        topics: Iterable[str] | None = None,
        key_deserializer: str | Callable[[bytes], Any] = byte_array_deserializer,
        value_deserializer: str | Callable[[bytes], Any] = byte_array_deserializer,
        start_read_time: int | datetime.datetime | Timestamp | None = None,
        max_num_records: int | None = None,
        max_read_time: DurationLike | None = None,
        commit_offset_in_finalize: bool = False,
        timestamp_policy: str = processing_time_policy,
        consumer_polling_timeout: DurationLike | None = 2,
        with_metadata: bool = False,
        expansion_service: None = None,
        redistribute: bool = False,
        redistribute_num_keys: int = 0,
        allow_duplicates: bool = False,
        dynamic_read_poll_interval_seconds: DurationLike | None = None,
        consumer_factory_fn_class: None = None,
        consumer_factory_fn_params: None = None,
        *,
        topic_pattern: str | re.Pattern[str] | None = None,
        start: Literal["earliest", "latest"] | None = None,
        follow: bool = True,
        max_out_of_orderness: DurationLike = 0,
        idle_timeout: DurationLike | None = None,
        splits: int | None = None,
        poll_interval: DurationLike = 1.0,
        max_records_per_bundle: int = 1_000_000,
        max_read_time_seconds: DurationLike = 0.5,
        batches: bool | Literal["arrow"] = False,
        retry: DurationLike = RETRY_SECONDS,
        retry_on: RetryOn = None,
        state: State | None = None,
        oauth_cb: client.OAuthCallback | None = None,
        format: FormatLike | None = None,
        schema: Any = None,
    ) -> None:
        super().__init__()
        client.check_build()
        client.refuse(
            "Wellhead reads Kafka with no Java. Leave it out.",
            expansion_service=expansion_service,
            consumer_factory_fn_class=consumer_factory_fn_class,
            consumer_factory_fn_params=consumer_factory_fn_params,
        )
        client.refuse("Python's Reshuffle takes no such hint.", allow_duplicates=allow_duplicates)
        self._redistribute = _arguments.flag(redistribute or False, "redistribute")
        self._buckets = _arguments.count(redistribute_num_keys or 0, "redistribute_num_keys", 0)
        if not redistribute:
            client.refuse("it needs redistribute=True.", redistribute_num_keys=self._buckets)
        if start is not None:
            _arguments.choice(start, "start", ("earliest", "latest"))
            client.refuse("start is given too.", start_read_time=start_read_time is not None)
        policies = (self.processing_time_policy, self.create_time_policy, self.log_append_time)
        if (policy := timestamp_policy) not in policies:
            raise ValueError(
                f"timestamp_policy should be one of [{', '.join(policies)}], not {policy!r}"
            )
        out_of_orderness = duration_micros(max_out_of_orderness, "max_out_of_orderness")
        if policy == self.processing_time_policy:
            client.refuse(
                "it needs a timestamp_policy of CreateTime or LogAppendTime.",
                max_out_of_orderness=out_of_orderness,
                idle_timeout=idle_timeout is not None,
            )
        if splits is not None and _arguments.count(splits, "splits") > _MOST_SPLITS:
            raise ValueError(f"splits must be at most {_MOST_SPLITS}, not {splits!r}")
        # With state, their number must not follow that of the partitions.
        alone = state is not None or max_num_records is not None

        properties, tokens = client.settings(consumer_config, "consumer_config", oauth_cb)
        rows = Rows.of_messages(format, schema)
        if rows:
            client.refuse(
                "a value has no lines to skip.", skip_lines=rows.decoding.get("skip_lines")
            )
        self._rows = rows and rows.changed(header=False)
        self._with_metadata = _arguments.flag(with_metadata, "with_metadata")
        self._as_arrow = arrow.is_chosen(batches)
        if self._rows and self._as_arrow:
            self._rows = self._rows.in_batches(is_nested=self._with_metadata)
        deserializers = []
        for part, given in (("key", key_deserializer), ("value", value_deserializer)):
            deserializers.append(client.conversion(given, part, "deserializer", properties))
            if self._as_arrow and callable(given):
                raise ValueError(
                    f'With batches="arrow", {part}_deserializer cannot be a function. Pass a '
                    "format, or convert the column in a Map."
                )
            if with_metadata and given != self.byte_array_deserializer:
                raise ValueError(f"{part}_deserializer cannot apply: with_metadata gives bytes.")
            if rows and given != self.byte_array_deserializer:
                raise ValueError(
                    f"{part}_deserializer cannot apply: format gives a row of each value. For the "
                    "key too, pass with_metadata=True."
                )

        def span(value: object, name: str, default: int | None = None) -> int | None:
            value = default if value is None else value
            return (
                None if value is None else duration_micros(value, name, positive=True, endless=True)
            )

        name = "dynamic_read_poll_interval_seconds"
        discovery = span(dynamic_read_poll_interval_seconds, name)
        if discovery and discovery > 10_000_000 and policy != self.processing_time_policy:
            LOGGER.warning(
                "The watermark waits for each look for new partitions, so %s holds windows back "
                "for up to %g s. Leave it out to look every few seconds.",
                name,
                discovery / 1e6,
            )
        self._ends = not _arguments.flag(follow, "follow")
        self._source = KafkaTopics(
            properties=properties,
            topics=_topics(topics, topic_pattern),
            pattern=_arguments.text_or_pattern(topic_pattern, "topic_pattern"),
            start=start,
            start_time=_start_micros(start_read_time),
            follow=not self._ends,
            commit=_arguments.flag(commit_offset_in_finalize, "commit_offset_in_finalize"),
            policy=policy,
            out_of_orderness=out_of_orderness,
            idle_timeout=span(idle_timeout, "idle_timeout", default=2),
            discovery_interval=discovery,
            fetch_patience=span(consumer_polling_timeout, "consumer_polling_timeout", default=2),
            splits=int(splits) if splits else 1 if alone else None,
            with_metadata=self._with_metadata,
            rows=self._rows and self._rows.settings(),
            as_arrow=self._as_arrow,
            deserializers=["ByteArray" if callable(one) else one for one in deserializers],
            functions=(tokens, *(one if callable(one) else None for one in deserializers)),
            latest=None,
            split=None,
        )
        for warning in _native.kafka_warnings(self._source.__getstate__()):
            LOGGER.warning("%s", warning)
        self._read_all = ReadAllFromUnboundedSources(
            poll_interval,
            max_records_per_bundle,
            max_read_time_seconds,
            output_coder=records.element_coder(deserializers, with_metadata),
            max_num_records=max_num_records,
            max_read_time=max_read_time,
            batches=bool(batches),
            retry=retry,
            retry_on=retry_on,
            state=state,
        )._with_times("of_reading" if policy == self.processing_time_policy else "in_records")

    def expand(self, input_or_inputs: Any) -> Any:
        if not isinstance(input_or_inputs, PBegin):
            raise TypeError("Apply ReadFromKafka to a pipeline")
        source = self._source.with_settings({"latest": self._latest()})
        start, rows = input_or_inputs | beam.Impulse(), self._rows
        if rows is None and self._as_arrow:
            chunks = self._read_all._chunks(start, source, self._ends)
            return self._redistributed(arrow.expand_batches(chunks))
        if rows is None:
            return self._redistributed(self._read_all._read(start, source, self._ends))
        source = source.with_settings({"rows": rows.settings()})
        hint = rows.hint()
        if self._with_metadata:
            # A tombstone's row is `None`.
            hint = beam.typehints.Tuple[records.KafkaRecord, beam.typehints.Optional[hint]]
        chunks = self._read_all._chunks(start, source, self._ends)
        if self._with_metadata and self._as_arrow:
            # The schema is then that of one column.
            rows = dataclasses.replace(rows, shape=None)
        read = rows.expand(chunks, hint, self._read_all._batches)
        if isinstance(read, GoodAndBad):
            return read._replace(good=self._redistributed(read.good))
        return self._redistributed(read)

    def _redistributed(self, records: PCollection[Any]) -> PCollection[Any]:
        if self._redistribute:
            records |= "Redistribute" >> beam.Reshuffle(self._buckets or None)
        return records

    def _latest(self) -> bytes | None:
        """Fixed here, because Flink splits the source again if it fails before a checkpoint."""
        try:
            return _native.kafka_ends(self._source.__getstate__())
        except (ValueError, ConnectionError) as error:
            # The workers may reach what this machine cannot, and will fail if they do not.
            LOGGER.warning('A worker will find the "latest" offsets, because from here: %s', error)
            return None
