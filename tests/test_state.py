"""What `state` keeps from run to run, and the files and changes that it refuses."""

import contextlib
import datetime
import functools
import io
import logging
import os
import re
import resource
import shutil
import sqlite3
from dataclasses import dataclass, replace
from pathlib import Path

import apache_beam as beam
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.window import TimestampedValue

from support import jobs, observers
from support.logs import Logs
from support.pipelines import elements, pipeline
from support.sources import Record, Source, Watermark, records
from wellhead import (
    Commit,
    MatchAllContinuously,
    MatchContinuously,
    PollResult,
    ReadAllFromUnboundedSources,
    ReadFromUnboundedSource,
    State,
    Watch,
    WriteFiles,
    after_iterations,
)
from wellhead._state.identity import id_of

FIXTURES = Path(__file__).parent / "fixtures"
ONCE, TWICE = after_iterations(1), after_iterations(2)


@pytest.fixture
def logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Logs("logs.json")


def read(source, state, runner=None, **arguments):
    transform = ReadFromUnboundedSource(source, 0, state=state, **arguments)
    return sorted(elements(lambda p: p | transform, runner))


def watch(poll, inputs, state, termination=ONCE, then=lambda output: output, **arguments):
    transform = Watch(poll, 0, termination, state=state, **arguments)
    return elements(
        lambda p: p | beam.Create(inputs) | transform | beam.MapTuple(lambda _, o: then(o))
    )


def test_each_split_carries_on_and_a_new_one_starts_at_its_beginning(logs, state):
    assert read(logs.write(x="ab", y="c"), state) == list("abc")
    assert read(logs.write(new="z", y="cd", x="ab"), state) == list("dz")
    assert read(logs, state) == []
    assert b"hunter2" not in Path(state.path).read_bytes()


def test_a_counted_read_and_a_plain_one_share_their_marks(logs, state):
    logs.write(x=range(5), y=range(5, 10))
    runs = [read(logs, state, max_num_records=3), read(logs, state, max_num_records=3)]
    assert list(map(len, runs)) == [3, 3]
    assert sorted([*runs[0], *runs[1], *read(logs, state)]) == list(range(10))


def test_a_split_that_is_gone_is_refused(logs, state):
    read(logs.write(x="a", y="b"), state)
    before = Path(state.path).read_bytes()
    with pytest.raises(ValueError, match=r"marks for 2 split\(s\).* not among the 1"):
        read(logs.write(x="ac"), state)
    assert Path(state.path).read_bytes() == before
    assert read(logs.write(x="ac", y="b"), state) == ["c"]


@pytest.mark.parametrize(("table", "column"), [("parts", "label"), ("jobs", "source")])
def test_damage_to_a_column_with_no_checksum_is_refused_too(logs, state, table, column):
    read(logs.write(x="a", y="b"), state)
    with contextlib.closing(sqlite3.connect(state.path)) as database, database:
        database.execute(f"UPDATE {table} SET {column} = {column} || 'i' WHERE id = 1")
    with pytest.raises(ValueError, match="wellhead state reset"):
        read(logs, state)


def test_a_source_that_fails_to_split_is_not_read_whole(logs, state):
    with pytest.raises(RuntimeError, match=r"logs\.json"):
        read(logs, state)


def test_equal_splits_are_told_apart_while_their_number_stays(logs, state):
    class Copies(Logs):
        def split(self, desired_num_splits, options=None):
            return [self] * len(super().split(desired_num_splits))

    source = Copies(logs.path, "x")
    assert read(source.write(x="a", y=""), state) == ["a", "a"]
    assert read(source.write(x="ab", y=""), state) == ["b", "b"]
    with pytest.raises(ValueError, match='/2" is not among the 3'):
        read(source.write(x="ab", y="", z=""), state)


def test_another_source_is_refused_until_it_claims_the_id(logs, state):
    read(logs.write(x="a"), state)
    before = Path(state.path).read_bytes()
    with pytest.raises(ValueError, match=re.escape(state.path)) as refusal:
        read(replace(logs, password="changed"), state)
    assert Path(state.path).read_bytes() == before

    (stored,) = re.findall('return "(.*?)"', str(refusal.value))

    class Renamed(Logs):
        def state_id(self):
            return stored

    assert read(Renamed(logs.write(x="ab").path, password="changed"), state) == ["b"]


