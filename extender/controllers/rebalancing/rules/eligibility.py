"""Which pods may be evicted. Every cause goes through here."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from extender.controllers.rebalancing.rules.ledger import Cause, Ledger, key_of
from extender.controllers.rebalancing.rules.owners import Owners
from extender.controllers.rebalancing.rules.surge import deployment_to_surge
from extender.evaluation.demand import SYSTEM_CRITICAL_PRIORITY
from extender.placement.preemption import Guard
from extender.policy.document import Mode, Policy
from extender.policy.pod_keys import ADOPTED_KEY, MOVABLE_KEY
from extender.state.cluster import Cluster
from extender.state.namespaces import DEFAULT_SCHEDULER, flag_of, is_enabled
from extender.state.pod_info import PodInfo
from extender.state.pods import Pod, WorkloadKey

_KNOWN_TO_RECREATE = ("ReplicaSet", "StatefulSet", "ReplicationController", "Job")
_BOUND_TO_A_NODE = ("DaemonSet", "Node")
_REVISION_LABELS = ("pod-template-hash", "controller-revision-hash")


def evicts(policy: Policy) -> bool:
    return policy.enforces and policy.rebalance.enabled and not policy.rebalance.dry_run


def is_movable(cluster: Cluster, pod: PodInfo) -> bool | None:
    own = flag_of(pod, MOVABLE_KEY)
    return flag_of(cluster.namespaces.get(pod.namespace), MOVABLE_KEY) if own is None else own


def eviction_rank(pod: Pod) -> tuple[bool, float, bool, int]:
    """Lower ranks go first: batch, then standard, then critical, and within a class the lower priority."""
    settings = pod.settings
    return (
        settings.relax_after == math.inf,
        settings.violation_weight,
        not settings.strategy.packs,
        pod.info.priority,
    )


@dataclass(frozen=True)
class Evictability:
    """True if the pod may be evicted."""

    refusal: str = ""  # the same words for every pod of a kind
    may_surge: bool = False
    why_only_by_surge: str = ""  # why it may not be evicted before its replacement is Ready

    def __bool__(self) -> bool:
        return not self.refusal

    def needing_a_surge(self, why: str) -> "Evictability":
        if not (self and why):
            return self
        return replace(self, why_only_by_surge=why) if self.may_surge else Evictability(why)


class _Health(NamedTuple):
    ready: int
    why_unsettled: str


@dataclass(eq=False)
class Eligibility:
    """It remembers what it found of workloads and namespaces, so use one for one plan."""

    cluster: Cluster
    guard: Guard
    owners: Owners
    ledger: Ledger
    is_adopting: Callable[[], bool]
    now: float

    def __post_init__(self) -> None:
        self._workloads: dict[WorkloadKey, _Health] = {}
        self._has_adopted: dict[str, bool] = {}

    def evictable(self, pod: Pod, cause: Cause) -> Evictability:
        is_marked, info = is_movable(self.cluster, pod.info), pod.info
        if refusal := (
            self._why_never(pod, cause)
            or ("" if is_marked else self._why_unwise(pod, cause))
            or self._why_not_now(pod, cause)
        ):
            return Evictability(refusal)
        may_surge = cause is not Cause.MAKE_ROOM and bool(
            deployment_to_surge(self.cluster, self.owners, info)
        )
        is_alone = not (is_marked or info.template.runs_to_completion) and self._health_of(pod).ready < 2
        return Evictability("", may_surge).needing_a_surge(
            "it is its workload's only Ready replica" * is_alone
        )

    def fails_a_job(self, *pods: Pod) -> bool:
        """A Job that has not been read may have no failure to spare."""
        jobs = Counter(self.owners.of(pod.info) for pod in pods if pod.info.is_controlled_by("Job"))
        return any(job is None or job.spare_failures < count for job, count in jobs.items())

    def _why_never(self, pod: Pod, cause: Cause) -> str:
        info, policy = pod.info, self.cluster.policy
        if info.controller is None:
            return "no controller would recreate it"
        if info.controller.kind in _BOUND_TO_A_NODE or info.priority >= SYSTEM_CRITICAL_PRIORITY:
            return "it belongs to its node or to the system"
        if not self._comes_back(pod):
            return "another scheduler would place its replacement"
        if is_movable(self.cluster, info) is False:
            return f"it or its namespace has {MOVABLE_KEY}=false"
        if info.template.do_not_evict:
            return f"it has the annotation {info.template.do_not_evict}"
        if info.claims and self.cluster.volumes.local_nodes(info, policy.zone_label) == {info.node}:
            return "its volume is on this node"
        is_released = cause is Cause.HOT_NODE and policy.protection.release_on_hot_node
        if not is_released and self.guard.protects(pod, self.now):
            return "its SLO is low on error budget"
        return ""

    def _why_unwise(self, pod: Pod, cause: Cause) -> str:
        """What `movable` overrides."""
        info = pod.info
        if info.controller and info.controller.kind not in _KNOWN_TO_RECREATE:
            return f"its controller is a {info.controller.kind}, which may not recreate it"
        if info.template.runs_to_completion and cause is not Cause.MAKE_ROOM:
            return "it is a Job's"
        return f"it has {info.template.local_storage}" if info.template.local_storage else ""

    def _why_not_now(self, pod: Pod, cause: Cause) -> str:
        policy = self.cluster.policy
        if pod.info.terminating or pod.started_at is None or pod.workload is None:
            return "it is not running"
        if self.now - pod.started_at < policy.rebalance.min_pod_age:
            return "it is younger than rebalance.minPodAge"
        if pod.usage is None or pod.usage_at < self.cluster.node_load.fresh_since(self.now):
            return "its usage has not been measured lately"
        if self.ledger.is_backing_off(key_of(pod.workload), self.now):
            return "its workload's last move failed"
        if self.owners.is_unread(pod.info):
            return "its controller could not be read"
        if self.fails_a_job(pod):
            return "its Job could fail for good"
        is_job = pod.info.template.runs_to_completion and cause is Cause.MAKE_ROOM
        return "" if is_job else self._health_of(pod).why_unsettled

    def _comes_back(self, pod: Pod) -> bool:
        info = pod.info
        if pod.ours and ADOPTED_KEY not in info.annotations:
            return True
        new = info._replace(scheduler=DEFAULT_SCHEDULER) if pod.ours else info
        if (
            self.cluster.policy.mode is Mode.OBSERVE
        ):  # nothing is adopted yet, but the plan is that of Enforce
            return is_enabled(
                self.cluster.namespaces.get(info.namespace)
            ) and not self.cluster.why_unadoptable(new)
        if not (pod.ours or self._has_an_adopted_pod(info.namespace)):
            return False  # nothing shows that the webhook is registered
        return self.is_adopting() and self.cluster.would_adopt(new)

    def _has_an_adopted_pod(self, namespace: str) -> bool:
        if namespace not in self._has_adopted:
            pods = self.cluster.pods_by_name.get(namespace, {}).values()
            self._has_adopted[namespace] = namespace in self.cluster.our_pods_per_namespace and any(
                each.ours and ADOPTED_KEY in each.info.annotations for each in pods
            )
        return self._has_adopted[namespace]

    def _health_of(self, pod: Pod) -> _Health:
        assert pod.workload
        if pod.workload not in self._workloads:
            infos = [
                each.info for each in self.cluster.pods_of(pod.workload) if not each.is_future_replacement
            ]
            ready = sum(each.ready and not each.terminating for each in infos)
            labels = (*_REVISION_LABELS, *self.cluster.policy.revision_labels)
            if any(len({each.labels.get(label) for each in infos}) > 1 for label in labels):
                why = "its workload is in a rollout"
            elif ready < len(infos):
                why = "a pod of its workload is not Ready"
            else:
                why = "its workload has fewer replicas than it wants" * (
                    ready < (self.owners.wanted(pod.info) or 0)
                )
            self._workloads[pod.workload] = _Health(ready, why)
        return self._workloads[pod.workload]
