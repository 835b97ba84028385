"""`batches="arrow"` gives the rows and the event times of a read without it."""

import datetime
import json
import time
from decimal import Decimal
from typing import NamedTuple

import apache_beam as beam
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from apache_beam.transforms.window import FixedWindows
from apache_beam.utils.timestamp import Timestamp

from support.pipelines import elements, metrics, pipeline, timed
from support.rows import Event, Item, arrive, events, good_and_bad, once
from support.written import files_in, rows_in
from wellhead import (
    Aggregate,
    KafkaRecord,
    ReadFiles,
    ReadFromKafka,
    TailFiles,
    Unbatch,
    WriteFiles,
)

TIME = "__event_time"
START = 1_700_000_000


class Sale(NamedTuple):
    n: int
    at: Timestamp
    day: datetime.date
    price: Decimal
    items: list[Item]
    note: str | None
    shop: str = "main"
    opened: Timestamp = Timestamp(5)
    tags: list[str] = ["new"]  # noqa: RUF012


def sales(count):
    for n in range(count):
        own = {"shop": "other", "opened": START, "tags": []} if n % 2 else {}
        items = [{"sku": "a", "price": "0.5"}] * (n % 3)
        at = START + n % 7 + 0.000_001
        yield json.dumps(
            {"n": n, "at": f"{at:.6f}", "day": "1969-12-31", "price": 0.1, "items": items} | own
        )


def in_arrow(make, **arguments):
    return lambda p: p | make(batches="arrow", **arguments)


def check_as_rows(make, schema=None):
    """The rows of the batches are those that `make` reads one by one."""
    plain = timed(lambda p: p | make())
    assert timed(lambda p: in_arrow(make)(p) | Unbatch(schema)) == plain != []
    for batch, micros in timed(in_arrow(make)):
        assert type(batch) is pa.RecordBatch
        batch.validate(full=True)
        assert batch.schema[-1] == pa.field(TIME, pa.timestamp("us", "UTC"), False)
        assert micros == pc.min(batch[TIME]).value


def test_files(inbox):
    (inbox / "a.jsonl").write_text("\n".join(sales(10_000)))
    (inbox / "b.jsonl").write_text("\n".join(sales(3)))
    check_as_rows(lambda **more: once(schema=Sale, event_time="at", **more), Sale)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_files_with_no_schema(name, inbox):
    if name == "a.csv":
        (inbox / name).write_text(events(3, 1, 2))
    else:
        nested = [{"a": [n, None]} for n in range(5000)]
        pq.write_table(pa.table({"at": range(START, START + 5000), "x": nested}), inbox / name)
    check_as_rows(lambda **more: once(event_time="at", **more))


def columns(build):
    """Those of all batches together, but for the event times."""
    return pa.Table.from_batches(elements(build)).drop_columns(TIME).to_pydict()


def test_text_and_paths(inbox):
    (inbox / "a.txt").write_text("x\n\né\n")
    assert columns(in_arrow(once, with_path=True)) == {
        "path": ["in/a.txt"] * 3,
        "text": ["x", "", "é"],
    }


def test_limits_and_metrics_count_rows(inbox):
    (inbox / "a.csv").write_text(events(*range(100)))
    with pipeline() as p:
        p | once(batches="arrow", max_records_per_bundle=7)
    assert metrics(p.result)["records"] == 100
    assert columns(in_arrow(once, schema=Event, max_num_records=33))["n"] == [*range(33)]


def test_a_bad_row_costs_no_other(inbox):
    (inbox / "a.csv").write_text(events(*range(30)) + "x,1\n" + events(30).partition("\n")[2])
    good, bad = good_and_bad(once(schema=Event, event_time="at", batches="arrow"))
    both = pa.Table.from_batches(good)
    assert both["n"].to_pylist() == [*range(31)]
    assert both["at"] == both[TIME]
    assert [(one.line, one.data) for one in bad] == [(32, b"x,1")]


class Outer(NamedTuple):
    inner: Sale


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ReadFiles("in", batches="Arrow"), 'True, False or "arrow"'),
        (lambda: ReadFiles("in/*.jsonl", batches="arrow"), "needs a schema for JSON lines"),
        (lambda: TailFiles("a", format="jsonl", batches="arrow"), "needs a schema"),
        (lambda: ReadFiles("in", schema=Outer, batches="arrow"), "nested field 'shop'"),
        (lambda: Unbatch(dict), "schema must be"),
        (
            lambda: ReadFromKafka({}, ["t"], value_deserializer=len, batches="arrow"),
            "value_deserializer cannot be a function",
        ),
    ],
)
def test_wrong_arguments_are_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", "{}", "needs a schema for JSON lines"),
        ("a.csv", "path\n1\n", 'adds the column "path"'),
        ("a.csv", f"{TIME}\n1\n", "the rows have one of their own"),
    ],
)
def test_a_file_that_gives_no_such_batch_is_refused(name, text, message, inbox):
    (inbox / name).write_text(text)
    with pytest.raises((ValueError, RuntimeError), match=message):
        elements(in_arrow(once, with_path=True))


