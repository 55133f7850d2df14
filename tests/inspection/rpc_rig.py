"""The real gRPC server on a loopback port, over a World that the test fills."""

import socket
import time
from contextlib import asynccontextmanager

from extender._proto.status_pb2 import GetStatusResponse
from extender.inspection.rpc.explaining import Explainer
from extender.inspection.rpc.server import GrpcServer
from extender.inspection.rpc.service import Service
from extender.inspection.rpc.watching import Readers
from extender.runtime import Clock
from extender.state.actions import ActionLog
from extender.state.decisions import DecisionLog
from tests.support.world import World


def world_of_now(policy=""):
    """The servers read the real clock."""
    world = World(policy)
    world.now = time.time()
    return world


class Rig:
    def __init__(self, world, kube=None):
        self.world = world
        self.decisions = DecisionLog()
        self.actions = ActionLog()
        self.readers = Readers(self.decisions)
        self.not_ready = None
        explainer = Explainer(world.placer, self.decisions, self.actions, kube, Clock())
        self.server = GrpcServer(
            Service(
                world.placer,
                Clock(),
                explainer,
                self.readers,
                self._status,
                None,
                None,
                None,
                None,
                lambda: self.not_ready,
            )
        )

    async def _status(self, request):
        return GetStatusResponse()

    @asynccontextmanager
    async def serving(self, credentials=None):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        async with self.server.listening("127.0.0.1", port, credentials):
            self.address = f"127.0.0.1:{port}"
            yield self
