"""The Redis, paged API and job examples, against real servers."""

import http.server
import itertools
import json
import subprocess
import sys
import threading
import urllib.parse

import pytest
import redis

import redis_streams
import wellhead
from support.pipelines import elements
from support.servers import ROOT


def example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / f"{name}.py", *arguments]
    return subprocess.run(
        command, stdout=subprocess.PIPE, text=True, check=True
    ).stdout.splitlines()


def fill(url, stream, count):
    with redis.Redis.from_url(url) as client:
        for n in range(count):
            client.xadd(stream, {"n": n}, f"{n + 1}-0")
    return redis_streams.RedisStream(url, stream)


def test_redis_entries_are_printed_and_acknowledged(redis_url):
    fill(redis_url, "events", 30)
    lines = example("redis_streams", redis_url, "events", "--seconds=6")
    assert sorted(lines) == sorted(str({"n": str(n)}) for n in range(30))
    with redis.Redis.from_url(redis_url) as client:
        assert client.xpending("events", "wellhead")["pending"] == 0


def test_redis_redeliveries_are_dropped(redis_url, monkeypatch, journal):
    fetch = redis_streams.StreamReader.fetch

    def drop_the_connection_once(reader, most):
        entries = fetch(reader, most)
        journal.write("fetched", len(entries))
        if sum(journal.values("fetched")) > 40 and not journal.values("dropped"):
            journal.write("dropped")
            raise redis.ConnectionError("on purpose")
        return entries

    monkeypatch.setattr(redis_streams.StreamReader, "fetch", drop_the_connection_once)
    read = wellhead.ReadFromUnboundedSource(fill(redis_url, "events", 50), 0.1, 30, max_read_time=8)
    assert sorted(int(fields["n"]) for fields in elements(lambda p: p | read)) == list(range(50))
    assert journal.values("dropped")
    assert sum(journal.values("fetched")) > 50


def test_the_redis_source_passes_the_test_kit(redis_url):
    streams = (f"run-{n}" for n in itertools.count())
    wellhead.testing.check_source(lambda: fill(redis_url, next(streams), 25), seeds=range(5))


class Feeds(http.server.BaseHTTPRequestHandler):
    """Pages overlap by one item, and each feed's second page is unavailable once."""

    def do_GET(self):
        url = urllib.parse.urlparse(self.path)
        page = int(urllib.parse.parse_qs(url.query).get("page", [0])[0])
        if page == 1 and url.path not in self.server.failed:
            self.server.failed.add(url.path)
            return self.send_error(503)
        items = [f"item-{n}" for n in range(2 * page, 2 * page + 3)]
        last = page == len(url.path)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"items": items, "next": None if last else page + 1}).encode())
        return None


@pytest.mark.slow
def test_two_urls_keep_their_own_cursors():
    with http.server.HTTPServer(("127.0.0.1", 0), Feeds) as feeds:
        feeds.failed = set()
        threading.Thread(target=feeds.serve_forever, daemon=True).start()
        counts = {
            f"http://127.0.0.1:{feeds.server_port}/{p}": n for p, n in [("a", 7), ("bbb", 11)]
        }
        lines = example("paged_api", *counts)
        feeds.shutdown()
    assert sorted(lines) == sorted(f"{u} item-{n}" for u in counts for n in range(counts[u]))


@pytest.mark.slow
def test_its_own_feeds_are_read_whole_through_their_limits_and_outages():
    found = sorted(line.rsplit("/", 1)[1] for line in example("paged_api"))
    counts = {"orders": 17, "reports": 7}
    assert found == sorted(f"{feed} item-{n}" for feed in counts for n in range(counts[feed]))


@pytest.mark.slow
def test_jobs_are_followed_until_they_finish_stall_or_time_out(tmp_path):
    files = [tmp_path / name for name in ("done/1", "done/_SUCCESS", "stalled/1")]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.touch()
    folders = [tmp_path / name for name in ("done", "stalled", "unstarted")]
    lines = example("wait_for_jobs", *folders, "--stalled_after=0.3", "--timeout=1.5")
    assert sorted(lines) == [f"{file.parent} {file.name}" for file in files]
