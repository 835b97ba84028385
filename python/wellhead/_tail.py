"""Follows log files."""

import re
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import apache_beam as beam
from apache_beam import coders
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.pvalue import PBegin, PCollection
from apache_beam.utils.timestamp import Timestamp

from wellhead import _arguments, _metrics, _native
from wellhead._log import warn_throttled
from wellhead._read import ReadAllFromUnboundedSources
from wellhead._selection import Pattern, Rules, Selection, encoded, selection_of
from wellhead._source import NativeReader, UnboundedSource
from wellhead._state import State, check_state
from wellhead._time import RETRY_SECONDS, DurationLike, duration_micros


class Line(NamedTuple):
    """A line of a file, or several that belong together.

    Attributes:
        path: where the file was when the line was read.
        offset: the place of its first byte in the file, after unpacking.
        text: a `str` without the line ending, or `bytes` with `encoding=None`.
    """

    path: str
    offset: int
    text: Any


@dataclass(frozen=True, kw_only=True)
class TailSettings:
    """Times are microseconds."""

    pattern: bytes
    selection: Selection
    from_end: bool
    follow: bool
    encoding: str | None
    strict: bool
    max_line_bytes: int
    multiline_start: str | None
    multiline_timeout: int
    timestamp_format: str | None
    timestamp_pattern: str | None
    timezone: str
    out_of_orderness: int
    idle_timeout: int | None


_FLAWS = (
    (_metrics.CUT, "is longer than max_line_bytes, and was cut"),
    (_metrics.REPLACED, "is not valid in the file's encoding. The bad bytes were replaced"),
    (_metrics.UNTIMED, "has no timestamp that can be parsed, and got that of the line before"),
)


class _Reader(NativeReader):
    def __init__(self, reader: _native.TailReader) -> None:
        self._reader = reader

    def read_chunk(self, records: int, micros: int) -> tuple[list[Any], list[int], bool, bool]:
        chunk, flaws = self._reader.read(records, micros)
        for (counter, what), found in zip(_FLAWS, flaws, strict=True):
            if found is not None:
                count, line = found
                counter.inc(count)
                warn_throttled(what, f"The line at byte {line.offset} of {line.path!r} {what}.")
        return chunk

    def get_watermark(self) -> Timestamp:
        return Timestamp(micros=self._reader.watermark())

    def get_split_backlog_bytes(self) -> int | None:
        return self._reader.backlog()

    def get_checkpoint_mark(self) -> Any:
        return self._reader.mark()

    def close(self) -> None:
        self._reader.close()


@dataclass(frozen=True)
class TailedFiles(UnboundedSource):
    settings: TailSettings

    def create_reader(self, options: PipelineOptions | None, checkpoint_mark: Any) -> _Reader:
        return _Reader(_native.Tail(self.settings).open(checkpoint_mark, Line))

    def get_checkpoint_mark_coder(self) -> coders.Coder:
        return coders.BytesCoder()

    def state_id(self) -> str | None:
        return _native.Tail(self.settings).state_id()


def _text(value: object, name: str) -> str | None:
    if isinstance(value, re.Pattern) and isinstance(value.pattern, str):
        flags = {re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}
        return "".join(f"(?{f})" for flag, f in flags.items() if value.flags & flag) + value.pattern
    if value is not None and not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {value!r}")
    return value


