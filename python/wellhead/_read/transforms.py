"""The transforms that read unbounded sources."""

import dataclasses
import secrets
from collections.abc import Iterator
from typing import Any, Self, cast

import apache_beam as beam
from apache_beam import coders
from apache_beam.options.pipeline_options import PipelineOptions, StreamingOptions
from apache_beam.pvalue import PBegin, PCollection

from wellhead import _arguments, _native
from wellhead._beam import internals
from wellhead._beam.chunks import ChunkCoder, expand_chunks
from wellhead._beam.dofn import run_turns
from wellhead._beam.hints import coder_for, hint_for, with_coder
from wellhead._beam.runners import ask_prism_to_finalize, flink_number
from wellhead._beam.tracker import Element
from wellhead._contracts import source as contract
from wellhead._contracts.retry import RetryOn, RetryRule
from wellhead._contracts.source import AnySource
from wellhead._exported import ExportedSource, secrets_of
from wellhead._log import LOGGER
from wellhead._read.adapter import SourceAdapter, check_source, requires_deduping
from wellhead._read.dedup import drop_seen_ids
from wellhead._read.primitive import SPLIT_BITS, ReadPrimitive, ReadSettings
from wellhead._state.binding import StateBinding
from wellhead._state.edits.checks import Program
from wellhead._state.edits.splits import describe_splits
from wellhead._state.identity import id_of
from wellhead._state.state import State, check_state
from wellhead._time import MAX_MICROS, RETRY_SECONDS, DurationLike, duration_micros


def _pickled(sources: list[AnySource], names: object = None) -> bytes:
    """`names` are those by which a state file knows the splits."""
    try:
        return internals.dumps((sources, names))
    except Exception as error:
        raise TypeError(
            f"{type(sources[0]).__qualname__} cannot be pickled: {error}. A source holds only "
            "configuration; open connections in create_reader()."
        ) from error


class _SplitSource(beam.DoFn):
    """Emits one element for each split, because Flink spreads elements and not restrictions."""

    def __init__(
        self, options: PipelineOptions, settings: ReadSettings, only: bytes | None, with_state: bool
    ) -> None:
        self._with_state = with_state
        self._options = options
        self._settings = settings
        # The pickled source, unless the sources are the input.
        self._only = only

    def process(
        self,
        source: Any,
        # Asking for the window makes Beam give each window an element of its own.
        window: Any = beam.DoFn.WindowParam,
        finalizer: Any = beam.DoFn.BundleFinalizerParam,
    ) -> Iterator[Element]:
        ask_prism_to_finalize(finalizer)
        if self._only is not None:
            ((source,), _), first = internals.loads(self._only), 0
        else:
            check_source(source, "each element")
            name = type(source).__qualname__
            if requires_deduping(source) and not self._settings.with_ids:
                raise ValueError(f"{name} requires deduping: pass dedup=True")
            if self._settings.with_ids and not requires_deduping(source):
                raise ValueError(
                    f"dedup=True needs record ids, but {name}.requires_deduping() is not true. "
                    "Read sources with and without ids in separate transforms."
                )
            # Sources must share neither their readers nor their record ids.
            first = secrets.randbits(62 - SPLIT_BITS) << SPLIT_BITS
        # Taken first, because `split` may leave something on the source.
        source_id = id_of(source) if self._with_state else None
        splits = self._split(source)
        described = describe_splits(source, splits) if source_id else []
        names = [split.name for split in described]
        if isinstance(source, ExportedSource):
            blanks = dict.fromkeys(secrets_of(source))
            splits = [cast(ExportedSource, split).with_settings(blanks) for split in splits]
        # A count can be exact only if one restriction has all the splits.
        size = 1 if self._settings.max_num_records is None else len(splits)
        for index in range(0, len(splits), size):
            own = slice(index, index + size)
            stored_as = source_id and (
                (source_id, self._only is None),
                described[own],
                None if index else names,
            )
            yield first + index, _pickled(splits[own], stored_as)

    def _split(self, source: AnySource) -> list[AnySource]:
        streaming = self._options.view_as(StreamingOptions)
        desired = getattr(streaming, "desired_num_unbounded_source_splits", None) or 0
        adapter = SourceAdapter(source, self._options, id_prefix=None)
        splits, failure = _native.split_source(adapter, desired if desired > 0 else None)
        # The stored marks are those of the splits.
        if failure is not None and self._with_state:
            raise failure
        if failure is not None:
            name = type(source).__qualname__
            LOGGER.warning("%s.split() failed, so it is read as one split.", name, exc_info=failure)
        return [split.source for split in splits]


