"""`wellhead status`, and the metrics that Prometheus reads."""

import contextlib
import fcntl
import json
import os
import pty
import signal
import socket
import sqlite3
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

import wellhead
from support.children import POWERLESS
from support.command import COMMAND, following, run
from support.kills import local, on_prism
from support.pipelines import pipeline
from support.scripts import PRELUDE, arrive, block, running, started, status
from support.servers import free_port, wait_for

pytestmark = pytest.mark.usefixtures("inbox")

TAIL = ("tail", "app.log", "--state=jobs.db", "--interval=20ms")
NOON = 1769860800


def stalled(cause=""):
    """The status, if it gives `cause` for a stall. A busy machine can stall a job earlier."""
    now = status("--stalled-after=3s")
    return now if now.get("status") == "stalled" and cause in now["stalled"] else None


def holder(now):
    """What holds the commit back. A process that is slow to report is stalled without one."""
    return ((now or {}).get("commit_held_by") or {}).get("name")


def test_a_command_is_seen_to_run_and_how_it_has_ended():
    Path("app.log").write_text("a\nb\nc\n")
    began = time.time()
    with following(*TAIL) as job:
        now = wait_for(
            lambda: (it := status()).get("records") and it["last_commit"] and it, "lines"
        )
        assert (now["status"], now["code"], now["process"]) == ("running", 0, job.process.pid)
        assert (now["records"], now["backlog_bytes"], now["last_error"]) == (3, 0, None)
        assert now["records_per_second"] > 0
        assert began <= now["last_commit"] <= time.time()
        assert now["watermark_held_by"]["name"].startswith("lines of app.log")
        assert b"default: running" in run("status", "jobs.db").stdout
    assert (status()["status"], status()["code"]) == ("killed", 3)
    with following(*TAIL) as job:
        wait_for(lambda: status()["process"] == job.process.pid, "the second run")
        job.process.terminate()
        job.process.wait()
    assert (status()["status"], status()["code"]) == ("stopped", 3)
    run(*TAIL, "--once")
    assert (status()["status"], status()["code"]) == ("finished", 0)
    assert status()["last_commit"] >= now["last_commit"]
    assert [status(f"--overdue-after={it}")["code"] for it in ("1h", "0")] == [0, 3]


def test_the_last_error_outlasts_its_run_and_steers_no_terminal():
    Path("app.log").write_text("a\n")
    run(*TAIL, "--once", "--exec", "\x1b[2Jmissing", code=1)
    assert (status()["status"], status()["code"]) == ("failed", 3)
    assert b"\x1b" not in run("status", "jobs.db", code=3).stdout
    run(*TAIL, "--once")
    assert status()["status"] == "finished"
    assert "missing" in status()["last_error"]["text"]


def test_a_program_that_keeps_failing_is_not_well():
    arrive("in/a", "")
    run("watch", "in", "--state=jobs.db", "--once", "--exec", "false", code=1)
    assert status()["status"] == "failed"
    with following("watch", "in", "--state=jobs.db", "--exec", "test", "-s"):
        now = wait_for(lambda: stalled("failing"), "the stall")
        assert now["stalled"].startswith('"in/a" has been failing')
        arrive("in/a", "mended")
        wait_for(lambda: status("--stalled-after=3s")["code"] == 0, "the recovery")


def test_a_program_that_works_through_many_files_is_not_stalled():
    for number in range(2000):
        arrive(f"in/{number}", "")
    began = time.time()
    with following("watch", "in", "--state=jobs.db", "--exec", "sh", "-c", "sleep 0.05"):
        wait_for(lambda: (status().get("last_commit") or 0) > began + 8, "commits in the round")
        now = status("--stalled-after=6s")
    assert (now["status"], now["records"]) == ("running", 0)


def test_the_code_does_not_depend_on_who_reads_the_output():
    Path("app.log").write_text("a\n")
    run(*TAIL, "--once", "--exec", "false", code=1)
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as closed:
        run("status", "jobs.db", stdout=closed, code=3)


