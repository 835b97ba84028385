"""Runs each workload on Wellhead and its peer, checks that they agree, and prints the medians.

It fails if a ratio is under what it must reach.
"""

import argparse
import functools
import statistics
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import chart
import file_rows
import kafka_reads
import kafka_writes
import matches
import reads
import record_ids
import sums
import tails
import watches
import whole_pipelines
from measure import Sample, Side, Workload

GROUPS = {
    "sums": sums,
    "read": reads,
    "ids": record_ids,
    "watch": watches,
    "match": matches,
    "rows": file_rows,
    "kafka": kafka_reads,
    "kafka-write": kafka_writes,
    "tail": tails,
    "pipeline": whole_pipelines,
}


def median(side: Side, samples: list[Sample], checked_apart: bool) -> Sample:
    """Its `outputs` are those of a run that looked at each."""
    checked = _checked(side) if checked_apart else samples[0]
    for sample in samples:
        if sample.outputs != samples[0].outputs or sample.count not in (None, checked.count):
            sys.exit(f"The runs of {side} differ in their outputs")
    return Sample(
        statistics.median(sample.cpu for sample in samples),
        statistics.median(sample.wall for sample in samples),
        max(sample.peak_bytes for sample in samples),
        checked.outputs,
        checked.count,
    )


@functools.cache
def _checked(side: Side) -> Sample:
    return side(True)


def shown(seconds: float) -> str:
    unit, factor = next(
        pair for pair in [("s", 1), ("ms", 1e3), ("µs", 1e6), ("ns", 1e9)] if seconds * pair[1] >= 1
    )
    return f"{seconds * factor:.3g} {unit}"


def cells(sample: Sample) -> str:
    return f"{shown(sample.cpu)} | {sample.peak_bytes / 1e6:,.0f} MB"


@dataclass
class Findings:
    missed: list[str] = field(default_factory=list)
    # The seconds for each bar of the chart.
    bars: dict[str, float] = field(default_factory=dict)


def compared(workload: Workload, runs: int, findings: Findings) -> str:
    # In turns, so that a machine whose speed drifts is fair to both.
    sides, apart = (workload.ours, workload.peer), workload.checked_apart
    pairs = [[side(not apart) for side in sides] for _ in range(runs)]
    ours, peer = (median(side, [pair[n] for pair in pairs], apart) for n, side in enumerate(sides))
    if (ours.count, ours.outputs) != (peer.count, peer.outputs) or not ours.count:
        sys.exit(f"{workload.name}: the outputs differ: {ours} and {peer}")
    ratio = peer.cpu / ours.cpu
    verdict = str(workload.must or "")
    if ratio < (workload.must or 0):
        verdict += " MISSED"
        findings.missed.append(f"{workload.name}: {ratio:.3g}, and must reach {workload.must}")
    if workload.bar:
        # Wellhead is timed once beside each peer, and the chart has the slowest of these.
        slowest = max(ours.cpu, findings.bars.get("Wellhead", 0))
        findings.bars |= {"Wellhead": slowest, workload.bar: peer.cpu}
    each = [theirs.cpu / own.cpu for own, theirs in pairs]
    ratios = f"{ratio:.3g} | {min(each):.3g} to {max(each):.3g}"
    return f"{cells(ours)} | {cells(peer)} | {ratios} | {peer.wall / ours.wall:.3g} | {verdict}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)}")
    parser.add_argument("--runs", type=int, default=3, help="how many are timed")
    parser.add_argument("--scale", type=int, default=1, help="multiplies each workload's size")
    parser.add_argument("--alone", action="store_true", help="one run, with no peer and no check")
    parser.add_argument("--only", default="", help="text that a workload's name has to hold")
    arguments, findings = parser.parse_args(), Findings()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"there is no group {unknown.pop()}")
    peers = (
        ""
        if arguments.alone
        else " Peer's CPU | Peak | Ratio | Range | By the clock | Must reach |"
    )
    print(f"| Workload | Each | CPU | Peak |{peers}")
    for group in arguments.groups or GROUPS:
        with tempfile.TemporaryDirectory() as folder:
            for workload in GROUPS[group].workloads(arguments.scale, Path(folder)):
                if arguments.only not in workload.name:
                    continue
                if arguments.alone:
                    figures = cells(workload.ours(not workload.checked_apart))
                else:
                    figures = compared(workload, arguments.runs, findings)
                print(f"| {workload.name} | {workload.unit} | {figures} |", flush=True)
    if findings.bars and arguments.scale == 1 and not arguments.only:
        chart.draw(findings.bars)
    if findings.missed:
        sys.exit("\n".join(["These ratios are too low:", *findings.missed]))


if __name__ == "__main__":
    main()
