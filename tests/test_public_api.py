"""The public API is kept. `fixtures/api.txt` lists it, and may only gain lines."""

import inspect
from pathlib import Path

import wellhead
import wellhead.yaml

LISTING = Path(__file__).parent / "fixtures" / "api.txt"


def parameters(name, function):
    """One line for each, with all that a caller can depend on."""
    yield name
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name != "self":
            where = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else place
            need = "required" if parameter.default is parameter.empty else "optional"
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                need = "many"
            yield f"{name}: {parameter.name} {where} {need}"


def members(name, value):
    if inspect.ismodule(value):
        for member in value.__all__:
            yield from members(f"{name}.{member}", getattr(value, member))
    elif inspect.isclass(value):
        yield from parameters(name, value) if issubclass(value, tuple) else [name]
        ours = [base for base in value.__mro__ if base.__module__.startswith("wellhead")]
        for member in {member for base in ours for member in vars(base)}:
            if not member.startswith("_") or member in (
                "__init__",
                "__call__",
                "__or__",
                "__and__",
            ):
                yield from members(f"{name}.{member}", getattr(value, member))
    else:
        yield from parameters(name, value) if inspect.isroutine(value) else [name]


def test_the_public_api_is_the_listed_one():
    listed = [*members("wellhead", wellhead), *members("wellhead.yaml", wellhead.yaml)]
    assert sorted(listed) == LISTING.read_text().splitlines()
