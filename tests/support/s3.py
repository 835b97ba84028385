"""A real S3 server on loopback, and a proxy that disturbs the way to it."""

import contextlib
import functools
import http.client
import http.server
import os
import uuid
from dataclasses import dataclass

import botocore.config
import botocore.session

from support.servers import free_port, server, serving, wait_for

KEY_ID, SECRET = "test-key-id", "test-secret-a1b2c3"


@functools.cache
def _session():
    """It takes no notice of the profile that a test chooses for Wellhead."""
    return botocore.session.Session({"profile": (None, None, None, None)})


@dataclass
class Bucket:
    port: int
    name: str

    @property
    def client(self):
        return self.client_of("s3")

    def client_of(self, service):
        return _session().create_client(
            service,
            endpoint_url=f"http://127.0.0.1:{self.port}",
            aws_access_key_id=KEY_ID,
            aws_secret_access_key=SECRET,
            region_name="us-east-1",
            config=botocore.config.Config(proxies={}),
        )

    def put(self, *keys):
        client = self.client
        for key in keys:
            client.put_object(Bucket=self.name, Key=key, Body=b"" if key.endswith("/") else b"abc")

    def variables(self, port=None):
        """The environment in which the command finds it."""
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port or self.port}",
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }

    def options(self, port=None):
        return {
            "s3_endpoint_url": f"http://127.0.0.1:{port or self.port}",
            "s3_access_key_id": KEY_ID,
            "s3_secret_access_key": SECRET,
        }


@contextlib.contextmanager
def minio(binary, folder):
    """Gives its port."""
    port = free_port()
    settings = {"ROOT_USER": KEY_ID, "ROOT_PASSWORD": SECRET, "BROWSER": "off", "UPDATE": "off"}
    environment = {**os.environ, **{f"MINIO_{k}": v for k, v in settings.items()}}
    command = [
        binary,
        "server",
        "--quiet",
        f"--address=127.0.0.1:{port}",
        f"--certs-dir={folder}/certs",
    ]
    with server([*command, folder / "data"], port, folder / "log", env=environment):
        wait_for(lambda: _is_ready(port), "MinIO to be ready")
        yield port


def _is_ready(port):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/minio/health/cluster")
        return connection.getresponse().status == 200


def new_bucket(port):
    bucket = Bucket(port, f"b{uuid.uuid4().hex}")
    bucket.client.create_bucket(Bucket=bucket.name)
    return bucket


class _Relay(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        answer = self.server.disturb(self)
        if answer == "hang up":
            return
        if answer is None:
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.to)) as to:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                to.request(self.command, self.path, body or None, dict(self.headers))
                response = to.getresponse()
                kept = ("ETag", "Last-Modified", "Content-Range")
                headers = {
                    name: response.getheader(name) for name in kept if name in response.headers
                }
                if self.command == "HEAD" or (self.command == "GET" and "ETag" in headers):
                    headers["Content-Length"] = response.getheader("Content-Length", "0")
                answer = response.status, response.read(), headers
        self.send_response(answer[0])
        for name, value in dict(*answer[2:]).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(self.server.rewrite(answer[1]))

    do_POST = do_PUT = do_HEAD = do_DELETE = do_GET

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def proxy(port, disturb=lambda request: None, rewrite=lambda body: body):
    """Passes a request on, unless `disturb` gives `"hang up"` or an answer for it.

    An answer is a status, a body and maybe headers. Each body goes through `rewrite`.
    """
    with http.server.HTTPServer(("127.0.0.1", 0), _Relay) as relay:
        relay.to, relay.disturb, relay.rewrite, relay.requests = port, disturb, rewrite, []
        with serving(relay):
            yield relay
