"""The `wellhead` command, as the wheel installs it."""

import contextlib
import json
import os
import pty
import random
import signal
import subprocess
import time
from pathlib import Path

import apache_beam as beam
import pytest

import wellhead
from support.children import POWERLESS
from support.command import COMMAND, following, run
from support.pipelines import elements
from support.servers import wait_for

ODD_NAMES = [b"-rf", b"a b", b"$(touch hacked)", b"caf\xe9", b"new\nline", "é'\"[1]".encode()]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, folder, monkeypatch):
    monkeypatch.chdir(tmp_path)


def once(*arguments, **options):
    return run("watch", "in/*", "--state=db", "--once", *arguments, **options)


@contextlib.contextmanager
def watching(*arguments, **options):
    with following("watch", "in/*", "--state=db", "--interval=20ms", *arguments, **options) as job:
        yield job.process


def make(*names):
    for name in names:
        Path("in", os.fsdecode(name)).write_text("abc")


def test_each_run_prints_the_new_files_in_order():
    make("b", "a")
    assert once().stdout == b"in/a\nin/b\n"
    make("c")
    assert once().stdout == b"in/c\n"
    assert once().stdout == b""
    assert run("watch", "in", "--once").stdout == b"in/a\nin/b\nin/c\n"


def test_odd_names_come_through_intact():
    make(*ODD_NAMES)
    paths = sorted(b"in/" + name for name in ODD_NAMES)
    assert once("-0").stdout.split(b"\0") == [*paths, b""]
    lines = list(map(json.loads, once("--name=json", "--json").stdout.splitlines()))
    assert [bytes.fromhex(f.get("path_hex", f["path"].encode().hex())) for f in lines] == paths
    assert (lines[0]["size"], lines[0]["modified"]) == (3, os.stat(paths[0]).st_mtime)
    assert b"Use -0 or --json" in once("--name=plain").stderr


def test_exec_passes_each_name_as_one_argument_that_is_no_option():
    make(*ODD_NAMES)
    done = run("watch", "*", "--once", "--exec", "printf", "%s|%s\\0", "{}", "--end", cwd="in")
    wanted = [b"./" * name.startswith(b"-") + name + b"|--end" for name in sorted(ODD_NAMES)]
    assert done.stdout.split(b"\0") == [*wanted, b""]
    assert len(os.listdir("in")) == len(ODD_NAMES)


def test_exec_commits_only_the_files_whose_program_succeeds():
    make("a", "b", "c")
    failed = once("--exec", "sh", "-c", 'echo "$0"; test "$0" != in/b', code=1)
    assert failed.stdout == b"in/a\nin/b\nin/c\n"
    assert b'"in/b" is not done' in failed.stderr
    assert once("--exec", "echo").stdout == b"in/b\n"
    assert once("--exec", "echo").stdout == b""


def test_a_failed_file_is_tried_again_at_the_next_poll_and_holds_no_stop_back():
    make("a", "b")
    script = 'echo "$0"; test "$0" = in/a || test -e again || ! touch again'
    arguments = "watch", "in/*", "--interval=0.01", "--idle=0.3", "--exec"
    assert run(*arguments, "sh", "-c", script).stdout == b"in/a\nin/b\nin/b\n"
    run(*arguments, "false", code=1)


def test_kills_during_exec_lose_no_file_and_repeat_at_most_one_each():
    make(*map(str, range(200)))
    program, rng = ["--exec", "sh", "-c", 'echo "$0" >> log'], random.Random(5)
    Path("log").touch()
    for _ in range(5):
        with watching(*program):
            time.sleep(rng.uniform(0.05, 0.2))
    once(*program)
    lines = Path("log").read_text().split()
    assert set(lines) == {f"in/{n}" for n in range(200)}
    assert len(lines) <= 205


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_with_its_output_committed(number):
    with watching() as process:
        make("a")
        assert process.stdout.readline() == b"in/a\n"
        assert b"another job is running" in once(code=1).stderr
        process.send_signal(number)
        assert process.communicate() == (b"", b"")
        assert process.returncode == 128 + number
    assert once().stdout == b""


