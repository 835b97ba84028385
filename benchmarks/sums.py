"""Whole jobs that sum a field by key in windows. Each peer is written for speed."""

import collections
import csv
import datetime
import json
import random
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.io import fileio
from apache_beam.transforms.window import FixedWindows, TimestampedValue
from apache_beam.utils.timestamp import Timestamp

import engines
import wellhead
from file_rows import Order
from measure import METER, InProcess, StartClocks, Workload, counted, on_fn_api
from support.clusters import Prism
from support.kafka import Broker

_FILES, _ROWS_IN_A_FILE = 10, 100_000
_START = datetime.datetime(2026, 1, 31, tzinfo=datetime.UTC)
# A user, the second at which a window starts, and the sum.
Result = tuple[str, int, float]


def _records(numbers: range, keys: int) -> Iterator[dict[str, Any]]:
    """A thousand for each second."""
    rng = random.Random(numbers.start)
    for n in numbers:
        at = (_START + datetime.timedelta(milliseconds=n)).isoformat(timespec="milliseconds")
        user, amount = f"user-{rng.randrange(keys)}", rng.randrange(100_000) / 100
        yield {"id": n, "user": user, "amount": amount, "paid": n % 3 > 0, "at": at}


def write_files(folder: Path, suffix: str, files: int, keys: int) -> None:
    folder.mkdir()
    for n in range(files):
        records = _records(range(n * _ROWS_IN_A_FILE, (n + 1) * _ROWS_IN_A_FILE), keys)
        with open(folder / f"{n:04}.{suffix}", "w") as file:
            if suffix == "csv":
                csv.writer(file).writerows([Order._fields, *(it.values() for it in records)])
            else:
                file.writelines(json.dumps(record) + "\n" for record in records)


def _rounded(result: Result) -> Result:
    """Floats that are added in another order differ in their last digits."""
    return result[0], result[1], round(result[2], 2)


def _note_all(results: Iterable[Result]) -> None:
    for result in results:
        if METER.checks:
            METER.note(_rounded(result))
        else:
            METER.count += 1


def _with_window(pair: Any, window: Any = beam.DoFn.WindowParam) -> Result:
    user, total = pair
    return user, window.start.micros // 10**6, total


def _count(sums: Any) -> None:
    counted(sums | beam.Map(_with_window) if METER.checks else sums, _rounded)


def _our_sums(pipeline: beam.Pipeline, read: Any, seconds: int = 60) -> Any:
    total = wellhead.Aggregate("user", FixedWindows(seconds), total=("amount", "sum"))
    return pipeline | read | beam.ParDo(StartClocks()) | total


def _read_files(folder: Path, **more: Any) -> wellhead.ReadFiles:
    return wellhead.ReadFiles(
        folder, schema=Order, event_time="at", batches="arrow", follow=False, **more
    )


def ours(pipeline: beam.Pipeline, folder: Path, seconds: int) -> None:
    _count(_our_sums(pipeline, _read_files(folder), seconds))


def _lines_of(path: str) -> Iterator[Any]:
    time = datetime.datetime.fromisoformat
    with open(path) as file:
        if path.endswith(".csv"):
            next(file)
            for _, user, amount, _, at in csv.reader(file):
                yield TimestampedValue((user, float(amount)), time(at).timestamp())
        else:
            for row in map(json.loads, file):
                yield TimestampedValue((row["user"], row["amount"]), time(row["at"]).timestamp())


def _beams_sums(paths: Any, seconds: int = 60) -> Any:
    pairs = paths | beam.ParDo(StartClocks()) | beam.FlatMap(_lines_of)
    return pairs | beam.WindowInto(FixedWindows(seconds)) | beam.CombinePerKey(sum)


def _beams(pipeline: beam.Pipeline, folder: Path, seconds: int) -> None:
    paths = sorted(map(str, folder.iterdir()))
    _count(_beams_sums(pipeline | beam.Create(paths, reshuffle=False), seconds))


def _duckdb(folder: Path) -> None:
    import duckdb

    read = "read_csv" if any(folder.glob("*.csv")) else "read_json"
    types = ("BIGINT", "VARCHAR", "DOUBLE", "BOOLEAN", "TIMESTAMP")
    columns = dict(zip(Order._fields, types, strict=True))
    with duckdb.connect(config={"threads": 1}) as database:
        METER.start()
        query = f"""
            SELECT user, epoch_ms("at") // 60000 * 60, sum(amount)
            FROM {read}(?, columns = {columns}) GROUP BY ALL"""
        _note_all(database.execute(query, [f"{folder}/*"]).fetchall())


