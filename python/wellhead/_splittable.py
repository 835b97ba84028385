"""What the splittable DoFns of the read and of Watch share."""

import functools
import secrets
import time
from collections.abc import Iterator
from typing import Any, TypeAlias

import apache_beam as beam
from apache_beam import coders
from apache_beam.io import iobase
from apache_beam.pvalue import PCollection
from apache_beam.transforms.core import RestrictionProvider, WatermarkEstimatorProvider
from apache_beam.utils.timestamp import Duration, Timestamp

from wellhead import _beam, _native, _submission
from wellhead._graph import Graph, Step
from wellhead._hints import with_coder
from wellhead._keeper import ENDED, NO_ENTRY, TICKS, CommitIfFused, Keeper
from wellhead._log import LOGGER, warn_throttled
from wellhead._runners import Runner, ask_prism_to_finalize, runner_of, runner_of_bundle

# A number and the encoded split or input. Flink keys its state by the element's encoding, so the
# element holds nothing that Python might encode in another way the next time.
Element: TypeAlias = tuple[int, bytes]


class _ElementCoder(coders.Coder):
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


class Tracker(iobase.RestrictionTracker):
    """Beam's interface to a Rust tracker."""

    def __init__(self, tracker: _native.ReadTracker | _native.WatchTracker, size: int = 1) -> None:
        self._size = size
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
        return iobase.RestrictionProgress(completed=done, remaining=(1 - done) * max(1, self._size))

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
    _stage: _native.Stage | None = None
    # Beam gives the bundle finalizer to `process` alone, and it is the same one for every bundle.
    _finalizer: Any = None
    _interruption: Exception | None = None
    _held_up = False

    def __init__(
        self,
        pipeline: beam.Pipeline,
        coder: coders.Coder,
        needs: _submission.Needs,
        keeper: Keeper | None,
    ) -> None:
        self.keeper = keeper
        self._job = id(pipeline)
        self._transform = secrets.randbits(64)
        self._runner = runner_of(pipeline.runner)
        self._coder = coder
        self._needs = needs
        self._warned: set[str] = set()

    def apply_to(self, elements: PCollection[Any], label: str, **sides: Any) -> PCollection[Any]:
        """Gives the chunks that come of `elements`."""
        coder = _ElementCoder(self._coder)
        with_coder(elements, coder, coder.to_type_hint())
        step = beam.ParDo(self, **sides)
        chunks: PCollection[Any]
        if self.keeper is None:
            chunks = elements | label >> step
        else:
            outputs = elements | label >> step.with_outputs(TICKS, ENDED, main="chunks")
            chunks, outputs[TICKS].element_type = outputs["chunks"], beam.typehints.Tuple[int, int]
            outputs[ENDED] | "CommitIfFused" >> CommitIfFused(self.keeper.token)
        return chunks

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self._unpickled}

    # Every runner asks for the restriction coder when it takes a pipeline in, before it pickles
    # the DoFn. The portable ones then ask for the display data. Beam hides an error from the first
    # call behind one of its own there, so the checks are made in the last call that will come.

    def restriction_coder(self) -> coders.Coder:
        if submission := _beam.submission():
            _submission.refuse_bundle_based(submission)
            _beam.lift_stream_deadline(submission.runner)
            _beam.release_finished_bundles(submission.runner)
            graph = Graph(submission.pipeline)
            if step := graph.step_of(self):
                # Two runs of one pipeline object may share a worker, but not its caches.
                self._transform = secrets.randbits(64)
                self.plan(submission, graph, step)
                # The wrapper of `--runtime_type_check` keeps the next call to itself.
                if getattr(step.transform, "fn", None) is not self:
                    self._review()
        return self._coder

    def plan(self, submission: _beam.Submission, graph: Graph, step: Step) -> None:
        """Notes what the workers need to know of the finished pipeline. It must not raise."""
        if self.keeper is not None:
            self.keeper.plan(submission, graph, step, self._needs.endless)

    def display_data(self) -> dict[str, Any]:
        self._review()
        if self.keeper is None:
            return {}
        return {"state_path": ascii(self.keeper.state.path), "state_name": self.keeper.state.name}

    def _review(self) -> None:
        if submission := _beam.submission():
            if self.keeper is not None and self.keeper.refusal is not None:
                raise self.keeper.refusal
            for warning in _submission.review(submission, self, self._needs):
                if warning not in self._warned:
                    self._warned.add(warning)
                    LOGGER.warning("%s", warning)

    def restriction_size(self, element: Element, restriction: object) -> int:
        return 1

    def stage(self) -> _native.Stage:
        # Not made in `setup`, which Beam skips for the copy that makes initial restrictions.
        if self._stage is None:
            if self._runner is Runner.UNKNOWN:
                self._runner = runner_of_bundle()
            self._stage = _native.Stage(self._job, self._transform, self._runner)
        return self._stage

    def session(self) -> _native.Session | None:
        """This run's hold on its state, if it has any."""
        self.stage()
        return self.keeper.session(self._transform, self._runner) if self.keeper else None

    def follow(self, entry: int | None, resume: _native.Resume, element: Any) -> Iterator[Any]:
        """The outputs by which the session hears that the turn on `resume` was delivered."""
        if self.keeper is not None:
            yield from self.keeper.follow(entry, resume.watermark, element)

    def remind(self, resume: _native.Resume, element: Any) -> Iterator[Any]:
        """The outputs of a turn that was not admitted. They get Commit to look at the watermark."""
        if self._held_up:
            yield from self.follow(NO_ENTRY, resume, element)

    def announce(self, resume: _native.Resume | None) -> None:
        """Notes a new restriction, before the runner can see it."""
        overtaken_at = None if resume is None else self.stage().announce(resume)
        if overtaken_at is not None:
            message = (
                "An input arrived after Prism had moved its step's watermark on to "
                f"{Timestamp(micros=overtaken_at)}. Its outputs before that time are late: give "
                "the windows an allowed_lateness, or supply all inputs at the start."
            )
            warn_throttled(("overtaken", self._transform), message)

    def admit(self, resume: _native.Resume) -> bool:
        """Whether to work on a restriction now, or else hand it back."""
        # After a restart, nothing is emitted until the windows that were written are closed again.
        session = self.session()
        self._held_up = session is not None and not session.is_open()
        if self._held_up or not self.stage().admit(resume):
            return False
        if hold := self.stage().retire(resume):
            self._finalizer.register(hold.release)
        return True

    def hand_back(
        self,
        tracker: Any,
        estimator: Any,
        resume: _native.Resume,
        residual: _native.Resume | None,
        soon: bool = False,
    ) -> None:
        """Ends a turn on `resume`, whose checkpoint is claimed and whose outputs are emitted.

        `soon` asks for another turn within a second, whether or not any work will be due.
        """
        if residual is not None:
            watermark, delay = self.stage().defer(resume, residual)
            estimator.set_micros(watermark)
            delay = max(delay, 50_000) if self._held_up else delay
            tracker.defer_remainder(Duration(micros=min(delay, 1_000_000) if soon else delay))

    def start_bundle(self) -> None:
        if self._interruption is not None:
            raise self._interruption
        if self.keeper is not None:
            self.keeper.start_bundle()

    def finish_bundle(self) -> None:
        nap = self.stage().finish_bundle()
        if self._finalizer is not None:
            ask_prism_to_finalize(self._finalizer)
            if self.keeper is not None:
                self.keeper.finish_bundle(self._finalizer)
        if nap and self._runner is Runner.FN_API:
            # Beam's state sampler draws the end of a bundle out by up to a fifth of its length.
            # FnApiRunner waits for finalization, which comes after that.
            self._finalizer.register(functools.partial(self._nap, nap))
        elif nap:
            time.sleep(nap)

    def _nap(self, seconds: float) -> None:
        try:
            time.sleep(seconds)
        except Exception as error:
            # It comes from a signal handler, and Beam would only log it.
            self._interruption = error

    def teardown(self) -> None:
        if self._stage is not None:
            self._stage.close()
