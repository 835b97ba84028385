"""When progress is committed behind a shuffle, and the shapes that are refused."""

import math
import re
import time

import apache_beam as beam
import pytest
from apache_beam.io import fileio
from apache_beam.transforms import trigger, window
from apache_beam.transforms.userstate import BagStateSpec

from support import jobs
from support.clusters import make_pipeline
from support.logs import Logs
from support.sources import Idle, IdSource, Record, Source, Watermark, records
from support.streams import Stream, StreamSource
from wellhead import (
    Commit,
    MatchContinuously,
    PollResult,
    ReadFromUnboundedSource,
    State,
    Watch,
)
from wellhead._beam import worker
from wellhead._state import sessions

local = pytest.mark.parametrize("run", ["fn_api", "prism"], indirect=True)


def slowly(element):
    time.sleep(0.3)
    return element


@local
@pytest.mark.slow
def test_each_run_from_cron_handles_the_new_files_and_a_failed_one_commits_nothing(
    run, state, folder, tmp_path
):
    def lines(name, **arguments):
        run(lambda p: jobs.cron(p, state, folder, tmp_path / name, **arguments))
        return sorted(
            line for out in tmp_path.glob(f"{name}-*") for line in out.read_text().split()
        )

    (folder / "a").write_text("a1\na2\n")
    assert lines("first") == ["a1", "a2"]
    assert lines("idle") == []
    (folder / "b").write_text("b1\n")
    with pytest.raises(RuntimeError, match="on purpose"):
        lines("failed", fail=True)
    assert lines("again") == ["b1"]


@local
@pytest.mark.parametrize("shape", ["fused", "side input", "needless Commit", "branches"])
def test_nothing_is_acknowledged_before_every_sink_has_it(shape, run, state, journal):
    def build(p):
        output = p | ReadFromUnboundedSource(Source([records("a")], journal), 0, state=state)
        if shape == "side input":
            output |= beam.Map(lambda r, _: r, beam.pvalue.AsList(p | beam.Create([1])))
        first = output | "First" >> beam.Map(slowly) | journal.sink()
        if shape == "needless Commit":
            first | Commit(state)
        if shape == "branches":
            second = output | beam.Reshuffle() | beam.Map(slowly) | journal.sink("other")
            (first, second | beam.Filter(lambda _: False)) | Commit(state)

    run(build)
    kinds = [kind for kind, _, _ in journal.entries("out", "other", "ack")]
    assert kinds[kinds.index("ack") :] == ["ack"] * kinds.count("ack")
    assert journal.values("out") == ["a"]
    run(build)
    assert journal.values("out") == ["a"]


class Unconnected(beam.DoFn):
    def setup(self):
        raise RuntimeError("on purpose")

    def process(self, element):
        yield element


@pytest.mark.parametrize("sink", [beam.ParDo(Unconnected()), beam.Map(lambda _: 1 / 0)])
def test_a_failed_sink_commits_nothing_even_if_the_last_step_still_runs(
    sink, prism, state, journal, monkeypatch, warnings, request
):
    # Prism may start that step in the moment before it ends the job. Here it surely runs, because
    # the sessions are closed only after the test.
    monkeypatch.setattr(worker, "on_shutdown", request.addfinalizer)

    def read(p):
        return p | ReadFromUnboundedSource(Source([records("a")], journal), 0, state=state)

    with pytest.raises(RuntimeError, match=r"on purpose|division|nothing in progress"):
        prism.run(lambda p: read(p) | beam.Reshuffle() | sink | Commit(state))
    assert re.search("A bundle failed.*(on purpose|division)", str(warnings()))
    *_, running = sessions._running.values()
    assert running.session.finish() == []
    prism.run(lambda p: read(p) | journal.sink())
    assert journal.values("out") == ["a"]


def grouped(records, windows, label="Group", **arguments):
    return (
        records
        | f"Window {label}" >> beam.WindowInto(windows, **arguments)
        | f"Key {label}" >> beam.Map(lambda record: (0, record))
        | label >> beam.GroupByKey()
        | f"Unkey {label}" >> beam.FlatMap(lambda group: group[1])
    )


def later(record, time=beam.DoFn.TimestampParam):
    return window.TimestampedValue(record, time + 1.5)


