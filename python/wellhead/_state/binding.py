"""Ties a read or a Watch to its state: the checks at submission, the session and the last step."""

import os
import secrets
import time
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection, TaggedOutput
from apache_beam.transforms.window import GlobalWindows, TimestampedValue
from apache_beam.utils import windowed_value

from wellhead import _native
from wellhead._beam import acks, source_bundle, worker
from wellhead._beam.dofn import SplittableDoFn
from wellhead._beam.graph import Bookkeeping, Graph, Step, dofn_of, label_of
from wellhead._beam.primitive import Plan
from wellhead._beam.runners import Runner
from wellhead._beam.submission import Needs, Submission
from wellhead._log import LOGGER
from wellhead._state import promises, sessions
from wellhead._state.edits.checks import Program
from wellhead._state.edits.encodings import Description
from wellhead._state.sessions import CommitPolicy, StatePlan
from wellhead._state.state import State

# The outputs of a splittable DoFn with state, beside its chunks. A tick tells Commit that a turn's
# bundle has been delivered. A path is that of a published file, with the number of its writer. The
# last output has no elements, and shows when the source has ended.
TICKS, PATHS, _ENDED = "ticks", "paths", "ended"
TICK = beam.typehints.Tuple[int, int]
PATH = beam.typehints.Tuple[int, str]
NO_ENTRY = -1

_IMPORT = secrets.token_hex(8)


def _this_process() -> str:
    return f"{_IMPORT}-{os.getpid()}"


def _several_processes(name: str) -> ValueError:
    return ValueError(
        f"{name} has state, but steps with different resource hints may run in different "
        "processes, where Wellhead cannot see that their work is done. Give all steps the same "
        "hints, or run the workers as threads with --environment_type=LOOPBACK."
    )


class WorkEnds(Bookkeeping):
    """Takes in one of the PCollections at which the work ends."""

    def __init__(self, token: int, hold: int, name: str) -> None:
        """`name` is that of the public transform."""
        super().__init__(token)
        self.hold = hold
        self.name = name

    def process(self, element: Any) -> Iterator[Any]:
        return iter(())


class EmitsPaths(Bookkeeping):
    """Its output is that of a `WriteFiles`."""


class StagesFiles(beam.DoFn):
    """Writes to the files that the session with `token` commits."""

    def __init__(self, token: int, number: int, settings: dict[str, Any]) -> None:
        self.token = token
        self.number = number
        self.settings = settings

    def note_start(self) -> None:
        source_bundle.started_steps().add((self.token, self.number))


def writers_of(graph: Graph, token: int) -> list[tuple[Step, StagesFiles]]:
    """In the order of their numbers."""
    dofns = ((step, dofn_of(step)) for step in graph.steps)
    found = [(step, fn) for step, fn in dofns if isinstance(fn, StagesFiles) and fn.token == token]
    return sorted(found, key=lambda writer: writer[1].number)


def _steps_by_level(graph: Graph, source: Step) -> list[str]:
    """What `wellhead status` calls each level of shuffles."""
    labels: dict[int, dict[str, None]] = {}
    for shuffle in graph.shuffles_after(source):
        labels.setdefault(shuffle.level, {})[label_of(shuffle.consumer)] = None
    return [" or ".join(labels[level]) for level in sorted(labels)]


