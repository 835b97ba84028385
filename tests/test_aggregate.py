"""Aggregate gives what Beam's GroupBy gives, and refuses what it cannot."""

import datetime
import math
import pickle
import random
import re
import uuid
from decimal import Decimal
from typing import NamedTuple

import apache_beam as beam
import polars as pl
import pyarrow as pa
import pytest
from apache_beam.testing import test_stream
from apache_beam.transforms import trigger
from apache_beam.transforms.window import (
    FixedWindows,
    GlobalWindow,
    GlobalWindows,
    Sessions,
    SlidingWindows,
    TimestampCombiner,
    TimestampedValue,
)
from apache_beam.utils.timestamp import Duration, Timestamp

from support.pipelines import elements, pipeline
from support.rows import Order
from wellhead import Aggregate, ReadFiles

TIME = "__event_time"
SCHEMA = pa.schema(
    {
        "name": pa.string(),
        "kind": pa.int32(),
        "whole": pa.int64(),
        "part": pa.float64(),
        TIME: pa.timestamp("us", "UTC"),
    }
)
PLAIN = {
    "sum": lambda values: sum(values) if values else None,
    "count": len,
    "min": lambda values: min(values, default=None),
    "max": lambda values: max(values, default=None),
    "mean": lambda values: sum(values) / len(values) if values else None,
}
RESULTS = {f"{f}_{field}": (field, f) for f in PLAIN for field in ("whole", "part")}
RESULTS |= {"first": ("name", "min"), "names": ("name", "count")}


class WithoutNulls(beam.combiners.ToListCombineFn):
    def __init__(self, function):
        self.function = function

    def extract_output(self, values):
        return PLAIN[self.function]([value for value in values if value is not None])


def random_rows(rng, count, seconds):
    """Most are on the edge of a second, or a microsecond from it."""

    def maybe(value):
        return None if rng.random() < 0.25 else value

    return [
        {
            "name": maybe(rng.choice(["", "a", "b", "é\0"])),
            "kind": maybe(rng.randrange(-1, 2)),
            "whole": maybe(rng.choice([rng.randrange(-9, 9), 2**63 - 1, -(2**63)])),
            # Sums of these are exact in any order.
            "part": maybe(rng.randrange(-80, 80) / 8),
            TIME: rng.choice(seconds) * 10**6 + rng.choice([0, 0, -1, 1, rng.randrange(10**6)]),
        }
        for _ in range(count)
    ]


def as_batch(rows):
    return pa.RecordBatch.from_pylist(rows, SCHEMA)


def _placed(
    row, w=beam.DoFn.WindowParam, at=beam.DoFn.TimestampParam, pane=beam.DoFn.PaneInfoParam
):
    start = None if isinstance(w, GlobalWindow) else w.start.micros
    return [start, at.micros, pane.timing, repr(row._asdict())]


def both_ways(lists, keys, windowing, journal):
    """Takes lists of rows. Notes the results of Aggregate and of Beam, each with its place."""
    ours = lists | beam.Map(as_batch) | Aggregate(keys, windowing, rows=("*", "count"), **RESULTS)
    ours | "Ours" >> beam.Map(_placed) | journal.sink("ours")
    group = (
        beam.GroupBy(*keys).force_tuple_keys().aggregate_field(TIME, WithoutNulls("count"), "rows")
    )
    for name, (field, function) in RESULTS.items():
        group = group.aggregate_field(field, WithoutNulls(function), name)
    (
        lists
        | beam.FlatMap(lambda rows: rows)
        | beam.Map(lambda row: TimestampedValue(beam.Row(**row), Timestamp(micros=row[TIME])))
        | windowing
        | group
        | "Beams" >> beam.Map(_placed)
        | journal.sink("beams")
    )


def check_equal(journal):
    ours, beams = (sorted(journal.values(kind), key=repr) for kind in ("ours", "beams"))
    assert ours == beams
    assert ours
    return ours


