"""One contender places one seed's pods in a new lab, and the payment service is measured."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from bench.latency import scenario
from bench.latency.cgroups import Cgroup
from bench.latency.client import send_load
from bench.latency.nodes import Nodes
from bench.latency.usage import WINDOW_SECONDS, CgroupUsage
from extender.lab import objects
from extender.lab.client import Json
from extender.lab.cluster import Lab
from extender.lab.errors import LabError
from extender.lab.waiting import wait_for

STOCK, MOST_ALLOCATED, OURS, REBALANCING = CONTENDERS = (
    "stock",
    "stock, MostAllocated",
    "slo-extender",
    "slo-extender, rebalancing",
)
_WARM_UP_SECONDS = 2
_SETTLE_SECONDS = 15  # after the surge, for it to be measured and answered
_PLACING_SECONDS, _ROLLOUT_SECONDS = 60, 8
_RESTARTED = "kubectl.kubernetes.io/restartedAt"
# The defaults, but for the times.
POLICY = {
    "apiVersion": "slo-extender.io/v1alpha1",
    "utilization": {"interval": "1s", "warmUp": f"{WINDOW_SECONDS}s"},
    "classes": {"standard": {"relaxAfter": "5s"}},
}
_Result = TypeVar("_Result")
_REBALANCE = {"enabled": True, "after": "3s", "minPodAge": "0s"}


@dataclass(frozen=True)
class Trial:
    placed: list[float]  # the seconds that each request took
    rolled_out: list[float]  # empty in the control, as is the next
    surged: list[float]
    hottest_payment_nodes: list[float]  # the share in use at the end of each stretch
    unplaced_pods: int  # the most at the end of any stretch
    evictions: int


def run_trial(
    parent: Cgroup, contender: str, seed: int, seconds: int, is_control: bool, logs: Path | None
) -> Trial:
    return in_lab(
        parent, contender, seed, logs, lambda lab, nodes: _play(lab, nodes, seed, seconds, is_control)
    )


def in_lab(
    parent: Cgroup,
    contender: str | None,
    seed: int,
    logs: Path | None,
    play: Callable[[Lab, Nodes], Awaitable[_Result]],
) -> _Result:
    with Lab(logs, usage=CgroupUsage) as lab, Nodes(lab, parent, seed) as nodes:

        async def measure() -> _Result:
            async with asyncio.TaskGroup() as tasks:
                running = tasks.create_task(nodes.run())
                if contender:
                    await asyncio.to_thread(_start_scheduler, lab, contender)
                trial = await play(lab, nodes)
                running.cancel()
            return trial

        try:
            return asyncio.run(measure())
        except* LabError as errors:
            raise errors.exceptions[0] from None


def _start_scheduler(lab: Lab, contender: str) -> None:
    lab.start_controllers(("deployment", "replicaset"))
    if contender in (STOCK, MOST_ALLOCATED):
        profile: Json = {"schedulerName": objects.SCHEDULER_NAME}
        if contender == MOST_ALLOCATED:
            packing = {"scoringStrategy": {"type": "MostAllocated"}}
            profile["pluginConfig"] = [{"name": "NodeResourcesFit", "args": packing}]
        config = lab.stock_scheduler_config(profile)
    else:
        policy = POLICY | ({"rebalance": _REBALANCE} if contender == REBALANCING else {})
        config = lab.scheduler_config(lab.start_extender(f"--policy={lab.write('policy.yaml', policy)}").url)
    lab.start_scheduler(config)


async def _play(lab: Lab, nodes: Nodes, seed: int, seconds: int, is_control: bool) -> Trial:
    def deploy(name: str, request: int, replicas: int, labels: dict[str, str]) -> None:
        template = objects.pod(name, cpu=f"{request}m", labels=labels, grace=1)
        lab.api.create(objects.deployment(template, replicas))

    def nodes_of(workload: str | None = None) -> list[str | None]:
        pods = (pod for pod in nodes.pods.items() if workload in (None, pod["metadata"]["labels"]["app"]))
        return [pod["spec"].get("nodeName") for pod in pods]

    def has_a_node(workload: str) -> bool:
        return any(nodes_of(workload))

    neighbours = scenario.draw_neighbours(seed, is_control=is_control)
    for each in neighbours:
        nodes.set_demand(each.name, each.usage)
        deploy(each.name, each.request, scenario.NEIGHBOUR_REPLICAS, {})
        await until(partial(has_a_node, each.name), f"{each.name} to be placed")
    await asyncio.sleep(WINDOW_SECONDS + _WARM_UP_SECONDS)
    critical = {"slo-extender.io/class": "critical"}
    deploy(scenario.PAYMENTS, scenario.PAYMENT_REQUEST, scenario.PAYMENT_REPLICAS, critical)
    await until(lambda: nodes.ports, "a payment pod to start")

    hottest, unplaced = list[float](), list[int]()

    async def measure(after: float, stretch: int) -> list[float]:
        requests = await send_load(lambda: nodes.ports, after + seconds, seed + 1000 * stretch)
        used = (nodes.millicores(node) or 0 for node in nodes_of(scenario.PAYMENTS) if node)
        hottest.append(max(used) / scenario.NODE_MILLICORES)
        unplaced.append(nodes_of().count(None))
        return [each.seconds for each in requests if each.due >= after]

    def is_rolled_out(workload: str) -> bool:
        own = [pod for pod in nodes.pods.items() if pod["metadata"]["labels"]["app"] == workload]
        staying = [pod for pod in own if "deletionTimestamp" not in pod["metadata"]]
        return all(_RESTARTED in pod["metadata"].get("annotations", {}) for pod in staying)

    async def finishes_rollout(workload: str) -> bool:
        with suppress(LabError):
            await asyncio.to_thread(wait_for, partial(is_rolled_out, workload), workload, _ROLLOUT_SECONDS)
        return is_rolled_out(workload)

    placed, rolled_out, surged = await measure(_WARM_UP_SECONDS, 0), [], []
    if not is_control:
        # The service stays in use, or its nodes would look idle to the scheduler.
        load = asyncio.create_task(send_load(lambda: nodes.ports, _PLACING_SECONDS * len(neighbours), seed))
        for each in neighbours:
            template = {"metadata": {"annotations": {_RESTARTED: "once"}}}
            lab.api.patch("Deployment", each.name, "default", {"spec": {"template": template}})
            if not await finishes_rollout(each.name):
                # No node has the requests for a surge, so an old pod goes first, as an operator would decide.
                strategy = {"rollingUpdate": {"maxUnavailable": 1}}
                lab.api.patch("Deployment", each.name, "default", {"spec": {"strategy": strategy}})
                await finishes_rollout(each.name)
        load.cancel()
        rolled_out = await measure(_WARM_UP_SECONDS, 1)
        nodes.set_demand(neighbours[0].name, neighbours[0].usage + scenario.SURGE_MILLICORES)
        surged = await measure(_SETTLE_SECONDS, 2)
    return Trial(
        placed,
        rolled_out,
        surged,
        hottest,
        unplaced_pods=max(unplaced),
        evictions=sum(event["reason"] in ("Rebalanced", "MadeRoom") for event in lab.api.items("Event")),
    )


async def until(condition: Callable[[], object], what: str) -> None:
    await asyncio.to_thread(wait_for, condition, what, _PLACING_SECONDS)
