"""A service with one replica is moved off a hot node while it takes requests."""

import asyncio
from typing import NamedTuple

from bench.latency import scenario
from bench.latency.client import TIMEOUT_SECONDS, send_load
from bench.latency.nodes import Nodes
from bench.latency.trial import until
from extender.lab import objects
from extender.lab.cluster import Lab
from extender.lab.kubelets import MANUAL

_SECONDS = 40
# Together they take the node to about 85%. On a saturated one, requests would time out before any move.
_REQUESTS_PER_SECOND, _NEIGHBOUR_MILLICORES = 15, 100


class Moved(NamedTuple):
    source: str
    destination: str  # the same if the pod did not move
    requests: int
    failed: int


async def move_the_only_replica(lab: Lab, nodes: Nodes) -> Moved:
    def where() -> list[str]:
        pods = (pod for pod in nodes.pods.items() if pod["metadata"]["labels"]["app"] == scenario.PAYMENTS)
        return [pod["spec"].get("nodeName", "") for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    template = objects.pod(
        scenario.PAYMENTS,
        cpu=f"{scenario.PAYMENT_REQUEST}m",
        labels={"slo-extender.io/class": "critical"},
        annotations={MANUAL: "true"},  # it is Ready only once its process listens
        grace=2,
    )
    lab.api.create(objects.deployment(template, 1))
    await until(lambda: nodes.ports, "the payment pod to start")
    (source,) = where()
    load = asyncio.create_task(send_load(lambda: nodes.ports, _SECONDS, 1, _REQUESTS_PER_SECOND))
    nodes.set_demand("neighbour", _NEIGHBOUR_MILLICORES)
    lab.api.create(objects.pod("neighbour", cpu="10m", nodeName=source))
    requests = await load
    return Moved(
        source, ", ".join(where()), len(requests), sum(each.seconds >= TIMEOUT_SECONDS for each in requests)
    )
