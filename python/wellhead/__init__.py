"""UnboundedSource and Watch for Apache Beam, from a Rust core.

Names that Beam also has keep Beam's arguments and meaning, so a pipeline switches by its imports.
"""

from wellhead import _pickled_paths, testing
from wellhead._batches.aggregate import Aggregate
from wellhead._batches.unbatch import Unbatch
from wellhead._contracts.poll import PollFn, PollResult
from wellhead._contracts.retry import RetryAfter
from wellhead._contracts.source import CheckpointMark, UnboundedReader, UnboundedSource
from wellhead._files.continuously import ReadAllFromAvroContinuously, ReadAllFromTextContinuously
from wellhead._files.match import MatchAllContinuously, MatchContinuously
from wellhead._files.read import ReadFiles
from wellhead._files.write import WriteFiles
from wellhead._kafka.read import ReadFromKafka
from wellhead._kafka.records import KafkaHeader, KafkaRecord
from wellhead._kafka.write import WriteToKafka
from wellhead._read.transforms import ReadAllFromUnboundedSources, ReadFromUnboundedSource
from wellhead._read.watermark_policy import WatermarkPolicy
from wellhead._rows.elements import BadRecord
from wellhead._rows.formats import Avro, Csv, JsonLines, Parquet, Text
from wellhead._state.commit import Commit
from wellhead._state.state import State
from wellhead._tail.transform import Line, TailFiles
from wellhead._watch.termination import (
    TerminationCondition,
    after_iterations,
    after_time_since_new_output,
    after_total_of,
    all_of,
    either_of,
    never,
)
from wellhead._watch.transform import Watch

__all__ = [
    "Aggregate",
    "Avro",
    "BadRecord",
    "CheckpointMark",
    "Commit",
    "Csv",
    "JsonLines",
    "KafkaHeader",
    "KafkaRecord",
    "Line",
    "MatchAllContinuously",
    "MatchContinuously",
    "Parquet",
    "PollFn",
    "PollResult",
    "ReadAllFromAvroContinuously",
    "ReadAllFromTextContinuously",
    "ReadAllFromUnboundedSources",
    "ReadFiles",
    "ReadFromKafka",
    "ReadFromUnboundedSource",
    "RetryAfter",
    "State",
    "TailFiles",
    "TerminationCondition",
    "Text",
    "Unbatch",
    "UnboundedReader",
    "UnboundedSource",
    "Watch",
    "WatermarkPolicy",
    "WriteFiles",
    "WriteToKafka",
    "after_iterations",
    "after_time_since_new_output",
    "after_total_of",
    "all_of",
    "either_of",
    "never",
    "testing",
]

_pickled_paths.pin_public({name: globals()[name] for name in __all__})
