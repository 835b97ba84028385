"""Makes the arguments of a transform of the plain values in a YAML file."""

# Beam's schemas take `int | None` for any object.
# ruff: noqa: UP045

import datetime
import decimal
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Optional

from apache_beam.transforms.window import FixedWindows, SlidingWindows, WindowFn
from apache_beam.utils.timestamp import Timestamp

from wellhead._rows.formats import NAMED
from wellhead._state.state import State
from wellhead._time import duration_micros

_TYPES: dict[str, type] = {
    "str": str,
    "bytes": bytes,
    "int": int,
    "float": float,
    "bool": bool,
    "decimal": decimal.Decimal,
    "date": datetime.date,
    "timestamp": Timestamp,
}


def mapping(given: object, name: str, example: str) -> dict[str, Any]:
    # YAML reads a key such as `on` or `2026` as a truth value or a number.
    if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in given):
        raise ValueError(
            f"{name} must be a mapping such as {example}, with its keys as text, not {given!r}"
        )
    return dict(given)


def _state(given: object) -> State:
    return State(**mapping(given, "state", "{path: jobs.db, name: orders}"))


def _format(given: object) -> object:
    if isinstance(given, str):
        return given
    settings = mapping(given, "format", "{type: csv, delimiter: ';'}")
    if not isinstance(name := settings.pop("type", None), str) or name not in NAMED:
        raise ValueError(f"The type of a format must be one of {', '.join(NAMED)}, not {name!r}")
    return NAMED[name](**settings)


def _type(field: str, given: object) -> object:
    name = given.strip().lower() if isinstance(given, str) else ""
    if (kind := _TYPES.get(name.removesuffix("?"))) is None:
        raise ValueError(
            f"The type of the field {field!r} must be one of {', '.join(_TYPES)}, with a ? if it "
            f"is optional, not {given!r}"
        )
    return Optional[kind] if name.endswith("?") else kind


def _schema(given: object) -> object:
    fields = mapping(given, "schema", "{user: str, amount: float}")
    row: Any = NamedTuple("Row", [(name, _type(name, kind)) for name, kind in fields.items()])  # type: ignore[misc]
    # So that it is taken for a class that cannot be imported.
    row.__qualname__ = "_schema.<locals>.Row"
    return row


_CONVERSIONS: dict[str, Callable[[object], object]] = {
    "state": _state,
    "format": _format,
    "schema": _schema,
}


def arguments(config: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in config.items() if value is not None}
    return dict(config) | {it: make(given[it]) for it, make in _CONVERSIONS.items() if it in given}


def windows(size: object, period: object) -> WindowFn | None:
    if size is None and period is not None:
        raise ValueError("window_period needs a window_size")
    if size is None:
        return None
    seconds = duration_micros(size, "window_size", positive=True) / 1e6
    if period is None:
        return FixedWindows(seconds)
    return SlidingWindows(seconds, duration_micros(period, "window_period", positive=True) / 1e6)
