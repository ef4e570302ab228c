"""Outgoing requests, against peers that stall, break off or say too much."""

import asyncio
import logging
from contextlib import asynccontextmanager

import pytest

from nwdaf_sbi.http.client import PeerError, SbiClient
from nwdaf_sbi.http.transport import build_http_client

HEAD = b"HTTP/1.1 200 OK\r\nconnection: close\r\n"


@asynccontextmanager
async def peer(answer, *, then_stalls=False):
    """Yield a URL that answers with these bytes, and the list of the requests that it got."""
    requests = []

    async def serve(reader, writer):
        requests.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(answer)
        if then_stalls:
            await reader.read()
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/secret-path", requests


@pytest.fixture
def download():
    http_client = build_http_client(http1=True)
    client = SbiClient("NWDAF-test", lambda _: http_client, None)
    return lambda url, timeout_s=30: client.download(
        url, max_bytes=100, timeout_s=timeout_s, http1=True
    )


async def test_a_body_that_breaks_off_is_a_retryable_peer_error(download):
    async with peer(HEAD + b"content-length: 50\r\n\r\nhalf") as (url, _):
        with pytest.raises(PeerError, match=r"cannot reach .*: end of file") as caught:
            await download(url)
    assert caught.value.retryable


@pytest.mark.parametrize("answer", [b"", HEAD + b"content-length: 50\r\n\r\nhalf"])
async def test_the_timeout_covers_the_headers_and_the_body(download, answer):
    async with peer(answer, then_stalls=True) as (url, _):
        with pytest.raises(PeerError, match="timed out"):
            await download(url, timeout_s=0.2)


@pytest.mark.parametrize("announced", [b"content-length: 101\r\n", b""])
async def test_a_body_past_the_limit_is_refused(download, announced):
    async with peer(HEAD + announced + b"\r\n" + bytes(101)) as (url, _):
        with pytest.raises(PeerError, match="more than the limit of 100 bytes"):
            await download(url)


async def test_no_url_reaches_the_httpx_log_and_no_cookie_is_kept(caplog):
    caplog.set_level(logging.INFO)
    http_client = build_http_client(http1=True)
    client = SbiClient("NWDAF-test", lambda _: http_client, None)
    async with peer(HEAD + b"set-cookie: a=b\r\n\r\n") as (url, _):
        await client.call("GET", url, http1=True)
        assert "secret-path" not in caplog.text
        assert not http_client.cookies
        await http_client.get(url)
    assert "secret-path" in caplog.text, "the program's own requests are still logged"


@pytest.mark.parametrize(
    "url", ["http://127.0.0.1:port/", "http://127.0.0.1:1/\n", "ftp://127.0.0.1:1"]
)
async def test_a_url_that_cannot_be_called_is_a_peer_error(download, url):
    with pytest.raises(PeerError, match="cannot reach"):
        await download(url)


async def test_repeated_headers_are_not_joined_and_the_token_outranks_a_password():
    http_client = build_http_client(http1=True)
    client = SbiClient("NWDAF-test", lambda _: http_client, None)
    repeated = 2 * b"location: /a\r\ncontent-length: 2\r\n"
    async with peer(HEAD + repeated + b"\r\n{}") as (url, requests):
        url = url.replace("//", "//user:password@")
        reply = await client.call("GET", url, headers={"authorization": "Bearer T"}, http1=True)
    assert (reply.headers["location"], reply.content) == ("/a", b"{}")
    assert b"Authorization: Bearer T" in requests[0]