def test_a_job_that_has_ended_does_not_run_while_its_name_is_held():
    Path("app.log").write_text("a\n")
    run(*TAIL, "--once")
    with next(Path().glob("*.lock")).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert [status()["status"], status("--overdue-after=0")["code"]] == ["finished", 3]


LOCKED_OUT = {
    "tail": ("in/sub/a", ["tail", "in/**"]),
    "watch": ("in/sub", ["watch", "in/**"]),
    "read": ("in/sub", ["read", "in/**", "--format=text"]),
    "TailFiles": ("in/sub/a", 'TailFiles("in/**", state=state)'),
    "TailFiles to files": (
        "in/sub",
        'TailFiles("in/**", state=state) | wellhead.WriteFiles("out", format="jsonl", state=state)',
    ),
    "MatchContinuously": ("in/sub", 'MatchContinuously("in/**", 0.1, state=state)'),
    "ReadFiles": ("in/sub", 'ReadFiles("in/**", format="text", state=state)'),
}


@pytest.mark.slow
@pytest.mark.parametrize(("path", "job"), LOCKED_OUT.values(), ids=LOCKED_OUT)
def test_a_job_is_stalled_until_it_can_read_all_that_it_asks_for(path, job):
    os.makedirs("in/sub")
    arrive("in/sub/a", "a\n")
    os.chmod(path, 0)
    if isinstance(job, str):
        program = f"{PRELUDE}\nwith beam.Pipeline('FnApiRunner') as p: p | wellhead.{job}"
        line = [sys.executable, "-c", program]
    else:
        line = [COMMAND, *job, "--state=jobs.db"]
    with subprocess.Popen([*POWERLESS, *line], stdout=subprocess.DEVNULL) as process:
        try:
            now = wait_for(lambda: stalled("failing"), "the stall")
            assert f'cannot read "{path}' in now["last_error"]["text"]
            os.chmod(path, 0o700)
            wait_for(lambda: status()["records"] == 1 and not stalled(), "the recovery")
        finally:
            process.kill()


def ending_of(*arguments):
    subprocess.run([*POWERLESS, COMMAND, *arguments, "--state=jobs.db", "--once"], check=True)
    return status()["status"]


@pytest.mark.parametrize("command", ["tail", "watch"])
def test_a_run_that_ends_without_what_it_cannot_read_has_failed(command):
    os.makedirs("in/sub", 0)
    assert ending_of(command, "in/**") == "failed"
    os.chmod("in/sub", 0o700)
    assert ending_of(command, "in/**") == "finished"


@pytest.mark.parametrize(("path", "mode"), [("in", 0o100), ("in/app.log.2", 0)])
def test_a_log_that_can_be_read_needs_no_listing_and_no_old_rotation(path, mode):
    arrive("in/app.log.2", "old\n")
    arrive("in/app.log", "a\n")
    os.chmod(path, mode)
    assert ending_of("tail", "in/app.log") == "finished"
    os.chmod(path, 0o700)
    assert status()["records"] == 1


def test_a_log_that_cannot_be_read_can_be_excluded_later():
    arrive("in/a.log", "a\n")
    arrive("in/b.log", "b\n")
    os.chmod("in/b.log", 0)
    assert ending_of("tail", "in/*.log") == "failed"
    assert ending_of("tail", "in/*.log", "--exclude=b.log") == "finished"


@pytest.mark.parametrize("command", ["tail", "watch"])
def test_a_folder_may_be_missing_only_until_it_has_had_files(command):
    assert ending_of(command, "in/*") == "finished"
    arrive("in/a", "a\n")
    assert ending_of(command, "in/*") == "finished"
    os.rename("in", "away")
    assert ending_of(command, "in/*") == "failed"
    os.rename("away", "in")
    assert ending_of(command, "in/*") == "finished"


