"""The tailer through rotations. `tail_model.rs` mixes them at random."""

import bz2
import contextlib
import gzip
import lzma
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import apache_beam as beam
import pyarrow
import pytest

from support.clusters import leave_out
from support.command import following, run
from support.servers import wait_for
from support.tailing import append, counted, numbered, once, texts
from wellhead import State, TailFiles


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, folder, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_ten_lines_a_truncation_and_a_hundred_more_give_110():
    append("app.log", numbered(range(10)))
    with following("tail", "in/app.log") as job:
        first = job.lines(10)
        Path("in/app.log").write_text(numbered(range(10, 110)))
        assert first + job.lines(100) == numbered(range(110)).splitlines()
        append("app.log", "last\n")
        assert job.lines(1) == ["last"]


def test_the_hole_that_a_writer_leaves_after_a_truncation_is_passed_over():
    append("app.log", b"\0" * 200_000 + b"line\n")
    assert once() == "line\n"


@pytest.mark.slow
def test_an_archive_is_not_read_again_when_its_folder_moves_before_its_original_is_closed():
    def handles(name):
        with contextlib.suppress(FileNotFoundError):
            return [it for it in descriptors.iterdir() if os.readlink(it).endswith(name)]

    append("app.log", numbered(range(10)))
    with following("tail", "in/app.log", "--interval=20ms") as job:
        descriptors = Path(f"/proc/{job.process.pid}/fd")
        assert job.lines(10) == numbered(range(10)).splitlines()
        os.rename("in/app.log", "in/app.log.1")
        append("app.log", "second\n")
        assert job.lines(1) == ["second"]
        subprocess.run(["gzip", "in/app.log.1"], check=True)
        wait_for(lambda: handles(".gz"), "a look at the archive")
        append("app.log", "third\n")
        assert job.lines(1) == ["third"]
        os.rename("in", "away")
        wait_for(lambda: handles("(deleted)") == [], "the original to be closed")
        for line in ["fourth", "fifth"]:
            with open("away/app.log", "a") as log:
                print(line, file=log)
            assert job.lines(1) == [line]


def test_a_deleted_file_is_read_to_its_end_before_the_new_one_and_then_closed():
    with open("in/app.log", "w") as old, following("tail", "in/app.log", "--interval=0.5") as job:
        print("same", file=old, flush=True)
        assert job.lines(1) == ["same"]
        print("rest", file=old, flush=True)
        os.remove("in/app.log")
        append("app.log", "same\nnew\n")
        assert job.lines(3) == ["rest", "same", "new"]
        print("unended", file=old, end="", flush=True)
        assert job.lines(1) == ["unended"]
        descriptors = Path(f"/proc/{job.process.pid}/fd")
        wait_for(
            lambda: "(deleted)" not in str([*map(os.path.realpath, descriptors.iterdir())]), "it"
        )


def test_files_that_come_back_with_other_inodes_and_devices_are_not_read_again():
    append("app.log.1.gz", gzip.compress(b"old\n"))
    append("app.log", "a\n")
    assert once(pattern="in/*") == "old\na\n"
    shutil.copytree("in", elsewhere := f"/dev/shm/wellhead-test-{os.getpid()}")
    try:
        shutil.rmtree("in")
        os.symlink(elsewhere, "in")
        append("app.log", "b\n")
        assert once(pattern="in/*") == "b\n"
    finally:
        shutil.rmtree(elsewhere)


def test_a_file_that_is_renamed_to_any_name_in_its_folder_is_finished():
    append("app.log", "a\n")
    append("app.log.1", "older than the job\nand unended")
    assert once() == "a\n"
    append("app.log", "b\n")
    os.rename("in/app.log", "in/yesterday")
    append("app.log", "c\n")
    assert once() == "b\nc\n"


@pytest.mark.parametrize("name", ["worker-1.log", "node-1"])
def test_a_name_with_a_number_is_followed_through_a_copy(name):
    append(name, "a\n")
    assert once(pattern=f"in/{name}") == "a\n"
    append(name, "b\n")
    shutil.copy(f"in/{name}", f"in/{name}.1")
    Path("in", name).write_text("c\n")
    assert once(pattern=f"in/{name}") == "b\nc\n"


@pytest.mark.parametrize("successor", ["data-20240101.csv", "data-20240102.csv"])
def test_a_shorter_file_with_the_same_first_line_is_new(successor):
    append("data-20240101.csv", "head\n" + numbered(range(9)))
    once(pattern="in")
    os.remove("in/data-20240101.csv")
    append(successor, "head\nnew\n")
    assert once(pattern="in") == "head\nnew\n"


