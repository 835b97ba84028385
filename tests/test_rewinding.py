"""`wellhead state show`, `seek`, `forget` and `backup`."""

import contextlib
import gzip
import json
import os
import random
import shutil
import sqlite3
import threading
import time
from pathlib import Path

import apache_beam as beam
import pytest

import wellhead
from support.command import following, run
from support.kills import on_prism
from support.pipelines import elements
from support.scripts import arrive, block, lines_in, running, started
from support.servers import ROOT

pytestmark = pytest.mark.usefixtures("inbox")

STATE = "--state=jobs.db"
LOG = [f"2026-01-31T12:0{n}:00Z line {n}" for n in range(6)]


def printed(*arguments):
    return run(*arguments, STATE, "--once").stdout.decode().splitlines()


def change(verb, *arguments, **options):
    return run("state", verb, "jobs.db", *arguments, "--execute", **options)


def refused(verb, *arguments, code=1, **options):
    before = Path("jobs.db").read_bytes()
    error = change(verb, *arguments, code=code, **options).stderr.decode()
    assert Path("jobs.db").read_bytes() == before
    return error


def parts():
    return [json.loads(it) for it in run("state", "show", "jobs.db", "--json").stdout.splitlines()]


def marks():
    return [part["mark"] for part in parts()]


def watermarks():
    return [part["watermark_micros"] for part in parts() if part["mark"]]


def write(name, lines, ending="\n", encoding="utf-8"):
    Path(name).write_bytes("".join(line + ending for line in lines).encode(encoding))


@pytest.mark.parametrize(
    ("ending", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")]
)
def test_a_log_is_set_to_a_time_an_offset_its_start_or_its_end(ending, encoding):
    write("app.log", LOG, ending, encoding)
    assert printed("tail", "app.log") == LOG
    assert marks() == [[{"path": "app.log", "offset": os.path.getsize("app.log")}]]
    fourth = len((ending.join(LOG[:4]) + ending).encode(encoding))
    for to, expected in [
        ("start", LOG),
        ("2026-01-31T13:02:00+01:00", LOG[2:]),
        ("2026-01-31T12:02:01Z", LOG[3:]),
        ("100years", LOG),
        ("1s", []),
        (str(fourth), LOG[4:]),
    ]:
        change("seek", "--to", to)
        assert printed("tail", "app.log") == expected, to
    write("app.log", [*LOG, "skipped"], ending, encoding)
    assert b"no run will read them" in change("seek", "--to", "end").stderr
    write("app.log", [*LOG, "skipped", "read"], ending, encoding)
    assert printed("tail", "app.log") == ["read"]


def test_a_seek_is_only_shown_until_it_is_executed():
    write("app.log", LOG)
    printed("tail", "app.log")
    shown = run("state", "seek", "jobs.db", "--to", "start")
    assert shown.stdout.split()[-3:] == [b"168", b"0", b"app.log"]
    assert b"--execute" in shown.stderr
    assert printed("tail", "app.log") == []


@pytest.mark.parametrize("was_read", [True, False])
def test_a_seek_goes_back_through_rotated_and_packed_files(was_read):
    for lines in (LOG[:2], LOG[2:4], LOG[4:]):
        if Path("app.log.1").exists():
            Path("app.log.2.gz").write_bytes(gzip.compress(Path("app.log.1").read_bytes()))
            shutil.copystat("app.log.1", "app.log.2.gz")
        if Path("app.log").exists():
            os.rename("app.log", "app.log.1")
        # File times are coarse, and show which rotation is the older.
        time.sleep(0.05)
        write("app.log", lines)
        if was_read:
            assert printed("tail", "*.log") == lines
    write("other.log", ["2026-01-31T12:09:00Z other"])
    printed("tail", "*.log")
    change("seek", "--to", "2026-01-31T12:01:00Z", "--path", "./app.log")
    assert printed("tail", "*.log") == LOG[1:]
    change("seek", "--to", "start", "--path", "app.log")
    assert printed("tail", "*.log") == LOG
    assert printed("tail", "*.log") == []


@pytest.mark.parametrize(("to", "first"), [("start", 0), ("2026-01-31T12:01:00Z", 1)])
def test_a_seek_finds_a_log_that_was_renamed_since_the_last_commit(to, first):
    write("app.log", LOG[:3])
    printed("tail", "app.log")
    os.rename("app.log", "app.log.1")
    write("app.log", LOG[3:])
    change("seek", "--to", to)
    assert printed("tail", "app.log") == LOG[first:]


def test_an_offset_is_that_of_the_file_which_has_the_name_now():
    write("app.log", LOG[:3])
    printed("tail", "app.log")
    os.rename("app.log", "app.log.1")
    write("app.log", LOG[3:])
    for number in range(20):
        os.symlink("app.log.1", f"link-{number}")
    assert "by its new name" in refused("seek", "--path=app.log", "--to=56")
    assert b"app.log.1 (was app.log)" in change("seek", "--path=app.log.1", "--to=56").stdout
    assert printed("tail", "app.log") == LOG[2:]


def test_a_name_chooses_one_log_though_another_has_taken_it():
    write("a.log", LOG[:1])
    write("b.log", LOG[1:2])
    printed("tail", "*.log")
    os.rename("b.log", "c.log")
    os.rename("a.log", "b.log")
    assert b"c.log (was b.log)" in change("seek", "--path=b.log", "--to=start").stdout
    assert printed("tail", "*.log") == LOG[1:2]


def test_a_seek_says_so_if_no_file_is_committed_yet():
    printed("tail", "*.log")
    write("app.log", LOG)
    assert b"No partition or file is stored" in change("seek", "--to=end").stderr
    assert printed("tail", "*.log") == LOG


def test_a_seek_in_a_long_log_finds_every_line():
    rng = random.Random(3)
    lines = [f"{1_000_000 + n} {'x' * rng.randrange(200)}" for n in range(20_000)]
    write("app.log", lines)
    printed("tail", "app.log")
    for place in rng.sample(range(len(lines)), 5):
        moment = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(1_000_000 + place))
        change("seek", "--to", moment, "--timestamp-format", "%s")
        assert printed("tail", "app.log") == lines[place:]


