"""Refuses, or warns of, what a runner would get wrong without a word."""

import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions, PortableOptions
from apache_beam.pipeline import AppliedPTransform
from apache_beam.runners.runner import PipelineRunner

from wellhead._beam import groupings
from wellhead._beam.graph import Graph, kind_of, label_of
from wellhead._beam.internals import callers
from wellhead._beam.runners import Options, Runner, flink_number, runner_of


@dataclass(frozen=True)
class Submission:
    pipeline_runner: PipelineRunner
    pipeline: beam.Pipeline
    options: PipelineOptions

    @functools.cached_property
    def runner(self) -> Runner:
        """It raises for one that is unfit, or wrongly named."""
        return runner_of(self.pipeline_runner, self.options)

    @property
    def is_portable(self) -> bool:
        """Whether a job service starts the workers, in the environment that the options name."""
        return any(base.__name__ == "PortableRunner" for base in type(self.pipeline_runner).__mro__)

    @property
    def environment(self) -> str:
        """That of the workers, if it `is_portable`."""
        default = (
            "DOCKER" if type(self.pipeline_runner).__name__ == "PortableRunner" else "LOOPBACK"
        )
        return self.options.view_as(PortableOptions).environment_type or default


def current() -> Submission | None:
    """The runner that is taking a pipeline in right now, if one is.

    `pipeline.runner` does not tell: DirectRunner picks another runner at the last moment, and no
    hook of a transform is told which. The call stack does. Where it does not, the workers get no
    proof of the checks, and commit nothing.
    """
    for frame in callers():
        if frame.f_code.co_name == "run_pipeline":
            # A runner class may call its parameters anything.
            given = [frame.f_locals.get(name) for name in frame.f_code.co_varnames[:3]]
            match [*given, None]:
                case [PipelineRunner() as runner, beam.Pipeline() as pipeline, options, *_]:
                    if not isinstance(options, PipelineOptions):
                        options = pipeline.options
                    return Submission(runner, pipeline, options)
    return None


def unchecked(what: str) -> ValueError:
    return ValueError(
        f"Wellhead will not {what}: the pipeline was submitted without the checks that its runner "
        "and its steps lose no data. Submit it with pipeline.run() or a `with` block, and not as a "
        "proto."
    )


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a transform asks of its runner."""

    endless: bool
    # The pause between turns, in microseconds.
    interval: int
    may_acknowledge: bool = False
    # Whether an acknowledgement removes files, with no state to say when their rows are done.
    removes_files: bool = False
    # What a record that is read again has: the time "in_records", a later one "of_reading", or one
    # that is "unknown", as it is for all but the ready-made reads.
    times: str = "unknown"

    @property
    def never_ends(self) -> bool:
        """A user's source with no stop condition may still say that it has ended."""
        return self.endless and self.times != "unknown"


def review(
    submission: Submission, graph: Graph, step: AppliedPTransform, needs: Needs
) -> Iterator[str]:
    """Raises for what would lose data, and gives warnings of what would stall."""
    runner, options, label = submission.runner, submission.options, step.full_label
    unfused = graph.first_unfused_after(step) if needs.removes_files else None
    if unfused and runner not in (Runner.FLINK, Runner.DATAFLOW):
        raise ValueError(
            f"after_read would remove a file before {label_of(unfused)} has its rows, so a crash "
            "would lose them. Give the read a wellhead.State, and end the work with "
            "wellhead.Commit(state). If the runner is Flink, say so with --wellhead_runner=flink."
        )
    if runner is Runner.FN_API:
        yield from _review_for_fn_api(options, graph, step, needs)
    if runner is Runner.PRISM:
        yield from _review_for_prism(graph, step)
    if runner not in (Runner.FLINK, Runner.UNKNOWN):
        return
    # A runner that is not known may be Flink.
    _finish_bundles_before_checkpoints(options, label)
    if needs.may_acknowledge and flink_number(options, "num_concurrent_checkpoints") > 1:
        raise ValueError(
            f"{label} cannot tell when an acknowledgement is safe while Flink's checkpoints "
            "overlap. Set --num_concurrent_checkpoints=1."
        )
    if runner is Runner.FLINK or flink_number(options, "checkpointing_interval"):
        yield from _review_for_flink(options, step, needs)
    else:
        front = type(submission.pipeline_runner).__name__
        yield (
            f"{label} cannot tell which runner is behind {front}, so it acknowledges late, and "
            "cannot check that runner's options. Name it with "
            "--wellhead_runner=prism, flink or fnapi."
        )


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


def _review_for_prism(graph: Graph, source: AppliedPTransform) -> Iterator[str]:
    later = graph.after([source])
    for step in (step for step in graph.steps if step in later):
        kind, around = kind_of(step), step.parent and step.parent.transform
        if kind == "session_grouping":
            yield (
                f"{step.full_label} may give a session in several parts, because Prism merges only "
                "the windows that one step of the watermark closes. No record is lost. For whole "
                "sessions, run on Flink, or end the source and run on FnApiRunner."
            )
        elif kind == "stateful" and groupings.batches_in_windows(around, step.inputs[0].windowing):
            yield f"{step.full_label} {groupings.LOSES_BATCHES}."


def _finish_bundles_before_checkpoints(options: PipelineOptions, label: str) -> None:
    flink = options.view_as(Options)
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
