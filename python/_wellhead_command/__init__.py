"""The `wellhead` command of the wheel.

It stands apart from the `wellhead` package, because importing that takes seconds to load Beam.
"""

import importlib.machinery
import importlib.util
import logging
import signal
import sys


def main() -> int:
    package = importlib.util.find_spec("wellhead")
    folders = package.submodule_search_locations if package else None
    spec = importlib.machinery.PathFinder.find_spec("wellhead._native", folders or [])
    if spec is None:
        sys.exit("wellhead: the package is not installed whole. Install it again.")
    native = importlib.util.module_from_spec(spec)
    assert spec.loader is not None
    spec.loader.exec_module(native)
    # On a terminal, a warning takes the place of the status line.
    logging.basicConfig(format="\r\x1b[K" * sys.stderr.isatty() + "wellhead: %(message)s")
    # The command handles it, and Python's own handler would add a traceback.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return int(native.run_command(sys.argv))
