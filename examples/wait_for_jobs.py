"""Follows jobs until each has finished, has stalled or has run out of time, and prints their steps.

A job is a folder. It writes a file for each step, and last of all `_SUCCESS`.
"""

import argparse
import os

import apache_beam as beam

import wellhead


def steps(folder: str) -> wellhead.PollResult[str]:
    names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    if "_SUCCESS" in names:
        return wellhead.PollResult.complete(names)
    return wellhead.PollResult.incomplete(names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--stalled_after", type=float, default=60)
    parser.add_argument("--timeout", type=float, default=3600)
    arguments = parser.parse_args()
    # A job that never starts has no output to be quiet since, and is left to the timeout.
    stalled = wellhead.after_time_since_new_output(arguments.stalled_after)
    give_up = (stalled & wellhead.after_iterations(3)) | wellhead.after_total_of(arguments.timeout)
    with beam.Pipeline(runner="FnApiRunner", argv=[]) as pipeline:
        watch = wellhead.Watch(steps, 0.2, give_up)
        pipeline | beam.Create(arguments.folders) | watch | beam.MapTuple(print)


if __name__ == "__main__":
    main()
