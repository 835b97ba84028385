"""Watch over file patterns."""

import os
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam import coders
from apache_beam.io.fileio import EmptyMatchTreatment
from apache_beam.io.filesystem import FileMetadata
from apache_beam.pvalue import PBegin, PCollection
from apache_beam.transforms.window import FixedWindows
from apache_beam.utils.timestamp import MAX_TIMESTAMP, Duration, Timestamp

from wellhead import _arguments, _native
from wellhead._beam.hints import coder_for
from wellhead._beam.schemas import with_schema_of_files
from wellhead._contracts.retry import RetryOn
from wellhead._exported import ExportedPollFn
from wellhead._files.selection import Pattern, Rules, Selection, encoded, selection_of, settle_of
from wellhead._files.storage import Storage
from wellhead._log import LOGGER
from wellhead._state.binding import StateBinding
from wellhead._state.state import State, check_state
from wellhead._time import (
    MAX_MICROS,
    RETRY_SECONDS,
    DurationLike,
    TimestampLike,
    duration_micros,
    timestamp_micros,
    watermark_micros,
)
from wellhead._watch.primitive import Polling, watch
from wellhead._watch.settings import (
    MAX_STATE_BYTES,
    Retention,
    WatchSettings,
    limits,
    retention_of,
)
from wellhead._watch.termination import AnyCondition, after_iterations, either_of, never, plan_of

_EMPTY_MATCH = (
    EmptyMatchTreatment.ALLOW,
    EmptyMatchTreatment.ALLOW_IF_WILDCARD,
    EmptyMatchTreatment.DISALLOW,
)


@dataclass(frozen=True, kw_only=True)
class MatchSettings:
    """Times are microseconds."""

    updates: bool
    cursor: bool
    empty: str
    selection: Selection
    settle: int | None
    marker: bytes | None


class _FilePoll(ExportedPollFn):
    _loader = _native.FILES


def start_and_stop(start_timestamp: object, stop_timestamp: object) -> tuple[int, int]:
    """In microseconds. By default the start is now."""
    start = timestamp_micros(
        Timestamp.now() if start_timestamp is None else start_timestamp, "start_timestamp"
    )
    stop = watermark_micros(stop_timestamp, "stop_timestamp")
    if stop < start:
        raise ValueError(
            f"stop_timestamp {Timestamp(micros=stop)} precedes start_timestamp "
            f"{Timestamp(micros=start)}"
        )
    return start, stop


class _PatternCoder(coders.Coder):
    def encode(self, value: Pattern | bytes) -> bytes:
        return value if isinstance(value, bytes) else encoded(value)

    def decode(self, pattern: bytes) -> str:
        return os.fsdecode(pattern)


