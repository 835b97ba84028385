"""Counts the events of three sensors in two-second windows, while they are still being read.

It needs a streaming runner. Its arguments are Beam's pipeline options. It ends by itself.
"""

import dataclasses
import time

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.utils.timestamp import MAX_TIMESTAMP, Timestamp

import wellhead

EVENTS_PER_SECOND = {"door": 1, "fan": 10, "pump": 100}
SECONDS = 12


@dataclasses.dataclass
class Position(wellhead.CheckpointMark):
    start: int
    events: int


class SensorReader(wellhead.UnboundedReader):
    def __init__(self, sensor: str, position: Position) -> None:
        self.sensor = sensor
        self.position = position

    def time_of(self, event: int) -> float:
        return self.position.start + event / EVENTS_PER_SECOND[self.sensor]

    def has_ended(self) -> bool:
        return self.position.events == SECONDS * EVENTS_PER_SECOND[self.sensor]

    def start(self) -> bool:
        return self.advance()

    def advance(self) -> bool:
        if self.has_ended() or self.time_of(self.position.events) > time.time():
            return False
        self.position = Position(self.position.start, self.position.events + 1)
        return True

    def get_current(self) -> str:
        return self.sensor

    def get_current_timestamp(self) -> float:
        return self.time_of(self.position.events - 1)

    def get_watermark(self) -> Timestamp | float:
        return MAX_TIMESTAMP if self.has_ended() else self.time_of(self.position.events)

    def get_checkpoint_mark(self) -> Position:
        return self.position


@dataclasses.dataclass
class Sensors(wellhead.UnboundedSource):
    names: list[str]
    start: int = 0

    def split(self, desired_num_splits: int, options: object = None) -> list["Sensors"]:
        start = int(time.time()) // 2 * 2
        return [Sensors([name], start) for name in self.names]

    def create_reader(self, options: object, checkpoint_mark: Position | None) -> SensorReader:
        return SensorReader(self.names[0], checkpoint_mark or Position(self.start, 0))

    def get_checkpoint_mark_coder(self) -> beam.coders.Coder:
        return beam.coders.PickleCoder()


def show(
    counted: tuple[str, int], window: beam.window.IntervalWindow = beam.DoFn.WindowParam
) -> None:
    sensor, count = counted
    print(f"{window.start.to_utc_datetime():%H:%M:%S} {sensor}: {count}\n", end="", flush=True)


def main() -> None:
    with beam.Pipeline(options=PipelineOptions()) as pipeline:
        (
            pipeline
            | wellhead.ReadFromUnboundedSource(Sensors(list(EVENTS_PER_SECOND)), poll_interval=0.2)
            | beam.WindowInto(beam.window.FixedWindows(2))
            | beam.combiners.Count.PerElement()
            | beam.Map(show)
        )


if __name__ == "__main__":
    main()
