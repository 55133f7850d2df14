"""The pods that need a new node, and the node that is asked for."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import orjson

from extender.controllers.autoscaling.rules.constraints import HOSTNAME, for_new_node
from extender.controllers.autoscaling.rules.domains import topology_keys
from extender.controllers.autoscaling.rules.overhead import Overhead, Pair, total
from extender.evaluation.demand import REASONS, Verdict
from extender.evaluation.evaluator import passing
from extender.evaluation.evidence import GUESS_SECONDS
from extender.placement.waiting import WaitingPods
from extender.policy.autoscaler import AutoscalerKind
from extender.policy.pools import Pool
from extender.simulation.diagnosis import rows_in
from extender.simulation.simulator import Simulator
from extender.state.cluster import Cluster
from extender.state.fields import Amounts, Json
from extender.state.node_info import NodeInfo
from extender.state.pods import Pod, replacement_estimate
from extender.state.table import Rows

# One broken kubelet must not stop a large cluster from growing.
_STALE_SHARE = 0.1
# In which the scheduler tries a waiting pod on a new node. Its longest back-off is 10 s.
RETRY_SECONDS = 15.0
# For a new node's first sample, its start-up taints and its device plugins.
START_UP_SECONDS = 300.0
# An autoscaler's idea of a new node may be a little smaller than the real one.
_LARGEST_SHARE = 0.95


class QueueKey(NamedTuple):
    """Pods with the same key can share a new node."""

    namespace: str
    pool: tuple[bytes, tuple[str, ...]]  # what selects nodes: constraints, and resources such as GPUs
    topology_keys: tuple[str, ...]
    is_unproven: bool

    @property
    def asker(self) -> Hashable:
        """What stays the same while its pods are measured."""
        return self.namespace, self.pool


class Attempt(NamedTuple):
    """Each request that goes unanswered is followed by another that asks differently."""

    number: int = 0
    is_cut: bool = False  # to the size of a present node


@dataclass(eq=False)
class Need:
    """One new node."""

    key: QueueKey
    attempt: Attempt
    kind: AutoscalerKind
    node: NodeInfo  # as it was simulated
    pool: Pool
    overhead: Overhead
    constraints: Json
    where: list[Json]  # those of them that name domains
    pods: list[Pod] = field(default_factory=list)
    seen: list[Pod] = field(default_factory=list)  # those for whose requests the autoscaler adds room itself

    @property
    def pod(self) -> Pod:
        return self.pods[0]

    @property
    def is_oversized(self) -> bool:
        return bool((self._allocatable() > self.node.allocatable).any())

    @property
    def is_exclusive(self) -> bool:
        """Whether its pods' siblings need other nodes, however large this one is."""
        template = self.pod.info.template
        keys = [each.topology_key for each in template.rules.anti_affinity]
        return bool(template.host_ports) or HOSTNAME in keys + [
            each.topology_key for each in template.rules.spread
        ]

    def size(self) -> Amounts:
        """Autoscalers fill a node by requests, so this is what the pods need to stay under their ceiling."""
        size = self._allocatable() - self.overhead.requested
        if self.attempt.is_cut or not self.is_oversized:
            size = np.minimum(size, _LARGEST_SHARE * (self.node.allocatable - self.overhead.requested))
        size = np.maximum(size, total([pod.info.request for pod in self.pods]))
        cpu, memory = np.ceil(size - total([pod.info.request for pod in self.seen]) - 1e-6).clip(1).tolist()
        return int(cpu), int(memory)

    def other_requests(self) -> Counter[str]:
        return sum((Counter(dict(pod.info.template.other_requests)) for pod in self.pods), Counter[str]())

    def _allocatable(self) -> Pair:
        ceiling = np.min([pod.settings.on(self.pool).ceiling for pod in self.pods], axis=0)
        return self.overhead.allocatable_for(total([replacement_estimate(pod) for pod in self.pods]), ceiling)


@dataclass(eq=False)
class Queue:
    key: QueueKey
    constraints: Json
    pods: list[Pod] = field(default_factory=list)  # that have no node planned, the most urgent first
    _dropped: set[Hashable] = field(default_factory=set)

    def drop_first(self) -> None:
        """No node would help it, or any pod like it."""
        self._dropped.add(equivalence_class(self.pods[0]))
        alike = takewhile(lambda pod: equivalence_class(pod) in self._dropped, self.pods)
        del self.pods[: len(list(alike))]


