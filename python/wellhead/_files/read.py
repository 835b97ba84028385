"""Reads the rows of each file that arrives."""

import os
from typing import Any, Literal, Self

import apache_beam as beam
from apache_beam.pvalue import PBegin

from wellhead import _arguments, _native
from wellhead._beam.runners import Runner, flink_number, runner_of
from wellhead._exported import ExportedSource
from wellhead._files.selection import Pattern, Rules, encoded, selection_of, settle_of
from wellhead._files.storage import azure_settings, s3_settings
from wellhead._read.transforms import ReadAllFromUnboundedSources
from wellhead._rows import arrow
from wellhead._rows.formats import FormatLike
from wellhead._rows.reading import MAX_ROW_BYTES, ReadsRows, Rows
from wellhead._state.state import State, check_state
from wellhead._time import RETRY_SECONDS, DurationLike, duration_micros

_MOST_SPLITS = 1024
# Flink deals splits out by their hashes, so with few of them a subtask may get none.
_SPLITS_ON_A_CLUSTER = 16
# The longest pause between two turns, in microseconds. The source paces its own listings.
_TURN_PAUSE = 1_000_000


class ListedFiles(ExportedSource):
    _loader = _native.READ_FILES
    # A job that starts from a savepoint has its own settings and classes.
    _secret = ("how", "rows")

    def split(self, desired_num_splits: int, options: object = None) -> list[Self]:
        return [self.with_settings({"split": own}) for own in self.load().split(desired_num_splits)]