def test_dated_rotations_are_read_oldest_first_and_another_workers_log_is_not():
    append("app.log", "a\n")
    once()
    for day, line in enumerate("bc", 1):
        append("app.log", f"{line}\n")
        os.utime("in/app.log", (day, day))
        os.rename("in/app.log", f"in/app-2024-05-0{day}.log")
    append("app.log", "d\n")
    append("app-2.log", "not ours\n")
    assert once() == "b\nc\nd\n"


def test_a_first_run_reads_rotations_oldest_first_and_not_its_own_output():
    for age, name in enumerate(["app.log", "app.log.1", "app.log.2"]):
        append(name, f"{age}\n")
        os.utime(f"in/{name}", (99 - age, 99 - age))
    with open("in/out", "wb") as out:
        run("tail", "in", "--for=0.3", "--interval=10ms", stdout=out)
    assert Path("in/out").read_text() == "2\n1\n0\n"


def test_a_file_that_gets_its_proper_name_in_a_new_folder_is_not_taken_for_rotated():
    assert once(pattern="later") == ""
    append("app.tmp", "a\n")
    os.rename("in", "later")
    assert once(pattern="later") == "a\n"
    Path("later/app.tmp").rename("later/app.log").write_text("a\nhalf")
    os.utime("later/app.log", (5, 5))
    assert once(pattern="later") == ""


def test_what_is_no_plain_file_or_archive_is_left_out_and_a_cut_archive_is_read_as_far_as_it_goes():
    os.mkfifo("in/pipe")
    os.symlink("loop", "in/loop")
    append("a.xz", b"\xfd7zXZ\0\nnoise and more noise\n")
    append("a.lz4", b"\x04\x22\x4d\x18\nnoise\n")
    append("b.gz", gzip.compress(b"one\ntwo\n")[:-4])
    os.utime("in/b.gz", (5, 5))
    done = run("tail", "in", "--once")
    assert done.stdout == b"one\ntwo\n"
    assert b"an LZ4 archive, and only gzip, zstd, xz and bzip2" in done.stderr
    assert b'"in/a.xz", so it is left out until it can be: it cannot be unpacked' in done.stderr
    assert b"ends too early" in done.stderr


@pytest.mark.parametrize("pattern", ["in/app.log", "in/app.log*"])
@pytest.mark.parametrize("packing", ["", "compress", "compress\ndelaycompress"])
@pytest.mark.parametrize("mode", ["create", "copytruncate"])
@pytest.mark.slow
def test_logrotate_loses_and_repeats_no_line_running_or_stopped(mode, packing, pattern):
    logrotate = shutil.which("logrotate", path=f"{os.environ['PATH']}:/usr/sbin")
    if not logrotate:
        leave_out("logrotate", "`logrotate` is not on the PATH")
    Path("conf").write_text(f"{Path.cwd()}/in/app.log {{\nrotate 99\n{mode}\n{packing}\n}}\n")
    rng, written = random.Random(6), []

    def write_and_rotate(times):
        for _ in range(times):
            for _ in range(2):
                lines = numbered(range(len(written), len(written) + rng.randrange(1, 300)))
                written.extend(lines.splitlines())
                append("app.log", lines)
                time.sleep(rng.uniform(0, 0.02))
            subprocess.run([logrotate, "--force", "--state=status", "conf"], check=True)

    with following("tail", pattern, "--state=db", "--interval=1ms") as job:
        append("app.log", "first\n")
        assert job.lines(1) == ["first"]
        write_and_rotate(6)
        append("app.log", "marker\n")
        output = job.lines(len(written) + 1)
        job.process.terminate()
        assert job.process.communicate() == (b"", b"")
    write_and_rotate(3)
    output += once(pattern=pattern).splitlines()
    assert sorted(output) == sorted([*written, "marker"])
    assert once(pattern=pattern) == ""


def quietly(*arguments, pattern="in/app.log"):
    done = run("tail", pattern, "--state=db", "--once", *arguments)
    assert done.stderr in (b"", f'wellhead: "{pattern}" does not exist yet.\n'.encode())
    return done.stdout.decode()


PACKERS = {
    "gzip": gzip.compress,
    "zstd": lambda data: pyarrow.compress(data, "zstd", asbytes=True),
    "xz": lzma.compress,
    "bzip2": bz2.compress,
}


def pack(name, to, kind="gzip"):
    append(to, PACKERS[kind](Path("in", name).read_bytes()))
    os.remove(Path("in", name))