def queues_of(cluster: Cluster, pods: list[Pod], into: dict[QueueKey, Queue], now: float) -> Iterator[None]:
    known: dict[Hashable, Queue | None] = {}
    for pod in sorted(pods, key=lambda pod: (-pod.info.priority, pod.stage_since, pod.info.name)):
        if (alike := equivalence_class(pod)) not in known:
            known[alike], template = None, pod.info.template
            if not pod.info.over_limit and (constraints := for_new_node(template.rules)) is not None:
                pool = orjson.dumps(constraints), tuple(name for name, _ in template.other_requests)
                key = QueueKey(
                    pod.info.namespace, pool, topology_keys(cluster, pod), is_unproven(cluster, pod, now)
                )
                known[alike] = into.setdefault(key, Queue(key, constraints))
        if queue := known[alike]:
            queue.pods.append(pod)
        yield


def equivalence_class(pod: Pod) -> Hashable:
    info = pod.info
    if info.claims or info.node:
        return info.uid
    labels = id(info.labels) if info.template.rules.depends_on_pods else None
    return (
        info.namespace,
        labels,
        info.template,
        info.request,
        pod.estimate,
        pod.profile_key,
        id(pod.settings),
    )


def is_unproven(cluster: Cluster, pod: Pod, now: float) -> bool:
    """Whether its stated estimate raises what it counts for, and its like were not seen to use half."""
    usage = pod.usage or (
        cluster.estimates.last_usage(pod.profile_key, now) if pod.profile_key else (None, None)
    )
    figures = zip(pod.estimate, pod.expected.unstated_estimate, usage, strict=True)
    return any(stated > max(unstated, 2 * (used or 0)) for stated, unstated, used in figures)


def idle_for_an_estimate(cluster: Cluster, pod: Pod, now: float) -> Pod | None:
    """Returns a pod of the same team with an unproven estimate, on a half empty node that refuses it."""
    found = Simulator(cluster).fit(pod, now, last_resorts=False)
    rows = found.rows[found.verdicts == Verdict.CEILING]
    is_busy = found.evaluator.own_ceilings(rows).T / 2 <= cluster.node_load.shares(now)[:, rows].T
    residents = (each for row in rows[~is_busy.any(axis=1)].tolist() for each in cluster.nodes.pods_at(row))
    teammates = (each for each in residents if each.info.namespace == pod.info.namespace)
    return next((each for each in teammates if is_unproven(cluster, each, now)), None)


class Refusals:
    def __init__(self, cluster: Cluster, waiting: WaitingPods) -> None:
        self._cluster, self._waiting = cluster, waiting

    def due_in(self, pod: Pod, now: float) -> float:
        """Returns the seconds until the pod has waited long enough. Infinite unless we refused it."""
        waited = self._waiting.waited(pod, now)
        # An earlier process leaves no time on a pod that never relaxes.
        if waited is None and any(reason in pod.info.scheduler_message for reason in REASONS.values()):
            waited = now - pod.stage_since
        return math.inf if waited is None else self._cluster.policy.autoscaler.after - waited

    def refusing_nodes(self, pod: Pod, now: float) -> Rows | None:
        """Returns the nodes that the scheduler would give the pod, if our rules refuse them all.

        An autoscaler sees for itself a pod that the stock filters refuse, and a guess buys no node.
        """
        cluster, waiter = self._cluster, self._waiting.waiters.get(pod.info.uid)
        if pod.info.node:
            rows = rows_in(Simulator(cluster).filter(pod).feasible)
            return rows if len(rows) else None
        offered = waiter and (waiter.offered or waiter.ever_offered)
        among = self._waiting.mask_of(offered) if offered else None
        if among is not None:
            among[cluster.nodes.opened_since(now - RETRY_SECONDS)] = True
        waited = max(self._waiting.waited(pod, now) or 0, min(GUESS_SECONDS, pod.settings.relax_after))
        _, rows, verdicts, _, _ = Simulator(cluster).fit(pod, now, among=among, waited=waited)
        by_load = rows[np.isin(verdicts, (Verdict.CEILING, Verdict.NODE_SIGNAL, Verdict.STALE))]
        is_known = cluster.node_load.is_fresh(now)
        # A new node that its pods' estimates have filled needs no sample to be known as full.
        new = cluster.nodes.opened_since(now - START_UP_SECONDS)
        is_known[new] |= (cluster.nodes.table.sampled_at[0, new] == -np.inf) & (
            cluster.nodes.table.workload_pods[new] > 0
        )
        is_stale = int((~is_known[by_load]).sum()) > _STALE_SHARE * len(by_load)
        return None if not len(rows) or passing(verdicts).any() or is_stale else rows
