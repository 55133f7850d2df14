"""How long planning moves holds the loop that schedules, on a synthetic cluster held in memory."""

import argparse
import asyncio
import gc
import time

from bench import synthetic
from bench.common import positive
from bench.status import _turns, idle_extender
from extender.controllers.protection.rules.budgets import BudgetGuard
from extender.controllers.rebalancing.rules.disruption_budgets import DisruptionBudgets
from extender.controllers.rebalancing.rules.ledger import Ledger
from extender.controllers.rebalancing.rules.owners import Owners
from extender.controllers.rebalancing.rules.planner import Planner
from extender.runtime.pacing import finish
from extender.state.samples import CPU, NodeSample, PodSample
from extender.state.signals import Signals


async def _measure(nodes: int, pods: int, refused: int) -> None:
    placer, now = idle_extender(nodes, pods, refused, with_rules=True).placer, time.time()
    cluster, node_load = placer.cluster, placer.cluster.node_load
    for namespace, its_pods in cluster.pods_by_name.items():
        samples = (PodSample(name, 2 * pod.request[CPU], 2**29, now) for name, pod in its_pods.items())
        cluster.record_pod_usage(namespace, samples, now)
    planner = Planner(placer, BudgetGuard(Signals()), Owners(), lambda: False)
    gc.freeze()  # as `serve` does
    print(f"{nodes:,} nodes, {pods:,} bound pods, {refused:,} refused pods. CPU time, in ms:")
    for what, least in (("a tenth of the nodes hot", 0.0), ("every node hot, and no room", 0.9)):
        for _ in range(2):
            now += cluster.policy.rebalance.after
            for number in range(nodes):
                used = max(synthetic.node_load(number), least) * synthetic.NODE_MILLICORES
                cluster.nodes.record(NodeSample(synthetic.node_name(number), CPU, used, now), now)
            node_load.update(now)
        async with _turns() as turns:
            await asyncio.sleep(0)
            node_load.update(now)
            await asyncio.sleep(0)
            await finish(planner.cap_breaches.update(now))
            planner.has_work(now)
            plan = planner.begin(Ledger(), DisruptionBudgets(), now)
            await finish(planner.fill(plan))
            await asyncio.sleep(0)
        print(
            f"  {what}: {len(plan.steps)} moves, whole {1000 * sum(turns):.0f}, "
            f"longest turn of the loop {1000 * max(turns):.1f}"
        )


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench rebalance", description=__doc__)
    for flag, default in {"--nodes": 5000, "--pods": 150_000, "--refused": 1000}.items():
        parser.add_argument(flag, type=positive, default=default, help=f"default: {default}")
    options = parser.parse_args(arguments)
    asyncio.run(_measure(options.nodes, options.pods, options.refused))
