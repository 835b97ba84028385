"""Elements, restrictions and their trackers, as Beam's interfaces want them."""

from typing import Any, TypeAlias

import apache_beam as beam
from apache_beam import coders
from apache_beam.io import iobase
from apache_beam.transforms.core import WatermarkEstimatorProvider
from apache_beam.utils.timestamp import Timestamp

from wellhead import _native

# A number and the encoded split or input. Flink keys its state by the element's encoding, so the
# element holds nothing that Python might encode in another way the next time.
Element: TypeAlias = tuple[int, bytes]


class ElementCoder(coders.Coder):
    """Differs from another exactly when the restriction coder does.

    Flink's job server names the coder of element-and-restriction pairs after the element's coder
    alone. Two splittable DoFns with one element coder would end up with one restriction coder.
    """

    def __init__(self, restriction_coder: coders.Coder) -> None:
        self._restriction_coder = restriction_coder

    def encode(self, value: Element) -> bytes:
        return value[0].to_bytes(8, "little", signed=True) + value[1]

    def decode(self, encoded: bytes) -> Element:
        return int.from_bytes(encoded[:8], "little", signed=True), encoded[8:]

    def is_deterministic(self) -> bool:
        return True

    def to_type_hint(self) -> Any:
        return beam.typehints.Tuple[int, bytes]


class RestrictionCoder(coders.Coder):
    def __init__(self, output_coder: coders.Coder | None) -> None:
        """`output_coder` is that of a Watch, whose restriction may hold outputs."""
        self._output_coder = output_coder

    def encode(self, value: _native.Restriction) -> bytes:
        return value.encode(self._output_coder)

    def decode(self, encoded: bytes) -> _native.Restriction:
        return _native.Restriction.decode(encoded, self._output_coder)

    def estimate_size(self, value: _native.Restriction) -> int:
        # Beam would encode all the seen keys once more, only to count the bytes.
        return value.stored_size


class _Progress(iobase.RestrictionProgress):
    def with_completed(self, completed: int) -> iobase.RestrictionProgress:
        # Beam's estimate of the emitted bytes is NaN until it has sized the first chunk, and may
        # be negative. A split could fail on either, and Prism would fail the job.
        return super().with_completed(completed) if completed > 0 else self


class Tracker(iobase.RestrictionTracker):
    def __init__(self, restriction: _native.Restriction) -> None:
        self._size = restriction.size
        self._tracker = _native.Tracker(restriction)

    def current_restriction(self) -> _native.Restriction:
        return self._tracker.restriction()

    def try_claim(self, position: None) -> _native.Tracker:
        """Gives the Rust tracker, with which the engine makes the turn's claims."""
        return self._tracker

    def try_split(self, fraction_of_remainder: float) -> Any:
        return self._tracker.try_split(fraction_of_remainder)

    def check_done(self) -> None:
        self._tracker.check_done()

    def current_progress(self) -> iobase.RestrictionProgress:
        # It is never zero, because Beam 2.76 divides by it if nothing was emitted.
        remaining = 1.0 if self._tracker.is_done() else max(1.0, self._size)
        return _Progress(completed=0.0, remaining=remaining)  # type: ignore[no-untyped-call]

    def is_bounded(self) -> bool:
        return self._tracker.is_bounded()


class _Estimator(iobase.WatermarkEstimator):
    """Passes the watermark to the runner. It has no state: the restriction holds the watermark."""

    _micros: int | None = None

    def set_micros(self, micros: int) -> None:
        self._micros = micros

    def current_watermark(self) -> Any:
        return None if self._micros is None else Timestamp(micros=self._micros)

    def observe_timestamp(self, timestamp: Timestamp) -> None:
        pass

    def get_estimator_state(self) -> None:
        return None


class _Watermarks(WatermarkEstimatorProvider):
    def initial_estimator_state(self, element: Element, restriction: object) -> None:
        return None

    def create_watermark_estimator(self, estimator_state: None) -> _Estimator:
        return _Estimator()


WATERMARKS = _Watermarks()