def test_sigterm_lets_the_program_in_hand_finish_and_starts_no_other():
    make("a", "b")
    with watching("--exec", "sh", "-c", 'echo "$0"; until test -e go; do sleep 0.05; done') as job:
        assert job.stdout.readline() == b"in/a\n"
        job.terminate()
        Path("go").touch()
        assert job.communicate() == (b"", b"")
    assert once().stdout == b"in/b\n"


def test_a_closed_pipe_ends_it_even_when_no_file_comes():
    make("a")
    with watching() as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (0, b"")


def test_output_that_was_not_written_is_not_committed():
    make("a")
    reader, writer = os.pipe()
    os.close(reader)
    assert once(stdout=writer).stderr == b""
    os.close(writer)
    with open("/dev/full", "wb") as full:
        assert b"cannot write the output" in once(stdout=full, code=1).stderr
    assert once().stdout == b"in/a\n"


@pytest.mark.parametrize("condition", ["--polls=3", "--for=100ms", "--idle=0.1"])
def test_each_stop_condition_ends_it(condition):
    assert run("watch", "later/*", "--interval=10ms", condition).stdout == b""


def test_updates_and_retention_decide_what_is_new_again():
    def polls():
        return [
            once(f"--name={n}", o).stdout for n, o in enumerate(["--updates", "--retention=listed"])
        ]

    make("a")
    assert polls() == [b"in/a\n"] * 2
    os.utime("in/a", (5, 5))
    assert polls() == [b"in/a\n", b""]
    os.rename("in/a", "a")
    polls()
    os.rename("a", "in/a")
    assert polls() == [b"", b"in/a\n"]


def test_a_failing_file_does_not_keep_others_from_being_forgotten():
    def load():
        script = 'test "$0" != in/bad && rm "$0" && echo "$0"'
        return once("--retention=listed", "--exec", "sh", "-c", script, code=1).stdout

    make("bad", "report")
    assert (load(), load()) == (b"in/report\n", b"")
    make("report")
    assert load() == b"in/report\n"


def test_a_file_that_takes_the_name_of_one_that_exec_deleted_is_new():
    for _ in range(3):
        make("report.csv")
        assert once("--retention=listed", "--exec", "rm", "-v").stdout.count(b"report.csv") == 1


def test_a_file_that_grew_after_one_run_has_settled_by_a_later_one():
    make("a")
    assert once("--settle=1h").stdout == b""
    Path("in/a").write_text("longer")
    time.sleep(0.3)
    assert once("--settle=0.2").stdout == b"in/a\n"


def test_a_file_that_grows_settles_while_the_program_of_another_keeps_failing():
    make("bad")
    time.sleep(0.6)
    make("slow")
    assert once("--settle=1h").stdout == b""
    Path("in/slow").write_text("longer")
    script = 'test "$0" != in/bad && touch done'
    with watching("--settle=0.5", "--exec", "sh", "-c", script, stderr=subprocess.DEVNULL):
        wait_for(Path("done").exists, "the second file", 30)


def test_a_pipe_is_passed_over_with_a_warning():
    make("a")
    os.mkfifo("in/pipe")
    done = once("--exec", "echo")
    assert (done.stdout, b'"in/pipe" is a pipe' in done.stderr) == (b"in/a\n", True)


@pytest.mark.parametrize(
    "option", ["--exclude=_old", "--exclude=_old/*", "--exclude=**old/**", "--skip-temporary"]
)
def test_a_folder_that_is_left_out_is_not_entered(option):
    os.mkdir("in/_old", 0)
    make("a")
    done = subprocess.run(
        [*POWERLESS, COMMAND, "watch", "in/**", "--once", option], capture_output=True
    )
    os.rmdir("in/_old")
    assert (done.stdout, done.stderr) == (b"in/a\n", b"")


def test_a_folder_may_appear_later_and_have_brackets_in_its_name():
    assert run("watch", "d[1]", "--state=db", "--once").stdout == b""
    make("a")
    os.rename("in", "d[1]")
    assert run("watch", "d[1]", "--state=db", "--once").stdout == b"d[1]/a\n"


