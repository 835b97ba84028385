"""What FnApiRunner and Prism have done by the time that they acknowledge, and when a step fails."""

import time

import apache_beam as beam
import pytest

from support.pipelines import pipeline
from support.sources import Idle, Record, Source, records
from support.streams import Stream, StreamPoll
from wellhead import ReadFromUnboundedSource, Watch


@pytest.fixture(params=["fn_api", "prism"])
def run(request):
    if request.param == "prism":
        return request.getfixturevalue("prism").run

    def on_fn_api(build):
        with pipeline() as p:
            build(p)

    return on_fn_api


def slowly(element):
    time.sleep(0.5)
    return element


@pytest.mark.parametrize(("shuffle", "order"), [(False, ["out", "ack"]), (True, ["ack", "out"])])
def test_an_acknowledgement_waits_for_fused_steps_only(shuffle, order, run, journal):
    def build(p):
        output = p | ReadFromUnboundedSource(Source([records("a")], journal), 0, 9, 60)
        (output | beam.Reshuffle() if shuffle else output) | beam.Map(slowly) | journal.sink()

    run(build)
    assert [kind for kind, _, _ in journal.entries("out", "ack")][:2] == order


def test_a_failed_step_ends_the_job_with_its_record_unacknowledged(run, journal):
    def explode(element):
        journal.write("try", element)
        if element == "bad":
            raise RuntimeError("on purpose")

    source = Source([[Record("good"), Idle(), Record("bad")]], journal)
    with pytest.raises(RuntimeError, match="on purpose"):
        run(lambda p: p | ReadFromUnboundedSource(source, 0.2) | beam.Map(explode))
    assert journal.values("try") == ["good", "bad"]
    assert journal.values("ack") == [[0, 2]]


def test_an_input_that_prisms_watermark_has_overtaken_is_warned_of(prism, journal, warnings):
    inputs = Source([[Record(0), Idle(until=time.time() + 3), Record(1)]])
    watch = Watch(StreamPoll([Stream(time.time())] * 2, journal), 0.2)
    with prism.job(lambda p: p | inputs | watch) as job:
        job.wait_for(lambda: 1 in journal.values("poll"), "the second input")
    assert any("allowed_lateness" in warning for warning in warnings())
