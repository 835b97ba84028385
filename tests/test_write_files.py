"""What WriteFiles writes, and how ReadFiles, pyarrow and DuckDB read it back."""

import dataclasses
import datetime as dt
import enum
import json
import math
import random
import re
import uuid
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import apache_beam as beam
import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
import pytest
from apache_beam.transforms import window
from apache_beam.utils.timestamp import Timestamp

from support.pipelines import elements
from support.rows import Item, rows
from support.written import files_in
from wellhead import Csv, JsonLines, Text, WriteFiles

pytestmark = pytest.mark.usefixtures("inbox")
UTC = dt.UTC
# The elements of the next pipeline. They reach it unpickled.
_GIVEN = []


def written(given, before=None, folder="out", **arguments):
    """The files that one pipeline makes of `given`, which are also those that it emits."""
    _GIVEN[:] = given

    def build(p):
        source = p | beam.Impulse() | beam.FlatMap(lambda _: iter(_GIVEN))
        return (source | before if before else source) | WriteFiles(folder, **arguments)

    earlier = set(files_in(folder))
    paths = sorted(map(Path, elements(build)))
    assert set(paths) == set(files_in(folder)) - earlier
    assert not list(Path(folder).rglob(".*"))
    return paths


class Flat(NamedTuple):
    text: str
    number: int
    ratio: float
    flag: bool
    price: Decimal
    day: dt.date
    at: dt.datetime
    note: str | None


TEXTS = ["ann", 'a "b", c', "two\nlines\r\n", " é 😀 ", "a;b|c\td", "=1+1", "\\", "NA", "0042"]
FLAT = [
    Flat(
        text,
        (-7) ** n * 10**9,
        [0.1, 1e300, -1.234, 5.0, 1e-7][n % 5],
        n % 2 == 0,
        Decimal(n) / 8,
        dt.date(1900 + 20 * n, 2, 1),
        dt.datetime(1960 + 9 * n, 1, 2, 3, 4, 5, 6 * n, UTC),
        None if n % 3 else "x",
    )
    for n, text in enumerate(TEXTS)
]
FLAT_TYPES = pa.schema(
    zip(
        Flat._fields,
        [
            *(pa.string(), pa.int64(), pa.float64(), pa.bool_(), pa.decimal128(10, 3)),
            *(pa.date32(), pa.timestamp("us", "UTC"), pa.string()),
        ],
        strict=True,
    )
)
AS_DICTS = [row._asdict() for row in FLAT]
FORMS = {
    "tuples": FLAT,
    "dicts": AS_DICTS,
    "rows": [beam.Row(**row) for row in AS_DICTS],
    "lists": [FLAT[:4], [], FLAT[4:]],
    "arrow": [
        pa.RecordBatch.from_pylist(AS_DICTS, FLAT_TYPES).slice(0, 4),
        pa.Table.from_pylist(AS_DICTS, FLAT_TYPES).slice(4),
    ],
}


def by_pyarrow(path, format):
    if format == "parquet":
        return pq.read_table(path).to_pylist()
    if format == "csv":
        types = pa.csv.ConvertOptions(
            column_types=FLAT_TYPES, strings_can_be_null=True, null_values=[""]
        )
        parse = pa.csv.ParseOptions(newlines_in_values=True)
        return pa.csv.read_csv(path, parse_options=parse, convert_options=types).to_pylist()
    # Its reader of JSON has no dates.
    types = FLAT_TYPES.set(5, pa.field("day", pa.string()))
    table = pa.json.read_json(path, parse_options=pa.json.ParseOptions(explicit_schema=types))
    return table.cast(FLAT_TYPES).to_pylist()


def by_duckdb(path):
    return duckdb.sql("FROM query_table(?)", params=[str(path)]).to_arrow_table()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])
def test_three_readers_read_each_form_of_row_back_equal(format, form):
    (path,) = written(FORMS[form], format=format)
    assert path.suffix == f".{format}"
    assert rows("out", schema=Flat) == FLAT
    assert by_pyarrow(path, format) == AS_DICTS
    assert by_duckdb(path).cast(FLAT_TYPES).to_pylist() == AS_DICTS


