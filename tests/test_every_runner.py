"""The options of the read and of Watch, on FnApiRunner, Prism and Flink."""

import gzip
import math
import os

import apache_beam as beam
import pytest
from apache_beam.transforms.window import FixedWindows, TimestampedValue

from support.counting import Numbers
from support.pipelines import metrics
from support.polls import Listings
from support.sources import Backlogged, BatchReader, Fail, Idle, IdSource, Record, Source, records
from wellhead import (
    MatchContinuously,
    PollResult,
    ReadAllFromUnboundedSources,
    ReadFromUnboundedSource,
    TailFiles,
    Watch,
    after_iterations,
)

everywhere = pytest.mark.parametrize("run", ["fn_api", "prism", "flink"], indirect=True)

QUIET = [Idle(until=math.inf)]


@everywhere
def test_the_options_of_the_read(run, journal):
    reads = {
        "deduped": (IdSource([[*records(["a1", "b1"]), Idle(), Record("a2")], records("b")]), {}),
        "counted": (Source([QUIET, records(range(99)), QUIET], journal), {"max_num_records": 40}),
        "timed": (Source([[Record("a"), *QUIET]], reader_class=Backlogged), {"max_read_time": 4}),
        "lists": (Source([records(range(50))], reader_class=BatchReader), {"batches": True}),
        "retried": (Source([[Record("a"), Idle(), Fail(), Record("b")]], journal, name=7), {}),
    }

    def build(p):
        for kind, (source, arguments) in reads.items():
            p | kind >> ReadFromUnboundedSource(source, 0.2, **arguments) | journal.sink(kind)

    counted = metrics(run(build))
    assert sorted(value[0] for value in journal.values("deduped")) == ["a", "b"]
    assert journal.values("counted") == list(range(40))
    assert [1, 40] in journal.values("ack")
    assert journal.values("timed") == ["a"]
    assert [n for batch in journal.values("lists") for n in batch] == list(range(50))
    assert journal.values("retried") == ["a", "b"]
    assert (counted["records"], counted["duplicates_dropped"], counted["retries"]) == (97, 2, 1)
    assert counted["backlog_bytes"] == 1000


@everywhere
def test_batches_go_through_a_shuffle(run, journal, folder):
    (folder / "app.log").write_text("a\nb\nc\n")

    def build(p):
        numbers = p | ReadFromUnboundedSource(Numbers(), max_num_records=50, batches=True)
        numbers | "Numbers" >> beam.Reshuffle() | beam.FlatMap() | journal.sink("numbers")
        lines = p | TailFiles(folder, follow=False, batches=True) | "Lines" >> beam.Reshuffle()
        lines | beam.FlatMap(lambda batch: [line.text for line in batch]) | journal.sink("lines")

    run(build)
    assert sorted(journal.values("numbers")) == list(range(1, 51))
    assert sorted(journal.values("lines")) == list("abc")


@everywhere
def test_a_watch_feeds_sources_to_the_read(run, journal):
    def build(p):
        (
            p
            | beam.Create(["topic"])
            | Watch(Listings(journal, {"topic": [[0], [0, 1], [0, 1, 2]]}), 0.3)
            | beam.MapTuple(lambda _, partition: Numbers())
            | ReadAllFromUnboundedSources(max_num_records=4, max_records_per_bundle=2)
            | journal.sink()
        )

    run(build)
    assert sorted(journal.values("out")) == sorted([1, 2, 3, 4] * 3)


def page(name, cursor, journal):
    journal.write("page", [name, cursor])
    if journal.values("page").count([name, 1]) == 1 == cursor:
        raise TimeoutError("on purpose")
    result = PollResult.complete if cursor == name else PollResult.incomplete
    return result([cursor]).with_cursor(cursor + 1)


