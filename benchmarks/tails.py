"""Lines of a log file, which is in the page cache."""

import operator
import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import apache_beam as beam

import wellhead
from measure import METER, Command, InProcess, Workload, counted, on_fn_api
from support.command import COMMAND

_BLOCK = 10_000


def write_log(path: Path, size: int) -> int:
    """Gives the number of lines, which have about 100 bytes."""
    rng = random.Random(1)
    block = "".join(
        f"2026-01-31T12:00:{n % 60:02}.{n % 1000:03}Z INFO request {rng.getrandbits(64):016x} "
        f"GET /api/{'v' * rng.randrange(50)} 200 {rng.randrange(900)}ms\n"
        for n in range(_BLOCK)
    ).encode()
    blocks = size // len(block)
    with open(path, "wb") as log:
        log.writelines([block] * blocks)
    return blocks * _BLOCK


def _build(pipeline: beam.Pipeline, path: Path) -> None:
    lines = pipeline | wellhead.TailFiles(path, follow=False, batches=True)
    counted(lines, operator.attrgetter("text"), lists=True)


def _in_arrow(pipeline: beam.Pipeline, path: Path) -> None:
    batches = pipeline | wellhead.TailFiles(path, follow=False, batches="arrow")
    if METER.checks:
        batches |= beam.Map(lambda batch: batch["text"].to_pylist())
    counted(batches, str, lists=True)


def _with_bytewax(path: Path) -> None:
    from bytewax import dataflow, operators, testing
    from bytewax.connectors.files import FileSource

    def count(lines: list[str]) -> list[str]:
        if METER.checks:
            for line in lines:
                METER.note(line)
        else:
            METER.count += len(lines)
        return []

    flow = dataflow.Dataflow("lines")
    nothing = operators.flat_map_batch(
        "count", operators.input("read", flow, FileSource(path)), count
    )
    operators.output("end", nothing, testing.TestingSink([]))
    METER.start()
    testing.run_main(flow)


def workloads(scale: int, folder: Path) -> Iterator[Workload]:
    path = folder / "app.log"
    lines = write_log(path, 10**9 * scale)
    ours = Command((COMMAND, "tail", path, "--once", "--state", "state.db"), lines, into_wc=True)
    peer = Command(("tail", "-n", "+1", path), lines, into_wc=True)
    yield Workload(f"wellhead tail, {scale} GB", "line", ours, peer, 1)
    lines = write_log(path, 500_000_000 * scale)
    bytewax = InProcess(partial(_with_bytewax, path), lines)
    # A list has a tuple, an offset and a string for each line, where Bytewax makes only a string.
    for name, build, must in [("lists", _build, None), ("Arrow batches", _in_arrow, 1)]:
        in_beam = InProcess(partial(on_fn_api, build, path), lines)
        yield Workload(f"TailFiles, in {name}", "line", in_beam, bytewax, must)
