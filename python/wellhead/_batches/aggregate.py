"""Aggregates Arrow batches by key and window."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection, Row
from apache_beam.transforms.window import GlobalWindow, WindowFn
from apache_beam.utils import windowed_value
from apache_beam.utils.windowed_value import WindowedValue

from wellhead import _native
from wellhead._batches import windows
from wellhead._batches.inputs import check_batches
from wellhead._beam.runners import runs_on_one_machine
from wellhead._beam.schemas import with_schema
from wellhead._rows.reading import rows_of

# Each shard of a window is an element, which costs Beam as much as a few hundred rows cost Rust. On
# a cluster they bound the parallelism, and savepoints depend on their number.
_SHARDS_ON_A_CLUSTER = 128
_SHARDS_ON_ONE_MACHINE = 4
_MOST_FIELDS = 1000
# A bundle keeps about this much of partial results before it passes them on.
_MOST_BYTES, _BYTES_FOR_A_WINDOW = 32 << 20, 200
# A shard, and the bytes of a partial result.
_PARTIAL = tuple[bytes, bytes]
_GLOBAL = (GlobalWindow(),)


class _Reduce(beam.DoFn):
    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings

    def start_bundle(self) -> None:
        self._reducer = _native.Reducer(_native.Aggregation(self._settings))
        self._latest = -(2**63)

    def process(  # type: ignore[override]
        self, batch: Any, element: Any = beam.DoFn.WindowedValueParam
    ) -> Iterable[WindowedValue]:
        self._latest = max(self._latest, element.timestamp_micros)
        return self.finish_bundle() if self._reducer.push(batch) else ()

    def finish_bundle(self) -> list[WindowedValue]:
        return [
            windowed_value.create((shard, data), self._latest if time is None else time, _GLOBAL)
            for time, shard, data in self._reducer.take()
        ]


class _MergeInBundle(beam.DoFn):
    """Merges the slices of each window, as Beam's `CombinePerKey` would before its shuffle. That
    one gives a window before 1970 a time just beyond its end, on which Prism crashes."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings

    def start_bundle(self) -> None:
        self._aggregation = _native.Aggregation(self._settings)
        self._partials: dict[tuple[bytes, Any], list[bytes]] = {}
        self._size = 0

    def process(  # type: ignore[override]
        self, partial: Any, element: Any = beam.DoFn.WindowedValueParam
    ) -> Iterable[WindowedValue]:
        shard, data = partial
        for window in element.windows:
            self._partials.setdefault((shard, window), []).append(data)
        self._size += len(data) + _BYTES_FOR_A_WINDOW * len(element.windows)
        return self._merged() if self._size >= _MOST_BYTES else ()

    def finish_bundle(self) -> Iterable[WindowedValue]:
        return self._merged()

    def _merged(self) -> Iterator[WindowedValue]:
        partials, self._partials, self._size = self._partials, {}, 0
        for (shard, window), own in partials.items():
            data = own[0] if len(own) == 1 else _native.Merged(self._aggregation, own).encode()
            # A runner's times have no microseconds.
            last = max(window.start.micros, window.end.micros - 1000)
            yield windowed_value.create((shard, data), last, (window,))


class _MakeResults(beam.DoFn):
    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings

    def start_bundle(self) -> None:
        self._aggregation = _native.Aggregation(self._settings)

    def process(self, shard: Any) -> Iterator[Any]:
        merged = _native.Merged(self._aggregation, shard[1])
        while rows := merged.take_rows(Row):
            yield from rows


class Aggregate(beam.PTransform[Any, Any]):
    """Takes Arrow batches, and emits a `beam.Row` for each key and window.

    Args:
        keys: the field to group by, several of them, or `None`.
        windowing: `FixedWindows` or `SlidingWindows`, or a `beam.WindowInto` of those with a
            trigger or an allowed lateness. By default all rows are in the global window.
        **results: `name=(field, function)`, with `"sum"`, `"count"`, `"min"`, `"max"` or
            `"mean"`. Each leaves out nulls. `("*", "count")` counts the rows.
    """

    def __init__(
        self,
        keys: str | Sequence[str] | None = None,
        windowing: WindowFn | beam.WindowInto | None = None,
        **results: tuple[str, str],
    ) -> None:
        super().__init__()
        self._windowing = windows.windowing_of(windowing)
        self._settings: dict[str, Any] = {
            "keys": _keys_of(keys),
            "results": [_result_of(*result) for result in results.items()],
            "windows": windows.in_micros(self._windowing.windowfn),
            "shards": None,
        }
        names = [*self._settings["keys"], *results]
        if not 0 < len(names) <= _MOST_FIELDS:
            raise ValueError(
                f'Aggregate needs 1 to {_MOST_FIELDS} keys and results, such as n=("*", "count")'
            )
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"Each result would have the field {twice[0]!r} twice")
        if "self" in names:
            raise ValueError("A beam.Row cannot have a field named 'self'. Rename it in a Map.")
        _native.Aggregation(self._settings)

    def expand(self, input_or_inputs: Any) -> PCollection[Any]:
        batches = check_batches(input_or_inputs, "Aggregate", "Give it as Aggregate's windowing.")
        if rows := rows_of(batches):
            _native.Aggregation(self._settings).check(rows.settings())
        if not batches.is_bounded and windows.never_fires(self._windowing):
            raise ValueError(
                "The input of Aggregate is endless, so the global window would never give a "
                "result. Pass a windowing, such as FixedWindows(60), or have the read end."
            )
        settings = self._settings | {"shards": self._shards(batches.pipeline)}
        partials = batches | "Reduce" >> beam.ParDo(_Reduce(settings)).with_output_types(_PARTIAL)
        # Beam does not take the lateness from a `Windowing`.
        lateness: Any = self._windowing.allowed_lateness
        partials |= "WindowInto" >> beam.WindowInto(self._windowing, allowed_lateness=lateness)
        if settings["windows"] is not None:
            merge = beam.ParDo(_MergeInBundle(settings)).with_output_types(_PARTIAL)
            partials |= "MergeInBundle" >> merge
        shards = partials | "Group" >> beam.GroupByKey()
        results: PCollection[Any] = shards | "MakeResults" >> beam.ParDo(_MakeResults(settings))
        results.element_type = beam.typehints.Any
        # A sum may be too large for a Beam schema's integer.
        names = [*self._settings["keys"], *(result[0] for result in self._settings["results"])]
        return with_schema(results, Row, [(name, Any) for name in names])

    def _shards(self, pipeline: beam.Pipeline) -> int | None:
        # A late row must give a new pane to its own key alone.
        if not windows.fires_all_keys_together(self._windowing):
            return None
        is_local = runs_on_one_machine(pipeline.runner, pipeline.options)
        return _SHARDS_ON_ONE_MACHINE if is_local else _SHARDS_ON_A_CLUSTER


def _keys_of(given: object) -> list[str]:
    keys = [] if given is None else [given] if isinstance(given, str) else given
    if not isinstance(keys, Sequence) or not all(isinstance(name, str) for name in keys):
        raise TypeError(f"keys must be the name of a field, several of them or None, not {given!r}")
    return list(keys)


def _result_of(name: str, given: object) -> tuple[str, str | None, str]:
    match given:
        case ("*", "count"):
            return name, None, "count"
        case (str(field), str(function)):
            return name, field, function
        case WindowFn() | beam.WindowInto():
            raise TypeError(f"Aggregate takes its windows as windowing, not as {name}")
    raise TypeError(f'{name} must be a field and a function, such as ("n", "sum"), not {given!r}')