def test_a_seek_that_cannot_be_made_in_one_file_changes_none():
    write("a.log", LOG)
    write("b.log", ["no time here"])
    printed("tail", "*.log")
    assert 'no line of "b.log" has a time' in refused("seek", "--to=2026-01-31T12:01:00Z")
    assert "nearest offsets are 0 and 28" in refused("seek", "--to=5", "--path=a.log")
    assert "Choose one" in refused("seek", "--to=0", code=2)
    assert 'for the file "c.log"' in refused("seek", "--to=start", "--path", "a.log", "c.log")
    assert "with its zone" in refused("seek", "--to=2026-01-31 12:00", code=2)
    assert "state seek" in refused("forget", "--path=a.log")
    elsewhere = run("state", "seek", "../jobs.db", "--to=start", cwd="in", code=1)
    assert b"Run this in that folder" in elsewhere.stderr
    write("b.log", ["other content, and longer"])
    assert "until it has committed" in refused("seek", "--to=start")


@pytest.mark.parametrize("edit", [("seek", "--to=start"), ("forget", "--path=app.log")])
def test_a_running_job_is_not_rewound(edit):
    write("app.log", LOG)
    with following("tail", "app.log", STATE) as job:
        job.lines(1)
        assert b"another job is running" in change(*edit, code=1).stderr


