import contextlib
import gc
import os
import shutil
from warnings import warn

import pytest

import wellhead
from support import s3, stores
from support.children import Clock
from support.clusters import Flink, Prism, installed, leave_out
from support.journal import Journal
from support.kafka import Broker
from support.pipelines import pipeline
from support.servers import free_port, server, wait_for
from wellhead import _log
from wellhead._beam import worker
from wellhead._state import sessions

pytest_plugins = ["support.selection", "support.kills"]

# The JVMs live for minutes and mostly wait, so the optimising compiler and the concurrent collector
# would cost more than they save.
os.environ.setdefault("JDK_JAVA_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")


def pytest_collection_finish():
    # Each full collection would otherwise go through all of Beam and of the tests again.
    gc.freeze()


def pytest_addoption(parser):
    parser.addoption("--lowest-beam", action="store_true", help="expect the lowest supported Beam")


@pytest.fixture
def journal(tmp_path):
    return Journal(str(tmp_path / "journal"))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


@pytest.fixture
def inbox(folder, monkeypatch):
    """The folder `in`, of the working folder."""
    monkeypatch.chdir(folder.parent)
    return folder


@pytest.fixture
def clock(tmp_path):
    return Clock.built_in(tmp_path)


@pytest.fixture
def redis_url(tmp_path):
    if not shutil.which("redis-server"):
        leave_out("Redis", "`redis-server` is not on the PATH")
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--dir", tmp_path]
    with server(command, port, tmp_path / "redis.log"):
        yield f"redis://127.0.0.1:{port}"


@pytest.fixture
def state(tmp_path):
    return wellhead.State(tmp_path / "state" / "jobs.db", "job")


@pytest.fixture
def warnings(caplog):
    """The messages that Wellhead has logged so far."""
    return lambda: [r.getMessage() for r in caplog.records if r.name.startswith("wellhead")]


@pytest.fixture(scope="session")
def _prisms(tmp_path_factory):
    """Gives one Prism again and again, and another once that has died."""
    with contextlib.ExitStack() as stack:

        def each():
            while True:
                starting = Prism.started(binary, tmp_path_factory.mktemp("prism"))
                started = stack.enter_context(starting)
                while not (crash := started.crash()):
                    yield started
                warn(crash, stacklevel=1)

        binary = installed("prism")
        yield each()


@pytest.fixture
def prism(_prisms):
    """Prism may crash as it clears a job away. Later tests would wait for it until their limit."""
    started = next(_prisms)
    yield started
    if crash := started.crash():
        print(crash)


@pytest.fixture(scope="session")
def flink(tmp_path_factory):
    with Flink.started(installed("flink"), tmp_path_factory.mktemp("flink")) as started:
        yield started


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with s3.minio(installed("minio"), tmp_path_factory.mktemp("minio")) as port:
        yield port


@pytest.fixture(scope="session")
def gcs(tmp_path_factory):
    with stores.gcs(installed("gcs"), tmp_path_factory.mktemp("gcs")) as port:
        yield port


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    with stores.azurite(installed("azurite"), tmp_path_factory.mktemp("azurite")) as port:
        yield port


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    # The stored marks in `fixtures/` name this cluster.
    cluster = "d2VsbGhlYWQtdGVzdGluZw"
    with Broker.started(installed("kafka"), tmp_path_factory.mktemp("kafka"), cluster) as started:
        yield started


@pytest.fixture
def bucket(minio):
    return s3.new_bucket(minio)


@pytest.fixture
def store(request, monkeypatch):
    make = {"minio": lambda port: stores.on_s3(s3.new_bucket(port)), "gcs": stores.on_gcs}
    made = make.get(request.param, stores.on_azure)(request.getfixturevalue(request.param))
    for name, value in made.variables(made.port).items():
        monkeypatch.setenv(name, value)
    return made


@pytest.fixture(autouse=True)
def _no_cloud(monkeypatch):
    """No test may find this machine's own credentials, or ask a cloud for any."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)


@pytest.fixture(autouse=True)
def _no_job_is_left():
    """One that has state would take a later test's failed bundle for its own, and warn of it."""
    yield
    try:
        wait_for(lambda: not worker._jobs, "the test's jobs to end")
    finally:
        for running in list(sessions._running.values()):
            if running.job in worker._jobs:
                running.close()


@pytest.fixture(autouse=True)
def _no_warning_is_held_back():
    """An earlier test may have given the same one."""
    with _log._lock:
        _log._quiet_until.clear()
        _log._held_back.clear()


@pytest.fixture
def run(request):
    """Runs the pipeline that `build` makes to its end, on the runner that the test names."""
    if request.param != "fn_api":
        return request.getfixturevalue(request.param).run

    def on_fn_api(build, **options):
        p = pipeline(**options)
        build(p)
        return p.run()

    return on_fn_api
