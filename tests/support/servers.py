"""Starts and stops the engines' processes, on loopback."""

import contextlib
import os
import select
import socket
import socketserver
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from apache_beam.portability.api import beam_fn_api_pb2, beam_fn_api_pb2_grpc

from kafka_broker import free_port as free_port

ROOT = Path(__file__).parents[2]


def wait_for(condition, what, seconds=60):
    """Gives the first true result of `condition`. The limit only ends a test that has hung."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return result


@contextlib.contextmanager
def server(command, port, log, **options):
    """Runs `command` for as long as the block does, from when it listens on `port`."""

    def listening():
        assert process.poll() is None, Path(log).read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with open(log, "ab") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
    try:
        wait_for(listening, f"{command[0]} to listen", 150)
        yield process
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def serving(listening):
    """Has a server of `socketserver` answer on a thread, for as long as the block runs."""
    threading.Thread(target=listening.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield
    finally:
        listening.shutdown()


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with (
            contextlib.suppress(ConnectionError),
            socket.create_connection(("127.0.0.1", self.server.to)) as to,
        ):
            other = {self.request: to, to: self.request}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                self.server.answers.extend(data * (ready is to))
                other[ready].sendall(data)


class _RelayServer(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True


@contextlib.contextmanager
def relay(port, to):
    """Passes connections on from `port`, and gives the bytes that have come back so far."""
    with _RelayServer(("127.0.0.1", port), _Relay) as running:
        running.to, running.answers = to, bytearray()
        with serving(running):
            yield running.answers


_WORKER = """
import sys
from apache_beam.runners.worker.sdk_worker import SdkHarness
from support import observers
with observers.inherited():
    SdkHarness(sys.argv[1], worker_id=sys.argv[2]).run()
"""


class WorkerPool(beam_fn_api_pb2_grpc.BeamFnExternalWorkerPoolServicer):
    """Gives the runner Beam's Python worker as a process that a test can kill."""

    def __init__(self, log):
        self._log = log
        self._workers = []
        self._server = grpc.server(ThreadPoolExecutor(4))
        beam_fn_api_pb2_grpc.add_BeamFnExternalWorkerPoolServicer_to_server(self, self._server)
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def StartWorker(self, request, context):
        command = [sys.executable, "-c", _WORKER, request.control_endpoint.url, request.worker_id]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        with open(self._log, "ab") as log:
            self._workers.append(subprocess.Popen(command, env=environment, stdout=log, stderr=log))
        return beam_fn_api_pb2.StartWorkerResponse()

    def StopWorker(self, request, context):
        return beam_fn_api_pb2.StopWorkerResponse()

    def kill_workers(self):
        while self._workers:
            worker = self._workers.pop()
            worker.kill()
            worker.wait()

    def close(self):
        self._server.stop(0).wait()
        self.kill_workers()
