"""Reads the folder `in` once, with ReadFiles or with the command."""

import datetime
import json
from decimal import Decimal
from typing import NamedTuple

import apache_beam as beam
from apache_beam.utils.timestamp import Timestamp

from support.command import run
from support.pipelines import elements
from wellhead import BadRecord, ReadFiles


class Order(NamedTuple):
    user: str
    amount: float
    day: datetime.date


class Event(NamedTuple):
    n: int
    at: Timestamp


class Item(NamedTuple):
    sku: str
    price: Decimal


def once(pattern="in", **arguments):
    return ReadFiles(pattern, follow=False, **arguments)


def rows(pattern="in", **arguments):
    return elements(lambda p: p | once(pattern, **arguments))


def good_and_bad(transform, **options):
    """The two outputs of `transform.with_exception_handling()`."""

    def build(p):
        good, bad = p | transform.with_exception_handling()
        return (good | beam.Map(lambda row: [row]), bad) | beam.Flatten()

    both = elements(build, **options)
    return [one[0] for one in both if type(one) is list], [b for b in both if type(b) is BadRecord]


def printed(*arguments, pattern="in", **options):
    """One run of the command, which is quicker than a pipeline's."""
    output = run("read", pattern, "--once", *arguments, **options).stdout
    return [json.loads(line) for line in output.splitlines()]


def refusal(*arguments, pattern="in", code=1, **options):
    return run("read", pattern, "--once", *arguments, code=code, **options).stderr.decode()


def numbered(numbers):
    return "n\n" + "".join(f"{n}\n" for n in numbers)


def events(*seconds):
    return "n,at\n" + "".join(f"{second},{1_700_000_000 + second}\n" for second in seconds)


def arrive(path, text):
    """As a careful writer makes a file: whole, or not at all."""
    path.with_name(f".{path.name}").write_text(text)
    path.with_name(f".{path.name}").rename(path)
