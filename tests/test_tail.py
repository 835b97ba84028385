"""TailFiles and `wellhead tail`."""

import codecs
import datetime
import gzip
import json
import mmap
import os
import random
import subprocess
import time
from pathlib import Path

import apache_beam as beam
import pytest

from support.command import COMMAND, following, run
from support.pipelines import elements, timed
from support.tailing import append, counted, numbered, once, tail, texts
from wellhead import Line, State, TailFiles
from wellhead.testing import check_source


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, folder, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_command_warns_of_a_plain_path_that_is_not_there():
    assert b"does not exist yet" in run("tail", "typo.log", "--once").stderr
    assert run("tail", "*.log", "--once").stderr == b""


def test_lines_have_their_path_and_offset_and_identical_ones_all_come():
    name = os.fsdecode(b"caf\xe9 [1]\n.log")
    append(name, "same\r\nsame\n\nx\ry\nunfinished")
    lines = elements(lambda p: tail()(p) | beam.Reshuffle())
    wanted = [(0, "same"), (6, "same"), (11, ""), (12, "x\ry"), (16, "unfinished")]
    assert sorted(lines) == [Line(f"in/{name}", offset, text) for offset, text in wanted]


def test_a_line_that_is_finished_after_a_checkpoint_is_one_record():
    state = State("in/db", "logs")
    append("a", "one\ntw")
    assert texts(state=state) == ["one"]
    append("a", "o\n")
    assert texts(state=state) == ["two"]


def test_a_last_line_with_no_ending_comes_when_no_later_run_could_finish_it():
    append("app.log", "a\nb")
    done = run("tail", "in", "--once")
    assert (done.stdout, done.stderr) == (b"a\nb\n", b"")


@pytest.mark.parametrize(("rest", "lines"), [("\n", ""), ("\r\n", ""), ("more\n", "more\n")])
def test_a_last_line_waits_for_its_ending_as_long_as_it_is_told_to(rest, lines):
    append("app.log", "a\nb")
    assert once("--line-ending-timeout=1h") == "a\n"
    os.utime("in/app.log", (5, 5))
    assert (once(), once("--line-ending-timeout=1h")) == ("", "b\n")
    append("app.log", f"{rest}\nc\n")
    assert once() == f"{lines}\nc\n"
    append("app.log", "d")
    with following("tail", "in/app.log", "--state=db", "--line-ending-timeout=0.2") as job:
        assert job.lines(1) == ["d"]
    assert texts(state=State("db", "other"), line_ending_timeout=0)[-1] == "d"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_file_with_no_line_feed_is_divided_at_its_carriage_returns(encoding):
    whole, output = "one\r\rtwo\rthree\r\nfour\nfive\r".encode(encoding), ""
    cuts = [len(text.encode(encoding)) for text in ("one\r\rtw", "one\r\rtwo\rthree\r")]
    for piece in (whole[: cuts[0]], whole[cuts[0] : cuts[1]], whole[cuts[1] :]):
        append("app.log", piece)
        output += once()
    assert output == "one\n\ntwo\nthree\nfour\nfive\n"


def fill(name, offset, data):
    with open(Path("in", name), "r+b") as file:
        file.seek(offset)
        file.write(data)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
@pytest.mark.parametrize("room", [50, 300_000])
def test_nuls_at_the_end_are_room_that_the_writer_fills_later(encoding, room):
    append("app.log", bytes(room))
    offset, output = 0, []
    for piece in ("", "one\n", "tw", "o\n", "three\n"):
        fill("app.log", offset, piece.encode(encoding))
        offset += len(piece.encode(encoding))
        output.append(once(f"--encoding={encoding}", "--max-line-bytes=20"))
    assert output == ["", "one\n", "", "two\n", "three\n"]


