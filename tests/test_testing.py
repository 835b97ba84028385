"""The test kit passes sound code, and finds one planted fault of each kind."""

import re
import time

import pytest
from apache_beam import coders
from apache_beam.transforms.window import TimestampedValue

from support.sources import (
    BeamsSource,
    Fail,
    Idle,
    IdSource,
    Mark,
    Reader,
    Record,
    Source,
    Watermark,
    records,
)
from wellhead import PollResult
from wellhead.testing import check_poll_fn, check_source

SCRIPT = [s for n in range(30) for s in (Watermark(n), Record(chr(65 + n), n), *[Idle()] * (n % 3))]


def resuming(shift):
    class Shifted(Reader):
        def __init__(self, source, mark):
            super().__init__(source, mark)
            self.position = min(max(0, self.position + shift * bool(mark)), len(self.steps))

    return Shifted


class Hasty(Reader):
    def get_watermark(self):
        return super().get_watermark() + 1


class Drifting(Source):
    def get_checkpoint_mark_coder(self):
        class Coder(coders.Coder):
            def encode(self, mark):
                return b"%d" % mark.position

            def decode(self, encoded):
                return Mark(None, 0, int(encoded) + 1)

        return Coder()


FILES = []


class Leaky(Reader):
    def start(self):
        FILES.append(open(__file__))  # noqa: SIM115
        return super().start()


@pytest.mark.parametrize(
    "source",
    [Source([SCRIPT, SCRIPT]), BeamsSource([SCRIPT]), IdSource([SCRIPT])],
    ids=["two splits", "Beam's classes", "ids"],
)
def test_a_sound_source_passes(source):
    assert check_source(lambda: source) is None


@pytest.mark.parametrize(
    ("source", "fault"),
    [
        (Source([SCRIPT], reader_class=resuming(3)), r"was lost \(seed \d+\)"),
        (Source([[Record(n) for n in range(30)]], reader_class=resuming(-1)), "was repeated"),
        (Source([SCRIPT], reader_class=Hasty), "the watermark passed 'B'"),
        (Drifting([SCRIPT]), "does not round-trip"),
        (Source([SCRIPT], reader_class=Leaky), r"left 1 resource\(s\) open"),
        (Source([[]]), "nothing arrived"),
        (IdSource([records(["a1", "a2"])]), "'a1' and 'a2' have one id"),
    ],
    ids=["lost", "repeated", "late", "mark", "leak", "empty", "id"],
)
def test_each_fault_of_a_source_is_found(source, fault):
    with pytest.raises(AssertionError, match=fault):
        check_source(lambda: source)
    while FILES:
        FILES.pop().close()


@pytest.mark.parametrize(
    ("scripts", "fault"),
    [
        (["ab", "bc"], "'B' was repeated"),
        (["ac"], "'B' was lost"),
        (["abcd"], "'D' was not expected"),
    ],
)
def test_a_fault_of_every_run_shows_beside_the_expected_records(scripts, fault):
    with pytest.raises(AssertionError, match=fault):
        check_source(lambda: Source(list(map(records, scripts))), expected="ABC", key=str.upper)


def test_a_record_that_only_a_resumed_reader_gives_is_found():
    class Inventive(Reader):
        def start(self):
            self.current = Record("junk")
            return self.position > 0 or self.advance()

    with pytest.raises(AssertionError, match="'junk' was not expected"):
        check_source(lambda: Source([records(range(30))], reader_class=Inventive))


def test_a_reader_that_is_slow_to_start_passes_with_patience():
    class Prefetching(Reader):
        def start(self):
            self.ready = time.monotonic() + 0.02
            return False

        def advance(self):
            return time.monotonic() > self.ready and super().advance()

    source = Source([records(range(300))], reader_class=Prefetching)
    assert check_source(lambda: source, expected=range(300), patience=0.5, seeds=[1]) is None


def test_transient_errors_are_retried_but_not_for_ever(journal):
    check_source(
        lambda: Source([[Record("a"), Fail(times=3), Record("b")]], journal), expected="ab"
    )
    assert len(journal.values("fail")) == 3
    with pytest.raises(AssertionError, match="on purpose"):
        check_source(lambda: Source([[Fail(times=999)]], journal))


def test_the_seed_reproduces_the_fault():
    def failure(seeds):
        with pytest.raises(AssertionError) as caught:
            check_source(lambda: Source([SCRIPT], reader_class=resuming(3)), seeds=seeds)
        return str(caught.value)

    message = failure(range(5, 20))
    assert failure([int(re.search(r"seed (\d+)", message)[1])]) == message


def paged(_, page):
    return PollResult.incomplete([TimestampedValue(page, page)]).with_cursor(page + 1)


class KeepsItsOwnPage:
    page = 0

    def __call__(self, _):
        self.page += 1
        return PollResult.incomplete([self.page], timestamp=0)


def test_a_sound_poll_function_passes():
    assert check_poll_fn(lambda: paged, "x", cursor=0, expected=range(20)) is None


def test_a_key_may_come_back_where_only_listed_ones_are_kept():
    def poll(_, n, *, period):
        return PollResult.incomplete([n % period], 0).with_cursor(n + 1)

    arguments = {"cursor": 0, "retention": "listed", "side_inputs": {"period": 2}}
    assert check_poll_fn(lambda: poll, "x", rounds=4, expected=[0, 1] * 2, **arguments) is None


@pytest.mark.parametrize(
    ("make", "arguments", "fault"),
    [
        (KeepsItsOwnPage, {}, r"was lost \(seed \d+\)"),
        (lambda: lambda _, n: paged(_, n).with_watermark(99), {"cursor": 0}, "watermark passed 1"),
        (
            lambda: lambda _, n: PollResult.incomplete([("a", n)], 0).with_cursor(n + 1),
            {"cursor": 0, "retention": "listed", "key": lambda output: output[0]},
            "'a' was repeated",
        ),
        (
            lambda: lambda _, n: PollResult.incomplete([n], -n).with_cursor(n + 1),
            {"cursor": 0, "retention": "recent"},
            "1 was dropped",
        ),
    ],
    ids=["lost", "late", "repeated", "behind"],
)
def test_each_fault_of_a_poll_function_is_found(make, arguments, fault):
    with pytest.raises(AssertionError, match=fault):
        check_poll_fn(make, "x", **arguments)
