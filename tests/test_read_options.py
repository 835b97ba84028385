"""The details of dedup, bounds, drain, backlog, fairness and retry, on FnApiRunner."""

import dataclasses
import math
import time
import types

import apache_beam as beam
import numpy
import pytest
from apache_beam.pvalue import TaggedOutput
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.timestamp import MIN_TIMESTAMP, Timestamp
from google.protobuf import wrappers_pb2

from support import observers
from support.counting import Numbers
from support.pipelines import elements, metrics, pipeline, timed
from support.sources import (
    Await,
    Backlogged,
    Block,
    Fail,
    Idle,
    IdSource,
    Reader,
    Record,
    Refused,
    Source,
    records,
)
from wellhead import ReadAllFromUnboundedSources, ReadFromUnboundedSource, WatermarkPolicy
from wellhead._beam.dofn import SplittableDoFn
from wellhead._read import dedup


def read(source, poll_interval=0, **arguments):
    return lambda p: p | ReadFromUnboundedSource(source, poll_interval, **arguments)


def test_an_id_is_dropped_after_a_checkpoint_and_records_keep_their_times():
    script = [Record("a", 5_000_001), Record("b", 3), Idle(), Record("a again", 9)]
    assert sorted(timed(read(IdSource([script])))) == [("a", 5_000_001), ("b", 3)]


def test_an_id_is_forgotten_after_the_horizon():
    script = [Record("a"), Idle(), Record("a again")]
    build = read(IdSource([script]), dedup_horizon=0.001)
    assert elements(lambda p: build(p) | beam.Map(lambda r: time.sleep(0.01) or r)) == [
        "a",
        "a again",
    ]


@pytest.mark.parametrize("forgets", [False, True])
def test_ids_outlast_bundles_with_or_without_the_workers_memory(
    forgets, prism, journal, monkeypatch
):
    if forgets:
        monkeypatch.setattr(dedup._InMemory, "take", lambda *_: None)
    script = [*records("ab"), Await("out", 2), *records("bc"), Await("out", 3), *records("acd")]
    prism.run(lambda p: read(IdSource([script], journal), 0.02)(p) | journal.sink())
    assert sorted(journal.values("out")) == list("abcd")


