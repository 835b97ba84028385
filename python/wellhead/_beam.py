"""The one module that touches what Beam keeps private."""

import inspect
from dataclasses import dataclass
from typing import Any

from apache_beam import Pipeline, coders
from apache_beam.coders.typecoders import registry
from apache_beam.internal import pickler
from apache_beam.io import watch
from apache_beam.runners.runner import PipelineRunner
from apache_beam.runners.worker import statesampler


def dumps(value: object) -> bytes:
    """Pickles as Beam pickles a DoFn, so that classes from `__main__` reach the workers."""
    return bytes(pickler.dumps(value))


def loads(pickled: bytes) -> Any:
    return pickler.loads(pickled)


def register_hint(hint: type, coder: type[coders.Coder]) -> None:
    """Lets Beam find a coder for one of Wellhead's own type hints.

    The public `register_coder` would also list the hint among the user's custom types.
    """
    registry._register_coder_internal(hint, coder)


def is_beams_never(condition: object) -> bool:
    return type(condition) is type(watch.never())


def bundle_id() -> str:
    """The runner's name for the bundle that this thread is working on."""
    return statesampler.get_current_instruction_id() or ""


@dataclass(frozen=True)
class Submission:
    runner: PipelineRunner
    pipeline: Pipeline


def submission() -> Submission | None:
    """The runner that is taking a pipeline in right now, if one is.

    `pipeline.runner` does not tell: DirectRunner picks another runner at the last moment, and no
    hook of a transform is told which. The call stack does.
    """
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == "run_pipeline":
            runner, pipeline = frame.f_locals.get("self"), frame.f_locals.get("pipeline")
            if isinstance(runner, PipelineRunner) and isinstance(pipeline, Pipeline):
                return Submission(runner, pipeline)
        frame = frame.f_back
    return None
