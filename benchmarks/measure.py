"""Measures one run of a pipeline or a command, each in a process of its own."""

import hashlib
import multiprocessing
import os
import re
import shlex
import subprocess
import tempfile
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import apache_beam as beam

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["wellhead"])


@dataclass(frozen=True)
class Sample:
    """Times are seconds for each unit of work. `outputs` is equal for equal outputs."""

    cpu: float
    wall: float
    peak_bytes: int
    outputs: object
    # Their number, unless they went to /dev/null.
    count: int | None


# Makes one run. Only with `True` do its `outputs` have to show more than their number.
Side = Callable[[bool], Sample]


@dataclass(frozen=True)
class Workload:
    name: str
    unit: str
    ours: Side
    peer: Side
    must: float | None = None
    # Whether looking at each output would cost enough to spoil the timing.
    checked_apart: bool = True
    # What the chart calls the peer, if it has this workload.
    bar: str | None = None


@dataclass
class Meter:
    """Counts the outputs of this process, and starts the clocks once `warm` of them have come."""

    checks: bool = False
    warm: int = 0
    count: int = 0
    digest: int = 0
    began: tuple[float, float] = field(default=(0, 0))
    # Whether a step before a shuffle has started the clocks.
    is_running: bool = False

    def start(self) -> None:
        self.began = time.process_time(), time.perf_counter()

    def note(self, output: object) -> None:
        self.digest += zlib.crc32(repr(output).encode())
        self.count += 1
        if self.count == self.warm:
            self.start()

    def sample(self, units: int) -> Sample:
        cpu, wall = time.process_time() - self.began[0], time.perf_counter() - self.began[1]
        return Sample(cpu / units, wall / units, peak_bytes(), self.digest, self.count)


METER = Meter()


def peak_bytes(process: int | str = "self") -> int:
    status = Path(f"/proc/{process}/status").read_text()
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])


class StartClocks(beam.DoFn):
    """For the first stage of a pipeline with a shuffle."""

    def start_bundle(self) -> None:
        if not METER.is_running:
            METER.is_running = True
            METER.start()

    def process(self, element: Any) -> list[Any]:
        return [element]


class _Count(beam.DoFn):
    def start_bundle(self) -> None:
        self.count = 0
        if not METER.count and not METER.is_running:
            METER.start()

    def process(self, element: Any) -> None:
        self.count += 1

    def finish_bundle(self) -> None:
        METER.count += self.count


class _CountLists(_Count):
    def process(self, element: Any) -> None:
        self.count += len(element)


def _note(element: Any, key: Callable[[Any], object], lists: bool) -> None:
    for output in element if lists else [element]:
        METER.note(key(output))


def counted(outputs: Any, key: Callable[[Any], object] = repr, lists: bool = False) -> None:
    """Ends a pipeline. `key` gives the part of an output that both sides have."""
    if METER.checks:
        outputs | beam.FlatMap(_note, key, lists)
    else:
        outputs | beam.ParDo(_CountLists() if lists else _Count())


def _run_here(run: Callable[[], object], units: int, warm: int, checks: bool, pipe: Any) -> None:
    METER.checks, METER.warm = checks, warm
    METER.start()
    run()
    pipe.send(METER.sample(units))


@dataclass(frozen=True)
class InProcess:
    """Calls `run`, which has to be picklable and to feed the meter. It may restart the clocks."""

    run: Callable[[], object]
    units: int
    warm: int = 0

    def __call__(self, checks: bool) -> Sample:
        results, pipe = _processes.Pipe(duplex=False)
        child = _processes.Process(
            target=_run_here, args=(self.run, self.units, self.warm, checks, pipe)
        )
        child.start()
        pipe.close()
        try:
            return results.recv()
        finally:
            child.join()


@dataclass(frozen=True)
class Command:
    """Runs `line` in a new folder. The CPU time includes that of a `wc -l` after it."""

    line: tuple[str | Path, ...]
    units: int
    into_wc: bool = False

    def __call__(self, checks: bool) -> Sample:
        # A child of this large process would inherit its peak memory, so `time` goes in between.
        script = shlex.join(["/usr/bin/time", "-f", "%M", "-o", "peak", *map(str, self.line)])
        script += "" if checks else " | wc -l" if self.into_wc else " >/dev/null"
        digest, lines = hashlib.sha256(), 0
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            with subprocess.Popen(
                ["bash", "-o", "pipefail", "-c", script], cwd=folder, stdout=subprocess.PIPE
            ) as shell:
                while block := shell.stdout.read(1 << 20):
                    digest.update(block)
                    lines += block.count(b"\n") if checks else int(block)
                _, status, usage = os.wait4(shell.pid, 0)
            if status != 0:
                raise RuntimeError(f"{script} failed")
            wall, peak = time.perf_counter() - began, 1024 * int(Path(folder, "peak").read_text())
        cpu = usage.ru_utime + usage.ru_stime
        count = lines if checks or self.into_wc else None
        return Sample(cpu / self.units, wall / self.units, peak, digest.hexdigest(), count)


def on_fn_api(build: Callable[..., object], *arguments: object) -> None:
    """The clocks start when the pipeline's last step does, so its submission is not counted."""
    with beam.Pipeline(runner="FnApiRunner", argv=[]) as pipeline:
        build(pipeline, *arguments)
