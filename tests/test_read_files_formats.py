"""Each format gives the same rows, however it was saved, or a message that names the cause."""

import bz2
import datetime
import gzip
import io
import json
import lzma
import uuid
from decimal import Decimal
from typing import NamedTuple, Optional

import apache_beam as beam
import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard
from apache_beam.typehints import schemas
from apache_beam.utils.timestamp import Timestamp

from support.pipelines import elements, pipeline
from support.rows import Item, Order, good_and_bad, once, printed, refusal, rows
from wellhead import Avro, Csv, JsonLines, Parquet, ReadFiles, Text

pytestmark = pytest.mark.usefixtures("inbox")

CLEAN = "user,amount,day\nZoë,1.5,2026-03-14\nbob,20,2026-12-31\n"
SCHEMA = "--schema=user:str,amount:float,day:date"
ROWS = [
    {"user": "Zoë", "amount": 1.5, "day": "2026-03-14"},
    {"user": "bob", "amount": 20.0, "day": "2026-12-31"},
]
UTC = datetime.UTC

SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "UTF-16": CLEAN.encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n \n"),
    "semicolons": CLEAN.replace(",", ";"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "a title": "Orders, March 2026\nexported by user\n\n" + CLEAN,
    "another order": "day,user,amount\n2026-03-14,Zoë,1.5\n2026-12-31,bob,20\n",
    "case and spaces": CLEAN.replace("user,amount,day", " USER , Amount,Day "),
    "all quoted": '"user","amount","day"\n"Zoë","1.5","2026-03-14"\n"bob","20","2026-12-31"\n',
    "extra columns": 'id,user,note,amount,day\n1,Zoë,"a\nb, ""c""",1.5,2026-03-14\n'
    "2,bob,,20,2026-12-31",
    "a last delimiter": CLEAN.replace("\n", ",\n"),
    "day first": CLEAN.replace("2026-03-14", "14/03/2026").replace("2026-12-31", "31.12.2026"),
    "month first": CLEAN.replace("2026-03-14", "3/14/2026").replace("2026-12-31", "12-31-2026"),
    "month names": CLEAN.replace("2026-03-14", '"March 14, 2026"').replace(
        "2026-12-31", "31 Dec 2026"
    ),
    "plain digits": CLEAN.replace("2026-03-14", "20260314").replace("2026-12-31", "2026/12/31"),
}


def write(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.mark.parametrize("how", SAVED)
def test_csv_as_people_save_it(inbox, how):
    write(inbox / "a.csv", SAVED[how])
    assert printed(SCHEMA) == ROWS


@pytest.mark.parametrize("how", ["byte-order mark", "CR", "empty rows", "tabs", "all quoted"])
def test_csv_without_a_schema_is_text_by_its_own_header(inbox, how):
    write(inbox / "a.csv", SAVED[how])
    assert printed() == [ROWS[0] | {"amount": "1.5"}, ROWS[1] | {"amount": "20"}]


@pytest.mark.parametrize(
    ("text", "schema", "line", "before"),
    [
        ("user,amount\nann,1\nuser,amount,note\ncy,3,hi\n", "user,amount:int,note:str?", 1, 0),
        ("ann,1,\nuser,amount,note\ncy,3,hi\n", "user,amount:int,note:str?", 1, 0),
        ("user\nann\nuser,note\ncy,hi\n", "user,note:str?", 1, 0),
        ("id,note\n1,a\n\nid,note,x\n" + "2,b,c\n" * 5, None, 1, 0),
        ("user,city\nann,Rome\ncity,user\nOslo,bob\n", "user,city", 3, 1),
        ("debit,credit\n1,0\nCredit,Note,Debit\n5,,0\n", "debit:int,credit:int", 3, 1),
        ("a,b,c\n1,2,3\nc,b,a\n3,2,1\n", None, 3, 1),
    ],
)
def test_rows_are_never_taken_for_titles_or_read_by_another_header(
    inbox, text, schema, line, before
):
    write(inbox / "a.csv", text)
    flags = [f"--schema={schema}"] if schema else []
    assert len(printed(*flags, "--bad-rows=bad", "--after-read=delete")) == before
    bad = json.loads((inbox.parent / "bad").read_text())
    assert (bad["line"], "header" in bad["error"]) == (line, True)
    assert (inbox / "a.csv").exists()


def test_titles_that_no_schema_vouches_for_are_warned_of(inbox, warnings):
    write(inbox / "a.csv", "Report\n" + CLEAN)
    assert len(rows()) == 2
    assert "header on line 2" in warnings()[0]


def test_the_suffix_tsv_decides_between_tabs_and_commas(inbox):
    write(inbox / "a.tsv", "name, full\tx\nSmith, J\t1\n")
    assert printed() == [{"name, full": "Smith, J", "x": "1"}]


@pytest.mark.parametrize("digits", ["0", "2026", "14032026", "20261301", "20260314120000123"])
def test_digits_that_may_be_a_date_are_no_count_since_1970(inbox, digits):
    write(inbox / "a.csv", f"at\n{digits}\n")
    write(inbox / "b.jsonl", f'{{"at": {digits}}}')
    for name in ("in/a.csv", "in/b.jsonl"):
        assert "epoch_unit" in refusal("--schema=at:timestamp", pattern=name)
    assert len(printed("--schema=at:timestamp", "--epoch-unit=ns")) == 2


class Tagged(NamedTuple):
    user: str | None
    tags: list[str] = []  # noqa: RUF012


def test_optional_fields_share_no_default_and_take_no_foreign_row(inbox):
    write(inbox / "a.jsonl", '{"user": "a"}\n{}\n{"other": 1}\n')
    (first, second), (bad,) = good_and_bad(once(schema=Tagged))
    assert (first, second, bad.line) == (("a", []), (None, []), 3)
    first, second, *_ = rows(schema=Tagged, max_num_records=2)
    assert first.tags is not second.tags


LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
        LINES.replace("\n", "\r").rstrip(),
        LINES.replace('"user"', '"x": [{"user": 1}], "User"').replace("1.5", '"1.5"'),
        LINES.encode("utf-16"),
    ],
)
def test_json_lines_as_people_save_them(inbox, content):
    write(inbox / "a.jsonl", content)
    assert printed(SCHEMA) == ROWS


