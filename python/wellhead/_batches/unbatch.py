"""Turns Arrow batches into rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection
from apache_beam.utils.windowed_value import WindowedValue

from wellhead import _native
from wellhead._batches.inputs import check_batches
from wellhead._beam.chunks import Records
from wellhead._rows.reading import Rows


@dataclass
class _RowsOfBatch:
    """No iterator itself, as `Records` is none."""

    unbatcher: _native.Unbatcher
    element: WindowedValue

    def __iter__(self) -> Iterator[WindowedValue]:
        self.unbatcher.begin(self.element.value)
        chunks = iter(self.unbatcher.take, None)
        return chain.from_iterable(Records(chunk, self.element) for chunk in chunks)


class _MakeRows(beam.DoFn):
    def __init__(self, rows: Rows) -> None:
        self._rows = rows

    def start_bundle(self) -> None:
        self._unbatcher = _native.Unbatcher(self._rows.settings())

    def process(  # type: ignore[override]
        self, _: Any, element: Any = beam.DoFn.WindowedValueParam
    ) -> Any:
        return _RowsOfBatch(self._unbatcher, element)


class Unbatch(beam.PTransform[Any, Any]):
    """Emits the rows of Arrow batches, each at the time in its column `__event_time`.

    Args:
        schema: a `NamedTuple` class, which the rows are then of, or a `pyarrow.Schema`. Without a
            class, rows are dicts.
    """

    def __init__(self, schema: Any = None) -> None:
        super().__init__()
        self._rows = Rows.of(None, schema)
        _native.Unbatcher(self._rows.settings())

    def expand(self, input_or_inputs: Any) -> PCollection[Any]:
        batches = check_batches(input_or_inputs, "Unbatch", "Put the WindowInto after Unbatch.")
        make = beam.ParDo(_MakeRows(self._rows)).with_output_types(self._rows.hint())
        rows: PCollection[Any] = batches | "MakeRows" >> make
        return rows
