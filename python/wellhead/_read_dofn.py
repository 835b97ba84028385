"""The splittable DoFn that reads one split."""

import atexit
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam import coders

from wellhead import _beam, _native
from wellhead._chunks import in_windows_of
from wellhead._log import warn_throttled
from wellhead._source_adapter import SourceAdapter
from wellhead._splittable import WATERMARKS, Element, SplittableDoFn, Tracker
from wellhead._submission import Needs

atexit.register(_native.close_parked_readers)


@dataclass(frozen=True)
class ReadSettings:
    """Times are microseconds."""

    poll_interval: int
    max_records: int
    max_time: int
    finalize_deadline: int
    # How long a split that has ended waits on Flink for its acknowledgements to become safe.
    linger: int = 0


class ReadRestrictionCoder(coders.Coder):
    def encode(self, value: _native.ReadRestriction) -> bytes:
        return value.encode()

    def decode(self, encoded: bytes) -> _native.ReadRestriction:
        return _native.ReadRestriction.decode(encoded)


class ReadDoFn(SplittableDoFn):
    _unpickled = (*SplittableDoFn._unpickled, "_readers", "_turn")
    _readers: _native.Readers
    _turn: _native.ReadTurn | None = None

    def __init__(self, pipeline: beam.Pipeline, name: str, settings: ReadSettings) -> None:
        needs = Needs(endless=True, interval=settings.poll_interval, may_acknowledge=True)
        super().__init__(pipeline, ReadRestrictionCoder(), needs)
        self._options = pipeline.options
        self._name = name
        self._settings = settings

    def initial_restriction(self, element: Element) -> _native.ReadRestriction:
        restriction = _native.ReadRestriction.initial()
        self.announce(restriction.resume)
        return restriction

    def create_tracker(self, restriction: _native.ReadRestriction) -> Tracker:
        return Tracker(_native.ReadTracker(restriction))

    def start_bundle(self) -> None:
        super().start_bundle()
        if not hasattr(self, "_readers"):
            self.stage()
            self._readers = _native.Readers(self._transform, self._runner, self._settings)
        self._readers.start_bundle()

    @beam.DoFn.unbounded_per_element()  # type: ignore[untyped-decorator]
    def process(
        self,
        split: Any,
        element: Any = beam.DoFn.WindowedValueParam,
        finalizer: Any = beam.DoFn.BundleFinalizerParam,
        tracker: Any = beam.DoFn.RestrictionParam(),
        estimator: Any = beam.DoFn.WatermarkEstimatorParam(WATERMARKS),
    ) -> Iterator[Any]:
        self._finalizer = finalizer
        residual = self._readers.rescheduled(tracker.current_restriction())
        resume = residual.resume
        if resume is None:
            return
        if self.admit(resume):
            turn = self._turn = self._readers.begin(split, residual, self._load)
            try:
                while turn.has_budget() and tracker.try_claim(None):
                    if chunk := turn.read():
                        yield in_windows_of(element, *chunk)
                residual, commit = turn.finish()
            finally:
                turn.close()
            if commit is not None:
                finalizer.register(functools.partial(self._acknowledge, commit))
            self.announce(residual.resume)
        tracker.try_claim(residual)
        self.hand_back(tracker, estimator, resume, residual.resume)

    def finish_bundle(self) -> None:
        self._readers.finish_bundle()
        super().finish_bundle()

    def teardown(self) -> None:
        # After an error in a later step, a traceback may keep `process` from being closed.
        if self._turn is not None:
            self._turn.close()
        if hasattr(self, "_readers"):
            self._readers.close()
        super().teardown()

    def _load(self, pickled: bytes) -> SourceAdapter:
        return SourceAdapter(_beam.loads(pickled), self._options)

    def _acknowledge(self, commit: _native.Commit) -> None:
        failures, expired = commit.run()
        consequence = "Its records may be delivered again."
        for error in failures:
            message = f"finalize_checkpoint() failed for a mark of {self._name}. {consequence}"
            warn_throttled(("failed", self._transform), message, error)
        if expired:
            message = (
                f"A mark of {self._name} was not finalized: the runner did not commit it within "
                f"finalize_deadline. {consequence}"
            )
            warn_throttled(("expired", self._transform), message)
