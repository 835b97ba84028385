"""Runs the `wellhead` command that the wheel installs."""

import contextlib
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

COMMAND = Path(sys.executable).with_name("wellhead")
_PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def run(*arguments, code=0, **options):
    done = subprocess.run([COMMAND, *arguments], **{**_PIPES, **options})
    assert done.returncode == code, done.stderr
    return done


@dataclass
class Following:
    process: subprocess.Popen

    def lines(self, count):
        return [self.process.stdout.readline().decode().removesuffix("\n") for _ in range(count)]


@contextlib.contextmanager
def following(*arguments, **options):
    """Runs the command until the block ends, and then kills it."""
    with subprocess.Popen([COMMAND, *arguments], **{**_PIPES, **options}) as process:
        try:
            yield Following(process)
        finally:
            process.kill()
