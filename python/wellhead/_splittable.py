"""What the splittable DoFns of the read and of Watch share."""

import functools
import secrets
import time
from typing import Any, TypeAlias

import apache_beam as beam
from apache_beam import coders
from apache_beam.io import iobase
from apache_beam.transforms.core import RestrictionProvider, WatermarkEstimatorProvider
from apache_beam.utils.timestamp import Duration, Timestamp

from wellhead import _beam, _native, _submission
from wellhead._log import LOGGER
from wellhead._runners import Runner, runner_of, runner_of_bundle

# A number and the encoded split or input. Flink keys its state by the element's encoding, so the
# element holds nothing that Python might encode in another way the next time.
Element: TypeAlias = tuple[int, bytes]


class Tracker(iobase.RestrictionTracker):
    """Beam's interface to a Rust tracker."""

    def __init__(self, tracker: _native.ReadTracker | _native.WatchTracker) -> None:
        self._tracker = tracker

    def current_restriction(self) -> Any:
        return self._tracker.restriction()

    def try_claim(self, position: Any) -> bool:
        return self._tracker.try_claim(position)

    def try_split(self, fraction_of_remainder: float) -> Any:
        return self._tracker.try_split(fraction_of_remainder)

    def check_done(self) -> None:
        self._tracker.check_done()

    def current_progress(self) -> iobase.RestrictionProgress:
        done = float(self._tracker.is_done())
        return iobase.RestrictionProgress(completed=done, remaining=1 - done)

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


class SplittableDoFn(beam.DoFn, RestrictionProvider):
    """Paces its turns, and has the pipeline checked when it is submitted."""

    # The attributes that hold native objects. They belong to one worker, and are not pickled.
    _unpickled: tuple[str, ...] = ("_stage", "_finalizer")
    _stage: _native.Stage
    _finalizer: Any

    def __init__(self, pipeline: beam.Pipeline, coder: coders.Coder, endless: bool) -> None:
        self._job = id(pipeline)
        self._transform = secrets.randbits(64)
        self._runner = runner_of(pipeline.runner)
        self._coder = coder
        self._may_warn_of_stall = endless

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self._unpickled}

    # Every runner asks for the restriction coder when it takes a pipeline in, before it pickles
    # the DoFn. The portable ones then ask for the display data. Beam hides an error from the first
    # call behind one of its own there, so the checks are made in the last call that each one makes.

    def restriction_coder(self) -> coders.Coder:
        if submission := _beam.submission():
            _submission.refuse_bundle_based(submission)
            if _submission.Graph(submission.pipeline).step_of(self):
                # Two runs of one pipeline object may share a worker, but not its caches.
                self._transform = secrets.randbits(64)
        return self._coder

    def display_data(self) -> dict[str, Any]:
        if submission := _beam.submission():
            graph = _submission.Graph(submission.pipeline)
            if step := graph.step_of(self):
                _submission.refuse_many_workers(submission, step.full_label)
                warning = _submission.stall_warning(submission, graph, step)
                if warning and self._may_warn_of_stall:
                    self._may_warn_of_stall = False
                    LOGGER.warning("%s", warning)
        return {}

    def restriction_size(self, element: Element, restriction: object) -> int:
        return 1

    def start_bundle(self) -> None:
        if not hasattr(self, "_stage"):
            if self._runner is Runner.OTHER:
                self._runner = runner_of_bundle()
            self._stage = _native.Stage(self._job, self._transform, self._runner)

    def admit(self, resume: _native.Resume, finalizer: Any) -> bool:
        """Whether to work on a restriction now, or else hand it back."""
        self._finalizer = finalizer
        return self._stage.admit(resume)

    def hand_back(self, tracker: Any, estimator: Any, residual: _native.Resume | None) -> None:
        """Ends a turn whose checkpoint is claimed and whose outputs are all emitted."""
        if residual is not None:
            watermark, delay = self._stage.defer(residual)
            estimator.set_micros(watermark)
            tracker.defer_remainder(Duration(micros=delay))

    def finish_bundle(self) -> None:
        nap = self._stage.finish_bundle()
        if nap and self._runner is Runner.FN_API:
            # Beam's state sampler draws the end of a bundle out by up to a fifth of its length.
            # FnApiRunner waits for finalization, which comes after that.
            self._finalizer.register(functools.partial(time.sleep, nap))
        elif nap:
            time.sleep(nap)

    def teardown(self) -> None:
        if hasattr(self, "_stage"):
            self._stage.close()
