"""Steady polls of a large folder. The first, which finds every file, is not timed."""

import operator
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import apache_beam as beam
from apache_beam.io import fileio

import wellhead
from measure import InProcess, Workload, counted, on_fn_api

FILES = 100_000
POLLS = 8


def fill(folder: Path, count: int) -> Path:
    folder.mkdir()
    for n in range(count):
        (folder / f"part-{n:08}.csv").touch()
    return folder


def _build(pipeline: beam.Pipeline, module: str, folder: Path) -> None:
    # Both then make one poll for each 1/64 s between the two times.
    start = int(time.time()) - 100
    match = {"wellhead": wellhead, "beam": fileio}[module].MatchContinuously(
        f"{folder}/*.csv", 1 / 64, start_timestamp=start, stop_timestamp=start + (1 + POLLS) / 64
    )
    counted(pipeline | match, operator.attrgetter("path", "size_in_bytes"))


def workloads(scale: int, folder: Path) -> Iterator[Workload]:
    count = FILES * scale
    files = fill(folder / "files", count)
    ours, peer = (
        InProcess(partial(on_fn_api, _build, module, files), POLLS, count)
        for module in ("wellhead", "beam")
    )
    yield Workload(
        f"MatchContinuously, {count:,} files", "poll", ours, peer, 25, checked_apart=False
    )
