"""The one module that touches what Beam keeps private."""

import argparse
import collections
import inspect
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

from apache_beam import Pipeline
from apache_beam.internal import pickler
from apache_beam.io import watch
from apache_beam.metrics import monitoring_infos
from apache_beam.options.pipeline_options import PipelineOptions, PortableOptions, S3Options
from apache_beam.portability.api import beam_fn_api_pb2, metrics_pb2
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


def _sets_job_server_timeout(options: PipelineOptions) -> bool:
    if (
        options.view_as(PortableOptions).job_server_timeout
        != PortableOptions([]).job_server_timeout
    ):
        return True
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--job_server_timeout", "--job-server-timeout")
    given, _ = parser.parse_known_args(getattr(options, "_flags", []))
    return given.job_server_timeout is not None


def lift_stream_deadline(runner: PipelineRunner) -> None:
    """Has a portable runner follow its jobs for as long as they run.

    Beam puts `job_server_timeout` on the streams of a job's state and messages, and stops the job's
    workers when it runs out. The requests that prepare the job keep that limit.
    """
    create = getattr(runner, "create_job_service_handle", None)
    if create is None or "create_job_service_handle" in vars(runner):
        return

    def create_handle(service: Any, options: PipelineOptions, *rest: Any, **named: Any) -> Any:
        handle = create(service, options, *rest, **named)
        run = getattr(handle, "run", None)

        def run_without_deadline(*arguments: Any, **keywords: Any) -> Any:
            handle.timeout = None
            return run(*arguments, **keywords)  # type: ignore[misc]

        if run is not None and not _sets_job_server_timeout(options):
            handle.run = run_without_deadline
        return handle

    vars(runner).update(create_job_service_handle=create_handle)


def _consolidated(infos: Iterable[Any]) -> list[Any]:
    """One for each metric. Of a kind that Beam cannot add up, its results show the last."""
    merged = monitoring_infos.consolidate(infos)
    return list({monitoring_infos.to_key(info): info for info in merged}.values())


class _MonitoringTotals:
    """Adds up the monitoring data of bundles, in bounded memory.

    Beam's own sum would cost more than a small bundle does. Most entries are the same in every
    bundle, so they are counted first.
    """

    _MOST_DISTINCT = 1000

    def __init__(self) -> None:
        self._counts: collections.Counter[bytes] = collections.Counter()
        self._totals: list[Any] = []

    def add(self, infos: Iterable[Any]) -> None:
        self._counts.update(map(metrics_pb2.MonitoringInfo.SerializeToString, infos))
        if len(self._counts) > self._MOST_DISTINCT + 2 * len(self._totals):
            self.totals()

    def totals(self) -> list[Any]:
        parts = []
        # Newest first, as Beam has them.
        for encoded, count in reversed(self._counts.items()):
            power = metrics_pb2.MonitoringInfo.FromString(encoded)
            for bit in range(count.bit_length()):
                if bit:
                    (power,) = _consolidated([power, power])
                if count >> bit & 1:
                    parts.append(power)
        self._counts.clear()
        self._totals = _consolidated(parts + self._totals)
        return self._totals


def release_finished_bundles(runner: PipelineRunner) -> None:
    """Keeps FnApiRunner from holding on to each bundle's response until the job ends.

    It adds monitoring data up lazily, and that data shares its memory with the rest of the
    response, residual restrictions included. Here a stage reports it all with its last bundle.
    """
    module = sys.modules.get("apache_beam.runners.portability.fn_api_runner.fn_runner")
    lazy_sum = getattr(module, "consolidate_monitoring_infos", None)
    execute = getattr(runner, "_execute_bundle", None)
    if execute is None or "_execute_bundle" in vars(runner):
        return
    if lazy_sum is monitoring_infos.consolidate:
        # Even with nothing to add, each bundle would lengthen a chain of generators.
        vars(module).update(consolidate_monitoring_infos=_consolidated)
    elif lazy_sum is not _consolidated:
        return
    # By the stage's manager, of which each run has its own.
    held: weakref.WeakKeyDictionary[Any, _MonitoringTotals] = weakref.WeakKeyDictionary()

    def execute_bundle(*arguments: Any, **keywords: Any) -> Any:
        response = execute(*arguments, **keywords)
        stage = next((one for one in arguments if hasattr(one, "stage")), None)
        if stage is None or not isinstance(response, beam_fn_api_pb2.InstructionResponse):
            return response
        bundle, report = response.process_bundle, beam_fn_api_pb2.InstructionResponse()
        if not bundle.residual_roots and stage not in held:
            return response
        held.setdefault(stage, _MonitoringTotals()).add(bundle.monitoring_infos)
        if not bundle.residual_roots:
            report.process_bundle.monitoring_infos.extend(held.pop(stage).totals())
        return report

    vars(runner).update(_execute_bundle=execute_bundle)
