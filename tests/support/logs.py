"""A source over lists in a JSON file, which a test can add to between runs."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

from apache_beam import coders

import wellhead


class LogReader(wellhead.UnboundedReader):
    def __init__(self, records, position):
        self.records, self.position = records, position

    def read_batch(self, max_records):
        batch = self.records[self.position : self.position + max_records]
        self.position += len(batch)
        return [(record, 0) for record in batch]

    def get_watermark(self):
        return float("inf") if self.position == len(self.records) else 0

    def get_checkpoint_mark(self):
        return self.position


@dataclass(frozen=True)
class Logs(wellhead.UnboundedSource):
    """One split for each list. It ends when it has read what is there."""

    path: str
    partition: str = ""
    password: str = "hunter2"

    def write(self, **partitions):
        Path(self.path).write_text(json.dumps({k: list(v) for k, v in partitions.items()}))
        return self

    def split(self, desired_num_splits, options=None):
        return [replace(self, partition=name) for name in json.loads(Path(self.path).read_text())]

    def create_reader(self, options, checkpoint_mark):
        records = json.loads(Path(self.path).read_text())[self.partition]
        return LogReader(records, checkpoint_mark or 0)

    def get_checkpoint_mark_coder(self):
        return coders.VarIntCoder()
