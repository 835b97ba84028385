"""Watches a folder, and prints the name and line count of each new file.

With no folder, it drops sample files into a scratch folder while it runs, follows a log of that
through a rotation beside them, and ends by itself.
"""

import argparse
import os
import re
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import apache_beam as beam
from apache_beam.io.filesystem import FileMetadata
from apache_beam.io.filesystems import FileSystems

import wellhead

SAMPLES = {"orders.csv": 3, "access.log": 120, "notes.txt": 1, "readings.tsv": 42}


def count_lines(file: FileMetadata) -> Iterator[tuple[str, int]]:
    """Counts lines that end in LF, CRLF or CR, and a last one with no ending. Gzip is unpacked."""
    try:
        with FileSystems.open(file.path) as stream:
            lines, last = 0, b"\n"
            while block := stream.read(1 << 20):
                lines += block.count(b"\n") + block.count(b"\r") - (last + block).count(b"\r\n")
                last = block[-1:]
    except Exception as error:  # A file can vanish, be locked, or be a damaged archive.
        print(f"Cannot read {file.path}: {error}", file=sys.stderr)
        return
    yield os.path.basename(file.path), lines + (last not in b"\r\n")


def say(text: str) -> None:
    sys.stdout.buffer.write(os.fsencode(f"{text}\n"))
    sys.stdout.buffer.flush()


def show(name: str, lines: int) -> None:
    say(f"{name}: {lines} line{'s' * (lines != 1)}")


def escaped(path: Path) -> str:
    """A pattern has no escapes, but a wildcard in brackets stands for itself."""
    return re.sub(r"[*?[]", r"[\g<0>]", str(path))


def watch(
    folder: Path, termination: wellhead.TerminationCondition, log: Path | None = None
) -> None:
    pattern = escaped(folder) + "/*"
    with beam.Pipeline(runner="FnApiRunner", argv=[]) as pipeline:
        (
            pipeline
            | wellhead.MatchContinuously(pattern, interval=0.5, termination=termination)
            | beam.Filter(lambda file: os.path.isfile(file.path))
            | beam.FlatMap(count_lines)
            | beam.MapTuple(show)
        )
        if log is not None:
            lines = pipeline | wellhead.TailFiles(escaped(log) + "*", 0.2, max_read_time=6)
            lines | "Say" >> beam.Map(lambda line: say(f"[log] {line.text}"))


def drop_samples(staging: Path, folder: Path, log: Path) -> None:
    for name, lines in SAMPLES.items():
        if name == "readings.tsv":
            log.rename(f"{log}.1")
        with open(log, "a") as file:
            print("delivering", name, file=file)
        (staging / name).write_text("a line\n" * lines)
        # A rename makes the file appear whole.
        (staging / name).rename(folder / name)
        time.sleep(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=lambda text: Path(text).expanduser())
    folder = parser.parse_args().folder
    if folder is not None:
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder")
        # Beam would print a traceback when the reader of the output has had enough.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        print(f"Watching {folder}. Press Ctrl-C to stop.", file=sys.stderr)
        watch(folder, wellhead.never())
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "inbox")
        folder.mkdir()
        print("Dropping sample files into a scratch folder.", file=sys.stderr)
        log = Path(scratch, "courier.log")
        arguments = Path(scratch), folder, log
        threading.Thread(target=drop_samples, args=arguments, daemon=True).start()
        watch(folder, wellhead.after_time_since_new_output(3), log)


if __name__ == "__main__":
    main()
