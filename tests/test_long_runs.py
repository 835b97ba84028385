"""What would end a job, or fill its memory, only after a long time."""

import gc
import itertools
import re
import time
from pathlib import Path

import apache_beam as beam
import grpc
import pytest
from apache_beam.metrics import Metrics
from apache_beam.options.pipeline_options import PortableOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner, fn_runner

from support.pipelines import metrics, pipeline
from support.sources import Idle, Mark, Reader, Source, records
from wellhead import PollResult, ReadFromUnboundedSource, Watch, after_iterations
from wellhead._beam import long_runs

pytestmark = pytest.mark.slow

TIMEOUT = 5


@pytest.fixture
def short_default_timeout(monkeypatch):
    """Beam's default of five minutes becomes seconds."""
    declare = PortableOptions._add_argparse_args

    def with_short_default(cls, parser):
        declare(parser)
        parser.set_defaults(job_server_timeout=TIMEOUT)

    monkeypatch.setattr(PortableOptions, "_add_argparse_args", classmethod(with_short_default))


def outlasting(p):
    p | ReadFromUnboundedSource(Source([[Idle(time.time() + 3600)]]), max_read_time=TIMEOUT + 1)


@pytest.mark.usefixtures("short_default_timeout")
@pytest.mark.parametrize("runner", ["PrismRunner", "DirectRunner", "PortableRunner"])
def test_a_job_on_prism_outlasts_the_timeout_of_the_job_servers_requests(runner, prism):
    # DirectRunner would hide a failure of Prism's by falling back.
    assert not isinstance(prism.run(outlasting, runner=runner), fn_runner.RunnerResult)


@pytest.mark.usefixtures("short_default_timeout")
@pytest.mark.filterwarnings("ignore:Exception in thread wait_until_finish_read")
@pytest.mark.parametrize("seconds", [TIMEOUT, TIMEOUT - 1])
def test_a_timeout_that_the_user_has_set_still_ends_the_job(seconds, prism):
    began = time.monotonic()
    with pytest.raises(grpc.RpcError) as caught:
        prism.run(outlasting, job_server_timeout=seconds)
    assert time.monotonic() - began >= seconds
    # Prism has the deadline too, and resets the stream if it is the first to see it pass.
    if caught.value.code() != grpc.StatusCode.DEADLINE_EXCEEDED:
        assert caught.value.code() == grpc.StatusCode.CANCELLED
        assert "RST_STREAM" in caught.value.details()


def resident_bytes():
    return 1024 * int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def many_keys(journal):
    def poll(_, rounds):
        journal.write("resident", resident_bytes())
        return PollResult.incomplete([] if rounds else range(100_000)).with_cursor(rounds + 1)

    return beam.Create(["x"]) | Watch(poll, 0.001, after_iterations(100), cursor=0)


def large_mark(journal):
    class Laden(Reader):
        def get_checkpoint_mark(self):
            journal.write("resident", resident_bytes())
            return Mark(None, bytes(1_600_000), self.position)

    return ReadFromUnboundedSource(Source([[Idle()] * 100], reader_class=Laden), 0.001)


@pytest.mark.parametrize("transform", [many_keys, large_mark])
def test_fn_api_runner_keeps_no_restriction_of_an_earlier_bundle(transform, journal):
    with pipeline() as p:
        p | transform(journal)
    sizes = journal.values("resident")
    assert min(sizes[-10:]) - max(sizes[10:20]) < 20e6, "70 restrictions take 112 MB"


def measured(number):
    Metrics.counter("user", "sum").inc(number)
    Metrics.counter("user", "count").inc()
    Metrics.distribution("user", "spread").update(number % 700)
    Metrics.gauge("user", "gauge").set(number)
    Metrics.string_set("user", "names").add(str(number))


def one_record_in_each_bundle(p, count):
    read = ReadFromUnboundedSource(Source([records(range(count))]), max_records_per_bundle=1)
    return p | read | beam.Map(lambda number: measured(number) or number)


def user_metrics(result):
    found = result.metrics().query(beam.metrics.MetricsFilter().with_namespace("user"))
    values = {one.key.metric.name: one.result for one in itertools.chain(*found.values())}
    return values | {"gauge": values["gauge"].value}


def test_fn_api_runner_adds_up_the_metrics_of_many_bundles_and_keeps_nothing_of_each(journal):
    def note_objects(number):
        if number in (200, 1199):
            gc.collect()
            journal.write("objects", len(gc.get_objects()))

    p = pipeline()
    one_record_in_each_bundle(p, 1200) | beam.Map(note_objects)
    result = p.run()
    found, spread = user_metrics(result), [number % 700 for number in range(1200)]
    assert metrics(result)["records"] == found["count"] == found["spread"].count == 1200
    assert found["sum"] == sum(range(1200))
    assert (found["spread"].sum, found["spread"].min, found["spread"].max) == (sum(spread), 0, 699)
    early, late = journal.values("objects")
    assert late - early < 500, "it is 1,000 bundles later"


def test_metrics_are_those_that_beam_would_report_by_itself(monkeypatch):
    def run():
        p = pipeline()
        one_record_in_each_bundle(p, 30)
        return user_metrics(p.run())

    monkeypatch.setattr(long_runs._MonitoringTotals, "_MOST_DISTINCT", 0)
    ours = run()
    # With any other sum in its place, Wellhead leaves the runner alone.
    lazy_sum = fn_runner.monitoring_infos.consolidate
    monkeypatch.setattr(fn_runner, "consolidate_monitoring_infos", lambda infos: lazy_sum(infos))
    assert run() == ours


def test_a_runner_that_is_used_again_counts_afresh():
    runner = FnApiRunner()
    for _ in range(2):
        p = pipeline(runner)
        one_record_in_each_bundle(p, 5)
        assert user_metrics(p.run())["count"] == 5
