"""Refuses, or warns of, what a runner would get wrong without a word."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.pipeline import AppliedPTransform

from wellhead._beam import Submission
from wellhead._graph import Graph, label_of
from wellhead._runners import FlinkBundleOptions, Runner, flink_number, is_flink, runner_of


def refuse_bundle_based(submission: Submission) -> None:
    if runner_of(submission.runner) is Runner.BUNDLE_BASED:
        raise ValueError(
            "Wellhead cannot run on BundleBasedDirectRunner, which crashes on unbounded splittable "
            "DoFns and never finalizes a checkpoint. DirectRunner falls back to it for a pipeline "
            "with processing-time timers, a TestStream or Pub/Sub. Pass --runner=PrismRunner or "
            "--runner=FnApiRunner."
        )


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a transform asks of its runner."""

    endless: bool
    # The pause between turns, in microseconds.
    interval: int
    may_acknowledge: bool = False


def review(submission: Submission, dofn: beam.DoFn, needs: Needs) -> list[str]:
    """Raises for what would lose data, and returns warnings of what would stall."""
    graph = Graph(submission.pipeline)
    step = graph.step_of(dofn)
    if step is None:
        return []
    runner = runner_of(submission.runner)
    if runner is Runner.FN_API:
        return list(_review_for_fn_api(submission.options, graph, step, needs))
    if runner in (Runner.FLINK, Runner.UNKNOWN):
        _finish_bundles_before_checkpoints(submission.options, step.full_label)
        overlapping = flink_number(submission.options, "num_concurrent_checkpoints") > 1
        if needs.may_acknowledge and overlapping:
            raise ValueError(
                f"{step.full_label} cannot tell when an acknowledgement is safe while Flink's "
                "checkpoints overlap. Set --num_concurrent_checkpoints=1."
            )
    if is_flink(submission.runner, submission.options):
        return list(_review_for_flink(submission.options, step, needs))
    return []


def _review_for_fn_api(
    options: PipelineOptions, graph: Graph, step: AppliedPTransform, needs: Needs
) -> Iterator[str]:
    workers = options.view_as(DirectOptions).direct_num_workers
    # Zero means one for each core.
    if (workers or os.cpu_count() or 1) > 1:
        raise ValueError(
            f"{step.full_label} cannot run on FnApiRunner with direct_num_workers={workers}: with "
            "more than one worker that runner drops unfinished work and still reports success. Set "
            "--direct_num_workers=1, or pass --runner=PrismRunner."
        )
    stalled = graph.first_unfused_after(step) or graph.first_deeper_than(step)
    if needs.endless and stalled:
        yield (
            f"{step.full_label} has no stop condition, and FnApiRunner runs nothing behind a "
            f"shuffle until the source ends. {label_of(stalled)} gets no data before then. Give "
            "the source a max_read_time or a termination, pass --runner=PrismRunner, or do without "
            "the shuffle (beam.Create has one, unless reshuffle=False)."
        )


def _finish_bundles_before_checkpoints(options: PipelineOptions, label: str) -> None:
    flink = options.view_as(FlinkBundleOptions)
    if str(flink.finish_bundle_before_checkpointing).lower() == "false":
        raise ValueError(
            f"{label} needs --finish_bundle_before_checkpointing on Flink. Without it, the outputs "
            "of a bundle that a checkpoint ends wait for the step's next element. For the step "
            "that lists splits or inputs none comes, and the job runs on without reading anything."
        )
    flink.finish_bundle_before_checkpointing = True


def no_side_inputs_on_flink(label: str) -> ValueError:
    return ValueError(
        f"{label} cannot have side inputs on Flink. Beam's runner fails to checkpoint any step "
        "that has them, and without checkpoints it gives a splittable DoFn that has them no "
        "input. Have the poll function fetch the value itself, or join it to the inputs."
    )


def _review_for_flink(
    options: PipelineOptions, step: AppliedPTransform, needs: Needs
) -> Iterator[str]:
    label = step.full_label
    if step.side_inputs:
        raise no_side_inputs_on_flink(label)
    if not flink_number(options, "checkpointing_interval"):
        yield (
            f"{label} runs on Flink without --checkpointing_interval. Unless the cluster turns "
            "checkpoints on, a failure starts it afresh and no mark is ever finalized."
        )
    bundle_millis = flink_number(options, "max_bundle_time_mills") or 1000
    if needs.interval < bundle_millis * 1000:
        yield (
            f"Flink gives {label} one turn for each bundle, and its bundles last {bundle_millis} "
            "ms, which is longer than the poll interval. Lower --max_bundle_time_mills."
        )
