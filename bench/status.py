"""What building the status costs the loop that schedules, on a synthetic cluster held in memory."""

import argparse
import asyncio
import gc
import gzip
import statistics
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import cast

from aiohttp.test_utils import make_mocked_request
from aiohttp.web import Response

from bench import synthetic
from extender.kube.client import KubeClient
from extender.policy.document import Policy
from extender.runtime import Clock
from extender.runtime.addresses import Address
from extender.server import Extender, Options
from extender.state.node_info import read_node
from extender.state.pod_info import read_pod
from extender.state.samples import CPU, MEMORY, NodeSample

# Longer than the extender keeps an answer, so that each round builds a new one.
_REST_SECONDS = 10.5


class _EmptyApi:
    async def request(self, *_: object, **__: object) -> None:
        """Answers the status's probe."""


def idle_extender(nodes: int, pods: int, refused: int = 0, *, with_rules: bool = False) -> Extender:
    """It knows a cluster, but is not running and has no API server."""
    nowhere = Address("127.0.0.1", 0)
    options = Options(
        scheduler_name=synthetic.SCHEDULER, identity="synthetic", listen=nowhere, admin_listen=nowhere
    )
    extender, now = Extender(options, cast(KubeClient, _EmptyApi()), Clock()), time.time()
    cluster = extender.placer.cluster
    extender.policy.apply(Policy.model_validate({"utilization": {"staleAfter": "1h"}}))
    names = [synthetic.node_name(number) for number in range(nodes)]
    for number, name in enumerate(names):
        cluster.put_node(name, read_node(synthetic.node(number)), time.time())
        used = synthetic.node_load(number) * synthetic.NODE_MILLICORES
        cluster.nodes.record(NodeSample(name, CPU, used, now), now)
        cluster.nodes.record(NodeSample(name, MEMORY, 0.3 * synthetic.NODE_BYTES, now), now)
    for number in range(pods):
        pod = synthetic.pod(number, names[number % nodes])
        cluster.put_pod(read_pod(synthetic.with_rules(pod, number) if with_rules else pod), now)
    for number in range(pods, pods + refused):
        info = read_pod(synthetic.pod(number))._replace(request=(synthetic.NODE_MILLICORES, 2**30))
        cluster.put_pod(info, now)
        extender.placer.filter(info, names, now)
    extender.manager.ready.set()
    return extender


async def status_json(extender: Extender) -> bytes:
    request = make_mocked_request("GET", "/status.json")
    response = await (await extender.admin.router.resolve(request)).handler(request)
    return cast(bytes, cast(Response, response).body)


@asynccontextmanager
async def _turns() -> AsyncIterator[list[float]]:
    """The CPU seconds of each turn of the loop, which is what a verb would wait."""
    lengths: list[float] = []

    async def watch() -> None:
        while True:
            started = time.thread_time()
            await asyncio.sleep(0)
            lengths.append(time.thread_time() - started)

    watcher = asyncio.create_task(watch())
    yield lengths
    watcher.cancel()


async def _measure(nodes: int, pods: int, refused: int, rounds: int) -> None:
    extender = idle_extender(nodes, pods, refused)
    gc.freeze()  # as `serve` does
    print(f"{nodes:,} nodes, {pods:,} bound pods, {refused:,} refused pods. CPU time, in ms:")
    for number in range(rounds):
        await asyncio.sleep(_REST_SECONDS if number else 0)
        async with _turns() as turns:
            body = await status_json(extender)
        p99 = statistics.quantiles(turns, n=100, method="inclusive")[-1]
        size, compressed = len(body) // 1000, len(gzip.compress(body)) // 1000
        print(
            f"  whole {1000 * sum(turns):.0f}, turn of the loop P99 {1000 * p99:.2f}, longest "
            f"{1000 * max(turns):.2f}; {size} kB, {compressed} kB compressed"
        )


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench status", description=__doc__)
    for flag, default in {"--nodes": 5000, "--pods": 150_000, "--refused": 1000, "--rounds": 3}.items():
        parser.add_argument(flag, type=int, default=default, help=f"default: {default}")
    options = parser.parse_args(arguments)
    if options.nodes < 1:
        parser.error("--nodes must be at least 1")
    asyncio.run(_measure(options.nodes, options.pods, options.refused, options.rounds))