@everywhere
def test_the_options_of_watch(run, journal, folder):
    for name in "abcde":
        (folder / name).touch()

    def build(p):
        paged = Watch(lambda name, cursor: page(name, cursor, journal), 0.1, cursor=0)
        p | "Feeds" >> beam.Create([2, 3]) | "Page" >> paged | journal.sink("paged")

        listed = Watch(Listings(journal, {"x": [["a"], ["a"], [], ["a"]]}), 0.1, retention="listed")
        p | "Listed" >> beam.Create(["x"]) | "List" >> listed | journal.sink("listed")

        stamped = [[TimestampedValue(n, n) for n in ns] for ns in ([10, 20], [10, 14, 16, 20])]
        recent = Watch(
            Listings(journal, {"y": stamped}), 0.1, retention="recent", allowed_lateness=5
        )
        p | "Recent" >> beam.Create(["y"]) | "Keep recent" >> recent | journal.sink("recent")

        once = after_iterations(1)
        files = p | MatchContinuously(folder / "*", 0.1, termination=once, max_outputs_per_round=2)
        files | beam.Map(lambda file: os.path.basename(file.path)) | journal.sink("capped")

    counted = metrics(run(build))
    assert sorted(journal.values("paged")) == [[f, n] for f in (2, 3) for n in range(f + 1)]
    assert journal.values("listed") == [["x", "a"]] * 2
    assert journal.values("recent") == [["y", n] for n in (10, 20, 16)]
    assert sorted(journal.values("capped")) == list("abcde")
    assert (counted["polls"], counted["retries"], counted["records"]) == (16, 2, 17)


@pytest.mark.parametrize("checkpoints", [1000, None])
def test_side_inputs_are_refused_on_flink(checkpoints, flink):
    def build(p):
        inputs = p | beam.Create(["x"])
        sides = {"all": beam.pvalue.AsList(inputs)}
        inputs | Watch(lambda _, all: PollResult.complete(all), 1, side_inputs=sides)

    with pytest.raises((ValueError, RuntimeError), match="cannot have side inputs on Flink"):
        flink.run(build, checkpointing_interval=checkpoints)


@pytest.mark.parametrize("run", ["fn_api", "prism"], indirect=True)
def test_side_inputs_reach_each_poll_in_the_window_of_its_input(run, journal):
    def poll(name, cursor, *, token):
        return PollResult.incomplete([f"{token}{cursor}"]).with_cursor(cursor + 1)

    def build(p):
        def windowed(label, values):
            stamped = (
                p
                | label >> beam.Create(values)
                | f"Time {label}" >> beam.MapTuple(TimestampedValue)
            )
            return stamped | f"Window {label}" >> beam.WindowInto(FixedWindows(10))

        tokens = beam.pvalue.AsSingleton(windowed("tokens", [("early", 1), ("late", 11)]))
        watch = Watch(poll, 0.3, after_iterations(3), cursor=0, side_inputs={"token": tokens})
        watched = windowed("inputs", [("x", 2), ("y", 12)]) | watch
        watched | beam.Map(lambda kv, w=beam.DoFn.WindowParam: [*kv, int(w.start)]) | journal.sink()

    run(build)
    assert sorted(journal.values("out")) == [
        [name, f"{token}{n}", start]
        for name, token, start in [("x", "early", 0), ("y", "late", 10)]
        for n in range(3)
    ]


@everywhere
def test_the_file_sources(run, journal, folder, bucket):
    (folder / "app.log").write_text("a\na\n")
    (folder / "app.log.1.gz").write_bytes(gzip.compress(b"old\n"))
    bucket.put("done/1", "done/_SUCCESS", "busy/2")

    def build(p):
        lines = p | TailFiles(folder / "*", 0.1, max_read_time=3, max_records_per_bundle=1)
        lines | beam.Reshuffle() | beam.Map(lambda line: line.text) | journal.sink("lines")
        twice = after_iterations(2)
        sources = {"local": (folder / "*.log", 0.001), "s3": (f"s3://{bucket.name}/**", "_SUCCESS")}
        for kind, (pattern, settle) in sources.items():
            files = p | kind >> MatchContinuously(pattern, 0.1, termination=twice, settle=settle)
            (
                files
                | f"Name {kind}" >> beam.Map(lambda f: os.path.basename(f.path))
                | journal.sink(kind)
            )

    run(build, **bucket.options())
    assert sorted(journal.values("lines")) == ["a", "a", "old"]
    assert (journal.values("local"), journal.values("s3")) == (["app.log"], ["1"])
