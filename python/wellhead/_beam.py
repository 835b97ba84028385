"""The one module that touches what Beam keeps private."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

from apache_beam import Pipeline
from apache_beam.internal import pickler
from apache_beam.io import watch
from apache_beam.options.pipeline_options import PipelineOptions, S3Options
from apache_beam.runners.runner import PipelineRunner
from apache_beam.runners.worker import sdk_worker, statesampler
from apache_beam.typehints import typecheck


def dumps(value: object) -> bytes:
    """Pickles as Beam pickles a DoFn, so that classes from `__main__` reach the workers."""
    return bytes(pickler.dumps(value))


def loads(pickled: bytes) -> Any:
    return pickler.loads(pickled)


def is_beams_never(condition: object) -> bool:
    return type(condition) is type(watch.never())


def unwrapped(dofn: object) -> object:
    """The DoFn within the wrappers that `--runtime_type_check` adds."""
    while isinstance(dofn, typecheck.AbstractDoFnWrapper):
        dofn = dofn.dofn
    return dofn


def s3_client_arguments(options: PipelineOptions) -> dict[str, Any]:
    """What Beam's own S3 file system passes to boto3."""
    try:
        from apache_beam.io.aws.clients.client_options import get_client_kwargs
    except ImportError:
        # Older releases have only the `--s3_*` options.
        s3 = options.view_as(S3Options)
        keys = ("access_key_id", "secret_access_key", "session_token")
        return {
            **{f"aws_{name}": getattr(s3, f"s3_{name}") for name in keys},
            **{
                name: getattr(s3, f"s3_{name}")
                for name in ("endpoint_url", "region_name", "verify")
            },
            "use_ssl": not s3.s3_disable_ssl,
        }
    return get_client_kwargs(options, S3Options)


def bundle_id() -> str:
    """The runner's name for the bundle that this thread is working on."""
    return statesampler.get_current_instruction_id() or ""


def _callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def follow_worker(on_failure: Callable[[], None], on_shutdown: Callable[[], None]) -> None:
    """Reports on the worker of this bundle: when any bundle fails, before the runner hears of it,
    and when the worker shuts down, as it does when its job ends.

    A DoFn's `teardown` tells neither: Beam also calls it after a minute without a bundle.
    """
    owners = (frame.f_locals.get("self") for frame in _callers())
    worker = next((owner for owner in owners if isinstance(owner, sdk_worker.SdkWorker)), None)
    if worker is None:
        raise RuntimeError("Wellhead cannot keep state with this release of Beam's worker")
    cache = worker.bundle_processor_cache
    get, discard, shutdown = cache.get, cache.discard, cache.shutdown

    def get_or_fail(*arguments: Any) -> Any:
        # This is where a DoFn's `setup` runs.
        try:
            return get(*arguments)
        except BaseException:
            on_failure()
            raise

    def fail(*arguments: Any) -> None:
        on_failure()
        discard(*arguments)

    def shut_down() -> None:
        try:
            shutdown()
        finally:
            on_shutdown()

    vars(cache).update(get=get_or_fail, discard=fail, shutdown=shut_down)


@dataclass(frozen=True)
class Submission:
    runner: PipelineRunner
    pipeline: Pipeline
    options: PipelineOptions


def submission() -> Submission | None:
    """The runner that is taking a pipeline in right now, if one is.

    `pipeline.runner` does not tell: DirectRunner picks another runner at the last moment, and no
    hook of a transform is told which. The call stack does.
    """
    for frame in _callers():
        if frame.f_code.co_name == "run_pipeline":
            runner, pipeline = frame.f_locals.get("self"), frame.f_locals.get("pipeline")
            if isinstance(runner, PipelineRunner) and isinstance(pipeline, Pipeline):
                return Submission(
                    runner, pipeline, frame.f_locals.get("options") or pipeline.options
                )
    return None
