"""TailFiles and `wellhead tail`."""

import bz2
import codecs
import datetime
import gzip
import json
import os
import random
import resource
import shutil
import subprocess
import time
from pathlib import Path

import apache_beam as beam
import pytest

from support.clusters import leave_out
from support.command import COMMAND, following, run
from support.pipelines import elements, metrics, pipeline, timed
from support.servers import wait_for
from wellhead import Line, State, TailFiles
from wellhead.testing import check_source


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, folder, monkeypatch):
    monkeypatch.chdir(tmp_path)


def append(name, data):
    with open(Path("in", name), "ab") as file:
        file.write(data if isinstance(data, bytes) else data.encode())


def numbered(numbers):
    return "".join(f"line {n}\n" for n in numbers)


def tail(pattern="in/*", **arguments):
    return lambda p: p | TailFiles(pattern, follow=False, **arguments)


def texts(pattern="in/*", **arguments):
    return [line.text for line in elements(tail(pattern, **arguments))]


def counted(**arguments):
    p = pipeline()
    tail(**arguments)(p)
    return metrics(p.run())


def once(*arguments, pattern="in/app.log"):
    """One run of the command with state, which is quicker than a pipeline's."""
    return run("tail", pattern, "--state=db", "--once", *arguments).stdout.decode()


def test_the_command_warns_of_a_plain_path_that_is_not_there():
    assert b"does not exist yet" in run("tail", "typo.log", "--once").stderr
    assert run("tail", "*.log", "--once").stderr == b""


def test_lines_have_their_path_and_offset_and_identical_ones_all_come():
    name = os.fsdecode(b"caf\xe9 [1]\n.log")
    append(name, "same\r\nsame\n\nx\ry\nunfinished")
    lines = elements(lambda p: tail()(p) | beam.Reshuffle())
    wanted = [(0, "same"), (6, "same"), (11, ""), (12, "x\ry")]
    assert sorted(lines) == [Line(f"in/{name}", offset, text) for offset, text in wanted]


def test_a_line_that_is_finished_after_a_checkpoint_is_one_record():
    state = State("in/db", "logs")
    append("a", "one\ntw")
    assert texts(state=state) == ["one"]
    append("a", "o\n")
    assert texts(state=state) == ["two"]


def test_empty_files_and_files_that_start_alike_are_each_read_in_full():
    for name, text in {"a": "", "b": "", "c": "head\n", "d": "head\n", "e.1": "head\n"}.items():
        append(name, text)
    assert once(pattern="in") == "head\n" * 3
    for name in "abcd":
        append(name, f"head\n{name}\n")
    assert once(pattern="in") == "".join(f"head\n{name}\n" for name in "abcd")


def test_starting_at_the_end_leaves_out_only_what_a_first_run_finds():
    append("app.log", numbered(range(9999)) + "half")
    append("old.log.gz", gzip.compress(b"old\n"))
    assert once("--start=end", pattern="in") == ""
    append("app.log", " a line\n")
    append("new.log", "new\n")
    assert once("--start=end", pattern="in") == "half a line\nnew\n"


@pytest.mark.parametrize(
    ("data", "encoding"),
    [
        (codecs.BOM_UTF8 + "é€\r\nĊ上\n".encode(), "latin-1"),
        (codecs.BOM_UTF16_LE + "é€\r\nĊ上\n".encode("utf-16-le"), "utf-8"),
        (codecs.BOM_UTF16_BE + "é€\r\nĊ上\n".encode("utf-16-be"), "utf-8"),
        ("é€\r\nĊ上\n".encode("utf-16-be"), "utf_16_be"),
        ("é€\r\nĊ上\n".encode("gb18030"), "gb18030"),
    ],
)
def test_an_encoding_or_a_byte_order_mark_is_honoured_however_the_bytes_arrive(data, encoding):
    output = ""
    for piece in (data[:1], data[1:7], data[7:]):
        append("app.log", piece)
        output += once(f"--encoding={encoding}")
    assert output == "é€\nĊ上\n"


def test_invalid_bytes_are_replaced_and_counted_or_refused_or_passed_on(warnings):
    append("a", b"ok\n\x80caf\xe9\n")
    assert texts() == ["ok", "\ufffdcaf\ufffd"]
    assert counted()["lines_with_invalid_bytes"] == 1
    assert texts(encoding="latin-1") == ["ok", "\x80café"]
    assert texts(encoding="cp1252") == ["ok", "€café"]
    assert texts(encoding=None) == [b"ok", b"\x80caf\xe9"]
    with pytest.raises(ValueError, match='byte 3 of "in/a" is not valid'):
        texts(errors="strict")
    assert run("tail", "in", "--errors=strict", code=1).stdout == b"ok\n"