def test_kafka_is_set_to_a_time_an_offset_its_start_or_its_end(kafka):
    topic, brokers = kafka.topic(2, **{"retention.ms": "-1"}), f"-b{kafka.address}"
    for partition, name in enumerate("ab"):
        topic.write(
            [{"value": f"{name}{n}", "timestamp": 1000 * n + 1000} for n in range(3)], partition
        )

    def read():
        return " ".join(sorted(printed("kafka", topic.name, brokers)))

    read()
    assert marks() == [[{"topic": topic.name, "partition": n, "offset": 3} for n in (0, 1)]]
    assert (
        f"topic {topic.name}, partition 1, offset 3"
        in run("state", "show", "jobs.db").stdout.decode()
    )
    for arguments, expected in [
        (["--to=start"], "a0 a1 a2 b0 b1 b2"),
        (["--to=1970-01-01T00:00:02Z"], "a1 a2 b1 b2"),
        (["--to=2", "--partition=1", f"--topic={topic.name}"], "b2"),
    ]:
        change("seek", brokers, *arguments)
        assert read() == expected
    topic.write(["skipped"])
    change("seek", brokers, "--to=end")
    topic.write(["read"])
    assert read() == "read"
    assert "has no offset 9" in refused("seek", brokers, "--to=9", "--partition=1")
    assert "partition 7" in refused("seek", brokers, "--to=start", "--partition=7")
    assert "Choose one" in refused("seek", brokers, "--to=1", code=2)
    assert "--brokers" in refused("seek", "--to=start", code=2)
    topic.delete()
    assert "is gone" in refused("seek", brokers, "--to=start")


def test_a_pipeline_reads_kafka_again_behind_its_stored_watermark(kafka):
    topic = kafka.topic(**{"retention.ms": "-1"})
    topic.write({"value": b"%d" % n, "timestamp": 1000 * n} for n in (1, 2, 3))
    options = {"start": "earliest", "timestamp_policy": "CreateTime", "splits": 2}
    state = wellhead.State("jobs.db", "orders")

    def read(count):
        settings = {**options, "max_num_records": count, "state": state}
        return elements(
            lambda p: p | wellhead.ReadFromKafka(kafka.config, [topic.name], **settings)
        )

    assert len(read(3)) == 3
    assert watermarks() != [None]
    change("seek", f"-b{kafka.address}", "--to=1")
    assert watermarks() == [None]
    assert read(2) == [(None, b"2"), (None, b"3")]
    assert watermarks() != [None]
    change("seek", f"-b{kafka.address}", "--to=3")
    assert watermarks() == [None]


@pytest.mark.parametrize(
    "command", [["watch"], ["watch", "--updates"], ["watch", "--retention=listed"], ["read"]]
)
def test_chosen_files_are_new_again(command):
    for name in "abc":
        arrive(f"in/{name}.txt", f"in/{name}.txt\n")
    assert len(printed(*command, "in/*")) == 3
    assert '"in/d.txt" is not among' in refused("forget", "--path", "in/a.txt", "in/d.txt")
    assert b"forget in/a.txt" in run("state", "forget", "jobs.db", "--path=in/a.txt").stdout
    assert printed(*command, "in/*") == []
    change("forget", "--path", "./in/a.txt", Path("in/c.txt").absolute(), "in/a.txt")
    assert sorted(it.strip('"') for it in printed(*command, "in/*")) == ["in/a.txt", "in/c.txt"]
    assert "state forget" in refused("seek", "--to=start")


def test_a_file_in_hand_is_shown_and_read_again_from_its_start():
    arrive("in/a.txt", "1\n2\n3\n")
    run("read", "in", STATE, "--records=2")
    assert marks()[0][0] == {"files_read": 0}
    assert marks()[0][1]["path"] == "in/a.txt"
    change("forget", "--path=in/a.txt")
    assert printed("read", "in") == ['"1"', '"2"', '"3"']


