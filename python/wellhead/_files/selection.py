"""File patterns, and the rules that say which of their files count, and when."""

import os
import re
from collections.abc import Iterable
from typing import TypeAlias, TypedDict

from wellhead import _arguments, _native
from wellhead._state.state import State
from wellhead._time import duration_micros

Pattern: TypeAlias = str | os.PathLike[str]
Rules: TypeAlias = str | Iterable[str]


def encoded(pattern: object, name: str = "file_pattern") -> bytes:
    """Bytes carry a path that is not UTF-8, which Beam's coder for `str` would refuse."""
    if not isinstance(pattern, str | os.PathLike):
        raise TypeError(f"{name} must be a str or a path, not {pattern!r}")
    as_bytes = os.fsencode(pattern)
    _native.check_pattern(as_bytes)
    return as_bytes


class Selection(TypedDict):
    include: list[bytes]
    exclude: list[bytes]
    recursive: bool
    skip_temporary: bool
    state_file: str | None


def selection_of(
    include: object, exclude: object, recursive: object, skip_temporary: object, state: State | None
) -> Selection:
    def rules(given: object, name: str) -> list[bytes]:
        each = (
            [given] if isinstance(given, str | bytes) or not isinstance(given, Iterable) else given
        )
        return [encoded(rule, f"each pattern of {name}") for rule in each]

    return Selection(
        include=rules(include, "include"),
        exclude=rules(exclude, "exclude"),
        recursive=_arguments.flag(recursive, "recursive"),
        skip_temporary=_arguments.flag(skip_temporary, "skip_temporary"),
        state_file=state.path if state else None,
    )


class Settle(TypedDict):
    settle: int | None
    marker: bytes | None


def settle_of(settle: object) -> Settle:
    if not isinstance(settle, str):
        wait = None if settle is None else duration_micros(settle, "settle")
        return Settle(settle=wait, marker=None)
    if not settle or {*"/\0*?"} & {*settle} or re.fullmatch(r"[\d.]+ ?[a-z]{0,3}", settle):
        raise ValueError(f"settle must be a duration, or the name of a marker file, not {settle!r}")
    return Settle(settle=None, marker=os.fsencode(settle))