DOWN = """
class Reader(wellhead.UnboundedReader):
    get_watermark = get_checkpoint_mark = lambda self: 0

    def start(self):
        return False if {connects} else self.advance()

    def advance(self):
        if not Path("up").exists():
            raise {error}
        return False

class Feed(wellhead.UnboundedSource):
    def create_reader(self, options, checkpoint_mark):
        return Reader()

    def get_checkpoint_mark_coder(self):
        return beam.coders.VarIntCoder()

p | wellhead.ReadFromUnboundedSource(Feed(), state=state){sink}
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "sink", ["", ' | wellhead.WriteFiles("out", format="text", state=state)'], ids=["none", "files"]
)
@pytest.mark.parametrize(
    ("connects", "error"), [(True, "ConnectionError"), (False, "wellhead.RetryAfter(3)")]
)
def test_a_reader_that_keeps_failing_is_stalled_between_its_tries_too(connects, error, sink):
    text, port = DOWN.format(connects=connects, error=error, sink=sink), free_port()
    with running(text, "--runner=FnApiRunner", f"--wellhead_metrics={port}") as job:
        job.wait_for(lambda: (value(port, "failing_seconds") or 0) > 7, "the failures", 60)
        assert "has been failing" in status("--stalled-after=3s")["stalled"]
        Path("up").touch()
        job.wait_for(lambda: value(port, "failing_seconds") == 0, "the recovery")


UNSPLIT = """
from support.logs import LogReader

class Feed(wellhead.UnboundedSource):
    def split(self, desired_num_splits, options=None):
        Path("up").read_text()
        return [self]

    def create_reader(self, options, checkpoint_mark):
        return LogReader(["a"], checkpoint_mark or 0)

    def get_checkpoint_mark_coder(self):
        return beam.coders.VarIntCoder()

p | wellhead.ReadFromUnboundedSource(Feed(), max_num_records=1, state=state)
"""


@pytest.mark.slow
@local
def test_a_run_that_fails_before_it_reads_is_not_taken_for_the_one_before(flags):
    Path("up").touch()
    for code, word in [(0, "finished"), (1, "failed")]:
        with running(UNSPLIT, *flags, PYTHONPATH=os.pathsep.join(sys.path)) as job:
            assert job.process.wait(120) == code, job.output
        assert status()["status"] == word
        Path("up").unlink(missing_ok=True)


def test_a_frozen_process_is_stalled():
    Path("app.log").write_text("a\n")
    with following(*TAIL) as job:
        job.lines(1)
        # The job is then not frozen within a commit.
        with contextlib.closing(sqlite3.connect("jobs.db")) as database:
            database.execute("BEGIN IMMEDIATE")
            job.process.send_signal(signal.SIGSTOP)
            os.waitpid(job.process.pid, os.WUNTRACED)
        now = wait_for(lambda: stalled("has not reported"), "the silence to show")
    assert now["code"] == 4


@pytest.mark.slow
def test_a_file_that_stays_locked_is_not_well():
    Path("app.log").write_text("a\n")
    run(*TAIL, "--once")
    with contextlib.closing(sqlite3.connect("jobs.db")) as database:
        database.execute("BEGIN EXCLUSIVE")
        assert b"stays locked" in run("status", "jobs.db", code=1).stderr


def test_each_job_is_shown_again_and_again_and_the_worst_gives_the_code():
    Path("app.log").write_text("a\n")
    run(*TAIL, "--once", "--name=good")
    run(*TAIL, "--once", "--name=bad", "--exec", "false", code=1)
    run("status", "jobs.db", code=3)
    run("status", "jobs.db", "good")
    assert b"nothing under the name" in run("status", "jobs.db", "other", code=1).stderr
    assert b"no state file" in run("status", "none.db", code=1).stderr
    with following("status", "jobs.db", "--watch", "--json") as watch:
        assert [json.loads(line)["name"] for line in watch.lines(4)] == ["bad", "good"] * 2


@pytest.mark.parametrize("report", [b"", b"{", b'{"time": "x"}', b"\xff" * 99, None])
def test_a_report_that_is_damaged_or_gone_counts_as_none(report):
    Path("app.log").write_text("a\n")
    run(*TAIL, "--once")
    (lock,) = Path().glob("*.lock")
    lock.unlink() if report is None else lock.write_bytes(report)
    assert (status()["status"], status()["last_commit"]) == ("stopped", None)
    assert run(*TAIL, "--once").stdout == b""


@pytest.mark.slow
@on_prism
def test_the_split_whose_watermark_holds_the_commit_is_named_with_the_step(flags):
    Path("job.py").write_text(block("README.md", "python", "Aggregate"))
    arrive("inbox/a.csv", "user,amount,at\nann,1,2026-01-31 12:00:10\n")
    with started("job.py", *flags, "--streaming") as job:
        now = job.wait_for(
            lambda: (it := stalled("the watermark of")) and it["watermark"] and it, "the stall"
        )
    assert now["watermark"] == NOON + 10
    assert now["commit_held_by"]["name"].startswith("rows of inbox/*.csv")
    assert 'reach 2026-01-31T12:01:00.000Z, for "Aggregate/Group"' in now["commit_held_by"]["text"]


STUCK = """
lines = p | wellhead.ReadFiles("in/*.txt", state=state){}
lines | "Load" >> beam.Map(lambda line: until_there("go") or 1 / 0) | wellhead.Commit(state)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "shuffle"),
    [("fn_api", ""), ("prism", ""), ("prism", " | beam.Reshuffle()")],
    indirect=["flags"],
)
def test_a_step_that_does_not_return_is_named_and_so_is_its_error(flags, shuffle):
    arrive("in/a.txt", "a\n")
    with running(STUCK.format(shuffle), *flags) as job:
        job.wait_for(Path("waiting").exists, "a line")
        job.wait_for(lambda: holder(stalled()) == "Load", "Load")
        Path("go").touch()
        job.process.wait(60)
    assert status()["status"] == "failed"
    assert "ZeroDivisionError" in status()["last_error"]["text"]


