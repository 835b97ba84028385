"""What is needed from Beam to reach files: its options, and its file systems for other schemes."""

import contextlib
import os
from collections.abc import Iterator

from apache_beam.io.filesystem import BeamIOError, FileMetadata
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import AzureOptions, PipelineOptions

from wellhead._beam import internals
from wellhead._contracts.network_errors import is_transient
from wellhead._contracts.retry import cause_of


@contextlib.contextmanager
def _unwrapping_transient_errors() -> Iterator[None]:
    try:
        yield
    except BeamIOError as error:
        if is_transient(cause := cause_of(error)):
            raise cause from None
        raise


class Storage:
    def __init__(self, options: PipelineOptions, needs_time: bool) -> None:
        self._options = options
        self._needs_time = needs_time

    def is_local(self, path: bytes) -> bool:
        return FileSystems.get_scheme(os.fsdecode(path)) is None

    def list(self, pattern: bytes) -> list[tuple[bytes, int, int, FileMetadata]]:
        """The path, the size, the modification time in microseconds and the metadata of each."""
        with _unwrapping_transient_errors():
            files = FileSystems.match([os.fsdecode(pattern)])[0].metadata_list
        listing = []
        for file in files:
            modified = file.last_updated_in_seconds or 0
            if self._needs_time and not modified:
                raise BeamIOError(
                    f"match_updated_files needs modification times, but {file.path} has none"
                )
            micros = round(modified * 1_000_000)
            listing.append((os.fsencode(file.path), file.size_in_bytes, micros, file))
        return listing

    def exists(self, path: bytes) -> bool:
        with _unwrapping_transient_errors():
            return bool(FileSystems.exists(os.fsdecode(path)))

    def s3_settings(self) -> dict[str, object]:
        return s3_settings(self._options)


def s3_settings(options: PipelineOptions) -> dict[str, object]:
    given = internals.s3_client_arguments(options)
    verify = str(given["verify"] if given["verify"] is not None else True)
    return {
        "access_key_id": given["aws_access_key_id"] or None,
        "secret_access_key": given["aws_secret_access_key"] or None,
        "session_token": given["aws_session_token"] or None,
        "endpoint": given["endpoint_url"] or None,
        "region": given["region_name"] or None,
        "plain_http": not given["use_ssl"],
        "skip_verification": verify.lower() == "false",
        "ca_bundle": None if verify.lower() in ("true", "false") else verify,
    }


def azure_settings(options: PipelineOptions) -> list[str | None]:
    azure = options.view_as(AzureOptions)
    names = ("azure_connection_string", "blob_service_endpoint", "azure_managed_identity_client_id")
    return [getattr(azure, name) or None for name in names]
