"""A read into windowed sums, and the cost of `state`. Only the Python side is timed."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import FixedWindows

import engines
import wellhead
from measure import METER, InProcess, Workload, counted, on_fn_api
from reads import Numbers, read_of
from support.clusters import Flink, Prism


def _first_record(number: int) -> tuple[int, int]:
    # A cluster takes seconds to start a job.
    if number == 0:
        METER.start()
    return number % 10, number


def _windowed(pipeline: beam.Pipeline, module: str, stop: int, **options: Any) -> Any:
    sums = (
        pipeline
        | read_of(module)(Numbers(stop), **options)
        | beam.Map(_first_record)
        | beam.WindowInto(FixedWindows(10))
        | beam.CombinePerKey(sum)
    )
    counted(sums)
    return sums


def _on_cluster(
    run: Callable[..., object], options: dict[str, object], module: str, stop: int
) -> None:
    run(lambda pipeline: _windowed(pipeline, module, stop), **options)


def _fused(stop: int, with_state: bool) -> None:
    with tempfile.TemporaryDirectory() as folder:
        state = wellhead.State(f"{folder}/state.db", "sums") if with_state else None
        on_fn_api(
            lambda p: counted(p | wellhead.ReadFromUnboundedSource(Numbers(stop), state=state))
        )


def _committed(prism: Prism, stop: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        state = wellhead.State(f"{folder}/state.db", "sums")
        prism.run(lambda p: _windowed(p, "wellhead", stop, state=state) | wellhead.Commit(state))


def workloads(scale: int, folder: Path) -> Iterator[Workload]:
    count = 300_000 * scale

    def windowed(runner: str, *run: Any) -> Workload:
        ours, peer = (
            InProcess(partial(*run, module, count), count) for module in ("wellhead", "beam")
        )
        return Workload(f"Windowed sums, {runner}", "record", ours, peer, checked_apart=False)

    yield windowed("FnApiRunner", on_fn_api, _windowed)
    kept, plain = (
        InProcess(partial(_fused, 10 * count, flag), 10 * count) for flag in (True, False)
    )
    yield Workload("A fused read with state, beside none", "record", kept, plain)
    with Prism.started(engines.prism(), folder) as prism:
        yield (on_prism := windowed("Prism", _on_cluster, prism.run, {}))
        kept = InProcess(partial(_committed, prism, count), count)
        yield Workload(
            "Windowed sums with Commit, beside none",
            "record",
            kept,
            on_prism.ours,
            checked_apart=False,
        )
    with Flink.started(engines.flink(), folder) as flink:
        options = {
            "environment_type": "LOOPBACK",
            "environment_config": None,
            "finish_bundle_before_checkpointing": True,
        }
        yield windowed("Flink", _on_cluster, flink.run, options)
