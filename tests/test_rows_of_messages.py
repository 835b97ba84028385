"""`format` and `schema` on TailFiles and ReadFromKafka, and the logs of containers."""

import datetime
import gzip
import json
import random

import apache_beam as beam
import pytest

from support.pipelines import elements, metrics, pipeline, timed
from support.rows import Order, good_and_bad
from support.tailing import append, once, tail, texts
from wellhead import Csv, ReadFromKafka, TailFiles

pytestmark = pytest.mark.usefixtures("inbox")
ANN = Order("ann", 1.5, datetime.date(2026, 3, 14))
TOMBSTONE = {"value": None}
JSON = '{"user": "ann", "amount": 1.5, "day": "2026-03-14"}'


def test_each_tailed_file_has_its_own_header_also_after_a_restart(inbox, state):
    def orders():
        return elements(tail(format="csv", schema=Order, with_path=True, state=state))

    append("a.log", "\ufeffOrders\r\nDay;User;Amount\r\n14.03.2026;ann;1,5\r\n\r\n")
    append("b.log", "user,amount,day\n")
    assert orders() == [("in/a.log", ANN)]
    append("a.log", "14.03.2026;ann;1,5\r\n")
    append("b.log", "ann,1.5,2026-03-14\n" * 5000)
    assert sorted(orders()) == [("in/a.log", ANN)] + [("in/b.log", ANN)] * 5000
    append("b.log", "bob,2,2026-03-14\n")
    (inbox / "b.log.1.gz").write_bytes(gzip.compress((inbox / "b.log").read_bytes()))
    (inbox / "b.log").write_text("amount,day,user\n3,2026-03-14,cy\n")
    assert sorted(order.user for _, order in orders()) == ["bob", "cy"]


def test_a_bad_line_fails_the_tailer_and_is_not_committed(state):
    append("a.log", f"{JSON}\n\n{JSON.replace('1.5', 'true')}\n{JSON}\n")
    for _ in range(2):
        with pytest.raises(Exception, match=r'byte 53 of "in/a.log": field "amount"'):
            elements(tail(format="jsonl", schema=Order, state=state))
    read = TailFiles("in/*", follow=False, format="jsonl", schema=Order)
    good, (bad,) = good_and_bad(read)
    assert (good, bad.path, bad.data.count(b"true")) == ([ANN, ANN], "in/a.log", 1)


def test_lines_that_were_cut_or_mended_are_bad():
    append("a.log", b"fine\n" + b"x" * 30 + b"\nZo\xeb\n")
    good, bad = good_and_bad(TailFiles("in/*", follow=False, format="text", max_line_bytes=9))
    assert good == ["fine"]
    assert ["max_line_bytes" in bad[0].error, "encoding" in bad[1].error] == [True, True]
    assert elements(tail(format=Csv(encoding="cp1252", skip_lines=1)))[-1] == {"x" * 30: "Zoë"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"schema": Order}, "need a format"),
        ({"format": "parquet"}, '"text", "csv" or "jsonl"'),
        ({"format": "jsonl", "encoding": None}, "one encoding"),
        ({"format": "csv", "container_logs": True}, "no header"),
        ({"timestamp_format": "container"}, "needs container logs"),
    ],
)
def test_wrong_arguments_of_the_tailer(arguments, message):
    with pytest.raises(ValueError, match=message):
        TailFiles("in/*", **arguments)


def cri(stream, text, is_whole=True, second=0):
    return f"2026-01-02T03:04:{second:02}.000000001Z {stream} {'PF'[is_whole]} {text}\n"


def docker(stream, text, is_whole=True, second=0):
    time = f"2026-01-02T03:04:{second:02}.000000001Z"
    return json.dumps({"log": text + "\n" * is_whole, "stream": stream, "time": time}) + "\n"


runtimes = pytest.mark.parametrize("line", [cri, docker])


