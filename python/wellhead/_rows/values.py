"""The rarer kinds of value that rows hold, as those that Rust writes."""

import dataclasses
import datetime
import enum
import os
import uuid
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np
from apache_beam.pvalue import Row
from apache_beam.utils.timestamp import Duration, Timestamp

__all__ = ["Decimal", "Timestamp", "plain"]


def plain(value: Any) -> object:
    if isinstance(value, Row):
        return value.as_dict()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, np.generic | np.ndarray):
        # With nanoseconds, numpy would give a bare number.
        unit = {"M": "datetime64[us]", "m": "timedelta64[us]"}.get(value.dtype.kind)
        return (value.astype(unit) if unit else value).tolist()
    if isinstance(value, datetime.datetime):
        # The `NaT` of pandas is unequal to itself.
        return None if value != value else datetime.datetime.combine(value, value.timetz())
    if isinstance(value, Duration):
        return datetime.timedelta(microseconds=value.micros)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, uuid.UUID):
        return str(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(
        f"it is of the type {type(value).__qualname__}. Make it text, bytes, a number, a date, a "
        "time, or a list, a dict or a NamedTuple of those"
    )