SHAPES = {
    "reshuffle": lambda r: r | beam.Reshuffle(),
    "fixed": lambda r: grouped(r, window.FixedWindows(2)),
    "sliding": lambda r: grouped(r, window.SlidingWindows(2, 1)),
    "lateness": lambda r: grouped(r, window.FixedWindows(1), allowed_lateness=1),
    "regrouped": lambda r: grouped(grouped(r, window.FixedWindows(1)), window.FixedWindows(3), "2"),
    "restamped": lambda r: grouped(r | beam.Reshuffle() | beam.Map(later), window.FixedWindows(1)),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_live_job_acknowledges_records_only_after_their_windows(shape, prism, state, journal):
    streams = [Stream(int(time.time()), lag=lag) for lag in (0, 0.6)]

    def build(p):
        read = p | ReadFromUnboundedSource(StreamSource(streams, journal), 0.1, state=state)
        # The last step has no output.
        SHAPES[shape](read) | journal.sink() | beam.Filter(lambda _: False) | Commit(state)

    with prism.job(build) as job:
        job.wait_for(lambda: {s for s, n in journal.values("ack") if n > 25} == {0, 1}, "marks")
    written = []
    for kind, _, (name, n) in journal.entries("out", "ack"):
        if kind == "out":
            written.append((name, n))
        else:
            assert {written.count((name, k)) for k in range(n)} <= {1 + (shape == "sliding")}


def test_a_record_in_an_open_window_is_not_acknowledged_though_the_watermark_passed_it(
    prism, state, journal
):
    quiet = [Idle(), Idle(until=math.inf)]
    script = [Record("a", 1_000_000), Idle(), Watermark(9_999_000), *quiet]

    def build(p):
        read = p | ReadFromUnboundedSource(IdSource([script], journal), 0.05, state=state)
        grouped(read, window.FixedWindows(10)) | journal.sink() | Commit(state)

    with prism.job(build) as job:
        job.wait_for(lambda: len(journal.values("idle")) > 20, "a quiet spell")
    assert journal.entries("out", "ack") == []


def test_a_late_record_is_acknowledged_only_after_its_shuffle(prism, state, journal):
    ticking = [step for n in range(200) for step in (Idle(), Watermark(10**7 + 1000 * n))]
    script = [Watermark(10**7), Idle(), Idle(), Idle(), Record("late", 5), *ticking]

    def build(p):
        read = p | ReadFromUnboundedSource(Source([script], journal), 0.05, state=state)
        read | beam.Reshuffle() | beam.Map(slowly) | journal.sink() | Commit(state)

    with prism.job(build) as job:
        job.wait_for(lambda: any(n > 4 for _, n in journal.values("ack")), "its mark")
    entries = journal.entries("out", "ack")
    assert next(kind for kind, _, v in entries if kind == "out" or v[1] > 4) == "out"


@local
@pytest.mark.slow
def test_a_window_stays_open_for_the_next_run_from_cron(run, state, journal):
    def build(p):
        outputs = [window.TimestampedValue(t, t) for t in journal.values("time")]
        watch = Watch(lambda _: PollResult.complete(outputs), 1, state=state)
        times = p | beam.Create(["x"]) | watch | beam.Values()
        written = grouped(times, window.FixedWindows(3600)) | journal.sink()
        written | beam.Map(str).with_outputs("other", main="main") | Commit(state)

    for seconds in (100, 200, 300):
        journal.write("time", seconds)
        run(build)
    assert journal.values("out") == [100, 200, 300]


def test_elements_at_the_end_of_time_fail_an_endless_job(prism, state, folder):
    def build(p):
        batches = p | MatchContinuously(folder / "*", state=state) | beam.BatchElements()
        batches | "Spread" >> beam.Reshuffle() | Commit(state)

    (folder / "a").touch()
    with pytest.raises(RuntimeError, match="Spread stamped at the end of time"):
        prism.run(build)


def test_write_to_files_is_committed_while_the_job_runs(prism, state, journal, tmp_path):
    def build(p):
        source = StreamSource([Stream(int(time.time()))], journal)
        (
            p
            | ReadFromUnboundedSource(source, 0.1, state=state)
            | beam.Map(lambda record: str(record[1]))
            | beam.WindowInto(window.FixedWindows(1))
            | fileio.WriteToFiles(str(tmp_path / "out"))
            | Commit(state)
        )

    with prism.job(build) as job:
        job.wait_for(lambda: any(n > 12 for _, n in journal.values("ack")), "marks")
        acknowledged = journal.values("ack")[-1][1]
        written = {
            int(n) for out in (tmp_path / "out").glob("output*") for n in out.read_text().split()
        }
    assert written >= set(range(acknowledged))


class Remember(beam.DoFn):
    BAG = BagStateSpec("bag", beam.coders.PickleCoder())

    def process(self, element, bag=beam.DoFn.StateParam(BAG)):
        bag.add(element)


EVERY_TEN = {
    "trigger": trigger.Repeatedly(trigger.AfterCount(10)),
    "accumulation_mode": trigger.AccumulationMode.DISCARDING,
}


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda r: grouped(r, window.GlobalWindows(), **EVERY_TEN), "Group groups in the global"),
        (lambda r: grouped(r, window.Sessions(5), **EVERY_TEN), "Group groups in windows that"),
        (lambda r: grouped(r, window.FixedWindows(5), **EVERY_TEN), "Group has a trigger"),
        (lambda r: r | beam.WithKeys(0) | "Keep" >> beam.ParDo(Remember()), "Keep has state"),
        (lambda r: r | "Side" >> beam.Map(max, beam.pvalue.AsList(r)), "Side takes the records"),
    ],
)
def test_a_shape_that_commit_cannot_follow_is_refused(work, message, prism, state):
    with pytest.raises(ValueError, match=message):
        prism.run(lambda p: work(p | MatchContinuously("*", state=state)) | Commit(state))