def test_read_all_keeps_each_source_apart(logs, state):
    def run(*sources):
        read_all = ReadAllFromUnboundedSources(0, state=state)
        return sorted(elements(lambda p: p | beam.Create(sources) | read_all))

    other = Logs("other.json").write(x="A")
    assert run(logs.write(x="a"), other) == ["A", "a"]
    assert run(other.write(x="AB")) == ["B"]
    assert run(other, logs.write(x="ab")) == ["b"]


def test_finished_inputs_are_forgotten_on_request(state):
    def forgetting(seconds):
        return State(state.path, state.name, forget_finished_after=seconds)

    run = functools.partial(watch, pages, cursor=0)
    assert run(["a"], forgetting(3600)) == [0, 1, 2, 3]
    assert run(["a"], forgetting(3600)) == [4, 5, 6]
    assert run(["b"], forgetting(0)) == [0, 1, 2, 3]
    assert sorted(run(["a", "b"], state)) == [0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.slow
def test_a_source_is_forgotten_only_with_all_its_splits_and_only_as_one_of_many(logs, state):
    forgetting = State(state.path, state.name, forget_finished_after=0)
    other = logs.write(x="a")

    def run(*sources, then=lambda record: record):
        read_all = ReadAllFromUnboundedSources(0, 1, state=forgetting)
        return sorted(elements(lambda p: p | beam.Create(sources) | read_all | beam.Map(then)))

    source = Logs("two.json").write(x="A", y="BCDEF")
    with pytest.raises(RuntimeError, match="on purpose"):
        run(source, other, then=fail_at("E"))
    assert run(source, other) == ["E", "F", "a"]
    assert run(source) == list("ABCDEF")
    single = State(state.path, "single", forget_finished_after=0)
    assert [read(logs, single), read(logs, single)] == [["a"], []]


def test_an_input_that_comes_again_after_it_ended_in_the_same_run_has_progress_of_its_own(state):
    def run():
        again = Watch(
            lambda _, n: PollResult.incomplete([n]).with_cursor(n + 1), 0.05, TWICE, cursor=0
        )
        names = again | beam.Map(lambda _: "a")
        inner = "Inner" >> Watch(pages, 0, ONCE, cursor=0, state=state)
        return sorted(elements(lambda p: p | beam.Create([0]) | names | inner | beam.Values()))

    assert run() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert run() == [4, 4, 5, 5, 6, 6]


@pytest.mark.parametrize("run", ["fn_api", "prism"], indirect=True)
def test_a_file_that_is_deleted_fails_the_job_with_nothing_acknowledged(run, state, journal):
    def build(p):
        source = Source([records("a")], journal)
        read = p | ReadFromUnboundedSource(source, 0, state=state)
        read | beam.Map(lambda _: os.remove(state.path))

    with pytest.raises(Exception, match="was deleted or moved while the job was running"):
        run(build)
    assert journal.values("ack") == []


def test_a_repeated_bundle_loses_nothing(logs, state):
    logs.write(x=range(9))
    first = read(logs, state, FnApiRunner(bundle_repeat=2), max_records_per_bundle=2)
    assert set(first) == set(range(9))
    assert set(read(logs.write(x=range(10)), state, FnApiRunner(bundle_repeat=2))) == {9}


def test_the_watermark_starts_where_it_was(state):
    source = Source([[Watermark(7_000_000), Record("a"), Watermark(3), *records("bcd")]])
    assert read(source, state, max_num_records=1) == ["a"]
    with observers.residuals() as bundles:
        assert read(source, state, max_records_per_bundle=1) == list("bcd")
    assert set(observers.watermarks(bundles)) == {7_000_000}


def pages(_, page):
    outputs = [TimestampedValue(n, n) for n in range(3 * page, 3 * page + 4)]
    return PollResult.incomplete(outputs).with_cursor(page + 1)


@pytest.mark.parametrize("retention", ["all", "recent", "listed"])
def test_keys_and_cursors_are_kept_for_each_input(retention, state):
    run = functools.partial(watch, pages, state=state, cursor=0, retention=retention)
    assert run([("a", 1)]) == [0, 1, 2, 3]
    assert run([("a", 1)]) == [4, 5, 6]
    assert sorted(run([{"b": 2}, ("a", 1)])) == [0, 1, 2, 3, 7, 8, 9]
    with contextlib.closing(sqlite3.connect(state.path)) as database:
        (keys,) = database.execute("SELECT count(*) FROM seen").fetchone()
    assert keys == {"all": 14, "recent": 2, "listed": 8}[retention]


def fail_at(bad):
    def check(output):
        if output == bad:
            raise RuntimeError("on purpose")
        return output

    return check


def test_outputs_that_were_held_back_come_after_a_failure(state):
    run = functools.partial(watch, pages, ["a"], state, cursor=0, max_outputs_per_round=1)
    with pytest.raises(RuntimeError, match="on purpose"):
        run(then=fail_at(2))
    assert run() == [2, 3, 4, 5, 6]


@pytest.mark.slow
def test_each_pattern_keeps_its_files_and_another_pattern_is_refused(state, folder):
    def names(transform):
        return elements(lambda p: transform(p) | beam.Map(lambda f: os.path.basename(f.path)))

    def match_all(*patterns):
        match = MatchAllContinuously(termination=ONCE, state=State(state.path, "all"))
        return names(lambda p: p | beam.Create([f"{folder}/{s}" for s in patterns]) | match)

    def match(pattern):
        return names(
            lambda p: p | MatchContinuously(folder / pattern, termination=ONCE, state=state)
        )

    (folder / "a1").touch()
    assert (match_all("a*"), match("*")) == (["a1"], ["a1"])
    (folder / "b1").touch()
    assert (match_all("b*", "a*"), match("*")) == (["b1"], ["b1"])
    with pytest.raises(ValueError, match=r"belongs to .files matching .*/\*"):
        match("b*")


def sql(statement):
    def change(path):
        with contextlib.closing(sqlite3.connect(path)) as database, database:
            database.execute(statement)

    return change


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: os.truncate(path, 0), "it is empty. Restore it"),
        (lambda path: os.truncate(path, 9000), "is damaged"),
        (lambda path: Path(path).write_text("name,age\n" * 99), "is not Wellhead's"),
        (sql("PRAGMA application_id = 7"), "another database"),
        (sql("PRAGMA user_version = 4"), "format version 4.*Upgrade"),
        (sql("DROP TABLE held"), "is damaged"),
        (
            sql("DELETE FROM seen WHERE hash = (SELECT min(hash) FROM seen)"),
            "seen keys do not match",
        ),
        (sql("UPDATE parts SET position = zeroblob(40)"), "checksum"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_named_and_left_alone(damage, message, state):
    watch(pages, ["a"], state, cursor=0)
    damage(state.path)
    before = Path(state.path).read_bytes()
    with pytest.raises(ValueError, match=f"{re.escape(state.path)}.*{message}"):
        watch(pages, ["a"], state, cursor=0)
    assert Path(state.path).read_bytes() == before


def test_a_second_job_on_the_name_is_refused_and_one_on_another_is_not(state, journal, folder):
    (folder / "1").touch()

    def run(name):
        match = MatchContinuously(f"{folder}/*", termination=ONCE, state=State(state.path, name))
        return elements(lambda p: p | match)

    with jobs.process(
        ["--runner=FnApiRunner"], jobs.fused, jobs.files, state, journal, folder
    ) as job:
        jobs.wait_while_running(job, lambda: journal.values("out"), "the file")
        with pytest.raises(ValueError, match=f"another job is running.*{re.escape(state.path)}"):
            run(state.name)
        assert len(run("another")) == 1


def limit_files_to(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))


