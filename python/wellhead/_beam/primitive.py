"""What the splittable DoFn needs of a read or a Watch, and of its state."""

from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from apache_beam import coders
from apache_beam.pvalue import PCollection

from wellhead import _native
from wellhead._beam.graph import Step
from wellhead._beam.runners import Runner
from wellhead._beam.submission import Needs, Submission
from wellhead._beam.tracker import Element

# The job, the run of the transform, the runner, the session, and the labels of its metrics if those
# are served.
Place: TypeAlias = tuple[
    int, int, _native.RunnerProfile, _native.Session | None, tuple[str, str] | None
]


@dataclass(frozen=True)
class Plan:
    """What the checks at submission found. A worker takes it as the proof that they have passed."""

    runner: Runner
    # The label of the first step that is not fused with the source.
    unfused: str | None
    # The first result of `Binding.check`.
    of_state: Any = None
    # Where metrics are served, if they are, and the label of the transform.
    metrics: tuple[str, str] | None = None


class Binding(Protocol):
    """Ties a transform to its state."""

    @property
    def name(self) -> str:
        """That of the state."""

    def apply(self, elements: PCollection[Any], label: str, step: Any) -> PCollection[Any]:
        """Applies the splittable `step`, with the outputs and steps that state needs."""

    def check(self, submission: Submission, step: Step, needs: Needs) -> tuple[Any, list[str]]:
        """Decides when to commit, or raises. It also gives what to warn of."""

    def open(self, run: int, name: str, plan: Plan) -> _native.Session:
        """The session of this run, which all DoFn instances share."""

    def check_bundle(self) -> None:
        """Raises if the commit of the bundle that is starting would not cover what it has to."""

    def commit_before_stop(self) -> bool:
        """Commits all that is done. Gives whether there are paths to emit."""

    def note_failure(self, error: BaseException) -> None:
        """Notes that `error` ends the job."""

    def close(self) -> None:
        """Lets go of the state, and commits nothing more."""

    def emit_commit_tick(self, entry: int | None, micros: int, element: Any) -> Any: ...

    def emit_paths(self, element: Any) -> list[Any]:
        """Those of the files that have been published since the last call."""

    def display_data(self) -> dict[str, Any]: ...


class Primitive(Protocol):
    """A read or a Watch. It is pickled with its DoFn, and so holds no native object."""

    # What messages call it.
    name: str
    needs: Needs
    # That of the outputs which its restriction may hold.
    output_coder: coders.Coder | None

    @property
    def binding(self) -> Binding | None: ...

    def display_data(self) -> dict[str, Any]: ...

    def engine(self, place: Place) -> _native.Engine: ...

    def input_of(self, element: Element) -> object:
        """What the engine takes for `element`."""

    def restore(
        self, session: _native.Session, value: Any, initial: _native.Restriction
    ) -> _native.Restriction:
        """`initial`, with what is stored of the input `value`."""

    def warning(self, kind: str, detail: Any, value: object) -> str:
        """The message for a notice of a turn on the input `value`."""
