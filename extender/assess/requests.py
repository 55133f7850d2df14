"""The workloads whose requests are furthest from their usage."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from extender.assess.inventory import Inventory, by_workload
from extender.state.pods import Pod
from extender.state.samples import RESOURCES

_MARGIN, _FAR = 1.15, 1.5
_STEPS = (10, 16 * 2**20)  # to which a suggestion is rounded up
_LEAST_CHANGE = (50, 128 * 2**20)


@dataclass(frozen=True)
class Sizing:
    """For each pod, in millicores or bytes."""

    requested: int
    used: int | None
    suggested: int | None


@dataclass(frozen=True)
class RequestAdvice:
    namespace: str
    kind: str
    name: str
    pods: int
    cpu: Sizing
    memory: Sizing
    history_hours: int  # 0 is one moment


def find_request_advice(inventory: Inventory) -> list[RequestAdvice]:
    """Those whose change is the largest share of the cluster come first."""
    capacity = inventory.cluster.nodes.table.allocatable.sum(axis=1).clip(1).tolist()
    ranked = []
    for key, pods in by_workload(pod for pod in inventory.evaluated_pods() if pod.info.node).items():
        # The newest pod has the requests that its owner now asks for.
        newest = max(pods, key=lambda pod: pod.stage_since)
        alike = [pod for pod in pods if pod.info.request == newest.info.request]
        profiles = (
            inventory.cluster.estimates.profiles_of(newest.profile_key)
            if inventory.policy.prometheus
            else None
        )
        cpu, memory = (_sizing(alike, each, profiles[each].level if profiles else 0) for each in RESOURCES)
        changes = [_change(sizing) / capacity[each] for each, sizing in enumerate((cpu, memory))]
        hours = max(min(each.hours_seen for each in profiles) - 1, 0) if profiles else 0
        if any(changes):
            ranked.append((len(alike) * max(changes), RequestAdvice(*key, len(alike), cpu, memory, hours)))
    return [advice for _, advice in sorted(ranked, key=lambda each: -each[0])]


def _sizing(pods: Sequence[Pod], resource: int, learned: int) -> Sizing:
    requested = pods[0].info.request[resource]
    readings = [used for pod in pods if pod.usage and (used := pod.usage[resource]) is not None]
    if not (readings or learned):
        return Sizing(requested, None, None)
    used, step = math.ceil(max([learned, *readings])), _STEPS[resource]
    suggested = max(math.ceil(_MARGIN * used / step), 1) * step
    is_far = max(suggested, requested) >= _FAR * min(suggested, requested)
    is_worth_it = is_far and abs(suggested - requested) >= _LEAST_CHANGE[resource]
    return Sizing(requested, used, suggested if is_worth_it else requested)


def _change(sizing: Sizing) -> int:
    return 0 if sizing.suggested is None else abs(sizing.suggested - sizing.requested)
