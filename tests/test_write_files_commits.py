"""When WriteFiles publishes, what it promises, and what it emits, on each runner."""

import logging
import os
import time

import apache_beam as beam
import pytest
from apache_beam.io import fileio
from apache_beam.runners.portability.fn_api_runner import translations
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms import trigger, window

from support import file_jobs, jobs
from support.clusters import make_pipeline
from support.file_jobs import Files
from support.rows import arrive
from support.sources import Fail, Idle, Source, records
from support.streams import Stream, StreamSource
from support.written import files_in, numbers_in, rows_in, set_aside_in, staged_in
from wellhead import Commit, ReadFiles, ReadFromUnboundedSource, State, TailFiles, WriteFiles

local = pytest.mark.parametrize("run", ["fn_api", "prism"], indirect=True)
local_process = pytest.mark.parametrize("flags", ["fn_api", "prism"], indirect=True)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def numbered(numbers):
    return records({"n": n} for n in numbers)


def with_paths(p, source, state, journal, out, roll_interval):
    rows = p | source.read(state=state, max_records_per_bundle=7) | journal.sink()
    rows | WriteFiles(out, roll_interval=roll_interval, state=state) | journal.sink("path")


@local_process
@pytest.mark.parametrize("has_state", [True, False])
@pytest.mark.slow
def test_a_quiet_endless_job_rolls_by_time_and_emits_each_path(
    flags, has_state, state, journal, folder, out
):
    source, began = Files(folder), time.monotonic()
    with jobs.process(
        flags, with_paths, source, state if has_state else None, journal, out, 2
    ) as job:
        for n in range(12):
            source.write([n], 0)
            jobs.wait_while_running(job, lambda n=n: len(journal.values("out")) > n, "a row")
        jobs.wait_while_running(job, lambda: len(numbers_in(out)) == 12, "the files")
        paths = list(map(str, files_in(out)))
        jobs.wait_while_running(job, lambda: sorted(journal.values("path")) == paths, "the paths")
    assert numbers_in(out) == list(range(12))
    assert len(paths) <= min(11, (time.monotonic() - began) / 2 + 1)


@local_process
@pytest.mark.slow
def test_without_state_the_next_run_publishes_what_a_killed_one_had_acknowledged(
    flags, journal, folder, out
):
    source = Files(folder)
    source.write(range(20), 0)
    with jobs.process(flags, with_paths, source, None, journal, out, 3600) as job:
        jobs.wait_while_running(job, lambda: not any(folder.iterdir()), "the input's removal")
        # The backups of a writer that lives are its own.
        with make_pipeline({"runner": "FnApiRunner"}) as p:
            p | beam.Create([{"n": 20}]) | WriteFiles(out)
        assert numbers_in(out) == [20]
    with jobs.process(flags, with_paths, source, None, journal, out, 3600) as job:
        jobs.wait_while_running(job, lambda: len(journal.values("path")) == 3, "the paths")
    assert (numbers_in(out), staged_in(out)) == (list(range(21)), [])