def tail(**arguments):
    return TailFiles("in/*.log", follow=False, **arguments)


def test_lines_of_logs(inbox, warnings):
    (inbox / "a.log").write_bytes(b"%d \xc3\xa9\n%d \xff\n" % (START + 1, START))
    lines = timed(lambda p: p | tail(timestamp_format="%s"))
    batches = in_arrow(tail, timestamp_format="%s")
    assert timed(lambda p: batches(p) | Unbatch()) == [(it._asdict(), at) for it, at in lines]
    assert "at byte 14 of" in str(warnings())
    assert columns(in_arrow(tail, encoding=None))["text"][1].endswith(b"\xff")


def test_rows_of_logs_with_their_own_headers(inbox):
    (inbox / "a.log").write_text(f"at,n\n{START},1\n{START + 1},x\n\n{START + 2},2\n")
    (inbox / "b.log").write_text(f"at;other;n\n{START + 3};;3\n")
    read = tail(format="csv", schema=Event, with_path=True, timestamp_format="%s", batches="arrow")
    good, bad = good_and_bad(read)
    rows = pa.Table.from_batches(good).sort_by("n")
    assert [path[-5:] for path in rows["path"].to_pylist()] == ["a.log", "a.log", "b.log"]
    assert rows["n"].to_pylist() == [1, 2, 3]
    assert rows["at"] == rows[TIME]
    assert [one.data for one in bad] == [b"%d,x" % (START + 1)]


@pytest.fixture
def from_kafka(kafka):
    """Writes records, and gives what makes a read of them."""

    def write(records, **fixed):
        topic, now = kafka.topic(), int(time.time()) * 1000
        topic.write({"timestamp": now - n % 5} | record for n, record in enumerate(records))
        timing = {"timestamp_policy": "CreateTime", "start": "earliest", "follow": False}
        return lambda **more: ReadFromKafka(kafka.config, [topic.name], **timing | fixed | more)

    return write


def test_rows_of_kafka(from_kafka):
    read = from_kafka([{"value": text} for text in sales(5000)], format="jsonl", schema=Sale)
    check_as_rows(read, Sale)


def test_keys_and_values_of_kafka(from_kafka):
    records = [{"key": b"\xff" * 8, "value": "é"}, {"value": None}]
    read, java = from_kafka(records), "org.apache.kafka.common.serialization.%sDeserializer"
    assert columns(in_arrow(read)) == {"key": [b"\xff" * 8, None], "value": ["é".encode(), None]}
    typed = in_arrow(read, key_deserializer=java % "Long", value_deserializer=java % "String")
    assert columns(typed) == {"key": [-1, None], "value": ["é", None]}
    with pytest.raises((ValueError, RuntimeError), match=r"key at offset 0 .* has 8 bytes"):
        elements(in_arrow(read, key_deserializer=java % "Integer"))


def test_the_metadata_of_kafka(from_kafka):
    values = [None, f"1,{START}", "x", None, f"2,{START}"]
    records = [{"value": value, "headers": [("a", None)] * n} for n, value in enumerate(values)]
    read = from_kafka(records, with_metadata=True)
    check_as_rows(read, KafkaRecord)
    good, bad = good_and_bad(read(format="csv", schema=Event, batches="arrow"))
    both = pa.Table.from_batches(good).flatten().select(["offset", "row.n"]).to_pydict()
    assert both == {"offset": [0, 1, 3, 4], "row.n": [None, 1, None, 2]}
    assert [one.line for one in bad] == [2]


def odd_with_pyarrow(batch):
    return batch.filter(pc.equal(pc.bit_wise_and(batch["n"], 1), 1))


def doubled_with_polars(batch):
    return pl.DataFrame(batch).with_columns(pl.col("n") * 2, key=pl.lit("all"))


@pytest.mark.parametrize("run", ["fn_api", "prism", "flink"], indirect=True)
def test_batches_are_changed_in_a_map_and_cross_shuffles(run, folder, journal):
    (folder / "a.csv").write_text(events(*range(20)))
    (folder / "b.csv").write_text(events(*range(20, 40)))

    def placed(row, at=beam.DoFn.TimestampParam):
        return [row["n"], int(at) - START]

    def build(p):
        batches = (
            p
            | once(folder, schema=Event, event_time="at", batches="arrow", splits=2)
            | "First" >> beam.Reshuffle()
            | beam.Map(odd_with_pyarrow)
            | beam.Map(doubled_with_polars)
            | "Second" >> beam.Reshuffle()
        )
        batches | Unbatch() | beam.Map(placed) | journal.sink("rows")
        sums = batches | Aggregate("key", FixedWindows(10), total=("n", "sum"))
        sums | "Third" >> beam.Reshuffle() | beam.Map(list) | journal.sink("sums")

    run(build)
    assert sorted(journal.values("rows")) == [[2 * n, n] for n in range(1, 40, 2)]
    assert sorted(journal.values("sums")) == [["all", 50 + 100 * n] for n in range(4)]


