"""Which files ReadFiles reads, how it resumes, and what becomes of them."""

import contextlib
import gzip
import json
import os
import shutil
import tempfile
import time
from pathlib import Path

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import wellhead
from support.command import following, run
from support.pipelines import elements, metrics, pipeline, timed
from support.rows import Event, arrive, events, numbered, once, printed, refusal, rows
from support.servers import wait_for

pytestmark = pytest.mark.usefixtures("inbox")
FIXTURES = Path(__file__).parent / "fixtures"


def numbers(*arguments, **options):
    return [row["n"] for row in printed("--schema=n:int", "--state=db", *arguments, **options)]


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_the_oldest_file_comes_first_and_temporary_ones_never(inbox):
    for age, name in enumerate(["a.csv", "b.csv", ".c.csv", "_d.csv", "e.csv.tmp"]):
        (inbox / name).write_text(numbered([age]))
        os.utime(inbox / name, (0, 1000 - age))
    (inbox / "empty.parquet").touch()
    assert rows() == [{"n": "1"}, {"n": "0"}]
    assert rows("in/_d.csv") == [{"n": "3"}]
    assert len(rows(skip_temporary=False, format="csv")) == 5


def test_a_pattern_that_matches_nothing_is_warned_of(warnings):
    assert rows("inn/*.csv") == []
    assert warnings() == ['"inn/*.csv" matches no file.']


def test_a_name_that_is_not_utf8(inbox):
    (inbox / os.fsdecode(b"caf\xe9.txt")).write_text("a")
    assert rows(with_path=True) == [("in/caf\\xe9.txt", "a")]


def test_splits_share_the_files(inbox):
    for n in range(40):
        (inbox / f"{n}.csv").write_text(numbered([n]))
    assert sorted(int(row["n"]) for row in rows(splits=7)) == list(range(40))


def test_each_file_that_arrives_is_read_once(inbox):
    with following("read", "in", "--interval=20ms") as command:
        for n in range(3):
            arrive(inbox / f"{n}.txt", f"{n}\n")
            assert command.lines(1) == [f'"{n}"']


def test_a_file_is_not_read_while_it_is_open_for_writing(inbox):
    with following("read", "in", "--interval=20ms") as command, open("in/a.txt", "w") as slow:
        print("hal", end="", file=slow, flush=True)
        arrive(inbox / "b.txt", "other\n")
        assert command.lines(1) == ['"other"']
        print("f and half", file=slow)
        slow.close()
        assert command.lines(1) == ['"half and half"']


def test_a_read_that_ends_waits_for_a_file_to_settle_but_not_for_a_marker(inbox, warnings):
    (inbox / "a.txt").write_text("a")
    assert rows(settle=0.5) == ["a"]
    assert rows(settle="_SUCCESS") == []
    assert warnings() == ['"in/a.txt" is not complete, so it was left out.']
    (inbox / "_SUCCESS").write_text("{}")
    assert rows(settle="_SUCCESS", skip_temporary=False) == ["a"]


def write_large(path):
    if path.suffix == ".parquet":
        pq.write_table(pa.table({"n": range(1000)}), path, row_group_size=300)
    else:
        path.write_bytes(
            (gzip.compress if path.suffix == ".gz" else bytes)(numbered(range(1000)).encode())
        )


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet"])
def test_reading_resumes_inside_a_file(inbox, name):
    write_large(inbox / name)
    assert numbers("--records=350") == list(range(350))
    assert numbers("--records=1") == [350]
    assert numbers() == list(range(351, 1000))
    assert numbers() == []


def test_a_pipeline_resumes_inside_a_file(inbox, state):
    write_large(inbox / "a.csv")
    assert len(rows(state=state, max_num_records=400)) == 400
    assert rows(state=state) == [{"n": str(n)} for n in range(400, 1000)]


def test_the_stored_marks_of_each_release_are_carried_on_from(inbox):
    """Its versions are hashes of inodes too, so here both files count as changed."""
    shutil.copy(FIXTURES / "state-v2-rows.db", "db")
    with contextlib.chdir("in"):
        Path("done.csv").write_text(numbered([1]))
        done = run("read", "/proc/self/cwd/*.csv", "--once", "--state=../db")
    assert b'done.csv" has changed since it was read' in done.stderr
    assert b'begun.csv" is gone, and only its first 3 lines' in done.stderr


