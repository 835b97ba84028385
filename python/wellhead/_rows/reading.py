"""What the transforms that decode rows share: their settings, and their two outputs."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import apache_beam as beam
from apache_beam import coders
from apache_beam.pvalue import PCollection, TaggedOutput

from wellhead import _arguments, _native
from wellhead._beam.chunks import Chunk, ChunkCoder, expand_chunks
from wellhead._beam.hints import coder_for, with_coder
from wellhead._rows import arrow
from wellhead._rows.elements import BadRecord
from wellhead._rows.formats import settings_of
from wellhead._rows.schemas import Shape, shape_of

MAX_ROW_BYTES = 16 * 2**20


class GoodAndBad(NamedTuple):
    good: PCollection[Any]
    bad: PCollection[BadRecord]


class _GoodOrBadCoder(coders.Coder):
    def __init__(self, good: coders.Coder) -> None:
        self._coders = (good, coder_for(BadRecord))

    def encode(self, value: Any) -> bytes:
        is_bad = type(value) is BadRecord
        return bytes([is_bad]) + bytes(self._coders[is_bad].encode(value))

    def decode(self, encoded: bytes) -> Any:
        return self._coders[encoded[0]].decode(encoded[1:])

    def estimate_size(self, value: Any) -> int:
        return 1 + int(self._coders[type(value) is BadRecord].estimate_size(value))


def _separate(chunk: Any) -> Iterator[Any]:
    values, micros = chunk
    if BadRecord not in map(type, values):
        yield chunk
        return
    for is_bad in (False, True):
        places = [at for at, value in enumerate(values) if (type(value) is BadRecord) is is_bad]
        part: Chunk = [values[at] for at in places], micros and [micros[at] for at in places]
        if places:
            yield TaggedOutput("bad", part) if is_bad else part


@dataclass(frozen=True)
class Rows:
    """How bytes become rows."""

    # Those of the format, and further ones by Rust's names.
    decoding: dict[str, Any]
    shape: Shape | None = None
    with_path: bool = False
    passes_bad_rows: bool = False
    as_arrow: bool = False

    @classmethod
    def of(cls, format: object, schema: object, with_path: object = False, **more: Any) -> Self:
        decoding = {"max_row_bytes": MAX_ROW_BYTES} | settings_of(format) | more
        shape = None if schema is None else shape_of(schema)
        return cls(decoding, shape, _arguments.flag(with_path, "with_path"))

    @classmethod
    def of_messages(cls, format: object, schema: object, with_path: object = False) -> Self | None:
        """For a source whose records have no suffix, and are one row each."""
        if format is None and (schema is not None or with_path):
            raise ValueError('schema and with_path need a format, such as "jsonl" or "csv"')
        rows = None if format is None else cls.of(format, schema, with_path)
        if rows and rows.decoding.get("skip_lines") and not rows.decoding.get("header"):
            raise ValueError("Here, skip_lines applies only above the header of a CSV file")
        return rows

    def changed(self, **decoding: Any) -> Self:
        return replace(self, decoding=self.decoding | decoding)

    def in_batches(self, by_suffix: str | None = None, is_nested: bool = False) -> Self:
        """The same in Arrow batches, in which each row may be the value of one column."""
        if self.shape is None and (self.decoding["format"] or by_suffix) == "jsonl":
            raise ValueError(_native.NEEDS_SCHEMA)
        shape = self.shape and arrow.in_columns(self.shape, int(is_nested))
        return replace(self, shape=shape, as_arrow=True)

    def settings(self) -> dict[str, Any]:
        own = ("shape", "with_path", "passes_bad_rows")
        return self.decoding | {name: getattr(self, name) for name in own}

    def hint(self, by_suffix: str | None = None) -> Any:
        """The type of an element. `by_suffix` is the format that the names of all files show."""
        row: Any = beam.typehints.Any
        if self.shape and self.shape.row_class:
            row = self.shape.row_class
        elif (self.decoding["format"] or by_suffix) == "text":
            row = bytes if self.decoding.get("verbatim", {}).get("as_bytes") else str
        return beam.typehints.Tuple[str, row] if self.with_path else row

    def expand(
        self, chunks: PCollection[Any], hint: Any, as_lists: bool
    ) -> PCollection[Any] | GoodAndBad:
        # Flink passes bytes through a Reshuffle, whose output gets the coder of the type. So no
        # other will do, although a `RowCoder` would be quicker.
        coder = arrow.BatchCoder() if self.as_arrow else coder_for(hint)

        def good(chunks: PCollection[Any]) -> PCollection[Any]:
            if not self.as_arrow:
                return expand_chunks(chunks, coder, hint, as_lists)
            batches = arrow.expand_batches(chunks)
            if defaults := arrow.defaults_of(self.shape):
                fill = beam.Map(arrow.fill_defaults, defaults)
                batches |= "FillDefaults" >> fill.with_output_types(batches.element_type)
            vars(batches)["_rows"] = self
            return batches

        if not self.passes_bad_rows:
            return good(chunks)
        with_coder(chunks, ChunkCoder(_GoodOrBadCoder(coder)), beam.typehints.Any)
        both = chunks | "Separate" >> beam.FlatMap(_separate).with_outputs("bad", main="good")
        return GoodAndBad(
            good(both.good),
            expand_chunks(both.bad, coder_for(BadRecord), BadRecord, label="ExpandBad"),
        )


def rows_of(batches: PCollection[Any]) -> Rows | None:
    """What the columns of these batches are made of, if they come straight from a read."""
    return vars(batches).get("_rows")


class ReadsRows(beam.PTransform[Any, Any]):
    _rows: Rows | None

    def with_exception_handling(self) -> Self:
        """This transform with two outputs, `(good, bad)`. Each bad row or unreadable file becomes a
        `BadRecord` in the second, and does not fail the job."""
        if self._rows is None:
            raise ValueError(
                "with_exception_handling() needs a format, without which no row is bad"
            )
        handling = copy.copy(self)
        handling._rows = replace(self._rows, passes_bad_rows=True)
        return handling