@local
def test_a_shuffle_without_commit_or_beside_it_is_refused_by_name(run, state):
    def build(p, commit):
        files = p | MatchContinuously("*", state=state)
        files | "Spread" >> beam.Reshuffle() | beam.Map(print)
        if commit:
            files | Commit(state)

    with pytest.raises(ValueError, match=r"Spread is not fused.*wellhead\.Commit"):
        run(lambda p: build(p, commit=False))
    with pytest.raises(ValueError, match=r"Spread works on .* does not lead to its Commit"):
        run(lambda p: build(p, commit=True))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda r, s: r | Commit(State(s.path, "other")), "No read or Watch before this Commit"),
        (lambda r, s: r.pipeline | beam.Impulse() | Commit(s), "none of its inputs"),
        (lambda r, s: (r | Commit(s), r | "Again" >> Commit(s)), "has a Commit already"),
        (lambda r, s: r.pipeline | "Two" >> MatchContinuously("*", state=s), "a name of its own"),
    ],
)
def test_a_commit_or_state_in_the_wrong_place_is_refused(build, message, state):
    p = make_pipeline({"runner": "FnApiRunner"})
    with pytest.raises(ValueError, match=message), p:
        build(p | MatchContinuously("*", state=state), state)


@pytest.mark.parametrize("checkpoints", [1000, None])
def test_state_is_refused_on_flink(checkpoints, flink, state):
    with pytest.raises((ValueError, RuntimeError), match="checkpoints and savepoints do this job"):
        flink.run(
            lambda p: p | MatchContinuously("*", state=state), checkpointing_interval=checkpoints
        )


def test_state_is_refused_in_containers(prism, state):
    with pytest.raises(ValueError, match="in containers"):
        prism.run(lambda p: p | MatchContinuously("*", state=state), environment_type="DOCKER")


@local
@pytest.mark.parametrize(("acknowledges", "shuffle"), [(True, True), (True, False), (False, True)])
def test_acknowledging_before_a_shuffle_without_state_is_warned_of(
    acknowledges, shuffle, run, journal, warnings, tmp_path
):
    source = Source([records("abc")]) if acknowledges else Logs(str(tmp_path / "l")).write(x="abc")

    def build(p):
        read = p | ReadFromUnboundedSource(source, 0, max_records_per_bundle=1)
        (read | "Spread" >> beam.Reshuffle() if shuffle else read) | journal.sink()

    run(build)
    assert sum("before Spread has them" in w for w in warnings()) == (acknowledges and shuffle)
