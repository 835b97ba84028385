"""A read with record ids on Prism, which remembers few of them or many."""

import dataclasses
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import apache_beam as beam

import engines
import wellhead
from measure import InProcess, Sample, StartClocks, Workload, counted
from reads import Counter, Mark, Numbers
from support.clusters import Prism


class _CounterWithIds(Counter):
    def get_current_record_id(self) -> bytes:
        return b"%d" % self.last


class _NumbersWithIds(Numbers):
    def requires_deduping(self) -> bool:
        return True

    def create_reader(self, options: object, checkpoint_mark: Mark | None) -> Counter:
        if checkpoint_mark is None:
            StartClocks().start_bundle()
        return _CounterWithIds(checkpoint_mark.position if checkpoint_mark else -1, self.stop)


def _read(prism: Prism, count: int) -> None:
    def build(pipeline: beam.Pipeline) -> None:
        read = wellhead.ReadFromUnboundedSource(_NumbersWithIds(count), dedup_horizon=3600)
        counted(pipeline | read)

    prism.run(build)


def _side(prism: Prism, count: int, _checks: bool) -> Sample:
    """The two sides have other outputs, so each checks the number of its own."""
    sample = InProcess(partial(_read, prism, count), count)(False)
    if sample.count != count:
        raise RuntimeError(f"{sample.count} of {count} records arrived")
    return dataclasses.replace(sample, count=1)


def workloads(scale: int, folder: Path) -> Iterator[Workload]:
    with Prism.started(engines.prism(), folder) as prism:
        many, few = (partial(_side, prism, count) for count in (10_000_000 * scale, 100_000))
        name = f"{10 * scale} million record ids, beside 100,000"
        yield Workload(name, "record", many, few, 0.5, checked_apart=False)