@pytest.mark.parametrize(
    ("value", "field", "setting", "flag", "meant"),
    [
        ("01/02/2026", "date", "day_first", "--day-first", "2026-02-01"),
        ("01/02/2026", "date", "day_first", "--day-first=false", "2026-01-02"),
        ('"1,234"', "float", "decimal", "--decimal=,", 1.234),
        ('"1,234"', "float", "decimal", "--decimal=.", 1234),
        ("Week 3 2026 Mon", "date", "date_format", "--date-format=Week %V %G %a", "2026-01-12"),
        (b"Zo\xeb", "str", "encoding", "--encoding=cp1252", "Zoë"),
    ],
)
def test_what_is_ambiguous_names_the_setting_that_decides(
    inbox, value, field, setting, flag, meant
):
    write(inbox / "a.csv", b"n,v\n1," + (value if isinstance(value, bytes) else value.encode()))
    message = refusal(f"--schema=n:int,v:{field}")
    assert '"in/a.csv", line 2' in message
    assert setting in message
    assert printed(f"--schema=n:int,v:{field}", flag) == [{"n": 1, "v": meant}]


@pytest.mark.parametrize(
    "spelling",
    [
        "2026-03-14T15:09:26Z",
        "2026-03-14 16:09:26+01:00",
        "2026-03-14 15:09:26.000",
        "2026-03-14 15:09:26 UTC",
        "3/14/2026 3:09:26 PM",
        "14.03.2026 15:09:26",
        '"Sat, 14 Mar 2026 15:09:26 GMT"',
        "20260314150926",
        "1773500966",
        "1773500966000",
    ],
)
def test_the_usual_spellings_of_a_time(inbox, spelling):
    write(inbox / "a.csv", f"n,at\n1,{spelling}\n")
    assert printed("--schema=at:timestamp") == [{"at": "2026-03-14T15:09:26Z"}]


def test_a_local_time_that_came_twice_is_ambiguous(inbox):
    write(inbox / "a.csv", "at\n2026-10-25 02:30\n")
    flags = ["--schema=at:timestamp", "--timezone=Europe/Paris"]
    assert "repeated_hour" in refusal(*flags)
    assert printed(*flags, "--repeated-hour=second") == [{"at": "2026-10-25T01:30:00Z"}]


PACKERS = {"gz": gzip.compress, "zst": zstandard.compress, "bz2": bz2.compress, "xz": lzma.compress}