def test_a_file_that_changed_meanwhile_is_never_joined_to_its_old_version(inbox):
    (inbox / "a.csv").write_text(numbered(range(100, 200)))
    before = os.stat(inbox / "a.csv")
    assert numbers("--records=50") == list(range(100, 150))
    # In place, with the same size and the same time.
    (inbox / "a.csv").write_text(numbered(range(300, 400)))
    os.utime(inbox / "a.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert numbers() == list(range(300, 400))


def test_a_file_that_changes_while_it_is_read_is_read_again(inbox, warnings):
    Path("in/a.txt").write_text("old\n" * 1_000_000)

    def rewrite(lines):
        if Path("in/a.txt").stat().st_size > 100:
            Path("in/a.txt").write_text("new\n" * 3)
        return set(lines), lines.count("new")

    found = elements(lambda p: p | once(batches=True) | beam.Map(rewrite))
    assert set().union(*(lines for lines, _ in found)) == {"old", "new"}
    assert sum(new for _, new in found) == 3
    assert "has changed since some of its rows were read" in warnings()[0]


def test_a_finished_file_is_read_again_only_if_its_content_may_differ(inbox, state, warnings):
    (inbox / "a.txt").write_text("a\n")
    assert rows(state=state) == ["a"]
    (inbox / "a.txt").chmod(0o600)
    assert rows(state=state) == []
    (inbox / "a.txt").write_text("a\nb\n")
    assert rows(state=state) == ["a", "b"]
    (inbox / "a.txt").write_text("c\n")
    assert rows(state=state, match_updated_files=False) == []
    assert ["read again from its start" in one for one in warnings()] == [True, False]


def test_a_begun_file_that_is_gone_is_counted(inbox, state, warnings):
    write_large(inbox / "a.csv")
    rows(state=state, max_num_records=10)
    (inbox / "a.csv").unlink()
    p = pipeline()
    p | once(state=state)
    assert metrics(p.run())["files_with_lost_lines"] == 1
    assert '"in/a.csv" is gone, and only its first 11 lines or rows were read.' in warnings()


def test_nothing_is_committed_past_a_bad_row(inbox):
    (inbox / "a.csv").write_text(numbered([1, 2, "x", 4]))
    arguments = ["read", "in", "--once", "--state=db", "--schema=n:int"]
    assert run(*arguments, code=1).stdout == b'{"n":1}\n{"n":2}\n'
    assert run(*arguments, code=1).stdout == b""
    assert numbers("--bad-rows=bad") == [4]
    bad = json.loads(Path("bad").read_text())
    assert (bad["path"], bad["line"], bad["data"]) == ("in/a.csv", 4, "x")


def test_exec_gets_rows_and_a_failure_commits_nothing(inbox):
    (inbox / "a.txt").write_text("$(touch hacked)\n")
    refusal("--state=db", "--after-read=delete", "--exec", "false")
    assert names(inbox) == ["a.txt"]
    found = printed("--state=db", "--with-path", "--after-read=delete", "--exec", "cat")
    assert found == [{"path": "in/a.txt", "row": "$(touch hacked)"}]
    assert names(inbox) == []


def test_a_file_is_moved_below_its_own_path_and_replaces_none(inbox):
    for text in ("first", "second"):
        (inbox / "day").mkdir(exist_ok=True)
        (inbox / "day/a.txt").write_text(text)
        assert rows(recursive=True, after_read="in/done") == [text]
    assert names(inbox) == ["done/day/a.1.txt", "done/day/a.txt"]
    assert (inbox / "done/day/a.txt").read_text() == "first"


def test_a_file_is_moved_to_another_file_system(inbox):
    (inbox / "a.txt").write_text("a")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        assert os.stat(other).st_dev != inbox.stat().st_dev
        assert rows(after_read=Path(other)) == ["a"]
        assert (names(inbox), Path(other, "a.txt").read_text()) == ([], "a")


def test_a_file_stays_until_all_its_rows_are_committed(inbox, state):
    write_large(inbox / "a.csv")
    rows(state=state, after_read="delete", max_num_records=999)
    assert names(inbox) == ["a.csv"]

    def fail(_):
        raise RuntimeError("on purpose")

    p = pipeline()
    read = p | once(state=state, after_read="delete")
    read | beam.Reshuffle() | beam.Map(fail) | wellhead.Commit(state)
    with pytest.raises(RuntimeError, match="on purpose"):
        p.run()
    assert names(inbox) == ["a.csv"]
    assert rows(state=state, after_read="delete") == [{"n": "999"}]
    assert names(inbox) == []


def test_after_read_is_refused_where_a_crash_would_lose_rows():
    with pytest.raises(ValueError, match="after_read would remove a file before Reshuffle"):
        elements(lambda p: p | once(after_read="delete") | beam.Reshuffle())


def test_a_version_that_was_not_read_is_not_deleted(inbox):
    (inbox / "a.txt").write_text("old")
    script = "cat; printf new > in/a.txt"
    done = run(
        "read", "in", "--once", "--state=db", "--after-read=delete", "--exec", "sh", "-c", script
    )
    assert (done.stdout, b"it is read again" in done.stderr) == (b'"old"\n', True)
    assert printed("--state=db", "--after-read=delete") == ["new"]
    assert names(inbox) == []


def test_a_file_that_cannot_be_removed_yet_is_later_and_is_not_read_again(inbox):
    (inbox / "a.txt").write_text("a")
    Path("done").touch()
    done = run("read", "in", "--once", "--state=db", "--after-read=done/new")
    assert (done.stdout, names(inbox)) == (b'"a"\n', ["a.txt"])
    assert b'cannot move "in/a.txt" to "done/new/"' in done.stderr
    Path("done").unlink()
    assert printed("--state=db", "--after-read=done/new") == []
    assert (names(inbox), names(Path("done"))) == ([], ["new/a.txt"])


def test_a_file_that_was_not_read_whole_stays(inbox):
    (inbox / "cut.txt.gz").write_bytes(gzip.compress(b"a\n" * 100)[:-9])
    (inbox / "bad_row.jsonl").write_text("{\n")
    printed("--after-read=delete", "--bad-rows=bad")
    assert names(inbox) == ["cut.txt.gz"]


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["in/*", "in"])
def test_a_folder_that_is_away_fails_a_read_that_ends_and_is_not_forgotten(inbox, pattern):
    (inbox / "a.txt").write_text("a")
    assert printed("--state=db", pattern=pattern) == ["a"]
    inbox.rename("away")
    assert "cannot read all the files" in refusal("--state=db", pattern=pattern)
    Path("away").rename(inbox)
    assert printed("--state=db", pattern=pattern) == []


