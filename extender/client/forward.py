"""Forwards a loopback port to a pod's, through the API server's WebSocket port-forward.

Each message starts with its channel: 0 for data, 1 for errors. The kubelet's first on each holds the port.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import aiohttp

from extender.client.access import ClusterAccess
from extender.client.target import ClientError
from extender.kube.paths import object_path
from extender.runtime.network import NETWORK_ERRORS, describe_network_error
from extender.wording import one_line

_PROTOCOL = "v4.channel.k8s.io"
_DATA, _ERRORS = b"\x00", b"\x01"
_PORT_BYTES = 2


class Tunnel:
    """Carries one connection, which is all that a gRPC channel needs."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self.address = ""
        self.fault = ""  # what the kubelet reported
        self.carrying: asyncio.Task[None] | None = None
        self._socket = socket

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self.carrying:
            writer.close()
        else:
            self.carrying = asyncio.create_task(self._carry(reader, writer))

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        sending = asyncio.create_task(self._send(reader))
        try:
            with suppress(*NETWORK_ERRORS):
                await self._receive(writer)
        finally:
            sending.cancel()
            writer.close()

    async def _send(self, reader: asyncio.StreamReader) -> None:
        with suppress(*NETWORK_ERRORS):
            while data := await reader.read(2**15):
                await self._socket.send_bytes(_DATA + data)

    async def _receive(self, writer: asyncio.StreamWriter) -> None:
        greeted = set()
        async for message in self._socket:
            if message.type is not aiohttp.WSMsgType.BINARY:
                continue
            channel, data = message.data[:1], message.data[1:]
            if data and channel not in greeted:
                greeted.add(channel)
                data = data[_PORT_BYTES:]
            if channel == _DATA:
                writer.write(data)
                await writer.drain()
            elif channel == _ERRORS and data:
                self.fault = one_line(data.decode(errors="replace"))
                return


def _describe_refusal(status: int, namespace: str) -> str:
    if status == 403:
        return f"you need the verbs get and create on pods/portforward in the namespace {namespace}"
    return f"the API server answered {status}" + (
        "; it may not reach that node's kubelet" if status >= 500 else ""
    )


@asynccontextmanager
async def forwarding(access: ClusterAccess, namespace: str, pod: str, port: int) -> AsyncIterator[Tunnel]:
    credentials = access.kube.credentials
    failed = f"cannot port-forward to the pod {namespace}/{pod}"
    async with aiohttp.ClientSession(connector=credentials.connector()) as session:
        try:
            async with asyncio.timeout(access.target.timeout):
                socket = await session.ws_connect(
                    f"{credentials.server}{object_path('pods', namespace, pod)}/portforward?ports={port}",
                    protocols=[_PROTOCOL],
                    headers=credentials.headers,
                    **credentials.request_options,
                    timeout=aiohttp.ClientWSTimeout(ws_close=1.0),
                )
        except aiohttp.WSServerHandshakeError as error:
            raise ClientError(f"{failed}: {_describe_refusal(error.status, namespace)}") from None
        except NETWORK_ERRORS as error:
            raise ClientError(f"{failed}: {describe_network_error(error)}") from None
        tunnel = Tunnel(socket)
        listener = await asyncio.start_server(tunnel.accept, "127.0.0.1", 0)
        tunnel.address = f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        try:
            yield tunnel
        finally:
            listener.close()
            if tunnel.carrying:
                tunnel.carrying.cancel()
                await asyncio.wait([tunnel.carrying])
            await socket.close()
