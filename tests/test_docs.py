"""Every Python block in the README and the docs runs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import example_wheel
from support.clusters import installed

pytestmark = pytest.mark.slow

KAFKA = "127.0.0.1:19092"
RUST = "import rust_source"
ROOT = Path(__file__).parent.parent
BLOCKS = {
    f"{page.name}:{number}": block
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for number, block in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
}

# It never ends, and has a test of its own.
WHOLE_JOB = BLOCKS.pop("README.md:0")


def with_marks(name):
    marks = {KAFKA: pytest.mark.engine("kafka"), RUST: pytest.mark.xdist_group("rust")}
    return pytest.param(name, marks=[mark for text, mark in marks.items() if text in BLOCKS[name]])


@pytest.mark.parametrize("name", [with_marks(name) for name in BLOCKS])
@pytest.mark.timeout(900)
def test_the_example_runs_and_prints(name, tmp_path, request, monkeypatch):
    code = BLOCKS[name]
    if KAFKA in code:
        kafka = request.getfixturevalue("kafka")
        orders = kafka.topic()
        orders.write(["one pear"])
        code = code.replace(KAFKA, kafka.address).replace('"orders"', repr(orders.name))
    if RUST in code:
        monkeypatch.setenv("PYTHONPATH", str(example_wheel.install()), prepend=os.pathsep)
    (tmp_path / "inbox").mkdir()
    (tmp_path / "inbox" / "a.txt").write_text("a")
    (tmp_path / "example.py").write_text(code)
    run = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
    assert run.stdout


@pytest.mark.engine("prism")
def test_the_readmes_whole_job_is_killed_and_counts_each_order_once(tmp_path):
    (tmp_path / "job.py").write_text(WHOLE_JOB)
    script = re.search(r"```sh\nrun\(\) .*?\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    # Each run is killed once it has written a file, however slow this machine is.
    run = f"""run() {{
        before=$(ls out/*.csv 2>/dev/null)
        timeout -s KILL 150 {sys.executable} job.py --runner=PrismRunner --streaming \
            --prism_location={installed("prism")} >&2 &
        while kill -0 $! && [ "$before" = "$(ls out/*.csv 2>/dev/null)" ]; do sleep 0.1; done
        kill -KILL -- -$!
    }}
    """
    done = subprocess.run(
        ["bash", "-c", run + script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.split() == ["user,total", "ann,1", "user,total", "ann,6"], done.stderr


WATCH_WITH_CLASSES = """
import dataclasses
import apache_beam as beam
import wellhead

@dataclasses.dataclass
class Page:
    number: int

@dataclasses.dataclass
class Polls:
    count: int = 0

class Thrice(wellhead.TerminationCondition):
    def for_new_input(self, now, element): return Polls()
    def on_poll_complete(self, state): return Polls(state.count + 1)
    def can_stop_polling(self, now, state): return state.count == 3
    def state_coder(self): return beam.coders.PickleCoder()

def poll(_, page):
    page.number += 1
    return wellhead.PollResult.incomplete([page.number]).with_cursor(page)

with beam.Pipeline(runner="FnApiRunner") as pipeline:
    watch = wellhead.Watch(poll, 0.01, Thrice(), cursor=Page(0))
    pipeline | beam.Create([0]) | watch | beam.Values() | beam.Map(print)
"""


@pytest.mark.parametrize(
    "code",
    [BLOCKS["README.md:2"].replace(", state=state", ""), WATCH_WITH_CLASSES],
    ids=["marks", "cursors and conditions"],
)
def test_the_classes_of_a_script_are_found_on_a_worker_in_another_process(code, tmp_path):
    (tmp_path / "example.py").write_text(code.replace("(print)", "(print, flush=True)"))
    command = [sys.executable, "example.py", "--direct_running_mode=multi_processing"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.stdout.split() == ["1", "2", "3"], run.stderr