@runtimes
def test_partial_lines_are_joined_across_the_other_stream(line):
    append("a.log", line("stdout", '{"a":', False, 1) + line("stderr", "{}", second=2))
    append("a.log", line("stdout", ' "é"', False, 3) + line("stdout", "}") + line("stdout", ""))
    append("a.log", "of neither format\n")
    assert texts(container_logs=True) == ['{"a": "é"}', "{}", "", "of neither format"]
    read = tail(
        container_logs=True, format="jsonl", timestamp_format="container", max_num_records=2
    )
    assert timed(read) == [({"a": "é"}, 1767323041_000000), ({}, 1767323042_000000)]


@runtimes
def test_restarts_between_the_parts_of_lines_lose_and_repeat_nothing(line):
    rng, open_lines, wanted, found = random.Random(3), {}, [], []
    for n in range(120):
        stream, is_whole = rng.choice(["stdout", "stderr"]), n > 110 or rng.random() < 0.4
        append("app.log", line(stream, f"<{n}>", is_whole))
        open_lines[stream] = open_lines.get(stream, "") + f"<{n}>"
        if is_whole:
            wanted.append(open_lines.pop(stream))
        if n % 5 == 0:
            found += once("--container-logs", f"--records={rng.randint(1, 3)}").split()
    assert sorted(found + once("--container-logs").split()) == sorted(wanted)


@runtimes
def test_records_of_several_lines_keep_to_their_stream(line):
    append("a.log", line("stderr", "E first") + line("stdout", "I other"))
    append(
        "a.log", line("stderr", "  at", False) + line("stderr", " x") + line("stderr", "E ", False)
    )
    append("a.log", line("stdout", "  more") + line("stderr", "next"))
    found = texts(container_logs=True, multiline_start="[EI] ")
    assert found == ["E first\n  at x", "I other\n  more", "E next"]


@runtimes
def test_a_containers_log_that_was_copied_with_crlf(line):
    append("a.log", (line("stdout", "a", False) + line("stdout", "b\r")).replace("\n", "\r\n"))
    assert texts(container_logs=True) == ["ab"]


def test_a_line_that_outgrows_the_limit_is_divided():
    append("a.log", cri("stdout", "abcd", False) * 3 + cri("stdout", "e"))
    assert texts(container_logs=True, max_line_bytes=6) == ["abcdabcd", "abcde"]


def from_kafka(kafka, values, **arguments):
    topic = kafka.topic()
    topic.write(values, key="k")
    arguments |= {"start": "earliest", "follow": False}
    return topic, lambda: ReadFromKafka(kafka.config, [topic.name], **arguments)


def test_kafkas_values_become_rows(kafka):
    _, read = from_kafka(kafka, ["ann;1,5;14.03.2026\n"], format=Csv(";"), schema=Order)
    assert elements(lambda p: p | read() | beam.Reshuffle()) == [ANN]
    _, read = from_kafka(kafka, ['{\n "a": 1\n}'], format="jsonl")
    assert elements(lambda p: p | read()) == [{"a": 1}]


def test_a_bad_value_names_its_offset_and_field(kafka):
    topic, read = from_kafka(kafka, [JSON, "{}", TOMBSTONE, JSON], format="jsonl", schema=Order)
    with pytest.raises(Exception, match=r'offset 1 in partition 0 .*: field "user"'):
        elements(lambda p: p | read())
    good, bad = good_and_bad(read())
    assert good == [ANN, ANN]
    assert [one[:3] for one in bad] == [(f"{topic.name}-0", 1, b"{}"), (f"{topic.name}-0", 2, b"")]
    assert "tombstone" in bad[1].error
    p = pipeline()
    p | read().with_exception_handling()
    assert metrics(p.run())["bad_rows"] == 2


def test_with_metadata_a_row_comes_beside_its_record(kafka):
    _, read = from_kafka(kafka, [JSON, TOMBSTONE], format="jsonl", schema=Order, with_metadata=True)
    found = elements(lambda p: p | read() | beam.Reshuffle())
    assert sorted((record.offset, record.key, row) for record, row in found) == [
        (0, b"k", ANN),
        (1, b"k", None),
    ]