@pytest.mark.slow
@on_prism
def test_the_rows_of_a_forgotten_file_are_not_late_for_windows_that_were_closed(flags):
    Path("job.py").write_text(block("README.md", "python", "Aggregate"))
    arrive("inbox/a.csv", "user,amount,at\nann,1,2026-01-31 12:00:10\n")
    with started("job.py", *flags, "--streaming") as job:
        job.wait_for(lambda: Path("jobs.db").exists(), "the start")
        arrive("inbox/b.csv", "user,amount,at\nbob,2,2026-01-31 12:05:10\n")
        job.wait_for(lambda: lines_in("out"), "the first window")
        arrive("inbox/c.csv", "user,amount,at\ncat,3,2026-01-31 12:09:10\n")
        job.wait_for(lambda: "bob,2" in lines_in("out"), "the second window")
        job.stop()
    assert b"opens them again" in change("forget", "--path=inbox/a.csv").stderr
    with started("job.py", *flags, "--streaming") as job:
        job.wait_for(lambda: lines_in("out").count("ann,1") == 2, "the first window again")


IN_MINUTES = """
lines = p | wellhead.TailFiles("app.log", timestamp_format="iso8601", state=state)
minutes = lines | beam.WindowInto(beam.window.FixedWindows(60)) | beam.GroupBy("text") | beam.Keys()
minutes | wellhead.WriteFiles("out", format="text", state=state)
"""


@pytest.mark.slow
@on_prism
@pytest.mark.parametrize(
    ("edit", "first"),
    [
        (["seek", "--to=start"], 0),
        (["seek", "--to=2026-01-31T12:02:00Z"], 2),
        (["seek", "--to=56"], 2),
        (["forget", "--windows"], 0),
    ],
)
def test_written_windows_come_again_though_the_mark_lies_before_them(flags, edit, first):
    def run_until_written(expected):
        with running(IN_MINUTES, *flags, "--streaming") as job:
            job.wait_for(lambda: lines_in("out") == expected, "the closed windows")
            job.stop()
        shutil.rmtree("out")

    write("app.log", LOG)
    run_until_written(LOG[:-1])
    assert marks() == [[{"path": "app.log", "offset": 0}]]
    assert b"opens them again" in change(*edit).stderr
    run_until_written(LOG[first:-1])


@pytest.mark.slow
@on_prism
def test_a_seek_that_moves_no_offset_back_still_takes_the_watermark_back(flags):
    options = "idle_timeout=1, max_records_per_bundle=2, state=state"
    text = IN_MINUTES.replace("state=state", options, 1)
    older = [f"2026-01-31T12:1{n}:00Z older" for n in range(6)]
    write("app.log", LOG)
    with running(text, *flags, "--streaming") as job:
        job.wait_for(lambda: lines_in("out") == LOG, "the windows")
        # A watermark is stored only with a mark that has changed. This line is late, and moves it.
        with open("app.log", "a") as log:
            log.write(f"{LOG[-1]}\n")
        job.wait_for(lambda: marks()[0][0]["offset"] == 196, "the commit of the late line")
        job.stop()
    assert watermarks()[0] > (time.time() - 3600) * 1e6
    write("app.log", [*LOG, LOG[-1], *older])
    assert change("seek", "--to=2026-01-31T12:10:00Z").stdout.split()[-3:-1] == [b"196", b"196"]
    assert watermarks() == [None]
    with running(text, *flags, "--streaming") as job:
        job.wait_for(lambda: lines_in("out") == LOG + older, "the older windows")


@pytest.mark.parametrize("to", ["start", "168", "195", "end"])
def test_the_watermark_starts_afresh_whichever_way_a_seek_goes(to):
    def read(p):
        options = {"timestamp_format": "iso8601", "follow": False, "max_num_records": 6}
        return p | wellhead.TailFiles("app.log", **options, state=wellhead.State("jobs.db", "j"))

    write("app.log", [*LOG[:5], "2026-01-31T18:00:00Z line 5"])
    assert len(elements(read)) == 6
    assert watermarks() != [None]
    with open("app.log", "a") as log:
        log.write("2026-01-31T12:10:00Z older\n2026-01-31T12:11:00Z older\n")
    change("seek", "--to", to)
    assert watermarks() == [None]


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