class ReadAllFromUnboundedSources(beam.PTransform[Any, Any]):
    """Reads each source in a PCollection, also those that arrive while the job runs.

    The arguments are those of `ReadFromUnboundedSource`, and its bounds hold for each source.

    Args:
        output_coder: the coder of the records. By default, Beam's for any object.
        dedup: whether the sources require deduping. All must agree with it.
    """

    def __init__(
        self,
        poll_interval: DurationLike = 1.0,
        max_records_per_bundle: int = 1_000_000,
        max_read_time_seconds: DurationLike = 0.5,
        *,
        output_coder: coders.Coder | None = None,
        dedup: bool = False,
        finalize_deadline: DurationLike = 600.0,
        max_num_records: int | None = None,
        max_read_time: DurationLike | None = None,
        batches: bool = False,
        dedup_horizon: DurationLike = 600.0,
        retry: DurationLike = RETRY_SECONDS,
        retry_on: RetryOn = None,
        state: State | None = None,
    ) -> None:
        super().__init__()
        self._state = check_state(state)

        def span(value: object, name: str) -> int:
            return duration_micros(value, name, positive=True, endless=True)

        if max_num_records is not None:
            max_num_records = _arguments.count(max_num_records, "max_num_records", least=0)
        self._settings = ReadSettings(
            poll_interval=duration_micros(poll_interval, "poll_interval"),
            max_records=_arguments.count(max_records_per_bundle, "max_records_per_bundle"),
            max_time=span(max_read_time_seconds, "max_read_time_seconds"),
            finalize_deadline=span(finalize_deadline, "finalize_deadline"),
            max_num_records=max_num_records,
            max_read_time=None if max_read_time is None else span(max_read_time, "max_read_time"),
            retry=duration_micros(retry, "retry", endless=True),
            retry_rule=RetryRule.of(retry_on),
            with_ids=_arguments.flag(dedup, "dedup"),
            in_batches=_arguments.flag(batches, "batches"),
        )
        self._batches = self._settings.in_batches
        self._horizon = span(dedup_horizon, "dedup_horizon")
        self._coder = _arguments.coder(output_coder or coder_for(Any), "output_coder")

    def expand(self, input_or_inputs: Any) -> PCollection[Any]:
        if not isinstance(input_or_inputs, PCollection):
            raise TypeError("Apply ReadAllFromUnboundedSources to a PCollection of sources")
        return self._read(input_or_inputs, None)

    def _with_times(self, times: str) -> Self:
        """`times` is as in `Needs`."""
        self._settings = dataclasses.replace(self._settings, times=times)
        return self

    def _read(
        self, sources: PCollection[Any], only: AnySource | None, ends: bool = False
    ) -> PCollection[Any]:
        chunks = self._chunks(sources, only, ends)
        coder = self._coder
        if self._settings.with_ids:
            pairs = ChunkCoder(coders.TupleCoder([coders.BytesCoder(), coder]))
            with_coder(chunks, pairs, beam.typehints.Any)
            chunks = drop_seen_ids(chunks, coder, self._horizon)
        # A type for which Beam would pick another coder says nothing true of later steps.
        hint = hint_for(coder) if coder_for(hint_for(coder)) == coder else beam.typehints.Any
        return expand_chunks(chunks, coder, hint, as_lists=self._batches)

    def _chunks(
        self,
        sources: PCollection[Any],
        only: AnySource | None,
        ends: bool,
        removes_files: bool = False,
    ) -> PCollection[Any]:
        pipeline = sources.pipeline
        name = "a source" if only is None else type(only).__qualname__
        pickled = None if only is None else _pickled([only])
        millis = flink_number(pipeline.options, "checkpointing_interval")
        if millis:
            # The last acknowledgements need up to three checkpoints, and the rest is slack.
            pause = flink_number(pipeline.options, "min_pause_between_checkpoints")
            millis = 4 * (millis + pause) + 5000
        settings = dataclasses.replace(
            self._settings, ack_grace_period=millis * 1000, ends=ends, removes_files=removes_files
        )
        binding = None
        if self._state is not None:
            if only is None:
                binding = StateBinding(self._state, "sources")
            else:
                binding = StateBinding(self._state, id_of(only), Program.of_source(only))
            # The ledger keeps each mark for as long as the work on its records takes.
            settings = dataclasses.replace(settings, finalize_deadline=MAX_MICROS, with_state=True)
        split = _SplitSource(pipeline.options, settings, pickled, with_state=binding is not None)
        splits = sources | "Split" >> beam.ParDo(split)
        read = ReadPrimitive(name, pipeline.options, settings, binding, secrets_of(only))
        chunks = run_turns(splits, "Read", read)
        chunks.is_bounded = sources.is_bounded and settings.is_bounded
        return chunks


