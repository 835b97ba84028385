"""Has each transform take and give rows with a schema, as Beam YAML's own do."""

import base64
import datetime
import decimal
import json
from collections.abc import Callable, Mapping
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.pvalue import PCollection, Row
from apache_beam.utils.timestamp import Timestamp

from wellhead._rows.reading import ReadsRows
from wellhead._yaml.config import mapping


class Composite(beam.PTransform[Any, Any]):
    def __init__(self, expand: Callable[[Any], Any]) -> None:
        super().__init__()
        self._expand = expand

    def expand(self, input_or_inputs: Any) -> Any:
        return self._expand(input_or_inputs)


def as_paths(paths: PCollection[str]) -> PCollection[Any]:
    rows: PCollection[Any] = paths | "AsRows" >> beam.Map(lambda text: Row(path=text))
    return rows


def read(transform: ReadsRows, config: Mapping[str, Any], error_handling: object) -> Composite:
    """`config` is what `transform` was made of."""
    in_arrow = config.get("batches") == "arrow"
    if not in_arrow and (config.get("batches") or config.get("with_path")):
        raise ValueError("In YAML, batches must be arrow, and with_path needs that")
    if not in_arrow and config.get("with_metadata") and config.get("format"):
        raise ValueError("In YAML, with_metadata together with a format needs batches: arrow")
    errors = None
    if error_handling is not None:
        settings = mapping(error_handling, "error_handling", "{output: bad}")
        if [*settings] != ["output"] or not isinstance(errors := settings["output"], str):
            raise ValueError(f"error_handling takes the name of an output alone, not {settings!r}")
        if errors == "good":
            raise ValueError("The output named good is that of the rows. Choose another name.")
        transform = transform.with_exception_handling()

    def as_rows(elements: PCollection[Any]) -> Any:
        if elements.element_type is str:
            return elements | "AsRows" >> beam.Map(lambda text: Row(line=text))
        if elements.element_type == beam.typehints.Any:
            raise ValueError("In YAML, rows need a schema, such as {user: str, amount: float}")
        return elements

    def expand(start: Any) -> Any:
        outputs = start | transform
        if errors is None:
            return as_rows(outputs)
        return {"good": as_rows(outputs.good), errors: outputs.bad}

    return Composite(expand)


def _plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Timestamp):
        return value.to_rfc3339()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, decimal.Decimal):
        return str(value)
    if isinstance(value, Mapping):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return value.item() if isinstance(value, np.generic) else value


def as_record(row: Any, key_field: str | None) -> tuple[bytes | None, bytes]:
    """The key and the value of a row in Kafka."""
    key = None if key_field is None else getattr(row, key_field)
    if not isinstance(key, bytes | None):
        key = str(_plain(key)).encode()
    return key, json.dumps(_plain(row), ensure_ascii=False, allow_nan=False).encode()
