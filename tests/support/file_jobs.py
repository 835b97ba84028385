"""Whole jobs that end in WriteFiles, and the inputs that they read. Each row has a number `n`."""

import json
from dataclasses import dataclass
from pathlib import Path

import apache_beam as beam
import pyarrow as pa
from apache_beam.transforms.window import FixedWindows, Sessions, SlidingWindows

import wellhead
from support.jobs import slowly
from support.rows import arrive

# A backlog takes several bundles, which end inside files.
SMALL_TURNS = {"max_records_per_bundle": 200}


@dataclass(frozen=True)
class Files:
    folder: Path
    # Without it, event time is the time of reading.
    is_timed: bool = False

    def write(self, numbers, second):
        lines = "".join(json.dumps({"n": n, "at": second}) + "\n" for n in numbers)
        arrive(self.folder / f"{numbers[0]:08}.jsonl", lines)

    def read(self, **arguments):
        return wellhead.ReadFiles(
            self.folder,
            event_time="at" if self.is_timed else None,
            interval=0.1,
            after_read="delete",
            splits=1 if self.is_timed else 3,
            **SMALL_TURNS | arguments,
        )


class Log(Files):
    def write(self, numbers, second):
        # A rotation that came before the first run would be left out.
        if numbers[0] % 997 < len(numbers) and (self.folder.parent / "begun").exists():
            (self.folder / "app.log").rename(self.folder / f"app.log.{numbers[0]}")
        with open(self.folder / "app.log", "a") as log:
            log.write("".join(json.dumps({"at": second, "n": n}) + "\n" for n in numbers))

    def read(self, **arguments):
        timed = {"timestamp_format": "%s", "timestamp_pattern": r'"at": (\d+)'}
        settings = SMALL_TURNS | arguments | (timed if self.is_timed else {})
        return wellhead.TailFiles(self.folder / "app.log", 0.1, format="jsonl", **settings)


@dataclass(frozen=True)
class Topic:
    config: dict
    name: str
    is_timed: bool = False

    def read(self, **arguments):
        timed = {"timestamp_policy": "CreateTime", "idle_timeout": 600}
        settings = SMALL_TURNS | arguments | (timed if self.is_timed else {})
        return wellhead.ReadFromKafka(
            self.config,
            [self.name],
            format="jsonl",
            start="earliest",
            splits=3,
            poll_interval=0.1,
            **settings,
        )


def fused(p, source, state, journal, out, follow=True, **arguments):
    (
        p
        | source.read(state=state, follow=follow)
        | beam.Map(slowly)
        | journal.sink()
        | wellhead.WriteFiles(out, state=state, **{"roll_interval": 0.2} | arguments)
    )


def _grouped(rows, windowing, key, state, journal, out, **arguments):
    """Writes the sum and the numbers of each key in each window."""
    (
        rows
        | windowing
        | beam.Map(lambda row: (key(row), row["n"]))
        | beam.CombinePerKey(beam.combiners.ToListCombineFn())
        | beam.MapTuple(lambda key, numbers: {"key": key, "sum": sum(numbers), "numbers": numbers})
        | journal.sink()
        | wellhead.WriteFiles(out, state=state, **arguments)
    )


def _one_of_three(row):
    return row["n"] % 3


def windowed(p, source, state, journal, out, follow=True, seconds=1):
    rows = p | source.read(state=state, follow=follow)
    _grouped(rows, beam.WindowInto(FixedWindows(seconds)), _one_of_three, state, journal, out)


def aggregated(p, source, state, journal, out, follow=True):
    """Each number is a key."""
    schema = pa.schema({"n": pa.int64(), "at": pa.int64()})
    (
        p
        | source.read(state=state, follow=follow, schema=schema, batches="arrow")
        | wellhead.Aggregate("n", FixedWindows(1), total=("n", "sum"), rows=("*", "count"))
        | beam.Map(lambda row: {"sum": row.total, "numbers": [row.n] * row.rows})
        | journal.sink()
        | wellhead.WriteFiles(out, state=state)
    )


def sliding(p, source, state, journal, out, follow=True):
    """Each number is in two windows."""
    rows = p | source.read(state=state, follow=follow)
    _grouped(rows, beam.WindowInto(SlidingWindows(2, 1)), _one_of_three, state, journal, out)


def reshuffled(p, source, state, journal, out, follow=True):
    rows = p | source.read(state=state, follow=follow) | beam.Reshuffle()
    _grouped(rows, beam.WindowInto(FixedWindows(1)), _one_of_three, state, journal, out)


def in_sessions(p, source, state, journal, out, follow=True):
    """A session has the rows of two seconds."""
    rows = p | source.read(state=state, follow=follow)
    windowing = beam.WindowInto(Sessions(1.5))
    _grouped(rows, windowing, lambda row: row["at"] // 2, state, journal, out, roll_interval=0.2)


def in_held_batches(p, source, state, journal, out, follow=True):
    (
        p
        | source.read(state=state, follow=follow)
        | beam.Map(lambda row: (row["n"] % 3, row["n"])).with_output_types(tuple[int, int])
        | beam.GroupIntoBatches(50, max_buffering_duration_secs=0.5)
        | beam.MapTuple(lambda _, numbers: {"sum": sum(numbers), "numbers": numbers})
        | journal.sink()
        | wellhead.WriteFiles(out, state=state, roll_interval=0.2, hold=2)
    )
