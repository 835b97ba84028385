"""The Beam metrics of both primitives."""

import time

from apache_beam.metrics.metric import Metrics

from wellhead import _native
from wellhead._time import MIN_MICROS

RECORDS = Metrics.counter("wellhead", "records")
POLLS = Metrics.counter("wellhead", "polls")
DUPLICATES = Metrics.counter("wellhead", "duplicates_dropped")
LATE = Metrics.counter("wellhead", "late_outputs")
SKIPPED = Metrics.counter("wellhead", "files_skipped")
CUT = Metrics.counter("wellhead", "lines_cut")
REPLACED = Metrics.counter("wellhead", "lines_with_invalid_bytes")
UNTIMED = Metrics.counter("wellhead", "lines_without_timestamp")
LOST_FILES = Metrics.counter("wellhead", "files_with_lost_lines")
LOST_BYTES = Metrics.counter("wellhead", "bytes_lost")
RETRIES = Metrics.counter("wellhead", "retries")
FAILED_ACKS = Metrics.counter("wellhead", "failed_acknowledgements")
# Distributions, because a gauge would show whichever split or input came last.
SEEN_KEYS = Metrics.distribution("wellhead", "seen_keys")
BACKLOG = Metrics.distribution("wellhead", "backlog_bytes")
_LAG = Metrics.distribution("wellhead", "watermark_lag_ms")


def note_partitions(backlogs: list[tuple[str, int, int, int]]) -> None:
    """Takes from Rust the topic, number, records left and bytes left of Kafka's partitions."""
    for topic, partition, records, size in backlogs:
        Metrics.gauge("wellhead", f"backlog_records.{topic}-{partition}").set(records)
        Metrics.gauge("wellhead", f"backlog_bytes.{topic}-{partition}").set(size)


def note_watermark(resume: _native.Resume | None) -> None:
    if resume is not None and resume.watermark > MIN_MICROS:
        _LAG.update(max(0, time.time_ns() // 1000 - resume.watermark) // 1000)
