"""One of two busy neighbours surges beside a payment pod, and the extender says which."""

import asyncio
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import orjson
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from bench.latency import scenario
from bench.latency.client import Latency, Request, send_load
from bench.latency.nodes import Nodes
from bench.latency.trial import POLICY, until
from bench.latency.usage import WINDOW_SECONDS
from extender.lab import objects
from extender.lab.client import Json, fetch
from extender.lab.cluster import Lab

_SERIES, _REQUESTS_PER_SECOND, _RECENT_REQUESTS = "payments_p99_seconds", 10, 50
_CALM_SECONDS, _SURGE_SECONDS = 2 * WINDOW_SECONDS, 25
# In millicores. The one that stays steady uses more than the other's rise, and is further over its request.
_STEADY, _BEFORE, _AFTER = 70, 15, 80


class Named(NamedTuple):
    surged: str
    first_suspect: str  # empty if none was named
    seconds_to_name: float | None  # from the surge


class _RecentLatency(Collector):
    def __init__(self) -> None:
        self.seconds: deque[float] = deque(maxlen=_RECENT_REQUESTS)

    def note(self, request: Request) -> None:
        self.seconds.append(request.seconds)

    def collect(self) -> Iterator[Metric]:
        if recent := list(self.seconds):
            yield GaugeMetricFamily(_SERIES, "As the client saw it.", Latency.of(recent).p99_ms / 1000)


async def name_the_neighbour(lab: Lab, nodes: Nodes) -> Named:
    recent, node = _RecentLatency(), scenario.NODES[0]
    latency = {"p99": f"{1000 * scenario.OBJECTIVE_SECONDS:.0f}ms", "query": _SERIES}
    slo = {"name": "payments", "selector": {"matchLabels": {"app": scenario.PAYMENTS}}, "latency": latency}
    prometheus = await asyncio.to_thread(lab.scrape, recent)
    policy: Json = POLICY | {"slos": [slo], "prometheus": {"url": prometheus.url, "interval": "1s"}}
    extender = await asyncio.to_thread(lab.start_extender, f"--policy={lab.write('policy.yaml', policy)}")
    for name, usage, request in (("steady", _STEADY, 20), ("surging", _BEFORE, 50)):
        nodes.set_demand(name, usage)
        lab.api.create(objects.pod(name, cpu=f"{request}m", nodeName=node))
    lab.api.create(objects.pod(scenario.PAYMENTS, cpu=f"{scenario.PAYMENT_REQUEST}m", nodeName=node))
    await until(lambda: nodes.ports, "the payment pod to start")

    seconds = _CALM_SECONDS + _SURGE_SECONDS
    load = asyncio.create_task(send_load(lambda: nodes.ports, seconds, 1, _REQUESTS_PER_SECOND, recent.note))
    await asyncio.sleep(_CALM_SECONDS)
    nodes.set_demand("surging", _AFTER)
    surged_at, named = time.monotonic(), Named("surging", "", None)
    while not (load.done() or named.first_suspect):
        await asyncio.sleep(1)
        _, status = await asyncio.to_thread(fetch, extender.admin_port, "/status.json")
        if suspects := [one for each in orjson.loads(status)["incidents"] for one in each["suspects"]]:
            named = Named("surging", suspects[0]["name"], round(time.monotonic() - surged_at))
    await load
    return named
