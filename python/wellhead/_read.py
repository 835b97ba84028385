"""The transform that reads an unbounded source."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, StreamingOptions
from apache_beam.pvalue import PBegin, PCollection

from wellhead import _arguments, _beam, _native
from wellhead._chunks import expand_chunks
from wellhead._hints import coder_for, hint_for
from wellhead._log import LOGGER
from wellhead._read_dofn import ReadDoFn, ReadSettings
from wellhead._runners import ask_prism_to_finalize, flink_number
from wellhead._source_adapter import AnySource, SourceAdapter, mark_coder
from wellhead._splittable import Element
from wellhead._time import DurationLike, duration_micros


class _SplitSource(beam.DoFn):
    """Emits one element for each split, because Flink spreads elements and not restrictions."""

    def __init__(self, pickled_source: bytes, options: PipelineOptions) -> None:
        self._pickled_source = pickled_source
        self._options = options

    def process(
        self, impulse: bytes, finalizer: Any = beam.DoFn.BundleFinalizerParam
    ) -> Iterator[Element]:
        ask_prism_to_finalize(finalizer)
        source = _beam.loads(self._pickled_source)
        streaming = self._options.view_as(StreamingOptions)
        desired = getattr(streaming, "desired_num_unbounded_source_splits", None) or 0
        adapter = SourceAdapter(source, self._options)
        splits, failure = _native.split_source(adapter, desired if desired > 0 else None)
        if failure is not None:
            name = type(source).__qualname__
            LOGGER.warning("%s.split() failed, so it is read as one split.", name, exc_info=failure)
        for index, split in enumerate(splits):
            yield index, _pickled(split.source)


def _pickled(source: AnySource) -> bytes:
    try:
        return _beam.dumps(source)
    except Exception as error:
        raise TypeError(
            f"{type(source).__qualname__} cannot be pickled: {error}. A source holds only "
            "configuration; open connections in create_reader()."
        ) from error


class ReadFromUnboundedSource(beam.PTransform[Any, Any]):
    """Reads an `UnboundedSource`, Wellhead's or Beam's, into an unbounded PCollection.

    A duration is seconds, a `timedelta` or a Beam `Duration`.

    Args:
        source: what to read. Its `validate()` is called here.
        poll_interval: the pause after a reader had no data.
        max_records_per_bundle: a busy reader checkpoints after this many records.
        max_read_time_seconds: a busy reader checkpoints after this long. It is checked between
            records, so a reader that blocks overruns it.
        finalize_deadline: a mark that the runner has not committed within this long is not
            finalized.
    """

    def __init__(
        self,
        source: AnySource,
        poll_interval: DurationLike = 1.0,
        max_records_per_bundle: int = 1_000_000,
        max_read_time_seconds: DurationLike = 0.5,
        *,
        finalize_deadline: DurationLike = 600.0,
    ) -> None:
        super().__init__()
        if not isinstance(source, AnySource):
            raise TypeError(
                f"source must be an UnboundedSource, Wellhead's or Beam's, not {source!r}"
            )
        self._settings = ReadSettings(
            poll_interval=duration_micros(poll_interval, "poll_interval"),
            max_records=_arguments.count(max_records_per_bundle, "max_records_per_bundle"),
            max_time=duration_micros(
                max_read_time_seconds, "max_read_time_seconds", positive=True, endless=True
            ),
            finalize_deadline=duration_micros(
                finalize_deadline, "finalize_deadline", positive=True, endless=True
            ),
        )
        if callable(validate := getattr(source, "validate", None)):
            validate()
        mark_coder(source)
        self._output_coder = _arguments.coder(
            source.default_output_coder(), _arguments.result_of(source, "default_output_coder")
        )
        self._source = source

    def expand(self, input_or_inputs: Any) -> PCollection[Any]:
        if not isinstance(input_or_inputs, PBegin):
            raise TypeError("Apply ReadFromUnboundedSource to a pipeline, not to a PCollection")
        pipeline = input_or_inputs.pipeline
        splits = (
            input_or_inputs
            | beam.Impulse()
            | "Split" >> beam.ParDo(_SplitSource(_pickled(self._source), pipeline.options))
        )
        # The last acknowledgements need up to three checkpoints, and the rest is slack.
        checkpoint_millis = flink_number(pipeline.options, "checkpointing_interval")
        settings = dataclasses.replace(self._settings, linger=(4 * checkpoint_millis + 5000) * 1000)
        dofn = ReadDoFn(pipeline, type(self._source).__qualname__, settings)
        coder = self._output_coder
        # A type for which Beam would pick another coder says nothing true of later steps.
        hint = hint_for(coder) if coder_for(hint_for(coder)) == coder else beam.typehints.Any
        return expand_chunks(dofn.apply_to(splits, "Read"), coder, hint)
