"""Commit behind sessions and steps whose end cannot be seen, and the remedy of each refusal."""

import functools
import math
import time

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.expansion_service import ExpansionServiceServicer
from apache_beam.testing.util import BeamAssertException, assert_that, equal_to
from apache_beam.transforms import ptransform, trigger, window
from apache_beam.transforms.deduplicate import DeduplicatePerKey
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.userstate import BagStateSpec, TimerSpec, on_timer

from support.pipelines import pipeline
from support.sources import Await, Idle, Record, Source, Watermark, records
from support.streams import Stream, StreamSource
from support.written import numbers_in
from wellhead import Commit, ReadFromUnboundedSource, WriteFiles

local = pytest.mark.parametrize("run", ["fn_api", "prism"], indirect=True)
DISCARDING = trigger.AccumulationMode.DISCARDING


def second(number):
    return int(number * 1_000_000)


def in_sessions(pairs, gap):
    return pairs | beam.WindowInto(window.Sessions(gap)) | beam.GroupByKey() | beam.Values()


def test_a_record_is_committed_only_once_its_merged_session_has_been_written(
    prism, state, journal, warnings
):
    def quiet(until):
        return [Watermark(second(until)), *[Idle()] * 12]

    # The first record's own window ends at 11, and its session at 28.
    script = [Record(("a", 1), second(1)), *quiet(2), Record(("a", 2), second(9)), *quiet(12)]
    script += [Record(("a", 3), second(18)), *quiet(27), Await("go", 1)]
    script += [
        Record(("b", 4), second(28.2)),
        *quiet(28.5),
        Await("go", 2),
        *quiet(40),
        Idle(until=math.inf),
    ]

    def build(p):
        read = p | ReadFromUnboundedSource(Source([script], journal), 0.05, state=state)
        in_sessions(read, 10) | beam.FlatMap(list) | journal.sink() | Commit(state)

    def acknowledged():
        return max((n for _, n in journal.values("ack")), default=0)

    with prism.job(build) as job:
        job.wait_for(lambda: len(journal.values("idle")) >= 36, "the watermark at 27")
        assert acknowledged() == 0
        journal.write("go")
        job.wait_for(acknowledged, "the first record's mark")
        assert {1, 2, 3} <= set(journal.values("out"))
        assert acknowledged() <= script.index(Record(("b", 4), second(28.2)))
        journal.write("go")
        job.wait_for(lambda: acknowledged() > script.index(Await("go", 1)), "the last mark")
        assert sorted(journal.values("out")) == [1, 2, 3, 4]
    assert "may give a session in several parts" in str(warnings())


def test_sessions_are_whole_when_the_source_ends_on_fn_api_runner(state):
    script = [
        Record(("a", 1), second(1)),
        Record(("a", 2), second(9)),
        Watermark(second(12)),
        Idle(),
    ]
    read = ReadFromUnboundedSource(
        Source([[*script, Record(("a", 3), second(18))]]), 0, state=state
    )
    with pipeline() as p:
        sessions = in_sessions(p | read, 10) | beam.Map(sorted)
        assert_that(sessions, equal_to([[1, 2, 3]]))
        sessions | Commit(state)


class Delay(beam.DoFn):
    """Keeps each key's records until the next whole second but one of event time."""

    KEPT = BagStateSpec("kept", beam.coders.VarIntCoder())
    DUE = TimerSpec("due", TimeDomain.WATERMARK)

    def process(
        self,
        pair,
        at=beam.DoFn.TimestampParam,
        kept=beam.DoFn.StateParam(KEPT),
        due=beam.DoFn.TimerParam(DUE),
    ):
        kept.add(pair[1])
        due.set(at.seconds() + 2)

    @on_timer(DUE)
    def emit(self, kept=beam.DoFn.StateParam(KEPT)):
        yield from kept.read()
        kept.clear()