@pytest.mark.slow
def test_a_slow_step_that_keeps_returning_is_named_and_is_not_stalled():
    arrive("in/a.txt", "a\n" * 2000)
    text = STUCK.format(" | beam.Reshuffle()").replace("state=", "follow=False, state=")
    text = text.replace('until_there("go") or 1 / 0', "time.sleep(0.1)")

    def long_in_load():
        now = status("--stalled-after=5s")
        assert now.get("code", 0) == 0, now
        began.extend([time.time()] * (holder(now) == "Load"))
        return began and time.time() - began[0] > 7

    began = []
    with running(text, "--runner=FnApiRunner") as job:
        job.wait_for(long_in_load, "the step to have taken longer than the limit")


FEEDS = """
def poll(feed):
    if feed == "down":
        raise ConnectionError("no route")
    return wellhead.PollResult.incomplete([feed]).with_watermark(time.time())

feeds = p | beam.Create(["up", "down"], reshuffle=False)
items = feeds | "Feeds" >> wellhead.Watch(poll, 0.1, state=state) | beam.Values()
items | wellhead.WriteFiles("out", format="text", roll_interval=3600, state=state)
"""


def samples_at(port):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with contextlib.suppress(OSError), direct.open(f"http://127.0.0.1:{port}/metrics") as page:
        assert page.headers.get_all("Content-Type") == ["text/plain; version=0.0.4"]
        families = text_string_to_metric_families(page.read().decode())
        return [sample for family in families for sample in family.samples]
    return []


def scrape(port):
    return {sample.name: sample for sample in samples_at(port)}


def value(port, name):
    return getattr(scrape(port).get(f"wellhead_{name}"), "value", None)


@pytest.mark.slow
@local
def test_the_input_that_fails_is_named_and_open_files_hold_the_commit(flags):
    port = free_port()
    with running(FEEDS, *flags, f"--wellhead_metrics={port}") as job:
        now = job.wait_for(lambda: stalled("failing"), "the stall")
        samples = scrape(port)
    assert now["stalled"].startswith('"down" has been failing')
    assert now["watermark_held_by"]["name"] == "down"
    assert "no route" in now["last_error"]["text"]
    assert now["commit_held_by"]["name"] == f"{Path('out').absolute()}/"
    assert samples["wellhead_records_total"][1:3] == ({"step": "Feeds", "state": "job"}, 1)
    assert samples["wellhead_retries_total"].value >= 2
    assert samples["wellhead_commit_delay_seconds"].value > 0


