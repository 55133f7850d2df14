"""POSTs to the API server on kept connections, without the cost of an aiohttp session for each Binding.

It serves only what a pod meets in its cluster: a server at an IP address, with no proxy before it.
"""

import asyncio
import ssl
from collections.abc import Mapping
from ipaddress import ip_address
from typing import NamedTuple, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser
from yarl import URL

from extender.kube.credentials import Credentials
from extender.runtime.network import BrokenReply


class Response(NamedTuple):
    status: int
    retry_after: str
    body: bytes


class _Endpoint(NamedTuple):
    host: str
    port: int
    tls: ssl.SSLContext | None
    tls_server_name: str | None


class Route(NamedTuple):
    endpoint: _Endpoint
    prefix: str  # of every path
    headers: str


def route_for(credentials: Credentials, headers: Mapping[str, str]) -> Route | None:
    """None where a name must be resolved or a proxy used, which is left to aiohttp."""
    url = URL(credentials.server)
    try:
        host = str(ip_address(url.host or ""))
    except ValueError:
        return None
    if credentials.proxy or not url.port:
        return None
    tls = (credentials.tls, credentials.tls_server_name or host) if url.scheme == "https" else (None, None)
    fields = [("Host", url.raw_authority), *headers.items(), *credentials.headers]
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields)
    return Route(_Endpoint(host, url.port, *tls), url.raw_path.rstrip("/"), lines)


class Poster:
    def __init__(self, max_connections: int, idle_seconds: float) -> None:
        self._loop = asyncio.get_running_loop()
        self._places = asyncio.Semaphore(max_connections)
        self._idle_seconds = idle_seconds
        self._idle: list[_PostConnection] = []  # the longest idle first
        self._timer = self._loop.call_later(idle_seconds, self._sweep)

    def close(self) -> None:
        self._timer.cancel()
        while self._idle:
            self._idle.pop().transport.abort()

    async def post(self, route: Route, target: str, content_type: str, body: bytes) -> Response:
        """`target` is a quoted path, with its query. Raises OSError; the request may have been applied."""
        head = (
            f"POST {route.prefix}{target} HTTP/1.1\r\n{route.headers}"
            f"Content-Type: {content_type}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        async with self._places:
            connection = self._reuse(route.endpoint) or await self._connect(route.endpoint)
            try:
                response = await connection.send(head.encode() + body, self._loop.create_future())
            except BaseException:  # a late reply must not be taken for the next request's
                connection.transport.abort()
                raise
            connection.idle_since = self._loop.time()
            self._idle.append(connection)
        return response

    def _reuse(self, endpoint: _Endpoint) -> "_PostConnection | None":
        while self._idle:
            connection = self._idle.pop()
            if connection.endpoint == endpoint and self._is_fit(connection):
                return connection
            connection.transport.abort()
        return None

    def _is_fit(self, connection: "_PostConnection") -> bool:
        is_recent = self._loop.time() - connection.idle_since < self._idle_seconds
        return is_recent and connection.is_open and not connection.transport.is_closing()

    async def _connect(self, endpoint: _Endpoint) -> "_PostConnection":
        host, port, tls, name = endpoint
        _, connection = await self._loop.create_connection(
            lambda: _PostConnection(endpoint), host, port, ssl=tls, server_hostname=name
        )
        return connection

    def _sweep(self) -> None:
        self._timer = self._loop.call_later(self._idle_seconds, self._sweep)
        while self._idle and not self._is_fit(self._idle[0]):
            self._idle.pop(0).transport.abort()


class _PostConnection(asyncio.Protocol):
    """The parser calls the `on_` methods."""

    def __init__(self, endpoint: _Endpoint) -> None:
        self.endpoint = endpoint
        self.is_open = True
        self.idle_since = 0.0
        self._parser: HttpResponseParser | None = HttpResponseParser(self)
        self._waiter: asyncio.Future[Response] | None = None
        self._headers: dict[bytes, bytes] = {}
        self._body = b""
        self._ends_with_connection = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._ends_with_connection and exc is None:
            self.on_message_complete()
        self._parser = None  # it refers back to us
        self._fail(exc if isinstance(exc, OSError) else BrokenReply(BrokenReply.CUT_SHORT))

    def send(self, request: bytes, waiter: asyncio.Future[Response]) -> asyncio.Future[Response]:
        self._waiter = waiter
        if self.is_open and not self.transport.is_closing():
            self.transport.write(request)
        else:
            self._fail(BrokenReply(BrokenReply.CUT_SHORT))
        return waiter

    def data_received(self, data: bytes) -> None:
        try:
            if self._parser:
                self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self._fail(BrokenReply("the reply is not HTTP"))

    def on_message_begin(self) -> None:
        self._headers, self._body = {}, b""
        if self._waiter is None:
            self._fail(BrokenReply("a reply came unasked"))

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self._ends_with_connection = self._headers.keys().isdisjoint(
            (b"content-length", b"transfer-encoding")
        )

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        self._ends_with_connection = False
        if self._parser and (status := self._parser.get_status_code()) >= 200:
            waiter, self._waiter = self._waiter, None
            self.is_open &= self._parser.should_keep_alive()
            if waiter and not waiter.done():
                retry_after = self._headers.get(b"retry-after", b"").decode("latin-1")
                waiter.set_result(Response(status, retry_after, self._body))

    def _fail(self, error: OSError) -> None:
        waiter, self._waiter, self.is_open = self._waiter, None, False
        if waiter and not waiter.done():
            waiter.set_exception(error)
        self.transport.abort()
