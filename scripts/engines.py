"""Installs a runner or a server that the tests need into a cache, and prints its path.

WELLHEAD_PRISM, WELLHEAD_FLINK_JAR, WELLHEAD_KAFKA_LIBS and WELLHEAD_MINIO name copies to use
instead. The cache is $XDG_CACHE_HOME/wellhead, by default ~/.cache/wellhead.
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

PRISM = "2.78.0"
MINIO = "2025.01.20.14.49.07"
FLINK = "2.1"
BEAM_FLINK_RUNNER = "2.77.0"
KAFKA = "4.3.2"
FAKE_GCS = "1.56.1"
AZURITE = "3.35.0"

POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>wellhead</groupId><artifactId>engine</artifactId><version>0</version>
  <dependencies>
    <dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>{}</version>
    </dependency>
  </dependencies>
</project>
"""


class MissingToolError(Exception):
    pass


def _need(engine: str, *tools: str) -> None:
    for tool in tools:
        if shutil.which(tool) is None:
            raise MissingToolError(f"{engine} needs `{tool}`, which is not on the PATH")


def _cached(name: str, install: Callable[[Path], None]) -> Path:
    """The folder `name` in the cache. It appears whole or not at all."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "wellhead")
    if not (cache / name).exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            folder = Path(scratch, name)
            folder.mkdir()
            install(folder)
            folder.rename(cache / name)
    return cache / name


def _build_with_go(folder: Path, name: str, package: str, version: str) -> None:
    _need(name, "go")
    print(f"Building {name} {version}, which takes a few minutes", file=sys.stderr)
    command = ["go", "install", f"{package}@v{version}"]
    subprocess.run(command, env={**os.environ, "GOBIN": str(folder)}, stdout=sys.stderr, check=True)


def _install_prism(folder: Path) -> None:
    _build_with_go(folder, "Prism", "github.com/apache/beam/sdks/v2/go/cmd/prism", PRISM)


def _install_fake_gcs(folder: Path) -> None:
    _build_with_go(folder, "The GCS emulator", "github.com/fsouza/fake-gcs-server", FAKE_GCS)


def _install_azurite(folder: Path) -> None:
    _need("Azurite", "npm")
    print(f"Fetching Azurite {AZURITE}", file=sys.stderr)
    command = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", str(folder)]
    subprocess.run([*command, f"azurite@{AZURITE}"], stdout=sys.stderr, check=True)


def _fetch_jars(folder: Path, group: str, artifact: str, version: str, slf4j: str) -> None:
    """Puts an artifact, all that it needs and a logger into `folder / "lib"`."""
    (folder / "pom.xml").write_text(POM.format(group, artifact, version, slf4j))
    command = ["mvn", "-B", "-q", "dependency:copy-dependencies", "-DoutputDirectory=lib"]
    subprocess.run(command, cwd=folder, stdout=sys.stderr, check=True)


def _install_kafka(folder: Path) -> None:
    _need("Kafka", "mvn")
    print(f"Fetching Apache Kafka {KAFKA}", file=sys.stderr)
    _fetch_jars(folder, "org.apache.kafka", "kafka_2.13", KAFKA, slf4j="1.7.36")


def _install_flink(folder: Path) -> None:
    _need("Flink", "mvn")
    print(f"Fetching Beam {BEAM_FLINK_RUNNER}'s runner for Flink {FLINK}", file=sys.stderr)
    # The shaded job server is not to be had for every release, so it is put together from this.
    runner = f"beam-runners-flink-{FLINK}"
    _fetch_jars(folder, "org.apache.beam", runner, BEAM_FLINK_RUNNER, slf4j="2.0.16")
    # A jar of only a manifest lets `--flink_job_server_jar` take the whole class path.
    path = " ".join(f"lib/{jar.name}" for jar in sorted((folder / "lib").iterdir()))
    # A manifest's lines hold 72 bytes, and carry on after a space.
    folded = "\n ".join(path[start : start + 58] for start in range(0, len(path), 58))
    with zipfile.ZipFile(folder / "job-server.jar", "w") as jar:
        jar.writestr(
            "META-INF/MANIFEST.MF",
            "Manifest-Version: 1.0\n"
            "Main-Class: org.apache.beam.runners.flink.FlinkJobServerDriver\n"
            f"Class-Path: {folded}\n",
        )


def _install_minio(folder: Path) -> None:
    _need("MinIO", "micromamba")
    print(f"Fetching MinIO {MINIO} from conda-forge", file=sys.stderr)
    command = ["micromamba", "create", "-qy", "-p", folder / "env", "-c", "conda-forge"]
    subprocess.run([*command, f"minio-server={MINIO}"], stdout=sys.stderr, check=True)


def minio() -> Path:
    if given := os.environ.get("WELLHEAD_MINIO"):
        return Path(given).absolute()
    return _cached(f"minio-{MINIO}", _install_minio) / "env" / "bin" / "minio"


def gcs() -> Path:
    return _cached(f"fake-gcs-server-{FAKE_GCS}", _install_fake_gcs) / "fake-gcs-server"


def azurite() -> Path:
    _need("Azurite", "node")
    return _cached(f"azurite-{AZURITE}", _install_azurite) / "node_modules/.bin/azurite-blob"


def prism() -> Path:
    if given := os.environ.get("WELLHEAD_PRISM"):
        return Path(given).absolute()
    return _cached(f"prism-{PRISM}", _install_prism) / "prism"


def flink() -> Path:
    _need("Flink", "java")
    if given := os.environ.get("WELLHEAD_FLINK_JAR"):
        return Path(given).absolute()
    return _cached(f"flink-{FLINK}-beam-{BEAM_FLINK_RUNNER}", _install_flink) / "job-server.jar"


def kafka() -> Path:
    """The folder of the broker's jars."""
    _need("Kafka", "java")
    if given := os.environ.get("WELLHEAD_KAFKA_LIBS"):
        return Path(given).absolute()
    return _cached(f"kafka-{KAFKA}", _install_kafka) / "lib"


ENGINES = {engine.__name__: engine for engine in (prism, flink, kafka, minio, gcs, azurite)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engines", nargs="+", choices=ENGINES)
    parser.add_argument(
        "--if-possible",
        action="store_true",
        help="only warn when a tool to install with is missing",
    )
    arguments = parser.parse_args()
    for engine in arguments.engines:
        try:
            print(ENGINES[engine]())
        except MissingToolError as error:
            print(error, file=sys.stderr)
            if not arguments.if_possible:
                return 1
        except subprocess.CalledProcessError as error:
            print(f"Installing {engine} failed: {error}", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
