"""Runs small pipelines on FnApiRunner."""

import collections
import itertools

import apache_beam as beam
from apache_beam.metrics import MetricsFilter
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

_collected = {}
_keys = itertools.count()


def pipeline(runner=None, **options):
    return beam.Pipeline(runner or FnApiRunner(), PipelineOptions([], **options))


def _keep(element, key, timestamp=beam.DoFn.TimestampParam):
    _collected[key].append((element, timestamp.micros))


def timed(build, runner=None, **options):
    """The `(element, microseconds)` of the PCollection that `build(pipeline)` returns."""
    key = next(_keys)
    _collected[key] = []
    with pipeline(runner, **options) as p:
        build(p) | beam.Map(_keep, key)
    return _collected.pop(key)


def elements(build, runner=None, **options):
    return [element for element, _ in timed(build, runner, **options)]


def metrics(result):
    """Wellhead's counters by name, and the largest value of each of its distributions."""
    found = result.metrics().query(MetricsFilter().with_namespace("wellhead"))
    totals = collections.Counter()
    for counter in found["counters"]:
        totals[counter.key.metric.name] += counter.result or 0
    for distribution in found["distributions"]:
        name, result = distribution.key.metric.name, distribution.result
        totals[name] = max(totals[name], (result and result.max) or 0)
    return totals
