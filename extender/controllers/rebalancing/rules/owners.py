"""What a pod's controller wants: how many replicas, whether one more may run, and what an eviction costs."""

import math
from typing import NamedTuple

from extender.state.fields import Json, condition, section, sections, shared, whole_number
from extender.state.pod_info import Owner, PodInfo

PATHS = {
    "ReplicaSet": "/apis/apps/v1/replicasets",
    "Deployment": "/apis/apps/v1/deployments",
    "StatefulSet": "/apis/apps/v1/statefulsets",
    "ReplicationController": "/api/v1/replicationcontrollers",
    "Job": "/apis/batch/v1/jobs",
}
_SIGNAL_EXIT_CODES = frozenset({1, 2, 130, 137, 143, 255})  # with which programs end on SIGTERM or SIGKILL


class OwnerSpec(NamedTuple):
    uid: str
    replicas: int = 0
    deployment: Owner | None = None  # of a ReplicaSet
    may_surge: bool = False  # of a Deployment
    min_ready_seconds: int = 0
    cannot_create: bool = False  # a quota or an admission rule refuses its pods
    spare_failures: float = 0  # how many pods a Job can lose to evictions


class Owners:
    def __init__(self) -> None:
        self.by_kind: dict[str, dict[tuple[str, str], OwnerSpec]] = {kind: {} for kind in PATHS}
        self.unread: set[str] = set()  # the kinds that are watched, and have yet to be listed

    def get(self, namespace: str, owner: Owner | None) -> OwnerSpec | None:
        found = self.by_kind.get(owner.kind, {}).get((namespace, owner.name)) if owner else None
        return found if found and owner and found.uid == owner.uid else None

    def of(self, pod: PodInfo) -> OwnerSpec | None:
        return self.get(pod.namespace, pod.controller)

    def is_unread(self, pod: PodInfo) -> bool:
        kinds = (
            ("ReplicaSet", "Deployment") if pod.is_controlled_by("ReplicaSet") else (pod.controller or ())[:1]
        )
        return not self.unread.isdisjoint(kinds)

    def wanted(self, pod: PodInfo) -> int | None:
        """Returns how many replicas the pod's workload wants, if that is known."""
        own = self.of(pod)
        return own and (self.get(pod.namespace, own.deployment) or own).replicas


def read_owner(kind: str, obj: Json) -> OwnerSpec | None:
    """Returns None for one that wants no pods, as the ReplicaSets of past revisions do."""
    metadata, spec, status = obj["metadata"], section(obj, "spec", kind), section(obj, "status", kind)
    if kind == "Job":
        return (
            OwnerSpec(metadata["uid"], spare_failures=_spare_failures(spec, status))
            if status.get("active")
            else None
        )
    if not (replicas := whole_number(spec, "replicas", kind)) or metadata.get("deletionTimestamp"):
        return None
    parents = (each for each in sections(metadata, "ownerReferences", kind) if each.get("controller"))
    parent = next((Owner(shared(each["kind"]), each["name"], each["uid"]) for each in parents), None)
    strategy = section(spec, "strategy", kind)
    max_surge = str(section(strategy, "rollingUpdate", kind).get("maxSurge", 1))
    return OwnerSpec(
        metadata["uid"],
        replicas,
        parent if parent and parent.kind == "Deployment" else None,
        may_surge=strategy.get("type") == "RollingUpdate" and bool(max_surge.strip("0%")),
        min_ready_seconds=whole_number(spec, "minReadySeconds", kind),
        cannot_create=condition(status, "ReplicaFailure", kind).get("status") == "True",
    )


def _spare_failures(spec: Json, status: Json) -> float:
    """The first rule that a failed pod meets decides. We cannot know how an evicted pod will exit."""
    if spec.get("activeDeadlineSeconds"):
        return 0  # the work that is lost may not fit in the time that is left
    is_always_met = True
    for rule in sections(section(spec, "podFailurePolicy", "Job"), "rules", "Job"):
        codes, action = section(rule, "onExitCodes", "Job"), rule.get("action")
        is_disruption = any(
            each.get("type") == "DisruptionTarget" and each.get("status", "True") == "True"
            for each in sections(rule, "onPodConditions", "Job")
        )
        may_exit_so = codes.get("operator") == "NotIn" or _SIGNAL_EXIT_CODES.intersection(
            codes.get("values", ())
        )
        if (is_disruption or may_exit_so) and action in ("FailJob", "FailIndex"):
            return 0
        if is_disruption and action == "Ignore" and is_always_met:
            return math.inf
        if is_disruption:
            break
        is_always_met &= not (may_exit_so and action == "Count")
    limit = min(spec.get("backoffLimit", 6), spec.get("backoffLimitPerIndex", math.inf))
    uncounted = section(status, "uncountedTerminatedPods", "Job").get("failed") or ()
    return float(limit - status.get("failed", 0) - status.get("terminating", 0) - len(uncounted))
