"""Reads a Redis stream through a consumer group, and acknowledges what the runner has committed.

Entries that were delivered and not acknowledged are read again whenever a reader opens. The read
drops those that it has already emitted, by their ids.
"""

import argparse
import contextlib
import dataclasses
from typing import Any

import apache_beam as beam
import redis
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.utils.timestamp import Timestamp

import wellhead


@dataclasses.dataclass(frozen=True)
class RedisStream(wellhead.UnboundedSource):
    url: str
    stream: str
    group: str = "wellhead"

    def connect(self) -> redis.Redis:
        return redis.Redis.from_url(self.url, decode_responses=True, socket_timeout=10)

    def requires_deduping(self) -> bool:
        return True

    def create_reader(self, options: object, checkpoint_mark: object) -> "StreamReader":
        # Redis knows what is unacknowledged, so the mark need not hold a position.
        return StreamReader(self)

    def get_checkpoint_mark_coder(self) -> beam.coders.Coder:
        return beam.coders.PickleCoder()


@dataclasses.dataclass
class Delivered(wellhead.CheckpointMark):
    source: RedisStream
    ids: list[str]

    def finalize_checkpoint(self) -> None:
        if not self.ids:
            return
        # The reader may be closed by now.
        with self.source.connect() as client:
            client.xack(self.source.stream, self.source.group, *self.ids)

    def __getstate__(self) -> dict[str, Any]:
        # Keeps the URL, which may hold a password, and the ids out of the stored mark.
        return {"source": None, "ids": []}


class StreamReader(wellhead.UnboundedReader):
    def __init__(self, source: RedisStream) -> None:
        self.source = source
        self.client = source.connect()
        # An id asks for unacknowledged entries after it, and ">" for new ones.
        self.after = "0"
        self.delivered: list[str] = []
        self.policy = wellhead.WatermarkPolicy(max_out_of_orderness=1, idle_timeout=10)

    def read_batch(self, max_records: int) -> list[tuple[dict[str, str], Timestamp, str]]:
        try:
            entries = self.fetch(max_records)
        except (redis.ConnectionError, redis.TimeoutError) as error:
            # These two are not Python's own, which are the ones that are retried.
            raise ConnectionError(str(error)) from error
        batch = []
        for entry_id, fields in entries:
            timestamp = Timestamp(micros=int(entry_id.split("-")[0]) * 1000)
            self.policy.observe(timestamp)
            self.delivered.append(entry_id)
            batch.append((fields, timestamp, entry_id))
        return batch

    def fetch(self, most: int) -> list[tuple[str, dict[str, str]]]:
        source = self.source
        if self.after == "0":
            # The group may exist already. Any other fault shows again in the next command.
            with contextlib.suppress(redis.ResponseError):
                self.client.xgroup_create(source.stream, source.group, "0", mkstream=True)
        reply = self.client.xreadgroup(source.group, "reader", {source.stream: self.after}, most)
        entries = reply[0][1] if reply else []
        if self.after == ">":
            return entries
        self.after = entries[-1][0] if entries else ">"
        return entries or self.fetch(most)

    def get_watermark(self) -> Timestamp:
        return self.policy.get_watermark()

    def get_checkpoint_mark(self) -> Delivered:
        ids, self.delivered = self.delivered, []
        return Delivered(self.source, ids)

    def close(self) -> None:
        self.client.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="such as redis://localhost:6379")
    parser.add_argument("stream")
    parser.add_argument("--seconds", type=float, default=5, help="how long to read")
    arguments, beam_flags = parser.parse_known_args()
    source = RedisStream(arguments.url, arguments.stream)
    with beam.Pipeline(options=PipelineOptions(["--runner=FnApiRunner", *beam_flags])) as pipeline:
        read = wellhead.ReadFromUnboundedSource(source, 0.2, max_read_time=arguments.seconds)
        pipeline | read | beam.Map(print)


if __name__ == "__main__":
    main()
