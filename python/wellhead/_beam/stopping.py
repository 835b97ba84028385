"""Stops a job on FnApiRunner or Prism when a signal asks for that.

Turns then read nothing and keep their restrictions, so the watermark stays and no window closes
early. Once the work in hand is done it is committed, and the job is broken off. That is safe at any
moment, as a kill is: the waits here only spare the next run some work.
"""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import grpc  # type: ignore[import-untyped]
from apache_beam.options.pipeline_options import DirectOptions
from apache_beam.portability.api import beam_job_api_pb2
from apache_beam.runners.portability.portable_runner import TERMINAL_STATES

from wellhead import _native
from wellhead._beam import signals, start_prism, worker
from wellhead._beam.primitive import Binding
from wellhead._beam.runners import Runner
from wellhead._beam.submission import Submission
from wellhead._log import LOGGER

_LOOK_EVERY_SECONDS = 0.1
# How long FnApiRunner goes on for the paths of the last files to be emitted.
_PATHS_SECONDS = 3.0
_SHUTDOWN_SECONDS = 10.0

_has_deferred = False


class _BrokenOff(BaseException):
    """Leaves FnApiRunner between two bundles."""


def note_residual() -> None:
    """Says that a read or a Watch has more to do."""
    global _has_deferred
    _has_deferred = _native.received_signal() is not None


def prepare(submitted: Submission, binding: Binding | None) -> None:
    """Call it for each read and Watch of a pipeline that is being submitted."""
    runner = submitted.pipeline_runner
    if submitted.runner is Runner.FN_API and hasattr(runner, "run_stages"):
        mode = submitted.options.view_as(DirectOptions).direct_running_mode
        has_workers, attach = mode != "multi_processing", _attach_to_fn_api
    elif submitted.runner is Runner.PRISM:
        has_workers, attach = submitted.environment == "LOOPBACK", _attach_to_prism
    else:
        return
    # The stages of another process would not hear of the signal.
    if has_workers:
        if "_wellhead_bindings" not in vars(runner):
            attach(runner, vars(runner).setdefault("_wellhead_bindings", []))
        vars(runner)["_wellhead_bindings"].extend([binding] if binding else [])


def _take(submitted: list[Binding]) -> list[Binding]:
    """A runner may be given another pipeline later."""
    taken, submitted[:] = list(submitted), []
    return taken


def _commit(bindings: list[Binding]) -> bool:
    """Gives whether there are paths to emit."""
    return sum(binding.commit_before_stop() for binding in bindings) > 0


@contextlib.contextmanager
def _on_signal(stop: Callable[[], None]) -> Iterator[None]:
    """Calls `stop` on another thread if a signal comes within the block."""
    ended = threading.Event()

    def wait() -> None:
        while not ended.wait(_LOOK_EVERY_SECONDS):
            if _native.received_signal():
                LOGGER.warning("Stopping when the work in hand is done. A second signal kills.")
                stop()
                return

    with signals.caught() as is_caught:
        if is_caught:
            threading.Thread(target=wait, name="wellhead-stop", daemon=True).start()
        try:
            yield
        finally:
            ended.set()


def _attach_to_fn_api(runner: Any, submitted: list[Binding]) -> None:
    run, execute = runner.run_stages, runner._execute_bundle
    bindings: list[Binding] = []
    deadlines: list[float] = []

    def execute_bundle(*arguments: Any, **keywords: Any) -> Any:
        global _has_deferred
        _has_deferred = False
        try:
            response = execute(*arguments, **keywords)
        except Exception as error:
            for binding in bindings:
                binding.note_failure(error)
            raise
        # Without a residual the sources have ended, and all that is left is in hand.
        if _has_deferred and threading.current_thread() is threading.main_thread():
            deadlines.append(time.monotonic() + _PATHS_SECONDS)
            if not _commit(bindings) or time.monotonic() > deadlines[0]:
                raise _BrokenOff
        return response

    def run_stages(*arguments: Any, **keywords: Any) -> Any:
        bindings[:], deadlines[:] = _take(submitted), []
        with _on_signal(lambda: None), contextlib.suppress(_BrokenOff):
            return run(*arguments, **keywords)

    vars(runner).update(run_stages=run_stages, _execute_bundle=execute_bundle)


def _attach_to_prism(runner: Any, submitted: list[Binding]) -> None:
    create_handle, create_server = runner.create_job_service_handle, runner.default_job_server
    worker.count_bundles()

    def create_job_service_handle(service: Any, *rest: Any, **named: Any) -> Any:
        handle = create_handle(service, *rest, **named)
        run = handle.run

        def run_job(*arguments: Any, **keywords: Any) -> Any:
            name, messages, states = run(*arguments, **keywords)
            return name, messages, _PrismJob(service, name, _take(submitted)).follow(states)

        handle.run = run_job
        return handle

    def default_job_server(options: Any) -> Any:
        server = create_server(options)
        _start_in_own_group(getattr(server, "_job_server", None))
        return server

    vars(runner).update(
        create_job_service_handle=create_job_service_handle, default_job_server=default_job_server
    )


def _start_in_own_group(prism: Any) -> None:
    describe = getattr(prism, "subprocess_cmd_and_endpoint", None)
    if describe is None or "subprocess_cmd_and_endpoint" in vars(prism):
        return

    def subprocess_cmd_and_endpoint() -> tuple[list[Any], str]:
        command, endpoint = describe()
        script = Path(start_prism.__file__)
        return [sys.executable, "-IS", script, os.getpid(), *command], endpoint

    vars(prism).update(subprocess_cmd_and_endpoint=subprocess_cmd_and_endpoint)


class _PrismJob:
    def __init__(self, service: Any, name: str, bindings: list[Binding]) -> None:
        self._service = service
        self._name = name
        self._bindings = bindings
        self._is_cancelled = False
        self._shutdowns: list[threading.Event] = []

    def follow(self, states: Iterator[Any]) -> Iterator[Any]:
        """`wait_until_finish` goes through these, and stops at the last."""
        with contextlib.ExitStack() as waiting:
            waiting.enter_context(_on_signal(self._stop))
            waiting.callback(self._release_workers)
            for event in states:
                if event.state == beam_job_api_pb2.JobState.FAILED and not self._is_cancelled:
                    for binding in self._bindings:
                        binding.note_failure(RuntimeError("Prism has failed the job. See its log."))
                    # Beam raises the job's own error.
                    with contextlib.suppress(SystemExit):
                        waiting.close()
                elif event.state in TERMINAL_STATES:
                    waiting.close()
                yield event

    def _release_workers(self) -> None:
        worker.release_bundles(self._name)
        # One that is still connected when Prism ends would print a traceback.
        for shutdown in self._shutdowns:
            shutdown.wait(_SHUTDOWN_SECONDS)

    def _stop(self) -> None:
        try:
            worker.wait_until_quiet()
            if _commit(self._bindings):
                worker.wait_until_quiet()
            # Prism lets the watermark go when a bundle fails, as those of a cancelled job do.
            self._shutdowns = worker.hold_bundles(self._name)
            for binding in self._bindings:
                binding.close()
        finally:
            self._is_cancelled = True
            # The job may have ended by itself meanwhile.
            with contextlib.suppress(grpc.RpcError):
                self._service.Cancel(beam_job_api_pb2.CancelJobRequest(job_id=self._name))