@pytest.mark.parametrize("suffix", PACKERS)
def test_archives_of_several_members(inbox, suffix):
    for name, text in (("a.csv", CLEAN), ("b.jsonl", LINES), ("c.txt", "one\n\ntwo")):
        members = [PACKERS[suffix](part) for part in (text.encode()[:19], text.encode()[19:])]
        write(inbox / f"{name}.{suffix}", b"".join(members))
    assert printed(SCHEMA, "--exclude=c.*") == ROWS * 2
    assert printed("--include=c.*") == ["one", "", "two"]


@pytest.mark.parametrize("suffix", PACKERS)
def test_an_archive_that_is_cut_short_is_reported(inbox, suffix):
    write(inbox / f"a.txt.{suffix}", PACKERS[suffix](b"line\n" * 1000)[:-6])
    assert "damaged or cut short" in refusal()


class Everything(NamedTuple):
    text: str
    data: bytes
    count: int
    small: np.int16
    ratio: float
    flag: bool
    price: Decimal
    day: datetime.date
    at: Timestamp
    when: datetime.datetime
    note: Optional[str]  # noqa: UP045
    other: "int | None"
    items: list[Item]
    best: Item | None
    tags: dict[str, int]
    region: str = "EU"


WHEN = datetime.datetime(1969, 7, 20, 20, 17, 40, 123456, UTC)
EVERYTHING = Everything(
    *("é", b"\0\xff", -(2**63), 7, 0.1, True, Decimal("19.90"), WHEN.date()),
    *(
        Timestamp(micros=-14182939876544),
        WHEN,
        None,
        3,
        [Item("a", Decimal("0.10"))],
        None,
        {"k": 1},
    ),
)
STORED = EVERYTHING._asdict() | {"at": WHEN, "items": [{"sku": "a", "price": Decimal("0.10")}]}
del STORED["region"]


def avro_bytes(fields, records, **options):
    schema, out = {"type": "record", "name": "Row", "fields": fields}, io.BytesIO()
    fastavro.writer(out, schema, records, **options)
    return out.getvalue()


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


def fields(**types):
    return [{"name": name, "type": kind} for name, kind in types.items()]


MONEY, MICROS = (
    logical("bytes", "decimal", precision=9, scale=2),
    logical("long", "timestamp-micros"),
)
ITEM = {"type": "record", "name": "Item", "fields": fields(sku="string", price=MONEY)}
AVRO_FIELDS = fields(
    text="string", data="bytes", count="long", small="int", ratio="double", flag="boolean",
    price=MONEY, day=logical("int", "date"), at=MICROS, when=MICROS, note=["null", "string"],
    other=["long", "null"], items={"type": "array", "items": ITEM}, best=["null", "Item"],
    tags={"type": "map", "values": "long"},
)  # fmt: skip


def write_everything(path):
    if path.suffix == ".avro":
        write(path, avro_bytes(AVRO_FIELDS, [STORED]))
    elif path.suffix == ".parquet":
        tags = pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int64()))
        pq.write_table(pa.table({k: [v] for k, v in STORED.items()} | {"tags": tags}), path)
    else:
        write(path, json.dumps(STORED | {"data": "AP8="}, default=str))


@pytest.mark.parametrize("suffix", ["jsonl", "avro", "parquet"])
def test_every_type_arrives_in_the_users_class(inbox, suffix):
    write_everything(inbox / f"a.{suffix}")
    (row,) = elements(lambda p: p | once(schema=Everything) | beam.Reshuffle())
    assert repr(row) == repr(EVERYTHING)
    assert row == EVERYTHING


@pytest.mark.parametrize("suffix", ["avro", "parquet"])
def test_without_a_schema_values_keep_their_files_types(inbox, suffix):
    write_everything(inbox / f"a.{suffix}")
    assert rows() == [STORED]


def test_what_the_command_prints_is_read_back_the_same(inbox, tmp_path):
    write_everything(inbox / "a.avro")
    (tmp_path / "b.jsonl").write_text(json.dumps(printed()[0]))
    assert rows("b.jsonl", schema=Everything) == [EVERYTHING]