class MatchAllContinuously(beam.PTransform[Any, Any]):
    """Watches each file pattern in a PCollection, and emits a `FileMetadata` for each new file.

    Each pattern has its own seen files and its own stop condition. The arguments are those of
    `MatchContinuously`.
    """

    def __init__(
        self,
        interval: DurationLike = 360.0,
        has_deduplication: bool = True,
        start_timestamp: TimestampLike | None = None,
        stop_timestamp: TimestampLike = MAX_TIMESTAMP,
        match_updated_files: bool = False,
        apply_windowing: bool = False,
        empty_match_treatment: str = EmptyMatchTreatment.ALLOW,
        timestamp_cursor: bool = False,
        *,
        termination: AnyCondition | None = None,
        settle: DurationLike | str | None = None,
        include: Rules = (),
        exclude: Rules = (),
        recursive: bool = False,
        skip_temporary: bool = False,
        allowed_lateness: DurationLike = 0,
        retention: Retention | None = None,
        max_outputs_per_round: int | None = None,
        max_state_bytes: int | None = MAX_STATE_BYTES,
        retry: DurationLike = RETRY_SECONDS,
        retry_on: RetryOn = None,
        state: State | None = None,
    ) -> None:
        super().__init__()
        self._state = check_state(state)
        interval_micros = duration_micros(interval, "interval", positive=True, must="be positive")
        dedup = _arguments.flag(has_deduplication, "has_deduplication")
        updates = _arguments.flag(match_updated_files, "match_updated_files")
        kept = retention_of(retention, timestamp_cursor)
        cursor = kept == "recent"
        empty = _arguments.choice(empty_match_treatment, "empty_match_treatment", _EMPTY_MATCH)
        self._windowed = _arguments.flag(apply_windowing, "apply_windowing")
        if kept != "all" and not dedup:
            given = "timestamp_cursor=True" if timestamp_cursor else f"retention={kept!r}"
            raise ValueError(f"{given} deduplicates, and so requires has_deduplication=True")
        if timestamp_cursor and not updates:
            LOGGER.warning("timestamp_cursor=True turns match_updated_files on.")

        start, stop = start_and_stop(start_timestamp, stop_timestamp)
        self._polls_at_all = stop > start
        condition = never() if termination is None else termination
        plan_of(condition, "termination")
        if start < stop < MAX_MICROS:
            condition = either_of(condition, after_iterations(-((start - stop) // interval_micros)))

        self._settings = WatchSettings(
            interval=interval_micros,
            termination=plan_of(condition, "termination"),
            # Only ticks need the default start, for which a clock that is set back would wait.
            start=None if dedup and start_timestamp is None else start,
            retention=kept if dedup else None,
            **limits(
                kept, allowed_lateness, max_outputs_per_round, max_state_bytes, retry, retry_on
            ),
        )
        complete = settle_of(settle)
        if complete["marker"] and cursor:
            raise ValueError(
                "The timestamp cursor would skip the files of a folder that gets its marker late. "
                "Use another retention, or a duration for settle."
            )
        self._match = MatchSettings(
            updates=dedup and (updates or cursor),
            cursor=cursor,
            empty=empty,
            selection=selection_of(include, exclude, recursive, skip_temporary, self._state),
            **complete,
        )

    def expand(self, input_or_inputs: Any) -> PCollection[FileMetadata]:
        if not isinstance(input_or_inputs, PCollection):
            raise TypeError("Apply MatchAllContinuously to a PCollection of file patterns")
        return self._watch(input_or_inputs, None)

    def _watch(self, patterns: PCollection[Any], only: bytes | None) -> PCollection[FileMetadata]:
        if not self._polls_at_all:
            patterns |= "DropAll" >> beam.Filter(lambda _: False)
        binding = (
            StateBinding(self._state, _native.files_id(only, self._match.updates))
            if self._state
            else None
        )
        storage = Storage(patterns.pipeline.options, needs_time=self._match.updates)
        polling = Polling(
            make_poll=_FilePoll(storage=storage, **vars(self._match)).load,
            input_coder=_PatternCoder(),
            output_coder=coder_for(FileMetadata),
            paired=False,
        )
        files = with_schema_of_files(
            watch(patterns, polling, self._settings, FileMetadata, binding)
        )
        if self._windowed:
            size: Any = Duration(micros=self._settings.interval)
            files |= beam.WindowInto(FixedWindows(size))
        return files


class MatchContinuously(beam.PTransform[Any, Any]):
    """Watches a file pattern, and emits a `FileMetadata` for each new file.

    A file's event time is the time of the poll that found it. A duration is seconds, a `timedelta`
    or a Beam `Duration`.

    Args:
        file_pattern: a pattern by Beam's rules, local or of any scheme that Beam knows.
        interval: the pause between two polls.
        has_deduplication: with `False`, every poll emits every match.
        start_timestamp: when to poll first. By default, when this transform is built.
        stop_timestamp: stop after `ceil((stop - start) / interval)` polls.
        match_updated_files: emit a file again when its modification time, size or ETag has changed.
        apply_windowing: put the files into fixed windows of `interval`.
        empty_match_treatment: whether a poll that matches nothing is an error.
        timestamp_cursor: remember only the newest files, and skip any that is older. A file's event
            time is then its modification time. It turns `match_updated_files` on.
        termination: a further condition on which to stop.
        settle: emit a file only once it has been still for this long, or, given a name such as
            `"_SUCCESS"`, once its folder has that file.
        include: patterns of which a file has to match one. Without a slash they match its name.
        exclude: patterns that leave out files and whole folders.
        recursive: match the last part of the pattern in subfolders too.
        skip_temporary: leave out hidden and temporary names, such as `.a`, `_a` and `a.tmp`.
        allowed_lateness: how much older than the newest a file may be under `timestamp_cursor`.
        retention: which keys are remembered: `"all"`, `"recent"` (the same as `timestamp_cursor`)
            or `"listed"` (those of the latest poll; another file of the same name is new).
        max_outputs_per_round: emit no more than this in each interval, oldest first. The rest are
            stored, and polling pauses until they are out.
        max_state_bytes: fail when what is kept for one input would be larger.
        retry: how long to retry polls that fail with a network error or `RetryAfter`.
        retry_on: further exceptions to retry: classes, or a function that takes the exception.
        state: where to keep the seen files between runs.
    """

    def __init__(
        self,
        file_pattern: Pattern,
        interval: DurationLike = 360.0,
        has_deduplication: bool = True,
        start_timestamp: TimestampLike | None = None,
        stop_timestamp: TimestampLike = MAX_TIMESTAMP,
        match_updated_files: bool = False,
        apply_windowing: bool = False,
        empty_match_treatment: str = EmptyMatchTreatment.ALLOW,
        timestamp_cursor: bool = False,
        *,
        termination: AnyCondition | None = None,
        settle: DurationLike | str | None = None,
        include: Rules = (),
        exclude: Rules = (),
        recursive: bool = False,
        skip_temporary: bool = False,
        allowed_lateness: DurationLike = 0,
        retention: Retention | None = None,
        max_outputs_per_round: int | None = None,
        max_state_bytes: int | None = MAX_STATE_BYTES,
        retry: DurationLike = RETRY_SECONDS,
        retry_on: RetryOn = None,
        state: State | None = None,
    ) -> None:
        super().__init__()
        self._pattern = encoded(file_pattern)
        self._match = MatchAllContinuously(
            interval,
            has_deduplication,
            start_timestamp,
            stop_timestamp,
            match_updated_files,
            apply_windowing,
            empty_match_treatment,
            timestamp_cursor,
            termination=termination,
            settle=settle,
            include=include,
            exclude=exclude,
            recursive=recursive,
            skip_temporary=skip_temporary,
            allowed_lateness=allowed_lateness,
            retention=retention,
            max_outputs_per_round=max_outputs_per_round,
            max_state_bytes=max_state_bytes,
            retry=retry,
            retry_on=retry_on,
            state=state,
        )

    def expand(self, input_or_inputs: Any) -> PCollection[FileMetadata]:
        if not isinstance(input_or_inputs, PBegin):
            raise TypeError(
                "Apply MatchContinuously to a pipeline. For a PCollection of patterns, use "
                "MatchAllContinuously."
            )
        patterns = input_or_inputs | "Pattern" >> beam.Create([self._pattern])
        return self._match._watch(patterns, self._pattern)
