"""Typed rows of files that are in the page cache."""

import csv
import datetime
import gzip
import json
import random
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import apache_beam as beam
import fastavro
import pyarrow.csv
import pyarrow.parquet
from apache_beam.io import fileio
from apache_beam.utils.timestamp import Timestamp

import wellhead
from measure import InProcess, Workload, counted, on_fn_api

_FILES = 10


class Order(NamedTuple):
    id: int
    user: str
    amount: float
    paid: bool
    at: Timestamp


def _records(count: int) -> Iterator[dict[str, object]]:
    rng, start = random.Random(1), datetime.datetime(2026, 1, 31, tzinfo=datetime.UTC)
    for n in range(count):
        at = (start + datetime.timedelta(milliseconds=7 * n)).isoformat(timespec="milliseconds")
        user, amount = f"user-{rng.randrange(100)}", rng.randrange(100_000) / 100
        yield {"id": n, "user": user, "amount": amount, "paid": n % 3 > 0, "at": at}


def _csv_lines(count: int) -> str:
    return "".join(",".join(map(str, record.values())) + "\n" for record in _records(count))


_HEADER = ",".join(Order._fields) + "\n"


def _time(text: str) -> Timestamp:
    """`Timestamp.from_rfc3339` would take several times as long."""
    return Timestamp(datetime.datetime.fromisoformat(text).timestamp())


def _from_csv(line: str) -> Order:
    number, user, amount, paid, at = next(csv.reader([line]))
    return Order(int(number), user, float(amount), paid == "True", _time(at))


def _from_json(line: str) -> Order:
    row = json.loads(line)
    return Order(row["id"], row["user"], row["amount"], row["paid"], _time(row["at"]))


def _ours(pipeline: beam.Pipeline, pattern: str, batches: bool) -> None:
    rows = pipeline | wellhead.ReadFiles(pattern, schema=Order, follow=False, batches=batches)
    counted(rows, lists=batches)


def _beams(pipeline: beam.Pipeline, pattern: str, parse: Callable[[str], Order]) -> None:
    now = Timestamp.now()
    counted(
        pipeline
        | fileio.MatchContinuously(pattern, 1, start_timestamp=now, stop_timestamp=now + 1)
        | beam.Map(lambda file: file.path)
        | beam.io.ReadAllFromText(skip_header_lines=int(parse is _from_csv))
        | beam.Map(parse)
    )


def workloads(scale: int, folder: Path) -> Iterator[Workload]:
    each = 100_000 * scale
    lines = "".join(json.dumps(record) + "\n" for record in _records(each))
    for name, suffix, text, parse in [
        ("CSV", "csv", _HEADER + _csv_lines(each), _from_csv),
        ("JSON lines", "jsonl", lines, _from_json),
    ]:
        for n in range(_FILES):
            (folder / f"{n}.{suffix}").write_text(text)
        pattern, rows = f"{folder}/*.{suffix}", each * _FILES
        peer = InProcess(partial(on_fn_api, _beams, pattern, parse), rows)
        for batches in (False, True):
            ours = InProcess(partial(on_fn_api, _ours, pattern, batches), rows)
            yield Workload(f"ReadFiles: {name}{', in batches' * batches}", "row", ours, peer, 3)


def _with_state(pipeline: beam.Pipeline, folder: Path) -> None:
    state = wellhead.State(folder.with_suffix(".db"), "rows")
    counted(pipeline | wellhead.ReadFiles(folder, schema=Order, follow=False, state=state))


def _write_large(path: Path, block: bytes) -> None:
    """CSV of 5 GB, or the same rows in gzip. The other formats get a tenth of the rows."""
    blocks = 5 * 10**9 // len(block) + 1
    table = pyarrow.csv.read_csv(pyarrow.BufferReader(_HEADER.encode() + block))
    with open(path, "wb") as file:
        if path.suffix == ".parquet":
            with pyarrow.parquet.ParquetWriter(file, table.schema) as writer:
                for _ in range(blocks // 100):
                    writer.write_table(pyarrow.concat_tables([table] * 10))
        elif path.suffix == ".avro":
            kinds = ["long", "string", "double", "boolean", "string"]
            fields = [{"name": n, "type": k} for n, k in zip(Order._fields, kinds, strict=True)]
            records = list(_records(len(table))) * (blocks // 10)
            fastavro.writer(file, {"type": "record", "name": "Order", "fields": fields}, records)
        else:
            pack: Callable[[bytes], bytes] = gzip.compress if path.suffix == ".gz" else bytes
            file.writelines([pack(_HEADER.encode()), *[pack(block)] * blocks])


def memory(scratch: Path) -> None:
    block, small = _csv_lines(100_000).encode(), _HEADER + _csv_lines(10)
    for name in ("nothing", "100000 files", "a.csv", "a.csv.gz", "a.parquet", "a.avro"):
        (folder := scratch / name.replace(".", "-")).mkdir()
        if name == "100000 files":
            for n in range(100_000):
                (folder / f"orders-{n:06}.csv").write_text(small)
        elif name != "nothing":
            _write_large(folder / name, block)
        size = sum(path.stat().st_size for path in folder.iterdir())
        sample = InProcess(partial(on_fn_api, _with_state, folder), 1)(False)
        used = f"{sample.cpu:.1f} s of CPU, {sample.peak_bytes / 1e6:.0f} MB"
        print(f"{name}, {size / 1e6:,.0f} MB, {sample.count:,} rows: {used}", flush=True)
        shutil.rmtree(folder)
