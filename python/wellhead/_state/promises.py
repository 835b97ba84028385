"""What a job with state says at its start of the files that it writes."""

from collections.abc import Iterator

from apache_beam.io import filebasedsink, fileio, iobase

from wellhead._beam.graph import Graph, Step, composites_of


def at_least_once(writer: str, why: str) -> str:
    return f"{writer} writes each row at least once, and a crash may repeat rows, because {why}."


def of_late_paths(source: Step) -> str:
    return (
        f"On FnApiRunner, the steps behind WriteFiles get no path until {source.full_label} has "
        "ended. The files are published all the same. To get each path at once, pass "
        "--runner=PrismRunner."
    )


def of_beams_sinks(graph: Graph, source: Step) -> Iterator[str]:
    """A warning for each of Beam's file sinks that takes the records of `source`."""
    around = (it for step in graph.after([source]) for it in composites_of(step))
    for label in sorted({it.full_label for it in around if _is_file_sink(it.transform)}):
        yield (
            f"{label} replaces any file of an earlier run that has the same name, as when two runs "
            "touch one window. With state, the rows of that file are not read again, and so are "
            "lost. Use wellhead.WriteFiles, or give each run a folder or a prefix of its own."
        )


def _is_file_sink(transform: object) -> bool:
    sink = transform.sink if isinstance(transform, iobase.Write) else None
    return isinstance(transform, fileio.WriteToFiles) or isinstance(
        sink, filebasedsink.FileBasedSink
    )
