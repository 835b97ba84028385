"""Files that the tailer could take for one another, or for a log's rotations."""

import gzip
import lzma
import os
import shutil
from pathlib import Path

import pytest

from support.command import following, run
from support.tailing import append, numbered, once


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, folder, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["b.csv", "a.csv.1"])
@pytest.mark.parametrize("rows", [5, 500])
def test_a_short_file_with_the_header_of_one_that_was_just_read_is_not_skipped(name, rows):
    append("a.csv", "head\n" + numbered(range(rows)))
    os.utime("in/a.csv", (5, 5))
    # It stops with no further look at the folder, as a job does that is killed.
    run("tail", "in", "--state=db", f"--records={rows + 1}")
    Path("in/a.csv").write_text("head\n")
    append(name, "head\nnew\n")
    assert sorted(once(pattern="in").split()) == ["head", "head", "new"]


def test_a_long_header_alone_does_not_make_a_file_a_copy():
    header = "column," * 300 + "\n"
    append("b.csv", header)
    os.utime("in/b.csv", (5, 5))
    once(pattern="in")
    os.remove("in/b.csv")
    append("c.csv", header + "row\n")
    assert once(pattern="in") == header + "row\n"


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.parametrize("ending", ["", ".gz"])
def test_a_log_with_no_known_content_is_followed_into_a_subfolder(exists, ending):
    os.makedirs("in/old")
    os.makedirs("in/other")
    append("old/app.log.2", "older than the job\n")
    os.utime("in/old/app.log.2", (5, 5))
    if exists:
        append("app.log", "")
    once()
    append(f"old/app.log.1{ending}", gzip.compress(b"one\n") if ending else "one\n")
    append("other/app.log", "")
    append("other/app.log.1", "another program's\n")
    append("app.log", "two\n")
    done = run("tail", "in/app.log", "--state=db", "--once")
    assert (done.stdout, done.stderr) == (b"one\ntwo\n", b"")
    assert once() == ""


@pytest.mark.parametrize("again", ["ok\n", "ok\nmore\n"])
def test_a_log_that_starts_again_with_the_same_line_after_its_copy_gives_it_again(again):
    append("app.log", "ok\n")
    once()
    shutil.copy("in/app.log", "in/app.log.1")
    os.utime("in/app.log.1", (os.path.getmtime("in/app.log"),) * 2)
    Path("in/app.log").write_text(again)
    assert sorted(once().split()) == sorted(again.split())
    assert once() == ""


def test_what_lies_beside_a_rotation_is_no_rotation():
    append("app.log", "a\n")
    once()
    for name in ("app.log.1.sha256", "app.log.1.gpg", "app.log.1766000000.done"):
        append(name, f"{name}\n")
    assert once() == ""


def test_archives_that_the_first_version_could_not_read_are_older_than_its_job():
    shutil.copy(Path(__file__).parent / "fixtures" / "state-v1-tail.db", "db")
    append("app.log.3.xz", lzma.compress(b"history\n"))
    os.utime("in/app.log.3.xz", (5, 5))
    append("app.log", numbered(range(300)) + "half\n")
    assert once("--include=*.log", pattern="/proc/self/cwd/in/*") == "half\n"


def test_a_file_that_is_emptied_while_it_may_be_a_copy_is_named():
    append("a.log", "ok\n")
    with following("tail", "in", "--interval=10ms") as job:
        assert job.lines(1) == ["ok"]
        append("c.log", "ok\n")
        for line in ("seen", "seen again"):
            append("z.log", f"{line}\n")
            assert job.lines(1) == [line]
        Path("in/c.log").write_text("")
        assert b'"in/c.log" was deleted, truncated' in job.process.stderr.readline()


def test_the_room_in_a_log_is_not_read_again_for_each_line():
    append("app.log", "first\n")
    os.truncate("in/app.log", 64 << 20)
    with open("in/app.log", "r+b", 0) as log, following("tail", "in", "--interval=10ms") as job:

        def read():
            return int(Path(f"/proc/{job.process.pid}/io").read_text().split()[1])

        assert job.lines(1) == ["first"]
        before = read()
        log.seek(6)
        for n in range(5):
            log.write(f"line {n}\n".encode())
            assert job.lines(1) == [f"line {n}"]
        assert read() - before < 64 << 20
        log.seek(32 << 20)
        log.write(b"far ahead\n")
        assert job.lines(1) == ["far ahead"]


def test_an_archive_that_is_damaged_or_cut_is_named_as_such():
    packed = gzip.compress(numbered(range(99_999)).encode())
    append("damaged", packed[:-8] + bytes(8))
    append("cut", gzip.compress(numbered(range(5, 99_999)).encode())[:5000])
    message = run("tail", "in", "--state=db", "--once").stderr
    assert b'"in/damaged" was read up to byte' in message
    assert b'"in/cut" ends too early' in message or b'"in/cut" is an archive that ends' in message
    assert b"line ending" not in message
    assert b"damaged" not in run("tail", "in", "--state=db", "--once").stderr
