"""Programs as text, which a test edits between runs, and the state files that they made."""

import contextlib
import json
import sys
import types
from pathlib import Path

import apache_beam as beam

from support.pipelines import elements
from wellhead import ReadFromUnboundedSource, State, Watch, after_iterations

PRELUDE = """
import dataclasses, functools, json, operator, os, threading, time, typing, uuid
from pathlib import Path
import apache_beam as beam
import wellhead
from wellhead import PollResult
from support.logs import LogReader

def items(name):
    return json.loads(Path("feeds.json").read_text())[name]

def page(name, cursor):
    return PollResult.incomplete(items(name)[cursor:]).with_cursor(len(items(name)))
"""

# Each split reads the feed that its function names.
SPLITS = """
@dataclasses.dataclass
class Feeds(wellhead.UnboundedSource):
    feed: object = None

    def split(self, desired_num_splits, options=None):
        functions = {functions}
        return [Feeds(functions[int(place)]) for place in Path("order").read_text()]

    def create_reader(self, options, checkpoint_mark):
        return LogReader(items(self.feed()), checkpoint_mark or 0)

    def get_checkpoint_mark_coder(self):
        return beam.coders.VarIntCoder()

source = Feeds()
"""
LAMBDAS = SPLITS.format(functions='[lambda: "a", lambda: "b"]')


def load(text, name="job"):
    """The module with this text, in the working folder."""
    path = Path(f"{name}.py").absolute()
    path.write_text(PRELUDE + text)
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = str(path)
    exec(compile(path.read_text(), path, "exec"), vars(module))
    return module


def run(text, state, then=lambda output: output):
    """The outputs of the program's `source`, or of its `poll` with its `inputs` and `options`."""
    job = vars(load(text))

    def build(p):
        if "source" in job:
            return p | ReadFromUnboundedSource(job["source"], 0, state=state)
        options = job.get("options", {"cursor": 0})
        watch = Watch(job["poll"], 0, after_iterations(1), state=state, **options)
        return p | beam.Create(job.get("inputs", ["x"])) | watch | beam.Values()

    return sorted(elements(lambda p: build(p) | beam.Map(then)))


def listing(annotation, options=""):
    """A program that lists the feed `a` whole, with lists as tuples."""
    return f"""
def poll(_){annotation and f" -> PollResult[{annotation}]"}:
    return PollResult.incomplete(tuple(i) if type(i) is list else i for i in items("a"))

options = dict({options})
"""


def write_feeds(**feeds):
    Path("feeds.json").write_text(json.dumps({name: list(v) for name, v in feeds.items()}))


def fail_at_second(output):
    if output in KINDS[type(output).__name__][1:]:
        raise RuntimeError("on purpose")
    return output


KINDS = {
    "str": ["ab", "cd", "ef", "gh"],
    "int": [0, 1, 300, 301],
    "float": [0.5, 1.5, 2.5, 3.5],
    "tuple": [("a", 1), ("b", 2), ("c", 3), ("d", 4)],
}
ANNOTATIONS = {"str": "str", "int": "int", "float": "float", "tuple": "tuple[str, int]"}
ONE_AT_A_TIME = "max_outputs_per_round=1"
CLOSURE = """
def poller(name):
    return lambda _, cursor: page(name, cursor)

poll = poller("a")
"""


def hold_back(kind, annotation, state):
    """Leaves the first output of `kind` emitted, and the next two held back."""
    write_feeds(a=KINDS[kind][:3])
    with contextlib.suppress(RuntimeError):
        run(listing(annotation, ONE_AT_A_TIME), state, then=fail_at_second)


def write_fixture(path):
    """Made `fixtures/state-v1-edits.db`, with the release of format version 1."""
    for kind, annotation in ANNOTATIONS.items():
        hold_back(kind, "", State(path, kind))
        hold_back(kind, annotation, State(path, f"annotated {kind}"))
    write_feeds(a="12", b="x")
    Path("order").write_text("01")
    run(LAMBDAS, State(path, "splits"))
    run(CLOSURE, State(path, "closure"))
