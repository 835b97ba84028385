"""The programs of docs/recipes.md run."""

import configparser
import contextlib
import http.server
import json
import shlex
import time
from pathlib import Path

import pyarrow.parquet
import pytest

from support.clusters import installed
from support.scripts import arrive, block, is_gone, lines_in, started, status
from support.servers import free_port, serving

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inbox")]

PAGE = "docs/recipes.md"


def saved(name, changes=None):
    text = block(PAGE, "py", f"# {name}")
    for old, new in (changes or {}).items():
        assert old in text
        text = text.replace(old, new)
    Path(name).write_text(text)
    return name


def test_a_drop_folder_to_parquet():
    for number in (1, 2):
        arrive(f"inbox/{number}.csv", f"user,amount\nann,{number}\n")
        with started(saved("to_parquet.py")) as job:
            job.ends_with(0)
    assert sorted(pyarrow.parquet.read_table("out")["amount"].to_pylist()) == [1, 2]
    assert sorted(map(str, Path().glob("*/*.csv"))) == ["done/1.csv", "done/2.csv"]


class Api(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        page = int(self.path.rpartition("=")[2])
        self.server.asked.append(page)
        self.answer({"items": [{"id": n} for n in self.server.items[2 * page : 2 * page + 2]]})

    def do_POST(self):
        self.server.items.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.answer({})

    def answer(self, body):
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@contextlib.contextmanager
def api(*items):
    with http.server.HTTPServer(("127.0.0.1", 0), Api) as server, serving(server):
        server.items, server.asked = [*items], []
        yield server, f"http://127.0.0.1:{server.server_port}/"


def test_alerts_from_container_logs():
    printed = ["fine", "ERROR it broke", "  at line 3", "fine again"]
    arrive("in/web.log", "".join(f"2026-01-31T12:00:00Z stdout F {it}\n" for it in printed))
    program = saved("alerts.py", {"/var/log/containers": "in"})
    with api() as (server, url), started(program, HOOK=url, no_proxy="*") as job:
        job.wait_for(lambda: server.items, "the alert")
        job.stop()
    assert server.items == [{"container": "web.log", "text": "ERROR it broke\n  at line 3"}]


def test_a_paged_api_to_files():
    with api() as (server, url):
        for last in (2, 4):
            server.items[:] = range(2 * last)
            with started(saved("pages.py"), API=url, no_proxy="*") as job:
                job.wait_for(lambda last=last: last in server.asked, "the last page")
                job.stop()
    assert [json.loads(line)["id"] for line in lines_in("out")] == list(range(8))
    assert server.asked == [0, 1, 2, 2, 3, 4]


def sessions_of(kafka):
    """Gives the program, and what says whether it has written the right sessions."""
    clicks, sessions = kafka.topic(), kafka.topic()
    start = int(time.time() - 86_400) * 1000
    minutes = [("ann", 0), ("ann", 1), ("bob", 2), ("ann", 60)]
    clicks.write({"key": user, "value": "", "timestamp": start + 60_000 * n} for user, n in minutes)
    names = {'["clicks"]': repr([clicks.name]), 'kafka, "sessions"': f"kafka, {sessions.name!r}"}

    def are_written():
        written = [(it.key(), json.loads(it.value())["clicks"]) for it in sessions.records()]
        return sorted(written) == [(b"ann", 1), (b"ann", 2), (b"bob", 1)]

    return saved("sessions.py", names), are_written


@pytest.mark.engine("prism")
def test_kafka_to_sessions_to_kafka_as_the_unit_starts_and_stops_it(kafka):
    unit = configparser.ConfigParser()
    unit.read_string(block(PAGE, "ini").replace("127.0.0.1:19092", kafka.address))
    service, (_, are_written) = unit["Service"], sessions_of(kafka)
    variables = dict(pair.split("=") for pair in service["Environment"].split())
    line = service["ExecStart"].replace("9464", str(free_port())).split()[1:]
    with started(*line, f"--prism_location={installed('prism')}", **variables) as job:
        job.wait_for(are_written, "the sessions")
        (prism,) = job.children()
        job.process.terminate()
        job.ends_with(int(service["SuccessExitStatus"]))
    assert is_gone(prism)
    assert status()["last_commit"]


@pytest.mark.timeout(400)
def test_the_same_job_on_flink(flink, kafka):
    _, are_written = sessions_of(kafka)
    command = block(PAGE, "sh", "flink").replace("127.0.0.1:8099", flink.endpoint)
    line = shlex.split(command.replace("\\\n", ""))[2:]
    with flink.cancelling_new_jobs(), started(*line, BROKERS=kafka.address) as job:
        job.wait_for(are_written, "the sessions", 300)
