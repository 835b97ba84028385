"""Numbers from a source, in Python and in Rust."""

import importlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.io import unbounded_source as beams
from apache_beam.utils.timestamp import MAX_TIMESTAMP, Timestamp

import example_wheel
import wellhead
from measure import InProcess, Workload, counted, on_fn_api

RECORDS = 2_000_000


@dataclass
class Mark(beams.CheckpointMark):
    position: int


class Counter(beams.UnboundedReader):
    """A thousand numbers share each second of event time."""

    def __init__(self, last: int, stop: int) -> None:
        self.last, self.stop = last, stop
        self.time = Timestamp(max(0, last) // 1000)

    def start(self) -> bool:
        return self.advance()

    def advance(self) -> bool:
        number = self.last + 1
        if number == self.stop:
            self.time = MAX_TIMESTAMP
            return False
        if not number % 1000:
            self.time = Timestamp(number // 1000)
        self.last = number
        return True

    def get_current(self) -> int:
        return self.last

    def get_current_timestamp(self) -> Timestamp:
        return self.time

    def get_watermark(self) -> Timestamp:
        return self.time

    def get_checkpoint_mark(self) -> Mark:
        return Mark(self.last)


class Numbers(beams.UnboundedSource):
    def __init__(self, stop: int) -> None:
        self.stop = stop

    def split(self, desired_num_splits: int, options: object = None) -> list["Numbers"]:
        return [self]

    def create_reader(self, options: object, checkpoint_mark: Mark | None) -> Counter:
        return Counter(-1 if checkpoint_mark is None else checkpoint_mark.position, self.stop)

    def get_checkpoint_mark_coder(self) -> beam.coders.Coder:
        return beam.coders.PickleCoder()


def _from_python(pipeline: beam.Pipeline, module: str, stop: int) -> None:
    counted(pipeline | read_of(module)(Numbers(stop)))


def _from_rust(pipeline: beam.Pipeline, site: Path, stop: int, batches: bool) -> None:
    sys.path.append(str(site))
    source = importlib.import_module("rust_source").Numbers(stop=stop)
    counted(pipeline | wellhead.ReadFromUnboundedSource(source, batches=batches), lists=batches)


def read_of(module: str) -> Any:
    return {"wellhead": wellhead, "beam": beams}[module].ReadFromUnboundedSource


def workloads(scale: int, _folder: Path) -> Iterator[Workload]:
    count, site = RECORDS * scale, example_wheel.install()

    def side(*build: Any) -> InProcess:
        return InProcess(partial(on_fn_api, *build), count)

    peer = side(_from_python, "beam", count)
    yield Workload("A Python reader", "record", side(_from_python, "wellhead", count), peer, 10)
    yield Workload("A Rust source", "record", side(_from_rust, site, count, False), peer, 10)
    yield Workload(
        "A Rust source, in batches", "record", side(_from_rust, site, count, True), peer, 40
    )
