"""A bucket on each of MinIO, the GCS emulator and Azurite, behind the same few methods."""

import base64
import contextlib
import os
import uuid
from dataclasses import dataclass

from support.servers import free_port, server

ACCOUNT, KEY = "tester", base64.b64encode(b"the key of the tests' account").decode()


@contextlib.contextmanager
def gcs(binary, folder):
    """Gives its port."""
    port = free_port()
    place = ["-scheme=http", "-host=127.0.0.1", f"-port={port}", f"-public-host=127.0.0.1:{port}"]
    with server([binary, *place, "-backend=memory"], port, folder / "log"):
        yield port


@contextlib.contextmanager
def azurite(binary, folder):
    """Gives its port."""
    port = free_port()
    command = [binary, "--blobHost=127.0.0.1", f"--blobPort={port}", "--inMemoryPersistence"]
    flags = ["--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    environment = {**os.environ, "AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}
    with server([*command, *flags], port, folder / "log", env=environment, cwd=folder):
        yield port


@dataclass
class Store:
    url: str
    port: int
    # The variables by which Wellhead finds it, given the port of a proxy or its own.
    variables: object
    put: object
    names: object
    get: object


def on_s3(bucket):
    client = bucket.client

    def keys():
        return [one["Key"] for one in client.list_objects(Bucket=bucket.name).get("Contents", [])]

    def put(key, data):
        client.put_object(Bucket=bucket.name, Key=key, Body=data)

    def get(key):
        return client.get_object(Bucket=bucket.name, Key=key)["Body"].read()

    return Store(f"s3://{bucket.name}", bucket.port, bucket.variables, put, keys, get)


def on_gcs(port):
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import storage

    endpoint = {"api_endpoint": f"http://127.0.0.1:{port}"}
    client = storage.Client("tests", AnonymousCredentials(), client_options=endpoint)
    bucket = client.create_bucket(f"b{uuid.uuid4().hex}")

    def put(key, data, encoding=None):
        blob = bucket.blob(key)
        blob.content_encoding = encoding
        blob.upload_from_string(data)

    return Store(
        f"gs://{bucket.name}",
        port,
        lambda port: {"STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}"},
        put,
        lambda: [blob.name for blob in bucket.list_blobs()],
        lambda key: bucket.blob(key).download_as_bytes(),
    )


def connection_string(port, key=KEY):
    return f"AccountName={ACCOUNT};AccountKey={key};BlobEndpoint=http://127.0.0.1:{port}/{ACCOUNT};"


def on_azure(port):
    from azure.storage.blob import BlobServiceClient

    service = BlobServiceClient.from_connection_string(connection_string(port))
    container = service.create_container(f"c{uuid.uuid4().hex}")
    return Store(
        f"azfs://{ACCOUNT}/{container.container_name}",
        port,
        lambda port: {"AZURE_STORAGE_CONNECTION_STRING": connection_string(port)},
        lambda key, data: container.upload_blob(key, data, overwrite=True),
        lambda: list(container.list_blob_names()),
        lambda key: container.download_blob(key).readall(),
    )