@pytest.mark.parametrize("kind", PACKERS)
def test_each_kind_of_archive_is_read_with_all_its_members_under_any_name(kind):
    first, second = numbered(range(20_000)), numbered(range(20_000, 20_009))
    append("data", PACKERS[kind](first.encode()) + PACKERS[kind](b""))
    assert quietly("--records=15000", pattern="in") + quietly(pattern="in") == first
    append("data", PACKERS[kind](second.encode()))
    assert quietly(pattern="in") == second


@pytest.mark.parametrize("pattern", ["in/app.log", "in/*"])
@pytest.mark.parametrize("name", ["x7Qz", "old/app", ".hidden~"])
@pytest.mark.parametrize("kind", [None, *PACKERS])
@pytest.mark.slow
def test_the_content_of_a_log_is_found_under_any_name(kind, name, pattern):
    os.mkdir("in/old")
    append("app.log", "a\n")
    assert quietly(pattern=pattern) == "a\n"
    append("app.log", "b\n")
    append(name, PACKERS.get(kind, bytes)(b"a\nb\n"))
    Path("in/app.log").write_text("c\n")
    assert (quietly(pattern=pattern), quietly(pattern=pattern)) == ("b\nc\n", "")


def test_the_content_is_sought_wherever_the_pattern_reaches():
    os.makedirs("in/one")
    os.makedirs("in/two/deep")
    append("one/app.log", "a\n")
    quietly(pattern="in/**.log")
    append("one/app.log", "b\n")
    pack("one/app.log", "two/deep/kept")
    assert quietly(pattern="in/**.log") == "b\n"


def test_the_start_is_stored_before_a_line_is_printed():
    append("app.log", "a\nb\n")
    with open("/dev/full", "wb") as full:
        run("tail", "in/app.log", "--state=db", stdout=full, code=1)
    pack("app.log", "gone")
    append("app.log", "c\n")
    assert quietly() == "a\nb\nc\n"


def fail(line):
    raise RuntimeError("on purpose")


@pytest.mark.parametrize("run", ["fn_api", "prism"], indirect=True)
def test_the_start_of_a_pipeline_is_stored_before_a_line_is_emitted(run):
    state, pattern = State("db", "logs"), os.path.abspath("in/app.log")
    append("app.log", "a\nb\n")
    with pytest.raises(Exception, match=r"on purpose|nothing in progress"):
        run(lambda p: p | TailFiles(pattern, state=state) | beam.Map(fail))
    os.rename("in/app.log", "in/app.log.1")
    append("app.log", "c\n")
    assert texts(pattern, state=state) == ["a", "b", "c"]


def test_a_log_behind_a_link_is_followed_through_rotations_beside_its_target():
    os.mkdir("pod")
    Path("pod/0.log.20240101-000000").write_text("older than the job\n")
    Path("pod/0.log").write_text("a\n")
    os.symlink("../pod/0.log", "in/app.log")
    assert quietly() == "a\n"
    for hour, line in enumerate("bc", 1):
        append("app.log", f"{line}\n")
        os.utime("pod/0.log", (hour, hour))
        os.rename("pod/0.log", f"pod/0.log.20240101-0{hour}0000")
    pack("../pod/0.log.20240101-010000", "../pod/0.log.20240101-010000.gz")
    append("app.log", "d\n")
    assert quietly() == "b\nc\nd\n"


def test_a_link_that_moves_on_to_each_days_log_leaves_none_out():
    for day, lines in enumerate(["a\n", "c\n", "d\n"], 1):
        append(f"day-{day}", lines)
        Path("in/app.log").unlink(missing_ok=True)
        os.symlink(f"day-{day}", "in/app.log")
        if day == 1:
            assert quietly() == "a\n"
            append("app.log", "b\n")
    assert quietly() == "b\nc\nd\n"


@pytest.mark.parametrize("pattern", ["in/0.log", "in/*"])
def test_a_log_that_the_kubelet_packs_through_a_draft_comes_once(pattern):
    append("0.log", "a\n")
    output = quietly(pattern=pattern)
    append("0.log", numbered(range(999)))
    rotated, packed = "0.log.20240101-120000", gzip.compress(Path("in/0.log").read_bytes())
    for step in [
        lambda: os.rename("in/0.log", f"in/{rotated}"),
        lambda: append(f"{rotated}.gz.tmp", packed[:999]),
        lambda: append(f"{rotated}.gz.tmp", packed[999:]),
        lambda: os.rename(f"in/{rotated}.gz.tmp", f"in/{rotated}.gz"),
        lambda: os.remove(f"in/{rotated}"),
    ]:
        step()
        output += quietly(pattern=pattern)
    assert output == "a\n" + numbered(range(999))


