"""Where `wellhead tail` and `wellhead kafka` send their records: `--exec`, or the output."""

import random
import signal
import subprocess
from pathlib import Path

import pytest

from support.command import COMMAND, following, run
from support.servers import wait_for
from support.tailing import append, numbered, once

TAIL = ("tail", "in/app.log", "--state=db")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, folder, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_batch_is_committed_only_when_its_program_succeeds():
    append("app.log", "a\nb\n")
    failed = run(*TAIL, "--once", "--exec", "sh", "-c", "cat; exit 3", code=1)
    assert failed.stdout == b"a\nb\n"
    assert b"ended with exit status: 3" in failed.stderr
    assert b"cannot run" in run(*TAIL, "--once", "--exec", "no such program", code=1).stderr
    assert run(*TAIL, "--once", "-0", "--exec", "tr", "\\0", ",").stdout == b"a,b,"
    assert run(*TAIL, "--once", "--exec", "false").stdout == b""


def test_kafkas_group_is_committed_only_when_the_program_succeeds(kafka):
    topic = kafka.topic()
    topic.write(range(3))
    line = ("kafka", topic.name, "-b", kafka.address, "-g", "exec", "--once", "--exec")
    run(*line, "false", code=1)
    assert run(*line, "cat").stdout == b"0\n1\n2\n"
    assert topic.committed("exec") == [3]


def test_a_read_with_no_end_gives_the_same_batch_again_until_it_is_done():
    append("app.log", "a\n")
    with following(*TAIL, "--exec", "sh", "-c", "cat; test -e mended") as job:
        assert job.lines(2) == ["a", "a"]
        job.process.terminate()
        assert job.process.wait() == 143
    with following(*TAIL, "--exec", "sh", "-c", "test -e mended && cat") as job:
        assert b"tried again" in job.process.stderr.readline()
        Path("mended").touch()
        assert job.lines(1) == ["a"]
        job.process.terminate()
        assert job.process.wait() == 143
    assert once() == ""


def test_a_program_gets_its_whole_batch_although_the_command_is_killed():
    append("app.log", numbered(range(50_000)))
    script = "kill -9 $PPID; cat >draft; mv draft batch"
    run(*TAIL, "--exec", "sh", "-c", script, code=-signal.SIGKILL)
    wait_for(Path("batch").exists, "the program")
    batch = Path("batch").read_text()
    assert batch == numbered(range(max(1, batch.count("\n"))))
    assert once() == numbered(range(50_000))


@pytest.mark.parametrize("command", ["tail", "watch"])
@pytest.mark.parametrize("redirection", [">&-", "<&- >&-", "1</dev/null"])
def test_an_output_that_is_closed_is_an_error_and_commits_nothing(command, redirection):
    append("app.log", "a\n")
    line = [command, "in", "--state=db", "--once"]
    shell = ["sh", "-c", f'"$@" {redirection}', "sh", COMMAND, *line]
    done = subprocess.run(shell, capture_output=True)
    assert (done.returncode, b"it is closed" in done.stderr) == (1, True)
    assert run(*line).stdout != b""
    run(*line, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize(("command", "record"), [("tail", "whole"), ("watch", "in/app.log")])
def test_half_a_record_at_the_end_of_the_output_is_joined_to_no_other(command, record):
    append("app.log", "whole\n")
    Path("out").write_text("earlier\nwho")
    for _ in range(2):
        with open("out", "ab") as out:
            run(command, "in", "--state=db", "--once", stdout=out)
    assert Path("out").read_text() == f"earlier\nwho\n{record}\n"


@pytest.mark.parametrize("flags", [[], ["--raw"], ["--max-line-bytes", "300"]])
def test_tail_prints_plain_lines_as_it_does_each_by_itself(flags, tmp_path):
    rng, log = random.Random(1), tmp_path / "app.log"
    odd = [b"\r\n", b"\r", b"\0", b"\n\0\0", b"\xff", "é".encode(), b"\n\n", b"x" * 70_000]

    def printed(name, *more):
        state = ["--state", tmp_path / name]
        return run("tail", log, "--once", *state, *flags, *more).stdout

    for _ in range(3):
        with open(log, "ab") as file:
            for _ in range(5000):
                line = b"%d %s\n" % (rng.randrange(10**9), b"a" * rng.randrange(100))
                file.write(rng.choice(odd) if rng.random() < 0.01 else line)
            file.write(b"unended")
        # With a limit, lines have to be counted.
        assert printed("joined") == printed("single", "--records", "1000000") != b""
