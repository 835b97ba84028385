"""ReadFiles on Prism and Flink: windows, classes, both subtasks, and checkpoints."""

import collections
import datetime
import time
from decimal import Decimal
from typing import NamedTuple

import apache_beam as beam
import pytest
from apache_beam.transforms.window import FixedWindows
from apache_beam.utils.timestamp import Timestamp

from support.rows import Event, Item, arrive, events, numbered
from wellhead import ReadFiles

RESTARTS = {"number_of_execution_retries": 20, "execution_retry_delay": 200}


class Portable(NamedTuple):
    at: Timestamp
    day: datetime.date
    note: str | None
    items: list[Item]


class WithDatetime(NamedTuple):
    at: datetime.datetime


@pytest.mark.parametrize("run", ["prism", "flink"], indirect=True)
def test_rows_and_bad_records_cross_a_shuffle(run, folder, journal):
    (folder / "a.jsonl").write_text(
        '{"at": 1700000000, "day": "2026-01-02", "items": [{"sku": "a", "price": 0.10}]}\n{\n'
    )
    wanted = {
        Portable: (
            Timestamp(1700000000),
            datetime.date(2026, 1, 2),
            None,
            [("a", Decimal("0.10"))],
        ),
        WithDatetime: (datetime.datetime.fromtimestamp(1700000000, datetime.UTC),),
    }

    def build(p):
        for schema, row in wanted.items():
            name, read = schema.__name__, ReadFiles(folder, schema=schema, follow=False, splits=2)
            good, bad = p | name >> read.with_exception_handling()
            same = beam.Map(lambda got, row=row: [type(got).__name__, got == row])
            good | f"{name} 1" >> beam.Reshuffle() | f"{name} 2" >> same | journal.sink(name)
            line = beam.Map(lambda record: record.line)
            (
                bad
                | f"{name} 3" >> beam.Reshuffle()
                | f"{name} 4" >> line
                | journal.sink(f"bad {name}")
            )

    run(build)
    for name in ("Portable", "WithDatetime"):
        assert journal.values(name) == [[name, True]]
        assert journal.values(f"bad {name}") == [2]


@pytest.mark.parametrize(("runner", "splits"), [("prism", 1), ("prism", 5), ("flink", None)])
def test_files_that_were_found_together_never_make_each_other_late(
    runner, splits, folder, journal, request
):
    # The first to be read has the latest rows.
    for second in reversed(range(8)):
        (folder / f"{second}.csv").write_text(events(*[10 * second] * 3))

    def build(p):
        read = ReadFiles(
            folder,
            schema=Event,
            event_time="at",
            interval=0.1,
            splits=splits,
            max_records_per_bundle=2,
        )
        (
            p
            | read
            | beam.WindowInto(FixedWindows(10))
            | beam.Map(lambda event: (event.n, 1))
            | beam.CombinePerKey(sum)
            | journal.sink()
        )

    with request.getfixturevalue(runner).job(build) as job:
        arrive(folder / "last.csv", events(1000))
        job.wait_for(lambda: len(journal.values("out")) == 8, "all windows")
    assert sorted(journal.values("out")) == [[10 * second, 3] for second in range(8)]


def test_an_idle_folder_closes_its_windows(prism, folder, journal):
    (folder / "a.csv").write_text(events(1, 2))

    def build(p):
        read = ReadFiles(folder, event_time="at", interval=0.1, idle_timeout=0.3)
        windowed = p | read | beam.WindowInto(FixedWindows(60))
        windowed | beam.combiners.Count.Globally().without_defaults() | journal.sink()

    with prism.job(build) as job:
        assert job.wait_for(lambda: journal.values("out"), "the window") == [2]


def test_both_of_flinks_subtasks_read(flink, folder, journal):
    for n in range(60):
        (folder / f"{n}.csv").write_text(numbered([n]))

    def splits_by_subtask():
        (key,) = [vertex["id"] for vertex in job.rest()["vertices"] if "Note out" in vertex["name"]]
        counts = [
            one["metrics"]["read-records"] for one in job.rest(f"/vertices/{key}")["subtasks"]
        ]
        return counts if sum(counts) == 16 else None

    def build(p):
        p | ReadFiles(folder) | beam.Map(lambda row: int(row["n"])) | journal.sink()

    with flink.job(build) as job:
        job.wait_for(lambda: len(journal.values("out")) >= 60, "all rows")
        assert all(job.wait_for(splits_by_subtask, "Flink's metrics"))
    assert sorted(journal.values("out")) == list(range(60))


def test_flink_resumes_inside_a_file_and_deletes_it_after_a_checkpoint(flink, folder, journal):
    (folder / "a.csv").write_text(numbered(range(3000)))

    def slowly(row):
        time.sleep(0.003)
        return int(row["n"])

    def build(p):
        p | ReadFiles(folder, after_read="delete", splits=1) | beam.Map(slowly) | journal.sink()

    with flink.job(build, **RESTARTS) as job:
        checkpointed = len(job.wait_for(lambda: journal.values("out"), "a row"))
        job.wait_for_checkpoint()
        job.pool.kill_workers()
        assert (folder / "a.csv").exists()
        job.wait_for(lambda: not (folder / "a.csv").exists(), "the file to be deleted")
    counts = collections.Counter(journal.values("out"))
    assert counts.keys() == set(range(3000))
    assert {counts[n] for n in range(checkpointed)} == {1}
