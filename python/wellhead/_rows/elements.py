"""What Rust makes rows and bad records of."""

# Beam's schemas take `int | None` for any object.
# ruff: noqa: UP045

from typing import NamedTuple, Optional

from apache_beam.utils.timestamp import Timestamp

from wellhead._beam import internals

__all__ = ["TIMESTAMP_ATTRIBUTES", "BadRecord", "Timestamp"]

TIMESTAMP_ATTRIBUTES = internals.timestamp_attributes()


class BadRecord(NamedTuple):
    """A row that cannot be used, or as much of a file as cannot be read.

    Attributes:
        path: its file, or Kafka's topic and partition, as in `orders-3`.
        line: the number of its line or row, from 1, or its offset in Kafka, if it has one.
        data: its bytes. A row of Parquet or Avro is given as JSON.
        error: what is wrong, with the field if there is one.
    """

    path: str
    line: Optional[int]
    data: bytes
    error: str