def test_room_that_is_filled_through_a_memory_map_is_read():
    append("app.log", bytes(4096))
    with open("in/app.log", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory.write(b"one\n")
        with following("tail", "in") as job:
            assert job.lines(1) == ["one"]
            # By then its times are trusted, and the next write does not change them.
            time.sleep(2.5)
            memory.write(b"two\n")
            assert job.lines(1) == ["two"]


def test_a_file_that_a_later_run_leaves_out_is_not_read_and_keeps_its_place():
    for name in ("a.log", "b.log"):
        append(name, f"{name} 1\n")
    once(pattern="in")
    for name in ("a.log", "b.log"):
        append(name, f"{name} 2\n")
    assert once("--exclude=a.*", pattern="in") == "b.log 2\n"
    assert once("--include=b.*", pattern="in") == ""
    assert once(pattern="in") == "a.log 2\n"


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


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_with_no_byte_order_mark_is_not_misread_in_silence(encoding):
    append("app.log", "one\ntwo\n".encode(encoding))
    (warning,) = run("tail", "in", "--once").stderr.splitlines()
    assert b"If it is UTF-16, name that encoding" in warning
    named = run("tail", "in", "--once", f"--encoding={encoding}")
    assert (named.stdout, named.stderr) == (b"one\ntwo\n", b"")


@pytest.mark.slow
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


def test_an_invalid_line_stops_no_other_file_and_the_error_gives_the_way_past_it():
    append("a.log", b"ok\nfine\nbad \xff\nafter\n")
    append("m.log", "other\n")
    failed = run("tail", "in", "--state=db", "--errors=strict", code=1)
    assert failed.stdout == b"ok\nfine\nother\n"
    assert b'line 3 at byte 8 of "in/a.log"' in failed.stderr
    assert b"run once with errors set to replace" in failed.stderr
    assert once("--errors=replace", pattern="in") == "bad \ufffd\nafter\n"
    assert once("--errors=strict", pattern="in") == ""


def test_a_long_line_is_cut_between_characters_and_counted():
    append("a", "12345\r\n1234é" + "x" * 200_000 + "\nnext\n")
    assert texts(max_line_bytes=5) == ["12345", "1234", "next"]
    assert (counted(max_line_bytes=5)["lines_cut"], counted()["lines_cut"]) == (1, 0)


@pytest.mark.slow
def test_memory_does_not_grow_with_a_line_or_a_file():
    with open("in/app.log", "wb") as file:
        file.writelines([*[b"x" * 2**20] * 300, b"\n", *[b"y" * 9999 + b"\n"] * 30_000])
    with open("out", "wb") as out:
        run("tail", "in", "--once", stdout=out, limit=f"--data={250 * 2**20}")
    assert os.path.getsize("out") == 10 * 2**20 + 1 + 30_000 * 10_000
    for name in ("out", "in/app.log"):
        os.remove(name)


@pytest.mark.slow
def test_thousands_of_files_are_followed_with_few_descriptors():
    def fill(word):
        for n in range(3000):
            append(f"{n}.log", f"{word} {n}\n")
        return {f"{word} {n}" for n in range(3000)}

    wanted = fill("first")
    with following("tail", "in", limit="--nofile=40") as job:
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


# Its month has begun on any day that the tests run, and did so less than a year ago.
PAST = datetime.datetime.now(datetime.UTC) - datetime.timedelta(40)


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
            f"{PAST:%b}  1 00:00:00 host",
            {"timestamp_format": "%b %d %H:%M:%S"},
            f"{PAST:%Y-%m}-01T00:00Z",
        ),
    ],
)
def test_the_event_time_is_parsed_and_a_line_without_one_takes_the_last(line, arguments, time):
    append("a", f"{line}\nno time\n")
    arguments = {"timestamp_format": "iso8601", **arguments}
    assert [at for _, at in timed(tail(**arguments))] == [micros(time)] * 2
    assert counted(**arguments)["lines_without_timestamp"] == 1


@pytest.mark.parametrize("form", ["iso8601", "%Y-%m-%d %H:%M:%S"])
@pytest.mark.parametrize("restarts", [False, True])
def test_time_moves_on_when_the_clocks_go_back(form, restarts):
    in_utc = {
        "02:30:00": "00:30:00",
        "02:50:00": "00:50:00",
        # A little disorder is not the second pass.
        "02:49:59": "00:49:59",
        "02:10:00": "01:10:00",
        "02:55:00": "01:55:00",
        "03:05:00": "02:05:00",
    }
    arguments, output = ("--json", f"--timestamp-format={form}", "--timezone=Europe/Paris"), ""
    for local in in_utc:
        append("app.log", f"2024-10-27 {local} x\n")
        output += once(*arguments) if restarts else ""
    times = [json.loads(line)["time"] * 1e6 for line in (output + once(*arguments)).splitlines()]
    assert times == [micros(f"2024-10-27T{utc}Z") for utc in in_utc.values()]


def test_the_event_time_is_the_read_time_and_the_backlog_the_unread_bytes():
    append("a", "123\n" * 10)
    before = time.time() * 1e6
    assert all(before <= at <= time.time() * 1e6 for _, at in timed(tail()))
    assert counted(max_records_per_bundle=2)["backlog_bytes"] == 40


@pytest.mark.slow
def test_it_passes_the_test_kit_with_no_line_behind_the_watermark():
    rng = random.Random(6)
    for name in "ab":
        append(name, "".join(f"{1000 + n + rng.randrange(5)} {name}{n}\n" for n in range(40)))
    source = TailFiles("in/*", timestamp_format="%s", max_out_of_orderness=5)._source
    expected = [f"{name}{n}" for name in "ab" for n in range(40)]
    assert check_source(lambda: source, expected=expected, key=lambda x: x.text.split()[1]) is None


@pytest.mark.slow
def test_kills_lose_no_line():
    append("app.log", numbered(range(400_000)))
    rng, command = random.Random(6), [COMMAND, "tail", "in", "--state=db"]
    with open("out", "ab", buffering=0) as out:
        for _ in range(5):
            with subprocess.Popen(command, stdout=out) as process:
                time.sleep(rng.uniform(0.03, 0.15))
                process.kill()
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
