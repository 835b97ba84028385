"""Writes logs into the folder `in`, and tails them once."""

from pathlib import Path

from support.command import run
from support.pipelines import elements, metrics, pipeline
from wellhead import TailFiles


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
