"""What a read with `batches="arrow"` needs beside the batches that Rust makes."""

import pickle
from dataclasses import replace
from typing import Any

import pyarrow as pa  # type: ignore[import-untyped]
from apache_beam import coders
from apache_beam.pvalue import PCollection

from wellhead import _arguments
from wellhead._beam.chunks import expand_chunks
from wellhead._beam.hints import coder_for
from wellhead._rows.schemas import Shape

# Those of a `Decimal`, as `WriteFiles` has them in Parquet.
_DIGITS = (38, 18)


def is_chosen(batches: object) -> bool:
    """Checks the argument `batches` of a ready-made read."""
    if not isinstance(batches, str):
        _arguments.flag(batches, "batches")
    elif batches != "arrow":
        raise ValueError(f'batches must be True, False or "arrow", not {batches!r}')
    return isinstance(batches, str)


class BatchCoder(coders.Coder):
    """Beam would size a batch by encoding it."""

    def encode(self, value: Any) -> bytes:
        return pickle.dumps(value, protocol=5)

    def decode(self, encoded: bytes) -> Any:
        return pickle.loads(encoded)

    def estimate_size(self, value: Any) -> int:
        return int(value.get_total_buffer_size())


def expand_batches(chunks: PCollection[Any]) -> PCollection[Any]:
    """The batches in `chunks`. They get Beam's own coder, which Flink's Reshuffle needs."""
    return expand_chunks(chunks, coder_for(pa.RecordBatch), pa.RecordBatch, in_chunks=BatchCoder())


def in_columns(shape: Shape, depth: int = 0) -> Shape:
    """`shape`, with types that a column can have."""
    if depth > 1 and shape.default is not None:
        raise ValueError(
            f'With batches="arrow", the nested field {shape.name!r} can default only to None'
        )
    children = tuple(in_columns(child, depth + 1) for child in shape.children)
    digits = shape.digits or (_DIGITS if shape.kind == "decimal" else None)
    return replace(shape, children=children, digits=digits)


def _leaf_type(shape: Shape) -> Any:
    if shape.digits:
        return pa.decimal128(*shape.digits)
    if shape.kind == "datetime":
        return pa.timestamp("us", "UTC")
    return pa.type_for_alias(shape.kind.lower().replace("boolean", "bool"))


def _for_column(shape: Shape, value: Any) -> object:
    """`value` as pyarrow takes it. It raises unless a column of `shape` holds that very value."""
    parts = shape.children
    if value is None:
        return None
    if shape.kind == "list" and not isinstance(value, str | bytes):
        return [_for_column(parts[0], item) for item in value]
    if shape.kind == "map":
        return [(_for_column(parts[0], k), _for_column(parts[1], v)) for k, v in value.items()]
    if shape.kind == "row":
        return {part.name: _for_column(part, getattr(value, part.name)) for part in parts}
    if shape.kind == "timestamp":
        return value.micros
    held = pa.scalar(value, _leaf_type(shape)).as_py()
    if held != value and not shape.kind.startswith("Float"):
        raise ValueError(f"it would become {held!r}")
    return value


def defaults_of(shape: Shape | None) -> dict[str, object]:
    defaults = {}
    for field in (it for it in (shape.children if shape else ()) if it.default is not None):
        try:
            defaults[field.name] = _for_column(field, field.default)
        except (AttributeError, OverflowError, TypeError, ValueError) as error:
            raise ValueError(
                f'With batches="arrow", the default {field.default!r} of the field '
                f"{field.name!r} has to be of that field's type: {error}"
            ) from None
    return defaults


def fill_defaults(batch: Any, defaults: dict[str, object]) -> Any:
    for name, default in defaults.items():
        place = batch.schema.get_field_index(name)
        if (column := batch.column(place)).null_count:
            filled = column.fill_null(pa.scalar(default, column.type))
            batch = batch.set_column(place, batch.field(place), filled)
    return batch
