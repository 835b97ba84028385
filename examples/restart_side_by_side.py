"""Kills and restarts Beam's MatchContinuously and Wellhead's, and prints what each repeated.

Both watch one folder. Each run is killed with SIGKILL once it has handled the files so far, and new
files arrive before the next.
"""

import argparse
import collections
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIDES = ("Beam", "Wellhead")


def job(side: str, scratch: Path) -> None:
    import apache_beam as beam
    from apache_beam.io import fileio

    import wellhead

    def note(file: beam.io.filesystem.FileMetadata) -> None:
        with open(scratch / side, "a") as log:
            log.write(Path(file.path).name + "\n")

    pattern = f"{scratch}/inbox/*"
    if side == "Beam":
        match = fileio.MatchContinuously(pattern, interval=0.2)
    else:
        state = wellhead.State(scratch / "state.db", "inbox")
        match = wellhead.MatchContinuously(pattern, interval=0.2, state=state)
    with beam.Pipeline(runner="FnApiRunner", argv=[]) as pipeline:
        pipeline | match | beam.Map(note)


def handled(side: str, scratch: Path) -> collections.Counter[str]:
    return collections.Counter((scratch / side).read_text().split())


def run_both_and_kill(scratch: Path, files: int) -> None:
    command = [sys.executable, __file__, "--job"]
    jobs = {side: subprocess.Popen([*command, side, scratch]) for side in SIDES}
    try:
        for side, process in jobs.items():
            while len(handled(side, scratch)) < files:
                if process.poll() is not None:
                    sys.exit(f"{side}'s job failed")
                time.sleep(0.1)
        time.sleep(0.5)
    finally:
        for process in jobs.values():
            process.kill()
            process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=5)
    parser.add_argument("--files", type=int, default=80, help="new files before each run")
    parser.add_argument("--job", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job:
        job(arguments.job[0], Path(arguments.job[1]))
        return
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        (scratch / "inbox").mkdir()
        for side in SIDES:
            (scratch / side).touch()
        for run in range(arguments.kills):
            for number in range(arguments.files):
                (scratch / "inbox" / f"{run}-{number}").touch()
            run_both_and_kill(scratch, (run + 1) * arguments.files)
        for side in SIDES:
            counts = handled(side, scratch)
            files, times = len(counts), counts.total()
            print(f"{side}: {files} files, emitted {times} times, {times - files} repeated")


if __name__ == "__main__":
    main()