def random_windows(rng):
    size, period, offset = (rng.randrange(1, 12) / 2 for _ in range(3))
    return rng.choice(
        [FixedWindows(size), FixedWindows(size, offset), SlidingWindows(size, period, offset)]
    )


KEYS = [[], ["name"], ["kind"], ["name", "kind"]]


@pytest.mark.parametrize("seed", range(24))
def test_it_equals_beams_group_by(seed, journal):
    rng = random.Random(seed)
    windows = GlobalWindows() if seed < 4 else random_windows(rng)
    lists = [random_rows(rng, rng.randrange(40), range(-8, 8)) for _ in range(5)]
    with pipeline() as p:
        both_ways(p | beam.Create(lists), KEYS[seed % 4], beam.WindowInto(windows), journal)
    check_equal(journal)


DISCARDING, ACCUMULATING = (
    trigger.AccumulationMode.DISCARDING,
    trigger.AccumulationMode.ACCUMULATING,
)
LATE = {
    "dropped": {},
    "added": {"allowed_lateness": 3, "accumulation_mode": ACCUMULATING},
    "apart": {"allowed_lateness": 3, "accumulation_mode": DISCARDING},
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("late", LATE)
def test_it_equals_beams_group_by_with_late_rows(late, seed, prism, journal):
    rng, stream = random.Random(seed), test_stream.TestStream()
    windows, given = [FixedWindows(2), SlidingWindows(3, 2)][seed % 2], 0
    # Before 1970, Beam's own would crash Prism.
    for now in range(20, 44, 3):
        rows = random_rows(rng, 30, range(now - 8, now + 4))
        # Beam's shuffles keep no microseconds.
        rows = [row | {TIME: row[TIME] // 1000 * 1000} for row in rows]
        stream.advance_watermark_to(now).add_elements([TimestampedValue(pickle.dumps(rows), now)])
        given += len(rows)

    def build(p):
        lists = p | stream.advance_watermark_to_infinity() | beam.Map(pickle.loads)
        both_ways(lists, KEYS[seed], beam.WindowInto(windows, **LATE[late]), journal)

    prism.run(build)
    results = check_equal(journal)
    timings = {timing for _, _, timing, _ in results}
    assert (late == "dropped") == (timings == {1})
    if late != "added" and isinstance(windows, FixedWindows):
        assert 0 < sum(int(re.search(r"'rows': (\d+)", row)[1]) for *_, row in results) < given


def test_windows_before_1970_close_one_by_one_on_prism(prism, journal):
    stream = test_stream.TestStream()
    for second in range(-4, 2):
        stream.advance_watermark_to(second).add_elements([TimestampedValue(b"%d" % second, second)])

    def batch_of(second):
        return pa.record_batch({"x": [second], TIME: pa.array([second], pa.timestamp("s"))})

    def build(p):
        batches = p | stream.advance_watermark_to_infinity() | beam.Map(int) | beam.Map(batch_of)
        batches | Aggregate(None, FixedWindows(2), s=("x", "sum")) | beam.Map(list) | journal.sink()

    prism.run(build)
    assert journal.values("out") == [[-7], [-3], [1]]


# The batches are not pickled with the pipeline, which would change their layout.
_given = []


def _each_given(_):
    return _given


def aggregated(batches, *arguments, **results):
    step, _given[:] = Aggregate(*arguments, **results), batches
    found = elements(lambda p: p | beam.Impulse() | beam.FlatMap(_each_given) | step)
    return sorted(map(tuple, found), key=repr)


def column(values, kind=None):
    return pa.record_batch({"x": pa.array(values, kind)})


def test_an_integer_sum_never_wraps():
    batches = [column([2**64 - 1] * 3, pa.uint64()), column([127] * 3, pa.int8())]
    total = 3 * (2**64 - 1 + 127)
    assert aggregated(batches, s=("x", "sum"), m=("x", "mean")) == [(total, total / 6)]


def test_decimals_are_summed_exactly_or_not_at_all():
    batches = [column([Decimal("0.10")] * 3), column([Decimal("1.005")]), column([2])]
    assert aggregated(batches, s=("x", "sum"), m=("x", "mean"), top=("x", "max")) == [
        (Decimal("3.305"), Decimal("0.661"), 2)
    ]
    with pytest.raises((ValueError, RuntimeError), match=r'"x" has .* more than 38 digits'):
        aggregated([column([Decimal("9" * 38)] * 2)], s=("x", "sum"))


LONG = "12345678901234567890.123456789012345678"


@pytest.mark.parametrize(
    ("values", "total", "mean"),
    [
        (["1", "1", "2"], "4", "1.333333333333333333"),
        (["-2", "0", "0"], "-2", "-0.666666666666666667"),
        (["1.5", "-1.5"], "0", "0"),
        (["1e-18", "0"], "1E-18", "0"),
        (["3e-18", "0"], "3E-18", "2E-18"),
        ([LONG], LONG, LONG),
    ],
)
def test_a_decimal_result_keeps_its_digits_and_fits_its_column(values, total, mean):
    batch = column(list(map(Decimal, values)), pa.decimal128(38, 18))
    (results,) = aggregated([batch], s=("x", "sum"), m=("x", "mean"))
    assert list(map(str, results)) == [total, mean]


def test_the_zeros_of_a_wide_decimal_do_not_count_as_digits():
    batch = column([Decimal(2), Decimal("-10.25"), Decimal(2)], pa.decimal256(76, 38))
    found = aggregated([batch], s=("x", "sum"), low=("x", "min"), high=("x", "max"))
    assert found == [(Decimal("-6.25"), Decimal("-10.25"), 2)]
    ones = column([Decimal(1), Decimal("0.5"), Decimal(1)], batch["x"].type)
    assert aggregated([ones], s=("x", "sum")) == [(Decimal("2.5"),)]
    assert sorted(aggregated([batch], "x", n=("*", "count"))) == [(Decimal("-10.25"), 1), (2, 2)]
    large = column([Decimal(10**21), Decimal(2)], batch["x"].type)
    assert aggregated([large], s=("x", "sum"), high=("x", "max")) == [(10**21 + 2, 10**21)]
    apart = [Decimal("1e-20"), Decimal(10**21), Decimal(-(10**21)), Decimal("-1e-20")]
    found = aggregated([column(apart, batch["x"].type)], low=("x", "min"), high=("x", "max"))
    assert found == [(-(10**21), 10**21)]
    small = column([Decimal("1e-20"), Decimal(0), Decimal(0)], pa.decimal128(38, 30))
    assert aggregated([small], m=("x", "mean")) == [(Decimal("3.333333333e-21"),)]
    with pytest.raises((ValueError, RuntimeError), match="more than 38 digits"):
        aggregated([column([Decimal("2." + "1" * 38)], batch["x"].type)], s=("x", "sum"))


def test_a_decimal_mean_has_as_many_places_as_38_digits_leave():
    large = column([Decimal(10**36), Decimal(0), Decimal(0)])
    assert aggregated([large], m=("x", "mean")) == [(Decimal("3" * 36 + ".33"),)]
    with pytest.raises((ValueError, RuntimeError), match="more than 38 digits"):
        aggregated([column([Decimal(6 * 10**37)] * 2)], s=("x", "sum"))


@pytest.mark.parametrize("kind", [pa.timestamp("ns"), pa.time64("ns"), pa.duration("ns")])
def test_times_that_python_cannot_tell_apart_are_one_key(kind):
    assert [n for _, n in aggregated([column([1, 2], kind)], "x", n=("*", "count"))] == [2]


def test_a_data_frame_may_have_a_column_of_nulls():
    frame = pl.DataFrame(column([1, 2])).with_columns(nothing=None)
    assert aggregated([frame], s=("x", "sum"), n=("nothing", "count")) == [(3, 0)]


def test_missing_or_misnamed_windows_are_refused_with_the_remedy():
    with pytest.raises(ValueError, match="Pass a windowing"):
        pipeline() | ReadFiles("in/*.csv", batches="arrow") | Aggregate(n=("*", "count"))
    with pytest.raises(TypeError, match="as windowing, not as window"):
        Aggregate("x", window=FixedWindows(60))


def test_true_counts_as_one_and_nan_is_the_greatest_number():
    assert aggregated([column([True, None, False, True])], s=("x", "sum")) == [(2,)]
    ((least, most),) = aggregated([column([math.nan, 1.0, 2.0])], a=("x", "min"), b=("x", "max"))
    assert (least, math.isnan(most)) == (1.0, True)


MOMENT = datetime.datetime(1969, 12, 31, 23, 59, 59, 999_999)


@pytest.mark.parametrize(
    ("less", "more"),
    [
        (False, True),
        (b"\0", b"\xff"),
        (Decimal("-1.5"), Decimal("0.5")),
        (MOMENT.date(), datetime.date(2026, 1, 1)),
        (datetime.time(1), MOMENT.time()),
        (MOMENT, MOMENT.replace(year=2026)),
        (MOMENT.replace(tzinfo=datetime.UTC), MOMENT.replace(year=2026, tzinfo=datetime.UTC)),
        (datetime.timedelta(-1), datetime.timedelta(1)),
        (uuid.UUID(int=1), uuid.UUID(int=2**100)),
    ],
)
def test_keys_and_extremes_of_other_types(less, more):
    batch = column([more, less, None, more])
    assert aggregated([batch], a=("x", "min"), b=("x", "max")) == [(less, more)]
    assert set(aggregated([batch], "x", n=("*", "count"))) == {(less, 1), (more, 2), (None, 1)}


def test_a_key_is_the_same_in_any_layout():
    kinds = [
        pa.string(),
        pa.large_string(),
        pa.string_view(),
        pa.dictionary(pa.int8(), pa.string()),
    ]
    batches = [column(["b", "a", None], kind).slice(1) for kind in kinds]
    batches += [pl.DataFrame({"x": ["a"]}), pa.Table.from_batches(batches[:1] * 2), column([None])]
    assert aggregated(batches, "x", n=("x", "count")) == [("a", 7), (None, 0)]
    numbers = [column([0.0, -0.0]), column([0.0], pa.float32())]
    assert aggregated(numbers, "x", n=("*", "count")) == [(0.0, 3)]
    decimals = [column([Decimal("1.50")]), column([Decimal("1.5")])]
    assert aggregated(decimals, "x", n=("*", "count")) == [(Decimal("1.5"), 2)]


def test_keys_alone_and_no_rows():
    assert aggregated([column([1, 1, 2])], "x") == [(1,), (2,)]
    assert aggregated([column([], pa.int64())], n=("*", "count")) == []


def test_more_groups_than_a_bundle_keeps_at_once():
    times = pa.array([0] * 40_000, pa.timestamp("s"))
    keys = pa.record_batch({"x": [f"{n:01000}" for n in range(40_000)], TIME: times})
    counts = aggregated([keys] * 3 + [keys.take([0])], "x", FixedWindows(1), n=("*", "count"))
    assert [count for _, count in counts] == [4] + [3] * 39_999


def test_a_window_of_many_slices():
    seconds = pa.array(range(200), pa.timestamp("s"))
    batch = pa.record_batch({"x": range(200), TIME: seconds})
    sums = [total for (total,) in aggregated([batch], None, SlidingWindows(150, 1), s=("x", "sum"))]
    windows = (range(max(0, start), min(200, start + 150)) for start in range(-149, 200))
    assert sorted(sums) == sorted(map(sum, windows))


@pytest.mark.parametrize("name", ["total", "in all", "_x"])
@pytest.mark.parametrize("run", ["fn_api", "prism"], indirect=True)
def test_results_cross_a_shuffle_whatever_their_names(name, run, journal):
    def build(p):
        sums = p | beam.Create([column([2**62] * 4)]) | Aggregate(**{name: ("x", "sum")})
        sums | beam.Reshuffle() | beam.Map(getattr, name) | journal.sink()

    run(build)
    assert journal.values("out") == [2**64]


def test_beams_group_by_takes_the_results():
    def build(p):
        counts = p | beam.Create([column([1, 1, 2, 2, 3])]) | Aggregate("x", n=("*", "count"))
        return counts | beam.GroupBy("n").aggregate_field("x", sum, "xs")

    assert sorted(map(tuple, elements(build))) == [(1, 3), (2, 3)]


def timed_column(values, kind=None):
    return column([1] * len(values)).append_column(TIME, pa.array(values, kind))


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([pa.record_batch({"y": [1]})], r'needs the field "x", but the batch has only \["y"\]'),
        ([column(["1"])], "type Utf8, but sum needs numbers. Give the read a schema"),
        ([column([MOMENT])], "type Timestamp.*sum needs numbers"),
        ([pa.record_batch([[1], [2]], names=["x", "x"])], "twice"),
        ([column([1])], f'no column "{TIME}".*Keep that column'),
        ([timed_column([1])], "type Int64, but must hold timestamps"),
        ([timed_column([0, None], pa.timestamp("s"))], "has a null"),
        ([timed_column([2**62], pa.timestamp("s"))], "beyond Beam's range"),
        ([{"x": 1}], 'of the type dict. Give the read batches="arrow"'),
        ([[1]], "of the type list"),
    ],
)
def test_an_unfit_batch_is_refused(batches, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        aggregated(batches, None, FixedWindows(1), s=("x", "sum"))


def test_a_field_whose_type_changes_is_refused():
    with pytest.raises((ValueError, RuntimeError), match='"x" has another type in one batch'):
        aggregated([column([1]), column(["a"])], s=("x", "max"))


class Basket(NamedTuple):
    items: list[str]


@pytest.mark.parametrize(
    ("schema", "step", "message"),
    [
        (Order, Aggregate("users", n=("*", "count")), r'"users", but .*"path", "user", "amount"'),
        (Order, Aggregate(n=("day", "mean")), "type Date32, but mean needs numbers"),
        (Basket, Aggregate("items"), "but a key needs numbers, text"),
        (Order, beam.WindowInto(FixedWindows(1)) | Aggregate("user"), "Aggregate's windowing"),
    ],
)
def test_what_does_not_fit_a_read_is_refused_when_the_pipeline_is_built(schema, step, message):
    batches = pipeline() | ReadFiles("in", schema=schema, with_path=True, batches="arrow")
    with pytest.raises(ValueError, match=message):
        batches | step


def windowed(**arguments):
    return beam.WindowInto(FixedWindows(1), accumulation_mode=DISCARDING, **arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"keys": None}, "needs 1 to 1000 keys and results"),
        ({"keys": "self"}, "cannot have a field named 'self'"),
        ({"keys": 1}, "keys must be"),
        ({"keys": {"a", "b"}}, "keys must be"),
        ({"x": ("y", "sum")}, "field 'x' twice"),
        ({"n": "count"}, "a field and a function"),
        ({"n": ("y", sum)}, "a field and a function"),
        ({"n": ("y", "median")}, r'one of \["sum", .*not "median"'),
        ({"windowing": 60}, "such as FixedWindows"),
        ({"windowing": Sessions(1)}, r"not Sessions. Use wellhead.Unbatch"),
        ({"windowing": windowed(timestamp_combiner=TimestampCombiner.OUTPUT_AT_LATEST)}, "end of"),
        ({"windowing": windowed(trigger=trigger.Repeatedly(trigger.AfterCount(5)))}, "AfterCount"),
        ({"windowing": SlidingWindows(1, Duration(-1))}, "at least a microsecond"),
    ],
)
def test_wrong_arguments_are_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Aggregate(**{"keys": "x"} | arguments)
