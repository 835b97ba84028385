"""The DoFns of `WriteFiles`. They gather elements by window, and hand them to Rust."""

import functools
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import apache_beam as beam
from apache_beam.pvalue import Row
from apache_beam.transforms.window import GlobalWindow
from apache_beam.utils.timestamp import MIN_TIMESTAMP, Timestamp
from apache_beam.utils.windowed_value import WindowedValue

from wellhead import _native
from wellhead._beam import source_bundle
from wellhead._log import LOGGER
from wellhead._rows.schemas import Shape, declared_shape
from wellhead._state import sessions
from wellhead._state.binding import StagesFiles

Elements: TypeAlias = tuple[list[Any], tuple[int, int] | None, Shape | None]

# How many rows are handed over at once. Any other element may be a batch, and is not kept waiting.
_GATHERED = 1024
_ROWS = (tuple, dict, str, bytes, Row)
_shape_of = functools.lru_cache(maxsize=64)(declared_shape)


class _Gather(beam.DoFn):
    settings: dict[str, Any]

    def start_bundle(self) -> None:
        source_bundle.reset()
        self._by_window: dict[Any, list[Any]] = {}
        self._count = 0
        self._windows: Any = None
        self._lists: list[list[Any]] = []

    def process(  # type: ignore[override]
        self, value: Any, element: Any = beam.DoFn.WindowedValueParam
    ) -> None:
        if element.windows is not self._windows:
            self._windows = element.windows
            self._lists = [self._by_window.setdefault(one, []) for one in element.windows]
        if type(value) is dict:
            # A generator may fill one dict again and again.
            value = value.copy()
        for values in self._lists:
            values.append(value)
        self._count += 1
        if self._count >= _GATHERED or not isinstance(value, _ROWS):
            self._hand_over()

    def _hand_over(self) -> None:
        gathered, self._by_window, self._count, self._windows = self._by_window, {}, 0, None
        for window, values in gathered.items():
            bounds = None
            if not isinstance(window, GlobalWindow):
                bounds = getattr(window, "start", MIN_TIMESTAMP).micros, window.end.micros
            self._write((values, bounds, self._declared_shape(values)), window)

    def _declared_shape(self, values: list[Any]) -> Shape | None:
        rows = self.settings["rows"]
        if rows["format"] != "parquet" or rows["shape"]:
            return None
        classes: set[Any] = {
            type(row) for it in values for row in (it if type(it) is list else (it,))
        }
        return _shape_of(classes.pop()) if len(classes) == 1 else None

    def _write(self, elements: Elements, window: Any) -> None:
        raise NotImplementedError


class WriteStaged(_Gather, StagesFiles):
    """For a job with state, whose session closes and publishes the files."""

    def start_bundle(self) -> None:
        super().start_bundle()
        self.note_start()
        self._writer: _native.StagedWriter | None = None

    def _write(self, elements: Elements, window: Any) -> None:
        if self._writer is None:
            self._writer = sessions.when_running(self.token).writers[self.number]
        self._writer.write(elements)

    def finish_bundle(self) -> None:
        self._hand_over()


@dataclass
class _Shared:
    """What the instances of one DoFn in a process have in common."""

    writer: _native.DirectWriter
    # Paths wait here until there is a window of the right kind to emit them in.
    paths: list[str]
    window: Any


_lock = threading.Lock()
_shared: "weakref.WeakValueDictionary[int, _Shared]" = weakref.WeakValueDictionary()


class WriteDirectly(_Gather):
    """Its files stay open only if it is fused with a source that will have another bundle."""

    _own: _Shared | None = None

    def __init__(self, token: int, settings: dict[str, Any], is_windowed: bool) -> None:
        self.settings = settings
        self._token = token
        self._is_windowed = is_windowed

    def start_bundle(self) -> None:
        super().start_bundle()
        with _lock:
            self._own = _shared.get(self._token)
            if self._own is None or self._own.writer.has_failed():
                window = None if self._is_windowed else GlobalWindow()
                self._own = _Shared(_native.DirectWriter(self.settings), [], window)
                _shared[self._token] = self._own

    def _write(self, elements: Elements, window: Any) -> None:
        assert self._own is not None
        self._own.window = window
        self._own.writer.write(elements, source_bundle.current() is not None)

    def finish_bundle(self) -> Iterator[WindowedValue]:
        self._hand_over()
        own, source = self._own, source_bundle.current()
        assert own is not None
        paths = own.writer.finish_bundle(source.end.next_turn if source and source.end else None)
        with _lock:
            paths = own.paths + paths
            paths, own.paths = ([], paths) if own.window is None else (paths, [])
        for path in paths:
            yield WindowedValue(path, Timestamp.now(), (own.window,))

    def teardown(self) -> None:
        own, self._own = self._own, None
        if own is not None and not own.writer.has_failed():
            try:
                own.paths += own.writer.finish_bundle(None)
            except (ValueError, ConnectionError) as error:
                LOGGER.warning("Open files are left for the next run to publish: %s", error)
