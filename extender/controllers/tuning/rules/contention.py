"""Which nodes of an SLO's pods are contended, and whose usage made them so."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from extender.policy.document import Policy
from extender.state.cluster import Cluster
from extender.state.node_load import TOLERANCE
from extender.state.nodes import Node
from extender.state.pods import Pod, WorkloadKey, owner_of, slo_names

_SHORTEST_WINDOW_SECONDS = 30.0
# A suspect has risen by this share of the node, and by this share of what all the node's pods have risen.
_LEAST_RISE, _LEAST_PART = 0.075, 0.2


class Contention(NamedTuple):
    node: Node
    resource: int
    victim: Pod


@dataclass
class Suspect:
    """A workload's pods on the contended nodes. Amounts are sums, in millicores or bytes."""

    workload: WorkloadKey
    resource: int
    score: float = 0.0
    used: float = 0.0
    usual: float = 0.0
    requested: float = 0.0
    nodes: list[str] = field(default_factory=list)
    course: list[float | None] = field(default_factory=list)  # its usage at each point of the incident


def window_of(policy: Policy) -> float:
    """How long after a miss began its cause may still show, since usage is read later than the SLO."""
    slo_polls = 2 * policy.prometheus.interval if policy.prometheus else 0
    return max(slo_polls + 8 * policy.utilization.interval, _SHORTEST_WINDOW_SECONDS)


def find_contention(cluster: Cluster, now: float) -> Iterator[Contention | None]:
    """Gives each pod of an SLO whose node is over the pod's configured ceiling, or over a signal's max.

    None marks a place to pause.
    """
    nodes, fresh_since = cluster.nodes, cluster.node_load.fresh_since(now)
    policy = cluster.policy
    holders = filter(None, (policy, policy.canary, *policy.node_pools))
    ceilings = [each.ceiling for holder in holders for each in holder.classes.values()]
    shares = np.nan_to_num(cluster.node_load.shares(now)).T
    is_hot = (shares > np.min(ceilings, axis=0)).any(axis=1) | (nodes.table.signal_over_at >= fresh_since)
    for node in [nodes.at(row) for row in np.flatnonzero(is_hot).tolist()]:
        signals = node.signals_over(fresh_since)
        for pod in [
            pod for pod in node.pods if pod.settings.slo and pod.info.node and not pod.info.terminating
        ]:
            excess = shares[node.row] - pod.settings.on(node.pool).configured_ceiling
            if excess.max() > TOLERANCE or signals:
                yield Contention(
                    node, int(excess.argmax()) if excess.max() > TOLERANCE else signals[0].resource, pod
                )
        yield None


def has_readings(cluster: Cluster, contention: Contention, now: float) -> bool:
    """Whether the readings of the node's pods are enough to clear them."""
    node, resource, _ = contention
    running, since = [pod for pod in node.pods if pod.info.ready], cluster.node_load.fresh_since(now)
    unread = {pod.info.namespace for pod in running}
    return not unread - {pod.info.namespace for pod in running if _used(pod, resource, since) is not None}


def rank_suspects(
    cluster: Cluster, contended: Iterable[Contention], arrived_since: float, now: float
) -> list[Suspect]:
    """Each scores its rise as a share of the node, and up to twice that by how far it is over its request."""
    found: dict[tuple[WorkloadKey, int], Suspect] = {}
    fresh_since = cluster.node_load.fresh_since(now)
    for node, resource, victim in contended:
        size = node.info.allocatable[resource] if node.info else 0
        on_node = defaultdict[WorkloadKey | None, list[float]](lambda: [0, 0, 0])
        for pod in node.pods:
            if (used := _used(pod, resource, fresh_since)) is not None:
                key = None if slo_names(pod)[:1] == slo_names(victim)[:1] else owner_of(pod)
                figures = used, _usual(pod, resource, victim, arrived_since), pod.info.request[resource]
                on_node[key] = list(map(sum, zip(on_node[key], figures, strict=True)))
        rises = {key: used - usual for key, (used, usual, _) in on_node.items()}
        own = rises.pop(None, 0)
        # If others fell as one rose, the node was as hot before the miss.
        if not size or sum(rises.values()) < _LEAST_RISE * size:
            continue
        # Where the service's own pods have risen more, as after a bad release, no neighbour is the cause.
        least = max(_LEAST_RISE * size, _LEAST_PART * sum(max(each, 0) for each in rises.values()), own)
        for workload, (used, usual, requested) in on_node.items():
            if workload and used - usual >= least:
                suspect = found.setdefault((workload, resource), Suspect(workload, resource))
                suspect.score += (used - usual) / size * (1 + max(used - requested, 0) / used)
                suspect.used, suspect.usual = suspect.used + used, suspect.usual + usual
                suspect.requested += requested
                suspect.nodes.append(node.name)
    return sorted(found.values(), key=lambda each: -each.score)


def _usual(pod: Pod, resource: int, victim: Pod, arrived_since: float) -> float:
    """All that a newcomer uses is a rise. Where its past is unknown, its request stands for that."""
    if (pod.started_at or 0) > max(arrived_since, victim.started_at or 0):
        return 0.0
    usual = pod.usual_usage[resource]
    return pod.info.request[resource] if usual is None else usual


def _used(pod: Pod, resource: int, fresh_since: float) -> float | None:
    return pod.usage[resource] if pod.usage and pod.usage_at >= fresh_since else None
