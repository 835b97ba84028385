"""Builds the wheel of examples/rust_source, installs it under target/, and prints where."""

import fcntl
import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


@functools.cache
def install() -> Path:
    """The folder to put on `sys.path`."""
    target = ROOT / "target" / "rust_source"
    target.mkdir(parents=True, exist_ok=True)
    site = target / f"site-{os.environ.get('PYTEST_XDIST_WORKER', 'main')}"
    with tempfile.TemporaryDirectory() as wheels, open(target / "lock", "w") as lock:
        # Tests run in several processes.
        fcntl.flock(lock, fcntl.LOCK_EX)
        build = [Path(sys.executable).with_name("maturin"), "build", "--release", "--locked"]
        subprocess.run(
            [*build, "--out", wheels, "--interpreter", sys.executable],
            cwd=ROOT / "examples" / "rust_source",
            env={**os.environ, "CARGO_TARGET_DIR": str(target)},
            stdout=sys.stderr,
            check=True,
        )
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--upgrade"]
        subprocess.run([*pip, "--target", site, *Path(wheels).iterdir()], check=True)
    return site


if __name__ == "__main__":
    print(install())
