"""Describes a `NamedTuple` class or a `pyarrow.Schema` to Rust, and to Beam."""

import collections.abc
import datetime
import decimal
import sys
import types
import typing
from dataclasses import dataclass, replace
from typing import Any, Optional

import numpy as np
from apache_beam import coders
from apache_beam.coders.typecoders import registry
from apache_beam.typehints import row_type, schemas
from apache_beam.utils.timestamp import Timestamp

from wellhead import _main_classes

_MAX_DEPTH = 64
# A name with a capital is Arrow's own.
_KINDS: dict[object, str] = {
    str: "Utf8",
    bytes: "Binary",
    bool: "Boolean",
    int: "Int64",
    float: "Float64",
    **{getattr(np, f"int{bits}"): f"Int{bits}" for bits in (8, 16, 32, 64)},
    **{getattr(np, f"float{bits}"): f"Float{bits}" for bits in (32, 64)},
    decimal.Decimal: "decimal",
    datetime.date: "Date32",
    datetime.datetime: "datetime",
    Timestamp: "timestamp",
}
_ARROWS_KINDS = {
    **dict.fromkeys(("string", "large_string", "string_view"), "Utf8"),
    **dict.fromkeys(("binary", "large_binary", "binary_view"), "Binary"),
    **{f"int{bits}": f"Int{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"UInt{bits}" for bits in (8, 16, 32, 64)},
    "bool": "Boolean",
    "float": "Float32",
    "double": "Float64",
    **dict.fromkeys(("date32[day]", "date64[ms]"), "Date32"),
}
_LISTS = (list, collections.abc.Sequence, collections.abc.Iterable)
_MAPS = (dict, collections.abc.Mapping)


@dataclass(frozen=True)
class Shape:
    """A field, the items of a list, or the keys or the values of a map."""

    name: str
    kind: str
    children: tuple["Shape", ...] = ()
    is_optional: bool = False
    # The precision and the scale of a decimal, if they are fixed.
    digits: tuple[int, int] | None = None
    # Without one, a row is a dict.
    row_class: type | None = None
    # What stands in for a value that is missing or empty.
    default: object = None

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        # Beam's coder for a row pickles its class by name.
        _main_classes.publish(self.row_class)


def _is_named_tuple(hint: object) -> bool:
    return isinstance(hint, type) and issubclass(hint, tuple) and hasattr(hint, "_fields")


def _hints_of(row_class: Any) -> dict[str, Any]:
    try:
        hints = typing.get_type_hints(row_class)
    except NameError as error:
        raise TypeError(f"A type in the schema {row_class.__name__} is unknown: {error}") from None
    if untyped := [name for name in row_class._fields if name not in hints]:
        raise TypeError(
            f"The field {untyped[0]!r} of the schema has no type. Use typing.NamedTuple."
        )
    return {name: hints[name] for name in row_class._fields}


def _optional(hint: object) -> Any:
    """`X` if `hint` is `X | None`, and else `None`."""
    if typing.get_origin(hint) not in (typing.Union, types.UnionType):
        return None
    others = [one for one in typing.get_args(hint) if one is not types.NoneType]
    return others[0] if len(others) == 1 else None


def _of_hint(name: str, hint: Any, path: tuple[str, ...]) -> Shape:
    if len(path) > _MAX_DEPTH:
        raise TypeError(
            f"The field {path[0]!r} holds itself, or is nested more than {_MAX_DEPTH} deep"
        )

    def child(own: str, given: object) -> Shape:
        return _of_hint(own, given, (*path, own))

    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if inner := _optional(hint):
        return replace(_of_hint(name, inner, path), is_optional=True)
    if isinstance(hint, typing.NewType):
        return _of_hint(name, hint.__supertype__, path)
    if origin in _LISTS and arguments:
        return Shape(name, "list", (child("item", arguments[0]),))
    if origin in _MAPS and arguments and arguments[0] in (str, int):
        return Shape(name, "map", (child("key", arguments[0]), child("value", arguments[1])))
    if _is_named_tuple(hint):
        defaults, fields = hint._field_defaults, []
        for field in (child(*each) for each in _hints_of(hint).items()):
            if field.name in defaults and defaults[field.name] is None and not field.is_optional:
                raise TypeError(f"The field {field.name!r} defaults to None, so make it Optional")
            has_default = field.name in defaults
            fields.append(
                replace(field, is_optional=True, default=defaults[field.name])
                if has_default
                else field
            )
        return Shape(name, "row", tuple(fields), row_class=hint)
    if isinstance(hint, type) and hint in _KINDS:
        return Shape(name, _KINDS[hint])
    raise TypeError(
        f"The field {'.'.join(path)!r} of the schema has the type {hint}, which cannot be read. "
        "Use str, bytes, int, float, bool, Decimal, date, datetime, Timestamp, a NamedTuple, or "
        "list[X], dict[str, X] or Optional[X] of those."
    )


def _of_arrow(field: Any) -> Shape:
    is_a, kind = sys.modules["pyarrow"].types, field.type
    shape = Shape(field.name, _ARROWS_KINDS.get(str(kind), ""), is_optional=field.nullable)
    if is_a.is_dictionary(kind):
        return _of_arrow(field.with_type(kind.value_type))
    if is_a.is_timestamp(kind):
        return replace(shape, kind="datetime" if kind.tz else "local_datetime")
    if is_a.is_decimal(kind) and kind.precision <= 38:
        return replace(shape, kind="decimal", digits=(kind.precision, kind.scale))
    if is_a.is_map(kind):
        return replace(
            shape, kind="map", children=(_of_arrow(kind.key_field), _of_arrow(kind.item_field))
        )
    if is_a.is_list(kind) or is_a.is_large_list(kind):
        return replace(shape, kind="list", children=(_of_arrow(kind.value_field),))
    if is_a.is_struct(kind):
        return replace(shape, kind="row", children=tuple(map(_of_arrow, kind)))
    if not shape.kind:
        raise TypeError(
            f"The field {field.name!r} of the schema has the type {kind}, which cannot be read"
        )
    return shape


def shape_of(schema: object) -> Shape:
    # Whoever has a schema of pyarrow's has imported it.
    if "pyarrow" in sys.modules and isinstance(schema, sys.modules["pyarrow"].Schema):
        return Shape("", "row", tuple(map(_of_arrow, schema)))
    if not _is_named_tuple(schema):
        raise TypeError(
            f"schema must be a typing.NamedTuple class or a pyarrow.Schema, not {schema!r}"
        )
    shape = _of_hint("", schema, ())
    _for_beam(schema)
    # Beam's default coder cannot pickle a class that was defined in a function.
    if "<locals>" in getattr(schema, "__qualname__", ""):
        registry.register_coder(schema, coders.RowCoder)
    return shape


def declared_shape(row_class: type) -> Shape | None:
    """That of a `NamedTuple` class whose fields all have types that a schema may have."""
    try:
        return _of_hint("", row_class, ()) if _is_named_tuple(row_class) else None
    except TypeError:
        return None


def _for_beam(hint: Any) -> Any:
    """Beam takes `X | None`, and an annotation that is text, for any object. So each class is given
    its schema here, before Beam makes one."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if inner := _optional(hint):
        return Optional[_for_beam(inner)]  # noqa: UP045
    if isinstance(hint, typing.NewType):
        return _for_beam(hint.__supertype__)
    if arguments:
        return origin[tuple(map(_for_beam, arguments))]
    if _is_named_tuple(hint):
        fields = [(name, _for_beam(each)) for name, each in _hints_of(hint).items()]
        schemas.typing_to_runner_api(row_type.RowTypeConstraint(fields, hint))  # type: ignore[arg-type]
    return hint
