"""Records a second from one split on Flink, with the options of docs/runners.md."""

import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
sys.path[:0] = [str(ROOT / "scripts"), str(ROOT / "tests")]

import apache_beam as beam  # noqa: E402
from apache_beam.io import unbounded_source as beams  # noqa: E402

import engines  # noqa: E402
import wellhead  # noqa: E402
from support.clusters import Flink  # noqa: E402
from support.counting import Numbers  # noqa: E402
from support.journal import Journal  # noqa: E402

WARM_UP_SECONDS = 5
SECONDS = 20


class Count(beam.DoFn):
    def __init__(self, journal: Journal) -> None:
        self.journal = journal

    def start_bundle(self) -> None:
        self.count = 0

    def process(self, element: int) -> None:
        self.count += 1

    def finish_bundle(self) -> None:
        self.journal.write("count", self.count)


def rate(flink: Flink, read: beam.PTransform, journal: Journal, shuffle: bool) -> float:
    def build(pipeline: beam.Pipeline) -> None:
        records = pipeline | read
        if shuffle:
            records |= beam.Reshuffle()
        records | beam.ParDo(Count(journal))

    with flink.job(build, finish_bundle_before_checkpointing=True) as job:
        job.wait_for(lambda: journal.values("count"), "records")
        time.sleep(WARM_UP_SECONDS + SECONDS)
    entries = journal.entries("count")
    warm = [entry for entry in entries if entry[1] > entries[0][1] + WARM_UP_SECONDS]
    return sum(count for _, _, count in warm[1:]) / (warm[-1][1] - warm[0][1])


def main() -> None:
    reads = {"Wellhead": wellhead.ReadFromUnboundedSource, "Beam": beams.ReadFromUnboundedSource}
    with (
        tempfile.TemporaryDirectory() as scratch,
        Flink.started(engines.flink(), Path(scratch)) as flink,
    ):
        for shuffle in (False, True):
            for name, read in reads.items():
                journal = Journal(f"{scratch}/{name}-{shuffle}")
                per_second = rate(flink, read(Numbers()), journal, shuffle)
                shape = "through a Reshuffle" if shuffle else "fused"
                print(f"{name}, {shape}: {per_second:,.0f} records a second", flush=True)


if __name__ == "__main__":
    main()
