"""The command's memory: with a million files, and over a long run of each source."""

import argparse
import contextlib
import itertools
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

import engines
import matches
from measure import Command
from support.command import COMMAND
from support.kafka import Broker


def million_files(folder: Path) -> None:
    files = matches.fill(folder / "files", 1_000_000)
    line = (COMMAND, "watch", files, "--once", "--state", folder / "state.db")
    for run in ("first", "next"):
        sample = Command(line, 1)(False)
        print(f"The {run} run: {sample.cpu:.1f} s of CPU, {sample.peak_bytes / 1e6:.0f} MB")


def _use(process: subprocess.Popen[bytes]) -> str:
    if process.poll() is not None:
        raise RuntimeError(f"{process.args} has ended")
    kilobytes = re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]
    return (
        f"{int(kilobytes) * 1024 / 1e6:.1f} MB, {len(os.listdir(f'/proc/{process.pid}/fd'))} open"
    )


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["files", "soak"])
    parser.add_argument("--minutes", type=float, default=60)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.what == "files":
            million_files(Path(folder))
        else:
            soak(Path(folder), arguments.minutes)


if __name__ == "__main__":
    main()
