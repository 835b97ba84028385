"""UnboundedSource and Watch for Apache Beam, from a Rust core.

Names that Beam also has keep Beam's arguments and meaning, so a pipeline switches by its imports.
"""

from wellhead import testing
from wellhead._commit import Commit
from wellhead._kafka import ReadFromKafka
from wellhead._kafka_records import KafkaHeader, KafkaRecord
from wellhead._match import MatchAllContinuously, MatchContinuously
from wellhead._poll import PollFn, PollResult
from wellhead._read import ReadAllFromUnboundedSources, ReadFromUnboundedSource
from wellhead._source import CheckpointMark, UnboundedReader, UnboundedSource
from wellhead._state import State
from wellhead._tail import Line, TailFiles
from wellhead._termination import (
    TerminationCondition,
    after_iterations,
    after_time_since_new_output,
    after_total_of,
    all_of,
    either_of,
    never,
)
from wellhead._watch import Watch
from wellhead._watermark_policy import WatermarkPolicy

__all__ = [
    "CheckpointMark",
    "Commit",
    "KafkaHeader",
    "KafkaRecord",
    "Line",
    "MatchAllContinuously",
    "MatchContinuously",
    "PollFn",
    "PollResult",
    "ReadAllFromUnboundedSources",
    "ReadFromKafka",
    "ReadFromUnboundedSource",
    "State",
    "TailFiles",
    "TerminationCondition",
    "UnboundedReader",
    "UnboundedSource",
    "Watch",
    "WatermarkPolicy",
    "after_iterations",
    "after_time_since_new_output",
    "after_total_of",
    "all_of",
    "either_of",
    "never",
    "testing",
]

# Savepoints hold pickled sources, which name these base classes. The public path is the one that
# lasts.
for _base in (CheckpointMark, KafkaHeader, KafkaRecord, Line, UnboundedReader, UnboundedSource):
    _base.__module__ = __name__
