"""Which files MatchContinuously takes, and when."""

import os
import shutil
import threading
import time

import pytest

from support import observers
from support.pipelines import elements, metrics, pipeline, timed
from wellhead import MatchContinuously, after_iterations, after_time_since_new_output


def put(folder, *names, modified=None):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("x")
        if modified is not None:
            os.utime(folder / name, (modified, modified))


def names(folder, pattern="*", **arguments):
    match = MatchContinuously(folder / pattern, 0.001, termination=after_iterations(1), **arguments)
    return sorted(os.path.relpath(file.path, folder) for file in elements(lambda p: p | match))


TREE = ["a.csv", "b.txt", ".c.csv", "d.csv.tmp", "old/e.csv", "new/f.csv", "new/_temporary/g.csv"]


@pytest.mark.parametrize(
    ("pattern", "arguments", "letters"),
    [
        ("*", {}, "abcd"),
        ("*", {"skip_temporary": True}, "ab"),
        ("*.csv", {"recursive": True}, "acefg"),
        ("n*/*.csv", {"recursive": True, "skip_temporary": True}, "f"),
        ("new/_temporary/*", {"skip_temporary": True}, "g"),
        ("**", {"include": ["*.txt", "old/*"]}, "be"),
        ("**", {"exclude": "new"}, "abcde"),
        ("**", {"include": "*.csv", "exclude": ["new/_*", ".*", "old/"]}, "af"),
    ],
)
def test_files_are_selected(pattern, arguments, letters, folder):
    put(folder, *TREE)
    found = names(folder, pattern, **arguments)
    assert sorted(os.path.basename(name).strip(".")[0] for name in found) == list(letters)


@pytest.mark.parametrize("arguments", [{}, {"match_updated_files": True}, {"retention": "recent"}])
def test_a_file_that_is_written_over_several_polls_comes_once_and_whole(arguments, folder):
    def write():
        with open(folder / "slow", "wb", buffering=0) as file:
            for _ in range(10):
                file.write(b"x")
                time.sleep(0.1)

    stop = after_time_since_new_output(0.3)
    match = MatchContinuously(folder / "*", 0.05, termination=stop, settle=1, **arguments)
    writer = threading.Thread(target=write)
    writer.start()
    files = elements(lambda p: p | match)
    writer.join()
    assert [file.size_in_bytes for file in files] == [10]


def test_an_old_modification_time_neither_hides_a_file_nor_settles_it(folder, state):
    put(folder, "new")
    assert names(folder, settle=0, state=state) == ["new"]
    put(folder, "copied", modified=5)
    assert names(folder, settle=3600, state=state) == []
    assert names(folder, settle=0.001, state=state) == ["copied"]


def test_under_the_cursor_no_file_overtakes_one_that_has_yet_to_settle(folder):
    put(folder, "newer", modified=200)
    time.sleep(2)
    put(folder, "older", modified=100)
    stop = after_time_since_new_output(2.5)
    match = MatchContinuously(folder / "*", 0.1, termination=stop, settle=2, retention="recent")
    with observers.residuals() as bundles:
        output = timed(lambda p: p | match)
    assert [micros for _, micros in output] == [100_000_000, 200_000_000]
    assert observers.watermarks(bundles)[0] <= 100_000_000


def test_a_marker_lets_the_files_of_its_own_folder_through(folder, state):
    put(folder, "done/a", "done/_SUCCESS", "done/deeper/b", "busy/c")
    assert names(folder, "**", settle="_SUCCESS", state=state) == ["done/a"]
    put(folder, "busy/_SUCCESS")
    assert names(folder, "**", settle="_SUCCESS", state=state) == ["busy/c"]


def test_files_that_the_cursor_skips_are_counted_and_logged_once(folder, state, warnings):
    def skipped():
        p, twice = pipeline(), after_iterations(2)
        p | MatchContinuously(
            folder / "*", 0.001, termination=twice, retention="recent", state=state
        )
        return metrics(p.run())["files_skipped"]

    put(folder, "a", modified=100)
    put(folder, "b", modified=200)
    assert (skipped(), skipped()) == (0, 0)
    (folder / "a").unlink()
    put(folder, "late", "later", modified=150)
    assert (skipped(), skipped()) == (2, 0)
    (warning,) = warnings()
    assert "2 file(s), such as" in warning


def test_files_that_vanish_while_they_are_listed_stop_nothing(folder):
    done = threading.Event()

    def churn():
        while not done.is_set():
            put(folder, *(f"sub/{n}" for n in range(50)))
            shutil.rmtree(folder / "sub")

    put(folder, "stays")
    thread = threading.Thread(target=churn)
    thread.start()
    try:
        match = MatchContinuously(
            folder / "**", 0.001, termination=after_iterations(200), match_updated_files=True
        )
        paths = [file.path for file in elements(lambda p: p | match)]
    finally:
        done.set()
        thread.join()
    assert paths.count(str(folder / "stays")) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"settle": "5s"}, "settle must be a duration, or the name"),
        ({"settle": "out/_SUCCESS"}, "settle must be a duration, or the name"),
        ({"settle": -1}, "settle must be zero or more"),
        ({"settle": "_SUCCESS", "timestamp_cursor": True}, "would skip the files"),
        ({"include": "[z-a]"}, "wrong way round"),
        ({"recursive": "yes"}, "recursive must be True or False"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        MatchContinuously("*", **arguments)
