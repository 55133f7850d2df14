"""POSTs to a server that answers in ways that the real one cannot be made to."""

import asyncio
import ssl
from contextlib import asynccontextmanager, suppress

import pytest

from extender.kube.client import connect
from extender.kube.credentials import Credentials
from extender.kube.errors import ApiError, ApiUnreachable
from extender.kube.poster import route_for
from tests.support.servers import eventually, kubeconfig_at

pytestmark = pytest.mark.both_loops

CREATED = b'HTTP/1.1 201 Created\r\nContent-Length: 8\r\n\r\n{"ok":1}'
CLOSE = None


class Script:
    """Each reply is a list of pieces to write, or of events to wait for."""

    def __init__(self, replies):
        self.replies, self.requests = list(replies), []
        self.opened = self.closed = 0

    async def serve(self, reader, writer):
        self.opened += 1
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while not writer.is_closing():
                self.requests.append(await reader.readuntil(b"\r\n\r\n{}"))
                for piece in self.replies.pop(0):
                    if piece is CLOSE:
                        writer.close()
                    elif isinstance(piece, asyncio.Event):
                        await piece.wait()
                    else:
                        writer.write(piece)
                        await asyncio.sleep(0)
        writer.close()
        self.closed += 1


@pytest.fixture
def scripted(tmp_path):
    @asynccontextmanager
    async def scripted(*replies, prefix=""):
        script = Script(replies)
        async with await asyncio.start_server(script.serve, "127.0.0.1", 0) as server:
            cluster = {"server": f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}{prefix}"}
            async with connect(kubeconfig_at(tmp_path / "config", cluster, {"token": "t"})) as kube:
                script.post = lambda **options: kube.request("POST", "/things", body={}, **options)
                yield script

    return scripted


@pytest.mark.parametrize(
    ("reply", "connections"),
    [
        ([CREATED], 1),
        ([bytes([byte]) for byte in CREATED], 1),
        ([b"HTTP/1.1 100 Continue\r\n\r\n", CREATED], 1),
        ([b'HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n3\r\n{"o\r\n5\r\nk":1}\r\n0\r\n\r\n'], 1),
        ([CREATED.replace(b"Content-", b"Connection: close\r\nContent-")], 2),
        ([b'HTTP/1.0 201 Created\r\n\r\n{"ok":1}', CLOSE], 2),
        ([CREATED + CREATED.replace(b":1}", b":2}")], 2),
    ],
)
async def test_every_framing_is_read_and_only_a_sound_connection_is_used_again(scripted, reply, connections):
    async with scripted(reply, reply) as script:
        assert [await script.post(), await script.post()] == [{"ok": 1}] * 2
        assert script.opened == connections


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ([CLOSE], "closed before the reply was complete"),
        ([CREATED[:-1], CLOSE], "closed before the reply was complete"),
        ([b"HTTP/1.1 100 Continue\r\n\r\n", CLOSE], "closed before the reply was complete"),
        ([b"SSH-2.0-OpenSSH\r\n"], "not HTTP"),
        ([b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\n<html>"], "not JSON"),
    ],
)
async def test_a_broken_reply_leaves_the_write_in_doubt_and_harms_no_other(scripted, reply, cause):
    async with scripted(reply, [CREATED]) as script:
        with pytest.raises(ApiUnreachable, match=cause):
            await script.post()
        assert await script.post() == {"ok": 1}


async def test_a_late_reply_is_not_taken_for_the_next_requests(scripted):
    late = asyncio.Event()
    async with scripted([late, CREATED.replace(b":1}", b":2}")], [CREATED]) as script:
        abandoned = asyncio.create_task(script.post())
        await eventually(lambda: script.requests)
        abandoned.cancel()
        await asyncio.wait([abandoned])
        late.set()
        await eventually(lambda: script.closed)
        assert await script.post() == {"ok": 1}


async def test_a_refusal_brings_its_message_and_the_time_to_wait(scripted):
    reply = b'HTTP/1.1 429 Too Many\r\nRetry-After: 3\r\nContent-Length: 18\r\n\r\n{"message":"busy"}'
    async with scripted([reply]) as script:
        with pytest.raises(ApiError) as refusal:
            await script.post()
    assert (refusal.value.status, refusal.value.message, refusal.value.retry_after) == (429, "busy", 3)


async def test_the_request_has_the_servers_path_the_query_and_the_token(scripted):
    async with scripted([CREATED], prefix="/k8s/clusters/a/") as script:
        await script.post(params={"note": "a b\r\n"})
    line, *headers = script.requests[0].split(b"\r\n")
    assert line == b"POST /k8s/clusters/a/things?note=a+b%0D%0A HTTP/1.1"
    assert b"Authorization: Bearer t" in headers


async def test_writes_share_a_limited_number_of_connections(scripted, monkeypatch):
    monkeypatch.setattr("extender.kube.client._POOL_SIZE", 2)
    async with scripted(*[[CREATED]] * 8) as script:
        assert await asyncio.gather(*(script.post() for _ in range(8))) == [{"ok": 1}] * 8
        assert script.opened == 2


async def test_a_kept_connection_is_not_used_once_the_kubeconfig_names_another_server(scripted):
    """Both scripts write the same file, which a 401 has read again."""
    moved = b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n"
    async with scripted([moved], [moved]) as old, scripted([CREATED]) as new:
        assert await old.post() == {"ok": 1}
    assert (len(old.requests), len(new.requests)) == (1, 1)


async def test_an_idle_connection_is_closed(scripted, monkeypatch):
    monkeypatch.setattr("extender.kube.client._IDLE_SECONDS", 0.05)
    async with scripted([CREATED]) as script:
        await script.post()
        await eventually(lambda: script.closed)


@pytest.mark.parametrize(
    ("server", "proxy", "host"),
    [
        ("https://10.96.0.1", None, "10.96.0.1"),
        ("https://[fd00::1]:6443", None, "[fd00::1]:6443"),
        ("https://api.invalid", None, None),
        ("https://10.96.0.1", "http://proxy.invalid", None),
    ],
)
def test_only_a_server_at_an_address_is_reached_without_aiohttp(server, proxy, host):
    route = route_for(Credentials(server, [], ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), 60, proxy=proxy), {})
    assert (route and route.headers) == (host and f"Host: {host}\r\n")
