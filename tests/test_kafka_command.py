"""`wellhead kafka`, and what happens to its reader while it runs."""

import contextlib
import json
import random
import re
import signal
import socket
import threading
from pathlib import Path

import pytest

from support import command
from support.clusters import installed
from support.kafka import Broker
from support.servers import free_port, wait_for


def once(kafka, topic, *arguments, **options):
    return command.run("kafka", topic.name, "-b", kafka.address, "--once", *arguments, **options)


def test_records_are_printed_in_each_form(kafka):
    topic = kafka.topic()
    topic.write([{"key": "k", "value": b"a\n\xff", "headers": [("h", b'"')]}, {}], timestamp=1500)
    assert once(kafka, topic).stdout == b"a\n\xff\n\n"
    assert once(kafka, topic, "--keys", "-0").stdout == b"k\ta\n\xff\0\t\0"
    place = {"topic": topic.name, "partition": 0, "time": 1.5}
    assert list(map(json.loads, once(kafka, topic, "--json").stdout.splitlines())) == [
        {
            **place,
            "offset": 0,
            "key": "k",
            "value": "a\n\ufffd",
            "value_hex": "610aff",
            "headers": [{"key": "h", "value": '"'}],
        },
        {**place, "offset": 1, "key": None, "value": None, "headers": []},
    ]


@pytest.mark.parametrize("ending", [b"\n", b"\0"])
def test_values_of_any_size_are_printed_once_and_in_order(ending, kafka, tmp_path):
    topic, rng = kafka.topic(), random.Random(1)
    sizes = [rng.choice([None, 0, 1, 100, 100, 8191, 8192]) for _ in range(3000)]
    values = [size and rng.randbytes(size) for size in sizes]
    arguments = ["--state", tmp_path / "db", *["-0"] * (ending == b"\0")]
    for half in (values[:1500], values[1500:]):
        topic.write({"value": None if value is None else value or b""} for value in half)
        printed = once(kafka, topic, *arguments).stdout
        assert printed == b"".join((value or b"") + ending for value in half)


def test_a_group_and_a_state_file_each_resume(kafka, tmp_path):
    topic = kafka.topic()
    topic.write(range(3))
    for memory in (["--group", "cron"], ["--state", tmp_path / "db"]):
        assert once(kafka, topic, *memory, "--records", "2").stdout == b"0\n1\n"
        assert once(kafka, topic, *memory).stdout == b"2\n"
        assert once(kafka, topic, *memory).stdout == b""


def test_the_state_of_another_cluster_is_refused(kafka, tmp_path):
    topic, state = kafka.topic(), ["--state", tmp_path / "db"]
    topic.write(["ours"])
    once(kafka, topic, *state)
    with Broker.started(installed("kafka"), tmp_path) as other:
        other.topic(name=topic.name).write(["first", "second"])
        refused = once(other, topic, *state, code=1)
    assert refused.stdout == b""
    assert b"leads to the cluster" in refused.stderr
    topic.write(["more"])
    assert once(kafka, topic, *state).stdout == b"more\n"


def test_start_takes_an_end_or_a_time(kafka):
    topic = kafka.topic()
    topic.write({"value": str(n), "timestamp": n * 1000} for n in (1, 2, 3))
    starts = {"latest": b"", "3000": b"3\n", "1970-01-01T00:00:02Z": b"2\n3\n"}
    assert {start: once(kafka, topic, "--start", start).stdout for start in starts} == starts


@pytest.mark.parametrize(
    ("memory", "counts"), [("--state", b"stored offset counts"), ("--group", b"group's offset")]
)
def test_a_start_that_an_offset_overrules_is_warned_of(memory, counts, kafka, tmp_path):
    topic = kafka.topic()
    topic.write({"value": str(n), "timestamp": n * 1000} for n in (1, 2, 3, 4))

    def run(*start):
        done = once(kafka, topic, memory, topic.name, "--records", "1", *start, cwd=tmp_path)
        return done.stdout, done.stderr.count(counts)

    assert run("--start", "1000") == (b"1\n", 0)
    assert run("--start", "2000") == (b"2\n", 0)
    assert run("--start", "1000") == (b"3\n", 1)
    assert run() == (b"4\n", 0)
    assert run("--start", "earliest") == (b"", 1)


