"""Beam divides by a turn's total work whenever a runner asks for its progress or for a split."""

import math

import apache_beam as beam
import pytest
from apache_beam.portability.api import beam_fn_api_pb2
from apache_beam.transforms.window import SlidingWindows, TimestampedValue

from support.sources import Source
from wellhead import PollResult, ReadFromUnboundedSource, Watch
from wellhead._beam import metrics, worker
from wellhead._beam.tracker import Tracker


def empty_read(p):
    return p | ReadFromUnboundedSource(Source([[]]))


def empty_watch_in_two_windows(p):
    stamped = p | beam.Create([0]) | beam.Map(TimestampedValue, 0)
    inputs = stamped | beam.WindowInto(SlidingWindows(2, 1))
    sides = {"side": beam.pvalue.AsList(inputs)}
    return inputs | Watch(lambda _, *, side: PollResult.complete([]), 1, side_inputs=sides)


@pytest.mark.parametrize("run", ["fn_api", "prism"], indirect=True)
@pytest.mark.parametrize(("build", "turns"), [(empty_read, 1), (empty_watch_in_two_windows, 2)])
def test_a_runner_may_ask_when_a_turn_has_ended_with_no_output(build, turns, run, monkeypatch):
    answers = []

    def ask(_):
        cache = worker.present_worker().bundle_processor_cache
        for _, processor in list(cache.active_bundle_processors.values()):
            # All of the remainder is kept, so no work leaves the bundle.
            keep = {name: {"fraction_of_remainder": 1} for name in processor.ops}
            request = beam_fn_api_pb2.ProcessBundleSplitRequest(desired_splits=keep)
            answers.append(processor.try_split(request))
            processor.monitoring_infos()

    monkeypatch.setattr(metrics, "report_turn", ask)
    run(build)
    assert len(answers) >= turns
    assert not any(answer.residual_roots for answer in answers)


@pytest.mark.parametrize("run", ["fn_api"], indirect=True)
@pytest.mark.parametrize("estimate", [math.nan, -1, 0])
def test_any_estimate_of_the_emitted_bytes_gives_a_fraction(estimate, run, monkeypatch):
    fractions, check_done = [], Tracker.check_done

    def ask(tracker):
        fractions.append(tracker.current_progress().with_completed(estimate).fraction_completed)
        check_done(tracker)

    monkeypatch.setattr(Tracker, "check_done", ask)
    run(empty_read)
    assert fractions == [0]
