"""Counts the bundles that this process's workers open and finish, for a commit and for a stop.

When a bundle fails, Prism drops its elements and lets the watermark go a moment before it ends the
job. So the watermark alone does not show that work is done. No DoFn can keep this count, because a
bundle may fail before any DoFn of Wellhead's is set up.
"""

import functools
import re
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from apache_beam.portability.api import beam_fn_api_pb2
from apache_beam.runners.worker import sdk_worker

from wellhead._beam import shutdowns
from wellhead._beam.internals import callers
from wellhead._log import LOGGER, warn_throttled

_WARN_AFTER_SECONDS = 60.0
_QUIET_SECONDS, _GIVE_UP_SECONDS = 1.0, 60.0
_STILL_OPEN = (
    "Commit is waiting for a bundle of this job that has run for over a minute, and commits "
    "nothing until that has finished. Look for a step, in any branch, that does not return."
)


@dataclass(eq=False)
class _Bundle:
    # Prism's name for its job, or "" if it may be of any.
    job: str
    # Whether it is a bundle of a read or a Watch, or else of a step that waits for the others.
    is_source: bool = False
    waits: bool = False
    # Whether it is a bundle of a source that has emitted nothing.
    is_idle: bool = False


_changed = threading.Condition()
_open: set[_Bundle] = set()
_jobs: set["Job"] = set()
_thread = threading.local()
# When a bundle last ended that was not idle.
_last_work = 0.0
# The jobs whose further bundles wait.
_held: set[str] = set()
# A worker is known by its cache of bundle processors.
_job_names: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()
_stopped: "weakref.WeakSet[Any]" = weakref.WeakSet()


def _job_of(worker: Any) -> str:
    channels = getattr(worker.bundle_processor_cache, "data_channel_factory", None)
    found = re.match(r"job-\d+\b", str(getattr(channels, "_worker_id", "")))
    return found[0] if found else ""


def present_worker() -> Any:
    owners = (frame.f_locals.get("self") for frame in callers())
    worker = next((owner for owner in owners if isinstance(owner, sdk_worker.SdkWorker)), None)
    if worker is None:
        raise RuntimeError("Wellhead cannot keep state with this release of Beam's worker")
    return worker


def _counted(do_instruction: Callable[[Any, Any], Any], worker: Any, request: Any) -> Any:
    global _last_work
    # Prism also fails a bundle whose split fails.
    if request.WhichOneof("request") not in ("process_bundle", "process_bundle_split"):
        return do_instruction(worker, request)
    bundle, outer = _Bundle(_job_of(worker)), getattr(_thread, "bundle", None)
    with _changed:
        _job_names[worker.bundle_processor_cache] = bundle.job
        _changed.wait_for(lambda: bundle.job not in _held)
        if worker.bundle_processor_cache in _stopped:
            name = request.instruction_id
            return beam_fn_api_pb2.InstructionResponse(instruction_id=name, error="it was stopped")
        _open.add(bundle)
        for job in _jobs:
            job.opened(bundle)
    _thread.bundle = bundle
    try:
        response = do_instruction(worker, request)
    except BaseException as error:
        with _changed:
            failed = [job for job in _jobs if bundle in job.unfinished]
        for job in failed:
            job.fail(error)
        raise
    finally:
        _thread.bundle = outer
        with _changed:
            _open.discard(bundle)
            if not bundle.is_idle and request.HasField("process_bundle"):
                _last_work = time.monotonic()
            _changed.notify_all()
    with _changed:
        for job in _jobs:
            job.unfinished.discard(bundle)
        _changed.notify_all()
    return response


def count_bundles() -> None:
    """Has every worker of this process count its bundles from now on, whatever its environment."""
    with _changed:
        present = sdk_worker.SdkWorker.do_instruction
        if not hasattr(present, "counts_bundles"):

            @functools.wraps(present)
            def do_instruction(worker: Any, request: Any) -> Any:
                return _counted(present, worker, request)

            vars(do_instruction)["counts_bundles"] = True
            sdk_worker.SdkWorker.do_instruction = do_instruction  # type: ignore[assignment,method-assign]