@pytest.mark.parametrize("count", [2, 999])
def test_a_log_that_is_replaced_by_a_longer_copy_gives_only_the_new_lines(count):
    def replace(length):
        Path("in/source").write_text(numbered(range(length)))
        shutil.copy("in/source", "in/.app.log.Xa3f")
        os.rename("in/.app.log.Xa3f", "in/app.log")

    replace(count)
    with following("tail", "in/app.log", "--state=db") as job:
        job.lines(count)
        replace(count + 1)
        assert job.lines(1) == [f"line {count}"]
        job.process.terminate()
        assert job.process.communicate() == (b"", b"")
    replace(count + 2)
    assert quietly() == f"line {count + 1}\n"


def test_a_log_that_is_written_again_from_its_start_gives_only_the_new_lines():
    append("app.log", numbered(range(999)))
    with following("tail", "in/app.log", "--interval=1ms") as job:
        job.lines(999)
        for length in (0, 500, 1000):
            Path("in/app.log").write_text(numbered(range(length)))
            time.sleep(0.1)
        assert job.lines(1) == ["line 999"]


@pytest.mark.parametrize("pattern", ["in/app.log", "in/*"])
def test_a_log_that_was_empty_and_is_packed_at_once_gives_its_line_once(pattern):
    append("app.log", "")
    append("app.log.ready", "")
    with following("tail", pattern, "--state=db", "--interval=0.3") as job:
        descriptors = Path(f"/proc/{job.process.pid}/fd")
        wait_for(lambda: "app.log'" in str([*map(os.path.realpath, descriptors.iterdir())]), "it")
        append("app.log", "one\n")
        pack("app.log", "app.log.1.gz")
        append("app.log", "two\n")
        assert job.lines(2) == ["one", "two"]
        append("app.log", "three\n")
        assert job.lines(1) == ["three"]
        job.process.terminate()
        assert job.process.communicate() == (b"", b"")
    assert quietly(pattern=pattern) == ""


def test_a_new_log_that_starts_with_the_same_banner_keeps_it():
    append("app.log", "started\n")
    quietly()
    pack("app.log", "app.log.1.gz")
    append("app.log", "started\nnew\n")
    assert quietly() == "started\nnew\n"


def test_short_logs_with_the_same_lines_are_each_read_as_they_come_and_go():
    append("job-1.log", "done\n")
    assert once(pattern="in") == "done\n"
    os.utime("in/job-1.log", (5, 5))
    once(pattern="in")
    os.remove("in/job-1.log")
    append("job-2.log", "done\n")
    assert once(pattern="in") == "done\n"
    append("job-3.log", "done\n")
    assert once(pattern="in") == "done\n"


def test_unread_bytes_that_are_gone_are_named_and_counted(warnings):
    state = State("db", "logs")
    append("a.log", "read\nunread\nalso\n")
    append("b.log", "")
    assert texts(state=state, max_num_records=1) == ["read"]
    os.remove("in/a.log")
    counts = counted(state=state)
    assert (counts["files_with_lost_lines"], counts["bytes_lost"]) == (1, 12)
    (warning,) = warnings()
    assert warning.startswith('"in/a.log" was deleted')
    assert "the last 12 bytes" in warning
    assert counted(state=state)["files_with_lost_lines"] == 0


def test_a_log_that_goes_out_of_reach_while_no_job_runs_is_named():
    append("app.log", "a\n")
    quietly()
    append("app.log", "b\n")
    os.rename("in/app.log", "far")
    append("app.log", "c\n")
    done = run("tail", "in/app.log", "--state=db", "--once")
    assert done.stdout == b"c\n"
    assert b'"in/app.log" was deleted, truncated or replaced, and no copy' in done.stderr
    assert b"at byte 2. Whatever was written to it after that is lost" in done.stderr


def test_an_open_log_is_followed_out_of_reach():
    append("app.log", "a\n")
    with following("tail", "in/app.log", "--state=db") as job:
        assert job.lines(1) == ["a"]
        os.rename("in/app.log", "far")
        append("app.log", "b\n")
        assert job.lines(1) == ["b"]
        job.process.terminate()
        job.process.wait()
    append("../far", "c\n")
    assert quietly() == "c\n"


def test_a_file_that_may_be_a_rotation_which_was_never_seen_is_named():
    append("app.log", "a\n")
    quietly()
    for name, line in {"spring": "b\n", "summer": "c\n"}.items():
        append("app.log", line)
        os.rename("in/app.log", f"in/{name}")
    done = run("tail", "in/app.log", "--state=db", "--once")
    assert done.stdout == b"b\n"
    assert b'"in/summer" was made while no job ran' in done.stderr


