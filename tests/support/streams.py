"""Endless streams that follow the wall clock, as a source and as a poll function."""

import math
import time
from dataclasses import dataclass, replace

import apache_beam as beam
from apache_beam import coders
from apache_beam.io import unbounded_source as beams
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.timestamp import Timestamp

import wellhead
from support.journal import Journal
from support.sources import Mark


@dataclass(frozen=True)
class Stream:
    """Record `n` has the event time `start + n / rate`, and can be read `lag` seconds after it."""

    start: float
    rate: int = 10
    lag: float = 0
    # How long each visit takes: a call that finds no more records, or a poll.
    slow: float = 0

    def time_of(self, n):
        return self.start + (n + 0.5) / self.rate

    def available(self):
        return max(0, math.floor((time.time() - self.lag - self.start) * self.rate))

    def watermark(self, n):
        """The promise after `n` records. With no records ever, it follows the clock."""
        return self.time_of(n) if self.rate else time.time()


class StreamReader(wellhead.UnboundedReader):
    def __init__(self, source, mark):
        self.source = source
        (self.stream,) = source.streams
        self.position = mark.position if mark else 0
        source.journal.write("open", [source.name, self.position])

    def start(self):
        return self.advance()

    def advance(self):
        if self.position >= self.stream.available():
            time.sleep(self.stream.slow)
            return False
        self.position += 1
        return True

    def get_current(self):
        return self.source.name, self.position - 1

    def get_current_timestamp(self):
        return self.stream.time_of(self.position - 1)

    def get_watermark(self):
        return Timestamp(self.stream.watermark(self.position))

    def get_checkpoint_mark(self):
        return Mark(self.source.journal, self.source.name, self.position)


@dataclass(frozen=True)
class Streams:
    """Emits `(stream number, n)`."""

    streams: list
    journal: Journal
    name: int = 0

    def split(self, desired_num_splits, options=None):
        return [replace(self, streams=[s], name=name) for name, s in enumerate(self.streams)]

    def create_reader(self, options, checkpoint_mark):
        return StreamReader(self, checkpoint_mark)

    def get_checkpoint_mark_coder(self):
        return coders.PickleCoder()


class StreamSource(Streams, wellhead.UnboundedSource):
    pass


class BeamsStreamSource(Streams, beams.UnboundedSource):
    pass


@dataclass(frozen=True)
class StreamPoll:
    """Lists all of a stream so far, so Watch emits `(stream number, n)`."""

    streams: list
    journal: Journal

    def __call__(self, name):
        self.journal.write("poll", name)
        stream = self.streams[name]
        count = stream.available()
        watermark = stream.watermark(count)
        time.sleep(stream.slow)
        outputs = [TimestampedValue(n, stream.time_of(n)) for n in range(count)]
        return wellhead.PollResult.incomplete(outputs).with_watermark(watermark)


def read(pipeline, streams, journal, interval=0.2):
    return pipeline | wellhead.ReadFromUnboundedSource(StreamSource(streams, journal), interval)


def watch(pipeline, streams, journal, interval=0.2):
    inputs = pipeline | beam.Create(range(len(streams)))
    return inputs | wellhead.Watch(StreamPoll(streams, journal), interval)
