"""Pipelines with state, and a way to run each as a process that can be killed."""

import contextlib
import gc
import multiprocessing
import os
import signal
import time

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms.window import FixedWindows

import wellhead
from support.servers import wait_for
from support.streams import StreamPoll, StreamSource

# Each job is forked from a process that has imported Beam, which saves seconds at every restart.
_processes = multiprocessing.get_context("forkserver")
_RUNNERS = ("portability.fn_api_runner", "portability.prism_runner", "worker.worker_pool_main")
_processes.set_forkserver_preload(
    ["wellhead", "apache_beam.io.textio", *(f"apache_beam.runners.{name}" for name in _RUNNERS)]
)


def _main(flags, build, arguments):
    os.setsid()
    # Each full collection would otherwise go through all of Beam, and copy its pages.
    gc.freeze()
    with beam.Pipeline(options=PipelineOptions(flags)) as pipeline:
        build(pipeline, *arguments)


@contextlib.contextmanager
def process(flags, build, *arguments):
    """Runs a job until the block ends, and then sends SIGKILL to it and to its Prism."""
    job = _processes.Process(target=_main, args=(flags, build, arguments))
    job.start()
    try:
        yield job
    finally:
        job.kill()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)
        job.join()


def wait_while_running(job, condition, what, seconds=60):
    def holds():
        alive = job.is_alive()
        result = condition()
        assert result or alive, f"the job ended with {job.exitcode} before {what}"
        return result

    return wait_for(holds, what, seconds)


def slowly(element):
    time.sleep(0.002)
    return element


def stream(p, state, journal, streams):
    return p | wellhead.ReadFromUnboundedSource(StreamSource(streams, journal), 0.1, state=state)


def polled_stream(p, state, journal, streams):
    inputs = p | beam.Create(range(len(streams)), reshuffle=False)
    return inputs | wellhead.Watch(StreamPoll(streams, journal), 0.1, state=state)


def files(p, state, journal, folder):
    found = p | wellhead.MatchContinuously(f"{folder}/*", 0.1, state=state)
    return found | beam.Map(lambda file: int(os.path.basename(file.path)))


def file_rows(p, state, journal, folder):
    """A file of 40 rows takes several bundles, and is deleted after them."""
    read = wellhead.ReadFiles(
        folder, interval=0.1, after_read="delete", max_records_per_bundle=15, state=state
    )
    return p | read | beam.Map(lambda row: int(row["n"]))


def timed_file_rows(p, state, journal, folder):
    read = wellhead.ReadFiles(
        folder, event_time="at", interval=0.1, after_read="delete", state=state
    )
    return p | read | beam.Map(lambda row: int(row["n"]))


def tailed(p, state, journal, folder):
    lines = wellhead.TailFiles(f"{folder}/app.log", 0.1, timestamp_format="%s", state=state)
    return p | lines | beam.Map(lambda line: int(line.text.split()[1]))


def kafka_records(p, state, journal, place):
    config, topic = place
    read = wellhead.ReadFromKafka(
        config,
        [topic],
        commit_offset_in_finalize=True,
        timestamp_policy="CreateTime",
        idle_timeout=600,
        poll_interval=0.1,
        state=state,
    )
    return p | read | beam.Map(lambda pair: int(pair[1]))


def redis_entries(p, state, journal, source):
    entries = p | wellhead.ReadFromUnboundedSource(source, 0.1, state=state)
    return entries | beam.Map(lambda fields: int(fields["n"]))


def fused(p, source, state, journal, argument):
    source(p, state, journal, argument) | beam.Map(slowly) | journal.sink()


def windowed(p, source, state, journal, argument):
    """Writes `[start of the window, its records]`."""
    (
        source(p, state, journal, argument)
        | beam.WindowInto(FixedWindows(1))
        | beam.CombineGlobally(beam.combiners.ToListCombineFn()).without_defaults()
        | beam.Map(lambda records, w=beam.DoFn.WindowParam: [int(w.start), sorted(records)])
        | beam.Map(slowly)
        | journal.sink()
        | wellhead.Commit(state)
    )


def _row(record):
    return record._replace(topic=None, partition=None)


def kafka_to_kafka(p, _, state, journal, place):
    config, source, target = place
    (
        p
        | wellhead.ReadFromKafka(
            config, [source], with_metadata=True, start="earliest", poll_interval=0.1, state=state
        )
        | beam.Map(_row)
        | "Note" >> beam.Map(lambda row: journal.write("out", int(row.value)) or slowly(row))
        # Only the end of a bundle sends the records, so one that was committed early would be lost.
        | wellhead.WriteToKafka(config | {"linger.ms": 60_000}, target, with_headers=True)
        | wellhead.Commit(state)
    )


def cron(p, state, folder, prefix, fail=False):
    def check(line):
        if fail:
            raise RuntimeError("on purpose")
        return slowly(line)

    once = wellhead.after_iterations(1)
    (
        p
        | wellhead.MatchContinuously(f"{folder}/*", termination=once, state=state)
        | beam.Map(lambda file: file.path)
        | beam.io.ReadAllFromText()
        | beam.Map(check)
        | beam.io.WriteToText(str(prefix))
        | wellhead.Commit(state)
    )