@pytest.mark.parametrize("runner", ["prism", "flink"])
def test_a_batch_holds_the_watermark_for_its_earliest_row(runner, folder, journal, request):
    def slowly(batch):
        time.sleep(0.2)
        return batch

    def build(p):
        read = ReadFiles(folder, schema=Event, event_time="at", interval=0.1, batches="arrow")
        batches = p | read | beam.Reshuffle() | beam.Map(slowly)
        counts = batches | Aggregate(None, FixedWindows(10), first=("n", "min"), n=("*", "count"))
        counts | beam.Map(list) | journal.sink()

    arrive(folder / "0.csv", events(*reversed(range(25))))
    with request.getfixturevalue(runner).job(build) as job:
        job.wait_for(lambda: len(journal.values("out")) >= 2, "two windows")
        arrive(folder / "1.csv", events(*reversed(range(25, 45))))
        job.wait_for(lambda: len(journal.values("out")) >= 4, "four windows")
    assert sorted(journal.values("out")) == [[first, 10] for first in (0, 10, 20, 30)]


def test_write_files_leaves_the_event_times_out(inbox, tmp_path):
    (inbox / "a.csv").write_text(events(1, 2))
    with pipeline() as p:
        p | once(batches="arrow") | WriteFiles(tmp_path / "out")
    assert rows_in(tmp_path / "out") == [{"n": f"{n}", "at": f"{START + n}"} for n in (1, 2)]


def test_a_batch_is_not_written_into_the_window_of_its_earliest_row(inbox, tmp_path):
    def write(*steps):
        with pipeline() as p:
            rows = p | once(event_time="at", batches="arrow")
            for step in (*steps, beam.WindowInto(FixedWindows(10)), WriteFiles(tmp_path / "out")):
                rows |= step

    (inbox / "a.csv").write_text(events(0, 1, 10, 20))
    with pytest.raises((ValueError, RuntimeError), match=r"Put wellhead.Unbatch\(\) before"):
        write()
    for path in files_in(tmp_path / "out"):
        path.unlink()
    write(Unbatch())
    assert len({path.name.partition("Z")[0] for path in files_in(tmp_path / "out")}) == 3


def unbatched(batch, *schema, **options):
    return timed(lambda p: p | beam.Create([batch]) | Unbatch(*schema), **options)


def test_a_large_table_becomes_rows_in_order():
    times = pa.array(range(-5000, 5000), pa.timestamp("ns"))
    table = pa.table({"n": range(10_000), TIME: times})
    wanted = [({"n": n}, (n - 5000) // 1000) for n in range(10_000)]
    assert unbatched(table) == wanted
    assert unbatched(table.slice(0, 3), runtime_type_check=True) == wanted[:3]
    assert unbatched(table.select([TIME]).slice(0, 2)) == [({}, -5), ({}, -5)]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"n": [1], "at": [START]}, f'no column "{TIME}"'),
        ({"n": [1], TIME: [datetime.datetime.min]}, 'no column "at" among "n"'),
        ({"n": [None], "at": [START], TIME: [datetime.datetime.min]}, '"n": it has no value'),
        ({"n": [0.5], "at": [START], TIME: [datetime.datetime.min]}, "not a whole number"),
    ],
)
def test_a_batch_that_does_not_fit_the_class_is_refused(columns, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        unbatched(pa.record_batch(columns), Event)


def test_windows_before_unbatch_are_refused():
    with pytest.raises(ValueError, match="Put the WindowInto after Unbatch"):
        pipeline() | once(batches="arrow") | beam.WindowInto(FixedWindows(1)) | Unbatch()


def with_default(kind, default):
    class Defaulted(NamedTuple):
        id: int
        x: kind = default

    return Defaulted


@pytest.mark.parametrize(
    ("kind", "default", "held"),
    [
        (list[Timestamp], [Timestamp(1)], [datetime.datetime.fromtimestamp(1, datetime.UTC)]),
        (dict[str, int], {"a": 1}, [("a", 1)]),
        (Decimal, Decimal("1.5"), Decimal("1.5")),
        (datetime.date, datetime.date(2026, 1, 31), datetime.date(2026, 1, 31)),
        (float, 1, 1.0),
        (bool, True, True),
        (bytes, b"a", b"a"),
    ],
)
def test_a_default_is_filled_in_as_it_is(kind, default, held, folder):
    (folder / "a.jsonl").write_text('{"id": 1}\n')
    read = ReadFiles(folder, schema=with_default(kind, default), batches="arrow", follow=False)
    assert elements(lambda p: p | read | beam.Map(lambda it: it["x"].to_pylist())) == [[held]]


@pytest.mark.parametrize(
    ("kind", "default"), [(int, 1.5), (int, 2**70), (str, 5), (Decimal, Decimal("1e-20"))]
)
def test_a_default_that_its_column_cannot_hold_is_refused_at_once(kind, default):
    with pytest.raises(ValueError, match="of the field 'x' has to be"):
        pipeline() | ReadFiles("in/*.csv", schema=with_default(kind, default), batches="arrow")
