"""Watch on FnApiRunner."""

import dataclasses
import datetime
import hashlib
import pathlib
import pickle
import random
import time
from decimal import Decimal

import apache_beam as beam
import pytest
from apache_beam import coders
from apache_beam.io import watch as beams
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.window import SlidingWindows, TimestampedValue
from apache_beam.utils.timestamp import MIN_TIMESTAMP, Duration, Timestamp

import wellhead
from support import observers
from support.pipelines import elements, pipeline, timed
from support.polls import Listings, Noted
from wellhead import PollResult, Watch, _native, after_iterations
from wellhead._beam.keys import KeyEncoder, deterministic, key_encoder
from wellhead._beam.tracker import Tracker
from wellhead._contracts.poll import PollAdapter
from wellhead._watch.settings import WatchSettings
from wellhead._watch.transform import _python_poll


def watch(poll_fn, inputs=("x",), poll_interval=0, **arguments):
    return lambda p: p | beam.Create(inputs) | Watch(poll_fn, poll_interval, **arguments)


def outputs(build, **options):
    return [output for _, output in elements(build, **options)]


def at(value, micros):
    return TimestampedValue(value, Timestamp(micros=micros))


@pytest.mark.parametrize("hash", ["murmur3", "sha256"])
def test_each_input_emits_each_output_once(hash, journal):
    poll = Listings(journal, {"x": [["a", "a"], ["b", "a"], ["c", "b"]], "y": [[], ["a"]]})
    output = elements(watch(poll, ["x", "y"], hash=hash))
    assert sorted(output) == [("x", "a"), ("x", "b"), ("x", "c"), ("y", "a")]


def test_a_round_is_sorted_by_time_and_the_first_of_a_key_wins(journal):
    poll = Listings(journal, {"x": [[at("b1", 9), at("a1", 5), at("b2", 1)], [at("a2", 11)]]})
    output = timed(watch(poll, output_key_fn=lambda text: text[0]))
    assert output == [(("x", "a1"), 5), (("x", "b1"), 9)]


def test_a_round_larger_than_a_chunk_arrives_whole():
    output = timed(watch(lambda _: PollResult.complete(at(n, -n) for n in range(10_000))))
    assert output == [(("x", n), -n) for n in reversed(range(10_000))]


def test_the_cursor_drops_what_is_beyond_the_allowed_lateness(journal):
    listings = [[at("a", 100)], [at("a", 100), at("in time", 90), at("too old", 89)]]
    lateness = datetime.timedelta(microseconds=10)
    build = watch(
        Listings(journal, {"x": listings}), timestamp_cursor=True, allowed_lateness=lateness
    )
    assert outputs(build) == ["a", "in time"]


def test_the_watermark_is_explicit_or_the_earliest_new_output(journal, warnings):
    results = [
        PollResult.incomplete([]),
        PollResult.incomplete([at("a", 30), at("b", 20)]),
        PollResult.incomplete([at("b", 20), at("c", 90)]).with_watermark(Timestamp(micros=41)),
        PollResult.incomplete([at("late", 40)]),
        PollResult.complete([]),
    ]

    def poll(_):
        journal.write("poll")
        return results[len(journal.values("poll")) - 1]

    with observers.residuals() as bundles:
        assert outputs(watch(poll)) == ["b", "a", "c", "late"]
    assert observers.watermarks(bundles) == [MIN_TIMESTAMP.micros, 20, 41, 41]
    assert sum("behind its watermark" in warning for warning in warnings()) == 1


def test_the_watermark_starts_at_the_time_of_the_input(journal):
    with observers.residuals() as bundles, pipeline() as p:
        inputs = p | beam.Create(["x"]) | beam.Map(at, 7000)
        inputs | Watch(Noted(journal), 0, after_iterations(2))
    assert observers.watermarks(bundles) == [7000]


def test_outputs_stay_in_the_windows_of_their_input():
    output = elements(
        lambda p: (
            p
            | beam.Create(["x"])
            | beam.Map(at, 15_000_000)
            | beam.WindowInto(SlidingWindows(20, 10))
            | Watch(lambda _: PollResult.complete(["a"], timestamp=99), 0)
            | beam.Map(lambda _, window=beam.DoFn.WindowParam: float(window.start))
        )
    )
    assert sorted(output) == [0, 10]


def test_a_repeated_bundle_polls_from_the_same_state():
    build = watch(lambda _: PollResult.incomplete(["a", "b"]), termination=after_iterations(3))
    assert outputs(build, runner=FnApiRunner(bundle_repeat=1)) == ["a", "b", "a", "b"]


