"""The formats of rows, and their settings."""

import dataclasses
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal, TypeAlias

from wellhead import _arguments


def _character(value: object, name: str) -> None:
    if not isinstance(value, str) or len(value) != 1:
        raise ValueError(f"{name} must be one character, not {value!r}")


def _text(value: object, name: str) -> None:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {value!r}")


def _one_of(*allowed: str) -> Callable[[object, str], object]:
    return lambda value, name: _arguments.choice(value, name, allowed)


_CHECKS: dict[str, Callable[[object, str], object]] = {
    **dict.fromkeys(("delimiter", "quote", "escape"), _character),
    **dict.fromkeys(("encoding", "date_format"), _text),
    **dict.fromkeys(("header", "day_first"), _arguments.flag),
    "skip_lines": lambda value, name: _arguments.count(value, name, least=0),
    "timezone": lambda value, _: str(value),
    "decimal": _one_of(".", ","),
    "repeated_hour": _one_of("first", "second"),
    "epoch_unit": _one_of("s", "ms", "us", "ns"),
}


@dataclass(frozen=True)
class _Format:
    _name: ClassVar[str]

    def __post_init__(self) -> None:
        self._settings()

    def _settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"format": self._name}
        for field in dataclasses.fields(self):
            name, value = field.name, getattr(self, field.name)
            if value is not None or (field.default is not None and name != "quote"):
                checked = _CHECKS[name](value, name)
                value = value if checked is None else checked
            settings[name] = value
        return settings


@dataclass(frozen=True, kw_only=True)
class _WithTimes(_Format):
    day_first: bool | None = None
    date_format: str | None = None
    timezone: str = "UTC"
    repeated_hour: Literal["first", "second"] | None = None
    epoch_unit: Literal["s", "ms", "us", "ns"] | None = None


@dataclass(frozen=True)
class Text(_Format):
    """Each line is a `str`. The settings are as for `Csv`."""

    _name = "text"
    encoding: str = "utf-8"
    _: KW_ONLY
    skip_lines: int = 0


@dataclass(frozen=True)
class Csv(_WithTimes):
    """Fields with a comma, a semicolon, a tab or a bar between them.

    Attributes:
        delimiter: what separates the fields. By default the header shows it.
        encoding: that of files without a byte-order mark.
        decimal: what stands before the fraction of a number. Without it, `1,234` is bad.
        quote: what may enclose a field, or `None` if nothing does.
        escape: what takes the meaning from the next character within quotes.
        header: without one, the columns are the schema's fields, in order.
        skip_lines: how many lines to pass over at the start of each file.
        day_first: whether `01/02/2026` is the first of February. Without it, such a date is bad.
        date_format: a `strptime` format, which is tried before the usual spellings.
        timezone: that of times which name none.
        repeated_hour: which is meant by a local time that came twice, as the clocks went back.
        epoch_unit: what a number counts since 1970. By default its size shows that.
    """

    _name = "csv"
    delimiter: str | None = None
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    _: KW_ONLY
    quote: str | None = '"'
    escape: str | None = None
    header: bool = True
    skip_lines: int = 0


@dataclass(frozen=True)
class JsonLines(_WithTimes):
    """A JSON object on each line. The settings are as for `Csv`."""

    _name = "jsonl"
    encoding: str = "utf-8"
    _: KW_ONLY
    decimal: Literal[".", ","] | None = None
    skip_lines: int = 0


@dataclass(frozen=True, kw_only=True)
class Parquet(_WithTimes):
    """Its settings are as for `Csv`, and apply where a column has to be converted."""

    _name = "parquet"
    decimal: Literal[".", ","] | None = None


@dataclass(frozen=True, kw_only=True)
class Avro(_WithTimes):
    """Avro's container files. The settings are as for `Parquet`."""

    _name = "avro"
    decimal: Literal[".", ","] | None = None


FormatLike: TypeAlias = (
    Literal["text", "csv", "jsonl", "parquet", "avro"] | Text | Csv | JsonLines | Parquet | Avro
)
NAMED = {one._name: one for one in (Text, Csv, JsonLines, Parquet, Avro)}


def settings_of(format: object) -> dict[str, Any]:
    if format is None:
        return {"format": None}
    if isinstance(format, str) and format in NAMED:
        format = NAMED[format]()
    if not isinstance(format, _Format):
        raise ValueError(
            f"format must be one of {', '.join(map(repr, NAMED))}, or settings such as "
            f"wellhead.Csv(delimiter=';'), not {format!r}"
        )
    return format._settings()
