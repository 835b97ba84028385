"""A splittable DoFn's side of `state`: it opens the session, and reports each turn's delivery."""

import functools
import secrets
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PortableOptions
from apache_beam.pvalue import PCollection, TaggedOutput
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils import windowed_value

from wellhead import _native, _sessions
from wellhead._beam import Submission
from wellhead._edits.checks import Program
from wellhead._edits.encodings import Description
from wellhead._graph import Bookkeeping, Graph, Step, dofn_of
from wellhead._runners import Runner, is_flink, runner_of
from wellhead._shape import Safety, safety_of
from wellhead._state import State

# The outputs of a splittable DoFn with state, beside its chunks. A tick tells Commit that a turn's
# bundle has been delivered. The other output has no elements, and shows when the source has ended.
TICKS, ENDED = "ticks", "ended"
NO_ENTRY = -1


def _only_local(name: str) -> ValueError:
    return ValueError(
        f"{name} has state, which is for FnApiRunner and Prism on one machine. On a distributed "
        "runner its checkpoints and savepoints do this job: leave state and Commit out."
    )


class Keeper:
    """It is pickled with its DoFn, after `plan`."""

    def __init__(self, state: State, source_id: str, program: Program | None = None) -> None:
        self.state = state
        self.token = secrets.randbits(64)
        self.refusal: ValueError | None = None
        self._source_id = source_id
        self._program = program or Program()
        self._safety: Safety | None = None
        # The turns of the bundle in hand.
        self._entries: list[int] = []

    def plan(self, submission: Submission, graph: Graph, step: Step, endless: bool) -> None:
        """Decides when to commit, or leaves a `refusal`."""
        self._safety = self.refusal = None
        try:
            self._refuse_set_up(submission, graph, step)
            live = runner_of(submission.runner) is not Runner.FN_API
            self._safety = safety_of(graph, step, self.token, live, endless)
        except ValueError as refusal:
            self.refusal = refusal

    def _refuse_set_up(self, submission: Submission, graph: Graph, step: Step) -> None:
        runner, name = runner_of(submission.runner), step.full_label
        if runner is Runner.OTHER or is_flink(submission.runner, submission.options):
            raise _only_local(name)
        default = "DOCKER" if runner is Runner.UNKNOWN else "LOOPBACK"
        environment = submission.options.view_as(PortableOptions).environment_type or default
        if runner is not Runner.FN_API and environment == "DOCKER":
            raise ValueError(
                f"{name} has state, but its workers would run in containers, where the file would "
                "be lost. Pass --environment_type=LOOPBACK."
            )
        for other in steps_with_state(graph, self.state):
            if other is not step:
                raise ValueError(
                    f"{name} and {other.full_label} have the same {self.state}. Give each a name "
                    "of its own."
                )

    def session(self, run: int, runner: Runner) -> _native.Session:
        if self._safety is None or runner not in (Runner.FN_API, Runner.PRISM):
            raise self.refusal or _only_local("A transform")
        if runner is Runner.FN_API and self._safety.when == "watermark":
            # It was behind a PortableRunner.
            self._safety = Safety("end")
        source = self._source_id, self._program
        return _sessions.join(self.token, run, self.state, *source, self._safety).session

    def key_coders(self) -> list[Description]:
        """Those of the stored keys, with the present one last. The session has to be open."""
        running = _sessions.running(self.token)
        return running.key_coders if running else []

    def follow(self, entry: int | None, micros: int, element: Any) -> Iterator[Any]:
        """Gives what to output so that the session hears of the delivery of this turn."""
        if entry is None or self._safety is None:
            return
        if self._safety.when == "watermark":
            tick = windowed_value.create((0, entry), micros, element.windows, element.pane_info)
            yield TaggedOutput(TICKS, tick)
        else:
            self._entries.append(entry)

    def start_bundle(self) -> None:
        self._entries = []

    def finish_bundle(self, finalizer: Any) -> None:
        if self._entries and (running := _sessions.running(self.token)):
            store = functools.partial(running.session.delivered, self._entries)
            finalizer.register(functools.partial(_sessions.commit, store))


def keeper_of(step: Step) -> Keeper | None:
    keeper = getattr(dofn_of(step), "keeper", None)
    return keeper if isinstance(keeper, Keeper) else None


def steps_with_state(graph: Graph, state: State) -> list[Step]:
    return [step for step in graph.steps if (keeper := keeper_of(step)) and keeper.state == state]


class _Finish(Bookkeeping):
    def __init__(self, token: int, only_if_fused: bool) -> None:
        super().__init__(token)
        self._only_if_fused = only_if_fused

    def process(self, impulse: Any, waited_for: Any) -> None:
        running = _sessions.running(self.token)
        if running and (running.safety.when == "fused" or not self._only_if_fused):
            for acknowledge in running.session.finish():
                acknowledge()


def finish_after(nothing: PCollection[Any], token: int, only_if_fused: bool) -> None:
    """Adds the step that commits what is left, and fails the job if a commit has failed.

    It runs when `nothing`, which is in the global window, is complete.
    """
    finish = beam.ParDo(_Finish(token, only_if_fused), beam.pvalue.AsIter(nothing))
    nothing.pipeline | "Start" >> beam.Impulse() | "Finish" >> finish


class CommitIfFused(beam.PTransform[Any, Any]):
    """Follows the `ENDED` output of a splittable DoFn."""

    def __init__(self, token: int) -> None:
        super().__init__()
        self._token = token

    def expand(self, input_or_inputs: Any) -> Any:
        nothing = input_or_inputs | beam.WindowInto(GlobalWindows())
        finish_after(nothing, self._token, only_if_fused=True)
        return nothing