def test_output_that_fails_is_not_committed(kafka):
    topic = kafka.topic()
    topic.write([0])
    with open("/dev/full", "wb") as full:
        once(kafka, topic, "--group", "full", stdout=full, code=1)
    assert once(kafka, topic, "--group", "full").stdout == b"0\n"


def test_mistakes_have_their_exit_codes():
    address = f"127.0.0.1:{free_port()}"
    assert b"--brokers" in command.run("kafka", "a", code=2).stderr
    assert b"acks" in command.run("kafka", "a", "-b", address, "-X", "aks=1", code=2).stderr
    assert b"hush" not in command.run("kafka", "a", "-b", address, "-X", "hush", code=2).stderr
    failed = command.run("kafka", "a", "-b", address, "-X", "default.api.timeout.ms=500", code=1)
    assert failed.stderr.decode().count(f"Kafka at {address} gave no answer") == 1


def test_topics_and_partitions_are_taken_up_and_let_go_while_it_runs(kafka):
    first = kafka.topic(name="live-1")
    first.write([0])
    with command.following("kafka", "--pattern", "live-.", "-b", kafka.address) as running:
        assert running.lines(1) == ["0"]
        first.grow(2)
        first.write([1], partition=1)
        kafka.topic(name="live-2").write([2])
        assert sorted(running.lines(2)) == ["1", "2"]
        first.delete()
        assert b'"live-1" is gone' in running.process.stderr.readline()
        kafka.topic(name="live-1").write([3])
        assert running.lines(1) == ["3"]
        running.process.send_signal(signal.SIGTERM)
        assert running.process.wait() == 143


def test_a_matching_topic_that_is_at_once_made_anew_is_read_from_its_start(kafka):
    topic = kafka.topic(name="again-1")
    topic.write(range(20))
    with command.following("kafka", "--pattern", "again-.", "-b", kafka.address) as running:
        assert len(running.lines(20)) == 20
        # It must not see the moment in which there is no topic.
        running.process.send_signal(signal.SIGSTOP)
        topic.delete()
        kafka.topic(name=topic.name).write("ab")
        running.process.send_signal(signal.SIGCONT)
        assert running.lines(2) == ["a", "b"]
        assert b'"again-1"' in running.process.stderr.readline()


def test_the_brokers_are_asked_only_about_the_named_topics(kafka):
    kafka.topic(name="not-asked-for")
    topics = [kafka.topic() for _ in range(5)]
    with (
        kafka.recorded() as (address, answers),
        command.following("kafka", *(topic.name for topic in topics), "-b", address) as running,
    ):
        topics[0].write([0])
        assert running.lines(1) == ["0"]
        topics[4].grow(2)
        topics[4].write([1], partition=1)
        assert running.lines(1) == ["1"]
    assert (topics[4].name.encode() in answers, b"not-asked-for" in answers) == (True, False)


def test_a_named_topic_that_is_made_anew_while_it_runs_is_an_error(kafka):
    topic = kafka.topic()
    topic.write([0])
    with command.following("kafka", topic.name, "-b", kafka.address) as running:
        assert running.lines(1) == ["0"]
        topic.delete()
        kafka.topic(name=topic.name).write([1, 2, 3])
        assert running.process.wait() == 1
        assert b"position is lost" in running.process.stderr.read()


def test_a_deleted_topic_is_an_error_while_another_is_busy(kafka):
    busy, doomed = kafka.topic(), kafka.topic()
    busy.write([0])
    settings = ["-b", kafka.address, "-X", "default.api.timeout.ms=3000", "--interval", "1"]
    with command.following("kafka", busy.name, doomed.name, *settings) as running:
        assert running.lines(1) == ["0"]
        doomed.delete()
        wait_for(lambda: busy.write([1]) or running.process.poll(), "the error")
        assert f'"{doomed.name}" does not exist'.encode() in running.process.stderr.read()


def test_a_signal_ends_it_while_it_connects():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        settings = [
            "-b",
            f"127.0.0.1:{silent.getsockname()[1]}",
            "-X",
            "default.api.timeout.ms=600000",
        ]
        with command.following("kafka", "a", *settings) as running, silent.accept()[0]:
            running.process.send_signal(signal.SIGINT)
            assert running.process.wait() == 130


