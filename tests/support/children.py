"""Child processes that lack root's rights, or whose wall clock a test can set."""

import contextlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from support import observers

# Root may read anything, unless it gives that up.
POWERLESS = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] * (os.getuid() == 0)

_CALL = """
import importlib, json, sys
module, name, *arguments = sys.argv[1:]
print(json.dumps(getattr(importlib.import_module(module), name)(*arguments)))
"""

_SHIFTED_CLOCK = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    static int (*real)(clockid_t, struct timespec *);
    if (!real) real = dlsym(RTLD_NEXT, "clock_gettime");
    int result = real(clock, time);
    char seconds[32] = {0};
    if (clock == CLOCK_REALTIME && readlink(getenv("CLOCK_SHIFT"), seconds, 31) > 0)
        time->tv_sec += atol(seconds);
    return result;
}
"""


def call(function, *arguments, prefix=(), env=None, seconds=120):
    """What a module's `function` returns in a child. It takes strings, and returns JSON's types."""
    line = [*prefix, sys.executable, "-c", _CALL, function.__module__, function.__name__]
    environment = {**(env or os.environ), "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    done = subprocess.run(
        [*line, *arguments], env=environment, capture_output=True, timeout=seconds
    )
    assert done.returncode == 0, done.stderr.decode()[-5000:]
    return json.loads(done.stdout)


@dataclass(frozen=True)
class Clock:
    """The wall clock of the processes that have its `env`. The times of files stay true."""

    folder: Path

    @classmethod
    def built_in(cls, folder):
        line = ["cc", "-shared", "-fPIC", "-xc", "-", "-ldl", "-o", folder / "clock.so"]
        subprocess.run(line, input=_SHIFTED_CLOCK.encode(), check=True)
        return cls(folder)

    @property
    def env(self):
        shift, library = str(self.folder / "shift"), str(self.folder / "clock.so")
        return {**os.environ, "CLOCK_SHIFT": shift, "LD_PRELOAD": library}

    def shift(self, seconds):
        """Sets it this far from the true time."""
        (self.folder / "next-shift").symlink_to(str(seconds))
        (self.folder / "next-shift").replace(self.folder / "shift")

    @contextlib.contextmanager
    def stepping(self, seconds, then):
        """Moves on by `seconds` after each of FnApiRunner's bundles that leaves a residual, and
        calls `then` with their count. Gives the residuals.

        It starts far behind the true time. A poll then dates a file's change by this clock, since
        the file's own date lies in the future.
        """
        start = -1000 * seconds

        def step():
            self.shift(start + seconds * len(bundles))
            then(len(bundles))

        self.shift(start)
        with observers.residuals(step) as bundles:
            yield bundles
