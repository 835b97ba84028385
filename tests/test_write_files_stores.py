"""WriteFiles on MinIO, the GCS emulator and Azurite."""

import os
import re

import apache_beam as beam
import pytest

from support import jobs, s3
from support.file_jobs import Files
from support.pipelines import elements
from support.rows import once, rows
from support.written import staged_in
from wellhead import State, WriteFiles

pytestmark = pytest.mark.usefixtures("inbox")


def on(*engines):
    return pytest.mark.parametrize("store", engines, indirect=True)


def numbers(store):
    return sorted(row["n"] for row in rows(f"{store.url}/out/**"))


@on("minio", "gcs", "azurite")
@pytest.mark.parametrize("state", [None, State], ids=["direct", "with state"])
@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_files_go_to_each_store_and_are_read_back(store, state, format, inbox):
    state = state and State("db", "job")
    write = WriteFiles(f"{store.url}/out", format=format, partition_by="at", state=state)
    Files(inbox).write(range(3), "a/b é%")
    paths = elements(lambda p: p | once(state=state) | write)
    assert paths == [f"{store.url}/{key}" for key in store.names()]
    assert (len(paths), numbers(store), staged_in(".")) == (1, [0, 1, 2], [])


@on("minio", "gcs", "azurite")
def test_a_bucket_that_does_not_exist_is_named(store):
    with pytest.raises((ValueError, ConnectionError), match=store.url.rpartition("/")[2] + "x"):
        elements(lambda p: p | beam.Create(["a"]) | WriteFiles(f"{store.url}x/out", retry=0))


@on("minio")
@pytest.mark.parametrize("answer", [(503, b""), "hang up", "stored"])
def test_an_upload_that_fails_or_is_not_answered_is_made_once(store, answer, monkeypatch):
    puts = []

    def disturb(request):
        if request.command != "PUT":
            return None
        puts.append(request.path)
        if len(puts) > 5:
            return None
        body = request.rfile.read(int(request.headers["Content-Length"]))
        if answer == "stored":
            store.put(request.path.split("/", 2)[2], body)
        return "hang up" if answer == "stored" else answer

    with s3.proxy(store.port, disturb) as proxy:
        for name, value in store.variables(proxy.server_port).items():
            monkeypatch.setenv(name, value)
        elements(lambda p: p | beam.Create([{"n": 1}]) | WriteFiles(f"{store.url}/out"))
        assert (len(puts), numbers(store)) == (6, [1])


@on("minio", "azurite")
def test_an_object_that_has_taken_the_name_is_not_replaced(store, inbox, monkeypatch):
    taken = []

    def disturb(request):
        if request.command == "PUT" and not taken:
            taken.append("out/" + request.path.rpartition("/")[2])
            store.put(taken[0], b'{"n": 9}\n')

    state = State("db", "job")
    Files(inbox).write([1], 0)
    with s3.proxy(store.port, disturb) as proxy:
        for name, value in store.variables(proxy.server_port).items():
            monkeypatch.setenv(name, value)
        write = WriteFiles(f"{store.url}/out", state=state)
        with pytest.raises((ValueError, RuntimeError), match="another object has that name"):
            elements(lambda p: p | once(state=state) | write)
        assert (numbers(store), len(staged_in("."))) == ([9], 1)


def endless(p, variables, folder, url):
    os.environ.update(variables)
    p | Files(folder).read(max_records_per_bundle=7) | WriteFiles(url, roll_interval=3600)


def _write_nothing(url):
    return elements(lambda p: p | beam.Create([]) | WriteFiles(url))


@on("minio", "gcs", "azurite")
@pytest.mark.slow
def test_without_state_the_backups_of_a_dead_writer_are_published_when_overdue(store, inbox):
    Files(inbox).write(range(10), 0)
    url, variables = f"{store.url}/out", store.variables(store.port)
    with jobs.process(["--runner=FnApiRunner"], endless, variables, inbox, url) as job:
        jobs.wait_while_running(job, lambda: not any(inbox.iterdir()), "the input's removal")
    assert (_write_nothing(url), numbers(store)) == ([], [])
    # As if their time had run out.
    for key in store.names():
        store.put(re.sub(r"until-\d+", "until-1", key), store.get(key))
    assert len(_write_nothing(url)) == 2
    assert numbers(store) == list(range(10))
    assert not [key for key in store.names() if "until-1/" in key]


@on("minio")
@pytest.mark.slow
def test_without_state_a_roll_deletes_its_backups(store, inbox):
    Files(inbox).write(range(30), 0)
    read = Files(inbox).read(follow=False, max_records_per_bundle=7)
    assert elements(lambda p: p | read | WriteFiles(f"{store.url}/out"))
    assert (numbers(store), [key for key in store.names() if "backup" in key]) == ([*range(30)], [])
