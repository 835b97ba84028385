"""Follows log files."""

import re
from typing import Any, Literal, NamedTuple

import apache_beam as beam
from apache_beam.pvalue import PBegin

from wellhead import _arguments, _native
from wellhead._beam import metrics
from wellhead._beam.schemas import with_schema
from wellhead._exported import ExportedSource
from wellhead._files.selection import Pattern, Rules, encoded, selection_of
from wellhead._log import warn_throttled
from wellhead._read.transforms import ReadAllFromUnboundedSources
from wellhead._rows import arrow
from wellhead._rows.formats import FormatLike
from wellhead._rows.reading import ReadsRows, Rows
from wellhead._state.state import State, check_state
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


_FLAWS = (
    ("lines_cut", "is longer than max_line_bytes, and was cut"),
    (
        "lines_with_invalid_bytes",
        "is not valid in the file's encoding. The bad bytes were replaced",
    ),
    (
        "lines_without_timestamp",
        "has no timestamp that can be parsed, and got that of the line before",
    ),
)


def note_flaws(flaws: list[tuple[int, str, int] | None]) -> None:
    """Takes from Rust how many lines of a chunk have each flaw, and where the first of them is."""
    for (counter, what), found in zip(_FLAWS, flaws, strict=True):
        if found is not None:
            count, path, offset = found
            metrics.report([(counter, count)])
            warn_throttled(what, f"The line at byte {offset} of {path!r} {what}.")


def note_losses(files: int, size: int) -> None:
    """Takes from Rust how many files have lost lines or may have, and how many bytes for sure."""
    metrics.report([("files_with_lost_lines", files), ("bytes_lost", size)])


class TailedFiles(ExportedSource):
    _loader = _native.TAIL
    # A job that starts from a savepoint has its own classes, and its own kind of batches.
    _secret = ("rows", "as_arrow")
    _takes_first_watermark = True


def _encoding_of(rows: Rows, own: str | None) -> str:
    """Either the format or the tailer may name it."""
    named = {rows.decoding.get("encoding", "utf-8"), own} - {"utf-8"}
    if own is None or len(named) > 1:
        raise ValueError(f"A format needs one encoding, not {' and '.join(map(repr, named))}")
    return str(named.pop() if named else own)


