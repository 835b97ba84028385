"""The splittable DoFn of both primitives. It passes turns between Beam and the engine."""

import functools
import secrets
import time
from collections.abc import Iterator, Mapping
from typing import Any

import apache_beam as beam
from apache_beam import coders
from apache_beam.pvalue import PCollection
from apache_beam.transforms.core import RestrictionProvider
from apache_beam.utils.timestamp import Duration, Timestamp

from wellhead import _native
from wellhead._beam import (
    acks,
    long_runs,
    metrics,
    runners,
    source_bundle,
    stopping,
    submission,
    worker,
)
from wellhead._beam.chunks import in_windows_of
from wellhead._beam.graph import Graph, label_of, public_label_of
from wellhead._beam.hints import with_coder
from wellhead._beam.primitive import Plan, Primitive
from wellhead._beam.runners import Runner
from wellhead._beam.tracker import WATERMARKS, Element, ElementCoder, RestrictionCoder, Tracker
from wellhead._log import LOGGER, warn_once, warn_throttled

# Keeps the names of side inputs apart from those of the parameters of `process`.
_SIDE = "side_"


def run_turns(
    elements: PCollection[Any],
    label: str,
    primitive: Primitive,
    side_inputs: Mapping[str, Any] | None = None,
) -> PCollection[Any]:
    """Gives the chunks that come of `elements`."""
    coder = ElementCoder(RestrictionCoder(primitive.output_coder))
    with_coder(elements, coder, coder.to_type_hint())
    sides = {_SIDE + name: side for name, side in (side_inputs or {}).items()}
    step = beam.ParDo(SplittableDoFn(id(elements.pipeline), primitive), **sides)
    if primitive.binding is not None:
        return primitive.binding.apply(elements, label, step)
    chunks: PCollection[Any] = elements | label >> step
    return chunks


