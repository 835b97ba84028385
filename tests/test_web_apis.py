"""Polling real HTTP clients: which errors are retried, when, and polls that overlap."""

import asyncio
import contextlib
import email.utils
import json
import time
import urllib.request

import aiohttp
import apache_beam as beam
import boto3
import botocore.config
import grpc
import httpx
import pytest
import requests
import urllib3
from apache_beam.portability.api import beam_job_api_pb2, beam_job_api_pb2_grpc
from google.auth.credentials import AnonymousCredentials
from google.cloud import storage

import wellhead
from support import web
from support.pipelines import elements, metrics, pipeline
from support.servers import free_port, wait_for
from support.sources import BeamsSource, Idle, Record, Source
from wellhead import PollResult, RetryAfter, Watch, after_iterations

on_every_runner = pytest.mark.parametrize("run", ["fn_api", "prism", "flink"], indirect=True)
TIMEOUT = 2


def by_urllib(url):
    with urllib.request.urlopen(url, timeout=TIMEOUT) as response:
        response.read()


def by_requests(url):
    requests.get(url, timeout=TIMEOUT).raise_for_status()


def by_urllib3(url):
    urllib3.request("GET", url, timeout=TIMEOUT, retries=urllib3.Retry(0, status_forcelist=[503]))


def by_httpx(url):
    httpx.get(url, timeout=TIMEOUT).raise_for_status()


def by_aiohttp(url):
    async def get():
        timeout = aiohttp.ClientTimeout(TIMEOUT)
        async with aiohttp.request("GET", url, timeout=timeout, raise_for_status=True) as response:
            await response.read()

    asyncio.run(get())


def by_botocore(url):
    config = botocore.config.Config(retries={"max_attempts": 0}, read_timeout=TIMEOUT)
    keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b", "region_name": "us-east-1"}
    client = boto3.client("s3", endpoint_url=url, config=config, **keys)
    client.get_object(Bucket="bucket", Key="key")["Body"].read()


def by_google(url):
    client = storage.Client("project", AnonymousCredentials(), client_options={"api_endpoint": url})
    list(client.list_buckets(retry=None, timeout=TIMEOUT))


CLIENTS = [by_urllib, by_requests, by_urllib3, by_httpx, by_aiohttp, by_botocore, by_google]
each_client = pytest.mark.parametrize("client", CLIENTS)


def polled(client, url, **arguments):
    """How often the poll was retried before it got through."""

    def poll(url):
        client(url)
        return PollResult.complete(["done"])

    p = pipeline()
    p | beam.Create([url]) | Watch(poll, 0.01, **arguments)
    return metrics(p.run())["retries"]


@pytest.mark.slow
@each_client
def test_a_clients_network_errors_are_retried(client):
    # A client may itself ask once more after a lost connection.
    with web.failing("cut short", 503, "silence", "hang up", "hang up", body=b"{}") as server:
        assert polled(client, server.url) >= 4
    assert len(server.times) == 6


@each_client
def test_a_refused_connection_is_retried_until_retry_is_used_up(client, warnings):
    with pytest.raises(Exception, match=r"refused|[Cc]onnect"):
        polled(client, f"http://127.0.0.1:{free_port()}", retry=0.3)
    assert warnings()


@pytest.mark.parametrize("client", [one for one in CLIENTS if one is not by_urllib3])
def test_a_429_is_waited_out_and_a_404_is_not_retried(client):
    answers = web.failing((429, {"Retry-After": "1.5"}), 404)
    with answers as server, pytest.raises(Exception, match="404"):
        polled(client, server.url)
    first, second = server.times
    assert second - first >= 1.5


@each_client
def test_a_certificate_that_is_not_trusted_is_not_retried(client, tmp_path, warnings):
    tls = web.untrusted_tls(tmp_path)
    with web.failing(tls=tls) as server, pytest.raises(Exception, match="CERTIFICATE_VERIFY"):
        polled(client, server.url, retry=2)
    assert warnings() == []


