"""Jobs with state lose nothing to SIGKILL at seeded moments. `make soak` makes many more kills."""

import collections
import contextlib
import gzip
import itertools
import os
import random
import sqlite3
import time

import pytest
import redis

import redis_streams
from support import jobs, rows
from support.kills import KILLS, MARKS, arriving, kill_again_and_again, local, on_prism, run_until
from support.streams import Stream

pytestmark = MARKS


def runs(journal, *kinds):
    """The entries of each run."""
    found = []
    for kind, _, value in journal.entries("start", *kinds):
        if kind == "start":
            found.append([])
        else:
            found[-1].append((kind, value))
    return found


def stored_keys(state, table="seen"):
    if not os.path.exists(state.path):
        return 0
    with contextlib.closing(sqlite3.connect(state.path)) as database:
        return database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


@local
def test_a_fused_read_repeats_only_what_was_not_committed(flags, state, journal, report):
    streams = [Stream(time.time(), rate=50)] * 2
    job = flags, jobs.fused, jobs.stream, state, journal, streams
    list(kill_again_and_again(journal, 0.6, *job))
    wanted = {(name, n) for name in (0, 1) for n in range(streams[0].available())}
    run_until(journal, lambda: wanted <= set(map(tuple, journal.values("out"))), *job)

    written, acknowledged, position = collections.Counter(), collections.Counter(), {}
    for kind, (name, n) in itertools.chain(*runs(journal, "open", "out", "ack")):
        if kind == "open":
            assert acknowledged[name] <= n <= written[name]
            position[name] = n
        elif kind == "out":
            assert n == position[name]
            position[name] += 1
            written[name] = max(written[name], n + 1)
        else:
            assert n <= written[name]
            acknowledged[name] = n
    assert any(n for _, n in journal.values("open")), "no run carried on from a mark"
    report(written.total(), len(journal.values("out")) - written.total())


@local
def test_a_fused_watch_repeats_only_what_was_not_committed(flags, state, journal, folder, report):
    job = flags, jobs.fused, jobs.files, state, journal, folder
    with arriving(lambda n: (folder / str(n)).touch()) as made:
        committed = [0] + [stored_keys(state) for _ in kill_again_and_again(journal, 0.6, *job)]
    run_until(journal, lambda: set(journal.values("out")) == set(made), *job)

    written = set()
    for keys, entries in zip(committed, runs(journal, "out"), strict=True):
        names = [name for _, name in entries]
        assert len(written.intersection(names)) <= len(written) - keys
        assert len(set(names)) == len(names)
        written.update(names)
    assert committed[-1] > 0
    report(len(made), len(journal.values("out")) - len(made))


@local
def test_a_job_from_cron_loses_no_file(flags, state, folder, tmp_path, report):
    rng, numbers = random.Random(5), itertools.count()

    def run(seconds):
        number = next(numbers)
        for n in range(5):
            (folder / f"{number}-{n}").write_text("".join(f"{number}-{n}-{k}\n" for k in range(20)))
        began = time.monotonic()
        with jobs.process(flags, jobs.cron, state, folder, tmp_path / "out" / str(number)) as job:
            job.join(seconds)
        assert job.exitcode in (0, -9)
        return time.monotonic() - began, job.exitcode

    run(None)
    (whole, _), kills = run(None), 0
    while kills < KILLS:
        # The later half of a run does the work, and one in three gets through.
        took, code = run(None if rng.random() < 1 / 3 else whole * rng.uniform(0.5, 1.1))
        whole, kills = (took, kills) if code == 0 else (whole, kills + 1)
    assert run(None)[1] == 0

    lines = [line for out in (tmp_path / "out").glob("*-of-*") for line in out.read_text().split()]
    wanted = {line for file in folder.iterdir() for line in file.read_text().split()}
    assert set(lines) == wanted
    report(len(wanted), len(lines) - len(wanted))


def in_windows(journal):
    return [record for _, records in journal.values("out") for record in records]


@on_prism
def test_windows_over_files_lose_nothing(flags, state, journal, folder, report):
    job = [*flags, "--streaming"], jobs.windowed, jobs.files, state, journal, folder
    with arriving(lambda n: (folder / str(n)).touch()) as made:
        list(kill_again_and_again(journal, 1.2, *job))
    run_until(journal, lambda: stored_keys(state) == len(made), *job)
    assert set(in_windows(journal)) == set(made)
    report(len(made), len(in_windows(journal)) - len(made))


@local
def test_rows_resume_inside_files_that_are_deleted_after(flags, state, journal, folder, report):
    def write(tick):
        if tick % 5 == 0:
            text = rows.numbered(range(8 * tick, 8 * tick + 40)).encode()
            (folder / ".new").write_bytes(gzip.compress(text) if tick % 2 else text)
            (folder / ".new").rename(folder / f"{tick}.csv{'.gz' * (tick % 2)}")

    job = flags, jobs.fused, jobs.file_rows, state, journal, folder
    with arriving(write) as ticks:
        list(kill_again_and_again(journal, 0.6, *job))
    run_until(journal, lambda: not any(folder.glob("*.csv*")), *job)
    wanted = range(40 * len(ticks[::5]))
    assert set(journal.values("out")) == set(wanted)
    # A kill costs at most the bundle that it ends, and one whose commit it comes before.
    assert len(journal.values("out")) <= len(wanted) + 30 * KILLS
    report(len(wanted), len(journal.values("out")) - len(wanted))