def test_a_long_line_is_cut_between_characters_and_counted():
    append("a", "12345\r\n1234é" + "x" * 200_000 + "\nnext\n")
    assert texts(max_line_bytes=5) == ["12345", "1234", "next"]
    assert (counted(max_line_bytes=5)["lines_cut"], counted()["lines_cut"]) == (1, 0)


def limited(which, most):
    return lambda: resource.setrlimit(which, (most, most))


def test_memory_does_not_grow_with_a_line_or_a_file():
    with open("in/app.log", "wb") as file:
        file.writelines([*[b"x" * 2**20] * 300, b"\n", *[b"y" * 9999 + b"\n"] * 30_000])
    with open("out", "wb") as out:
        run(
            "tail",
            "in",
            "--once",
            stdout=out,
            preexec_fn=limited(resource.RLIMIT_DATA, 250 * 2**20),
        )
    assert os.path.getsize("out") == 10 * 2**20 + 1 + 30_000 * 10_000
    for name in ("out", "in/app.log"):
        os.remove(name)


def test_thousands_of_files_are_followed_with_few_descriptors():
    def fill(word):
        for n in range(3000):
            append(f"{n}.log", f"{word} {n}\n")
        return {f"{word} {n}" for n in range(3000)}

    wanted = fill("first")
    with following("tail", "in", preexec_fn=limited(resource.RLIMIT_NOFILE, 40)) as job:
        assert set(job.lines(3000)) == wanted
        wanted = fill("second")
        assert set(job.lines(3000)) == wanted


def test_a_small_file_does_not_wait_for_a_large_one():
    append("a", numbered(range(300_000)))
    append("b", "small\n")
    assert once(pattern="in").splitlines().index("small") < 40_000


TRACE = "2024-05-01 one\nTraceback:\r\n  in f\n2024-05-02 two\n  more\n"


def test_a_multi_line_record_waits_for_its_next_start_or_for_quiet():
    append("app.log", TRACE)
    arguments = "--multiline-start=\\d{4}-", "--multiline-timeout=1h", "--json", "--state=db"
    with following("tail", "in", *arguments) as job:
        assert json.loads(*job.lines(1))["text"] == "2024-05-01 one\nTraceback:\n  in f"
        append("app.log", "  and more\n2024-05-03 three\n")
        assert json.loads(*job.lines(1))["text"] == "2024-05-02 two\n  more\n  and more"
    with following("tail", "in", "--multiline-start=\\d", "--multiline-timeout=0.2") as job:
        assert job.lines(7)[-1] == "2024-05-03 three"
    cut = texts(multiline_start=r"\d{4}-", max_line_bytes=18)
    assert cut == ["2024-05-01 one\nTra", "2024-05-02 two\n  m", "2024-05-03 three"]


def micros(text):
    return round(datetime.datetime.fromisoformat(text).timestamp() * 1e6)


@pytest.mark.parametrize(
    ("line", "arguments", "time"),
    [
        ('{"at": "2024-05-01T10:00:00.25+02:00"}', {}, "2024-05-01T08:00:00.25Z"),
        ("2024-05-01 10:00:00,250 INFO", {"timezone": "Europe/Paris"}, "2024-05-01T08:00:00.25Z"),
        ("01.05.2024 10:00 x", {"timestamp_format": "%d.%m.%Y %H:%M"}, "2024-05-01T10:00Z"),
        ("1714557600 x", {"timestamp_format": "%s"}, "2024-05-01T10:00Z"),
        (
            "::1 - [01/May/2024:10:00:00 -0100] GET",
            {"timestamp_format": "%d/%b/%Y:%H:%M:%S %z", "timestamp_pattern": r"\[(.*?)\]"},
            "2024-05-01T11:00Z",
        ),
        (
            "Jan  1 00:00:00 host",
            {"timestamp_format": "%b %d %H:%M:%S"},
            f"{(datetime.datetime.now(datetime.UTC) + datetime.timedelta(2)).year}-01-01T00:00Z",
        ),
    ],
)
def test_the_event_time_is_parsed_and_a_line_without_one_takes_the_last(line, arguments, time):
    append("a", f"{line}\nno time\n")
    arguments = {"timestamp_format": "iso8601", **arguments}
    assert [at for _, at in timed(tail(**arguments))] == [micros(time)] * 2
    assert counted(**arguments)["lines_without_timestamp"] == 1


def test_the_event_time_is_the_read_time_and_the_backlog_the_unread_bytes():
    append("a", "123\n" * 10)
    before = time.time() * 1e6
    assert all(before <= at <= time.time() * 1e6 for _, at in timed(tail()))
    assert counted(max_records_per_bundle=2)["backlog_bytes"] == 32