def fill_the_disk(record):
    """4 KB is too little for SQLite's journal."""
    limit_files_to(4096)
    return record


@contextlib.contextmanager
def room_afterwards():
    size, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    # The log goes to a file too, and so do the tracebacks that Beam prints.
    logging.disable()
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        limit_files_to(size)
        logging.disable(logging.NOTSET)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("run", ["fn_api", "prism"], indirect=True)
def test_a_disk_that_takes_no_write_fails_the_job_with_nothing_acknowledged(
    shuffle, run, state, journal
):
    source = Source([records("abc")], journal)

    def build(p):
        output = p | ReadFromUnboundedSource(source, 0, state=state)
        output |= beam.Map(fill_the_disk)
        if shuffle:
            output | beam.Reshuffle() | Commit(state)

    with room_afterwards(), pytest.raises(Exception, match="the free space"):
        run(build)
    assert journal.values("ack") == []
    assert read(source, state) == list("abc")


def write_fixture(path):
    """Made the files in `fixtures/`, each with the release of its format version."""
    read(Logs("logs.json").write(x="ab", y="c"), State(path, "read"))
    watch(pages, [("a", 1)], State(path, "recent"), cursor=0, retention="recent", hash="sha256")
    with contextlib.suppress(RuntimeError):
        watch(pages, ["a"], State(path, "held"), cursor=0, max_outputs_per_round=1, then=fail_at(2))