def _bytewax(make_source: Callable[[], Any], parse: Callable[[list[Any]], Iterable[Any]]) -> None:
    """It sums each batch in Python first. Its own windows would take several times as long."""
    from bytewax import dataflow, operators, testing

    def sum_batch(items: list[Any]) -> Iterable[tuple[str, float]]:
        sums: dict[tuple[str, float], float] = collections.defaultdict(float)
        for user, seconds, amount in parse(items):
            sums[user, seconds // 60] += amount
        return [(f"{user} {int(minute) * 60}", total) for (user, minute), total in sums.items()]

    def note(results: list[tuple[str, float]]) -> list[None]:
        _note_all((key.split()[0], int(key.split()[1]), total) for key, total in results)
        return []

    flow = dataflow.Dataflow("sums")
    sums = operators.flat_map_batch("sum", operators.input("read", flow, make_source()), sum_batch)
    totals = operators.reduce_final("total", sums, float.__add__)
    operators.output("end", operators.flat_map_batch("note", totals, note), testing.TestingSink([]))
    METER.start()
    testing.run_main(flow)


def _bytewax_files(folder: Path) -> Any:
    from bytewax.connectors.files import DirSource

    return DirSource(folder, batch_size=4000)


def _parse_json(lines: list[str]) -> Iterable[Any]:
    time, rows = datetime.datetime.fromisoformat, json.loads(f"[{','.join(lines)}]")
    return [(row["user"], time(row["at"]).timestamp(), row["amount"]) for row in rows]


def _parse_csv(lines: list[str]) -> Iterable[Any]:
    time, rows = datetime.datetime.fromisoformat, csv.reader(lines)
    return [(row[1], time(row[4]).timestamp(), float(row[2])) for row in rows if row[0] != "id"]


def _bytewax_topic(address: str, topic: str) -> Any:
    from bytewax.connectors.kafka import KafkaSource

    quick = {"fetch.queue.backoff.ms": "5"}
    return KafkaSource([address], [topic], tail=False, add_config=quick, batch_size=4000)


def _parse_records(records: list[Any]) -> Iterable[Any]:
    rows = json.loads(b"[%b]" % b",".join([record.value for record in records]))
    both = zip(rows, records, strict=True)
    return [(row["user"], record.timestamp[1] / 1000, row["amount"]) for row, record in both]


def _ours_from_kafka(pipeline: beam.Pipeline, config: dict[str, str], topic: str) -> None:
    read = wellhead.ReadFromKafka(
        config,
        [topic],
        timestamp_policy="CreateTime",
        start="earliest",
        follow=False,
        format="jsonl",
        schema=Order,
        batches="arrow",
    )
    _count(_our_sums(pipeline, read))


def _from_kafka(count: int, folder: Path) -> Iterator[Workload]:
    with Broker.started(engines.kafka(), folder) as broker:
        topic, start = broker.topic(**{"retention.ms": "-1"}), int(_START.timestamp()) * 1000
        for first in range(0, count, 50_000):
            records = _records(range(first, first + 50_000), 100)
            topic.write({"value": json.dumps(it), "timestamp": start + it["id"]} for it in records)
        own = InProcess(partial(on_fn_api, _ours_from_kafka, broker.config, topic.name), count)
        source = partial(_bytewax_topic, broker.address, topic.name)
        peer = InProcess(partial(_bytewax, source, _parse_records), count)
        yield Workload("Sums from Kafka, beside Bytewax", "row", own, peer, 1)


def _as_dict(pair: Any, window: Any = beam.DoFn.WindowParam) -> dict[str, object]:
    return dict(zip(("user", "start", "total"), _with_window(pair, window), strict=True))


def _ours_into_files(pipeline: beam.Pipeline, folder: Path, scratch: Path) -> None:
    state = wellhead.State(scratch / "state.db", "sums")
    sums = _our_sums(pipeline, _read_files(folder, state=state))
    sums | beam.Map(_as_dict) | wellhead.WriteFiles(scratch / "out", state=state)


def _beams_into_files(pipeline: beam.Pipeline, folder: Path, scratch: Path) -> None:
    now = Timestamp.now()
    found = fileio.MatchContinuously(f"{folder}/*", 1, start_timestamp=now, stop_timestamp=now + 1)
    # A file's event time is that of the listing, and Prism would drop its rows as late.
    paths = pipeline | found | beam.Map(lambda file: TimestampedValue(file.path, 0))
    lines = _beams_sums(paths) | beam.Map(_as_dict) | beam.Map(json.dumps)
    lines | fileio.WriteToFiles(str(scratch / "out"))


def _on_prism(prism: Prism, build: Callable[..., None], folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        prism.run(lambda pipeline: build(pipeline, folder, Path(scratch)))
        files = [path for path in Path(scratch, "out").iterdir() if path.is_file()]
        lines = (line for path in files for line in path.read_text().splitlines())
        _note_all(tuple(json.loads(line).values()) for line in lines)


def workloads(scale: int, folder: Path) -> Iterator[Workload]:
    files = _FILES * scale
    count = files * _ROWS_IN_A_FILE

    def side(*run: Any) -> InProcess:
        return InProcess(partial(*run), count)

    # In a minute, most of 100,000 keys would have one row, and Beam would need minutes for a run.
    for keys, seconds, must in [(100, 60, 15), (100_000, 600, 3)]:
        for format, suffix, parse in [
            ("JSON lines", "jsonl", _parse_json),
            ("CSV", "csv", _parse_csv),
        ]:
            write_files(inbox := folder / f"{keys}-{suffix}", suffix, files, keys)
            name, own = (
                f"Sums of {format}, {keys:,} keys, beside",
                side(on_fn_api, ours, inbox, seconds),
            )
            peers = {"Beam": (side(on_fn_api, _beams, inbox, seconds), must)}
            if keys == 100:
                peers["Bytewax"] = side(_bytewax, partial(_bytewax_files, inbox), parse), 1
                peers["DuckDB"] = side(_duckdb, inbox), None
            for peer_name, (peer, least) in peers.items():
                bar = peer_name if (keys, suffix) == (100, "jsonl") else None
                yield Workload(f"{name} {peer_name}", "row", own, peer, least, bar=bar)
    yield from _from_kafka(count, folder)
    with Prism.started(engines.prism(), folder) as prism:
        own, peer = (
            side(_on_prism, prism, build, folder / "100-jsonl")
            for build in (_ours_into_files, _beams_into_files)
        )
        name = "Sums with state and WriteFiles on Prism, beside Beam"
        yield Workload(name, "row", own, peer, 10, checked_apart=False)