def test_it_passes_the_test_kit_with_no_line_behind_the_watermark():
    rng = random.Random(6)
    for name in "ab":
        append(name, "".join(f"{1000 + n + rng.randrange(5)} {name}{n}\n" for n in range(40)))
    source = TailFiles("in/*", timestamp_format="%s", max_out_of_orderness=5)._source
    expected = [f"{name}{n}" for name in "ab" for n in range(40)]
    assert check_source(lambda: source, expected=expected, key=lambda x: x.text.split()[1]) is None


def test_ten_lines_a_truncation_and_a_hundred_more_give_110():
    append("app.log", numbered(range(10)))
    with following("tail", "in/app.log") as job:
        first = job.lines(10)
        Path("in/app.log").write_text(numbered(range(10, 110)))
        assert first + job.lines(100) == numbered(range(110)).splitlines()
        append("app.log", "last\n")
        assert job.lines(1) == ["last"]


def test_the_hole_that_a_writer_leaves_after_a_truncation_is_passed_over():
    append("app.log", b"\0" * 200_000 + b"line\n")
    assert once() == "line\n"


def test_a_deleted_file_is_read_to_its_end_before_the_new_one_and_then_closed():
    with open("in/app.log", "w") as old, following("tail", "in/app.log", "--interval=0.5") as job:
        print("same", file=old, flush=True)
        assert job.lines(1) == ["same"]
        print("rest", file=old, flush=True)
        os.remove("in/app.log")
        append("app.log", "same\nnew\n")
        assert job.lines(3) == ["rest", "same", "new"]
        print("unended", file=old, end="", flush=True)
        assert job.lines(1) == ["unended"]
        descriptors = Path(f"/proc/{job.process.pid}/fd")
        wait_for(
            lambda: "(deleted)" not in str([*map(os.path.realpath, descriptors.iterdir())]), "it"
        )


def test_files_that_come_back_with_other_inodes_and_devices_are_not_read_again():
    append("app.log.1.gz", gzip.compress(b"old\n"))
    append("app.log", "a\n")
    assert once(pattern="in/*") == "old\na\n"
    shutil.copytree("in", elsewhere := f"/dev/shm/wellhead-test-{os.getpid()}")
    try:
        shutil.rmtree("in")
        os.symlink(elsewhere, "in")
        append("app.log", "b\n")
        assert once(pattern="in/*") == "b\n"
    finally:
        shutil.rmtree(elsewhere)


def test_a_file_that_is_renamed_to_any_name_in_its_folder_is_finished():
    append("app.log", "a\n")
    append("app.log.1", "older than the job\nand unended")
    assert once() == "a\n"
    append("app.log", "b\n")
    os.rename("in/app.log", "in/yesterday")
    append("app.log", "c\n")
    assert once() == "b\nc\n"


@pytest.mark.parametrize("name", ["worker-1.log", "node-1"])
def test_a_name_with_a_number_is_followed_through_a_copy(name):
    append(name, "a\n")
    assert once(pattern=f"in/{name}") == "a\n"
    append(name, "b\n")
    shutil.copy(f"in/{name}", f"in/{name}.1")
    Path("in", name).write_text("c\n")
    assert once(pattern=f"in/{name}") == "b\nc\n"


@pytest.mark.parametrize("successor", ["data-20240101.csv", "data-20240102.csv"])
def test_a_shorter_file_with_the_same_first_line_is_new(successor):
    append("data-20240101.csv", "head\n" + numbered(range(9)))
    once(pattern="in")
    os.remove("in/data-20240101.csv")
    append(successor, "head\nnew\n")
    assert once(pattern="in") == "head\nnew\n"


def test_dated_rotations_are_read_oldest_first_and_another_workers_log_is_not():
    append("app.log", "a\n")
    once()
    for day, line in enumerate("bc", 1):
        append("app.log", f"{line}\n")
        os.utime("in/app.log", (day, day))
        os.rename("in/app.log", f"in/app-2024-05-0{day}.log")
    append("app.log", "d\n")
    append("app-2.log", "not ours\n")
    assert once() == "b\nc\nd\n"


def test_a_first_run_reads_rotations_oldest_first_and_not_its_own_output():
    for age, name in enumerate(["app.log", "app.log.1", "app.log.2"]):
        append(name, f"{age}\n")
        os.utime(f"in/{name}", (99 - age, 99 - age))
    with open("in/out", "wb") as out:
        run("tail", "in", "--for=0.3", "--interval=10ms", stdout=out)
    assert Path("in/out").read_text() == "2\n1\n0\n"


