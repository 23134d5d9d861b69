"""Lookups and queue readings, against a DNS server and model servers of the test's own."""

import asyncio
import ssl
import subprocess

import aiohttp
import pytest

from harness.builders import document, policy_of
from harness.pools import name_server, replicas
from selector.model.addresses import DnsRecord
from streams.providers import replicas as lookups
from streams.providers.http import CallFailed, HttpCall, ProviderClient
from streams.providers.queue_metrics import NoReading, calls_in, read_calls
from streams.providers.replicas import Destination, Replicas

LLAMA = (
    "# TYPE llamacpp:requests_processing gauge\nllamacpp:requests_processing 4\nllamacpp:requests_deferred 3"
)
VLLM = """vllm:num_requests_running{engine="0",model_name="a } b"} 2.0
vllm:num_requests_running{engine="1",model_name="a } b"} 1.0
vllm:num_requests_waiting{engine="0"} 4.0 1700000000000
vllm:num_requests_waiting_by_reason{reason="capacity"} 4.0
another line, which is broken {
"""
SGLANG = """sglang:num_running_reqs{priority=""} 5.0
sglang:num_running_reqs{priority="1"} 5.0
sglang:num_queue_reqs{priority=""} 2.0
"""


@pytest.mark.parametrize("page", [LLAMA, VLLM, SGLANG, "\ufeff" + VLLM.replace("\n", "\r\n")])
def test_running_and_waiting_calls_are_summed(page):
    assert calls_in(page.encode()) == 7


@pytest.mark.parametrize(
    ("page", "words"),
    [
        ("<html>", "lacks the queue gauges"),
        ("llamacpp:requests_processing 4\n", "lacks the queue gauges"),
        (LLAMA.replace("4", "NaN"), "not a count"),
        (LLAMA.replace("4", "-1"), "not a count"),
        (LLAMA.replace("4", "four"), "text format"),
        (VLLM * 200, "too many series"),
    ],
    ids=range(6),
)
def test_a_page_without_both_counts_is_no_reading(page, words):
    with pytest.raises(NoReading, match=words):
        calls_in(page.encode())


@pytest.mark.parametrize(
    ("page", "timeout_s", "words"),
    [("hang", 0.05, "did not answer"), ("endless", 10, "larger than 4 MiB"), (302, 10, "status 302")],
)
def test_a_reading_is_bounded_and_follows_no_redirect(page, timeout_s, words):
    async def read(url):
        async with ProviderClient() as client:
            await read_calls(client.session, Destination(url, {}), timeout_s)

    with replicas("127.0.0.1") as (port, servers), pytest.raises(NoReading, match=words):
        servers["127.0.0.1"].metrics = page
        asyncio.run(read(f"http://127.0.0.1:{port}/metrics"))


def test_a_lookup_that_fails_or_is_empty_keeps_the_last_addresses(monkeypatch):
    many = [f"127.0.1.{n}" for n in range(1, 101)]  # too many for UDP

    async def main(names):
        found, nameservers = Replicas(), (("127.0.0.1", names.port),)

        async def after(addresses, family="auto"):
            names.records["pool.test"] = addresses
            answer = await found.look_up(DnsRecord("pool.test", family, nameservers))
            return list(answer.addresses), answer.problem

        assert await after("NXDOMAIN") == ([], "NXDOMAIN")
        assert await after(many) == (many, None)
        assert await after(["::1", "127.0.0.2"]) == (["127.0.0.2"], None)
        assert await after(["::1", "127.0.0.2"], "ipv6") == (["::1"], None)
        assert await after(["::1"]) == (["::1"], None)
        assert await after([]) == await after(["0.0.0.0"]) == (["::1"], "NoAnswer")
        assert await after("SERVFAIL") == (["::1"], "NoNameservers")
        monkeypatch.setattr(lookups, "_LOOKUP_S", 0.05)
        assert await after("silent") == (["::1"], "LifetimeTimeout")

    with name_server() as names:
        asyncio.run(main(names))


def backend(names, url):
    keys = {"name": "p", "base_url": url, "dns": {"nameservers": [names.address]}}
    return policy_of(document({"M": {"backend_refs": [keys]}})).models["M"].deployments[0]


def test_an_ipv6_replica_is_bracketed():
    with name_server() as names:
        names.records["pool.test"] = ["::1"]
        url = "https://pool.test/v1/a%2Fb?api-version=1"
        found = asyncio.run(Replicas().destination(backend(names, url), "p@::1", url, {}))
    assert found == ("https://[::1]/v1/a%2Fb?api-version=1", {"host": "pool.test"}, "pool.test")


def test_a_replica_is_called_under_the_name_of_its_record_and_only_if_it_is_in_it(tmp_path, program):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    making = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=pool.test"
    names_it = ["-addext", "subjectAltName=DNS:pool.test", "-keyout", key, "-out", certificate]
    subprocess.run([program("openssl"), *making.split(), *names_it], check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)

    async def call(host, deployment):
        async with ProviderClient() as client:
            await client.session.close()
            trusting = ssl.create_default_context(cafile=certificate)
            client.session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=trusting))
            http, url = HttpCall(), f"https://{host}:{port}/v1/chat/completions"
            try:
                await http.send_to(client, backend(names, url), deployment, url, {}, b'{"model": "m"}')
            except CallFailed as failure:
                return failure.problem
            finally:
                http.close()
            return http.http_status

    with name_server() as names, replicas("127.0.0.2", "127.0.0.3", tls=tls) as (port, servers):
        names.records = {"pool.test": ["127.0.0.2"], "other.test": ["127.0.0.2"]}
        assert asyncio.run(call("pool.test", "p@127.0.0.2")) == asyncio.run(call("pool.test", "p")) == 200
        assert asyncio.run(call("pool.test", "p@127.0.0.3")) == "unknown_replica"
        assert asyncio.run(call("other.test", "p@127.0.0.2")) == "unreachable"  # the certificate is not its
    assert [seen.headers["host"] for seen in servers["127.0.0.2"].calls] == [f"pool.test:{port}"] * 2
    assert not servers["127.0.0.3"].calls