class ReadFiles(ReadsRows):
    """Watches a file pattern, and emits the rows of each new file.

    A duration is seconds, a `timedelta` or a Beam `Duration`.

    Args:
        file_pattern: a pattern by Beam's rules or a folder: local, or on S3, GCS or Azure.
        format: `"text"`, `"csv"`, `"jsonl"`, `"parquet"` or `"avro"`, or settings such as
            `Csv(delimiter=";")`. By default each file's suffix tells it.
        schema: a `NamedTuple` class, which the rows are then of, or a `pyarrow.Schema`. Without a
            class, rows are dicts, and lines of text are `str`.
        event_time: the field that holds a row's event time. By default it is that of the listing.
        max_out_of_orderness: how much older a row may be than the newest of an earlier listing.
        idle_timeout: after this long without a file, the watermark follows the clock.
        interval: the time between listings. By default 1 s, or 10 s in a bucket, and more where a
            listing is slow.
        follow: with `False` the read ends after the files that are there.
        with_path: emit `(path, row)`.
        after_read: `"delete"`, or a folder to move each file to, once its rows are committed.
        match_updated_files: whether a file that has changed is read again, from its start.
        retention: which files are remembered: those that are still `"listed"`, or `"all"`.
        max_row_bytes: a larger row is bad.
        splits: how many readers share the files. By default one, and at least 16 on Flink.
        batches: `True` for lists of rows, or `"arrow"` for `pyarrow.RecordBatch`es.

    `settle`, `include`, `exclude`, `recursive` and `skip_temporary` are as for `MatchContinuously`,
    and the rest as for `ReadFromUnboundedSource`.
    """

    _rows: Rows

    def __init__(
        self,
        file_pattern: Pattern,
        *,
        format: FormatLike | None = None,
        schema: Any = None,
        event_time: str | None = None,
        max_out_of_orderness: DurationLike = 0,
        idle_timeout: DurationLike | None = None,
        interval: DurationLike | None = None,
        follow: bool = True,
        with_path: bool = False,
        after_read: Literal["delete"] | Pattern | None = None,
        settle: DurationLike | str | None = None,
        include: Rules = (),
        exclude: Rules = (),
        recursive: bool = False,
        skip_temporary: bool = True,
        match_updated_files: bool = True,
        retention: Literal["listed", "all"] = "listed",
        max_row_bytes: int = MAX_ROW_BYTES,
        splits: int | None = None,
        max_records_per_bundle: int = 1_000_000,
        max_read_time_seconds: DurationLike = 0.5,
        max_num_records: int | None = None,
        max_read_time: DurationLike | None = None,
        batches: bool | Literal["arrow"] = False,
        retry: DurationLike = RETRY_SECONDS,
        state: State | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(event_time, str | None):
            raise TypeError(f"event_time must be the name of a field, not {event_time!r}")
        out_of_orderness = duration_micros(max_out_of_orderness, "max_out_of_orderness")
        if event_time is None and (out_of_orderness or idle_timeout is not None):
            raise ValueError("max_out_of_orderness and idle_timeout need a field as event_time")
        if splits is not None and _arguments.count(splits, "splits") > _MOST_SPLITS:
            raise ValueError(f"splits must be at most {_MOST_SPLITS}, not {splits!r}")
        # With state, their number must not follow the runner's.
        is_alone = state is not None or max_num_records is not None
        self._splits = int(splits) if splits else 1 if is_alone else None
        self._pattern = encoded(file_pattern)
        limit = _arguments.count(max_row_bytes, "max_row_bytes")
        self._rows = Rows.of(format, schema, with_path, event_time=event_time, max_row_bytes=limit)
        as_arrow = arrow.is_chosen(batches)
        if as_arrow:
            self._rows = self._rows.in_batches(_native.format_of(self._pattern))
        pause = None if interval is None else duration_micros(interval, "interval", positive=True)
        self._ends = not _arguments.flag(follow, "follow")
        self._how: dict[str, Any] = {
            "selection": selection_of(
                include, exclude, recursive, skip_temporary, check_state(state)
            ),
            **settle_of(settle),
            "follow": not self._ends,
            "interval": pause,
            "match_updated_files": _arguments.flag(match_updated_files, "match_updated_files"),
            "forgets_unlisted": _arguments.choice(retention, "retention", ("listed", "all"))
            != "all",
            "out_of_orderness": out_of_orderness,
            "idle_timeout": (
                None if idle_timeout is None else duration_micros(idle_timeout, "idle_timeout")
            ),
            "after_read": _after_read(after_read),
            "as_arrow": as_arrow,
            **dict.fromkeys(("schedule", "s3", "azure")),
        }
        self._source(splits=1).validate()
        self._read_all = ReadAllFromUnboundedSources(
            min(pause or _TURN_PAUSE, _TURN_PAUSE) / 1e6,
            max_records_per_bundle,
            max_read_time_seconds,
            max_num_records=max_num_records,
            max_read_time=max_read_time,
            batches=bool(batches),
            retry=retry,
            state=state,
        )._with_times("of_reading" if event_time is None else "in_records")

    def _source(self, splits: int, **storage: object) -> ListedFiles:
        how, rows = self._how | storage, self._rows.settings()
        return ListedFiles(pattern=self._pattern, splits=splits, split=None, how=how, rows=rows)

    def expand(self, input_or_inputs: Any) -> Any:
        if not isinstance(input_or_inputs, PBegin):
            raise TypeError("Apply ReadFiles to a pipeline")
        pipeline, storage = input_or_inputs.pipeline, {}
        if self._pattern.startswith(b"s3://"):
            storage = {"s3": s3_settings(pipeline.options)}
        source = self._source(
            self._splits or _splits_for(pipeline), azure=azure_settings(pipeline.options), **storage
        )
        removes = self._how["after_read"] is not None
        chunks = self._read_all._chunks(
            input_or_inputs | beam.Impulse(), source, self._ends, removes
        )
        hint = self._rows.hint(_native.format_of(self._pattern))
        return self._rows.expand(chunks, hint, self._read_all._batches)


def _after_read(given: object) -> bytes | None:
    if isinstance(given, os.PathLike):
        # A path is a folder, whatever its name.
        return os.fsencode(os.path.join(os.curdir, given))
    if not isinstance(given, str | None):
        raise TypeError(f'after_read must be "delete" or a folder, not {given!r}')
    return None if given is None else os.fsencode(given)


def _splits_for(pipeline: beam.Pipeline) -> int:
    parallelism = flink_number(pipeline.options, "parallelism")
    is_cluster = runner_of(pipeline.runner, pipeline.options) in (Runner.FLINK, Runner.DATAFLOW)
    if is_cluster or parallelism > 1:
        return min(max(_SPLITS_ON_A_CLUSTER, 2 * parallelism), _MOST_SPLITS)
    return 1