@local
def test_a_record_is_acknowledged_only_once_its_file_is_there(run, state, journal, out):
    script = [step for record in numbered(range(6)) for step in (record, Idle())]

    def build(p):
        read = p | ReadFromUnboundedSource(Source([script] * 3, journal), 0.1, state=state)
        acknowledged = lambda: max((n for _, n in journal.values("ack")), default=0)  # noqa: E731
        look = beam.Map(lambda row: journal.write("look", [acknowledged(), numbers_in(out)]) or row)
        read | look | WriteFiles(out, roll_interval=0.15, state=state) | journal.sink("path")

    run(build)
    assert all(set(range(n // 2)) <= set(there) for n, there in journal.values("look"))
    assert any(n for n, _ in journal.values("look"))
    assert numbers_in(out) == sorted([*range(6)] * 3)
    assert sorted(journal.values("path")) == list(map(str, files_in(out)))
    run(build)
    assert len(journal.values("path")) == len(files_in(out))
    assert os.listdir(out) == [path.name for path in out.glob("*.jsonl")]


@local
def test_a_reader_that_is_retried_repeats_no_row(run, state, journal, out):
    script = [*numbered(range(5000)), Fail(), *numbered(range(5000, 5003)), Fail(times=2)]
    read = ReadFromUnboundedSource(
        Source([script], journal), 0, max_read_time_seconds=60, state=state
    )
    run(lambda p: p | read | WriteFiles(out, state=state))
    assert (numbers_in(out), len(journal.values("fail"))) == (list(range(5003)), 3)


def fail_if(path):
    return beam.Map(lambda value: 1 / 0 if os.path.exists(path) else value)


@local
@pytest.mark.parametrize("shuffles", [False, True])
def test_a_job_that_fails_publishes_nothing_of_any_of_its_folders(
    run, shuffles, state, folder, out
):
    arrive(folder / "a.jsonl", '{"n": 1}\nbad\n{"n": 2}\n')

    def build(p):
        good, bad = p | ReadFiles(folder, follow=False, state=state).with_exception_handling()
        good = good | beam.Reshuffle() if shuffles else good
        first = good | "Good" >> WriteFiles(out / "good", state=state)
        second = bad | "Bad" >> WriteFiles(out / "bad", state=state)
        (first, good | fail_if(folder / ".fail")) | Commit(state)
        assert_that(first | beam.Map(os.path.dirname), equal_to([str(out / "good")]))
        assert_that(second | "Second" >> beam.Map(os.path.isfile), equal_to([True]))

    (folder / ".fail").touch()
    with pytest.raises((RuntimeError, ZeroDivisionError)):
        run(build)
    assert files_in(out) == []
    (folder / ".fail").unlink()
    run(build)
    assert numbers_in(out / "good") == [1, 2]
    assert [(row["line"], row["data"]) for row in rows_in(out / "bad")] == [(2, "YmFk")]
    assert staged_in(out / "good") == staged_in(out / "bad") == []


@local
def test_a_path_whose_step_failed_is_emitted_by_the_next_run(run, state, journal, folder, out):
    def build(p):
        paths = p | ReadFiles(folder, follow=False, state=state) | WriteFiles(out, state=state)
        paths | fail_if(folder / ".fail") | journal.sink()

    Files(folder).write([1], 0)
    (folder / ".fail").touch()
    with pytest.raises((RuntimeError, ZeroDivisionError)):
        run(build)
    (folder / ".fail").unlink()
    run(build)
    run(build)
    assert (journal.values("out"), numbers_in(out)) == (list(map(str, files_in(out))), [1])


def test_windows_are_published_while_a_later_one_of_the_same_bundle_is_open(
    prism, state, journal, folder, out, warnings
):
    start = int(time.time()) - 60
    arrive(folder / "a.jsonl", "".join(f'{{"n": {n}, "at": {start + n}}}\n' for n in range(4)))
    job = Files(folder, is_timed=True), state, journal, out
    with prism.job(lambda p: file_jobs.windowed(p, *job)) as running:
        running.wait_for(lambda: len(files_in(out)) == 3, "three windows")
    assert any(folder.iterdir())
    # FnApiRunner drops no record as late.
    Files(folder).write([9], start - 86_400)
    with make_pipeline({"runner": "FnApiRunner"}) as p:
        file_jobs.windowed(p, *job, follow=False)
    assert [row["numbers"] for row in rows_in(out)] == [[0], [1], [2], [3]]
    assert sorted(row["numbers"] for row in set_aside_in(out)) == [[0], [1], [2], [9]]
    assert sum("They are set aside in" in warning for warning in warnings()) == 4


def test_a_line_with_no_time_is_not_read_again_into_a_closed_window(prism, state, folder, out):
    def build(p):
        lines = p | TailFiles(folder / "*.log", 0.1, timestamp_format="%s", state=state)
        grouped = lines | beam.WindowInto(FIXED) | beam.GroupBy(lambda line: line.text)
        grouped | beam.Keys() | beam.Map(lambda text: {"n": text}) | WriteFiles(out, state=state)

    (folder / "a.log").write_text("1700000000\n")
    (folder / "b.log").write_text("1700000005\n")
    with prism.job(build) as job:
        job.wait_for(lambda: files_in(out), "the first window")
    (folder / "a.log").write_text("1700000000\nTraceback\n")
    (folder / "b.log").write_text("1700000005\n1700000010\n")
    with prism.job(build) as job:
        job.wait_for(lambda: len(files_in(out)) > 1, "the second window")
    assert numbers_in(out) == ["1700000000", "1700000005", "Traceback"]


def test_paths_that_wait_for_the_end_of_the_source_are_warned_of(state, journal, out, warnings):
    with make_pipeline({"runner": "FnApiRunner"}) as p:
        read = p | ReadFromUnboundedSource(Source([numbered([1])]), 0, state=state)
        read | WriteFiles(out, state=state) | journal.sink()
    assert journal.values("out") == list(map(str, files_in(out)))
    assert "get no path until" in str(warnings())


def test_rows_that_another_input_brings_are_written_too(prism, state, journal, out):
    def build(p):
        read = ReadFromUnboundedSource(Source([numbered([1])]), 0, max_num_records=5, state=state)
        (p | read, p | beam.Create([{"n": 2}])) | beam.Flatten() | WriteFiles(out, state=state)

    prism.run(build)
    assert numbers_in(out) == [1, 2]


def counted(rows, windows, **arguments):
    label = f"{type(windows).__name__}{getattr(windows, 'size', '')}"
    count = beam.combiners.Count.Globally().without_defaults()
    return rows | label >> (beam.WindowInto(windows, **arguments) | count)


FIXED, SLIDING = window.FixedWindows(5), window.SlidingWindows(5, 1)
EARLY = {
    "trigger": trigger.AfterWatermark(early=trigger.AfterCount(1)),
    "accumulation_mode": trigger.AccumulationMode.DISCARDING,
}


@pytest.mark.parametrize(
    ("is_timed", "work", "why"),
    [
        (False, lambda r: r, None),
        (False, lambda r: r | beam.WindowInto(SLIDING), None),
        (False, lambda r: counted(r, FIXED), None),
        (True, lambda r: counted(r | beam.Reshuffle(), SLIDING), None),
        (False, lambda r: counted(r, SLIDING), "get later event times"),
        (False, lambda r: counted(r | beam.Reshuffle(), FIXED), "get later event times"),
        (True, lambda r: r | beam.Reshuffle(), "not the results of windows"),
        (True, lambda r: counted(r, window.Sessions(5)), "groups in sessions"),
        (True, lambda r: counted(r, FIXED, allowed_lateness=1), "more than once"),
        (True, lambda r: counted(r, FIXED, **EARLY), "more than once"),
        (True, lambda r: counted(r, FIXED) | beam.Reshuffle(), "shuffles the results"),
        (True, lambda r: counted(counted(r, FIXED), SLIDING), "out of their windows"),
    ],
)
def test_a_job_says_at_its_start_whether_it_may_repeat_rows(
    is_timed, work, why, prism, state, folder, out, caplog
):
    def build(p):
        work(p | Files(folder, is_timed).read(state=state)) | WriteFiles(out, state=state)

    caplog.set_level(logging.INFO, "wellhead")
    with prism.job(build) as job:
        # Prism crashes if a job is cancelled before its workers have started.
        job.wait_for(lambda: os.path.exists(state.path), "the job's start")
        said = {
            (r.levelname, r.getMessage()) for r in caplog.records if "each row" in r.getMessage()
        }
    ((level, message),) = said
    assert level == ("WARNING" if why else "INFO")
    assert (f"{why}" if why else "exactly once") in message


def test_a_source_of_your_own_behind_windows_is_said_to_be_at_least_once(
    prism, state, journal, out, warnings
):
    def build(p):
        source = StreamSource([Stream(int(time.time()))], journal)
        counts = counted(
            p | ReadFromUnboundedSource(source, 0.1, state=state), window.FixedWindows(1)
        )
        counts | beam.Map(lambda n: {"n": n}) | WriteFiles(out, state=state)

    with prism.job(build) as job:
        job.wait_for(lambda: len(files_in(out)) > 1, "two windows")
    assert set(numbers_in(out)) == {10}
    assert "the source may give other event times" in str(warnings())


def test_behind_a_reshuffle_nothing_is_acknowledged_before_its_file(prism, state, journal, out):
    def build(p):
        source = StreamSource([Stream(int(time.time()))], journal)
        read = p | ReadFromUnboundedSource(source, 0.1, state=state) | beam.Reshuffle()
        read | beam.Map(lambda r: {"n": r[1]}) | WriteFiles(out, roll_interval=1.5, state=state)

    def acknowledged():
        count = max((n for _, n in journal.values("ack")), default=0)
        assert set(range(count)) <= set(numbers_in(out))
        return count

    with prism.job(build) as job:
        job.wait_for(lambda: acknowledged() > 30, "marks")
    assert len(files_in(out)) < len(numbers_in(out)) / 5


@local
def test_two_sources_with_state_need_a_commit_each(run, state, journal, out):
    other = State(state.path, "other")

    def both(p):
        first = p | "A" >> ReadFromUnboundedSource(Source([numbered([1])]), 0, state=state)
        second = p | "B" >> ReadFromUnboundedSource(Source([numbered([2])]), 0, state=other)
        return (first, second) | beam.Flatten()

    def remedy(p):
        paths = both(p) | WriteFiles(out)
        paths | Commit(state)
        paths | Commit(other)

    with pytest.raises(ValueError, match=r"also takes the records of B.*Leave state out"):
        run(lambda p: both(p) | WriteFiles(out, state=state))
    run(remedy)
    run(remedy)
    assert numbers_in(out) == [1, 2]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda r, s: r | WriteFiles("x", state=State(s.path, "b")), "No read or Watch before"),
        (lambda r, s: r.pipeline | beam.Impulse() | WriteFiles("x", state=s), "none of its inputs"),
        (lambda r, s: r | WriteFiles("x", state=s) | "B" >> WriteFiles("y", state=s), "own"),
    ],
)
def test_state_in_the_wrong_place_is_refused(build, message, state):
    with pytest.raises(ValueError, match=message):
        build(make_pipeline({}) | ReadFiles("in", state=state), state)