def by_second(pairs):
    return pairs | beam.Map(lambda pair: (pair[1] // 10, pair[1])).with_output_types(
        tuple[int, int]
    )


def batches(pairs, **arguments):
    return by_second(pairs) | "Step" >> beam.GroupIntoBatches(7, **arguments) | unbatch()


def unbatch():
    return beam.FlatMap(lambda batch: batch[1])


def triggered(pairs, fires, windows=None):
    windowing = beam.WindowInto(
        windows or window.GlobalWindows(), trigger=fires, accumulation_mode=DISCARDING
    )
    return by_second(pairs) | windowing | "Step" >> beam.GroupByKey() | unbatch()


def deduplicated(pairs):
    keyed = pairs | beam.Map(lambda pair: (pair[1], 0)).with_output_types(tuple[int, int])
    return keyed | "Step" >> DeduplicatePerKey(event_time_duration=1) | beam.Keys()


def side_input(pairs):
    return pairs | "Step" >> beam.Map(lambda pair, _: pair[1], beam.pvalue.AsList(pairs))


class AtWindowsEnd(Delay):
    def process(
        self,
        pair,
        window=beam.DoFn.WindowParam,
        kept=beam.DoFn.StateParam(Delay.KEPT),
        due=beam.DoFn.TimerParam(Delay.DUE),
    ):
        kept.add(pair[1])
        due.set(window.max_timestamp())


SOON = trigger.Repeatedly(trigger.AfterProcessingTime(1))
TENS = trigger.Repeatedly(trigger.AfterCount(7))
ONE = window.FixedWindows(1)
HELD = {
    "stateful": lambda pairs: by_second(pairs) | "Step" >> beam.ParDo(Delay()),
    "stateful in windows": lambda pairs: (
        by_second(pairs) | beam.WindowInto(ONE) | "Step" >> beam.ParDo(AtWindowsEnd())
    ),
    "deduplicated": deduplicated,
    "batches": lambda pairs: batches(pairs, max_buffering_duration_secs=1),
    "timed trigger": lambda pairs: triggered(pairs, SOON),
    "counted trigger in windows": lambda pairs: triggered(pairs, TENS, ONE),
}


_starts = {}


def endless(p, state, journal, **arguments):
    source = StreamSource([Stream(_starts.setdefault(journal, int(time.time()) - 1))], journal)
    return p | ReadFromUnboundedSource(source, 0.1, state=state, **arguments)


def check_live(prism, journal, build, written):
    def acknowledged():
        count = max((n for _, n in journal.values("ack")), default=0)
        assert set(range(count)) <= set(written())
        return count

    with prism.job(build) as job:
        job.wait_for(lambda: acknowledged() > 25, "marks")


@pytest.mark.parametrize("shape", HELD)
def test_a_step_whose_end_cannot_be_seen_needs_a_hold(shape, prism, state, journal):
    def build(p, **arguments):
        HELD[shape](endless(p, state, journal)) | journal.sink() | Commit(state, **arguments)

    with pytest.raises(ValueError, match=r"because Step.* with hold="):
        prism.run(build)
    check_live(prism, journal, lambda p: build(p, hold=2.5), lambda: journal.values("out"))


def test_write_files_takes_a_hold_too(prism, state, journal, tmp_path, warnings):
    def build(p):
        rows = HELD["stateful"](endless(p, state, journal)) | beam.Map(lambda n: {"n": n})
        rows | WriteFiles(tmp_path / "out", roll_interval=0.5, state=state, hold=2.5)

    check_live(prism, journal, build, lambda: numbers_in(tmp_path / "out"))
    assert "at least once, and a crash may repeat rows, because Step keeps" in str(warnings())


def test_batches_in_windows_are_refused_because_prism_drops_them(prism, state, journal, warnings):
    def build(p, windows, **arguments):
        windowed = endless(p, state, journal, **arguments) | "First" >> beam.WindowInto(ONE)
        (
            HELD["batches"](windowed | beam.WindowInto(windows))
            | journal.sink()
            | Commit(state, hold=2)
        )

    with pytest.raises(ValueError, match=r"may lose the last batch.*in the global window"):
        prism.run(lambda p: build(p, ONE))
    prism.run(lambda p: build(p, ONE, max_num_records=0))
    assert "may lose the last batch" in str(warnings())
    again = functools.partial(build, windows=window.GlobalWindows())
    check_live(prism, journal, again, lambda: journal.values("out"))


def test_a_hold_passes_by_the_clock_too(prism, state, journal):
    script = [Record((0, 1), 0), Idle(), Watermark(second(1000)), Idle(until=math.inf)]

    def build(p):
        read = p | ReadFromUnboundedSource(Source([script], journal), 0.05, state=state)
        deduplicated(read) | journal.sink() | Commit(state, hold=2)

    with prism.job(build) as job:
        job.wait_for(lambda: any(n for _, n in journal.values("ack")), "a mark")
    first = next(at for _, at, (_, n) in journal.entries("ack") if n)
    assert first >= journal.times("out")[0] + 2


# Each has the shape that its remedy leads to.
REFUSED = {
    "Give it a max_buffering_duration_secs": (batches, HELD["batches"]),
    "for 9 s. Give a longer hold": (
        lambda pairs: batches(pairs, max_buffering_duration_secs=9),
        None,
    ),
    "no trigger fires it.*FixedWindows": (
        lambda pairs: triggered(pairs, TENS),
        HELD["counted trigger in windows"],
    ),
    "side input. Do without that step": (side_input, beam.Values().expand),
}


@pytest.mark.parametrize("message", REFUSED)
def test_the_remedies_of_a_refusal_that_no_hold_mends_work(message, prism, state, journal):
    refused, mended = REFUSED[message]

    def build(p, work, hold=2.5, **arguments):
        work(endless(p, state, journal, **arguments)) | journal.sink() | Commit(state, hold=hold)

    with pytest.raises(ValueError, match=f"because Step.*{message}.*Or end the source"):
        prism.run(lambda p: build(p, refused))
    prism.run(lambda p: build(p, refused, max_num_records=5))
    assert (sorted(journal.values("out")), journal.values("ack")[-1]) == ([*range(5)], [0, 5])
    again = (lambda p: build(p, mended)) if mended else (lambda p: build(p, refused, hold=9.5))
    check_live(prism, journal, again, lambda: journal.values("out"))


@ptransform.PTransform.register_urn("wellhead:test:values", None)
class ValuesElsewhere(beam.PTransform):
    def expand(self, pairs):
        return pairs | beam.Values()

    @staticmethod
    def from_runner_api_parameter(*_):
        return ValuesElsewhere()


def test_an_external_step_is_refused_and_runs_on_fn_api_runner(prism, state, journal):
    def build(p, **arguments):
        options = PipelineOptions([], environment_type="beam:env:embedded_python:v1")
        step = beam.ExternalTransform(
            "wellhead:test:values", b"", ExpansionServiceServicer(options)
        )
        endless(p, state, journal, **arguments) | "Step" >> step | journal.sink() | Commit(state)

    with pytest.raises(ValueError, match=r"Step runs outside this worker.*--runner=FnApiRunner"):
        prism.run(build)
    with pipeline() as p:
        build(p, max_read_time=0.5)
    written = sorted(journal.values("out"))
    assert written == [*range(journal.values("ack")[-1][1])] != []


@pytest.mark.parametrize("remedy", ["after the shuffle", "within windows", "on the read"])
def test_the_remedies_for_batches_at_the_end_of_time_work(remedy, prism, state, journal):
    def build(p):
        read = endless(p, state, journal, batches=remedy == "on the read")
        if remedy == "within windows":
            read = read | beam.WindowInto(ONE) | beam.BatchElements()
        read |= beam.Reshuffle()
        if remedy == "after the shuffle":
            read |= beam.BatchElements()
        read | beam.FlatMap(lambda batch: [n for _, n in batch]) | journal.sink() | Commit(state)

    check_live(prism, journal, build, lambda: journal.values("out"))


@local
@pytest.mark.parametrize("shuffles", [False, True])
def test_assert_that_works_in_a_job_with_state(run, shuffles, state):
    def build(p, expected):
        read = p | ReadFromUnboundedSource(Source([records("ab")]), 0, state=state)
        assert_that(read, equal_to(expected))
        if shuffles:
            upper = read | beam.Reshuffle() | beam.Map(str.upper)
            assert_that(upper, equal_to(list("".join(expected).upper())))
            upper | Commit(state)

    run(lambda p: build(p, ["a", "b"]))
    run(lambda p: build(p, []))
    with pytest.raises((BeamAssertException, RuntimeError), match="Failed assert"):
        run(lambda p: build(p, ["a"]))
