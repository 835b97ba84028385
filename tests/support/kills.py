"""Kills a job at seeded moments, while its input arrives. `make soak` makes many more kills."""

import contextlib
import functools
import os
import random
import threading
import time

import pytest

from support import jobs
from support.clusters import installed

KILLS = int(os.environ.get("WELLHEAD_KILLS", "3"))

MARKS = [pytest.mark.slow, pytest.mark.timeout(120 + 20 * KILLS)]
local = pytest.mark.parametrize("flags", ["fn_api", "prism"], indirect=True)
on_prism = pytest.mark.parametrize("flags", ["prism"], indirect=True)


@pytest.fixture
def flags(request):
    if request.param == "fn_api":
        return ["--runner=FnApiRunner"]
    return ["--runner=PrismRunner", f"--prism_location={installed('prism')}"]


@pytest.fixture
def report(request, capsys):
    def say(records, repeated):
        if "WELLHEAD_KILLS" in os.environ:
            with capsys.disabled():
                print(
                    f"\n{request.node.name}: {KILLS} kills, {records} records, {repeated} repeated"
                )

    return say


@contextlib.contextmanager
def arriving(write):
    """Calls `write` with 0, 1, 2 and so on, 20 times a second. Gives the list of those written."""
    written, done = [], threading.Event()

    def produce():
        while not done.wait(0.05):
            write(len(written))
            written.append(len(written))

    thread = threading.Thread(target=produce)
    thread.start()
    try:
        yield written
    finally:
        done.set()
        thread.join()


def kill_again_and_again(journal, longest, *job):
    """Yields after each kill, which comes up to `longest` seconds after the run's start, its first
    output or its first commit."""
    rng, state = random.Random(5), job[3]
    for kill in range(KILLS):
        journal.write("start")
        has_output = functools.partial(journal.has, "out", since=os.path.getsize(journal.path))
        with jobs.process(*job) as running:
            if kill % 10 != 9:
                jobs.wait_while_running(running, has_output, "output", 60 + KILLS)
            if kill % 10 in (1, 4, 7):
                jobs.wait_while_running(running, changes(state.path), "a commit")
            time.sleep(rng.uniform(0, longest))
            assert running.is_alive()
        yield


def changes(path):
    before = os.stat(path).st_mtime_ns
    return lambda: os.stat(path).st_mtime_ns != before


def run_until(journal, condition, *job):
    journal.write("start")
    with jobs.process(*job) as running:
        # Many kills leave a long backlog.
        jobs.wait_while_running(running, condition, "all records", 60 + 2 * KILLS)