@pytest.fixture
def quiet_stream(prism):
    """Opens a stream of a gRPC server in Go that falls silent: the states of an idle job."""
    idle = wellhead.ReadFromUnboundedSource(Source([[Idle(time.time() + 3600)]]))
    with prism.job(lambda p: p | idle) as job:
        endpoint, job_id = prism.endpoint, job.result._job_id

        @contextlib.contextmanager
        def opened(timeout):
            with grpc.insecure_channel(endpoint) as channel:
                request = beam_job_api_pb2.GetJobStateRequest(job_id=job_id)
                yield beam_job_api_pb2_grpc.JobServiceStub(channel).GetStateStream(request, timeout)

        yield opened


def test_a_grpc_timeout_is_retried_whichever_side_notices_it_first(quiet_stream, journal):
    # The server does in about one call of twenty.
    def poll(number):
        if number not in journal.values("asked"):
            journal.write("asked", number)
            with quiet_stream(0.03) as stream:
                list(stream)
        return PollResult.complete([number])

    p = pipeline()
    p | beam.Create(range(200)) | Watch(poll, 0.01)
    assert metrics(p.run())["retries"] == 200


def test_a_grpc_call_that_the_program_cancels_is_not_retried(quiet_stream, warnings):
    def client(_):
        with quiet_stream(None) as stream:
            stream.cancel()
            list(stream)

    with pytest.raises(Exception, match="CANCELLED"):
        polled(client, "", retry=2)
    assert warnings() == []


@pytest.mark.parametrize("retry_on", [KeyError, [OSError, LookupError], lambda e: "yet" in str(e)])
def test_retry_on_adds_to_the_network_errors(retry_on, journal):
    def client(_):
        journal.write("call")
        errors = [KeyError("not yet"), requests.Timeout(), ZeroDivisionError("for good")]
        raise errors[len(journal.values("call")) - 1]

    with pytest.raises(ZeroDivisionError):
        polled(client, "", retry_on=retry_on)
    assert len(journal.values("call")) == 3


@pytest.mark.parametrize("retry_on", ["KeyError", KeyError(), int, [KeyboardInterrupt], lambda: 1])
def test_a_wrong_retry_on_is_refused_by_name(retry_on):
    with pytest.raises(TypeError, match="retry_on must"):
        Watch(PollResult.complete, 1, retry_on=retry_on)


def test_retry_after_takes_the_text_of_the_header():
    assert RetryAfter(" 12 ").args == (12,)
    assert 90 < RetryAfter(email.utils.formatdate(time.time() + 600, usegmt=True)).args[0] <= 600
    assert RetryAfter("Sun, 06 Nov 1994 08:49:37 GMT").args == (0,)
    for wrong in ("soon", "nan", []):
        with pytest.raises((TypeError, ValueError), match="RetryAfter's seconds"):
            RetryAfter(wrong)


def test_retry_after_a_missing_header_is_an_ordinary_retry(journal, warnings):
    def client(_):
        if not journal.has("failed"):
            journal.write("failed")
            raise RetryAfter(None, "busy")

    assert polled(client, "") == 1
    assert "busy" in warnings()[0]


def test_with_delay_does_not_lift_the_limit_on_the_rate(journal):
    def poll(_, page):
        journal.write("poll")
        return PollResult.incomplete([page]).with_cursor(page + 1).with_delay(0)

    watch = Watch(poll, 0.3, after_iterations(3), cursor=0, max_outputs_per_round=1)
    assert len(elements(lambda p: p | beam.Create(["feed"]) | watch)) == 3
    first, _, last = journal.times("poll")
    assert last - first >= 0.6


@on_every_runner
def test_retry_after_and_with_delay_set_the_next_poll(run, journal):
    def poll(_, page):
        journal.write("poll", page)
        if journal.values("poll") == [0, 1]:
            raise RetryAfter(1.5)
        if page == 3:
            return PollResult.complete([page])
        return PollResult.incomplete([page]).with_delay(1.5 * (page == 2)).with_cursor(page + 1)

    run(lambda p: p | beam.Create(["feed"]) | Watch(poll, 3600, cursor=0) | journal.sink())
    assert journal.values("poll") == [0, 1, 1, 2, 3]
    assert sorted(page for _, page in journal.values("out")) == [0, 1, 2, 3]
    times = journal.times("poll")
    assert min(times[2] - times[1], times[4] - times[3]) >= 1.5


