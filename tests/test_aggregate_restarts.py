"""The partial results of open windows outlast a job, and a release."""

import datetime
import json
import uuid
from decimal import Decimal
from pathlib import Path

import apache_beam as beam
import pyarrow as pa
import pytest
from apache_beam.transforms.window import FixedWindows

from support.rows import Event, arrive, events
from wellhead import Aggregate, ReadFiles, _native

FIXTURE = Path(__file__).parent / "fixtures" / "aggregate-v1.json"
MOMENT = datetime.datetime(1969, 12, 31, 23, 59, 59, 999_999, datetime.UTC)
KEY = {
    "null": None,
    "bool": True,
    "int": -3,
    "float": 0.5,
    "decimal": Decimal("1.25"),
    "text": "é",
    "bytes": b"\xff",
    "uuid": uuid.UUID(int=5),
    "date": MOMENT.date(),
    "time": MOMENT.time(),
    "timestamp": MOMENT,
    "duration": datetime.timedelta(-1),
}
FUNCTIONS = ("sum", "count", "min", "max", "mean")


def aggregation(functions=FUNCTIONS):
    step = Aggregate(list(KEY), rows=("*", "count"), **{name: ("x", name) for name in functions})
    shards = step._shards(beam.Pipeline("FlinkRunner", argv=[]))
    return _native.Aggregation(step._settings | {"shards": shards})


def partial_of(numbers):
    reducer = _native.Reducer(aggregation())
    columns = {name: [value] * len(numbers) for name, value in KEY.items()}
    reducer.push(pa.record_batch(columns | {"x": numbers}))
    ((_, shard, partial),) = reducer.take()
    return shard, partial


def stored():
    return map(bytes.fromhex, json.loads(FIXTURE.read_text()).values())


def test_a_stored_partial_result_meets_the_new_ones_of_its_key():
    (shard, partial), (new_shard, new) = stored(), partial_of([6])
    assert new_shard == shard
    (row,) = _native.Merged(aggregation(), [partial, new]).take_rows(beam.Row)
    assert row == beam.Row(**KEY, rows=4, sum=9, count=3, min=1, max=6, mean=3.0)


def test_that_of_another_aggregation_or_a_damaged_one_is_refused():
    _, partial = stored()
    with pytest.raises(ValueError, match="an Aggregate with other keys"):
        _native.Merged(aggregation(FUNCTIONS[::-1]), [partial])
    with pytest.raises(ValueError, match="damaged"):
        _native.Merged(aggregation(), [partial[:20] + b"?" + partial[21:]])


def test_flink_keeps_an_open_window_in_a_savepoint(flink, folder, journal, tmp_path):
    def build(p):
        read = ReadFiles(folder, schema=Event, event_time="at", interval=0.1, batches="arrow")
        counts = p | read | Aggregate("n", FixedWindows(100), rows=("*", "count"))
        counts | beam.Map(list) | journal.sink()

    arrive(folder / "0.csv", events(0, *range(100, 140)))
    with flink.job(build) as job:
        job.wait_for(lambda: journal.values("out"), "the first window")
        savepoint = job.stop_with_savepoint(tmp_path / "savepoints")
    arrive(folder / "1.csv", events(*range(139, 150), 200))
    with flink.job(build, savepoint_path=savepoint) as job:
        job.wait_for(lambda: len(journal.values("out")) > 50, "the second window")

        def merged_by_each_subtask():
            (key,) = [it["id"] for it in job.rest()["vertices"] if "Aggregate/Group" in it["name"]]
            subtasks = job.rest(f"/vertices/{key}")["subtasks"]
            return [bool(one["metrics"]["read-records"]) for one in subtasks] == [True, True]

        job.wait_for(merged_by_each_subtask, "both subtasks to count their partial results")
    wanted = [[n, 1 + (n == 139)] for n in (0, *range(100, 150))]
    assert sorted(journal.values("out")) == wanted
