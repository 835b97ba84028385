"""What a transform that takes batches checks of its input."""

from typing import Any

from apache_beam.pvalue import PCollection
from apache_beam.transforms.window import GlobalWindows


def check_batches(given: object, transform: str, remedy: str) -> PCollection[Any]:
    """`remedy` says how else to get windows."""
    if not isinstance(given, PCollection):
        raise TypeError(f"Apply {transform} to one PCollection. Join several with beam.Flatten.")
    if not isinstance(given.windowing.windowfn, GlobalWindows):
        raise ValueError(
            f"The input of {transform} is in windows, but a WindowInto puts a whole batch into "
            f"those of its earliest row. {remedy}"
        )
    return given
