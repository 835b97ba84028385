"""Watch over file patterns."""

import functools
import os
from typing import Any, TypeAlias

import apache_beam as beam
from apache_beam import coders
from apache_beam.io.fileio import EmptyMatchTreatment
from apache_beam.io.filesystem import BeamIOError, FileMetadata
from apache_beam.io.filesystems import FileSystems
from apache_beam.pvalue import PBegin, PCollection
from apache_beam.transforms.window import FixedWindows
from apache_beam.utils.timestamp import MAX_TIMESTAMP, Duration, Timestamp

from wellhead import _arguments, _native
from wellhead._hints import coder_for
from wellhead._keeper import Keeper
from wellhead._log import LOGGER
from wellhead._state import State, check_state
from wellhead._termination import AnyCondition, after_iterations, either_of, never, plan_of
from wellhead._time import (
    MAX_MICROS,
    RETRY_SECONDS,
    DurationLike,
    TimestampLike,
    duration_micros,
    timestamp_micros,
    watermark_micros,
)
from wellhead._watch_dofn import Polling, watch
from wellhead._watch_settings import (
    MAX_STATE_BYTES,
    Retention,
    WatchSettings,
    limits,
    retention_of,
)

Pattern: TypeAlias = str | os.PathLike[str]

_EMPTY_MATCH = (
    EmptyMatchTreatment.ALLOW,
    EmptyMatchTreatment.ALLOW_IF_WILDCARD,
    EmptyMatchTreatment.DISALLOW,
)


def _encoded(pattern: object) -> bytes:
    """Bytes carry a path that is not UTF-8, which Beam's coder for `str` would refuse."""
    if not isinstance(pattern, str | os.PathLike):
        raise TypeError(f"file_pattern must be a str or a path, not {pattern!r}")
    encoded = os.fsencode(pattern)
    _native.check_pattern(encoded)
    return encoded


def _match_remote(pattern: str) -> list[FileMetadata]:
    try:
        return list(FileSystems.match([pattern])[0].metadata_list)
    except BeamIOError as error:
        # Beam wraps every cause, once or twice, which would hide the ones worth a retry.
        cause: object = error
        while isinstance(cause, BeamIOError) and cause.exception_details:
            cause = next(iter(cause.exception_details.values()))
        if isinstance(cause, ConnectionError | TimeoutError):
            raise cause from None
        raise


def _list_remote(needs_time: bool, encoded: bytes) -> list[tuple[bytes, int, FileMetadata]] | None:
    pattern = os.fsdecode(encoded)
    if FileSystems.get_scheme(pattern) is None:
        return None
    listing = []
    for file in _match_remote(pattern):
        modified = file.last_updated_in_seconds or 0
        if needs_time and not modified:
            raise BeamIOError(
                f"match_updated_files needs modification times, but {file.path} has none"
            )
        listing.append((os.fsencode(file.path), round(modified * 1_000_000), file))
    return listing


def _file_poll(updates: bool, cursor: bool, empty: str) -> _native.FilePoll:
    return _native.FilePoll(functools.partial(_list_remote, updates), updates, cursor, empty)


class _PatternCoder(coders.Coder):
    def encode(self, value: Pattern | bytes) -> bytes:
        return value if isinstance(value, bytes) else _encoded(value)

    def decode(self, encoded: bytes) -> str:
        return os.fsdecode(encoded)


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
        allowed_lateness: DurationLike = 0,
        retention: Retention | None = None,
        max_outputs_per_round: int | None = None,
        max_state_bytes: int | None = MAX_STATE_BYTES,
        retry: DurationLike = RETRY_SECONDS,
        state: State | None = None,
    ) -> None:
        super().__init__()
        self._state = check_state(state)
        interval_micros = duration_micros(interval, "interval", positive=True)
        dedup = _arguments.flag(has_deduplication, "has_deduplication")
        updates = _arguments.flag(match_updated_files, "match_updated_files")
        kept = retention_of(retention, timestamp_cursor)
        cursor = kept == "recent"
        empty = _arguments.choice(empty_match_treatment, "empty_match_treatment", _EMPTY_MATCH)
        self._windowed = _arguments.flag(apply_windowing, "apply_windowing")
        if kept != "all" and not dedup:
            raise ValueError("timestamp_cursor and retention need has_deduplication=True")
        if timestamp_cursor and not updates:
            LOGGER.warning("timestamp_cursor=True turns match_updated_files on.")

        start = timestamp_micros(
            Timestamp.now() if start_timestamp is None else start_timestamp, "start_timestamp"
        )
        stop = watermark_micros(stop_timestamp, "stop_timestamp")
        if stop < start:
            raise ValueError(
                f"stop_timestamp ({Timestamp(micros=stop)}) must not precede start_timestamp "
                f"({Timestamp(micros=start)})"
            )
        self._polls_at_all = stop > start
        condition = never() if termination is None else termination
        plan_of(condition, "termination")
        if start < stop < MAX_MICROS:
            condition = either_of(condition, after_iterations(-((start - stop) // interval_micros)))

        self._settings = WatchSettings(
            interval=interval_micros,
            termination=plan_of(condition, "termination"),
            start=start,
            retention=kept if dedup else None,
            **limits(kept, allowed_lateness, max_outputs_per_round, max_state_bytes, retry),
        )
        self._by_time = dedup and (updates or cursor)
        self._polling = Polling(
            make_poll=functools.partial(_file_poll, self._by_time, cursor, empty),
            input_coder=_PatternCoder(),
            output_coder=coder_for(FileMetadata),
            paired=False,
        )

    def expand(self, input_or_inputs: Any) -> PCollection[FileMetadata]:
        if not isinstance(input_or_inputs, PCollection):
            raise TypeError("Apply MatchAllContinuously to a PCollection of file patterns")
        return self._watch(input_or_inputs, None)

    def _watch(self, patterns: PCollection[Any], only: bytes | None) -> PCollection[FileMetadata]:
        if not self._polls_at_all:
            patterns |= "DropAll" >> beam.Filter(lambda _: False)
        keeper = Keeper(self._state, _native.files_id(only, self._by_time)) if self._state else None
        files = watch(patterns, self._polling, self._settings, FileMetadata, keeper)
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
        match_updated_files: emit a file again when its modification time has changed.
        apply_windowing: put the files into fixed windows of `interval`.
        empty_match_treatment: whether a poll that matches nothing is an error.
        timestamp_cursor: remember only the newest files, and skip any that is older. A file's event
            time is then its modification time. It turns `match_updated_files` on.
        termination: a further condition on which to stop.
        allowed_lateness: how much older than the newest a file may be under `timestamp_cursor`.
        retention: which keys are remembered: `"all"`, `"recent"` (the same as `timestamp_cursor`)
            or `"listed"` (those of the latest poll).
        max_outputs_per_round: emit no more than this in each interval, oldest first. The rest are
            stored, and polling pauses until they are out.
        max_state_bytes: fail when what is kept for one input would be larger.
        retry: how long to retry polls that raise `ConnectionError` or `TimeoutError`.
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
        allowed_lateness: DurationLike = 0,
        retention: Retention | None = None,
        max_outputs_per_round: int | None = None,
        max_state_bytes: int | None = MAX_STATE_BYTES,
        retry: DurationLike = RETRY_SECONDS,
        state: State | None = None,
    ) -> None:
        super().__init__()
        self._pattern = _encoded(file_pattern)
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
            allowed_lateness=allowed_lateness,
            retention=retention,
            max_outputs_per_round=max_outputs_per_round,
            max_state_bytes=max_state_bytes,
            retry=retry,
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
