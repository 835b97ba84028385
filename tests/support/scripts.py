"""Runs a program as its users do: as a script, in a process group of its own."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from support import command
from support.servers import ROOT, wait_for

PRELUDE = """
import os, signal, sys, time
from pathlib import Path
import apache_beam as beam
import wellhead

state = wellhead.State("jobs.db", "job")

def until_there(name):
    Path("waiting").touch()
    while not Path(name).exists():
        time.sleep(0.05)
"""
# What `apache-beam[yaml]` adds. Beam would load its pandas in every test.
YAML_EXTRAS = Path(sys.prefix, "yaml-extras")


class Script:
    def __init__(self, process, log):
        self.process = process
        self._log = log

    @property
    def output(self):
        return self._log.read_text()

    def wait_for(self, condition, what, seconds=120):
        def holds():
            has_ended = self.process.poll() is not None
            result = condition()
            assert result or not has_ended, self.output
            return result

        return wait_for(holds, what, seconds)

    def children(self):
        found = []
        for thread in Path(f"/proc/{self.process.pid}/task").iterdir():
            # A thread may end meanwhile.
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                found += map(int, (thread / "children").read_text().split())
        return found

    def send(self, number):
        """As a terminal does, to the whole group."""
        os.killpg(self.process.pid, number)

    def stop(self, number=signal.SIGTERM):
        self.send(number)
        self.ends_with(128 + number)

    def ends_with(self, code):
        assert self.process.wait(120) == code, self.output
        assert "Traceback" not in self.output


@contextlib.contextmanager
def started(*arguments, with_yaml=False, **variables):
    """Runs Python in the working folder until the block ends, and then kills it."""
    log, environment = Path("script.log").absolute(), os.environ | variables
    if with_yaml:
        assert YAML_EXTRAS.is_dir(), "Run `make fixtures` first."
        paths = [*filter(None, [environment.get("PYTHONPATH")]), str(YAML_EXTRAS)]
        environment["PYTHONPATH"] = os.pathsep.join(paths)
    # A shell has its background jobs ignore SIGINT, and they would pass that on.
    line = ["env", "--default-signal=INT", sys.executable, "-u", *map(str, arguments)]
    with (
        log.open("wb") as output,
        subprocess.Popen(
            line, stdout=output, stderr=output, env=environment, start_new_session=True
        ) as process,
    ):
        try:
            yield Script(process, log)
        finally:
            process.kill()


def running(text, *flags, **options):
    """`text` builds `p`."""
    body = "".join(f"    {line}\n" for line in text.strip().splitlines())
    Path("job.py").write_text(f"{PRELUDE}\nwith beam.Pipeline(argv=sys.argv[1:]) as p:\n{body}")
    return started("job.py", *flags, **options)


def is_gone(process):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] == "Z"
    return True


def status(*arguments):
    """That of the one job in `jobs.db` with the exit code, or `{}` if there is none yet."""
    line = [command.COMMAND, "status", "jobs.db", "--json", *arguments]
    done = subprocess.run(line, capture_output=True)
    return json.loads(done.stdout) | {"code": done.returncode} if done.stdout else {}


def lines_in(folder):
    files = [path for path in Path(folder).glob("[!._]*") if path.is_file()]
    return sorted(line for path in files for line in path.read_text().splitlines())


def block(page, language, within=""):
    """The first block of code on a page of the docs that has the text `within`."""
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)
    return next(text for text in blocks if within in text)


def arrive(name, text):
    """Has a whole file appear at once."""
    Path(name).parent.mkdir(exist_ok=True)
    Path("arriving").write_text(text)
    Path("arriving").rename(name)