@pytest.mark.parametrize("seed", range(3))
def test_runner_splits_throw_no_poll_away_and_add_none(seed, journal):
    def slow_poll(name):
        journal.write("poll", name)
        time.sleep(0.02)
        return PollResult.incomplete(range(3 * journal.values("poll").count(name)))

    def slow_sink(pair):
        time.sleep(0.005)
        return pair

    build = watch(slow_poll, ["x", "y"], termination=after_iterations(8))
    with observers.splitting("Watch/Poll", random.Random(seed), 0.04) as answers:
        output = elements(
            lambda p: build(p) | beam.Map(slow_sink), direct_running_mode="multi_threading"
        )
    assert sorted(output) == [(name, n) for name in "xy" for n in range(24)]
    assert sorted(journal.values("poll")) == ["x"] * 8 + ["y"] * 8
    assert any(answer and answer.channel_splits for answer in answers)


def engine_of(poll, coder, paired):
    place = 0, 0, _native.RunnerProfile("fnapi"), None, None
    settings = WatchSettings(interval=0, termination=("never", None))
    engine = _native.Engine.of_watch(place, settings, (poll, None), coder, paired)
    engine.start_bundle()
    return engine


def chunks_of(engine, restriction):
    return engine.begin(_native.Tracker(restriction), "x", {}).next()


def test_a_split_can_be_placed_before_beam_has_sized_the_first_chunk():
    coder = coders.StrUtf8Coder()
    poll = _python_poll(PollAdapter(lambda _: PollResult.incomplete([])), None, coder)
    progress = Tracker(engine_of(poll, coder, paired=True).initial("x", 0)).current_progress()
    assert progress.with_completed(float("nan")).fraction_completed == 0
    assert progress.with_completed(10**9).fraction_completed > 0.99


def test_the_primary_of_a_split_replays_its_round_through_the_output_coder():
    coder = coders.StrUtf8Coder()
    poll = _python_poll(PollAdapter(lambda _: PollResult.incomplete([at("a", 5)])), None, coder)
    engine = engine_of(poll, coder, paired=True)
    tracker = _native.Tracker(engine.initial("x", 0))
    assert engine.begin(tracker, "x", {}).next()
    primary, residual = tracker.try_split(0.5)

    stored = _native.Restriction.decode(primary.encode(coder), coder)
    assert chunks_of(engine, stored) == [(5, ([("x", "a")], None))]
    assert chunks_of(engine, residual) == []


def test_watch_is_unbounded_and_survives_the_runner_api(journal):
    p = pipeline()
    output = watch(Noted(journal, ("a",)), termination=after_iterations(2))(p)
    assert not output.is_bounded
    output | journal.sink()
    beam.Pipeline.from_runner_api(p.to_runner_api(), FnApiRunner(), p.options).run()
    assert journal.values("out") == [["x", "a"]]


def test_the_output_type_comes_from_the_annotation_or_the_poll_fn():
    def annotated(_) -> PollResult[int]: ...

    def beams_annotated(_) -> beams.PollResult[int]: ...

    class Coded(wellhead.PollFn):
        def default_output_coder(self):
            return coders.VarIntCoder()

    for poll in (annotated, beams_annotated, Coded()):
        assert watch(poll)(pipeline()).element_type == beam.typehints.Tuple[str, int]


def test_keys_are_told_apart_as_their_coder_does():
    listed = ["1", b"1", 1, 1.0, True, (1,), {"a": 1, "b": 2}, {"b": 2, "a": 1}, 1]
    assert outputs(watch(lambda _: PollResult.complete(listed))) == listed[:7]


@pytest.mark.parametrize(
    ("coder", "keys"),
    [
        (coders.StrUtf8Coder(), ["", "a", "é" * 200]),
        (coders.BytesCoder(), [b"", b"\0\xff"]),
        (coders.VarIntCoder(), [0, 127, 128, -1, 2**63 - 1, -(2**63)]),
        (coders.FastPrimitivesCoder(), ["", "é" * 200, b"", b"\xff", 0, 300, -5, 2**80, True]),
    ],
)
def test_rusts_shortcuts_hash_the_same_bytes_as_the_coder(coder, keys):
    def watcher(encoder):
        adapter = PollAdapter(lambda _: PollResult.incomplete(keys))
        return engine_of(_native.PythonPoll(adapter, None, encoder), coder, paired=False)

    fast = key_encoder(deterministic(coder))
    plain = watcher(KeyEncoder(fast.encode, None, None, None))
    tracker = _native.Tracker(plain.initial("x", 0))
    polled = dict(plain.begin(tracker, "x", {}).finish().metrics)
    _, residual = tracker.try_split(0)
    assert polled["seen_keys"] == len(keys)
    assert chunks_of(watcher(fast), residual) == []


