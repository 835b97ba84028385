"""Runs the `wellhead` command that the wheel installs."""

import contextlib
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

COMMAND = Path(sys.executable).with_name("wellhead")
_PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def _line(arguments, limit):
    """`limit` is an option of `prlimit`. gRPC may abort in the fork that a `preexec_fn` needs."""
    return [*(["prlimit", limit] if limit else []), COMMAND, *arguments]


def run(*arguments, code=0, limit=None, **options):
    done = subprocess.run(_line(arguments, limit), **{**_PIPES, **options})
    assert done.returncode == code, done.stderr
    return done


@dataclass
class Following:
    process: subprocess.Popen

    def lines(self, count):
        return [self.process.stdout.readline().decode().removesuffix("\n") for _ in range(count)]


@contextlib.contextmanager
def following(*arguments, limit=None, **options):
    """Runs the command until the block ends, and then kills it."""
    with subprocess.Popen(_line(arguments, limit), **{**_PIPES, **options}) as process:
        try:
            yield Following(process)
        finally:
            process.kill()
