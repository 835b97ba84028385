"""Steady rounds of Watch. The first round, which finds everything, is not timed."""

import collections
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.io import watch as beams
from apache_beam.transforms.window import TimestampedValue

import wellhead
from measure import InProcess, Workload, counted, on_fn_api

NEW = 100
# FnApiRunner ignores the pause, and Wellhead sleeps through it, which costs no CPU time.
INTERVAL = 0.001

_MODULES: dict[str, Any] = {"wellhead": wellhead, "beam": beams}
_polls: collections.Counter[int] = collections.Counter()
_keys: list[str] = []


def _poll(element: int, module: str, shape: str, first: int, new: int, rounds: int) -> Any:
    done = _polls[element]
    _polls[element] += 1
    end = first + done * new
    if shape == "again":
        outputs: list[Any] = _keys[:end]
    elif shape == "new":
        outputs = _keys[end - new if done else 0 : end]
    else:
        outputs = [TimestampedValue(_keys[n], n) for n in range(max(0, end - 2 * new), end)]
    result = _MODULES[module].PollResult
    return result.complete(outputs) if done == rounds else result.incomplete(outputs)


def _build(
    pipeline: beam.Pipeline, module: str, shape: str, inputs: int, first: int, new: int, rounds: int
) -> None:
    _keys.extend(f"s3://bucket/folder/part-{n:08}" for n in range(first + new * rounds))
    poll = partial(_poll, module=module, shape=shape, first=first, new=new, rounds=rounds)
    # Ten million keys pass the default limit, which is Dataflow's.
    unlimited = {"max_state_bytes": None} if module == "wellhead" else {}
    watch = _MODULES[module].Watch(
        poll,
        INTERVAL,
        output_coder=beam.coders.StrUtf8Coder(),
        timestamp_cursor=shape == "timed",
        **unlimited,
    )
    counted(pipeline | beam.Create(range(inputs), reshuffle=False) | watch)


def _workload(
    name: str, must: float, shape: str, inputs: int, first: int, new: int, rounds: int
) -> Workload:
    ours, peer = (
        InProcess(
            partial(on_fn_api, _build, module, shape, inputs, first, new, rounds),
            inputs * rounds,
            inputs * first,
        )
        for module in _MODULES
    )
    return Workload(f"Watch: {name}", "round", ours, peer, must, checked_apart=False)


def workloads(scale: int, _folder: Path) -> Iterator[Workload]:
    many, most, inputs = 100_000 * scale, 1_000_000 * scale, 1000 * scale
    yield _workload(f"{many:,} keys again, 100 new", 50, "again", 1, many, NEW, 10)
    yield _workload(f"{most:,} keys again, 100 new", 30, "again", 1, most, NEW, 3)
    yield _workload(f"100 new, {many:,} seen", 100, "new", 1, many, NEW, 10)
    yield _workload(f"{inputs:,} small inputs", 1.5, "again", inputs, 1, 1, 20)
    yield _workload("the timestamp cursor", 1, "timed", 1, NEW, NEW, 500 * scale)
