"""The gRPC server: the service, health checking and reflection on one port."""

import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from extender._proto import extender_pb2
from extender._proto.extender_pb2_grpc import add_ExtenderServicer_to_server
from extender.inspection.rpc.service import Service
from extender.runtime import Controller

SERVICE_NAME = extender_pb2.DESCRIPTOR.services_by_name["Extender"].full_name
_GRACE_SECONDS = 1.0
_MAX_CALLS = 128
_OPTIONS = (
    # Or two extenders would share one port, and each get some of the calls.
    ("grpc.so_reuseport", 0),
    # The largest object that etcd stores, and 5,000 names of the greatest length, twice over.
    ("grpc.max_receive_message_length", 8 * 2**20),
    # Frees the watch of a reader that vanished, and lets readers ping for the same reason.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
)


class CannotListen(Exception):
    """The message is the cause alone."""


class GrpcServer(Controller):
    name = "grpc"

    def __init__(self, service: Service) -> None:
        self._is_ready = False
        self._service = service
        self._health = health.aio.HealthServicer()

    async def reconcile(self) -> None:
        self._is_ready = True
        await self.set_serving(True)

    async def set_serving(self, serving: bool) -> None:
        states = health_pb2.HealthCheckResponse
        for name in (health.OVERALL_HEALTH, SERVICE_NAME):
            await self._health.set(name, states.SERVING if serving else states.NOT_SERVING)

    @asynccontextmanager
    async def listening(
        self, host: str, port: int, credentials: grpc.ServerCredentials | None
    ) -> AsyncIterator[None]:
        _try_port(host, port)
        server = grpc.aio.server(options=_OPTIONS, maximum_concurrent_rpcs=_MAX_CALLS)
        add_ExtenderServicer_to_server(self._service, server)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        reflection.enable_server_reflection(
            (SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME), server
        )
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        try:
            if credentials:
                server.add_secure_port(address, credentials)
            else:
                server.add_insecure_port(address)
        except RuntimeError:
            raise CannotListen("gRPC could not open the port") from None
        await self.set_serving(self._is_ready)
        await server.start()
        try:
            yield
        finally:
            await self._health.enter_graceful_shutdown()
            await server.stop(_GRACE_SECONDS)


def _try_port(host: str, port: int) -> None:
    """gRPC does not say why it cannot listen."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        socket.create_server(address, family=family).close()
    except socket.gaierror as error:
        raise CannotListen(error.strerror) from None
    except OSError as error:
        raise CannotListen(os.strerror(error.errno or 0)) from None
