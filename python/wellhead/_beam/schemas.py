"""Gives elements a Beam schema, and changes no coder."""

from collections.abc import Sequence
from typing import Any

from apache_beam.io.filesystem import FileMetadata
from apache_beam.pvalue import PCollection
from apache_beam.typehints import typehints
from apache_beam.typehints.row_type import RowTypeConstraint

from wellhead._beam.hints import coder_for

_OF_FILES = (("path", str), ("size_in_bytes", int), ("last_updated_in_seconds", float))


class _AnyWithSchema(RowTypeConstraint, typehints.AnyTypeConstraint):
    """To all but a transform that asks for its schema, it is `Any`.

    Beam picks the coders of later steps by the types that it infers, and a savepoint holds what
    those coders wrote. With a row's own type, a key such as `line.path` would get another.
    """

    def get_type_for(self, name: str) -> Any:
        return typehints.Any

    def type_check(self, instance: object) -> None:
        pass

    def _consistent_with_check_(self, sub: object) -> bool:
        return True

    def _inner_types(self) -> list[Any]:
        return []


def _values_of(file: FileMetadata) -> Any:
    return (getattr(file, name) for name, _ in _OF_FILES)


class _Files(_AnyWithSchema):
    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        # It reaches a worker with the step that makes data frames, which iterates over each row.
        FileMetadata.__iter__ = _values_of  # type: ignore[attr-defined]


def _with_hint(elements: PCollection[Any], hint: _AnyWithSchema) -> PCollection[Any]:
    # The user may have registered a coder for the class.
    if coder_for(hint) == coder_for(elements.element_type):
        elements.element_type = hint
    return elements


def with_schema(
    elements: PCollection[Any], row_class: type, fields: Sequence[tuple[str, Any]]
) -> PCollection[Any]:
    return _with_hint(elements, _AnyWithSchema(fields, row_class))


def with_schema_of_files(files: PCollection[Any]) -> PCollection[Any]:
    return _with_hint(files, _Files(_OF_FILES, FileMetadata))
