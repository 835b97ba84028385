"""ReadFiles on MinIO, the GCS emulator and Azurite."""

import base64
import collections
import gzip
import io
import os

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import s3, stores
from support.pipelines import elements
from support.rows import numbered, once, printed, refusal, rows
from support.servers import free_port

pytestmark = pytest.mark.usefixtures("inbox")


def on(*engines):
    return pytest.mark.parametrize("store", engines, indirect=True)


# What to do at the first row.
_FIRST = []


def _note(row):
    while _FIRST:
        _FIRST.pop()()
    return row


everywhere = on("minio", "gcs", "azurite")


def numbers(store, *arguments, **options):
    found = printed(
        "--schema=n:int", "--state=db", *arguments, pattern=f"{store.url}/in/*", **options
    )
    return [row["n"] for row in found]


@everywhere
def test_each_format_and_odd_names(store):
    table = io.BytesIO()
    pq.write_table(pa.table({"n": ["3"]}), table)
    store.put("in/a b+é&%41#?.csv", numbered([1]).encode())
    store.put("in/b.jsonl.gz", gzip.compress(b'{"n": "2"}'))
    store.put("in/c.parquet", table.getvalue())
    store.put("in/deeper/d.csv", numbered([4]).encode())
    store.put("in/empty.csv", b"")
    assert sorted(row["n"] for row in rows(f"{store.url}/in/*")) == ["1", "2", "3"]
    assert rows(f"{store.url}/in/deeper") == [{"n": "4"}]
    assert rows(f"{store.url}/in/**d.csv", with_path=True) == [
        (f"{store.url}/in/deeper/d.csv", {"n": "4"})
    ]


@everywhere
def test_it_resumes_inside_an_object_and_never_joins_two_versions(store):
    store.put("in/a.csv", numbered(range(100, 200)).encode())
    assert numbers(store, "--records=30") == list(range(100, 130))
    assert numbers(store, "--records=30") == list(range(130, 160))
    store.put("in/a.csv", numbered(range(300, 400)).encode())
    assert numbers(store) == list(range(300, 400))
    assert numbers(store) == []


@everywhere
def test_an_object_that_is_replaced_between_two_ranges_is_read_again(store, warnings):
    key, lines = "in/a.txt", 100_000
    store.put(key, (b"o" * 99 + b"\n") * lines)
    _FIRST.append(lambda: store.put(key, (b"n" * 99 + b"\n") * lines))
    found = collections.Counter(
        elements(lambda p: p | once(f"{store.url}/{key}") | beam.Map(_note))
    )
    assert found.keys() == {"o" * 99, "n" * 99}
    assert found["n" * 99] == lines
    assert "has changed since some of its rows were read" in warnings()[0]


@everywhere
def test_after_read_deletes(store):
    store.put("in/a b.csv", numbered([1]).encode())
    store.put("other.csv", b"x")
    assert numbers(store, "--after-read=delete") == [1]
    assert store.names() == ["other.csv"]


@on("minio", "azurite")
def test_after_read_moves_and_replaces_nothing(store):
    for n in (1, 22):
        store.put("in/a.csv", numbered([n]).encode())
        assert numbers(store, "--recursive", f"--after-read={store.url}/in/done") == [n]
    assert sorted(store.names()) == ["in/done/a.1.csv", "in/done/a.csv"]
    assert rows(f"{store.url}/in/done/a.csv") == [{"n": "1"}]


@on("gcs")
def test_an_object_stays_if_the_server_makes_no_copy(store):
    """The emulator does not know the request by which GCS copies."""
    store.put("in/a.csv", numbered([1]).encode())
    assert numbers(store, f"--after-read={store.url}/done") == [1]
    assert "in/a.csv" in store.names()


@on("gcs")
def test_an_object_that_gcs_would_unpack(store):
    store.put("in/a.csv", gzip.compress(numbered(range(500)).encode()), encoding="gzip")
    assert numbers(store) == list(range(500))


@on("azurite")
def test_an_object_that_is_replaced_just_before_its_deletion_stays(store):
    def replace_first(request):
        if request.command == "DELETE":
            store.put("in/a.csv", numbered([2]).encode())

    store.put("in/a.csv", numbered([1]).encode())
    with s3.proxy(store.port, replace_first) as proxy:
        through = os.environ | store.variables(proxy.server_port)
        assert numbers(store, "--after-read=delete", env=through) == [1]
    assert numbers(store, "--after-read=delete") == [2]
    assert store.names() == []


@on("minio", "azurite")
def test_an_outage_is_retried_and_is_no_bad_file(store):
    answers = [(503, b""), "hang up", (200, b"<html>"), (500, b""), (429, b""), (503, b"")]
    store.put("in/a.csv", numbered([1]).encode())

    def disturb(request):
        return answers.pop() if "a.csv" in request.path and answers else None

    with s3.proxy(store.port, disturb) as proxy:
        through = os.environ | store.variables(proxy.server_port)
        assert numbers(store, "--bad-rows=bad", env=through) == [1]
    assert (answers, os.path.getsize("bad")) == ([], 0)


@on("minio")
def test_an_object_that_is_refused_is_bad_and_is_tried_in_the_next_run(store):
    store.put("in/a.csv", numbered([1]).encode())
    store.put("in/b.csv", numbered([2]).encode())
    with s3.proxy(store.port, lambda r: (403, b"") if r.path.endswith("/a.csv") else None) as proxy:
        through = os.environ | store.variables(proxy.server_port)
        assert numbers(store, "--bad-rows=bad", env=through) == [2]
    with open("bad") as bad:
        assert "answered 403" in bad.read()
    assert numbers(store) == [1]


@on("minio", "azurite")
def test_a_bucket_that_does_not_exist(store):
    assert "does not exist" in refusal(pattern=f"{store.url}x/*")


def test_s3_takes_beams_options(bucket):
    stores.on_s3(bucket).put("a.txt", b"a")
    assert elements(lambda p: p | once(f"s3://{bucket.name}/*"), **bucket.options()) == ["a"]


def test_azure_takes_beams_option_and_both_kinds_of_url(azurite):
    store = stores.on_azure(azurite)
    store.put("a.txt", b"a")
    container = store.url.rsplit("/")[-1]
    hadoops = f"abfss://{container}@{stores.ACCOUNT}.dfs.core.windows.net"
    for url in (store.url, hadoops):
        option = {"azure_connection_string": stores.connection_string(azurite)}
        assert elements(lambda p, url=url: p | once(f"{url}/*"), **option) == ["a"]


def test_a_wrong_key_for_azure_is_named_and_not_shown(azurite, monkeypatch):
    store, key = stores.on_azure(azurite), base64.b64encode(b"wrong").decode()
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", stores.connection_string(azurite, key))
    message = refusal(pattern=f"{store.url}/*")
    assert "403" in message
    assert "Check the credentials" in message
    assert key not in message


def test_a_connection_string_of_another_account_is_refused(monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", stores.connection_string(free_port()))
    assert "is for the account" in refusal(pattern="azfs://other/container/*")
