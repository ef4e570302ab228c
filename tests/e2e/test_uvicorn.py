"""NFs on uvicorn, which has no HTTP/2."""

import asyncio
import ssl
import subprocess

import httpx
import pytest

from benchmarks.harness.runs import COMMAND
from nwdaf_sbi.http.ports import reserve_port
from nwdaf_sbi.http.servers import run_uvicorn
from nwdaf_sbi.security.certificates import Identity, issue
from tests.support.core import Core

UVICORN = {"http_server": "uvicorn"}
NRF_ID = "6f1e3c0a-52b7-4d19-9a44-0c8d2b7e5f31"


async def federate(folder, clients, others):
    folder.mkdir()
    async with Core(folder) as core:
        await core.start("nrf", **others)
        for name in ("north", "south"):
            await core.start("client", name, **clients)
        await core.start("server", **others)
        result = await core.result(max_rounds=3, data={}, **others)
    assert result.outcome == "max_rounds"
    return result.model_sha256, {message["http"] for message in core.trace}


async def test_a_federation_gives_the_same_model_on_either_server_or_both(tmp_path):
    model, versions = await federate(tmp_path / "granian", {}, {})
    assert versions == {"2"}
    assert await federate(tmp_path / "uvicorn", UVICORN, UVICORN) == (model, {"1.1"})
    assert await federate(tmp_path / "mixed", UVICORN, {"http1": True}) == (model, {"1.1"})


async def test_mutual_tls_refuses_a_caller_without_a_certificate(tmp_path):
    security = issue(tmp_path / "pki", [Identity("nrf", NRF_ID, "NRF", ["127.0.0.1"])])["nrf"]
    anonymous, certified = (ssl.create_default_context(cafile=security.ca) for _ in range(2))
    certified.load_cert_chain(security.certificate, security.private_key)
    async with Core(tmp_path) as core:
        await core.start("nrf", security=security, **UVICORN)
        url = f"https://127.0.0.1:{core.nrf_port}/healthz"
        async with httpx.AsyncClient(verify=certified, trust_env=False) as client:
            assert (await client.get(url)).status_code == 200
        async with httpx.AsyncClient(verify=anonymous, trust_env=False) as client:
            with pytest.raises(httpx.TransportError):
                await client.get(url)


async def test_a_caller_on_http2_is_told_the_remedy(tmp_path, caplog):
    async with Core(tmp_path) as core:
        await core.start("nrf", **UVICORN)
        client, told = await core.start("client", wait=False), asyncio.Event()
        client.nf.on_event.append(lambda _, fields: "http1=true" in str(fields) and told.set())
        await told.wait()
    assert any(
        each.levelname == "WARNING" and "http1=true" in each.message for each in caplog.records
    )


async def test_a_request_that_is_open_at_shutdown_gets_a_problem():
    entered = asyncio.Event()

    async def never_answers(scope, receive, send):
        entered.set()
        await asyncio.Event().wait()

    async with httpx.AsyncClient(trust_env=False, timeout=60) as client:
        with reserve_port("127.0.0.1") as holder:
            port = holder.getsockname()[1]
            async with run_uvicorn(never_answers, "127.0.0.1", port, None):
                request = asyncio.create_task(client.get(f"http://127.0.0.1:{port}/"))
                await entered.wait()
        assert (await request).json()["status"] == 503


def test_it_keeps_to_loopback_unless_it_is_secured(tmp_path):
    options = ["--server", "uvicorn", "--host", "0.0.0.0", "--state-dir", tmp_path]
    done = subprocess.run(
        [COMMAND, "serve", "nrf", *options],
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert done.returncode == 1
    assert "needs TLS and tokens, or --insecure" in done.stderr
