"""Type hints and coders, each from the other."""

import inspect
import typing
from typing import Any

from apache_beam import coders
from apache_beam.coders.typecoders import registry
from apache_beam.typehints import native_type_compatibility, typehints

from wellhead import _beam


class CodedAs(typehints.AnyTypeConstraint):
    """A hint that carries its own coder.

    Beam finds a PCollection's coder by looking its element type up in a global registry. An entry
    for the user's type would change every other PCollection of that type, and would lose the
    coder's arguments.
    """

    def __init__(self, coder: coders.Coder) -> None:
        self.coder = coder

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CodedAs) and self.coder == other.coder

    def __hash__(self) -> int:
        return hash(type(self.coder))

    def __repr__(self) -> str:
        return f"CodedAs[{self.coder}]"


class _CarriedCoder(coders.Coder):
    @classmethod
    def from_type_hint(cls, typehint: CodedAs, registry: object) -> Any:
        return typehint.coder


_beam.register_hint(CodedAs, _CarriedCoder)


class _WithTypeHint(coders.Coder):
    """Beam cannot rebuild a pipeline from its proto unless every coder names a type."""

    def __init__(self, coder: coders.Coder) -> None:
        self._coder = coder

    def encode(self, value: Any) -> bytes:
        return self._coder.encode(value)

    def decode(self, encoded: bytes) -> Any:
        return self._coder.decode(encoded)

    def is_deterministic(self) -> bool:
        return self._coder.is_deterministic()

    def to_type_hint(self) -> CodedAs:
        return CodedAs(self)


def hint_for(coder: coders.Coder) -> Any:
    """An element type for which Beam picks `coder`: the plain type, where that does it."""
    try:
        hint = native_type_compatibility.convert_to_beam_type(coder.to_type_hint())
    except NotImplementedError:
        return CodedAs(_WithTypeHint(coder))
    return hint if coder_for(hint) == coder else CodedAs(coder)


def coder_for(hint: Any) -> coders.Coder:
    return registry.get_coder(native_type_compatibility.convert_to_beam_type(hint))


def return_hint(function: object) -> Any:
    """The return annotation of a function or a callable object, or `Any`."""
    try:
        target = function if inspect.isroutine(function) else type(function).__call__
        return typing.get_type_hints(target).get("return", Any)
    except (NameError, TypeError):
        return Any
