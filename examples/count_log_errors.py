"""Counts a log's errors in windows of their own event time, while the log is being written.

A stack trace belongs to the line before it. It needs a streaming runner, and takes Beam's options:

    python examples/count_log_errors.py 'logs/*.log' --runner=PrismRunner --streaming
"""

import argparse

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

import wellhead


def show(errors: int, window: beam.window.IntervalWindow = beam.DoFn.WindowParam) -> None:
    print(
        f"{window.start.to_utc_datetime():%Y-%m-%d %H:%M:%S} errors: {errors}\n", end="", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("pattern", help="log files whose records start like 2024-05-01 10:00:00")
    parser.add_argument("--window", type=float, default=60, help="seconds")
    parser.add_argument("--state", help="a file in which to keep the progress between runs")
    arguments, beam_flags = parser.parse_known_args()
    state = wellhead.State(arguments.state, "errors") if arguments.state else None
    records = wellhead.TailFiles(
        arguments.pattern,
        multiline_start=r"\d{4}-\d\d-\d\d",
        timestamp_format="iso8601",
        max_out_of_orderness=5,
        idle_timeout=60,
        state=state,
    )
    with beam.Pipeline(options=PipelineOptions(beam_flags)) as pipeline:
        shown = (
            pipeline
            | records
            | beam.Map(lambda record: int(" ERROR " in record.text.partition("\n")[0]))
            | beam.WindowInto(beam.window.FixedWindows(arguments.window))
            | beam.CombineGlobally(sum).without_defaults()
            | beam.Map(show)
        )
        if state:
            shown | wellhead.Commit(state)


if __name__ == "__main__":
    main()
