"""SIGTERM and Ctrl-C stop a local job cleanly."""

import signal
import time
from pathlib import Path

import pytest

from support.kills import local, on_prism
from support.scripts import arrive, block, is_gone, lines_in, running, started, status
from support.servers import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inbox")]

SLOW_COPY = """
lines = p | wellhead.ReadFiles("in/*.txt", state=state)
lines |= beam.Map(lambda line: until_there("go") or line)
lines | wellhead.WriteFiles("out", format="text", roll_interval=3600, state=state) | beam.Map(print)
"""


@local
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_work_in_hand_is_finished_and_committed_and_no_more_is_read(flags, number):
    arrive("in/a.txt", "a\n")
    with running(SLOW_COPY, *flags) as job:
        job.wait_for(Path("waiting").exists, "a line")
        prisms = job.children()
        assert len(prisms) == len(flags) - 1
        job.send(number)
        job.wait_for(lambda: "Stopping" in job.output, "the signal to be heard")
        arrive("in/b.txt", "c\n")
        Path("go").touch()
        job.ends_with(128 + number)
    assert lines_in("out") == ["a"]
    assert str(next(Path("out").absolute().glob("*.txt"))) in job.output
    assert all(map(is_gone, prisms))
    assert (status()["status"], status()["code"]) == ("stopped", 3)
    with running(SLOW_COPY, *flags) as job:
        job.wait_for(lambda: (now := status())["process"] and now["records"], "the next file")
        job.stop(number)
    assert lines_in("out") == ["a", "c"]


@local
def test_a_second_signal_kills_the_job_and_prism(flags):
    arrive("in/a.txt", "a\n")
    with running(SLOW_COPY, *flags) as job:
        job.wait_for(Path("waiting").exists, "a line")
        prisms = job.children()
        job.send(signal.SIGTERM)
        job.wait_for(lambda: "Stopping" in job.output, "the signal to be heard")
        time.sleep(0.2)
        job.send(signal.SIGINT)
        job.ends_with(-signal.SIGINT)
    wait_for(lambda: all(map(is_gone, prisms)), "Prism to die")
    assert (lines_in("out"), status()["status"]) == ([], "killed")


@on_prism
def test_closed_windows_are_written_and_open_ones_are_read_again(flags):
    Path("job.py").write_text(block("README.md", "python", "Aggregate"))
    arrive("inbox/a.csv", "user,amount,at\nann,1,2026-01-31 12:00:10\nann,2,2026-01-31 12:01:10\n")
    with started("job.py", *flags, "--streaming") as job:
        job.wait_for(lambda: status().get("watermark"), "the first file")
        job.stop()
    assert lines_in("out") == ["ann,1", "user,total"]
    arrive("inbox/b.csv", "user,amount,at\nann,4,2026-01-31 12:01:50\nbob,8,2026-01-31 12:02:10\n")
    with started("job.py", *flags, "--streaming") as job:
        job.wait_for(lambda: "ann,6" in lines_in("out"), "the second window")
        job.stop(signal.SIGINT)
    assert lines_in("out") == ["ann,1", "ann,6", "user,total", "user,total"]


WITHOUT_STATE = """
lines = p | wellhead.ReadFiles("in/*.txt") | beam.Map(lambda line: print("read") or (line, 1))
days = lines | beam.WindowInto(beam.window.FixedWindows(10**9)) | beam.GroupByKey()
days | beam.Map(lambda group: print("written"))
"""


@local
def test_an_open_window_of_a_job_without_state_does_not_fire(flags):
    arrive("in/a.txt", "a\n")
    with running(WITHOUT_STATE, *flags) as job:
        job.wait_for(lambda: "read" in job.output.split("\n"), "a line")
        job.stop()
    assert "written" not in job.output.split("\n")


ENDLESS = 'p | wellhead.ReadFiles("in/*.txt") | beam.Map(print)'


@local
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_handler_of_the_users_stays(flags, number):
    arrive("in/a.txt", "first line\n")
    own = f"signal.signal({number}, lambda *_: print('my own') or os._exit(7))\n{ENDLESS}"
    with running(own, *flags) as job:
        job.wait_for(lambda: "first line" in job.output, "a line")
        job.send(number)
        assert job.process.wait(60) == 7
    assert "my own" in job.output


CATCHING = f"""
import signal, sys
import apache_beam as beam
import wellhead

for _ in range(2):
    try:
        with beam.Pipeline(argv=sys.argv[1:]) as p:
            {ENDLESS}
        print("taken for finished")
    except KeyboardInterrupt:
        print("caught", signal.getsignal(signal.SIGTERM) is signal.SIG_DFL)
"""


@local
def test_a_program_that_catches_ctrl_c_carries_on_and_can_run_another_job(flags):
    arrive("in/a.txt", "first line\n")
    Path("job.py").write_text(CATCHING)
    with started("job.py", *flags) as job:
        for run in (1, 2):
            job.wait_for(lambda run=run: job.output.count("first line") == run, "a line")
            job.send(signal.SIGINT)
        job.ends_with(0)
    assert job.output.count("caught True") == 2
    assert "taken for finished" not in job.output


@local
def test_an_error_in_the_work_in_hand_is_not_taken_for_a_stop(flags):
    arrive("in/a.txt", "a\n")
    with running(SLOW_COPY.replace("or line", "or 1 / 0"), *flags) as job:
        job.wait_for(Path("waiting").exists, "a line")
        job.send(signal.SIGTERM)
        Path("go").touch()
        assert job.process.wait(60) == 1
    assert "ZeroDivisionError" in job.output
    assert (lines_in("out"), status()["status"]) == ([], "failed")