@pytest.mark.parametrize(
    ("format", "compression", "suffix"),
    [
        ("csv", "gzip", ".csv.gz"),
        ("csv", "bzip2", ".csv.bz2"),
        ("jsonl", "zstd", ".jsonl.zst"),
        ("jsonl", "xz", ".jsonl.xz"),
        *(("parquet", kind, ".parquet") for kind in ("none", "snappy", "gzip", "zstd")),
    ],
)
def test_compressed_files_are_read_back_equal(format, compression, suffix):
    (path,) = written(FLAT, format=format, compression=compression, schema=Flat)
    assert path.name.endswith(suffix)
    assert rows("out", schema=Flat) == FLAT
    if format == "parquet":
        stored = pq.read_metadata(path).row_group(0).column(0).compression
        assert stored == {"none": "UNCOMPRESSED"}.get(compression, compression.upper())
    if compression != "xz":
        assert by_pyarrow(path, format) == AS_DICTS
    if compression not in ("xz", "bzip2"):
        assert by_duckdb(path).cast(FLAT_TYPES).to_pylist() == AS_DICTS


class Nested(NamedTuple):
    items: list[Item]
    counts: dict[str, int]
    data: bytes
    at: Timestamp
    first: Item | None


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
@pytest.mark.parametrize("schema", [None, Nested])
def test_nested_rows_are_read_back_equal(format, schema):
    item = Item("a", Decimal("1.50"))
    given = [
        Nested([], {}, b"", Timestamp(-1.5), None),
        Nested([item, item], {"x": 1, "é": -2}, b"\xff\0", Timestamp(micros=10**15 + 1), item),
    ]
    written(given, format=format, schema=schema)
    assert rows("out", schema=Nested) == given


def test_text_is_written_as_lines_and_rows_as_json_by_default():
    lines = ["\ufeffmarked\r1%", "10%\r20%", "", " a\t", "é"]
    assert [path.suffix for path in written([*lines, b"bytes"])] == [".txt"]
    assert rows("out") == [*lines, "bytes"]
    any_shape = [{"a": 1}, {"a": "x", "b": [1, {"c": None}]}, {}, {"big": 10**50, "inf": -math.inf}]
    assert [path.suffix for path in written(any_shape, folder="json")] == [".jsonl"]
    assert rows("json") == any_shape


@dataclasses.dataclass
class Point:
    x: int


class Kind(enum.Enum):
    A = "a"


def test_other_kinds_of_value_are_written_as_what_they_hold():
    paris = dt.timezone(dt.timedelta(hours=1))
    values = {
        "point": (Point(1), {"x": 1}),
        "pair": ((1, "a"), [1, "a"]),
        "keys": ({1: 2}, {"1": 2}),
        "numpy": (np.arange(2, dtype="f4"), [0, 1]),
        "nanos": (np.datetime64("2026-01-01", "ns"), "2026-01-01T00:00:00"),
        "zone": (dt.datetime(2026, 1, 1, tzinfo=paris), "2025-12-31T23:00:00Z"),
        "enum": (Kind.A, "a"),
        "uuid": (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        "time": (dt.time(1, 2, 3), "01:02:03"),
        "span": (dt.timedelta(seconds=1.5), "PT1.5S"),
        "decimal": (Decimal("1E+3"), 1000),
        "path": (Path("a/b"), "a/b"),
    }
    (path,) = written([{name: pair[0] for name, pair in values.items()}])
    assert json.loads(path.read_text()) == {name: pair[1] for name, pair in values.items()}


def test_csv_of_random_text_is_read_back_equal():
    rng = random.Random(1)
    pieces = ["", "name", "city", *' ,;\t|"\n\raB1é#']
    for number, names in enumerate([["name"], ["name", "city"], ["city", "Name", "a"]]):
        given = [
            {name: "".join(rng.choices(pieces, k=rng.choice([1, 1, 4]))) for name in names}
            for _ in range(2000)
        ]
        given += [dict.fromkeys(names, ""), dict(zip(names, names, strict=True))]
        written(given, folder=str(number), format="csv", max_file_bytes=2000)
        assert rows(str(number)) == given


@pytest.mark.parametrize(
    ("format", "expected"),
    [
        (Csv(";", decimal=","), 'a;b\n"1,5";é\n'.encode()),
        (Csv("\t", header=False), "1.5\té\n".encode()),
        (Csv(encoding="cp1252"), b"a,b\n1.5,\xe9\n"),
        (Csv(encoding="utf-8-sig"), "\ufeffa,b\n1.5,é\n".encode()),
        (JsonLines("latin-1"), b'{"a":1.5,"b":"\xe9"}\n'),
    ],
)
def test_the_settings_of_a_format_apply(format, expected):
    (path,) = written([{"a": 1.5, "b": "é"}], format=format)
    assert path.read_bytes() == expected
    types = pa.schema({"a": pa.float64(), "b": pa.string()})
    assert rows("out", format=format, schema=types) == [{"a": 1.5, "b": "é"}]


def test_escape_formulas_keeps_text_as_text_and_numbers_as_numbers():
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "\r=1", "\uff1d1", '=A("x",1)']
    given = [{"=name": text, "n": -1.5} for text in [*texts, "a=b"]]
    written(given, format="csv", escape_formulas=True)
    assert rows("out") == [{"'=name": t, "n": "-1.5"} for t in [*(f"'{t}" for t in texts), "a=b"]]


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_a_field_that_only_later_rows_have_is_not_dropped(format):
    given = [{"n": n} for n in range(3000)] + [{"late": "x", "n": 3000}, {"n": 3001}]
    assert len(written(given, format=format)) == 2
    types = pa.schema({"n": pa.int64(), "late": pa.string()})
    assert rows("out", schema=types) == [{"late": None} | row for row in given]


