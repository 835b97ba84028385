"""Writes rows to files that appear whole."""

import os
import secrets
from collections.abc import Sequence
from typing import Any, Literal

import apache_beam as beam
from apache_beam.pvalue import PCollection
from apache_beam.transforms.window import GlobalWindows

from wellhead import _arguments, _native
from wellhead._beam.graph import Graph
from wellhead._files.storage import azure_settings, s3_settings
from wellhead._files.writers import WriteDirectly, WriteStaged
from wellhead._log import LOGGER
from wellhead._rows.formats import FormatLike
from wellhead._rows.reading import Rows
from wellhead._state.binding import writers_of
from wellhead._state.commit import CommitFiles, hold_micros, source_of
from wellhead._state.promises import at_least_once
from wellhead._state.state import State, check_state
from wellhead._time import RETRY_SECONDS, DurationLike, duration_micros

_COMPRESSIONS = ("none", "gzip", "zstd", "bzip2", "xz", "snappy")
_MOST_PARTITION_FIELDS = 8


class WriteFiles(beam.PTransform[Any, Any]):
    """Writes rows to new files in a folder, and emits the path of each file once it is there.

    An element is a `NamedTuple`, a `beam.Row`, a dict, a line of text, a list of those, or an Arrow
    batch. A duration is seconds, a `timedelta` or a Beam `Duration`.

    Args:
        folder: a local folder, or one on S3, GCS or Azure.
        format: `"text"`, `"csv"`, `"jsonl"` or `"parquet"`, or settings such as
            `Csv(delimiter=";")`. By default text is written as lines, and rows as JSON lines.
        schema: a `NamedTuple` class or a `pyarrow.Schema`, to which each row is converted.
        compression: by default Parquet has `"snappy"`, and the other formats have none.
        roll_interval: how long a file takes rows before it is published.
        max_file_bytes: a file ends before it gets larger.
        partition_by: the field or the fields whose values name subfolders.
        escape_formulas: put an apostrophe before text in CSV that a spreadsheet would run.
        retry: how long to wait out an outage of an object store.
        state: that of the source. Files are then committed together with its progress, and the job
            needs no `Commit` for them.
        hold: as for `Commit`.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        format: FormatLike | None = None,
        schema: Any = None,
        compression: Literal["none", "gzip", "zstd", "bzip2", "xz", "snappy"] | None = None,
        roll_interval: DurationLike = 60.0,
        max_file_bytes: int = 128 * 2**20,
        partition_by: str | Sequence[str] = (),
        escape_formulas: bool = False,
        retry: DurationLike = RETRY_SECONDS,
        state: State | None = None,
        hold: DurationLike | None = None,
    ) -> None:
        super().__init__()
        self._state = check_state(state)
        self._hold = hold_micros(hold)
        if state is None and hold is not None:
            raise ValueError("hold needs state")
        if compression is not None:
            _arguments.choice(compression, "compression", _COMPRESSIONS)
        self._settings: dict[str, Any] = {
            "folder": _folder_of(folder),
            "rows": Rows.of(format, schema).settings(),
            "compression": compression,
            "escape_formulas": _arguments.flag(escape_formulas, "escape_formulas"),
            "partition_by": _fields_of(partition_by),
            "roll_interval": duration_micros(roll_interval, "roll_interval"),
            "max_file_bytes": _arguments.count(max_file_bytes, "max_file_bytes"),
            "retry": duration_micros(retry, "retry", endless=True),
            **dict.fromkeys(("s3", "azure")),
        }
        _native.check_file_settings(self._settings)

    def expand(self, input_or_inputs: Any) -> PCollection[str]:
        rows = input_or_inputs
        if not isinstance(rows, PCollection):
            raise TypeError("Apply WriteFiles to one PCollection. Join several with beam.Flatten.")
        options, folder = rows.pipeline.options, self._settings["folder"]
        settings = self._settings | {"azure": azure_settings(options)}
        if folder.startswith("s3://"):
            settings["s3"] = s3_settings(options)
        if self._state is not None:
            graph = Graph.of_work(rows.pipeline)
            _, token = source_of(graph, self._state, "WriteFiles")
            number = len(writers_of(graph, token))
            staged = rows | "Write" >> beam.ParDo(WriteStaged(token, number, settings))
            paths: PCollection[str] = staged | CommitFiles(self._state, self._hold, number)
            return paths
        why = "it has no state. On FnApiRunner and Prism, give it that of the source"
        LOGGER.warning("%s", at_least_once(f"WriteFiles({folder!r})", why))
        is_windowed = not isinstance(rows.windowing.windowfn, GlobalWindows)
        write = WriteDirectly(secrets.randbits(64), settings, is_windowed)
        paths = rows | "Write" >> beam.ParDo(write).with_output_types(str)
        if is_windowed:
            paths |= "Unwindow" >> beam.WindowInto(GlobalWindows())
        return paths


def _folder_of(given: object) -> str:
    folder = os.fspath(given) if isinstance(given, str | os.PathLike) else None
    if not isinstance(folder, str):
        raise TypeError(f"folder must be a str or a path, not {given!r}")
    if not folder or "\0" in folder or folder.encode(errors="replace").decode() != folder:
        raise ValueError(f"folder must be a path in UTF-8, and not empty: {given!r}")
    if "/" in folder.partition("://")[0] or "://" not in folder:
        folder = os.path.abspath(os.path.expanduser(folder))
    return folder.rstrip("/") + "/"


def _fields_of(given: object) -> list[str]:
    fields = [given] if isinstance(given, str) else given
    if not isinstance(fields, Sequence) or not all(isinstance(name, str) for name in fields):
        raise TypeError(f"partition_by must be the name of a field, or several, not {given!r}")
    if len(fields) > _MOST_PARTITION_FIELDS:
        raise ValueError(f"partition_by takes at most {_MOST_PARTITION_FIELDS} fields")
    return list(fields)
