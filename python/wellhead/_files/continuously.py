"""Beam's two continuous reads, on `ReadFiles`."""

from typing import Any

import apache_beam as beam
from apache_beam import coders
from apache_beam.io.filesystem import CompressionTypes
from apache_beam.transforms.window import FixedWindows
from apache_beam.utils.timestamp import MAX_TIMESTAMP, Duration

from wellhead import _arguments
from wellhead._beam.hints import hint_for
from wellhead._files.match import start_and_stop
from wellhead._files.read import ReadFiles
from wellhead._files.selection import Pattern
from wellhead._state.state import State
from wellhead._time import MAX_MICROS, RETRY_SECONDS, DurationLike, TimestampLike

# Beam has no limit.
_MAX_ROW_BYTES = 2**30


class _ReadContinuously(beam.PTransform[Any, Any]):
    def __init__(
        self,
        file_pattern: Pattern,
        format: Any,
        label: str | None,
        *,
        interval: DurationLike = 360.0,
        has_deduplication: bool = True,
        start_timestamp: TimestampLike | None = None,
        stop_timestamp: TimestampLike = MAX_TIMESTAMP,
        match_updated_files: bool = False,
        apply_windowing: bool = False,
        min_bundle_size: int = 0,
        desired_bundle_size: int = 0,
        with_filename: bool = False,
        retry: DurationLike = RETRY_SECONDS,
        state: State | None = None,
    ) -> None:
        super().__init__(label)
        self._windowed = _arguments.flag(apply_windowing, "apply_windowing")
        self._files = ReadFiles(
            file_pattern,
            format=format,
            interval=interval,
            with_path=_arguments.flag(with_filename, "with_filename"),
            skip_temporary=False,
            match_updated_files=match_updated_files,
            retention="all",
            max_row_bytes=_MAX_ROW_BYTES,
            retry=retry,
            state=state,
        )
        start, stop = start_and_stop(start_timestamp, stop_timestamp)
        repeats = not _arguments.flag(has_deduplication, "has_deduplication")
        self._files._how["schedule"] = (start, stop, repeats)
        if stop < MAX_TIMESTAMP.micros:
            # It ends, although its output is not bounded.
            self._files._read_all._with_times("unknown")
        self._files._ends = stop < MAX_MICROS

    def expand(self, input_or_inputs: Any) -> Any:
        rows = input_or_inputs | "ReadAllFiles" >> self._files
        if self._windowed:
            size: Any = Duration(micros=self._files._how["interval"])
            rows |= beam.WindowInto(FixedWindows(size))
        return rows


class ReadAllFromTextContinuously(_ReadContinuously):
    """Watches a file pattern, and emits the lines of each new file.

    It has the arguments and the results of `apache_beam.io.textio.ReadAllFromTextContinuously`, and
    takes `retry` and `state` as `ReadFiles` does. `validate` and the sizes of bundles have no
    effect.
    """

    def __init__(
        self,
        file_pattern: Pattern,
        *,
        compression_type: str = CompressionTypes.AUTO,
        strip_trailing_newlines: bool = True,
        validate: bool = False,
        coder: coders.Coder | None = None,
        skip_header_lines: int = 0,
        delimiter: bytes | None = None,
        escapechar: bytes | None = None,
        label: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(file_pattern, "text", label, **kwargs)
        if not CompressionTypes.is_valid_compression_type(compression_type):
            raise TypeError(
                f"compression_type must be a CompressionTypes, not {compression_type!r}"
            )
        if delimiter is not None and not (isinstance(delimiter, bytes) and delimiter):
            raise ValueError(f"delimiter must be bytes, and not empty: {delimiter!r}")
        if delimiter and any(delimiter.endswith(delimiter[:n]) for n in range(1, len(delimiter))):
            raise ValueError(f"delimiter must not end as it starts: {delimiter!r}")
        if escapechar is not None and not (isinstance(escapechar, bytes) and len(escapechar) == 1):
            raise ValueError(f"escapechar must be one byte, not {escapechar!r}")
        self._coder = _arguments.coder(coder or coders.StrUtf8Coder(), "coder")
        self._files._rows = self._files._rows.changed(
            skip_lines=_arguments.count(skip_header_lines, "skip_header_lines", least=0),
            verbatim={
                "ending": delimiter,
                "escape": escapechar and escapechar[0],
                "keeps_endings": not strip_trailing_newlines,
                "as_bytes": type(self._coder) is not coders.StrUtf8Coder,
                "compression": compression_type,
            },
        )

    def expand(self, input_or_inputs: Any) -> Any:
        lines, coder = super().expand(input_or_inputs), self._coder
        if type(coder) in (coders.StrUtf8Coder, coders.BytesCoder):
            return lines
        decode, hint = beam.Map(lambda line: coder.decode(line)), hint_for(coder)
        if self._files._rows.with_path:
            decode = beam.MapTuple(lambda path, line: (path, coder.decode(line)))
            hint = beam.typehints.Tuple[str, hint]
        return lines | "Decode" >> decode.with_output_types(hint)


class ReadAllFromAvroContinuously(_ReadContinuously):
    """Watches a file pattern, and emits the records of each new Avro file, as dicts.

    It has the arguments and the results of `apache_beam.io.avroio.ReadAllFromAvroContinuously`, and
    takes `retry` and `state` as `ReadFiles` does. `use_fastavro` and the sizes of bundles have no
    effect.
    """

    def __init__(
        self,
        file_pattern: Pattern,
        label: str = "ReadAllFilesContinuously",
        *,
        use_fastavro: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(file_pattern, "avro", label, **kwargs)