def test_parquet_takes_the_widest_type_of_a_field():
    (path,) = written([{"a": None, "b": 1}, {"a": [None, 1], "b": 0.5}], format="parquet")
    assert pq.read_table(path).to_pylist() == [{"a": None, "b": 1}, {"a": [None, 1], "b": 0.5}]


def test_a_schema_names_the_fields_of_tuples():
    (path,) = written([("a", 2)], format="csv", schema=Item)
    assert path.read_text() == "sku,price\na,2\n"


def deep(depth):
    return {"a": deep(depth - 1) if depth else 1}


@pytest.mark.parametrize(
    ("given", "arguments", "message"),
    [
        ([("a", 1)], {}, "a tuple, which has no named fields.*schema"),
        (["a"], {"format": "csv"}, 'For lines, pass format="text"'),
        ([{"a": 1}, "a"], {}, 'For lines, pass format="text"'),
        (["a", {"a": 1}], {}, "not a line of text"),
        (["a\nb"], {}, "has a line break"),
        (["a\r"], {}, "has a line break"),
        ([["a", "1"]], {"format": "csv", "schema": Item}, "A list counts as several rows"),
        ([{1: "x", "1": "y"}], {}, "the key 1 as a number and as text"),
        ([{"m": {}}], {"format": "parquet"}, 'field "m": it has no fields'),
        ([{"a": {"b": {1, 2}}}], {}, 'field "a.b": it is of the type set'),
        ([Item("\udc80", 1)], {}, 'field "sku": .*surrogates'),
        ([{(1,): 1}], {}, "neither a str nor an int"),
        ([deep(200)], {}, "nested more than 64 deep"),
        ([{"a": Decimal("NaN")}], {}, 'field "a": it is not a finite number'),
        ([{"a": [1]}], {"format": "csv"}, 'field "a": CSV has no lists'),
        ([{"a": b"\xff"}], {"format": "csv"}, 'field "a": its bytes are not text'),
        ([{}], {"format": "csv"}, "it has no fields"),
        (["€"], {"format": Text("latin-1")}, "cannot be put into latin-1"),
        ([{"a": 1}, {"a": "x"}], {"format": "parquet"}, 'field "a": it is text, but other rows'),
        ([{"a": 2**53 + 1}, {"a": 0.5}], {"format": "parquet"}, "cannot hold this integer"),
        ([{"a": 2**63}], {"format": "parquet"}, 'field "a": .* is not within'),
        ([{"a": Decimal("1e-19")}], {"format": "parquet"}, "does not fit 38 digits"),
        ([{str(n): 1 for n in range(10_001)}], {"format": "parquet"}, "more than 10000"),
        ([{"sku": "a"}], {"schema": Item}, 'field "price": it is missing'),
        ([{"sku": "a", "price": 1, "x": 1}], {"schema": Item}, 'field "x": the schema has no such'),
        ([pa.table({"sku": ["a"], "x": [1]})], {"schema": Item}, 'field "x": the schema has no'),
        ([("a",)], {"schema": Item}, "it has 1 values, but the schema has 2"),
        ([{"a": 1}], {"partition_by": "b"}, 'field "b": the row has no such field'),
    ],
)
def test_a_row_that_cannot_be_written_as_it_is_fails_the_job(given, arguments, message):
    with pytest.raises((ValueError, RuntimeError), match=f"a row cannot be written: .*{message}"):
        written(given, **arguments)
    assert files_in("out") == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"folder": ""}, "not empty"),
        ({"folder": "ftp://host/x"}, "ftp:// cannot be read or written"),
        ({"folder": "s3://b/x", "max_file_bytes": 2**31}, "at most 1 GiB"),
        ({"format": "avro"}, "Avro cannot be written"),
        ({"format": "text", "schema": Item}, "text takes no schema"),
        ({"format": "csv", "schema": Nested}, "CSV has no lists"),
        ({"format": Csv(day_first=True)}, "day_first is for reading only"),
        ({"format": Csv(encoding="utf-16")}, "cannot be written"),
        ({"format": "parquet", "compression": "xz"}, "Parquet's compression is"),
        ({"compression": "snappy"}, "only Parquet"),
        ({"compression": "zip"}, "compression must be one of"),
        ({"escape_formulas": True}, "is for CSV"),
        ({"max_file_bytes": 0}, "max_file_bytes must be"),
        ({"partition_by": 1}, "partition_by must be"),
        ({"hold": 1}, "hold needs state"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_once(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        WriteFiles(**{"folder": "out"} | arguments)


def test_a_folder_that_cannot_be_made_is_named():
    Path("out").touch()
    with pytest.raises((ValueError, RuntimeError), match=r"/out/.*Not a directory"):
        written(["a"])


@pytest.mark.parametrize(("format", "slack"), [("csv", 1), ("jsonl", 1), ("parquet", 1.3)])
def test_files_roll_by_size(format, slack):
    rng = random.Random(2)
    given = [{"n": str(n), "text": rng.randbytes(40).hex()} for n in range(5000)]
    paths = written(given, format=format, max_file_bytes=50_000)
    sizes = [path.stat().st_size for path in paths]
    assert 35_000 < min(sizes[:-1]) <= max(sizes) <= 50_000 * slack
    assert [row for path in paths for row in by_duckdb(path)["text"].to_pylist()] == [
        row["text"] for row in given
    ]


def test_a_row_that_is_larger_than_a_file_gets_one_of_its_own():
    paths = written(["a", "b" * 100, "c"], max_file_bytes=10)
    assert [path.read_text() for path in paths] == ["a\n", "b" * 100 + "\n", "c\n"]


def test_each_window_has_its_own_files_and_a_second_run_replaces_none():
    stamp = beam.Map(lambda text: window.TimestampedValue(text, float(text)))
    for _ in range(2):
        written(["-0.2", "61", "0.5"], stamp | beam.WindowInto(window.SlidingWindows(60, 30)))
    found = [(re.sub(r"-\w{16}-\d+.txt", "", it.name), it.read_text()) for it in files_in("out")]
    assert found == sorted(
        2
        * [
            ("19691231T235900Z-19700101T000000Z", "-0.2\n"),
            ("19691231T235930Z-19700101T000030Z", "-0.2\n0.5\n"),
            ("19700101T000000Z-19700101T000100Z", "0.5\n"),
            ("19700101T000030Z-19700101T000130Z", "61\n"),
            ("19700101T000100Z-19700101T000200Z", "61\n"),
        ]
    )


def test_values_that_name_subfolders_stay_inside_the_folder_and_apart():
    names = ["..", "../up", "/etc", ".", "", None, "%null", "_a", "a.tmp", "a=b", "*", "a\0b"]
    names += ["é.x", "x" * 300, "x" * 301, "😀" * 300, "a\\b", "a b", "beam-temp-1"]
    names += [str(n) for n in range(300)]
    given = [{"name": name, "day": dt.date(2026, 1, n)} for n in (1, 2) for name in names]
    paths = written(given, folder="deep/out", format="parquet", partition_by=["name", "day"])
    top = Path("deep/out").absolute()
    assert {path.resolve().parents[2] for path in paths} == {top}
    assert len({path.parent for path in paths}) == len(given)
    assert any(top.glob("é.x/2026-01-02/*.parquet"))
    assert sorted(map(str, rows("deep/out/**"))) == sorted(map(str, given))
    assert sorted(map(str, pq.read_table(top).to_pylist())) == sorted(map(str, given))


def test_a_dict_that_is_filled_again_is_written_as_it_was():
    def refill(_):
        row = {}
        for row["n"] in range(3):
            yield row

    written([0], beam.FlatMap(refill))
    assert rows("out") == [{"n": 0}, {"n": 1}, {"n": 2}]


def test_no_rows_make_no_file():
    assert written([], format="csv", schema=Item) == []


def test_a_batch_with_a_row_that_is_null_fails_the_job(tmp_path):
    def build(p):
        rows = p | beam.Impulse() | beam.Map(lambda _: pa.chunked_array([[{"a": 1}, None]]))
        return rows | WriteFiles(tmp_path / "out")

    with pytest.raises((ValueError, RuntimeError), match="one of its rows is null"):
        elements(build)
    assert files_in(tmp_path / "out") == []
