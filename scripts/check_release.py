"""Installs the last commit in each way that users can, outside the checkout, and runs it.

The builds share the third-party crates in CARGO_TARGET_DIR, a new folder by default. Wellhead's own
are built anew each time.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).parents[1]
URL = ROOT.as_uri()
MATURIN = Path(sys.executable).with_name("maturin")


def run(*line: str | Path, cwd: Path) -> str:
    return subprocess.run(line, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def expect(wanted: str, output: str) -> None:
    if wanted not in output:
        sys.exit(f"{wanted!r} is missing from:\n{output}")


def clone(folder: Path) -> Path:
    run("git", "clone", "--quiet", URL, "clone", cwd=folder)
    return folder / "clone"


def check_command(command: Path, folder: Path) -> None:
    (folder / "a.log").write_text("a line\n")
    expect("a.log", run(command, "watch", "*.log", "--once", "--state", "state.db", cwd=folder))
    expect("a line", run(command, "tail", "a.log", "--once", cwd=folder))
    expect("--brokers", run(command, "kafka", "--help", cwd=folder))


def check_package(package: str | Path, folder: Path) -> None:
    run(sys.executable, "-m", "venv", "venv", cwd=folder)
    programs = folder / "venv" / "bin"
    run(programs / "pip", "install", "--quiet", package, cwd=folder)
    job = shutil.copy(ROOT / "examples" / "watch_folder.py", folder)
    expect("access.log: 120 lines", run(programs / "python", job, cwd=folder))
    check_command(programs / "wellhead", folder)


def wheel(folder: Path) -> None:
    run(MATURIN, "build", "--release", "--locked", "--out", folder, cwd=clone(folder))
    (built,) = folder.glob("*.whl")
    with zipfile.ZipFile(built) as archive:
        for name in ("wellhead/py.typed", "wellhead/_native.pyi", "LICENSE"):
            expect(name, "\n".join(archive.namelist()))
    shutil.rmtree(folder / "clone")
    check_package(built, folder)


def sdist(folder: Path) -> None:
    run(MATURIN, "sdist", "--out", folder, cwd=clone(folder))
    shutil.rmtree(folder / "clone")
    check_package(*folder.glob("*.tar.gz"), folder)


def git(folder: Path) -> None:
    check_package(f"git+{URL}", folder)


def command(folder: Path) -> None:
    run("cargo", "install", "--locked", "--git", URL, "--root", ".", "wellhead-cli", cwd=folder)
    check_command(folder / "bin" / "wellhead", folder)


def crate(folder: Path) -> None:
    run("cargo", "init", "--vcs", "none", "--name", "user", cwd=folder)
    run("cargo", "add", "--git", URL, "wellhead", cwd=folder)
    shutil.copy(ROOT / "crates" / "wellhead" / "examples" / "resume.rs", folder / "src" / "main.rs")
    first, second = (run("cargo", "run", "--", "state.db", cwd=folder) for _ in range(2))
    expect("red 0", first)
    if not second or set(first.splitlines()) & set(second.splitlines()):
        sys.exit(f"The second run did not carry on from the first:\n{second}")
    if "rdkafka" in run("cargo", "tree", cwd=folder):
        sys.exit("Kafka is built without its feature")


CHECKS: dict[str, Callable[[Path], None]] = {
    check.__name__: check for check in (wheel, sdist, git, command, crate)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ways", nargs="*", metavar="WAY", help=f"of {', '.join(CHECKS)}")
    ways = parser.parse_args().ways or CHECKS
    if unknown := set(ways) - set(CHECKS):
        parser.error(f"there is no way {unknown.pop()}")
    for name in ("PYO3_PYTHON", "PYTHONPATH", "VIRTUAL_ENV"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as scratch:
        target = Path(os.environ.setdefault("CARGO_TARGET_DIR", f"{scratch}/target"))
        for way in ways:
            # Cargo goes by file times, and could take another copy's build for this one's.
            for fingerprint in target.glob("*/.fingerprint/wellhead*"):
                shutil.rmtree(fingerprint)
            folder = Path(scratch, way)
            folder.mkdir()
            CHECKS[way](folder)
            print(f"{way}: ok", flush=True)


if __name__ == "__main__":
    main()
