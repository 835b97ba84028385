"""A process whose job on Prism was broken off can run a job with the same state again."""

import contextlib
import os
import sys
import threading
from pathlib import Path

import apache_beam as beam
import grpc
import pytest

from support.clusters import Prism, installed
from support.scripts import started, status
from support.servers import free_port, wait_for
from support.sources import Await, Source, records
from wellhead import Commit, ReadFromUnboundedSource, State
from wellhead._beam import shutdowns, worker
from wellhead._state import sessions

pytestmark = pytest.mark.usefixtures("inbox")


@pytest.fixture
def build(journal, tmp_path):
    """The job reads one record, and ends once the journal has `go`."""

    def steps(p):
        source = Source([[*records("a"), Await("go", 1)]], journal)
        state = State(tmp_path / "jobs.db", "job")
        read = p | ReadFromUnboundedSource(source, 0.05, state=state)
        read | beam.Reshuffle() | journal.sink() | Commit(state)

    return steps


def join_after_the_shutdown(*arguments, join=sessions.join):
    """Keeps the first bundle from the state until its worker has shut down."""
    sessions.join, has_shut_down = join, threading.Event()
    shutdowns.call_after(worker.present_worker().bundle_processor_cache, has_shut_down.set)
    Path("opening").touch()
    assert has_shut_down.wait(60)
    try:
        return join(*arguments)
    finally:
        Path("opened").touch()


def cancel_and_run_again(prism, build, journal, **options):
    with prism.job(build, **options) as job:
        job.wait_for(Path("opening").exists, "the first bundle")
    wait_for(Path("opened").exists, "the state to be opened")
    journal.write("go")
    prism.run(build, **options)
    assert journal.values("out") == ["a"]


def test_after_a_cancel_while_it_opens_the_state(prism, build, journal, monkeypatch):
    monkeypatch.setattr(sessions, "join", join_after_the_shutdown)
    cancel_and_run_again(prism, build, journal)


# It waits by Beam's own means, so that nothing of Wellhead's has asked about shutdowns yet.
POOL = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import grpc
from apache_beam.portability.api import beam_fn_api_pb2_grpc as api
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer
from wellhead._state import sessions

def join_late(*arguments, join=sessions.join):
    sessions.join = join
    (thread,) = [it for it in threading.enumerate() if it.name.startswith("run_worker")]
    Path("opening").touch()
    thread.join()
    try:
        return join(*arguments)
    finally:
        Path("opened").touch()

sessions.join = join_late
server = grpc.server(ThreadPoolExecutor(2))
api.add_BeamFnExternalWorkerPoolServicer_to_server(BeamFnExternalWorkerPoolServicer(), server)
server.add_insecure_port(f"127.0.0.1:{sys.argv[1]}")
server.start()
print("listening")
server.wait_for_termination()
"""


@pytest.mark.slow
def test_after_such_a_cancel_of_the_first_job_of_a_worker_pool(prism, build, journal):
    port = free_port()
    with started("-c", POOL, port, PYTHONPATH=os.pathsep.join(sys.path)) as pool:
        pool.wait_for(lambda: "listening" in pool.output, "the pool")
        options = {"environment_type": "EXTERNAL", "environment_config": f"127.0.0.1:{port}"}
        cancel_and_run_again(prism, build, journal, **options)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_after_prism_was_killed(prism, build, journal, tmp_path):
    with contextlib.ExitStack() as alive:
        doomed = alive.enter_context(Prism.started(installed("prism"), tmp_path))
        with pytest.raises(grpc.RpcError), doomed.job(build) as job:  # noqa: PT012
            job.wait_for(lambda: journal.values("open"), "the read")
            alive.close()
            job.result.wait_until_finish()
    wait_for(lambda: status().get("code") == 3, "the worker to notice")
    journal.write("go")
    prism.run(build)
    assert set(journal.values("out")) == {"a"}