class StateBinding:
    """It is pickled with its DoFn."""

    def __init__(self, state: State, source_id: str, program: Program | None = None) -> None:
        self.state = state
        self.token = secrets.randbits(64)
        self._source_id = source_id
        self._program = program or Program()

    def apply(self, elements: PCollection[Any], label: str, step: Any) -> PCollection[Any]:
        outputs = elements | label >> step.with_outputs(TICKS, PATHS, _ENDED, main="chunks")
        outputs[TICKS].element_type = TICK
        outputs[PATHS].element_type = PATH
        outputs[_ENDED] | "CommitIfFused" >> _CommitIfFused(self.token)
        chunks: PCollection[Any] = outputs["chunks"]
        return chunks

    @property
    def name(self) -> str:
        return self.state.name

    def display_data(self) -> dict[str, Any]:
        return {"state_path": ascii(self.state.path), "state_name": self.state.name}

    def check(
        self, submission: Submission, step: Step, needs: Needs
    ) -> tuple[StatePlan, list[str]]:
        ends = Graph(submission.pipeline).bookkeeping(WorkEnds, self.token)
        hold = max((vars(dofn_of(end))["hold"] for end in ends), default=0)
        graph = Graph.of_work(submission.pipeline, hold / 1e6 or None)
        runner = self._check_workers(submission, graph, step)
        writers = writers_of(graph, self.token)
        sources = [it for it in graph.steps if isinstance(dofn_of(it), SplittableDoFn)]
        steps = {
            "writers": [writer for writer, _ in writers],
            "other_sources": [source for source in sources if source is not step],
        }
        results = [end.inputs[0] for end in ends]
        policy, promised = graph.commit_policy(
            step, results, runner, steps, is_endless=needs.endless, times=needs.times
        )
        warnings = list(promises.of_beams_sinks(graph, step))
        emitters = graph.bookkeeping(EmitsPaths, self.token)
        paths_are_used = len(graph.after(emitters)) > len(emitters)
        if paths_are_used and runner.is_sequential and needs.endless and not needs.never_ends:
            warnings.append(promises.of_late_paths(step))
        for (_, writer), (_, why) in zip(writers, promised, strict=True):
            name = f"WriteFiles({writer.settings['folder']!r})"
            if why:
                warnings.append(promises.at_least_once(name, why))
            else:
                LOGGER.info("%s writes each row exactly once.", name)
        if not runner.is_sequential:
            # For workers in this process, so that the bundle which opens the session is counted.
            worker.count_bundles()
        plan = StatePlan(
            policy=CommitPolicy(*policy),
            endless=needs.endless,
            hold=hold,
            writers=[(it[1].settings, how[0]) for it, how in zip(writers, promised, strict=True)],
            steps=_steps_by_level(graph, step),
            counts_bundles=not runner.is_sequential,
            process=_this_process() if len(graph.environments) > 1 else None,
        )
        return plan, warnings

    def _check_workers(
        self, submission: Submission, graph: Graph, step: Step
    ) -> _native.RunnerProfile:
        name, runner = step.full_label, _native.RunnerProfile(submission.runner)
        if not runner.is_local:
            unnamed = " If the job endpoint leads to Prism, pass --wellhead_runner=prism."
            raise ValueError(
                f"{name} has state, which is for FnApiRunner and Prism on one machine. On a "
                "distributed runner its checkpoints and savepoints do this job: leave state and "
                "Commit out." + unnamed * (submission.runner is Runner.UNKNOWN)
            )
        several = len(graph.environments) > 1
        if submission.is_portable:
            if submission.environment == "DOCKER":
                raise ValueError(
                    f"{name} has state, but its workers would run in containers, where the file "
                    "would be lost. Pass --environment_type=LOOPBACK."
                )
            if several and submission.environment != "LOOPBACK":
                raise _several_processes(name)
        for other, _ in steps_with_state(graph, self.state):
            if other is not step:
                raise ValueError(
                    f"{name} and {other.full_label} have the same {self.state}. Give each a name "
                    "of its own."
                )
        return runner

    def open(self, run: int, name: str, plan: Plan) -> _native.Session:
        if plan.of_state.process not in (None, _this_process()):
            raise _several_processes(name)
        source = self.state, self._source_id, self._program
        return sessions.join(self.token, run, name, *source, plan.of_state).session

    def check_bundle(self) -> None:
        running = sessions.running(self.token)
        if running is None or running.plan.policy.kind != "fused":
            return
        started = source_bundle.started_steps()
        writers = {(self.token, number) for number in range(len(running.writers))}
        if not writers <= started:
            raise RuntimeError(
                "This runner has not fused WriteFiles with its source, so no commit can tell "
                "which rows the files have. Put a beam.Reshuffle() before it."
            )
        started -= writers

    def commit_before_stop(self) -> bool:
        if running := sessions.running(self.token):
            acks.acknowledge(running.session.stop(), running.name, running.run)
        return bool(running and running.session.has_published())

    def note_failure(self, error: BaseException) -> None:
        if running := sessions.running(self.token):
            running.session.note_failure(sessions.text_of(error))
        else:
            _native.report_failure(self.state, sessions.text_of(error))

    def close(self) -> None:
        if running := sessions.running(self.token):
            running.close()

    def key_coders(self) -> list[Description]:
        """Those of the stored keys, with the present one last. The session has to be open."""
        running = sessions.running(self.token)
        return running.key_coders if running else []

    def emit_commit_tick(self, entry: int | None, micros: int, element: Any) -> Any:
        tick = 0, NO_ENTRY if entry is None else entry
        return TaggedOutput(
            TICKS, windowed_value.create(tick, micros, element.windows, element.pane_info)
        )

    def emit_paths(self, element: Any) -> list[Any]:
        running = sessions.running(self.token)
        paths = running.session.take_published() if running and running.writers else []
        place = time.time_ns() // 1000, element.windows, element.pane_info
        return [TaggedOutput(PATHS, windowed_value.create(path, *place)) for path in paths]


def steps_with_state(graph: Graph, state: State) -> list[tuple[Step, StateBinding]]:
    dofns = ((step, dofn_of(step)) for step in graph.steps)
    found = ((step, fn.primitive.binding) for step, fn in dofns if isinstance(fn, SplittableDoFn))
    return [(step, it) for step, it in found if isinstance(it, StateBinding) and it.state == state]


class Finish(Bookkeeping):
    """Commits what is left, and emits the last paths."""

    def __init__(self, token: int, only_if_fused: bool) -> None:
        super().__init__(token)
        self.only_if_fused = only_if_fused

    def process(self, impulse: Any, waited_for: Any) -> Iterator[Any]:
        running = sessions.running(self.token)
        if running is None:
            return
        if self.only_if_fused and (running.plan.policy.kind != "fused" or running.writers):
            return
        if running.work_is_done(at_end=True):
            acks.acknowledge(running.session.finish(), running.name, running.run)
            running.ended.set()
            for path in running.session.take_published():
                yield TimestampedValue(path, time.time())


def finish_after(nothing: PCollection[Any], token: int, only_if_fused: bool) -> None:
    """Adds the step that commits what is left, and fails the job if a commit has failed.

    It runs when `nothing`, which is in the global window, is complete.
    """
    finish = beam.ParDo(Finish(token, only_if_fused), beam.pvalue.AsIter(nothing))
    paths = nothing.pipeline | "Start" >> beam.Impulse() | "Finish" >> finish
    paths.element_type = PATH


class _CommitIfFused(beam.PTransform[Any, Any]):
    """Follows the output of a splittable DoFn that shows when its source has ended."""

    def __init__(self, token: int) -> None:
        super().__init__()
        self._token = token

    def expand(self, input_or_inputs: Any) -> Any:
        nothing = input_or_inputs | beam.WindowInto(GlobalWindows())
        finish_after(nothing, self._token, only_if_fused=True)
        return nothing
