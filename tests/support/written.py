"""What a reader of a folder sees."""

import json
import os
from pathlib import Path


def files_in(folder):
    found = []
    for parent, folders, names in os.walk(os.path.abspath(folder)):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(found)


def rows_in(folder):
    """Those of all files of JSON lines, each of which has to be whole."""
    texts = [path.read_text() for path in files_in(folder)]
    assert all(text.endswith("\n") for text in texts)
    return [json.loads(line) for text in texts for line in text.splitlines()]


def numbers_in(folder):
    return sorted(row["n"] for row in rows_in(folder))


def set_aside_in(folder):
    paths = Path(folder).glob(".wellhead-closed/*.closed")
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


def staged_in(folder):
    return [path for path in Path(folder).glob(".wellhead-staging/**/*") if path.is_file()]