@on_prism
def test_windows_over_the_rows_of_files_are_whole(flags, state, journal, folder, report):
    start = int(time.time()) - 1

    def write(n):
        rows.arrive(folder / f"{n:06}.csv", f"n,at\n{n},{start + n // 20}\n")

    job = [*flags, "--streaming"], jobs.windowed, jobs.timed_file_rows, state, journal, folder
    with arriving(write) as made:
        list(kill_again_and_again(journal, 1.2, *job))
        wanted = set(made)
        run_until(journal, lambda: not any(folder.glob(f"{max(wanted):06}.csv")), *job)
    assert wanted <= set(in_windows(journal))
    for second, records in journal.values("out"):
        assert records == list(range(20 * (second - start), 20 * (second - start + 1)))
    report(len(set(in_windows(journal))), len(in_windows(journal)) - len(set(in_windows(journal))))


@on_prism
def test_windows_over_a_rotating_log_are_whole(flags, state, journal, folder, report):
    start = int(time.time()) - 1

    def write(n):
        if n % 50 == 49:
            (folder / "app.log").rename(folder / f"app.log.{n}")
        with open(folder / "app.log", "a") as log:
            log.write(f"{start + n // 20} {n}\n")

    job = [*flags, "--streaming"], jobs.windowed, jobs.tailed, state, journal, folder
    # A first run leaves out what was rotated before it.
    with jobs.process(*job) as running:
        jobs.wait_while_running(running, lambda: stored_keys(state, "parts"), "the first commit")
    with arriving(write) as made:
        list(kill_again_and_again(journal, 1.2, *job))
        wanted = set(made)
        run_until(journal, lambda: wanted <= set(in_windows(journal)), *job)
    for second, records in journal.values("out"):
        assert records == list(range(20 * (second - start), 20 * (second - start + 1)))
    report(len(set(in_windows(journal))), len(in_windows(journal)) - len(set(in_windows(journal))))


@on_prism
def test_windows_over_kafka_are_whole(flags, state, journal, kafka, report):
    topic, start = kafka.topic(3), int(time.time()) - 1
    place = kafka.config | {"group.id": "killed", "auto.offset.reset": "earliest"}, topic.name
    job = [*flags, "--streaming"], jobs.windowed, jobs.kafka_records, state, journal, place

    def write(n):
        topic.write([n], partition=n % 3, timestamp=start * 1000 + n * 50)

    with arriving(write) as made:
        for _ in kill_again_and_again(journal, 1.2, *job):
            written, ends = set(in_windows(journal)), topic.committed("killed")
            assert all(3 * n + part in written for part in range(3) for n in range(ends[part] or 0))
        wanted = set(made)

        def all_are_written_and_some_committed():
            return wanted <= set(in_windows(journal)) and all(topic.committed("killed"))

        run_until(journal, all_are_written_and_some_committed, *job)
    for second, records in journal.values("out"):
        assert records == list(range(20 * (second - start), 20 * (second - start + 1)))
    report(len(set(in_windows(journal))), len(in_windows(journal)) - len(set(in_windows(journal))))


@local
def test_kafka_to_kafka_loses_nothing(flags, state, journal, kafka, report):
    source, target = kafka.topic(3), kafka.topic(2)
    job = flags, jobs.kafka_to_kafka, None, state, journal, (kafka.config, source.name, target.name)

    def copied():
        return [int(record.value()) for record in target.records()]

    with arriving(lambda n: source.write([n], partition=n % 3, key=str(n))) as made:
        list(kill_again_and_again(journal, 0.6, *job))
    source.write([len(made)])
    run_until(journal, lambda: set(copied()) == {*made, len(made)}, *job)
    assert ("out", 0) not in runs(journal, "out")[-1], "nothing was committed"
    report(len(made) + 1, len(copied()) - len(made) - 1)


@on_prism
def test_windows_over_redis_lose_nothing(flags, state, journal, redis_url, report):
    source = redis_streams.RedisStream(redis_url, "events")
    job = [*flags, "--streaming"], jobs.windowed, jobs.redis_entries, state, journal, source
    with (
        redis.Redis.from_url(redis_url) as client,
        arriving(lambda n: client.xadd("events", {"n": n})) as made,
    ):
        list(kill_again_and_again(journal, 1.2, *job))
        wanted, last = set(made), client.xrevrange("events", count=1)[0][0]

        def all_are_written_and_acknowledged():
            written = wanted <= set(in_windows(journal))
            return written and not client.xpending_range("events", "wellhead", "-", last, 1)

        run_until(journal, all_are_written_and_acknowledged, *job)
    report(len(set(in_windows(journal))), len(in_windows(journal)) - len(set(in_windows(journal))))


@on_prism
@pytest.mark.parametrize("source", [jobs.stream, jobs.polled_stream])
def test_no_window_is_written_again_in_part(source, flags, state, journal, report):
    start = int(time.time())
    streams = [Stream(start, rate=10), Stream(start, rate=10, lag=0.7)]
    job = [*flags, "--streaming"], jobs.windowed, source, state, journal, streams
    list(kill_again_and_again(journal, 1.2, *job))
    wanted = set(range(start, int(time.time()) + 1))
    run_until(journal, lambda: wanted <= {second for second, _ in journal.values("out")}, *job)

    for second, records in journal.values("out"):
        first = 10 * (second - start)
        assert records == [[name, n] for name in (0, 1) for n in range(first, first + 10)]
    last_run = [second for _, (second, _) in runs(journal, "out")[-1]]
    assert start not in last_run, "nothing was committed"
    distinct = len({second for second, _ in journal.values("out")})
    report(20 * distinct, 20 * (len(journal.values("out")) - distinct))
