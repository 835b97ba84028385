"""Wellhead's transforms for Beam YAML. Name them in a provider of the type `python`.

Each takes the arguments of the transform with the same name, as plain values.
"""

from typing import Any

import apache_beam as beam

import wellhead
from wellhead._yaml import config as _config
from wellhead._yaml import rows as _rows

__all__ = [
    "Aggregate",
    "Commit",
    "ReadFiles",
    "ReadFromKafka",
    "TailFiles",
    "WriteFiles",
    "WriteToKafka",
]


def ReadFiles(error_handling: Any = None, **config: Any) -> beam.PTransform[Any, Any]:
    """Emits the rows of each file that arrives. A line of text is a row with the field `line`."""
    return _rows.read(wellhead.ReadFiles(**_config.arguments(config)), config, error_handling)


def TailFiles(error_handling: Any = None, **config: Any) -> beam.PTransform[Any, Any]:
    """Emits a row with `path`, `offset` and `text` for each line, or else a row of the schema."""
    return _rows.read(wellhead.TailFiles(**_config.arguments(config)), config, error_handling)


vars(TailFiles)["_yaml_requires_inputs"] = False


def ReadFromKafka(error_handling: Any = None, **config: Any) -> beam.PTransform[Any, Any]:
    """Emits a row of the schema for each value. With no format, it emits a `KafkaRecord`."""
    if config.get("format") is None and not config.get("batches"):
        config["with_metadata"] = True
    return _rows.read(wellhead.ReadFromKafka(**_config.arguments(config)), config, error_handling)


def Aggregate(
    results: Any = None, keys: Any = None, window_size: Any = None, window_period: Any = None
) -> beam.PTransform[Any, Any]:
    """Takes Arrow batches. `results` has a field and a function for each name."""
    named = _config.mapping({} if results is None else results, "results", "{total: [amount, sum]}")
    return wellhead.Aggregate(keys, _config.windows(window_size, window_period), **named)


def WriteFiles(**config: Any) -> beam.PTransform[Any, Any]:
    """Emits a row with the field `path` for each file that it has published."""
    write = wellhead.WriteFiles(**_config.arguments(config))
    return _rows.Composite(lambda rows: _rows.as_paths(rows | write))


def WriteToKafka(format: Any = None, key: Any = None, **config: Any) -> beam.PTransform[Any, Any]:
    """Writes rows that have the fields `key` and `value`. With `format: jsonl`, each value is a
    whole row, and `key` names the field that is its key."""
    if format not in (None, "jsonl") or not isinstance(key, str | None) or (key and not format):
        raise ValueError("format must be jsonl, and key, which is the name of a field, needs it")
    config["with_headers"] = format is None
    write = wellhead.WriteToKafka(**config)
    if format is None:
        return write
    return _rows.Composite(lambda rows: rows | beam.Map(_rows.as_record, key) | write)


def Commit(**config: Any) -> beam.PTransform[Any, Any]:
    """Marks the end of the work on the records of the transform that has `state`."""
    return wellhead.Commit(**_config.arguments(config))