def test_files_are_selected_and_settle():
    os.makedirs("in/sub")
    make("a.csv", "sub/b.csv", "sub/.c.csv", "sub/d.csv", "sub/e.txt", "sub/_SUCCESS")
    options = "-r", "--include=*.csv", "--exclude=d*", "--skip-temporary"
    assert once(*options, "--settle=1h").stdout == b""
    assert once(*options, "--marker=_SUCCESS").stdout == b"in/sub/b.csv\n"
    assert once(*options, "--settle=1ms").stdout == b"in/a.csv\n"


def test_an_unreadable_folder_is_warned_of_and_stops_nothing():
    os.mkdir("in/locked", 0)
    make("a")
    done = subprocess.run([*POWERLESS, COMMAND, "watch", "in/**", "--polls=2"], capture_output=True)
    os.chmod("in/locked", 0o700)
    assert (done.returncode, done.stdout) == (0, b"in/a\n")
    assert done.stderr.count(b'Cannot read "in/locked/"') == 1


def test_a_state_file_in_the_watched_folder_is_left_out():
    make("db-notes")
    assert run("watch", "in", "--state=in/db", "--updates", "--once").stdout == b"in/db-notes\n"


def test_a_terminal_gets_a_status_line_that_is_cleared_at_the_end():
    make("a")
    ours, theirs = pty.openpty()
    assert once(stderr=theirs, env={**os.environ, "TERM": "xterm"}).stdout == b"in/a\n"
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while block := terminal.read(999):
            shown += block
    assert shown.split() == b"Watching. Files: 1, polls: 1 \x1b[2K".split()


def test_state_is_listed_shown_and_reset():
    make("a", "b")
    once()
    once("--name=other")
    listed = list(map(json.loads, run("state", "list", "db", "--json").stdout.splitlines()))
    assert [(job["name"], job["seen_keys"]) for job in listed] == [("default", 2), ("other", 2)]
    assert b"files matching in/*" in run("state", "list", "db").stdout
    assert run("state", "show", "db").stdout.split()[-4:] == [b"-", b"2", b"0", b"in/*"]
    shown = json.loads(run("state", "show", "db", "other", "--json").stdout)
    assert shown["watermark_micros"] <= time.time() * 1e6
    run("state", "reset", "db", "other")
    assert (once().stdout, once("--name=other").stdout) == (b"", b"in/a\nin/b\n")


def test_a_running_job_can_be_shown_but_not_reset():
    make("a")
    with watching() as process:
        process.stdout.readline()
        wait_for(lambda: b"in/*" in run("state", "show", "db").stdout, "the commit")
        assert b"another job" in run("state", "reset", "db", "default", code=1).stderr


def test_a_pipeline_carries_on_from_the_command():
    make("a")
    once()
    make("b")
    state, stop = wellhead.State("db", "default"), wellhead.after_iterations(1)
    match = wellhead.MatchContinuously("in/*", termination=stop, state=state)
    assert elements(lambda p: p | match | beam.Map(lambda file: file.path)) == ["in/b"]


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("", 2, "Usage"),
        ("watch a b", 2, "in quotes"),
        ("watch [z-a]", 2, "wrong way round"),
        ("watch gs://bucket/*", 2, "gs://bucket"),
        ("watch a --interval=soon", 2, "such as 500ms"),
        ("watch a --interval=-1", 2, "such as 500ms"),
        ("watch a --json -0", 2, "cannot be used with"),
        ("watch a --name=x", 2, "--state"),
        ("watch in --exec cp --target={}.bak", 2, "an argument of its own"),
        ("watch in --exec no-such-program", 1, "cannot run"),
        ("watch in --state=in", 1, "is not a file"),
        ("watch s3://*/a", 2, "no wildcard"),
        ("watch in --marker=a/b", 2, "the name of a file"),
        ("tail in --encoding=klingon", 2, "klingon"),
        ("watch other/* --state=db", 1, "belongs to"),
        ("state list missing", 1, "no state file"),
        ("state list in/a", 1, "is damaged"),
        ("state show db nobody", 1, "nothing under the name"),
    ],
)
def test_a_mistake_gets_a_message_and_an_exit_code(line, code, message):
    make("a")
    once()
    done = run(*line.split(), code=code)
    assert (message in done.stderr.decode(), done.stdout) == (True, b"")


@pytest.mark.parametrize("command", ["", "watch", "tail", "state"])
def test_help_has_examples(command):
    assert b"Examples:" in run(*command.split(), "--help").stdout
