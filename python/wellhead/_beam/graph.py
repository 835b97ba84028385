"""Describes a pipeline's steps to the core, which has the rules of fusion and of commits."""

import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import apache_beam as beam
from apache_beam.pipeline import AppliedPTransform, PipelineVisitor
from apache_beam.pvalue import PCollection
from apache_beam.runners.common import DoFnSignature
from apache_beam.transforms.window import FixedWindows

from wellhead import _native
from wellhead._beam import groupings
from wellhead._beam.internals import is_assertion, unwrapped

Step: TypeAlias = AppliedPTransform

# Each takes milliseconds to make, and a pipeline is described several times.
_signatures: "weakref.WeakKeyDictionary[Step, DoFnSignature]" = weakref.WeakKeyDictionary()


class Bookkeeping(beam.DoFn):
    """A step that follows a job's progress, and does none of the user's work. So does every other
    step of the composite that it is in."""

    def __init__(self, token: int) -> None:
        self.token = token


class KeepsNoElement(beam.DoFn):
    """A stateful DoFn that is done with each element within its bundle."""


@dataclass(frozen=True)
class Shuffle:
    """An input that its consumer does not get within the bundle that made it."""

    pcollection: PCollection[Any]
    consumer: Step
    # The most others that lie on a path before it.
    level: int


def dofn_of(step: Step) -> object:
    return unwrapped(getattr(step.transform, "fn", None))


def composites_of(step: Step) -> Iterator[Step]:
    """`step`, and those that it lies within."""
    around: Step | None = step
    while around is not None:
        yield around
        around = around.parent


def _reshuffle_around(step: Step) -> Step | None:
    """Runners replace a Reshuffle as a whole, so its parts say nothing of how it runs."""
    return next(
        (it for it in composites_of(step) if isinstance(it.transform, beam.Reshuffle)), None
    )


def label_of(step: Step) -> str:
    return str((_reshuffle_around(step) or step).full_label)


def public_label_of(step: Step) -> str:
    """That of the outermost transform of Wellhead's that `step` is part of."""
    ours = [
        it for it in composites_of(step) if type(it.transform).__module__.startswith("wellhead")
    ]
    return str([step, *ours][-1].full_label)


def kind_of(step: Step) -> str:
    """One of the core's `StepKind`."""
    transform = step.transform
    if reshuffle := _reshuffle_around(step):
        is_first = any(pcollection in reshuffle.inputs for pcollection in step.inputs)
        return "reshuffle" if is_first else "within_reshuffle"
    if isinstance(transform, beam.GroupByKey):
        return groupings.kind_of(step.inputs[0].windowing)
    if isinstance(transform, beam.Flatten):
        return "flatten"
    if isinstance(transform, beam.WindowInto):
        return "window_into"
    if not isinstance(transform, beam.ParDo):
        return "plain" if isinstance(transform, beam.Impulse) else "external"
    if step not in _signatures:
        _signatures[step] = DoFnSignature(transform.fn)
    signature = _signatures[step]
    if signature.is_stateful_dofn():
        return "unfused" if isinstance(dofn_of(step), KeepsNoElement) else "stateful"
    if signature.is_splittable_dofn():
        return "unbounded" if signature.is_unbounded_per_element() else "unfused"
    return "plain"


