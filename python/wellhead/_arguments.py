"""Checks of arguments and of what users' code returns. Each error names what is allowed."""

import inspect
import numbers
import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from apache_beam import coders

from wellhead._parsing import collector_paused

T = TypeVar("T")

LARGEST_COUNT = 2**63 - 1


def count(value: object, name: str, least: int = 1) -> int:
    """A whole number of at least `least`."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, numbers.Real) and value < least:
        raise ValueError(f"{name} must be >= {least}, got {value!r}")
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    return min(int(value), LARGEST_COUNT)


def flag(value: object, name: str) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def choice(value: object, name: str, allowed: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}")
    return value


def text_or_pattern(value: object, name: str) -> str | None:
    """A compiled pattern becomes its text, with its flags in it."""
    if isinstance(value, re.Pattern) and isinstance(value.pattern, str):
        flags = {re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}
        return "".join(f"(?{f})" for flag, f in flags.items() if value.flags & flag) + value.pattern
    if value is not None and not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {value!r}")
    return value


def function(value: T, name: str) -> T:
    if not callable(value):
        raise TypeError(f"{name} must be callable, not {value!r}")
    return value


def check_takes(
    value: Callable[..., object], name: str, arguments: Sequence[str], keywords: Sequence[str]
) -> None:
    """Fails unless `value` can be called with such arguments, where Python can tell."""
    try:
        with collector_paused():  # A built-in function's signature is parsed from text.
            signature = inspect.signature(value, follow_wrapped=False)
        signature.bind(*arguments, **dict.fromkeys(keywords))
    except ValueError:
        pass
    except TypeError as error:
        wanted = ", ".join([*arguments, *keywords])
        raise TypeError(f"{name} must take {wanted} as its arguments: {error}") from None


def coder(value: object, name: str) -> coders.Coder:
    if not isinstance(value, coders.Coder):
        raise TypeError(f"{name} must be an instance of a Beam Coder, not {value!r}")
    return value


def result_of(owner: object, method: str) -> str:
    """What errors call the value that a method of the user's returned."""
    return f"the result of {type(owner).__qualname__}.{method}()"


def not_implemented(owner: object, method: str) -> NotImplementedError:
    return NotImplementedError(f"{type(owner).__qualname__} must override {method}()")