class TailFiles(beam.PTransform[Any, Any]):
    """Follows the local files that match a pattern, and emits a `Line` for each line, once.

    It finds new files while it runs, and follows them through rotation, truncation and gzip. A
    duration is seconds, a `timedelta` or a Beam `Duration`.

    Args:
        file_pattern: a pattern by Beam's rules. Rotated forms of its files are found without it.
        poll_interval: the pause after all files have been read to their ends.
        start: with `"end"`, a first run leaves out what the files already hold.
        follow: with `False` the read ends once it has caught up, and its output is bounded.
        encoding: that of files without a byte-order mark, or `None` for `bytes`.
        errors: whether invalid bytes become U+FFFD, or fail the read.
        max_line_bytes: a longer record is cut.
        multiline_start: a regular expression for the start of a record's first line. Other lines
            belong to the record before.
        multiline_timeout: how long a file has to be still before its last such record is emitted.
        timestamp_format: `"iso8601"`, or a `strptime` format for the start of the line. By default
            a line's event time is the time of reading.
        timestamp_pattern: a regular expression whose first group is the text to parse instead.
        timezone: that of timestamps which name none.
        max_out_of_orderness: how much older a line may be than the newest before it, in any file.
        idle_timeout: after this long without a line, the watermark follows the clock.

    `include`, `exclude`, `recursive` and `skip_temporary` are as for `MatchContinuously`, and the
    rest as for `ReadFromUnboundedSource`.
    """

    def __init__(
        self,
        file_pattern: Pattern,
        poll_interval: DurationLike = 1.0,
        max_records_per_bundle: int = 1_000_000,
        max_read_time_seconds: DurationLike = 0.5,
        *,
        start: Literal["beginning", "end"] = "beginning",
        follow: bool = True,
        include: Rules = (),
        exclude: Rules = (),
        recursive: bool = False,
        skip_temporary: bool = False,
        encoding: str | None = "utf-8",
        errors: Literal["replace", "strict"] = "replace",
        max_line_bytes: int = 10 * 2**20,
        multiline_start: str | re.Pattern[str] | None = None,
        multiline_timeout: DurationLike = 2.0,
        timestamp_format: str | None = None,
        timestamp_pattern: str | re.Pattern[str] | None = None,
        timezone: str = "UTC",
        max_out_of_orderness: DurationLike = 0,
        idle_timeout: DurationLike | None = None,
        max_num_records: int | None = None,
        max_read_time: DurationLike | None = None,
        batches: bool = False,
        retry: DurationLike = RETRY_SECONDS,
        state: State | None = None,
    ) -> None:
        super().__init__()
        settings = TailSettings(
            pattern=encoded(file_pattern),
            selection=selection_of(include, exclude, recursive, skip_temporary, check_state(state)),
            from_end=_arguments.choice(start, "start", ("beginning", "end")) == "end",
            follow=_arguments.flag(follow, "follow"),
            encoding=_text(encoding, "encoding"),
            strict=_arguments.choice(errors, "errors", ("replace", "strict")) == "strict",
            max_line_bytes=_arguments.count(max_line_bytes, "max_line_bytes"),
            multiline_start=_text(multiline_start, "multiline_start"),
            multiline_timeout=duration_micros(multiline_timeout, "multiline_timeout"),
            timestamp_format=_text(timestamp_format, "timestamp_format"),
            timestamp_pattern=_text(timestamp_pattern, "timestamp_pattern"),
            timezone=str(timezone),
            out_of_orderness=duration_micros(max_out_of_orderness, "max_out_of_orderness"),
            idle_timeout=(
                None if idle_timeout is None else duration_micros(idle_timeout, "idle_timeout")
            ),
        )
        if timestamp_pattern is not None and timestamp_format is None:
            raise ValueError('timestamp_pattern needs a timestamp_format, such as "iso8601"')
        _native.Tail(settings)
        self._source = TailedFiles(settings)
        self._read_all = ReadAllFromUnboundedSources(
            poll_interval,
            max_records_per_bundle,
            max_read_time_seconds,
            max_num_records=max_num_records,
            max_read_time=max_read_time,
            batches=batches,
            retry=retry,
            state=state,
        )

    def expand(self, input_or_inputs: Any) -> PCollection[Any]:
        if not isinstance(input_or_inputs, PBegin):
            raise TypeError("Apply TailFiles to a pipeline")
        ends = not self._source.settings.follow
        return self._read_all._read(input_or_inputs | beam.Impulse(), self._source, ends)
