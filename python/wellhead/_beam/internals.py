"""Small reads of what Beam keeps private."""

import inspect
from collections.abc import Iterator
from types import FrameType
from typing import Any

from apache_beam.internal import pickler
from apache_beam.io import watch
from apache_beam.options.pipeline_options import PipelineOptions, S3Options
from apache_beam.runners.worker import statesampler
from apache_beam.typehints import typecheck
from apache_beam.utils.timestamp import Timestamp


def dumps(value: object) -> bytes:
    """Pickles as Beam pickles a DoFn, so that classes from `__main__` reach the workers."""
    return bytes(pickler.dumps(value))


def loads(pickled: bytes) -> Any:
    return pickler.loads(pickled)


def is_beams_never(condition: object) -> bool:
    return type(condition) is type(watch.never())


def unwrapped(dofn: object) -> object:
    """The DoFn within the wrappers that `--runtime_type_check` adds."""
    while isinstance(dofn, typecheck.AbstractDoFnWrapper):
        dofn = dofn.dofn
    return dofn


def timestamp_attributes() -> list[str]:
    """All that a `Timestamp` holds: its microseconds, or its precision, its seconds and their
    fraction. For any other layout it is empty, and the constructor has to be called."""
    held = getattr(Timestamp(micros=-2_000_003), "__dict__", None)
    known = [{"micros": -2_000_003}, {"_precision": 6, "_seconds": -3, "_subseconds": 999_997}]
    return next(([*layout] for layout in known if layout == held), [])


def s3_client_arguments(options: PipelineOptions) -> dict[str, Any]:
    """What Beam's own S3 file system passes to boto3."""
    try:
        from apache_beam.io.aws.clients.client_options import get_client_kwargs
    except ImportError:
        # Older releases have only the `--s3_*` options.
        s3 = options.view_as(S3Options)
        keys = ("access_key_id", "secret_access_key", "session_token")
        return {
            **{f"aws_{name}": getattr(s3, f"s3_{name}") for name in keys},
            **{
                name: getattr(s3, f"s3_{name}")
                for name in ("endpoint_url", "region_name", "verify")
            },
            "use_ssl": not s3.s3_disable_ssl,
        }
    return get_client_kwargs(options, S3Options)


def add_to_flatten(flattened: Any, more: list[Any]) -> None:
    """Gives further inputs to the Flatten that makes `flattened`. Beam then visits the steps before
    them twice."""
    inputs = flattened.producer.main_inputs
    inputs.update({f"added{len(inputs) + place}": one for place, one in enumerate(more)})


def is_assertion(composite: Any) -> bool:
    """Whether it is the transform of Beam's `assert_that`, which only looks at its input."""
    declared = (composite.annotations or {}).get("python_type")
    return bool(declared == b"apache_beam.testing.util.assert_that.<locals>.AssertThat")


def bundle_id() -> str:
    """The runner's name for the bundle that this thread is working on."""
    return statesampler.get_current_instruction_id() or ""


def callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back
