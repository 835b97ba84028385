"""The metrics of both primitives, for Beam and for Prometheus."""

from collections.abc import Callable

from apache_beam.metrics.metric import Metrics
from apache_beam.options.pipeline_options import PipelineOptions

from wellhead import _native
from wellhead._beam import source_bundle
from wellhead._beam.runners import Options
from wellhead._log import warn_once

DUPLICATES = Metrics.counter("wellhead", "duplicates_dropped")

_COUNTERS = (
    "records",
    "polls",
    "duplicates_dropped",
    "late_outputs",
    "files_skipped",
    "files_read",
    "files_with_lost_lines",
    "bytes_lost",
    "lines_cut",
    "lines_with_invalid_bytes",
    "lines_without_timestamp",
    "bad_rows",
    "late_rows",
    "retries",
    "failed_acknowledgements",
)
# A gauge would show whichever split or input came last.
_DISTRIBUTIONS = ("seen_keys", "backlog_bytes", "watermark_lag_ms")
_UPDATES: dict[str, Callable[[int], None]] = {
    **{name: Metrics.counter("wellhead", name).inc for name in _COUNTERS},
    **{name: Metrics.distribution("wellhead", name).update for name in _DISTRIBUTIONS},
}


def report_turn(values: list[tuple[str, int]]) -> None:
    """Takes the metrics of a turn's outcome, which the engine has counted too."""
    for name, value in values:
        _UPDATES[name](value)


def report(values: list[tuple[str, int]]) -> None:
    """Takes what a source has counted within a turn."""
    report_turn(values)
    if bundle := source_bundle.current():
        for name, value in values:
            bundle.engine.count(name, value)


def address_in(options: PipelineOptions) -> str | None:
    """Where to serve Prometheus."""
    given = options.view_as(Options).wellhead_metrics
    if given is None:
        return None
    try:
        _native.check_metrics_address(str(given))
    except ValueError as error:
        raise ValueError(f"--wellhead_metrics: {error}") from None
    return str(given)


def serve(address: str, engine: _native.Engine, is_local: bool) -> None:
    # Prometheus sees no increase in the first value of a counter.
    for name in _COUNTERS:
        engine.count(name, 0)
    try:
        _native.serve_metrics(address)
    except ValueError as error:
        # A cluster may have several workers on one machine.
        if is_local:
            raise
        warn_once(("metrics", address), f"This worker {error}")


def note_partitions(backlogs: list[tuple[str, int, int, int]]) -> None:
    """Takes from Rust the topic, number, records left and bytes left of Kafka's partitions."""
    for topic, partition, records, size in backlogs:
        Metrics.gauge("wellhead", f"backlog_records.{topic}-{partition}").set(records)
        Metrics.gauge("wellhead", f"backlog_bytes.{topic}-{partition}").set(size)
