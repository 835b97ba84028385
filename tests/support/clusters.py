"""Runs pipelines on a real Prism and a real Flink."""

import contextlib
import json
import os
import shutil
import time
import urllib.request

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions

import engines
from support.servers import WorkerPool, free_port, server, wait_for

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def leave_out(suite, reason):
    """Skips the test, except in CI."""
    end = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    end(f"The {suite} suite is left out: {reason}")


def installed(engine):
    """The engine's path."""
    try:
        return engines.ENGINES[engine]()
    except engines.MissingToolError as error:
        leave_out(engine, error)


def make_pipeline(options):
    """Takes the options as flags, the way that users give them."""
    flags = [f"--{k}" if v is True else f"--{k}={v}" for k, v in options.items() if v is not None]
    return beam.Pipeline(options=PipelineOptions(flags))


class Prism:
    """Its workers are threads of the test's process, as a user's are by default."""

    @classmethod
    @contextlib.contextmanager
    def started(cls, binary, folder):
        port = free_port()
        command = [binary, f"--job_port={port}", "--serve_http=false"]
        with server(command, port, folder / "log") as process:
            yield cls(port, process, folder / "log")

    def __init__(self, port, process, log):
        self.endpoint = f"127.0.0.1:{port}"
        self._process, self._log = process, log

    def crash(self):
        """What it has logged last, if it has died."""
        if self._process.poll() is None:
            return None
        before, panic, after = self._log.read_text(errors="replace").partition("\npanic: ")
        return f"Prism died with {self._process.returncode}: {before[-2000:]}{panic}{after[:4000]}"

    @contextlib.contextmanager
    def job(self, build, **options):
        """Runs the pipeline that `build` makes, for as long as the block does."""
        defaults = {"runner": "PrismRunner", "environment_type": "LOOPBACK", "streaming": True}
        pipeline = make_pipeline({**defaults, "job_endpoint": self.endpoint, **options})
        build(pipeline)
        job = Job(pipeline.run())
        try:
            yield job
        finally:
            if job.result.state == "RUNNING":
                job.result.cancel()

    def run(self, build, **options):
        with self.job(build, **options) as job:
            assert job.result.wait_until_finish() == "DONE"
            return job.result


class Job:
    def __init__(self, result):
        self.result = result

    def wait_for(self, condition, what):
        def holds():
            result = condition()
            if not result and self.result.state in ("FAILED", "DONE", "CANCELLED"):
                self.result.wait_until_finish()
                assert condition(), f"the job ended before {what}"
            return result

        return wait_for(holds, what)


class Flink:
    """A cluster of one task manager with two slots, and Beam's job server in front of it."""

    @classmethod
    @contextlib.contextmanager
    def started(cls, jar, folder):
        rest, port = free_port(), free_port()
        # The job server sends its class path with each job, which takes 15 s, although the cluster
        # has those classes. It leaves out what lies in a folder of this name.
        unsent = folder / "gradle" / "wrapper"
        unsent.mkdir(parents=True)
        shutil.copy(jar, unsent)
        if (jar.parent / "lib").is_dir():
            shutil.copytree(jar.parent / "lib", unsent / "lib")
        java = ["java", "-Xmx3g", f"-Djava.io.tmpdir={folder}"]
        cluster = [
            *java,
            *("-cp", jar),
            "org.apache.beam.runners.flink.FlinkMiniClusterEntryPoint",
            *("--rest-port", rest, "--rest-bind-address", "127.0.0.1"),
            *("--num-task-slots-per-taskmanager", 2),
        ]
        job_server = [
            *java,
            *("-cp", unsent / jar.name),
            "org.apache.beam.runners.flink.FlinkJobServerDriver",
            *("--flink-master", f"127.0.0.1:{rest}", "--artifacts-dir", folder / "artifacts"),
            *("--job-host", "127.0.0.1", "--job-port", port),
            *("--artifact-port", 0, "--expansion-port", -1),
        ]
        with (
            server(cluster, rest, folder / "cluster.log"),
            server(job_server, port, folder / "job-server.log"),
        ):
            yield cls(rest, port, folder)

    def __init__(self, rest, port, folder):
        self._rest, self._folder = rest, folder
        self.endpoint = f"127.0.0.1:{port}"

    def rest(self, path, body=None, method=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            f"http://127.0.0.1:{self._rest}{path}", data, method=method
        )
        with _direct.open(request, timeout=30) as response:
            return json.load(response)

    def _jobs(self):
        return {job["id"]: job["status"] for job in self.rest("/jobs")["jobs"]}

    @contextlib.contextmanager
    def cancelling_new_jobs(self):
        """For those that another process submits."""
        earlier = self._jobs().keys()
        try:
            yield
        finally:
            for job in self._jobs().keys() - earlier:
                self._cancel(job)

    def _cancel(self, job, then=lambda: None):
        ended = ("FINISHED", "CANCELED", "FAILED")
        if self._jobs()[job] not in ended:
            self.rest(f"/jobs/{job}?mode=cancel", method="PATCH")
            then()
            wait_for(lambda: self._jobs()[job] in ended, "the job to be cancelled")

    @contextlib.contextmanager
    def job(self, build, **options):
        """Runs the pipeline that `build` makes, with the options that docs/runners.md gives."""
        with contextlib.closing(WorkerPool(self._folder / "workers.log")) as pool:
            defaults = {
                "runner": "PortableRunner",
                "job_endpoint": self.endpoint,
                "environment_type": "EXTERNAL",
                "environment_config": pool.address,
                "streaming": True,
                "parallelism": 2,
                "checkpointing_interval": 1000,
                "max_bundle_time_mills": 100,
            }
            pipeline = make_pipeline({**defaults, **options})
            build(pipeline)
            earlier = self._jobs().keys()
            job = FlinkJob(pipeline.run(), self, pool)
            (job.id,) = job.wait_for(lambda: self._jobs().keys() - earlier, "Flink to get the job")
            try:
                yield job
            finally:
                self._cancel(job.id, pool.kill_workers)

    def run(self, build, **options):
        with self.job(build, **{"shutdown_sources_after_idle_ms": 0, **options}) as job:
            assert job.result.wait_until_finish() == "DONE"
            return job.result


class FlinkJob(Job):
    def __init__(self, result, flink, pool):
        super().__init__(result)
        self._flink = flink
        self.pool = pool
        self.id = None

    def rest(self, path="", body=None):
        return self._flink.rest(f"/jobs/{self.id}{path}", body)

    def wait_for_checkpoint(self):
        """Waits for a checkpoint that began after this call, and gives its statistics."""
        millis = time.time() * 1000

        def completed():
            latest = self.rest("/checkpoints")["latest"]["completed"]
            return latest if latest and latest["trigger_timestamp"] > millis else None

        return self.wait_for(completed, "a checkpoint")

    def stop_with_savepoint(self, folder):
        request = self.rest("/stop", {"targetDirectory": str(folder), "drain": False})["request-id"]
        outcome = wait_for(
            lambda: self.rest(f"/savepoints/{request}").get("operation"), "a savepoint"
        )
        assert "location" in outcome, outcome
        return outcome["location"]
