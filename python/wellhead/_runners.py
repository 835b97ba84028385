"""Tells which runner a pipeline is on."""

import argparse
import enum
import re
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions

from wellhead import _beam


class Runner(enum.StrEnum):
    FN_API = "fn_api"
    BUNDLE_BASED = "bundle_based"
    PRISM = "prism"
    FLINK = "flink"
    OTHER = "other"
    UNKNOWN = "unknown"


_CLASSES = {
    "FnApiRunner": Runner.FN_API,
    "BundleBasedDirectRunner": Runner.BUNDLE_BASED,
    "PrismRunner": Runner.PRISM,
    "FlinkRunner": Runner.FLINK,
    "DataflowRunner": Runner.OTHER,
    "SparkRunner": Runner.OTHER,
}
_BUNDLE_IDS = {r"bundle_\d+": Runner.FN_API, r"inst\d+": Runner.PRISM, r"\d+": Runner.FLINK}


def runner_of(pipeline_runner: object) -> Runner:
    """Goes by name, because importing a runner loads all that it depends on."""
    names = (base.__name__ for base in type(pipeline_runner).__mro__)
    return next((_CLASSES[name] for name in names if name in _CLASSES), Runner.UNKNOWN)


def runner_of_bundle() -> Runner:
    """For DirectRunner and PortableRunner, which do not say. Each names bundles in its own way."""
    bundle = _beam.bundle_id()
    matches = (runner for pattern, runner in _BUNDLE_IDS.items() if re.fullmatch(pattern, bundle))
    return next(matches, Runner.OTHER)


def flink_number(options: PipelineOptions, name: str) -> int:
    """An option of Flink's job server, which Beam's Python SDK does not declare, or 0."""
    value = str(options.get_all_options(retain_unknown_options=True).get(name))
    return int(value) if value.isdecimal() else 0


def is_flink(pipeline_runner: object, options: PipelineOptions) -> bool:
    """Before the job runs, only its options show that a PortableRunner leads to Flink."""
    runner = runner_of(pipeline_runner)
    if runner is Runner.UNKNOWN:
        return flink_number(options, "checkpointing_interval") > 0
    return runner is Runner.FLINK


def ask_prism_to_finalize(finalizer: Any) -> None:
    """Prism finalizes each bundle of a stage that holds any part of a finalizing DoFn, such as its
    initial restrictions. Beam logs an error for a bundle that did not ask for that."""
    if runner_of_bundle() is Runner.PRISM:
        finalizer.register(lambda: None)


class FlinkBundleOptions(PipelineOptions):
    """Declares an option of Flink's job server, so that it can be set from here."""

    @classmethod
    def _add_argparse_args(cls, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--finish_bundle_before_checkpointing",
            nargs="?",
            const=True,
            help="On Flink, end each bundle before a checkpoint. Wellhead turns this on.",
        )