def test_a_copy_of_the_output_beside_a_log_does_not_feed_on_itself():
    with open("in/kept", "w", buffering=1) as kept:
        append("app.log", "a\n")
        kept.write(quietly())
        for line in "bcd":
            Path("in/app.log").write_text(f"{line}\n")
            kept.write(once())
    assert Path("in/kept").read_text() == "a\nb\nc\nd\n"


def test_a_folder_that_is_missing_for_a_run_is_not_read_again():
    append("app.log", "a\n")
    quietly(pattern="in/*")
    os.rename("in", "unmounted")
    assert once(pattern="in/*") == ""
    os.mkdir("in")
    assert once(pattern="in/*") == ""
    os.rename("unmounted", "in")
    append("app.log", "b\n")
    assert quietly(pattern="in/*") == "b\n"


def mark_size():
    return len(run("state", "show", "db", "--json").stdout)


@pytest.mark.slow
def test_the_state_grows_with_the_live_files():
    append("first.log", "first\n")
    once(pattern="in")
    size = mark_size()
    for batch in range(5):
        names = [f"{batch}-{n}.log" for n in range(1000)]
        for name in names:
            append(name, f"{name}\n")
        assert sorted(once(pattern="in").split()) == sorted(names)
        for name in names:
            os.remove(f"in/{name}")
    once(pattern="in")
    assert mark_size() < 1.2 * size


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_idle_files_are_seldom_looked_at_and_a_busy_one_often():
    for n in range(10_000):
        append(f"{n}.log", f"{n}\n")
    with following("tail", "in", "--state=db", "--interval=10ms") as job:
        job.lines(10_000)

        def written():
            return int(Path(f"/proc/{job.process.pid}/io").read_text().split()[3])

        for n in range(-20, 20):
            if n == 0:
                before = written()
            append("5000.log", f"more {n}\n")
            assert job.lines(1) == [f"more {n}"]
        assert (written() - before) / 20 < 300_000, "the mark has over 1,000,000 bytes"
        append("17.log", "woken\n")
        assert job.lines(1) == ["woken"]


FIXTURE_SELECTION = ("--include=*.log", "--include=read*")


def write_fixture_logs():
    """Version 1 read these with `--once`, and then `gone.log` was deleted and it ran again."""
    append("app.log.2.gz", gzip.compress(b"older than the job\n", mtime=0))
    append("read.log.gz", gzip.compress(b"packed\n", mtime=0))
    append("app.log", numbered(range(300)) + "hal")
    append("empty.log", "")


def test_a_mark_of_the_first_version_carries_on():
    shutil.copy(Path(__file__).parent / "fixtures" / "state-v1-tail.db", "db")
    write_fixture_logs()
    append("app.log", "f\n")
    pack("app.log", "anything", "xz")
    append("app.log", "new\n")
    append("empty.log", "filled\n")
    arguments = {"pattern": "/proc/self/cwd/in/*"}
    done = run("tail", *arguments.values(), "--state=db", "--once", *FIXTURE_SELECTION)
    assert sorted(done.stdout.split()) == [b"filled", b"half", b"new"]
    assert b"gone.log" not in done.stderr
    assert quietly(*FIXTURE_SELECTION, **arguments) == ""


def test_the_same_line_is_new_once_the_log_was_seen_empty():
    append("app.log", "ok\n")
    with following("tail", "in", "--interval=10ms") as job:
        assert job.lines(1) == ["ok"]
        Path("in/app.log").write_text("")
        append("other.log", "seen\n")
        assert job.lines(1) == ["seen"]
        append("other.log", "seen again\n")
        assert job.lines(1) == ["seen again"]
        append("app.log", "ok\nnext\n")
        assert job.lines(1) == ["ok"]


def test_the_search_for_a_log_leaves_the_locks_of_a_database_beside_it():
    state = State("db", "logs")
    append("app.log", "a\n")
    texts("in/app.log", state=state)
    os.remove("in/app.log")
    with contextlib.closing(sqlite3.connect("in/results")) as database:
        database.execute("CREATE TABLE lines (text)")
        database.execute("BEGIN EXCLUSIVE")
        texts("in/app.log", state=state)
        write = "import sqlite3; sqlite3.connect('in/results', 0).execute('BEGIN EXCLUSIVE')"
        assert (
            b"locked" in subprocess.run([sys.executable, "-c", write], capture_output=True).stderr
        )