def test_a_poll_result_behaves_as_beams_does():
    result = PollResult.incomplete(iter(["a", at("b", 1)]), timestamp=5).with_watermark(2)
    assert result.outputs == (TimestampedValue("a", 5), at("b", 1))
    assert (result.watermark, result.is_complete) == (Timestamp(2), False)
    assert PollResult.complete([]).is_complete
    assert pickle.loads(pickle.dumps(result)) == result == PollResult(result.outputs, Timestamp(2))
    assert dataclasses.replace(result, outputs=()) == PollResult((), Timestamp(2))
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.watermark = None


class TwoRoundsWithOutput(wellhead.TerminationCondition):
    def for_new_input(self, now, element):
        return 0

    def on_seen_new_output(self, now, state):
        return state + 1

    def can_stop_polling(self, now, state):
        return state == 2

    def state_coder(self):
        return coders.VarIntCoder()


class Wrapping(beams.TerminationCondition):
    """A condition on Beam's base class that calls a built-in one."""

    def __init__(self, inner):
        self.for_new_input = inner.for_new_input
        self.on_seen_new_output = inner.on_seen_new_output
        self.on_poll_complete = inner.on_poll_complete
        self.can_stop_polling = inner.can_stop_polling
        self.state_coder = inner.state_coder


# The clock shows the number of polls so far. The third and fifth find something new.
@pytest.mark.parametrize(
    ("termination", "polls"),
    [
        (None, 20),
        (wellhead.never(), 20),
        (beams.never(), 20),
        (after_iterations(1), 1),
        (wellhead.after_total_of(4), 5),
        (wellhead.after_total_of(datetime.timedelta(seconds=4)), 5),
        (wellhead.after_total_of(Duration(4)), 5),
        (wellhead.after_total_of(len), 7),
        (beams.after_total_of(4), 5),
        (wellhead.after_time_since_new_output(1), 7),
        (wellhead.after_time_since_new_output(len), 12),
        (wellhead.either_of(after_iterations(9), wellhead.after_total_of(2)), 3),
        (wellhead.all_of(after_iterations(9), wellhead.after_total_of(2)), 9),
        (beams.after_total_of(2) | after_iterations(9), 3),
        (beams.after_total_of(2) & after_iterations(9), 9),
        (TwoRoundsWithOutput(), 5),
        (TwoRoundsWithOutput() & after_iterations(8), 8),
        (Wrapping(wellhead.after_time_since_new_output(1) & after_iterations(9)), 9),
    ],
)
def test_termination(termination, polls, journal):
    poll = Listings(journal, {"length": [[], [], ["a"], ["a"], ["b"], *[[]] * 15]})
    clock = {"now_fn": lambda: len(journal.values("poll"))}
    elements(watch(poll, ["length"], termination=termination, **clock))
    assert len(journal.values("poll")) == polls


@dataclasses.dataclass(frozen=True)
class Priced:
    price: object


NOON = datetime.datetime(2024, 5, 1, 12, tzinfo=datetime.UTC)
# The keys of each list are equal, and differ from all others.
EQUAL_KEYS = [
    [NOON, NOON.astimezone(datetime.timezone(datetime.timedelta(hours=2)))],
    [NOON + datetime.timedelta(microseconds=1)],
    [NOON.replace(tzinfo=None)],
    [datetime.datetime.min.replace(tzinfo=datetime.timezone.max)],
    [NOON.date()],
    [NOON.date().isoformat()],
    [NOON.time()],
    [Decimal("1.50"), Decimal("15e-1")],
    [Decimal("1.5" + "0" * 40 + "1")],
    [Decimal(0), Decimal("-0.00")],
    [beam.Row(a=1, b=NOON)],
    [beam.Row(a=1, c=NOON)],
    [("id", NOON)],
    [["id", NOON]],
    [{"a": Decimal(1), NOON: 2}, {NOON: 2, "a": Decimal("1.0")}],
    [frozenset({NOON.date(), "a"})],
    [Priced(Decimal(1))],
    [Priced(Decimal(2))],
    [pathlib.Path("a/b"), pathlib.Path("a//b/")],
]


def test_keys_may_hold_dates_decimals_and_rows(state):
    def new_in(keys):
        watch = wellhead.Watch(
            lambda _: PollResult.incomplete(keys), 1, after_iterations(1), state=state
        )
        return [
            key for _, key in elements(lambda p: p | beam.Create(["x"], reshuffle=False) | watch)
        ]

    assert new_in([key for equal in EQUAL_KEYS for key in equal]) == [e[0] for e in EQUAL_KEYS]
    assert new_in([key for equal in EQUAL_KEYS for key in equal]) == []


def test_the_bytes_of_such_keys_stay_as_state_files_have_them():
    encode = key_encoder(deterministic(coders.FastPrimitivesCoder())).encode
    digest = hashlib.sha256(b"".join(encode(equal[0]) for equal in EQUAL_KEYS))
    assert digest.hexdigest()[:16] == "0c4ec0b7b108c866"