class TailFiles(ReadsRows):
    """Follows the local files that match a pattern, and emits a `Line` or a row for each line.

    It finds new files while it runs, and follows them through rotation, truncation and packing. A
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
        line_ending_timeout: how long a file has to be still before a last line with no ending is
            emitted. By default that takes a rotation, or `follow=False` with no `state`.
        container_logs: take the files as the logs of containers, in CRI's or Docker's format. A
            line is then what the program wrote, with its parts joined.
        format: `"text"`, `"csv"` or `"jsonl"`, or their settings. Each line then gives a row.
        timestamp_format: `"iso8601"`, `"container"` for the time that the runtime noted, or a
            `strptime` format for the start of the line. By default a line's event time is the time
            of reading.
        timestamp_pattern: a regular expression whose first group is the text to parse instead.
        timezone: that of timestamps which name none.
        max_out_of_orderness: how much older a line may be than the newest before it, in any file.
        idle_timeout: after this long without a line, the watermark follows the clock.
        batches: `True` for lists of lines or rows, or `"arrow"` for `pyarrow.RecordBatch`es.

    `include`, `exclude`, `recursive` and `skip_temporary` are as for `MatchContinuously`, `schema`
    and `with_path` as for `ReadFiles`, and the rest as for `ReadFromUnboundedSource`.
    """

    def __init__(
        self,
        file_pattern: Pattern,
        poll_interval: DurationLike = 1.0,
        *,
        max_records_per_bundle: int = 1_000_000,
        max_read_time_seconds: DurationLike = 0.5,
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
        line_ending_timeout: DurationLike | None = None,
        timestamp_format: str | None = None,
        timestamp_pattern: str | re.Pattern[str] | None = None,
        timezone: str = "UTC",
        max_out_of_orderness: DurationLike = 0,
        idle_timeout: DurationLike | None = None,
        max_num_records: int | None = None,
        max_read_time: DurationLike | None = None,
        batches: bool | Literal["arrow"] = False,
        retry: DurationLike = RETRY_SECONDS,
        state: State | None = None,
        container_logs: bool = False,
        format: FormatLike | None = None,
        schema: Any = None,
        with_path: bool = False,
    ) -> None:
        super().__init__()
        self._rows = Rows.of_messages(format, schema, with_path)
        if self._rows:
            encoding = _encoding_of(self._rows, encoding)
            # The tailer decodes the text, and limits its length.
            self._rows = self._rows.changed(encoding="utf-8", max_row_bytes=2**30)
        self._text = bytes if encoding is None else str
        self._as_arrow = arrow.is_chosen(batches)
        if self._rows and self._as_arrow:
            self._rows = self._rows.in_batches()
        follow = _arguments.flag(follow, "follow")
        self._ends = not follow
        # No later run could give the rest of a line.
        if line_ending_timeout is None and not follow and state is None:
            line_ending_timeout = 0
        self._source = TailedFiles(
            pattern=encoded(file_pattern),
            selection=selection_of(include, exclude, recursive, skip_temporary, check_state(state)),
            from_end=_arguments.choice(start, "start", ("beginning", "end")) == "end",
            follow=follow,
            encoding=_arguments.text_or_pattern(encoding, "encoding"),
            strict=_arguments.choice(errors, "errors", ("replace", "strict")) == "strict",
            max_line_bytes=_arguments.count(max_line_bytes, "max_line_bytes"),
            multiline_start=_arguments.text_or_pattern(multiline_start, "multiline_start"),
            multiline_timeout=duration_micros(multiline_timeout, "multiline_timeout"),
            line_ending_timeout=(
                None
                if line_ending_timeout is None
                else duration_micros(line_ending_timeout, "line_ending_timeout", endless=True)
            ),
            container_logs=_arguments.flag(container_logs, "container_logs"),
            rows=self._rows and self._rows.settings(),
            as_arrow=self._as_arrow,
            timestamp_format=_arguments.text_or_pattern(timestamp_format, "timestamp_format"),
            timestamp_pattern=_arguments.text_or_pattern(timestamp_pattern, "timestamp_pattern"),
            timezone=str(timezone),
            out_of_orderness=duration_micros(max_out_of_orderness, "max_out_of_orderness"),
            idle_timeout=(
                None if idle_timeout is None else duration_micros(idle_timeout, "idle_timeout")
            ),
        )
        if timestamp_pattern is not None and timestamp_format is None:
            raise ValueError('timestamp_pattern needs a timestamp_format, such as "iso8601"')
        self._source.validate()
        self._read_all = ReadAllFromUnboundedSources(
            poll_interval,
            max_records_per_bundle,
            max_read_time_seconds,
            max_num_records=max_num_records,
            max_read_time=max_read_time,
            batches=bool(batches),
            retry=retry,
            state=state,
        )._with_times("of_reading" if timestamp_format is None else "in_records")

    def expand(self, input_or_inputs: Any) -> Any:
        if not isinstance(input_or_inputs, PBegin):
            raise TypeError("Apply TailFiles to a pipeline")
        start, rows = input_or_inputs | beam.Impulse(), self._rows
        if rows is None and self._as_arrow:
            return arrow.expand_batches(self._read_all._chunks(start, self._source, self._ends))
        if rows is None:
            lines = self._read_all._read(start, self._source, self._ends)
            fields = Line.__annotations__ | {"text": self._text}
            return lines if self._read_all._batches else with_schema(lines, Line, [*fields.items()])
        source = self._source.with_settings({"rows": rows.settings()})
        chunks = self._read_all._chunks(start, source, self._ends)
        return rows.expand(chunks, rows.hint(), self._read_all._batches)