class SplittableDoFn(beam.DoFn, RestrictionProvider):
    # These belong to one worker, and are not pickled.
    _UNPICKLED = ("_engine", "_profile", "_turn", "_finalizer", "_bundle")
    _engine: _native.Engine | None = None
    _profile: _native.RunnerProfile
    _turn: _native.Turn | None = None
    _bundle: source_bundle.SourceBundle
    # Beam gives the bundle finalizer to `process` alone, and it is the same one for every bundle.
    _finalizer: Any = None
    _interruption: Exception | None = None

    def __init__(self, job: int, primitive: Primitive) -> None:
        self.primitive = primitive
        self._job = job
        self._run = 0
        # The result of the checks of the latest submission. With neither, none were made.
        self._plan: Plan | None = None
        self._refusal: ValueError | None = None
        self._warned: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self._UNPICKLED}

    # Beam asks for the restriction coder whenever it turns the pipeline into a proto, before it
    # pickles the DoFn, and then for the display data. It hides an error from the first call behind
    # one of its own, so a refusal is raised in the last call that will come.

    def restriction_coder(self) -> coders.Coder:
        # Two runs of one pipeline object may share a worker, but not its caches or its checks.
        self._run, self._plan, self._refusal = secrets.randbits(64), None, None
        if submitted := submission.current():
            runners.refuse_bundle_based(submitted.pipeline_runner)
            long_runs.prepare(submitted.pipeline_runner)
            graph = Graph(submitted.pipeline)
            if step := graph.step_of(self):
                try:
                    self._plan = self._check(submitted, graph, step)
                except ValueError as refusal:
                    self._refusal = refusal
                    # The wrapper of `--runtime_type_check` keeps the next call to itself.
                    if getattr(step.transform, "fn", None) is not self:
                        raise
        return RestrictionCoder(self.primitive.output_coder)

    def _check(self, submitted: submission.Submission, graph: Graph, step: Any) -> Plan:
        needs, binding = self.primitive.needs, self.primitive.binding
        of_state, warnings = binding.check(submitted, step, needs) if binding else (None, [])
        for warning in [*warnings, *submission.review(submitted, graph, step, needs)]:
            if warning not in self._warned:
                self._warned.add(warning)
                LOGGER.warning("%s", warning)
        unfused = graph.first_unfused_after(step)
        address = metrics.address_in(submitted.options)
        served = None if address is None else (address, public_label_of(step))
        stopping.prepare(submitted, binding)
        return Plan(submitted.runner, label_of(unfused) if unfused else None, of_state, served)

    def display_data(self) -> dict[str, Any]:
        if self._refusal is not None and submission.current():
            raise self._refusal
        binding = self.primitive.binding
        return (binding.display_data() if binding else {}) | self.primitive.display_data()

    def _session(self) -> _native.Session | None:
        binding, name = self.primitive.binding, self.primitive.name
        if binding is None:
            return None
        if self._plan is None:
            raise submission.unchecked(f"store the progress of {name}")
        return binding.open(self._run, name, self._plan)

    def engine(self) -> _native.Engine:
        # Not made in `setup`, which Beam skips for the copy that makes initial restrictions.
        if self._engine is None:
            if self._refusal is not None:
                raise self._refusal
            self._profile = runners.profile_of(self._plan.runner if self._plan else Runner.UNKNOWN)
            served, binding = self._plan and self._plan.metrics, self.primitive.binding
            labels = (served[1], binding.name if binding else "") if served else None
            place = self._job, self._run, self._profile, self._session(), labels
            if self._plan is None:
                warn_once(("unchecked", self._run), str(submission.unchecked("commit anything")))
            self._engine = self.primitive.engine(place)
            if served:
                metrics.serve(served[0], self._engine, self._profile.is_local)
        return self._engine

    def initial_restriction(self, element: Element) -> _native.Restriction:
        value = self.primitive.input_of(element)
        restriction = self.engine().initial(value, element[0])
        if session := self._session():
            restriction = self.primitive.restore(session, value, restriction)
        if (overtaken_at := self.engine().hold_watermark(restriction)) is not None:
            self._notice("overtaken", overtaken_at, value)
        return restriction

    def create_tracker(self, restriction: _native.Restriction) -> Tracker:
        return Tracker(restriction)

    def restriction_size(self, element: Element, restriction: Any) -> int:
        return restriction.size  # type: ignore[no-any-return]

    def truncate(self, element: Element, restriction: _native.Restriction) -> Any:
        return restriction.drained(self.primitive.output_coder)

    def start_bundle(self) -> None:
        if self._interruption is not None:
            raise self._interruption
        self.engine().start_bundle()
        worker.note_source_bundle()
        self._bundle = source_bundle.begin(self.engine(), self._session())
        if binding := self.primitive.binding:
            binding.check_bundle()

    @beam.DoFn.unbounded_per_element()  # type: ignore[untyped-decorator]
    def process(
        self,
        element: Any,
        windowed: Any = beam.DoFn.WindowedValueParam,
        finalizer: Any = beam.DoFn.BundleFinalizerParam,
        tracker: Any = beam.DoFn.RestrictionParam(),
        estimator: Any = beam.DoFn.WatermarkEstimatorParam(WATERMARKS),
        **sides: Any,
    ) -> Iterator[Any]:
        self._finalizer = finalizer
        value, window_end = self.primitive.input_of(element), None
        if sides:
            sides = {name.removeprefix(_SIDE): side for name, side in sides.items()}
            window_end = windowed.windows[0].max_timestamp().micros
        turn = self._turn = self.engine().begin(tracker.try_claim(None), value, sides, window_end)
        try:
            while chunks := turn.next():
                self._bundle.has_outputs = True
                for earliest, chunk in chunks:
                    yield in_windows_of(windowed, earliest, chunk)
            outcome = turn.finish()
        finally:
            turn.close()
        metrics.report_turn(outcome.metrics)
        for kind, detail in outcome.notices:
            self._notice(kind, detail, value)
        if binding := self.primitive.binding:
            others = binding.emit_paths(windowed)
            if tick := outcome.tick:
                others.append(binding.emit_commit_tick(*tick, windowed))
            self._bundle.has_outputs |= bool(others)
            yield from others
        if deferral := outcome.deferral:
            estimator.set_micros(deferral[0])
            tracker.defer_remainder(Duration(micros=deferral[1]))

    def _notice(self, kind: str, detail: Any, value: object) -> None:
        name, topic = self.primitive.name, (kind, self._run)
        if kind == "overtaken":
            message = (
                "An input arrived after Prism had moved its step's watermark on to "
                f"{Timestamp(micros=detail)}. Its outputs before that time are late: give "
                "the windows an allowed_lateness, or supply all inputs at the start."
            )
            warn_throttled(topic, message)
        elif kind != "acknowledges":
            warn_throttled(topic, self.primitive.warning(kind, detail, value))
        # Only a mark shows whether a source acknowledges, so neither can be said at submission.
        elif self._plan is None:
            raise submission.unchecked(f"acknowledge the records of {name}")
        elif self._plan.unfused and self._profile.is_local:
            message = (
                f"This runner acknowledges the records of {name} before {self._plan.unfused} has "
                "them, so a crash can lose them. Give the read a wellhead.State, and end the work "
                "with wellhead.Commit(state)."
            )
            warn_once(topic, message)
        elif self._plan.unfused and runners.may_be_local(self._plan.runner):
            message = (
                f"This runner may acknowledge the records of {name} before {self._plan.unfused} "
                "has them, so a crash can lose them. On Flink they are safe: say so with "
                "--wellhead_runner=flink. On Prism or FnApiRunner, name the runner too, give the "
                "read a wellhead.State, and end the work with wellhead.Commit(state)."
            )
            warn_once(topic, message)

    def finish_bundle(self) -> None:
        end = self._bundle.end = self.engine().finish_bundle()
        if end.next_turn is not None:
            stopping.note_residual()
        if not self._bundle.has_outputs:
            worker.note_idle_bundle()
        if end.awaits_commit and self._finalizer is not None:
            commit = functools.partial(acks.commit, end.commit, self.primitive.name, self._run)
            self._finalizer.register(commit)
        if end.idle_sleep and self._profile.sleeps_in_finalization:
            self._finalizer.register(functools.partial(self._idle_sleep, end.idle_sleep))
        elif end.idle_sleep:
            time.sleep(end.idle_sleep)

    def _idle_sleep(self, seconds: float) -> None:
        try:
            time.sleep(seconds)
        except Exception as error:
            # It comes from a signal handler, and Beam would only log it.
            self._interruption = error

    def teardown(self) -> None:
        # After an error in a later step, a traceback may keep `process` from being closed.
        if self._turn is not None:
            self._turn.close()
        if self._engine is not None:
            self._engine.close()