def test_the_delay_of_a_commit_includes_a_turn_that_does_not_return():
    arrive("in/a", "")
    port, hold = free_port(), "while [ ! -e go ]; do sleep 0.1; done"
    with following("watch", "in", f"--metrics={port}", "--exec", "sh", "-c", hold):
        try:
            wait_for(lambda: (value(port, "commit_delay_seconds") or 0) > 1, "the delay")
        finally:
            Path("go").touch()
        wait_for(lambda: value(port, "commit_delay_seconds") < 1, "the commit")


ALIKE = """
for step, name in [("Read", "1a"), ("Read1", "a")]:
    p | step >> wellhead.TailFiles(name, follow=False, state=wellhead.State("jobs.db", name))
p.run().wait_until_finish()
until_there("never")
"""


@pytest.mark.slow
def test_steps_whose_labels_join_to_the_same_text_have_their_own_metrics():
    Path("1a").write_text("a\n")
    Path("a").write_text("a\nb\n")
    port = free_port()
    with running(ALIKE, "--runner=FnApiRunner", f"--wellhead_metrics={port}") as job:
        job.wait_for(Path("waiting").exists, "the end of the reads")
        records = [it for it in samples_at(port) if it.name == "wellhead_records_total"]
    assert {it.labels["step"]: it.value for it in records} == {"Read": 1, "Read1": 2}


@pytest.mark.slow
@local
def test_a_job_without_state_serves_what_its_source_counts(flags):
    port, label = free_port(), 'a "b"\\'
    arrive("in/a.txt", "short\nfar too long\n")
    read = f'p | {label!r} >> wellhead.TailFiles("in/*", max_line_bytes=5)'
    with running(read, *flags, f"--wellhead_metrics={port}") as job:
        job.wait_for(lambda: value(port, "records_total") == 2, "the lines")
        assert scrape(port)["wellhead_lines_cut_total"][1:3] == ({"step": label, "state": ""}, 1)
        assert (value(port, "bad_rows_total"), value(port, "backlog_bytes")) == (0, 0)


@pytest.mark.parametrize(("given", "bound"), [("{}", "127.0.0.1"), ("127.0.0.2:{}", "127.0.0.2")])
def test_the_command_listens_only_where_it_is_told_to(given, bound):
    Path("app.log").write_text("a\nb\nc\n")
    port = free_port()
    with following(*TAIL, "--metrics", given.format(port)) as job:
        job.lines(3)
        for address in ("127.0.0.1", "127.0.0.2"):
            with socket.socket() as probe:
                assert (probe.connect_ex((address, port)) == 0) == (address == bound)
        taken = run("tail", "app.log", "--metrics", given.format(port), code=1)
        assert b"cannot serve metrics at" in taken.stderr
        if bound == "127.0.0.1":
            wait_for(lambda: value(port, "last_commit_timestamp_seconds"), "the commit")
            wait_for(lambda: value(port, "records_total") == 3, "the lines")


@pytest.mark.parametrize("address", ["0", "65536", "yes", "localhost:9464", ":9464"])
def test_a_wrong_address_is_refused(address):
    assert b"such as 9464" in run(*TAIL, "--metrics", address, code=2).stderr
    p = pipeline(wellhead_metrics=address)
    p | wellhead.TailFiles("app.log", follow=False)
    with pytest.raises(ValueError, match=r"--wellhead_metrics: .* such as 9464"):
        p.run()


def test_a_long_read_shows_a_bar_on_a_terminal():
    Path("app.log").write_text("a line\n" * 500_000)
    ours, theirs = pty.openpty()
    slowly = ("--once", "--exec", "sleep", "0.3")
    run(*TAIL, *slowly, stderr=theirs, env={**os.environ, "TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while block := terminal.read(999):
            shown += block
    assert "█".encode() in shown
    assert b"iB left. Records: " in shown
