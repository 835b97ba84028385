"""Builds the wheel of examples/rust_source, installs it under target/, and prints where."""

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
    with tempfile.TemporaryDirectory() as wheels:
        build = [Path(sys.executable).with_name("maturin"), "build", "--release", "--locked"]
        subprocess.run(
            [*build, "--out", wheels, "--interpreter", sys.executable],
            cwd=ROOT / "examples" / "rust_source",
            env={**os.environ, "CARGO_TARGET_DIR": str(target)},
            stdout=sys.stderr,
            check=True,
        )
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--upgrade"]
        subprocess.run([*pip, "--target", target / "site", *Path(wheels).iterdir()], check=True)
    return target / "site"


if __name__ == "__main__":
    print(install())
