"""A kill or an error at each step between staging and publishing, and a disk that fills."""

import contextlib
import functools
import gc
import itertools
import os
import signal
import sqlite3
import subprocess
from pathlib import Path

import apache_beam as beam
import pytest

from support import children, command
from support.file_jobs import Files
from support.pipelines import pipeline
from support.written import files_in, numbers_in, staged_in
from wellhead import ReadFiles, State, WriteFiles

# Some tests run hundreds of jobs, beside other tests. The limit only ends one that has hung.
SECONDS = 1800
pytestmark = [pytest.mark.slow, pytest.mark.timeout(SECONDS)]

# A step is a call that makes something last, or the look at a staged file before each rename.
_FAULT_AT_STEP = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static int fails(void) {
    static int steps;
    const char *at = getenv("FAULT_AT");
    if (!at || ++steps != atoi(at)) return 0;
    ((int (*)(const char *, int))dlsym(RTLD_NEXT, "creat"))("reached", 0600);
    if (!strcmp(getenv("FAULT"), "kill")) raise(SIGKILL);
    errno = ENOSPC;
    return 1;
}

#define REAL(name) ((int (*)())dlsym(RTLD_NEXT, #name))
int fsync(int file) { return fails() ? -1 : REAL(fsync)(file); }
int fdatasync(int file) { return fails() ? -1 : REAL(fdatasync)(file); }
int unlink(const char *path) { return fails() ? -1 : REAL(unlink)(path); }
int statx(int folder, const char *path, int flags, unsigned mask, void *found) {
    if (path && strstr(path, ".tmp") && fails()) return -1;
    return REAL(statx)(folder, path, flags, mask, found);
}
"""


def count_steps(row):
    os.environ["FAULT_AT"] = os.environ.get("STEP", "0")
    return row


def job(out="out"):
    """Two commits of two files each, and the removal of the input."""
    state = State("db", "job")
    read = ReadFiles("in", follow=False, after_read="delete", max_records_per_bundle=2, state=state)
    with pipeline() as p:
        (
            p
            | read
            | beam.Map(count_steps)
            | WriteFiles(out, partition_by="n", roll_interval=0, state=state)
        )


@functools.cache
def import_the_runner():
    with pipeline() as p:
        p | beam.Create([1])
    gc.freeze()


def forked(run, **variables):
    import_the_runner()
    if not (child := os.fork()):
        os.environ.update(variables)
        try:
            run()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def run_with_fault(folder, step, fault, out="out"):
    """Whether the job, in a fresh `folder`, came as far as `step`."""
    Path(folder, "in").mkdir(parents=True)
    os.chdir(folder)
    Files(Path("in")).write(range(4), 0)
    code = forked(lambda: job(out), STEP=str(step), FAULT=fault)
    reached = os.path.exists("reached")
    assert code in ({"kill": [-signal.SIGKILL], "error": [0, 1]}[fault] if reached else [0])
    return reached


def each_step(base, fault):
    """For each step, the rows that were there after the fault, and after one more run."""
    outcomes = []
    for step in range(1, 500):
        if not run_with_fault(f"{base}/{step}", step, fault):
            return outcomes
        before = numbers_in("out")
        # A reader takes the files away.
        for path in files_in("out"):
            path.unlink()
        assert forked(job) == 0, step
        assert (staged_in("out"), list(Path("in").glob("*.jsonl"))) == ([], []), step
        outcomes.append([before, numbers_in("out")])
    raise AssertionError("the job has no last step")


@pytest.fixture
def preloaded(tmp_path):
    line = ["cc", "-shared", "-fPIC", "-std=gnu11", "-xc", "-", "-ldl", "-o", tmp_path / "fault.so"]
    subprocess.run(line, input=_FAULT_AT_STEP.encode(), check=True)
    return lambda function, *arguments: children.call(
        function,
        *map(str, arguments),
        seconds=SECONDS,
        env={**os.environ, "LD_PRELOAD": str(tmp_path / "fault.so")},
    )


@pytest.mark.parametrize("fault", ["kill", "error"])
def test_a_fault_at_any_step_leaves_each_row_once(fault, preloaded, tmp_path):
    outcomes = preloaded(each_step, tmp_path, fault)
    assert [
        step for step, it in enumerate(outcomes, 1) if sorted(it[0] + it[1]) != [0, 1, 2, 3]
    ] == []
    assert {len(before) for before, _ in outcomes} == {0, 1, 2, 3, 4}


def each_step_in_a_bucket(base, url):
    for step in range(1, 500):
        if not run_with_fault(f"{base}/{step}", step, "kill", f"{url}/{step}"):
            return step
        assert forked(lambda step=step: job(f"{url}/{step}")) == 0
        assert staged_in(".") == []
    raise AssertionError("the job has no last step")


@pytest.mark.parametrize("store", ["minio"], indirect=True)
def test_a_kill_at_any_step_leaves_each_row_once_in_a_bucket(store, preloaded, tmp_path):
    steps = preloaded(each_step_in_a_bucket, tmp_path, store.url)
    found = sorted(tuple(map(int, key.split("/")[:2])) for key in store.names())
    assert steps > 20
    assert found == list(itertools.product(range(1, steps + 1), range(4)))


def recorded_and_not_published(base):
    """The folder of a run that was killed just after its first commit of files."""
    for step in range(1, 500):
        assert run_with_fault(f"{base}/{step}", step, "kill")
        if staged_in("out") and os.path.exists("db"):
            with contextlib.closing(sqlite3.connect("db")) as database:
                if database.execute("SELECT * FROM files").fetchall():
                    return os.getcwd()
    raise AssertionError("the job has no last step")


@pytest.fixture
def cut_off(preloaded, tmp_path, monkeypatch):
    monkeypatch.chdir(preloaded(recorded_and_not_published, tmp_path))
    monkeypatch.setenv("FAULT_AT", "0")
    assert (len(staged_in("out")), files_in("out")) == (2, [])


def test_committed_rows_that_cannot_be_published_stop_the_next_run(cut_off):
    with pytest.raises(ValueError, match=r"once more with a WriteFiles to .*/out/"):
        job("elsewhere")
    first = staged_in("out")[0]
    whole = first.read_bytes()
    first.write_bytes(whole[:-1])
    with pytest.raises(ValueError, match=r"has changed since it was written.*Restore it"):
        job()
    first.write_bytes(whole)
    job()
    assert numbers_in("out") == [0, 1, 2, 3]


@pytest.mark.parametrize("remedy", ["put back", "make empty"])
def test_a_staging_folder_that_is_gone_is_not_taken_for_published(remedy, cut_off):
    staging = staged_in("out")[0].parent
    staging.rename("away")
    with pytest.raises(ValueError, match=r"that holds them is gone. Put it back"):
        job()
    Path("away").rename(staging) if remedy == "put back" else staging.mkdir()
    job()
    assert numbers_in("out") == ([0, 1, 2, 3] if remedy == "put back" else [2, 3])


def test_a_file_that_has_taken_a_name_is_not_replaced(cut_off):
    with contextlib.closing(sqlite3.connect("db")) as database:
        taken = Path(database.execute("SELECT min(path) FROM files").fetchone()[0])
    taken.parent.mkdir(exist_ok=True)
    taken.write_text('{"n": 9}\n')
    with pytest.raises(ValueError, match=r"another file has the name.*Move it away"):
        job()
    assert numbers_in("out") == [9]
    taken.unlink()
    job()
    assert numbers_in("out") == [0, 1, 2, 3]


def on_a_small_disk(base, full, format):
    """The error with too little room, and the rows after the disk has grown."""
    os.chdir(base)
    for folder in ("in", "out", "state"):
        os.mkdir(folder)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128k", "small", full], check=True)
    for first in range(0, 60_000, 100):
        Files(Path("in")).write(range(first, first + 100), 0)
    state = State("state/db", "job")
    # The state grows by 25 bytes for each file, so little room is left for it.
    Path("state/filler").write_bytes(bytes(44_000 * (full == "state")))

    def run():
        read = ReadFiles("in", follow=False, max_records_per_bundle=3000, state=state)
        with pipeline() as p:
            p | read | WriteFiles("out", format=format, roll_interval=0, state=state)

    with pytest.raises(ValueError) as error:  # noqa: PT011
        run()
    partial = len(files_in("out"))
    subprocess.run(["mount", "-o", "remount,size=16m", full], check=True)
    run()
    numbers = command.run("read", "out", "--once").stdout.splitlines()
    return str(error.value), partial, len(numbers), len(set(numbers)), len(staged_in("out"))


@pytest.mark.parametrize(
    ("full", "format"), [("out", "jsonl"), ("out", "parquet"), ("state", "jsonl")]
)
def test_a_full_disk_fails_the_job_and_the_next_run_writes_the_rest(full, format, tmp_path):
    own_mounts = ["unshare", "--map-root-user", "--mount"]
    error, partial, *rest = children.call(
        on_a_small_disk, str(tmp_path), full, format, prefix=own_mounts
    )
    assert "free space" in error
    assert partial > 0
    assert rest == [60_000, 60_000, 0]