def test_a_job_of_its_own_takes_the_files_whose_paths_are_refused(state, folder, out, tmp_path):
    def copy(source, target, state):
        with make_pipeline({"runner": "FnApiRunner"}) as p:
            p | ReadFiles(source, follow=False, state=state) | WriteFiles(target, state=state)

    for numbers in ([1, 2], [3]):
        Files(folder).write(numbers, 0)
        copy(folder, out, state)
        copy(out, tmp_path / "copies", State(state.path, "copies"))
    assert numbers_in(tmp_path / "copies") == [1, 2, 3]


@local
def test_a_step_with_a_side_input_may_come_before_the_writer(run, state, folder, out):
    def build(p):
        step = beam.pvalue.AsSingleton(p | beam.Create([10]))
        rows = p | ReadFiles(folder, follow=False, state=state)
        rows | beam.Map(lambda row, k: {"n": row["n"] * k}, step) | WriteFiles(out, state=state)

    Files(folder).write([1, 2], 0)
    run(build)
    run(build)
    assert numbers_in(out) == [10, 20]


def test_an_unfused_writer_is_refused_before_any_commit_and_a_reshuffle_mends_that(
    state, folder, out, monkeypatch
):
    def run(step):
        with make_pipeline({"runner": "FnApiRunner"}) as p:
            p | ReadFiles(folder, follow=False, state=state) | step | WriteFiles(out, state=state)

    def can_fuse(stage, consumer, context, usual=translations.Stage.can_fuse):
        return "WriteFiles-Write_" not in consumer.name and usual(stage, consumer, context)

    monkeypatch.setattr(translations.Stage, "can_fuse", can_fuse)
    Files(folder).write([1, 2], 0)
    with pytest.raises((ValueError, RuntimeError), match=r"not fused.*Reshuffle"):
        run(beam.Map(dict))
    run(beam.Reshuffle())
    assert numbers_in(out) == [1, 2]


