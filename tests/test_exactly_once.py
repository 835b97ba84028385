"""Through SIGKILL at seeded moments, the folder of WriteFiles ends up with each row once."""

import collections
import functools
import itertools
import json
import random
import time

import pytest

from support import file_jobs, jobs
from support.kills import KILLS, MARKS, arriving, kill_again_and_again, local, on_prism, run_until
from support.written import files_in, numbers_in, rows_in, staged_in

pytestmark = MARKS
sources = pytest.mark.parametrize("kind", ["files", "log", "kafka"])
# The rows of each write.
STEP = 3


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def source_of(kind, folder, request):
    """Gives a source, and what writes the next rows to it with an event time."""

    def make(is_timed):
        if kind != "kafka":
            source = {"files": file_jobs.Files, "log": file_jobs.Log}[kind](folder, is_timed)
            return source, lambda tick, at: source.write(range(STEP * tick, STEP * (tick + 1)), at)
        broker = request.getfixturevalue("kafka")
        topic = broker.topic(3)

        def write(tick, at):
            values = [json.dumps({"n": n}) for n in range(STEP * tick, STEP * (tick + 1))]
            topic.write(values, partition=tick % 3, timestamp=at * 1000)

        return file_jobs.Topic(broker.config, topic.name, is_timed), write

    return make


def run_once(folder, flags, build, source, state, journal, out):
    """Runs the job on what is there, to its end."""
    if isinstance(source, file_jobs.Log):
        (folder / "app.log").touch()
    with jobs.process(flags, build, source, state, journal, out, False) as job:
        job.join(120)
    assert job.exitcode == 0
    (folder.parent / "begun").touch()


def in_windows(out):
    rows = rows_in(out)
    assert all(row["sum"] == sum(row["numbers"]) for row in rows)
    return sorted(n for row in rows for n in row["numbers"])


def has_come_to(number, out):
    lines = (line for path in files_in(out)[-1:] for line in path.read_text().splitlines())
    return any(max(json.loads(line)["numbers"]) >= number for line in lines)


def check_once(found, wanted, report):
    repeated = [n for n, count in collections.Counter(found).items() if count > 1]
    assert (sorted(set(wanted) - set(found)), repeated) == ([], [])
    report(len(found), len(repeated))


def watching(out):
    """Each call checks that no file has changed or gone since the last."""
    known = {}

    def look():
        now = {path: path.stat().st_mtime_ns for path in files_in(out)}
        assert known.items() <= now.items()
        known.update(now)
        return len(now)

    return look


@local
@sources
def test_behind_fused_steps(flags, source_of, state, journal, folder, out, report):
    source, write = source_of(False)
    job, look = (flags, file_jobs.fused, source, state, journal, out), watching(out)
    run_once(folder, *job)
    with arriving(lambda tick: write(tick, int(time.time()))) as ticks:
        counts = [look() for _ in kill_again_and_again(journal, 0.6, *job)]
    wanted = range(STEP * len(ticks))
    run_until(journal, lambda: len(set(numbers_in(out))) == len(wanted), *job)
    # A further run would show what was published but not committed.
    run_once(folder, *job)
    assert counts[-1] > 0, "no run that was killed had published anything"
    assert staged_in(out) == []
    check_once(numbers_in(out), wanted, report)


def numbers_through_kills(flags, build, source, write, state, journal, folder, out):
    """Gives those that a job with a shuffle has written in the end, and those that it was given."""
    job = [*flags, "--streaming"], build, source, state, journal, out
    start, look = int(time.time()) - 1, watching(out)
    run_once(folder, *job)
    with arriving(lambda tick: write(tick, start + tick // 20)) as ticks:
        for kill, _ in enumerate(kill_again_and_again(journal, 1.2, *job)):
            look()
            # On a busy machine, each run would otherwise have a longer backlog to read first.
            if kill % 10 == 9:
                run_until(journal, functools.partial(has_come_to, STEP * len(ticks), out), *job)
        wanted = set(range(STEP * len(ticks)))
        run_until(journal, lambda: wanted <= set(in_windows(out)), *job)
    # A run that ends writes the windows that are still open.
    run_once(folder, *job)
    assert staged_in(out) == []
    return in_windows(out), range(STEP * len(ticks))


@on_prism
@sources
@pytest.mark.parametrize("times", ["event time", "time of reading"])
def test_behind_fixed_windows(flags, times, source_of, state, journal, folder, out, report):
    job = flags, file_jobs.windowed, *source_of(times == "event time")
    check_once(*numbers_through_kills(*job, state, journal, folder, out), report)


@on_prism
@pytest.mark.parametrize(("kind", "is_timed"), [("files", True), ("log", False), ("kafka", True)])
def test_behind_aggregate(flags, is_timed, source_of, state, journal, folder, out, report):
    job = flags, file_jobs.aggregated, *source_of(is_timed)
    check_once(*numbers_through_kills(*job, state, journal, folder, out), report)


@on_prism
@pytest.mark.parametrize("kind", ["files"])
@pytest.mark.parametrize(("build", "windows"), [(file_jobs.sliding, 2), (file_jobs.reshuffled, 1)])
def test_behind_other_windows(
    flags, build, windows, source_of, state, journal, folder, out, report
):
    found, given = numbers_through_kills(
        flags, build, *source_of(True), state, journal, folder, out
    )
    assert found == sorted([*given] * windows)
    report(len(given), 0)


@on_prism
@pytest.mark.parametrize("kind", ["files"])
@pytest.mark.parametrize("build", [file_jobs.in_sessions, file_jobs.in_held_batches])
def test_a_job_that_may_repeat_rows_loses_none(
    flags, build, source_of, state, journal, folder, out, report
):
    found, given = numbers_through_kills(
        flags, build, *source_of(True), state, journal, folder, out
    )
    assert set(found) == set(given)
    report(len(given), len(found) - len(given))


@local
@sources
def test_in_runs_from_cron_with_one_window(flags, source_of, state, journal, folder, out, report):
    source, write = source_of(True)
    job = flags, file_jobs.windowed, source, state, journal, out
    rng, ticks, hour = random.Random(5), itertools.count(), int(time.time()) // 3600 * 3600
    run_once(folder, *job)

    def run(seconds):
        for _ in range(3):
            write(next(ticks), hour)
        began = time.monotonic()
        with jobs.process(*job, False, 3600) as running:
            running.join(seconds)
        assert running.exitcode in (0, -9)
        return time.monotonic() - began, running.exitcode

    (whole, _), kills = run(None), 0
    while kills < KILLS:
        # The later half of a run does the work, and one in three gets through.
        took, code = run(None if rng.random() < 1 / 3 else whole * rng.uniform(0.5, 1.05))
        whole, kills = (took, kills) if code == 0 else (whole, kills + 1)
    assert run(None)[1] == 0
    assert len({path.name.partition("Z")[0] for path in files_in(out)}) == 1 < len(files_in(out))
    assert staged_in(out) == []
    check_once(in_windows(out), range(STEP * next(ticks)), report)
