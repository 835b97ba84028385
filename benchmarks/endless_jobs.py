"""The endless pipelines whose memory `memory.py jobs` follows. Further flags go to Beam."""

import argparse
import os
import time
from collections.abc import Callable
from pathlib import Path

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

import wellhead

SEEN_KEYS = 100_000


def _tally(count: int) -> None:
    """A byte for each record, so that the size of the output shows that the job is working."""
    os.write(1, b"." * count)


def _poll(_: str, has_begun: bool) -> wellhead.PollResult[str]:
    keys = [f"at-{time.time_ns()}"] if has_begun else [f"key-{n}" for n in range(SEEN_KEYS)]
    return wellhead.PollResult.incomplete(keys).with_cursor(True)


def watch(pipeline: beam.Pipeline, _log: Path, state: wellhead.State) -> None:
    """The first poll finds all the keys, and each later one finds one more."""
    keys = pipeline | beam.Create(["input"]) | wellhead.Watch(_poll, 1, cursor=False, state=state)
    keys | beam.Map(lambda _: _tally(1))


def tail(pipeline: beam.Pipeline, log: Path, state: wellhead.State) -> None:
    pipeline | wellhead.TailFiles(log, state=state) | beam.Map(lambda _: _tally(1))


def windows(pipeline: beam.Pipeline, log: Path, state: wellhead.State) -> None:
    (
        pipeline
        | wellhead.TailFiles(log, state=state)
        | beam.Map(lambda line: (line.text.split()[2][-1], 1))
        | beam.WindowInto(beam.window.FixedWindows(10))
        | beam.CombinePerKey(sum)
        | beam.MapTuple(lambda _, count: _tally(count))
        | wellhead.Commit(state)
    )


JOBS: dict[str, Callable[[beam.Pipeline, Path, wellhead.State], None]] = {
    job.__name__: job for job in (watch, tail, windows)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("log", type=Path)
    parser.add_argument("state", type=Path)
    arguments, flags = parser.parse_known_args()
    with beam.Pipeline(options=PipelineOptions(flags)) as pipeline:
        JOBS[arguments.job](pipeline, arguments.log, wellhead.State(arguments.state, "job"))


if __name__ == "__main__":
    main()