@local
@pytest.mark.parametrize("sink", [beam.io.WriteToText, fileio.WriteToFiles])
def test_users_of_beams_file_sinks_are_told_that_those_overwrite(
    run, sink, state, folder, out, warnings
):
    def build(p):
        p | ReadFiles(folder, follow=False, state=state) | "Sink" >> sink(str(out)) | Commit(state)

    run(build)
    (warning,) = [it for it in warnings() if "replaces any file of an earlier run" in it]
    assert warning.startswith("Sink")


def in_json(record):
    return {"n": record[1]}


def test_on_flink_files_roll_by_time_and_outlast_a_killed_worker(flink, journal, out, warnings):
    def build(p):
        read = ReadFromUnboundedSource(StreamSource([Stream(time.time())], journal), 0.1)
        p | read | beam.Map(in_json) | WriteFiles(out, roll_interval=5) | journal.sink("path")

    with flink.job(build, number_of_execution_retries=3, execution_retry_delay=100) as job:
        job.wait_for(lambda: journal.values("path"), "a path")
        assert len(files_in(out)) == 1
        job.wait_for_checkpoint()
        job.pool.kill_workers()
        wanted = set(range(max(n for _, n in journal.values("ack")) + 20))
        job.wait_for(lambda: wanted <= set(numbers_in(out)), "all rows")
    assert any(n for _, n in journal.values("open")), "it did not carry on from a checkpoint"
    assert "at least once" in str(warnings())


def test_on_flink_a_job_that_ends_has_published_all(flink, out):
    def build(p):
        read = p | ReadFromUnboundedSource(Source([numbered(range(50)), numbered([50])]), 0.1)
        read | WriteFiles(out / "fused")
        grouped = read | beam.WindowInto(FIXED) | beam.GroupBy(size=len) | beam.FlatMap(values_of)
        grouped | "Windows" >> WriteFiles(out / "windows")

    flink.run(build)
    assert numbers_in(out / "fused") == numbers_in(out / "windows") == list(range(51))


def values_of(group):
    return group[1]