def note_source_bundle() -> None:
    """Says that this thread's bundle is that of a read or a Watch."""
    if bundle := getattr(_thread, "bundle", None):
        with _changed:
            bundle.is_source = True
            _changed.notify_all()


def note_idle_bundle() -> None:
    """Says that this thread's bundle has emitted nothing."""
    if bundle := getattr(_thread, "bundle", None):
        bundle.is_idle = True


def _wait_for_open_bundles() -> None:
    with _changed:
        earlier = set(_open)
        _changed.wait_for(lambda: earlier.isdisjoint(_open))


def wait_until_quiet() -> None:
    """Waits until no bundle has had work for a moment. Another library's source may not pause."""
    deadline = time.monotonic() + _GIVE_UP_SECONDS
    while (began := time.monotonic()) < deadline:
        time.sleep(_QUIET_SECONDS)
        _wait_for_open_bundles()
        if _last_work < began:
            return
    LOGGER.warning("The job is still busy. The next run repeats what is not committed by now.")


def hold_bundles(job: str) -> list[threading.Event]:
    """Runs no further bundle of the job that Prism calls so, and waits for those that are open.
    Gives what is set when each of the job's workers has shut down."""
    with _changed:
        _held.add(job)
        ended = {cache: threading.Event() for cache, name in _job_names.items() if name == job}
    for cache, event in ended.items():
        shutdowns.call_after(cache, event.set)
    _wait_for_open_bundles()
    return [*ended.values()]


def release_bundles(job: str) -> None:
    """Fails the bundles that were held, and any later ones, because their job has ended."""
    with _changed:
        if job in _held:
            # Another Prism may give a new job the same name.
            for cache in [cache for cache, name in _job_names.items() if name == job]:
                _stopped.add(cache)
                del _job_names[cache]
            _held.remove(job)
            _changed.notify_all()


def on_shutdown(call: Callable[[], None]) -> None:
    """Calls `call` when the worker of this bundle shuts down, as it does when its job ends.

    A DoFn's `teardown` does not tell: Beam also calls it after a minute without a bundle.
    """
    shutdowns.call_after(present_worker().bundle_processor_cache, call)


class Job:
    """The bundles of the job that this thread works for. One that fails stays unfinished."""

    def __init__(self, on_failure: Callable[[BaseException], None]) -> None:
        self.unfinished: set[_Bundle] = set()
        self._name = _job_of(present_worker())
        self._on_failure = on_failure
        self._failure: str | None = None
        count_bundles()
        with _changed:
            _jobs.add(self)
            for bundle in _open:
                self.opened(bundle)

    def opened(self, bundle: _Bundle) -> None:
        if bundle.job == self._name or "" in (bundle.job, self._name):
            self.unfinished.add(bundle)

    def fail(self, error: BaseException) -> None:
        self._on_failure(error)
        with _changed:
            self._failure = self._failure or repr(error)
            _changed.notify_all()

    def end(self) -> None:
        with _changed:
            _jobs.discard(self)
            _changed.notify_all()

    def wait_for_earlier_bundles(self, of_sources: bool) -> bool:
        """Whether every bundle that was opened before this call has finished. It is false once the
        job has ended, and raises if a bundle has failed, or if bundles are not being counted.

        The bundles of reads and Watches count only with `of_sources`. They may take any time, and
        hold no record that has gone into a shuffle.
        """
        own = getattr(_thread, "bundle", None)
        with _changed:
            if self not in _jobs:
                return False
            if own is None or own not in self.unfinished:
                raise RuntimeError(
                    "Wellhead cannot see the bundles of this release of Beam's worker, so it "
                    "cannot tell that their work is done, and commits nothing. Install a release "
                    "of Beam that this release of Wellhead supports."
                )
            own.waits = True
            _changed.notify_all()
            earlier = set(self.unfinished)

            def is_over() -> bool:
                left = earlier & self.unfinished
                finished = all(b.waits or (b.is_source and not of_sources) for b in left)
                return finished or self._failure is not None or self not in _jobs

            while not _changed.wait_for(is_over, _WARN_AFTER_SECONDS):
                warn_throttled(("open bundle", id(self)), _STILL_OPEN)
            if self._failure:
                raise RuntimeError(f"A bundle failed, so nothing is committed: {self._failure}")
            return self in _jobs