CURSORS = {
    "page": (-7, -7),
    "token": ("é\n", "é\n"),
    "nested": (
        {"at": (1.5, None, True), 2: [b"\xff"]},
        {"at": [1.5, None, True], "2": ["b'\\xff'"]},
    ),
}


def watch_once(inputs, cursor_of, **options):
    def poll(name, _):
        return wellhead.PollResult.incomplete([1, 2]).with_cursor(cursor_of(name))

    state, once = wellhead.State("jobs.db", "feeds"), wellhead.after_iterations(1)
    watch = wellhead.Watch(poll, 0, once, cursor=0, state=state, **options)
    return sorted(elements(lambda p: p | beam.Create(inputs, reshuffle=False) | watch))


def test_cursors_are_shown_and_chosen_inputs_start_afresh():
    def cursor_of(name):
        return CURSORS[name][0]

    assert len(watch_once([*CURSORS], cursor_of)) == 6
    assert marks() == [shown for _, shown in CURSORS.values()]
    assert '"other" is no input' in refused("forget", "--input", "page", "other")
    assert "by their paths" in refused("forget", "--path=page")
    change("forget", "--input=token")
    assert watch_once([*CURSORS], cursor_of) == [("token", 1), ("token", 2)]


@pytest.mark.parametrize(
    ("shown", "chosen"), [("a\\tb", "a\tb"), ("c", "c "), ("d", "d"), ("d ", "d ")]
)
def test_an_input_is_forgotten_as_it_is_shown(shown, chosen):
    inputs = ["a\tb", "c ", "d", "d "]
    watch_once(inputs, len)
    change("forget", "--input", shown)
    assert watch_once(inputs, len) == [(chosen, 1), (chosen, 2)]


def test_a_pickled_cursor_is_not_unpickled():
    watch_once(["feed"], lambda _: [5, Trap()])
    assert b'[5,"<a pickle of ' in run("state", "show", "jobs.db").stdout
    assert not Path("unpickled").exists()


def test_an_input_with_waiting_outputs_is_not_forgotten():
    shutil.copy(ROOT / "tests" / "fixtures" / "state-v1-edits.db", "jobs.db")
    assert "would be lost" in refused("forget", "int", "--input=x")
    assert b"Give one of them" in run("state", "show", "jobs.db", code=1).stderr


@contextlib.contextmanager
def growing(log):
    done = threading.Event()

    def append():
        with open(log, "a", buffering=1) as file:
            for number in range(10**9):
                file.write(f"{number}\n")
                if done.wait(0.001):
                    return

    thread = threading.Thread(target=append)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_a_backup_of_a_running_job_is_a_state_to_carry_on_from():
    Path("app.log").touch()
    with growing("app.log"), following("tail", "app.log", STATE, "--interval=0") as job:
        for number in range(5):
            job.lines(50)
            run("state", "backup", "jobs.db", f"in/{number}.db")
        assert job.process.poll() is None
    assert sorted(os.listdir("in")) == [f"{number}.db" for number in range(5)]
    lines, left = Path("app.log").read_bytes(), []
    for number in range(5):
        assert os.stat(f"in/{number}.db").st_mode & 0o077 == 0
        left.append(run("tail", "app.log", f"--state=in/{number}.db", "--once").stdout)
        assert (b"\n" + lines).endswith(b"\n" + left[-1])
    assert len(left[-1]) < len(left[0])


def test_a_backup_replaces_nothing_and_is_not_made_of_a_damaged_file():
    arrive("in/a.txt", "a")
    printed("watch", "in")
    for taken in ("jobs.db", "in/a.txt"):
        assert b"exists already" in run("state", "backup", "jobs.db", taken, code=1).stderr
    with contextlib.closing(sqlite3.connect("jobs.db")) as database, database:
        database.execute("DELETE FROM seen")
    assert b'"jobs.db" is damaged' in run("state", "backup", "jobs.db", "in/b", code=1).stderr
    assert os.listdir("in") == ["a.txt"]
    assert not list(Path().glob("*.tmp"))
