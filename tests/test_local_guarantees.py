"""What FnApiRunner and Prism have done by the time that they acknowledge, and when a step fails."""

import time

import apache_beam as beam
import pytest

from support.sources import Idle, Record, Source, records
from wellhead import ReadFromUnboundedSource

pytestmark = pytest.mark.parametrize("run", ["fn_api", "prism"], indirect=True)


def slowly(element):
    time.sleep(0.5)
    return element


@pytest.mark.parametrize(("shuffle", "order"), [(False, ["out", "ack"]), (True, ["ack", "out"])])
def test_an_acknowledgement_waits_for_fused_steps_only(shuffle, order, run, journal):
    def build(p):
        output = p | ReadFromUnboundedSource(Source([records("a")], journal), 0, 9, 60)
        (output | beam.Reshuffle() if shuffle else output) | beam.Map(slowly) | journal.sink()

    run(build)
    assert list(dict.fromkeys(kind for kind, _, _ in journal.entries("out", "ack"))) == order


def test_a_failed_step_ends_the_job_with_its_record_unacknowledged(run, journal):
    def explode(element):
        journal.write("try", element)
        if element == "bad":
            raise RuntimeError("on purpose")

    source = Source([[Record("good"), Idle(), Record("bad")]], journal)
    with pytest.raises(RuntimeError, match="on purpose"):
        run(lambda p: p | ReadFromUnboundedSource(source, 0.2) | beam.Map(explode))
    assert journal.values("try") == ["good", "bad"]
    assert journal.values("ack") == [[0, 1], [0, 2]]