class Graph(PipelineVisitor):
    """The primitive steps of a pipeline, each after its inputs."""

    def __init__(
        self, pipeline: beam.Pipeline, *, with_assertions: bool = True, hold: float | None = None
    ) -> None:
        self.pipeline = pipeline
        self.all_steps: list[Step] = []
        pipeline.visit(self)
        self.all_steps = list(dict.fromkeys(self.all_steps))
        books = {step.parent for step in self.all_steps if isinstance(dofn_of(step), Bookkeeping)}
        self.steps = [
            step
            for step in self.all_steps
            if step.parent not in books
            and (with_assertions or not any(map(is_assertion, composites_of(step))))
        ]
        self._hold = hold
        self._window_fns: list[Any] = []
        self._places = {step: place for place, step in enumerate(self.steps)}
        hints = [tuple(sorted(step.resource_hints.items())) for step in self.all_steps]
        # Runners give steps with other resource hints other workers.
        self.environments = list(dict.fromkeys(hints))
        self._graph = _native.Graph([self._describe(step) for step in self.steps])

    @classmethod
    def of_work(cls, pipeline: beam.Pipeline, hold: float | None = None) -> Self:
        """The steps that a commit has to wait for. `hold` is in seconds."""
        return cls(pipeline, with_assertions=False, hold=hold)

    def visit_transform(self, transform_node: Step) -> None:
        self.all_steps.append(transform_node)

    def _inputs(self, step: Step) -> list[tuple[Any, bool]]:
        """Each PCollection, and whether it is a side input."""
        every = [(main, False) for main in step.inputs]
        every += [(side.pvalue, True) for side in step.side_inputs]
        return [one for one in every if getattr(one[0], "producer", None) in self._places]

    def _describe(self, step: Step) -> Any:
        environment = self.environments.index(tuple(sorted(step.resource_hints.items())))
        inputs = [(self._places[given.producer], is_side) for given, is_side in self._inputs(step)]
        kind, windows, outlasts = kind_of(step), None, None
        if kind == "stateful" or kind.endswith("grouping"):
            windowing = step.inputs[0].windowing
            keeps = step.parent if kind == "stateful" and step.parent else step
            outlasts = groupings.why_outlasts(keeps.transform, windowing, self._hold)
            if kind == "grouping" and groupings.fires_once(windowing):
                self._window_fns.append(fn := windowing.windowfn)
                windows = self._window_fns.index(fn), type(fn) is FixedWindows
        return label_of(step), kind, environment, windows, outlasts, inputs

    def bookkeeping(self, kind: type[Bookkeeping], token: int) -> list[Any]:
        """The steps of this kind that follow the source with `token`."""
        found = ((step, dofn_of(step)) for step in self.all_steps)
        return [step for step, fn in found if isinstance(fn, kind) and fn.token == token]

    def after(self, starts: Iterable[Step]) -> set[Step]:
        """These steps, and all that their outputs reach but through bookkeeping."""
        found = set(starts)
        for step in self.steps:
            inputs = [*step.inputs, *(side.pvalue for side in step.side_inputs)]
            if any(getattr(one, "producer", None) in found for one in inputs):
                found.add(step)
        return found

    def step_of(self, dofn: beam.DoFn) -> Step | None:
        return next((step for step in self.steps if dofn_of(step) is dofn), None)

    def shuffles_after(self, start: Step) -> list[Shuffle]:
        return [
            Shuffle(self._inputs(self.steps[consumer])[place][0], self.steps[consumer], level)
            for consumer, place, level in self._graph.shuffles_after(self._places[start])
        ]

    def first_unfused_after(self, start: Step) -> Step | None:
        return next((shuffle.consumer for shuffle in self.shuffles_after(start)), None)

    def first_deeper_than(self, step: Step) -> Step | None:
        """A step, on any branch, that has more stages before it than `step` has."""
        place = self._graph.first_deeper_than(self._places[step])
        return None if place is None else self.steps[place]

    def _producers(self, results: list[Any]) -> list[int]:
        return [self._places[one.producer] for one in results if one.producer in self._places]

    def leading_to(self, results: list[Any]) -> set[Step]:
        """The steps whose outputs reach these PCollections."""
        return {self.steps[place] for place in self._graph.leading_to(self._producers(results))}

    def commit_policy(
        self,
        source: Step,
        results: list[Any],
        runner: _native.RunnerProfile,
        steps: dict[str, list[Step]],
        **facts: object,
    ) -> tuple[tuple[str, int, bool, bool], list[tuple[bool, str | None]]]:
        """Raises unless the work on the records of `source` can be followed to `results`. `steps`
        and `facts` are the other fields of the core's `Work`."""
        work = facts | {name: [self._places[it] for it in some] for name, some in steps.items()}
        work |= {
            "name": source.parent.full_label if source.parent else source.full_label,
            "source": self._places[source],
            "ends": self._producers(results),
            "has_hold": self._hold is not None,
        }
        return self._graph.commit_policy(work, runner)
