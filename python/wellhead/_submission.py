"""Refuses, or warns of, what a runner would get wrong without a word."""

import os
from collections import defaultdict

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions
from apache_beam.pipeline import AppliedPTransform, PipelineVisitor
from apache_beam.runners.common import DoFnSignature

from wellhead._beam import Submission
from wellhead._runners import Runner, runner_of


class Graph(PipelineVisitor):
    """The primitive steps of a pipeline."""

    def __init__(self, pipeline: beam.Pipeline) -> None:
        self._steps: list[AppliedPTransform] = []
        self._consumers: dict[object, list[AppliedPTransform]] = defaultdict(list)
        self._side_consumers: dict[object, list[AppliedPTransform]] = defaultdict(list)
        pipeline.visit(self)

    def visit_transform(self, transform_node: AppliedPTransform) -> None:
        self._steps.append(transform_node)
        for pcollection in transform_node.inputs:
            self._consumers[pcollection].append(transform_node)
        for side_input in transform_node.side_inputs:
            self._side_consumers[side_input.pvalue].append(transform_node)

    def step_of(self, dofn: beam.DoFn) -> AppliedPTransform | None:
        return next((s for s in self._steps if getattr(s.transform, "fn", None) is dofn), None)

    def first_unfused_after(self, start: AppliedPTransform) -> AppliedPTransform | None:
        """A step that gets the outputs of `start` only through a shuffle or another buffer."""
        fused = [start]
        for step in fused:
            for output in step.outputs.values():
                if self._side_consumers[output]:
                    return self._side_consumers[output][0]
                for consumer in self._consumers[output]:
                    if _starts_a_stage(consumer):
                        return consumer
                    fused.append(consumer)
        return None


def _starts_a_stage(step: AppliedPTransform) -> bool:
    if not isinstance(step.transform, beam.ParDo):
        return isinstance(step.transform, beam.GroupByKey | beam.Flatten)
    signature = DoFnSignature(step.transform.fn)
    return bool(signature.is_stateful_dofn() or signature.is_splittable_dofn())


def refuse_bundle_based(submission: Submission) -> None:
    if runner_of(submission.runner) is Runner.BUNDLE_BASED:
        raise ValueError(
            "Wellhead cannot run on BundleBasedDirectRunner, which crashes on unbounded splittable "
            "DoFns and never finalizes a checkpoint. DirectRunner falls back to it for a pipeline "
            "with processing-time timers, a TestStream or Pub/Sub. Pass --runner=PrismRunner or "
            "--runner=FnApiRunner."
        )


def refuse_many_workers(submission: Submission, label: str) -> None:
    workers = submission.pipeline.options.view_as(DirectOptions).direct_num_workers
    # Zero means one for each core.
    if runner_of(submission.runner) is Runner.FN_API and (workers or os.cpu_count() or 1) > 1:
        raise ValueError(
            f"{label} cannot run on FnApiRunner with direct_num_workers={workers}: with more than "
            "one worker that runner drops unfinished work and still reports success. Set "
            "--direct_num_workers=1, or pass --runner=PrismRunner."
        )


def stall_warning(submission: Submission, graph: Graph, step: AppliedPTransform) -> str | None:
    """The warning for an endless `step` whose later stages would never run."""
    if runner_of(submission.runner) is not Runner.FN_API:
        return None
    stalled = graph.first_unfused_after(step)
    if stalled is None:
        return None
    return (
        f"{step.full_label} has no stop condition, and FnApiRunner runs nothing behind a shuffle "
        f"until the source ends. {stalled.full_label} gets no data before then. Give the source a "
        "stop condition, or pass --runner=PrismRunner."
    )