def test_records_with_one_time_keep_it_and_are_not_taken_for_beams_own_wrappers():
    values = [*range(3000), TimestampedValue(1, 2), TaggedOutput("tag", 3), *range(3000)]
    script = [Record(value, place // 700) for place, value in enumerate(values)]
    found = timed(lambda p: read(Source([script]))(p) | beam.Map(lambda it: type(it).__name__))
    assert found == [(type(record.value).__name__, record.micros) for record in script]


def test_an_empty_id_is_an_error():
    with pytest.raises(TypeError, match=r"IdReader\.get_current_record_id\(\)"):
        elements(read(IdSource([records([[b""]])])))


def test_dedup_does_not_push_direct_runner_onto_the_bundle_based_one(tmp_path):
    # With no Prism to be had, DirectRunner takes FnApiRunner unless a step rules that out.
    options = {"prism_location": str(tmp_path / "no-prism"), "update_compatibility_version": "2.76"}
    assert elements(read(IdSource([records("aa")])), "DirectRunner", **options) == ["a"]


def test_read_all_dedups_each_source_apart_and_only_when_told_to():
    def build(**arguments):
        sources = beam.Create([IdSource([records("ab"), records("a")]), IdSource([records("bc")])])
        return lambda p: p | sources | ReadAllFromUnboundedSources(**arguments)

    assert sorted(elements(build(dedup=True))) == ["a", "b", "b", "c"]
    with pytest.raises(ValueError, match="dedup=True"):
        elements(build())
    with pytest.raises(ValueError, match=r"Source\.requires_deduping\(\) is not true"):
        elements(
            lambda p: p | beam.Create([Source([[]])]) | ReadAllFromUnboundedSources(dedup=True)
        )


@pytest.mark.parametrize("count", [0, 1, 7, 100])
def test_a_counted_read_is_bounded_exact_and_finalized(count, journal):
    scripts = [records(range(3)), [Idle(until=math.inf)], records(range(10, 999))]
    build = read(Source(scripts, journal), 60, max_num_records=count, max_records_per_bundle=30)
    assert build(pipeline()).is_bounded
    assert len(set(output := elements(build))) == len(output) == count
    assert sum(dict(journal.values("ack")).values()) == count
    assert sorted(journal.values("open")) == sorted(journal.values("close"))


def test_a_timed_read_ends_beside_a_busy_and_a_quiet_split(journal):
    busy = [step for n in range(9999) for step in (Block(0.05), Record(n))]
    source = Source([[Idle(until=math.inf)], busy], journal)
    output = elements(read(source, 3600, max_read_time=1, max_read_time_seconds=3600))
    assert 1 <= len(output) <= 21
    assert dict(journal.values("ack"))[1] == 2 * len(output)
    assert sorted(journal.values("close")) == [0, 1]


def test_a_drain_in_mid_read_closes_the_reader_and_finalizes_the_last_mark(journal, monkeypatch):
    truncate = SplittableDoFn.truncate

    def from_the_third_bundle(dofn, element, restriction):
        # FnApiRunner drains from the very start, where a real drain comes at any time.
        started = [0, 10] in journal.values("ack")
        return truncate(dofn, element, restriction) if started else restriction

    monkeypatch.setattr(SplittableDoFn, "truncate", from_the_third_bundle)
    build = read(Source([records(range(99))], journal), max_records_per_bundle=5)
    assert elements(build, FnApiRunner(is_drain=True)) == list(range(10))
    assert journal.values("open") == journal.values("close") == [0]
    assert journal.values("ack")[-1] == [0, 10]


def test_a_drain_before_the_first_record_opens_no_reader(journal):
    assert elements(read(Source([records("a")], journal)), FnApiRunner(is_drain=True)) == []
    assert journal.values("open") == []


def test_the_backlog_is_the_size_of_the_residual_and_a_metric():
    p = pipeline()
    read(Source([records(range(5))], reader_class=Backlogged), max_records_per_bundle=2)(p)
    with observers.residuals() as bundles:
        assert metrics(p.run())["backlog_bytes"] == 3000
    sizes = [beam.coders.FloatCoder().decode(b[0].application.element[-8:]) for b in bundles]
    assert sizes == [3000, 1000]


def test_busy_splits_share_the_time_so_that_a_quiet_one_is_served(journal):
    busy = [step for n in range(60) for step in (Block(0.01), Record("busy"))]
    quiet = [step for n in range(4) for step in (Record("quiet"), Idle())]
    output = elements(read(Source([quiet, *[busy] * 8])))
    served = [index for index, value in enumerate(output) if value == "quiet"]
    # Half a second is 50 records. Each split could otherwise have had as many.
    assert served[3] - served[2] <= 100


def test_a_failing_split_backs_off_and_stalls_no_other(journal, warnings):
    scripts = [[Fail(times=3), Record("late")], records(range(5))]
    assert elements(read(Source(scripts, journal), max_records_per_bundle=1)) == [*range(5), "late"]
    first, second, third = journal.times("fail")
    assert (second - first, third - second) >= (0.1, 0.2)
    assert len(journal.values("open")) == len(journal.values("close")) == 5
    assert sum("resume from its last mark" in warning for warning in warnings()) == 1


def test_a_failure_in_mid_turn_repeats_records_and_loses_none(journal):
    output = elements(read(Source([[Idle(), *records(range(20)), Fail(), Record(20)]], journal)))
    assert output[-21:] == list(range(21))


@pytest.mark.parametrize(
    ("error", "retry"), [(TimeoutError, 0.5), (TimeoutError, 0), (KeyError, 9)]
)
def test_only_transient_errors_are_retried_and_only_for_so_long(error, retry, journal):
    with pytest.raises(error, match="on purpose"):
        elements(read(Source([[Fail(error, math.inf)]], journal), retry=retry))
    assert (len(journal.values("fail")) > 1) == (retry == 0.5)


def test_an_error_in_the_first_turn_is_retried_from_a_mark(journal):
    source = Source([[*records("abc"), Fail(), Record("d")]], journal)
    assert elements(read(source))[-3:] == list("bcd")
    assert journal.values("ack")[0] == [0, 1]


@pytest.mark.parametrize("bound", [{}, {"max_num_records": 5}])
def test_no_retry_is_made_with_a_record_in_hand_and_no_mark(bound, journal):
    class Unreadable(Reader):
        def get_current(self):
            raise ConnectionError("on purpose")

    with pytest.raises(ConnectionError, match="on purpose"):
        elements(read(Source([records("a")], journal, Unreadable), **bound))
    assert journal.values("open") == [0]


def test_a_counted_read_stays_exact_through_retries(journal):
    script = [Fail(), *records(range(9)), Fail(times=2), *records(range(9, 99))]
    p = pipeline()
    read(Source([script, records("ab")], journal), 0.05, max_num_records=40)(p) | journal.sink()
    assert metrics(p.run())["retries"] == 3
    assert sorted(journal.values("out"), key=str) == sorted([*range(38), "a", "b"], key=str)
    assert sorted(journal.values("open")) == sorted(journal.values("close"))


@pytest.mark.parametrize(
    "bound",
    [
        {"max_read_time": 1},
        {"max_num_records": 5, "retry": 0.5},
        {"max_num_records": 5, "max_read_time": 1},
    ],
)
def test_a_bounded_read_that_never_gets_through_fails(bound, journal):
    with pytest.raises(ConnectionError, match="on purpose"):
        elements(read(Source([[Fail(times=math.inf)]], journal), 0.05, **bound))


class Outage(Reader):
    """Once the journal says so, `start` takes that long and fails. Marks need no connection."""

    def start(self):
        for seconds in self.source.journal.values("down"):
            time.sleep(seconds)
            raise ConnectionError("the source is down")
        return super().start()


@pytest.mark.parametrize("seconds", [0, 1.2])
@pytest.mark.parametrize("counted", [{}, {"max_num_records": 5}])
def test_a_timed_read_with_a_stored_mark_fails_if_the_source_is_down_throughout(
    counted, seconds, journal, state
):
    source = Source([records("ab")], journal, Outage)
    assert elements(read(source, max_num_records=1, state=state)) == ["a"]
    journal.write("down", seconds)
    with pytest.raises(ConnectionError, match="the source is down"):
        elements(read(source, 0.05, max_read_time=1, state=state, **counted))


@pytest.mark.parametrize("counted", [{}, {"max_num_records": 5}])
@pytest.mark.parametrize("with_state", [False, True])
def test_so_does_one_whose_first_turn_comes_after_its_end(counted, with_state, journal, state):
    source = Source([[Fail(times=math.inf)]], journal)
    with pytest.raises(ConnectionError, match="on purpose"):
        elements(read(source, max_read_time=1e-6, state=state if with_state else None, **counted))


@pytest.mark.parametrize("counted", [{}, {"max_num_records": 5}])
def test_so_does_one_whose_retry_is_crowded_out_by_another_split(counted, journal):
    source = Source([[Fail(times=math.inf)], [Block(2), Idle(math.inf)]], journal)
    with pytest.raises(ConnectionError, match="on purpose"):
        elements(read(source, 0.05, max_read_time=1.5, **counted))


@pytest.mark.parametrize("counted", [{}, {"max_num_records": 5}])
def test_a_timed_read_that_has_got_through_ends_quietly_in_an_outage(counted, journal, state):
    source = Source([[Record("a"), Idle(), Fail(times=math.inf)]], journal)
    assert elements(read(source, max_num_records=1, state=state)) == ["a"]
    assert elements(read(source, 0.05, max_read_time=1, state=state, **counted)) == []


@pytest.mark.parametrize("bound", [{}, {"max_num_records": 120}])
def test_a_reader_that_fails_after_every_fifty_records_still_gets_through(bound):
    class RateLimited(Reader):
        served = 0

        def advance(self):
            self.served += 1
            if self.served > 50:
                raise ConnectionError("too many")
            return super().advance()

    source = Source([[Idle(), *records(range(120))]], reader_class=RateLimited)
    assert set(elements(read(source, 0.05, retry=5, **bound))) == set(range(120))


def test_failed_acknowledgements_are_counted_by_the_next_bundle():
    p = pipeline()
    read(Source([records(range(5))], mark_class=Refused), max_records_per_bundle=2)(p)
    # The marks after one, two and four records. The last has no bundle after it.
    assert metrics(p.run())["failed_acknowledgements"] == 3


def test_the_watermark_policy_trails_records_and_then_the_clock():
    policy = WatermarkPolicy(max_out_of_orderness=5, idle_timeout=3600)
    assert policy.get_watermark() == MIN_TIMESTAMP
    policy.observe(100)
    policy.observe(Timestamp(97))
    assert policy.get_watermark() == Timestamp(95)
    idle, before = WatermarkPolicy(5, idle_timeout=0), Timestamp.now()
    time.sleep(0.01)
    assert before - 5 <= idle.get_watermark() <= Timestamp.now() - 5


def test_display_data_names_the_source_and_its_bounds():
    p = pipeline()
    read(Numbers(), max_num_records=12345)(p)
    steps = p.to_runner_api().components.transforms.values()
    shown = b"".join(item.payload for step in steps for item in step.display_data)
    assert b"Numbers" in shown
    assert b"max_num_records" in shown


MEGABYTE = 2**20


@dataclasses.dataclass(slots=True)
class Slotted:
    name: str
    body: bytes


def holds_itself():
    record = types.SimpleNamespace(body="x" * MEGABYTE)
    record.parents = [record] * 3
    return record


@pytest.mark.parametrize(
    "make",
    [
        lambda: b"x" * MEGABYTE,
        lambda: ("key", {"body": "x" * MEGABYTE}),
        lambda: Record(bytearray(MEGABYTE)),
        lambda: {n: "x" * MEGABYTE if n == 1 else n for n in range(100)},
        lambda: (0, b"x" * MEGABYTE, *range(10)),
        lambda: Slotted("name", b"x" * MEGABYTE),
        lambda: wrappers_pb2.BytesValue(value=b"x" * MEGABYTE),
        lambda: numpy.zeros(MEGABYTE, "u1")[:],
        lambda: {b"x" * MEGABYTE},
        holds_itself,
    ],
    ids=["bytes", "nested", "object", "dict", "tuple", "slots", "message", "view", "set", "circle"],
)
def test_a_bundle_of_large_records_ends_at_its_bytes(make, journal):
    class Large(Reader):
        def get_current(self):
            return make()

    class Count(beam.DoFn):
        def start_bundle(self):
            self.count = 0

        def process(self, _):
            self.count += 1

        def finish_bundle(self):
            journal.write("bundle", self.count)

    source = Source([records(range(200))], reader_class=Large)
    with pipeline() as p:
        read(source, max_read_time_seconds=60)(p) | beam.ParDo(Count())
    assert [count for count in journal.values("bundle") if count] == [64, 64, 64, 8]
