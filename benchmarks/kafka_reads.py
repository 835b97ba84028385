"""Records of 100 bytes from one partition of a real broker, whose own CPU time is not counted."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.io import unbounded_source as beams
from apache_beam.utils.timestamp import MAX_TIMESTAMP, Timestamp
from confluent_kafka import Consumer, TopicPartition

import engines
import wellhead
from measure import Command, InProcess, Workload, counted, on_fn_api
from reads import Mark
from support.command import COMMAND
from support.kafka import Broker


class ConfluentReader(beams.UnboundedReader):
    """Takes a thousand records at a time, and gives them one processing time."""

    def __init__(self, source: "ConfluentSource", offset: int) -> None:
        self.offset, self.end = offset, source.end
        self.consumer = Consumer(
            {
                **source.config,
                "group.id": "peer",
                "enable.auto.commit": False,
                "fetch.queue.backoff.ms": 5,
            }
        )
        self.consumer.assign([TopicPartition(source.topic, 0, offset)])
        self.fetched: Iterator[Any] = iter(())
        self.time = Timestamp.now()

    def start(self) -> bool:
        return self.advance()

    def advance(self) -> bool:
        if self.offset == self.end:
            self.time = MAX_TIMESTAMP
            return False
        while (message := next(self.fetched, None)) is None:
            self.fetched = iter(self.consumer.consume(min(1000, self.end - self.offset), 1))
            self.time = Timestamp.now()
        self.current, self.offset = (message.key(), message.value()), message.offset() + 1
        return True

    def get_current(self) -> Any:
        return self.current

    def get_current_timestamp(self) -> Timestamp:
        return self.time

    def get_watermark(self) -> Timestamp:
        return self.time

    def get_checkpoint_mark(self) -> Mark:
        return Mark(self.offset)

    def close(self) -> None:
        self.consumer.close()


class ConfluentSource(beams.UnboundedSource):
    def __init__(self, config: dict[str, str], topic: str, end: int) -> None:
        self.config, self.topic, self.end = config, topic, end

    def split(self, desired_num_splits: int, options: object = None) -> list["ConfluentSource"]:
        return [self]

    def create_reader(self, options: object, checkpoint_mark: Mark | None) -> ConfluentReader:
        return ConfluentReader(self, checkpoint_mark.position if checkpoint_mark else 0)

    def get_checkpoint_mark_coder(self) -> beam.coders.Coder:
        return beam.coders.PickleCoder()


def _ours(pipeline: beam.Pipeline, config: dict[str, str], topic: str, _end: int) -> None:
    counted(pipeline | wellhead.ReadFromKafka(config, [topic], start="earliest", follow=False))


def _peer(pipeline: beam.Pipeline, config: dict[str, str], topic: str, end: int) -> None:
    counted(pipeline | beams.ReadFromUnboundedSource(ConfluentSource(config, topic, end)))


def _filled(broker: Broker, count: int) -> str:
    topic = broker.topic()
    for start in range(0, count, 50_000):
        topic.write({"value": b"%0100d" % n} for n in range(start, start + 50_000))
    return topic.name


def workloads(scale: int, folder: Path) -> Iterator[Workload]:
    with Broker.started(engines.kafka(), folder) as broker:
        count = 2_000_000 * scale
        topic = _filled(broker, count)
        ours, peer = (
            InProcess(partial(on_fn_api, build, broker.config, topic, count), count)
            for build in (_ours, _peer)
        )
        yield Workload("ReadFromKafka", "record", ours, peer, 6)
        command = (COMMAND, "kafka", topic, "-b", broker.address, "--once", "--state", "state.db")
        kcat = ("kcat", "-C", "-q", "-e", "-t", topic, "-b", broker.address)
        yield Workload("wellhead kafka", "record", Command(command, count), Command(kcat, count), 1)
