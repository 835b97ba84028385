"""Tells which runner a pipeline is on."""

import enum
import re

from wellhead import _beam


class Runner(enum.StrEnum):
    FN_API = "fn_api"
    BUNDLE_BASED = "bundle_based"
    OTHER = "other"


_CLASSES = {"FnApiRunner": Runner.FN_API, "BundleBasedDirectRunner": Runner.BUNDLE_BASED}
_BUNDLE_IDS = {r"bundle_\d+": Runner.FN_API}


def runner_of(pipeline_runner: object) -> Runner:
    """Goes by name, because importing a runner loads all that it depends on."""
    names = (base.__name__ for base in type(pipeline_runner).__mro__)
    return next((_CLASSES[name] for name in names if name in _CLASSES), Runner.OTHER)


def runner_of_bundle() -> Runner:
    """For a pipeline that names no particular runner: each has its own way to name bundles."""
    bundle = _beam.bundle_id()
    matches = (runner for pattern, runner in _BUNDLE_IDS.items() if re.fullmatch(pattern, bundle))
    return next(matches, Runner.OTHER)