def test_a_broker_restart_in_mid_read_loses_and_repeats_nothing(kafka, tmp_path):
    topic, values = kafka.topic(2), [f"{n:0100}" for n in range(400_000)]
    for n in range(8):
        topic.write(values[n::8], partition=n % 2)
    # The outage outlasts this timeout, so that the reader is opened again.
    settings = ["-b", kafka.address, "-g", "restarted", "-X", "default.api.timeout.ms=3000"]
    with (
        open(tmp_path / "log", "wb") as log,
        command.following("kafka", topic.name, *settings, stderr=log) as running,
    ):
        # The full pipe keeps it from reading on.
        lines = running.lines(1)
        with kafka.killed():
            reading = threading.Thread(
                target=lambda: lines.extend(line[:-1].decode() for line in running.process.stdout)
            )
            reading.start()
            wait_for(lambda: "will resume" in (tmp_path / "log").read_text(), "a retry")
            assert len(lines) < len(values)
        topic.wait_for_leaders(2)
        wait_for(lambda: topic.committed("restarted") == [200_000, 200_000], "the commits")
        running.process.kill()
        reading.join()
    assert sorted(lines) == values


@contextlib.contextmanager
def committing_to_a_frozen_broker(kafka, topic, log):
    """The command has made one commit, and has printed more records since the broker froze."""
    settings = ["-b", kafka.address, "-g", topic.name, "-X", "default.api.timeout.ms=3000"]
    topic.write([0])
    with (
        open(log, "wb") as errors,
        command.following("kafka", topic.name, *settings, stderr=errors) as running,
    ):
        assert running.lines(1) == ["0"]
        wait_for(lambda: topic.committed(topic.name) == [1], "the first commit")
        # It is more than the pipe holds, so its commit waits until the test has read it.
        topic.write(["x" * 500_000])
        assert running.process.stdout.read(1) == b"x"
        with kafka.frozen():
            assert running.lines(1) == ["x" * 499_999]
            yield running


def test_a_frozen_broker_is_reported_and_a_signal_still_ends_the_command(kafka, tmp_path):
    with committing_to_a_frozen_broker(kafka, kafka.topic(), tmp_path / "log") as running:
        for message in ("committing offsets to Kafka failed", "will resume"):
            wait_for(lambda m=message: m in (tmp_path / "log").read_text(), message)
        running.process.send_signal(signal.SIGTERM)
        assert wait_for(running.process.poll, "the command to end") == 143


@pytest.mark.parametrize("is_killed", [False, True])
def test_reading_and_commits_carry_on_after_a_commit_got_no_answer(is_killed, kafka, tmp_path):
    topic, log = kafka.topic(), tmp_path / "log"
    with committing_to_a_frozen_broker(kafka, topic, log) as running:
        with kafka.killed() if is_killed else contextlib.nullcontext():
            wait_for(lambda: "will resume" in log.read_text(), "a retry")
        kafka.thaw()
        topic.wait_for_leaders(1)
        topic.write([2], producer=kafka.producer())
        assert running.lines(1) == ["2"]
        wait_for(lambda: topic.committed(topic.name) == [3], "the commits")


@pytest.mark.parametrize(("size", "count"), [(400, 4000), (10_000, 160)])
def test_prefetching_200_partitions_takes_bounded_memory(kafka, size, count):
    topic, producer = kafka.topic(200), kafka.producer(**{"compression.type": "none"})
    for n in range(200):
        topic.write([{"value": bytes(size)}] * count, partition=n, producer=producer)
    with command.following("kafka", topic.name, "-b", kafka.address) as running:
        running.lines(1)
        status, sizes = Path(f"/proc/{running.process.pid}/status"), []

        def has_settled():
            sizes.append(int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) * 1024)
            return len(sizes) > 20 and sizes[-1] == sizes[-20]

        wait_for(has_settled, "the queue to fill")
        assert all(
            len(running.process.stdout.readline()) == size + 1 for _ in range(200 * count - 1)
        )
        has_settled()
    topic.delete()
    assert sizes[-1] < 200e6, "the topic holds 320 MB"
