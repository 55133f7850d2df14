"""The pods that need a new node, and the node that is asked for."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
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
from extender.simulation.diagnosis import rows_in
from extender.simulation.simulator import Simulator
from extender.state.cluster import Cluster
from extender.state.fields import Amounts, Json
from extender.state.node_info import NodeInfo
from extender.state.pods import Pod, replacement_estimate, usage_of
from extender.state.table import Rows

# One broken kubelet must not stop a large cluster from growing.
_STALE_SHARE = 0.1
# In which the scheduler tries a waiting pod on a new node. Its longest back-off is 10 s.
RETRY_SECONDS = 15.0
# An autoscaler's idea of a new node may be a little smaller than the real one.
_LARGEST_SHARE = 0.95


class QueueKey(NamedTuple):
    """Pods with the same key can share a new node."""

    namespace: str
    pool: tuple[bytes, tuple[str, ...]]  # what selects nodes: constraints, and resources such as GPUs
    topology_keys: tuple[str, ...]
    is_unproven: bool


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
        ceiling = np.min([pod.settings.ceiling for pod in self.pods], axis=0)
        return self.overhead.allocatable_for(total([replacement_estimate(pod) for pod in self.pods]), ceiling)


@dataclass(eq=False)
class Queue:
    key: QueueKey
    constraints: Json
    pods: list[Pod] = field(default_factory=list)  # that have no node planned, the most urgent first


def queues_of(cluster: Cluster, pods: list[Pod], into: dict[QueueKey, Queue]) -> Iterator[None]:
    known: dict[Hashable, Queue | None] = {}
    for pod in sorted(pods, key=lambda pod: (-pod.info.priority, pod.stage_since, pod.info.name)):
        if (alike := equivalence_class(pod)) not in known:
            known[alike], template = None, pod.info.template
            if not pod.info.over_limit and (constraints := for_new_node(template.rules)) is not None:
                pool = orjson.dumps(constraints), tuple(name for name, _ in template.other_requests)
                key = QueueKey(pod.info.namespace, pool, topology_keys(cluster, pod), is_unproven(pod))
                known[alike] = into.setdefault(key, Queue(key, constraints))
        if queue := known[alike]:
            queue.pods.append(pod)
        yield


def equivalence_class(pod: Pod) -> Hashable:
    info = pod.info
    if info.claims or info.node:
        return info.uid
    return info.namespace, id(info.labels), info.template, info.request, pod.estimate, pod.profile_key


def is_unproven(pod: Pod) -> bool:
    """Whether it states an estimate of more than twice what it requests, and what it was seen to use."""
    known = np.maximum(pod.expected.unstated_estimate, usage_of(pod) if pod.usage else 0)
    return bool((pod.estimate > 2 * known).any())


def idle_for_an_estimate(cluster: Cluster, pod: Pod, now: float) -> Pod | None:
    """Returns a pod of the same team whose unproven estimate has a node that is still half empty."""
    is_idle = (np.divide(pod.settings.ceiling, 2) <= cluster.node_load.shares(now).T).sum(axis=1) == 0
    is_idle &= Simulator(cluster).filter(pod).feasible
    teammates = cluster.pods_by_name.get(pod.info.namespace, {}).values()
    stating = (each for each in teammates if each.estimate != each.expected.unstated_estimate)
    placed = (each for each in stating if each.counted_row is not None and is_idle[each.counted_row])
    return next(filter(is_unproven, placed), None)


class Refusals:
    def __init__(self, cluster: Cluster, waiting: WaitingPods) -> None:
        self._cluster, self._waiting = cluster, waiting

    def has_waited(self, pod: Pod, now: float) -> bool:
        """Whether we refused the pod, and long enough ago."""
        waited = self._waiting.waited(pod, now)
        # An earlier process leaves no time on a pod that never relaxes.
        if waited is None and any(reason in pod.info.scheduler_message for reason in REASONS.values()):
            waited = now - pod.stage_since
        return waited is not None and waited >= self._cluster.policy.autoscaler.after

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
        is_stale = int((~cluster.node_load.is_fresh(now)[by_load]).sum()) > _STALE_SHARE * len(by_load)
        return None if not len(rows) or passing(verdicts).any() or is_stale else rows
