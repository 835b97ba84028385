"""The base classes of sources and poll functions that are written in Rust.

Other wheels call `define`, and savepoints hold the settings, so both have to stay as they are.
"""

from typing import TYPE_CHECKING, Any, ClassVar, Self

from apache_beam import coders
from apache_beam.options.pipeline_options import PipelineOptions

from wellhead._contracts.poll import PollFn, PollResult
from wellhead._contracts.source import UnboundedReader, UnboundedSource

if TYPE_CHECKING:
    from wellhead import _native

# The version of the methods that `wellhead-python` gives its objects.
_PROTOCOL = 1


class _Exported:
    """Its state is its keyword arguments, of which Rust makes its own object on each use."""

    _loader: ClassVar[Any]

    def __init__(self, /, *positional: object, **settings: Any) -> None:
        if positional:
            raise TypeError(f"{type(self).__name__} takes only keyword arguments")
        self._settings = settings
        try:
            self.load()
        except TypeError as error:
            raise TypeError(f"Wrong arguments for {type(self).__name__}: {error}") from None

    def load(self) -> Any:
        return self._loader.load(self._settings)

    def state_id(self) -> str | None:
        return self.load().state_id()  # type: ignore[no-any-return]

    def __getstate__(self) -> dict[str, Any]:
        return self._settings

    def __setstate__(self, settings: dict[str, Any]) -> None:
        self._settings = settings


class ExportedSource(_Exported, UnboundedSource):
    _loader: ClassVar["_native.SourceLoader"]
    # The settings that are kept out of elements, because runners store those.
    _secret: ClassVar[tuple[str, ...]] = ()
    # Whether it has the setting `first_watermark`, to give no record a time in a closed window.
    _takes_first_watermark: ClassVar[bool] = False

    def with_settings(self, settings: dict[str, Any]) -> Self:
        return self._of(self._settings | settings)

    @classmethod
    def _of(cls, settings: dict[str, Any]) -> Self:
        source = object.__new__(cls)
        source._settings = settings
        return source

    def validate(self) -> None:
        self.load().validate()

    def requires_deduping(self) -> bool:
        return bool(self.load().requires_deduping())

    def split(self, desired_num_splits: int, options: PipelineOptions | None = None) -> list[Self]:
        return [self._of(own or {}) for own in self.load().split(desired_num_splits)]

    def get_checkpoint_mark_coder(self) -> coders.Coder:
        return coders.BytesCoder()

    def create_reader(
        self, options: PipelineOptions | None, checkpoint_mark: Any
    ) -> UnboundedReader:
        raise TypeError(
            f"{type(self).__name__} is read in Rust. Give it to beam.io.Read or to Wellhead's "
            "ReadFromUnboundedSource."
        )


def secrets_of(source: object) -> dict[str, Any]:
    """The settings of `source` that no runner may store."""
    if not isinstance(source, ExportedSource):
        return {}
    return {name: source._settings[name] for name in source._secret}


class ExportedPollFn(_Exported, PollFn):
    _loader: ClassVar["_native.PollLoader"]

    def __call__(self, element: Any, *args: Any, **kwargs: Any) -> PollResult[Any]:
        raise TypeError(f"{type(self).__name__} is polled in Rust. Give it to wellhead.Watch.")


def define(protocol: int, base: type[_Exported], module: str, name: str, loader: object) -> type:
    """The class `name` of the native `module`."""
    if protocol != _PROTOCOL:
        raise ImportError(f"{module} was built for a later Wellhead. Upgrade the wellhead package.")
    return type(name, (base,), {"_loader": loader, "__module__": module})