class ReadFromUnboundedSource(beam.PTransform[Any, Any]):
    """Reads an `UnboundedSource`, Wellhead's or Beam's, into a PCollection.

    A duration is seconds, a `timedelta` or a Beam `Duration`.

    Args:
        source: what to read. Its `validate()` is called here.
        poll_interval: the pause after a reader had no data.
        max_records_per_bundle: a busy reader checkpoints after this many records.
        max_read_time_seconds: busy readers share this long for each bundle. It is checked between
            records, so a reader that blocks overruns it.
        finalize_deadline: a mark that the runner has not committed within this long is not
            finalized.
        max_num_records: stop after this many records. The output is then bounded, and one worker
            reads all splits.
        max_read_time: stop after this long. The output is then bounded.
        batches: emit lists of records, each at the earliest event time in it.
        dedup_horizon: how long a record id is remembered, for a source that requires deduping.
        retry: how long to retry a reader that fails with a network error or `RetryAfter`.
        retry_on: further exceptions to retry: classes, or a function that takes the exception.
        state: where to keep the marks between runs. `finalize_deadline` then does not apply.
    """

    def __init__(
        self,
        source: AnySource,
        poll_interval: DurationLike = 1.0,
        max_records_per_bundle: int = 1_000_000,
        max_read_time_seconds: DurationLike = 0.5,
        *,
        finalize_deadline: DurationLike = 600.0,
        max_num_records: int | None = None,
        max_read_time: DurationLike | None = None,
        batches: bool = False,
        dedup_horizon: DurationLike = 600.0,
        retry: DurationLike = RETRY_SECONDS,
        retry_on: RetryOn = None,
        state: State | None = None,
    ) -> None:
        super().__init__()
        check_source(source, "source")
        name = _arguments.result_of(source, "default_output_coder")
        self._source = source
        self._read_all = ReadAllFromUnboundedSources(
            poll_interval,
            max_records_per_bundle,
            max_read_time_seconds,
            output_coder=_arguments.coder(source.default_output_coder(), name),
            dedup=requires_deduping(source),
            finalize_deadline=finalize_deadline,
            max_num_records=max_num_records,
            max_read_time=max_read_time,
            batches=batches,
            dedup_horizon=dedup_horizon,
            retry=retry,
            retry_on=retry_on,
            state=state,
        )

    def expand(self, input_or_inputs: Any) -> PCollection[Any]:
        if not isinstance(input_or_inputs, PBegin):
            raise TypeError(
                "Apply ReadFromUnboundedSource to a pipeline. For a PCollection of sources, use "
                "ReadAllFromUnboundedSources."
            )
        return self._read_all._read(input_or_inputs | beam.Impulse(), self._source)


contract.read_sources_with(ReadFromUnboundedSource)