def test_a_reader_may_ask_for_a_wait_and_name_errors_of_its_own(journal):
    class Asking(BeamsSource):
        def create_reader(self, options, mark):
            journal.write("try")
            if errors := [RetryAfter(1.5), KeyError()][len(journal.values("try")) - 1 :]:
                raise errors[0]
            return super().create_reader(options, mark)

    source = Asking([[Record("a", 0)]], journal)
    assert elements(lambda p: p | wellhead.ReadFromUnboundedSource(source, retry_on=KeyError)) == [
        "a"
    ]
    first, second, *_ = journal.times("try")
    assert second - first >= 1.5


@on_every_runner
def test_a_slow_poll_holds_no_other_input_back(run, journal):
    def poll(name, count):
        journal.write(name, count)
        if name == "slow":
            wait_for(lambda: ["quick", 4] in journal.values("out"), "the other input's outputs")
        return PollResult.incomplete([count]).with_cursor(count + 1)

    watch = Watch(poll, 0.05, after_iterations(5), cursor=0, max_concurrent_polls=2)
    run(lambda p: p | beam.Create(["slow", "quick"], reshuffle=False) | watch | journal.sink())
    assert journal.values("slow") == journal.values("quick") == list(range(5))
    assert sorted(journal.values("out")) == [
        [name, n] for name in ("quick", "slow") for n in range(5)
    ]


def test_no_more_polls_overlap_than_are_allowed_and_their_errors_count(journal, state):
    def poll(name):
        journal.write("step", 1)
        wait_for(lambda: len(journal.values("step")) >= 3, "three polls at once")
        journal.write("step", -1)
        if name == 7 and not journal.has("failed"):
            journal.write("failed")
            raise requests.ConnectionError
        return PollResult.incomplete([name])

    def outputs():
        watch = Watch(poll, 0.01, after_iterations(1), max_concurrent_polls=3, state=state)
        return sorted(
            name
            for name, _ in elements(lambda p: p | beam.Create(range(20), reshuffle=False) | watch)
        )

    assert (outputs(), outputs()) == (list(range(20)), [])
    steps = journal.values("step")
    assert max(sum(steps[:n]) for n in range(len(steps))) == 3
    with pytest.raises(ZeroDivisionError):
        elements(lambda p: p | beam.Create([0]) | Watch(lambda n: 1 / n, 1, max_concurrent_polls=2))


def test_what_cannot_overlap_is_refused():
    side = beam.pvalue.AsIter(pipeline() | beam.Create([1]))
    with pytest.raises(ValueError, match="'side' can be read only within its bundle"):
        Watch(lambda _, side: None, 1, side_inputs={"side": side}, max_concurrent_polls=2)
    for wrong in (0, 10**6):
        with pytest.raises(ValueError, match="max_concurrent_polls must be"):
            Watch(PollResult.complete, 1, max_concurrent_polls=wrong)


@pytest.mark.slow
def test_a_listing_of_gs_is_retried(monkeypatch, journal):
    item = {"name": "a.txt", "size": "3", "updated": "2024-05-01T10:00:00.000Z"}
    # The client also asks about the bucket, and takes no notice if that fails.
    listing = {"body": json.dumps({"items": [item]}).encode(), "within": "/o?"}
    with web.failing("hang up", 503, **listing) as server:
        client = storage.Client(
            "project", AnonymousCredentials(), client_options={"api_endpoint": server.url}
        )
        gcsio = pytest.importorskip("apache_beam.io.gcp.gcsio")
        monkeypatch.setattr(gcsio, "create_storage_client", lambda *_, **__: client)
        # Google's client would otherwise retry by itself, for two minutes.
        monkeypatch.setattr(gcsio.gcsio_retry, "get_retry", lambda _: None)
        p = pipeline()
        match = wellhead.MatchContinuously(
            "gs://bucket/*.txt", 0.01, termination=after_iterations(1)
        )
        p | match | beam.Map(lambda file: file.path) | journal.sink()
        assert metrics(p.run())["retries"] == 2
    assert journal.values("out") == ["gs://bucket/a.txt"]
