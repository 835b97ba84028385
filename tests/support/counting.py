"""A source that always has a next number."""

import apache_beam as beam
from apache_beam.io import unbounded_source as beams
from apache_beam.utils.timestamp import Timestamp


class Counter(beams.UnboundedReader):
    def __init__(self, last: int) -> None:
        self.last = last
        self.time = Timestamp.now()

    def start(self) -> bool:
        return self.advance()

    def advance(self) -> bool:
        self.last += 1
        return True

    def get_current(self) -> int:
        return self.last

    def get_current_timestamp(self) -> Timestamp:
        return self.time

    def get_watermark(self) -> Timestamp:
        return self.time

    def get_checkpoint_mark(self) -> int:
        return self.last


class Numbers(beams.UnboundedSource):
    def split(self, desired_num_splits: int, options: object = None) -> list["Numbers"]:
        return [self]

    def create_reader(self, options: object, checkpoint_mark: int | None) -> Counter:
        return Counter(checkpoint_mark or 0)

    def get_checkpoint_mark_coder(self) -> beam.coders.Coder:
        return beam.coders.VarIntCoder()
