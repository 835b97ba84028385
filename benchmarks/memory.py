"""Memory: with very many or large files, and over long runs of the command and of pipelines."""

import argparse
import contextlib
import itertools
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import engines
import file_rows
import matches
from measure import Command
from support.command import COMMAND
from support.kafka import Broker

# A pipeline whose processes hold more than this ends the run.
MOST_MEGABYTES = 2000


def million_files(folder: Path) -> None:
    files = matches.fill(folder / "files", 1_000_000)
    line = (COMMAND, "watch", files, "--once", "--state", folder / "state.db")
    for run in ("first", "next"):
        sample = Command(line, 1)(False)
        print(f"The {run} run: {sample.cpu:.1f} s of CPU, {sample.peak_bytes / 1e6:.0f} MB")


def _megabytes(process: int, kinds: str = "VmRSS") -> float:
    status = Path(f"/proc/{process}/status").read_text()
    return sum(map(int, re.findall(rf"(?:{kinds}):\s*(\d+)", status))) * 1024 / 1e6


def _descriptors(process: int) -> int:
    return len(os.listdir(f"/proc/{process}/fd"))


def _use(process: subprocess.Popen[bytes]) -> str:
    if process.poll() is not None:
        raise RuntimeError(f"{process.args} has ended")
    return f"{_megabytes(process.pid):.1f} MB, {_descriptors(process.pid)} open"


def soak(folder: Path, minutes: float) -> None:
    """Each second brings 1,000 lines, 1,000 records and 10 files. Logs rotate, and files go."""
    inbox, log = folder / "inbox", folder / "app.log"
    inbox.mkdir()
    with Broker.started(engines.kafka(), folder) as broker, contextlib.ExitStack() as running:
        topic, processes = broker.topic(4), {}
        for name, *arguments in [
            ("tail", log),
            ("watch", inbox, "--retention", "listed", "--interval", "0.2"),
            ("kafka", topic.name, "-b", broker.address, "-g", "soak"),
        ]:
            line = [COMMAND, name, *arguments, "--state", folder / f"{name}.db"]
            processes[name] = running.enter_context(
                subprocess.Popen(line, stdout=subprocess.DEVNULL)
            )
            running.callback(processes[name].kill)
        began, shown = time.monotonic(), 0
        for step in itertools.count():
            if step % 100 == 99:
                log.rename(folder / "app.log.1")
            with open(log, "a") as lines:
                lines.writelines(f"line {step} {n} {'x' * 80}\n" for n in range(100))
            topic.write([f"{step:0100}"] * 100, partition=step % 4)
            (inbox / str(step)).touch()
            (inbox / str(step - 500)).unlink(missing_ok=True)
            time.sleep(max(0, began + step / 10 - time.monotonic()))
            if (elapsed := (time.monotonic() - began) / 60) >= minutes * (shown + 1) / 12:
                shown += 1
                uses = "; ".join(f"{name} {_use(process)}" for name, process in processes.items())
                print(f"{elapsed:.0f} min: {uses}", flush=True)
                if shown == 12:
                    return


def _children(process: int) -> list[int]:
    children = []
    for listing in Path(f"/proc/{process}/task").glob("*/children"):
        # A thread may end meanwhile.
        with contextlib.suppress(OSError):
            children += map(int, listing.read_text().split())
    return children


@dataclass(frozen=True)
class _Job:
    name: str
    folder: Path
    timer: subprocess.Popen[bytes]

    def processes(self) -> list[int]:
        """Python's, and then that of the Prism which it has started."""
        if self.timer.poll() is not None:
            raise RuntimeError(f"{self.name} has ended:\n{(self.folder / 'log').read_text()}")
        python = _children(self.timer.pid)
        return python + [prism for parent in python for prism in _children(parent)]

    def check(self) -> None:
        # A helper of Beam's start may end meanwhile.
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if sum(map(_megabytes, self.processes())) > MOST_MEGABYTES:
                raise RuntimeError(f"{self.name} holds more than {MOST_MEGABYTES} MB")

    def cells(self) -> list[str]:
        # The kernel takes pages of mapped files back as it likes, which would hide growth.
        uses = [
            [f"{_megabytes(one, 'RssAnon|VmSwap'):.1f}", str(_descriptors(one))]
            for one in self.processes()
        ]
        python, prism, *_ = [*uses, ["", ""], ["", ""]]
        state = sum(file.stat().st_size for file in self.folder.glob("state.db"))
        records = (self.folder / "out").stat().st_size
        return [self.name, *python, *prism, f"{state / 1e3:,.0f}", f"{records:,}"]


@contextlib.contextmanager
def _started(job: str, runner: str, log: Path, minutes: float) -> Iterator[_Job]:
    folder = log.parent / f"{job}-{runner}"
    folder.mkdir()
    program = [sys.executable, Path(__file__).with_name("endless_jobs.py")]
    flags = [f"--runner={runner}"]
    if runner == "PrismRunner":
        flags += [f"--prism_location={engines.prism()}", "--streaming"]
    # `timeout` ends the whole process group, even if this program is killed.
    limit = ["timeout", "--signal=KILL", f"{minutes + 2}m"]
    line = [*limit, *program, job, log, folder / "state.db", *flags]
    with (
        open(folder / "out", "wb") as out,
        open(folder / "log", "wb") as errors,
        subprocess.Popen(line, stdout=out, stderr=errors, process_group=0) as timer,
    ):
        try:
            yield _Job(f"{job} on {runner}", folder, timer)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(timer.pid, signal.SIGKILL)


def jobs(folder: Path, minutes: float) -> None:
    """Each second brings 100 lines and a key. The log is rotated each minute."""
    log = folder / "app.log"
    log.touch()
    pairs = [*itertools.product(["watch", "tail"], ["FnApiRunner", "PrismRunner"])]
    with contextlib.ExitStack() as running:
        started = [
            running.enter_context(_started(job, runner, log, minutes))
            for job, runner in [*pairs, ("windows", "PrismRunner")]
        ]
        print("| Minute | Job | Python's MB | Open | Prism's MB | Open | State's kB | Records |")
        print("|---" * 8 + "|", flush=True)
        began, shown = time.monotonic(), 0
        for second in itertools.count(1):
            if second % 60 == 0:
                log.rename(folder / "app.log.1")
            with open(log, "a") as lines:
                lines.writelines(f"line {second} {n} {'x' * 80}\n" for n in range(100))
            time.sleep(max(0, began + second - time.monotonic()))
            for job in started:
                job.check()
            if (elapsed := (time.monotonic() - began) / 60) >= minutes * (shown + 1) / 10:
                shown += 1
                for job in started:
                    print(f"| {elapsed:.0f} | {' | '.join(job.cells())} |", flush=True)
                if shown == 10:
                    return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "what", nargs="?", choices=["files", "rows", "soak", "jobs"], help="by default all"
    )
    parser.add_argument("--minutes", type=float, help="by default 60 for soak, and 20 for jobs")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    runs = {
        "files": million_files,
        "rows": file_rows.memory,
        "soak": lambda folder: soak(folder, arguments.minutes or 60),
        "jobs": lambda folder: jobs(folder, arguments.minutes or 20),
    }
    for name in [arguments.what] if arguments.what else runs:
        with tempfile.TemporaryDirectory() as folder:
            runs[name](Path(folder))


if __name__ == "__main__":
    main()
