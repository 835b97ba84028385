"""Tells which runner a pipeline is on, and refuses those that are unfit."""

import argparse
import enum
import re
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions

from wellhead import _native
from wellhead._beam import internals


class Runner(enum.StrEnum):
    """Each is the name of its class in lower case, without `Runner`."""

    FN_API = "fnapi"
    PRISM = "prism"
    FLINK = "flink"
    DATAFLOW = "dataflow"
    UNKNOWN = "unknown"


_UNFIT = {
    "spark": "SparkRunner, which never finalizes a checkpoint, and in streaming does not resume a "
    "splittable DoFn",
    "kafkastreams": "KafkaStreamsRunner, which runs no splittable DoFn",
}
_KNOWN = {*Runner, *_UNFIT} - {Runner.UNKNOWN}
_BUNDLE_IDS = {r"bundle_\d+": Runner.FN_API, r"inst\d+": Runner.PRISM, r"\d+": Runner.FLINK}


class Options(PipelineOptions):
    @classmethod
    def _add_argparse_args(cls, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--wellhead_runner",
            help="The runner behind a PortableRunner or a runner class of your own: prism, flink "
            "or fnapi. Wellhead treats one that is not named with the most care.",
        )
        parser.add_argument(
            "--wellhead_metrics",
            help="Serve Prometheus's /metrics from each worker process, at this port of 127.0.0.1 "
            "or at IP:PORT.",
        )
        # It is an option of Flink's job server, and is declared so that it can be set from here.
        parser.add_argument(
            "--finish_bundle_before_checkpointing",
            nargs="?",
            const=True,
            help="On Flink, end each bundle before a checkpoint. Wellhead turns this on.",
        )


def _short(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower().removesuffix("runner")


def _class_names(pipeline_runner: object) -> list[str]:
    """Those of Beam's own classes. Importing one would load all that it depends on."""
    bases = type(pipeline_runner).__mro__
    return [_short(b.__name__) for b in bases if b.__module__.startswith("apache_beam.")]


def refuse_bundle_based(pipeline_runner: object) -> None:
    if "bundlebaseddirect" in _class_names(pipeline_runner):
        raise ValueError(
            "Wellhead cannot run on BundleBasedDirectRunner, which crashes on unbounded splittable "
            "DoFns and never finalizes a checkpoint. DirectRunner falls back to it for a pipeline "
            "with processing-time timers, a TestStream or Pub/Sub. Pass --runner=PrismRunner or "
            "--runner=FnApiRunner."
        )


def runner_of(pipeline_runner: object, options: PipelineOptions) -> Runner:
    """Goes by the runner's class, or else by `--wellhead_runner`."""
    by_class = next((name for name in _class_names(pipeline_runner) if name in _KNOWN), None)
    given = options.view_as(Options).wellhead_runner
    by_option = None if given is None else _short(str(given))
    if by_option is not None and by_option not in {*_BUNDLE_IDS.values(), *_UNFIT}:
        raise ValueError(f"--wellhead_runner must be prism, flink or fnapi, not {given!r}")
    if by_class and by_option and by_class != by_option:
        raise ValueError(
            f"--wellhead_runner={given}, but the pipeline is being submitted to "
            f"{type(pipeline_runner).__name__}. Leave the option out."
        )
    name = by_class or by_option or Runner.UNKNOWN
    if name in _UNFIT:
        raise ValueError(f"Wellhead cannot run on {_UNFIT[name]}. Use Flink or Prism.")
    return Runner(name)


def runs_on_one_machine(pipeline_runner: object, options: PipelineOptions) -> bool:
    """DirectRunner picks one of the local runners only when the job is submitted."""
    is_direct = "switchingdirect" in _class_names(pipeline_runner)
    return is_direct or runner_of(pipeline_runner, options) in (Runner.FN_API, Runner.PRISM)


def hinted_by_bundle() -> Runner:
    """Each runner names its bundles in its own way. That is a reason for more care, never less."""
    bundle = internals.bundle_id()
    matches = (runner for pattern, runner in _BUNDLE_IDS.items() if re.fullmatch(pattern, bundle))
    return next(matches, Runner.UNKNOWN)


def may_be_local(runner: Runner) -> bool:
    """For a warning, in a bundle of a job that was submitted to `runner`."""
    return runner is Runner.UNKNOWN and hinted_by_bundle() is not Runner.FLINK


def profile_of(runner: Runner) -> _native.RunnerProfile:
    """For a worker, in a bundle of a job that was submitted to `runner`."""
    hinted = hinted_by_bundle()
    if runner in _BUNDLE_IDS.values() and hinted not in (runner, Runner.UNKNOWN):
        raise ValueError(
            f"The job was checked for the runner {runner}, but its bundles are named as {hinted} "
            f"names them. Pass --runner=PortableRunner --wellhead_runner={hinted} if that is what "
            "the job endpoint leads to."
        )
    return _native.RunnerProfile(runner, with_holds=hinted is Runner.PRISM)


def flink_number(options: PipelineOptions, name: str) -> int:
    """An option of Flink's job server, which Beam's Python SDK does not declare, or 0."""
    value = str(options.get_all_options(retain_unknown_options=True).get(name))
    return int(value) if value.isdecimal() else 0


def ask_prism_to_finalize(finalizer: Any) -> None:
    """Prism finalizes each bundle of a stage that holds any part of a finalizing DoFn, such as its
    initial restrictions. Beam logs an error for a bundle that did not ask for that."""
    if hinted_by_bundle() is Runner.PRISM:
        finalizer.register(lambda: None)
