"""Runs an aiohttp application, or the verbs, on an address."""

import asyncio
import os
import resource
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from typing import Any, Protocol, cast, runtime_checkable

from aiohttp import web

from extender.runtime.addresses import Address, StartupError
from extender.runtime.shortcut import Answer, Shortcut

# Go keeps an idle connection for 90 s, and fails a POST on one that we close first.
_KEEP_ALIVE_SECONDS = 300
# Longer than a bind can take, so that SIGTERM finishes those in flight.
_SHUTDOWN_SECONDS = 15
# The scheduler opens one for each bind in flight, and a slow API server can leave hundreds.
MAX_CONNECTIONS = 4096
_LINGER_SECONDS = 1.0
_SETTINGS: dict[str, Any] = {
    "access_log": None,
    "auto_decompress": False,
    "keepalive_timeout": _KEEP_ALIVE_SECONDS,
}


@runtime_checkable
class VerbRoutes(Protocol):
    answers: dict[str, Answer]

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse: ...


class _TurnedAway(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        writer = cast(asyncio.Transport, transport)
        body = b'{"Error":"slo-extender: more than %d connections are open"}' % MAX_CONNECTIONS
        head = b"HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Length: %d" % len(body)
        writer.write(head + b"\r\n\r\n" + body)
        # Closing with a request unread would reset the connection, and the reply might be lost.
        asyncio.get_running_loop().call_later(_LINGER_SECONDS, writer.abort)


@asynccontextmanager
async def listening(
    app: web.Application | VerbRoutes, address: Address, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    runner: web.BaseRunner
    if isinstance(app, VerbRoutes):
        runner = web.ServerRunner(web.Server(app.handle, **_SETTINGS), shutdown_timeout=_SHUTDOWN_SECONDS)
    else:
        runner = web.AppRunner(app, shutdown_timeout=_SHUTDOWN_SECONDS, **_SETTINGS)
    await runner.setup()
    handlers = runner.server
    assert handlers is not None
    shortcut = Shortcut(app.answers, handlers, _KEEP_ALIVE_SECONDS) if isinstance(app, VerbRoutes) else None

    def accept() -> asyncio.Protocol:
        if len(handlers.connections) + len(shortcut.connections if shortcut else ()) >= MAX_CONNECTIONS:
            return _TurnedAway()
        return shortcut.accept() if shortcut else handlers()

    try:
        with closing(await _open(accept, address, tls)):
            yield
    finally:
        await asyncio.gather(runner.cleanup(), *([shortcut.close(_SHUTDOWN_SECONDS)] if shortcut else []))


async def _open(
    accept: Callable[[], asyncio.Protocol], address: Address, tls: ssl.SSLContext | None
) -> asyncio.Server:
    try:
        return await asyncio.get_running_loop().create_server(accept, *address, ssl=tls, backlog=1024)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise StartupError(f"cannot listen on {address}: {cause}") from None


def allow_enough_files() -> None:
    """The usual soft limit of 1,024 would be met first, and would starve the API client too."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 8 * MAX_CONNECTIONS if hard == resource.RLIM_INFINITY else min(8 * MAX_CONNECTIONS, hard)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
