"""Sees and disturbs what passes between FnApiRunner and its worker."""

import contextlib
import time
from unittest import mock

from apache_beam.runners.portability.fn_api_runner import fn_runner


@contextlib.contextmanager
def residuals():
    """Collects the residuals of each bundle that has any, and lets the runner have them too."""
    bundles = []
    process_bundle = fn_runner.BundleManager.process_bundle

    def observed(*args, **kwargs):
        response, splits = process_bundle(*args, **kwargs)
        if response.process_bundle.residual_roots:
            bundles.append(list(response.process_bundle.residual_roots))
        return response, splits

    with mock.patch.object(fn_runner.BundleManager, "process_bundle", observed):
        yield bundles


def watermarks(bundles):
    return [
        watermark.seconds * 1_000_000 + watermark.nanos // 1000
        for bundle in bundles
        for residual in bundle
        for watermark in residual.application.output_watermarks.values()
    ]


@contextlib.contextmanager
def splitting(stage, rng, longest_wait):
    """Asks the bundles of `stage` for about 15 splits, at random moments. Collects the answers."""
    answers = []

    def manager(_elements):
        if len(answers) < 15:
            for fraction in [0.99, *rng.sample([0, 0.01, 0.5, 0.99], 4)]:
                answers.append((yield fraction))
                time.sleep(rng.uniform(0, longest_wait))

    with fn_runner.split_manager(stage, manager):
        yield answers