def test_json_without_a_schema_is_what_python_makes_of_it(inbox):
    lines = [
        '{"a": [1, 2.5, null, {"b": "\\u00e9\\ud83d\\ude00"}], "big": 123456789012345678901234567}'
    ]
    write(inbox / "a.jsonl", "\n".join(lines))
    assert rows() == [json.loads(line) for line in lines]


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_avro_in_each_codec(inbox, codec):
    records = [{"n": n} for n in range(3000)]
    write(inbox / "a.avro", avro_bytes(fields(n="long"), records, codec=codec, sync_interval=500))
    assert printed() == records


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "zstd", "lz4", "brotli"])
def test_parquet_in_each_codec(inbox, codec):
    records = [{"n": n} for n in range(3000)]
    pq.write_table(pa.Table.from_pylist(records), "in/a.parquet", 700, compression=codec)
    assert printed() == records


@pytest.mark.parametrize(
    ("total", "of_group", "error"),
    [(0, 50, None), (50, -1, "counts of rows disagree"), (50, 9, "disagree"), (9, 9, "more than")],
)
def test_parquet_whose_footer_miscounts_gives_all_rows_or_an_error(inbox, total, of_group, error):
    pq.write_table(pa.table({"n": range(50)}), "in/a.parquet", store_schema=False)
    # In Thrift, 0x16 leads a next field that is a number. The file's, a column's and the group's.
    *parts, end = (inbox / "a.parquet").read_bytes().split(b"\x16\x64")
    counts = [*[50] * (len(parts) - 3), total, 50, of_group]
    spelt = [bytes([0x16, (count << 1) ^ (count >> 63)]) for count in counts]
    write(inbox / "a.parquet", b"".join(map(bytes.__add__, parts, spelt)) + end)
    if error:
        assert error in refusal()
    else:
        assert len(printed()) == 50


def test_avros_rarer_types_are_as_fastavro_gives_them(inbox):
    record = {"id": uuid.UUID(int=5), "kind": "B", "raw": b"abc", "either": "x", "nothing": None}
    record |= {"time": datetime.time(1, 2, 3), "local": datetime.datetime(2026, 1, 2, 3)}
    kinds = fields(
        id=logical("string", "uuid"),
        kind={"type": "enum", "name": "Kind", "symbols": ["A", "B"]},
        raw={"type": "fixed", "name": "Raw", "size": 3},
        either=["long", "string", "null"],
        nothing="null",
        time=logical("int", "time-millis"),
        local=logical("long", "local-timestamp-millis"),
    )
    write(inbox / "a.avro", avro_bytes(kinds, [record, record | {"either": 4}]))
    assert rows() == list(fastavro.reader(io.BytesIO((inbox / "a.avro").read_bytes())))


def test_rows_have_a_beam_schema_whatever_the_annotations_spelling(inbox):
    class Spelt(NamedTuple):
        user: "str"
        amount: float | None

    write(inbox / "a.csv", CLEAN)
    assert rows(schema=Spelt) == [("Zoë", 1.5), ("bob", 20)]
    read = pipeline() | once(schema=Spelt)
    assert schemas.named_fields_from_element_type(read.element_type) == [
        ("user", str),
        ("amount", Optional[np.float64]),  # noqa: UP045
    ]
    totals = elements(
        lambda p: (
            p | once(schema=Order) | beam.GroupBy("user").aggregate_field("amount", sum, "sum")
        )
    )
    assert sorted(map(tuple, totals)) == [("Zoë", 1.5), ("bob", 20)]


def test_a_schema_of_pyarrows_gives_typed_dicts(inbox):
    write(inbox / "a.csv", CLEAN)
    schema = pa.schema({"amount": pa.decimal128(5, 2), "day": pa.timestamp("ms"), "n": pa.uint8()})
    assert rows(schema=schema)[0] == {
        "amount": Decimal("1.50"),
        "day": datetime.datetime(2026, 3, 14),
        "n": None,
    }


def test_the_settings_of_formats(inbox):
    write(inbox / "a.dat", "junk\n'Zo\\'ë':1.234,5:01/02/2026\n".encode("latin-1"))
    csv = Csv(
        ":", "latin-1", ",", quote="'", escape="\\", header=False, skip_lines=1, day_first=True
    )
    assert rows(format=csv, schema=Order) == [Order("Zo'ë", 1234.5, datetime.date(2026, 2, 1))]
    assert rows(format=Text("latin-1", skip_lines=1), with_path=True, batches=True) == [
        [("in/a.dat", "'Zo\\'ë':1.234,5:01/02/2026")]
    ]
    record = {"user": "a", "amount": 1, "day": "01/02/2026"}
    write(inbox / "b", json.dumps(record))
    write(inbox / "c", avro_bytes(fields(user="string", amount="int", day="string"), [record]))
    pq.write_table(pa.Table.from_pylist([record]), "in/d")
    for name, format in zip("bcd", (JsonLines, Avro, Parquet), strict=True):
        found = rows(f"in/{name}", format=format(day_first=False), schema=Order)
        assert found == [Order("a", 1.0, datetime.date(2026, 1, 2))]