def test_a_file_that_gets_its_proper_name_in_a_new_folder_is_not_taken_for_rotated():
    assert once(pattern="later") == ""
    append("app.tmp", "a\n")
    os.rename("in", "later")
    assert once(pattern="later") == "a\n"
    Path("later/app.tmp").rename("later/app.log").write_text("a\nhalf")
    os.utime("later/app.log", (5, 5))
    assert once(pattern="later") == ""


def test_what_is_no_plain_file_or_gzip_is_left_out_and_a_cut_archive_is_read_as_far_as_it_goes():
    os.mkfifo("in/pipe")
    os.symlink("loop", "in/loop")
    append("a.xz", b"\xfd7zXZ\0\nnoise\n")
    append("a.bz2", bz2.compress(b"x\n" * 99, 1) + b"\n")
    append("b.gz", gzip.compress(b"one\ntwo\n")[:-4])
    os.utime("in/b.gz", (5, 5))
    done = run("tail", "in", "--once")
    assert done.stdout == b"one\ntwo\n"
    assert b"only gzip is unpacked" in done.stderr
    assert b"ends too early" in done.stderr


@pytest.mark.parametrize("pattern", ["in/app.log", "in/app.log*"])
@pytest.mark.parametrize("packing", ["", "compress", "compress\ndelaycompress"])
@pytest.mark.parametrize("mode", ["create", "copytruncate"])
def test_logrotate_loses_and_repeats_no_line_running_or_stopped(mode, packing, pattern):
    logrotate = shutil.which("logrotate", path=f"{os.environ['PATH']}:/usr/sbin")
    if not logrotate:
        leave_out("logrotate", "`logrotate` is not on the PATH")
    Path("conf").write_text(f"{Path.cwd()}/in/app.log {{\nrotate 99\n{mode}\n{packing}\n}}\n")
    rng, written = random.Random(6), []

    def write_and_rotate(times):
        for _ in range(times):
            for _ in range(2):
                lines = numbered(range(len(written), len(written) + rng.randrange(1, 300)))
                written.extend(lines.splitlines())
                append("app.log", lines)
                time.sleep(rng.uniform(0, 0.02))
            subprocess.run([logrotate, "--force", "--state=status", "conf"], check=True)

    with following("tail", pattern, "--state=db", "--interval=1ms") as job:
        append("app.log", "first\n")
        assert job.lines(1) == ["first"]
        write_and_rotate(6)
        append("app.log", "marker\n")
        output = job.lines(len(written) + 1)
        job.process.terminate()
        assert job.process.communicate() == (b"", b"")
    write_and_rotate(3)
    output += once(pattern=pattern).splitlines()
    assert sorted(output) == sorted([*written, "marker"])
    assert once(pattern=pattern) == ""


def test_kills_lose_no_line():
    append("app.log", numbered(range(400_000)))
    rng, command = random.Random(6), [COMMAND, "tail", "in", "--state=db"]
    with open("out", "ab", buffering=0) as out:
        for _ in range(5):
            with subprocess.Popen(command, stdout=out) as process:
                time.sleep(rng.uniform(0.03, 0.15))
                process.kill()
            out.write(b"\n")
        subprocess.run([*command, "--once"], stdout=out, check=True)
    assert set(Path("out").read_text().splitlines()) >= set(numbered(range(400_000)).splitlines())


def test_the_command_stops_at_a_count_and_commits_nothing_that_it_could_not_write():
    append("app.log", numbered(range(5)) + "unended")
    assert run("tail", "in/app.log", "--state=db", "--records=2").stdout == b"line 0\nline 1\n"
    with open("/dev/full", "wb") as full:
        run("tail", "in/app.log", "--state=db", stdout=full, code=1)
    done = run("tail", "in/app.log", "--state=db", "--once", "-0", "--raw")
    assert done.stdout == b"line 2\0line 3\0line 4\0"
    assert b"has no line ending yet" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"file_pattern": "s3://bucket/*"}, "only local files"),
        ({"encoding": "klingon"}, "klingon"),
        ({"start": "middle"}, "start must be one of"),
        ({"multiline_start": "(?=x)"}, "multi-line start is not a regular expression"),
        ({"timestamp_format": "%H:%M"}, "does not give a date and a time"),
        ({"timestamp_format": "yyyy-MM-dd"}, "does not give a date and a time"),
        ({"timestamp_format": "iso8601", "timezone": "Mars"}, "no time zone"),
        ({"timestamp_pattern": "x"}, "needs a timestamp_format"),
        ({"exclude": [5]}, "each pattern of exclude"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        TailFiles(**{"file_pattern": "*", **arguments})