@pytest.mark.parametrize("fixture", ["state-v1.db", "state-v2.db", "state-v3.db"])
def test_a_file_of_each_format_version_opens_whole(fixture, logs):
    path = shutil.copy(FIXTURES / fixture, "old.db")
    assert read(logs.write(x="abd", y="c"), State(path, "read")) == ["d"]
    arguments = {"cursor": 0, "retention": "recent", "hash": "sha256"}
    assert watch(pages, [("a", 1)], State(path, "recent"), **arguments) == [4, 5, 6]
    assert watch(pages, ["a"], State(path, "held"), cursor=0) == [2, 3, 4, 5, 6]


def long_cursor(_, cursor):
    return PollResult.incomplete([len(cursor)]).with_cursor([*cursor, *range(3000)])


def add_to_fixture(path):
    """Made what format version 2 brought: a cursor in pieces, of an input that is finished."""
    watch(long_cursor, ["a"], State(path, "long", forget_finished_after=3600), cursor=[])


def test_pieces_finished_inputs_and_details_of_the_second_format_open(logs):
    path = shutil.copy(FIXTURES / "state-v2.db", "old.db")
    assert watch(long_cursor, ["a"], State(path, "long"), cursor=[]) == [3000]
    with pytest.raises(ValueError, match="keys that were made in another way"):
        watch(pages, ["a"], State(path, "held"), cursor=0, output_key_fn=str)
    path = shutil.copy(FIXTURES / "state-v2.db", "other.db")
    watch(long_cursor, ["b"], State(path, "long", forget_finished_after=0), cursor=[])
    assert watch(long_cursor, ["a"], State(path, "long"), cursor=[]) == [0]


def write_files(path, source):
    """Made `state-v3-files.db`, when a file stood where the subfolder belongs."""
    state = State(path, "files")
    write = WriteFiles("/proc/self/cwd/out", partition_by="n", state=state)
    read = ReadFromUnboundedSource(source, 0, state=state)
    return elements(lambda p: p | read | beam.Map(lambda n: {"n": n}) | write)


def test_a_committed_file_of_the_third_format_is_published(logs):
    path = shutil.copy(FIXTURES / "state-v3-files.db", "old.db")
    staging = Path("out/.wellhead-staging/1ad4d08de6e6c233-0")
    staging.mkdir(parents=True)
    (staging / ".wellhead-5df063d968db015f-000001.tmp").write_text('{"n":"a"}\n')
    (staging / ".wellhead-only-staged.tmp").touch()
    paths = write_files(path, logs.write(x="ab"))
    assert [Path(path).read_text() for path in paths] == ['{"n":"a"}\n', '{"n":"b"}\n']
    assert not staging.exists()


@dataclass
class Configured:
    settings: object


def test_an_id_follows_the_settings_and_not_their_order_or_address():
    def settings(day, *names):
        return [
            set(names),
            dict.fromkeys(names),
            datetime.date(2020, 1, day),
            re.compile("a"),
            Path("a"),
        ]

    same = {id_of(Configured(settings(1, *names))) for names in ("abc", "cba")}
    assert len(same) == 1
    assert same.isdisjoint(
        {id_of(Configured(settings(2, *"abc"))), id_of(Configured(settings(1, "a")))}
    )
    assert id_of(functools.partial(pages, 1)) != id_of(functools.partial(pages, 2))
    loop = Configured([])
    loop.settings.append(loop)
    assert id_of(loop).startswith("Configured ")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: State(None, "a"), "path must be a str"),
        (lambda: State("gs://bucket/db", "a"), "on a local disk"),
        (lambda: State("db", ""), "name must be"),
        (lambda: State("db", "a", forget_finished_after=-1), "forget_finished_after must be"),
        (lambda: MatchContinuously("*", state="db"), r"wellhead\.State\(path, name\)"),
        (lambda: Commit(None), "Commit needs"),
        (lambda: pipeline() | Commit(State("db", "a")), "Apply Commit to a PCollection"),
    ],
)
def test_a_wrong_argument_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
