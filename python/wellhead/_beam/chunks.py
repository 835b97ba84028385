"""Many records as one element.

Beam spends microseconds on each output of a splittable DoFn. So those emit chunks, and a plain DoFn
that is fused behind them emits the records.
"""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any, TypeAlias

import apache_beam as beam
from apache_beam import coders
from apache_beam.pvalue import PCollection, TaggedOutput
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils import windowed_value
from apache_beam.utils.windowed_value import WindowedValue

from wellhead._beam.hints import with_coder

# The values, and their event times in microseconds unless all have the chunk's own.
Chunk: TypeAlias = tuple[list[Any], list[int] | None]
_SAMPLE_EVERY = 8


def in_windows_of(element: WindowedValue, earliest_micros: int, chunk: Chunk) -> WindowedValue:
    """A chunk carries its earliest time, so it holds the watermark back where it is not fused."""
    return windowed_value.create(  # type: ignore[no-any-return]
        chunk, earliest_micros, element.windows, element.pane_info
    )


class _BatchCoder(coders.Coder):
    """Writes what `ListCoder` does. Beam would size a list by encoding all of it."""

    def __init__(self, value_coder: coders.Coder) -> None:
        self._value_coder = value_coder
        self._coder: coders.Coder = coders.ListCoder(value_coder)

    def encode(self, value: Any) -> bytes:
        return bytes(self._coder.encode(value))

    def decode(self, encoded: bytes) -> Any:
        return self._coder.decode(encoded)

    def to_type_hint(self) -> Any:
        return beam.typehints.Any

    def estimate_size(self, value: Any) -> int:
        return len(value) * int(self._value_coder.estimate_size(value[0]))


class ChunkCoder(_BatchCoder):
    # The size of a value in the latest sample.
    _each = 0
    _until_sample = 0

    def __init__(self, value_coder: coders.Coder) -> None:
        super().__init__(value_coder)
        micros = coders.NullableCoder(coders.ListCoder(coders.VarIntCoder()))
        self._coder = coders.TupleCoder([self._coder, micros])

    def estimate_size(self, value: Chunk) -> int:
        # Beam sizes nearly every output of a splittable DoFn.
        if self._until_sample == 0:
            self._each, self._until_sample = super().estimate_size(value[0][:1]), _SAMPLE_EVERY
        self._until_sample -= 1
        return self._each * len(value[0])


@dataclass
class Records:
    """No iterator itself: `--runtime_type_check` would use one up, and emit nothing."""

    chunk: Chunk
    element: WindowedValue

    def __iter__(self) -> Iterator[WindowedValue]:
        (values, micros), element = self.chunk, self.element
        times = micros or repeat(element.timestamp_micros)
        return map(
            windowed_value.create, values, times, repeat(element.windows), repeat(element.pane_info)
        )


@functools.lru_cache(maxsize=256)
def _is_plain(kind: type) -> bool:
    """Whether Beam emits a value of this class as it is."""
    return not issubclass(kind, WindowedValue | TimestampedValue | TaggedOutput)


class _ExpandChunk(beam.DoFn):
    def process(  # type: ignore[override]
        self, chunk: Any, element: Any = beam.DoFn.WindowedValueParam
    ) -> Iterable[Any]:
        values, micros = chunk
        if micros is None and all(map(_is_plain, set(map(type, values)))):
            return values  # type: ignore[no-any-return]
        return Records(chunk, element)


def _values(chunk: Any) -> Any:
    return chunk[0]


def expand_chunks(
    chunks: PCollection[Any],
    coder: coders.Coder,
    hint: Any,
    as_lists: bool = False,
    label: str = "Expand",
    in_chunks: coders.Coder | None = None,
) -> PCollection[Any]:
    """The records in `chunks`, with their coder and type: one by one, or as a list for each.
    Within the chunks they may have another coder."""
    with_coder(chunks, ChunkCoder(in_chunks or coder), beam.typehints.Any)
    if as_lists:
        lists = chunks | label >> beam.Map(_values)
        return with_coder(lists, _BatchCoder(coder), beam.typehints.List[hint])
    expand = beam.ParDo(_ExpandChunk())  # type: ignore[no-untyped-call]
    return with_coder(chunks | label >> expand, coder, hint)
