"""The two continuous reads give what Beam's own give."""

import bz2
import gzip
import lzma
import time
import zlib

import apache_beam as beam
import fastavro
import pytest
from apache_beam.io import avroio, textio
from apache_beam.io.filesystem import CompressionTypes

import wellhead
from support.pipelines import elements
from support.rows import arrive

TEXT = "\ufeffhead\r\n\na\\\nb\rc|;é\\|;d\\\\\n last ".encode()
pytestmark = pytest.mark.usefixtures("inbox")


def results(transform, pattern, listings=1, **arguments):
    start = time.time() - 10 * listings
    times = {"start_timestamp": start, "stop_timestamp": start + 10 * listings - 5, "interval": 10}
    return sorted(elements(lambda p: p | transform(pattern, **times, **arguments)), key=repr)


def same_lines(pattern="in/*", **arguments):
    ours = results(wellhead.ReadAllFromTextContinuously, pattern, **arguments)
    assert ours == results(textio.ReadAllFromTextContinuously, pattern, **arguments)
    return ours


class Upper(beam.coders.Coder):
    def decode(self, encoded):
        return encoded.upper()


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"strip_trailing_newlines": False},
        {"skip_header_lines": 2, "with_filename": True},
        {"delimiter": b"|;"},
        {"delimiter": b"|;", "escapechar": b"\\", "skip_header_lines": 1},
        {"escapechar": b"\\"},
        {"coder": beam.coders.BytesCoder()},
        {"coder": Upper(), "with_filename": True},
        {"validate": True, "min_bundle_size": 1, "desired_bundle_size": 9},
        {"listings": 3},
        {"listings": 3, "has_deduplication": False},
    ],
    ids=lambda arguments: ",".join(arguments),
)
def test_lines(inbox, arguments):
    (inbox / "a.csv").write_bytes(TEXT)
    (inbox / "_b").write_bytes(b"x\ny\nz\n")
    (inbox / "empty").touch()
    assert same_lines(**arguments)


def test_compression(inbox):
    packers = {"gz": gzip, "bz2": bz2, "xz": lzma, "deflate": zlib}
    for suffix, packer in packers.items():
        (inbox / f"a.{suffix}").write_bytes(packer.compress(f"{suffix}\n".encode()))
    assert same_lines() == sorted(packers)
    (inbox / "b").write_bytes(zlib.compress(b"b"))
    assert same_lines("in/b", compression_type=CompressionTypes.DEFLATE) == ["b"]


def test_avro_records(inbox):
    schema = {"type": "record", "name": "R", "fields": [{"name": "n", "type": ["null", "float"]}]}
    with open("in/a", "wb") as file:
        fastavro.writer(file, schema, [{"n": 0.1}, {"n": None}])
    for arguments in ({}, {"with_filename": True, "label": "Mine", "use_fastavro": True}):
        ours = results(wellhead.ReadAllFromAvroContinuously, "in/*", **arguments)
        assert len(ours) == 2
        assert ours == results(avroio.ReadAllFromAvroContinuously, "in/*", **arguments)


@pytest.mark.parametrize(("updates", "wanted"), [(False, ["a", "b"]), (True, ["a", "again", "b"])])
def test_later_listings_find_new_and_updated_files(inbox, updates, wanted):
    (inbox / "a").write_text("a")

    def then_more(line, window=beam.DoFn.WindowParam):
        assert window.end - window.start == 1
        if line == "a":
            arrive(inbox / "a", "again")
            arrive(inbox / "b", "b")
        return line

    start = time.time() + 1.5
    read = wellhead.ReadAllFromTextContinuously(
        "in/*",
        interval=1,
        start_timestamp=start,
        stop_timestamp=start + 5,
        match_updated_files=updates,
        apply_windowing=True,
    )
    assert sorted(elements(lambda p: p | read | beam.Map(then_more))) == wanted
    assert time.time() >= start + 4


def test_every_argument_of_beams_is_taken():
    for name, module in (("Text", textio), ("Avro", avroio)):
        theirs = getattr(module, f"ReadAllFrom{name}Continuously")
        ours = getattr(wellhead, theirs.__name__)
        taken = {v for base in ours.__mro__[:2] for v in base.__init__.__code__.co_varnames}
        assert {*theirs._ARGS_FOR_MATCH, *theirs._ARGS_FOR_READ} <= taken
    with pytest.raises(TypeError, match="intervall"):
        wellhead.ReadAllFromTextContinuously("in/*", intervall=1)
