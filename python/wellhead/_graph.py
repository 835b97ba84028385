"""The steps of a pipeline, and which of them a runner cannot fuse."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import apache_beam as beam
from apache_beam.pipeline import AppliedPTransform, PipelineVisitor
from apache_beam.pvalue import PCollection
from apache_beam.runners.common import DoFnSignature

from wellhead._beam import unwrapped

Step: TypeAlias = AppliedPTransform


class Bookkeeping(beam.DoFn):
    """A step that follows a job's progress, and does none of the user's work. So does every other
    step of the composite that it is in."""

    def __init__(self, token: int) -> None:
        self.token = token


@dataclass(frozen=True)
class Edge:
    pcollection: PCollection[Any]
    producer: Step
    consumer: Step
    is_side: bool

    @property
    def is_fused(self) -> bool:
        """Whether the consumer gets an element within the bundle that made it."""
        same_workers = self.consumer.resource_hints == self.producer.resource_hints
        return same_workers and not (self.is_side or starts_a_stage(self.consumer))


def dofn_of(step: Step) -> object:
    return unwrapped(getattr(step.transform, "fn", None))


def signature_of(step: Step) -> DoFnSignature | None:
    return DoFnSignature(step.transform.fn) if isinstance(step.transform, beam.ParDo) else None


def reshuffle_around(step: Step) -> Step | None:
    """Runners replace a Reshuffle as a whole, so its parts say nothing of how it runs."""
    while step is not None and not isinstance(step.transform, beam.Reshuffle):
        step = step.parent  # type: ignore[assignment]
    return step


def label_of(step: Step) -> str:
    return str((reshuffle_around(step) or step).full_label)


def starts_a_stage(step: Step) -> bool:
    if reshuffle := reshuffle_around(step):
        return any(pcollection in reshuffle.inputs for pcollection in step.inputs)
    signature = signature_of(step)
    if signature is None:
        return not isinstance(step.transform, beam.Impulse)
    return bool(signature.is_stateful_dofn() or signature.is_splittable_dofn())


class Graph(PipelineVisitor):
    """The primitive steps of a pipeline, each after its inputs."""

    def __init__(self, pipeline: beam.Pipeline) -> None:
        self.all_steps: list[Step] = []
        pipeline.visit(self)
        books = {step.parent for step in self.all_steps if isinstance(dofn_of(step), Bookkeeping)}
        self.steps = [step for step in self.all_steps if step.parent not in books]
        # How many stages lie before each step.
        self._depths: dict[Step, int] = defaultdict(int)
        for step in self.steps:
            depths = (self._depths[e.producer] + (not e.is_fused) for e in edges_into(step))
            self._depths[step] = max(depths, default=0)

    def visit_transform(self, transform_node: Step) -> None:
        self.all_steps.append(transform_node)

    def step_of(self, dofn: beam.DoFn) -> Step | None:
        return next((step for step in self.steps if dofn_of(step) is dofn), None)

    def edges_after(self, start: Step) -> list[Edge]:
        """All that the outputs of `start` travel along, each after those that lead to it."""
        reached, edges = {start}, []
        for step in self.steps:
            for edge in edges_into(step):
                if edge.producer in reached:
                    reached.add(step)
                    edges.append(edge)
        return edges

    def first_deeper_than(self, step: Step) -> Step | None:
        """A step, on any branch, that has more stages before it than `step` has."""
        return next((s for s in self.steps if self._depths[s] > self._depths[step]), None)

    def first_unfused_after(self, start: Step) -> Step | None:
        """A step that gets the outputs of `start` only through a shuffle or another buffer."""
        return next((edge.consumer for edge in self.edges_after(start) if not edge.is_fused), None)


def edges_into(step: Step) -> Iterator[Edge]:
    sides = [(side.pvalue, True) for side in step.side_inputs]
    for pcollection, is_side in [*((main, False) for main in step.inputs), *sides]:
        if isinstance(pcollection, PCollection) and pcollection.producer is not None:
            yield Edge(pcollection, pcollection.producer, step, is_side)


def leading_to(ends: list[Step]) -> set[Step]:
    """These steps, and all whose outputs reach them."""
    found = set(ends)
    waiting = list(found)
    while waiting:
        earlier = {edge.producer for edge in edges_into(waiting.pop())} - found
        found |= earlier
        waiting.extend(earlier)
    return found
