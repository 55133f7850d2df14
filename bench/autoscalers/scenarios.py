"""Each scenario gives what it expects, in words, and whether that held. The class is `critical`."""

import math
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import Any

from bench.autoscalers.site import BACKGROUND, RESERVED_MILLICORES, Pool, Watcher, cores_of, name_of, zone_of
from extender.lab.errors import LabError
from extender.lab.objects import ZONE_LABEL
from extender.policy.autoscaler import Autoscaler
from extender.policy.pod_keys import ESTIMATE_KEYS, MAX_PODS_PER_ZONE_KEY

POLICY = {"defaultClass": "critical"}
Expectations = dict[str, bool]

_CEILING = 75
_MEASURED_SECONDS = 100  # for a pod's warm-up and its first reading
_QUIET_SECONDS = 100  # in which each autoscaler would have acted twice
_LIMIT_SECONDS = 600
_DECISION_SECONDS = 20  # an autoscaler's own delay, and the scheduler's back-off
_HUNGRY: dict[str, Any] = {"cpu": "250m", "uses": {"cpu": "850m"}}
_STAYS = {"karpenter.sh/do-not-disrupt": "true", "cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}


async def _start(
    run: Watcher, pool: Pool, nodes: Sequence[tuple[str, int]], replicas: int = 0, **keys: Any
) -> None:
    """With no replicas, each node gets another scheduler's pod that uses half of it and cannot move."""
    await run.site.open(pool, nodes)
    if replicas:
        run.site.deploy("web", replicas, **keys)
    for number, node in enumerate(() if replicas else run.site.nodes()):
        uses = {"cpu": f"{(700 if zone_of(node) == 'c' else 500) * cores_of(node)}m"}
        tenant: dict[str, Any] = {"nodeName": name_of(node), "scheduler": "default-scheduler"}
        run.site.deploy(f"tenant-{number}", 1, uses=uses, annotations=_STAYS, **tenant)
    if not await _all_placed(run, replicas or len(nodes)):
        raise LabError("the first pods were not placed")
    await run.watch(_MEASURED_SECONDS)
    run.site.unleash()
    run.reset()


async def _all_placed(run: Watcher, count: int) -> bool:
    return await run.until(lambda: len(run.pods()) == count and not run.waiting(), _LIMIT_SECONDS)


async def _settle(run: Watcher, count: int) -> Expectations:
    await _all_placed(run, count)
    await run.watch(_QUIET_SECONDS)
    return {"no pod waits": not run.waiting(), "no node is over its ceiling": run.hottest() <= _CEILING}


async def needed_nodes(run: Watcher) -> Expectations:
    await _start(run, Pool(), [("a", 4)] * 3, 9, **_HUNGRY)
    return await _settle(run, 9) | {"three nodes stay": len(run.site.nodes()) == 3 and not run.evictions}


async def more_pods(run: Watcher) -> Expectations:
    await _start(run, Pool(), [("a", 4)] * 2, 10, cpu="500m")
    run.site.scale("web", 14)
    return await _settle(run, 14) | {"one node is added": len(run.added) == 1}


async def harmful_swap(run: Watcher) -> Expectations:
    await _start(run, Pool(cores=(2, 4, 8)), [("a", 8)] * 2, 4, cpu="250m", uses={"cpu": "1100m"})
    await run.until(lambda: len(run.site.nodes()) == 1, _LIMIT_SECONDS)
    is_done = len(run.site.nodes()) == 1 and not run.added
    return await _settle(run, 4) | {
        "one node goes, and none comes": is_done and not run.added and run.evictions == 2
    }


async def empty_zones(run: Watcher) -> Expectations:
    await _start(run, Pool(zones="abc"), [("a", 4)], 2, labels={MAX_PODS_PER_ZONE_KEY: "2"})
    run.site.scale("web", 6)
    return await _settle(run, 6) | {"b and c get one node each": _added_zones(run) == {"b": 1, "c": 1}}


async def hot_zone(run: Watcher) -> Expectations:
    await _start(run, Pool(zones="abc"), [(zone, 4) for zone in "abc"])
    spread = {"maxSkew": 1, "topologyKey": ZONE_LABEL, "whenUnsatisfiable": "DoNotSchedule"}
    spread["labelSelector"] = {"matchLabels": {"app": "web"}}
    run.site.deploy("web", 3, cpu="500m", topologySpreadConstraints=[spread])
    return await _settle(run, 6) | {"one node is added, in c": _added_zones(run) == {"c": 1}}


async def large_pod(run: Watcher) -> Expectations:
    await _start(run, Pool(cores=(2, 4, 8)), [("a", 2)] * 2)
    run.site.deploy("web", 1, cpu="250m", uses={"cpu": "3"}, annotations={ESTIMATE_KEYS[0]: "3"})
    return await _settle(run, 3) | {"one node of 8 is added": _added_cores(run) == [8]}


async def daemon_set(run: Watcher) -> Expectations:
    run.site.deploy_daemon("agent", cpu="100m", uses={"cpu": "400m"}, scheduler="default-scheduler")
    await _start(run, Pool(cores=(2, 4, 8)), [("a", 2)])
    run.site.deploy("web", 1, cpu="1")
    return await _settle(run, 2) | {"one node of 4 is added": _added_cores(run) == [4]}


async def quick_node(run: Watcher) -> Expectations:
    await _start(run, Pool(boot_seconds=0), [("a", 4)], 1, cpu="1900m")
    run.site.scale("web", 2)
    return await _settle(run, 2) | {"one node is added, and kept": len(run.added) == 1 and not run.dropped}


async def wrong_estimate(run: Watcher) -> Expectations:
    await _start(run, Pool(), [("a", 4)])
    run.site.deploy("web", 5, uses={"cpu": "200m"}, annotations={ESTIMATE_KEYS[0]: "2700m"})
    await run.until(lambda: run.added, _LIMIT_SECONDS)
    await run.watch(_MEASURED_SECONDS + _QUIET_SECONDS)
    return {"one node is added": len(run.added) == 1}


async def threefold(run: Watcher, replicas: int, request: int, used: int) -> Expectations:
    pool, per_node = Pool(), int((_CEILING / 100 - BACKGROUND) * (4000 - RESERVED_MILLICORES) // used)
    fewest, most = math.ceil(replicas / per_node), math.ceil(3 * replicas / per_node)
    await _start(run, pool, [("a", 4)] * fewest, replicas, cpu=f"{request}m", uses={"cpu": f"{used}m"})
    run.site.scale("web", 3 * replicas)
    rise, peak, wait = await _settle(run, 3 * replicas), run.most_nodes, run.longest_wait
    run.site.scale("web", replicas)
    await _all_placed(run, replicas)
    run.reset()
    await run.until(lambda: len(run.site.nodes()) <= fewest, _LIMIT_SECONDS)
    fall = await _settle(run, replicas)
    run.most_nodes, run.longest_wait = peak, max(wait, run.longest_wait)
    return {name: holds and fall[name] for name, holds in rise.items()} | {
        "no pod waits for a second round of nodes": run.longest_wait
        <= Autoscaler().after + _DECISION_SECONDS + pool.boot_seconds,
        "no pod is evicted twice": not run.repeated_evictions,
        "the peak has at most one node too many": peak <= most + 1,
        "the end has at most one node too many": len(run.site.nodes()) <= fewest + 1,
    }


async def safe_swap(run: Watcher) -> Expectations:
    await _start(run, Pool(cores=(2, 4, 8)), [("a", 8)], 5, cpu="500m")
    await run.until(lambda: list(map(cores_of, run.site.nodes())) == [4], _LIMIT_SECONDS)
    return await _settle(run, 5) | {"the node is swapped for one of 4": _added_cores(run) == [4]}


async def upgrade(run: Watcher, expire_after: str = "") -> Expectations:
    await _start(run, Pool(first_nodes_expire=expire_after or "Never"), [("a", 4)] * 2, 6, **_HUNGRY)
    old = {pod["spec"]["nodeName"] for pod in run.pods()}
    if not expire_after:
        run.site.drift()
    is_done = await run.until(lambda: old.isdisjoint(map(name_of, run.site.nodes())), _LIMIT_SECONDS)
    return await _settle(run, 6) | {
        "both nodes are replaced": is_done and len(run.site.nodes()) == 2,
        "the room is there first": run.longest_wait < Pool().boot_seconds,
        "no pod is evicted twice": not run.repeated_evictions,
    }


def _added_zones(run: Watcher) -> Counter[str]:
    return Counter(map(zone_of, run.added.values()))


def _added_cores(run: Watcher) -> list[int]:
    return list(map(cores_of, run.added.values()))


Scenario = Callable[[Watcher], Coroutine[None, None, Expectations]]
FOR_BOTH: dict[str, Scenario] = {
    "threefold": partial(threefold, replicas=9, request=250, used=850),
    "threefold-by-requests": partial(threefold, replicas=14, request=500, used=500),
    "needed-nodes": needed_nodes,
    "more-pods": more_pods,
    "harmful-swap": harmful_swap,
    "empty-zones": empty_zones,
    "hot-zone": hot_zone,
    "large-pod": large_pod,
    "daemon-set": daemon_set,
    "quick-node": quick_node,
    "wrong-estimate": wrong_estimate,
}
SCENARIOS: dict[str, dict[str, Scenario]] = {
    "ClusterAutoscaler": FOR_BOTH,
    "Karpenter": FOR_BOTH
    | {"safe-swap": safe_swap, "drift": upgrade, "expiry": partial(upgrade, expire_after="4m")},
}