def test_a_bad_row_fails_the_job_with_its_file_line_and_field(inbox):
    write(inbox / "a.csv", 'user,amount,day\n"a\nb",1,2026-01-01\nc,lots,2026-01-01\n')
    with pytest.raises(Exception, match=r'"in/a.csv", line 4: field "amount": "lots"'):
        rows(schema=Order)


def test_with_exception_handling_every_other_row_arrives(inbox):
    good = "ann,1,2026-01-01\n"
    bad = ["ann,lots,2026-01-01\n", "ann,1\n", "ann,1,2026-01-01,more\n", '"ann"x,1,2026-01-01\n']
    write(inbox / "a.csv", "user,amount,day\n" + "".join(good + one for one in bad) + good)
    write(inbox / "b.jsonl", '{"user": "a"\n[1]\n{"user": {}}\n' + LINES)
    write(inbox / "c.csv", "other,columns\n1,2\n")
    for name in ("d.parquet", "e.avro", "f.csv.gz", "g.xlsx"):
        write(inbox / name, b"\x1f\x8b\x08 no such thing")
    found, refused = good_and_bad(once(schema=Order))
    assert len(found) == 7
    assert [(one.line, one.data.decode()) for one in refused[:4]] == [
        (line, text.rstrip()) for line, text in zip((3, 5, 7, 9), bad, strict=True)
    ]
    assert [one.path[3] for one in refused] == list("aaaabbbcdefg")


def test_limits_refuse_a_row_and_the_next_arrives(inbox):
    deep, long = '{"a":' * 100_000 + "1" + "}" * 100_000, json.dumps({"a": "x" * 2_000_000})
    write(inbox / "a.jsonl", f'{deep}\n{long}\n{{"a": 1}}\n')
    found, refused = good_and_bad(once(max_row_bytes=1_000_000))
    assert found == [{"a": 1}]
    assert "nested more than 64" in refused[0].error
    assert "max_row_bytes" in refused[1].error
    assert len(refused[1].data) == 1024


def test_a_quote_that_never_closes_costs_one_row(inbox):
    write(inbox / "a.csv", 'a,b\n1,"x\n' + "2,y\n" * 1000)
    found, refused = good_and_bad(once())
    assert (len(found), [one.line for one in refused]) == (1000, [2])


class Recursive(NamedTuple):
    next: Optional["Recursive"]


class Loose(NamedTuple):
    value: int | str


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"format": "xml"}, "format must be one of"),
        ({"schema": dict}, "NamedTuple class or a pyarrow.Schema"),
        ({"schema": Recursive}, "holds itself"),
        ({"schema": Loose}, "'value' of the schema has the type"),
        ({"schema": Everything, "format": "csv"}, "CSV has no lists"),
        ({"schema": Order, "format": "text"}, "no fields"),
        ({"schema": Order, "event_time": "at"}, "no field of that name"),
        ({"format": Csv(header=False)}, "needs a schema"),
        ({"format": Csv("§")}, "ASCII"),
        ({"format": Csv(encoding="klingon")}, "klingon"),
        ({"format": Csv(timezone="Mars/Olympus")}, "Mars/Olympus"),
        ({"max_out_of_orderness": 5}, "event_time"),
        ({"after_read": "remove"}, '"delete" or a folder'),
        ({"after_read": "./in/"}, "the one that the files are read from"),
        ({"after_read": "."}, "or holds that"),
        ({"after_read": __file__}, "is a file"),
        ({"after_read": "s3://bucket/done"}, "same bucket"),
    ],
)
def test_wrong_arguments_are_refused_at_once(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ReadFiles("in", **arguments)


def test_an_unknown_scheme_is_refused():
    with pytest.raises(ValueError, match="hdfs:// cannot be read"):
        ReadFiles("hdfs://a/b/*.csv")