def test_a_name_that_does_not_exist_fails_a_read_that_ends():
    assert "no such file or folder" in refusal(pattern="in/nope.csv")


@pytest.mark.slow
def test_a_read_that_ends_gives_no_half_row_of_a_writer_that_has_paused(inbox):
    with open("in/a.csv", "w") as slow:
        print("n\n100\n2", end="", file=slow, flush=True)
        done = run("read", "in", "--once", code=1)
        assert (done.stdout, b"is open for writing" in done.stderr) == (b"", True)
        print("00", file=slow, flush=True)
        assert numbers() == [100, 200]


def test_a_file_that_was_refused_whole_is_read_once_the_settings_fit(inbox):
    (inbox / "a.dat").write_text(numbered([1]))
    assert numbers("--bad-rows=bad") == []
    assert numbers("--format=csv") == [1]


def test_event_time_is_that_of_the_listing_or_of_a_field(inbox):
    (inbox / "a.csv").write_text(events(5, 2))
    (inbox / "b.csv").write_text(events(3))
    before = time.time() * 1e6
    (listed,) = {micros for _, micros in timed(lambda p: p | once())}
    assert before <= listed <= time.time() * 1e6
    for schema in (None, Event):
        found = timed(lambda p, schema=schema: p | once(schema=schema, event_time="at"))
        assert [micros // 10**6 - 1_700_000_000 for _, micros in found] == [5, 2, 3]


@pytest.mark.parametrize(("allowed", "late"), [(0, 2), (95, 1), (100, 0)])
def test_late_rows_are_counted_and_the_warning_names_the_remedy(inbox, warnings, allowed, late):
    (inbox / "a.csv").write_text(events(100))

    def then_older_rows(row):
        if row["n"] == "100":
            arrive(Path("in/b.csv"), events(0, 10, 101))

    p = pipeline()
    read = wellhead.ReadFiles(
        "in", event_time="at", max_out_of_orderness=allowed, interval=0.05, max_num_records=4
    )
    p | read | beam.Map(then_older_rows)
    assert metrics(p.run())["late_rows"] == late
    remedy = "Raise max_out_of_orderness to 100 s or more"
    assert [one.startswith('"in/b.csv"') and remedy in one for one in warnings()] == [True] * bool(
        late
    )


def test_a_running_read_deletes_as_it_goes(inbox):
    with following("read", "in", "--interval=20ms", "--after-read=delete") as command:
        for text in ("one", "two"):
            arrive(inbox / "a.txt", text)
            assert command.lines(1) == [f'"{text}"']
            wait_for(lambda: not names(inbox), "the file to be deleted")
