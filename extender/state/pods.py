"""A pod as the cluster state tracks it, and what it has in common with others."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from extender._native.pods import PodProgress
from extender.policy.discovered import DiscoveredSlo
from extender.policy.pod_keys import RELEASED_KEY
from extender.policy.resolve import PodPolicy
from extender.state.fields import Amounts, shared
from extender.state.pod_info import PodInfo
from extender.state.profiles import NO_FORECASTS, Forecasts

DEFAULT_REQUEST: Amounts = (100, 200 * 2**20)
NAMED_GROUP = "group"
_BUILT_IN_REVISION_LABELS = ("pod-template-hash", "controller-revision-hash")
_CRON_SUFFIX = re.compile(r"-[0-9]{8,}$")


class GroupKey(NamedTuple):
    """Pods that share a zone cap and are spread from each other."""

    namespace: str
    kind: str
    name: str
    revision: tuple[str | None, ...]


class WorkloadKey(NamedTuple):
    """The pods of one Deployment, StatefulSet, CronJob or other owner, in all their revisions."""

    namespace: str
    kind: str
    name: str


class ProfileKey(NamedTuple):
    """The pods of a workload that are expected to use the same amount."""

    workload: WorkloadKey
    revision: str = ""  # the value of its revision label
    images: int = 0  # in place of that, where the controller sets none
    size: tuple[int, int] = (0, 0)  # of its requests, in steps of 41%
    has_own_estimate: bool = False


class ReservationKind(Enum):
    WOKEN = auto()  # the room that a waiting pod was woken for
    LIKELY = auto()  # our guess at the node that the scheduler is about to choose
    VOLUME = auto()  # the only zone offered to a pod whose volume is yet to be made
    MOVE = auto()  # by the rebalancer, for an evicted pod's replacement or a pod that it makes room for
    BINDING = auto()  # the Binding is being written, or may have been


class Reservation(NamedTuple):
    kind: ReservationKind
    node: str
    until: float
    source: str = ""  # the node that a replacement is to stay away from


class Resize(NamedTuple):
    """A running pod's requests were raised in place."""

    growth: Amounts
    at: float


class Expected(NamedTuple):
    """What a pod is expected to use. Replicas share one."""

    estimate: Amounts
    unstated_estimate: Amounts  # no higher than it would be without the pod's own word
    forecasts: Forecasts = NO_FORECASTS
    startup: Amounts = (0, 0)  # what its workload's pods use while they start
    is_measured: bool = False  # a pod of its own revision and size has been


@dataclass(slots=True, eq=False)
class Pod(PodProgress):
    """Change a tracked pod only inside `Cluster.without`, or the totals go wrong."""

    info: PodInfo
    settings: PodPolicy
    group: GroupKey | None
    profile_key: ProfileKey | None
    expected: Expected
    counted_row: int | None = None
    sampled: Amounts = (0, 0)  # how much of its usage the node's sample is known to hold
    replaces: str = ""  # its predecessor's UID, from its bind on

    @property
    def estimate(self) -> Amounts:
        return self.expected.estimate

    @property
    def forecasts(self) -> Forecasts:
        return self.expected.forecasts

    @property
    def workload(self) -> WorkloadKey | None:
        return self.profile_key.workload if self.profile_key else None

    @property
    def request(self) -> Amounts:
        return request_or_default(self.info.request)

    @property
    def is_evaluated(self) -> bool:
        return self.ours or self.observed

    @property
    def guards_its_node(self) -> bool:
        """Whether its ceiling holds for its neighbours. A pod on its way out has no headroom to guard."""
        return (self.ours or self.observed) and not self.info.terminating

    @property
    def is_assumed(self) -> bool:
        """Whether it is on a node or about to be. A volume alone also counts it on one, but only for load."""
        return bool(self.info.node or self.reservation or self.info.nominated_node)

    @property
    def is_pending(self) -> bool:
        return not (self.info.node or self.info.terminating or self.is_future_replacement)

    @property
    def stays_on_its_node(self) -> bool:
        """True of a DaemonSet's pod and of a static one."""
        return self.info.controller is not None and self.info.controller.kind in ("DaemonSet", "Node")

    @property
    def has_move_reservation(self) -> bool:
        return self.reservation is not None and self.reservation.kind is ReservationKind.MOVE

    @property
    def is_binding(self) -> bool:
        return self.reservation is not None and self.reservation.kind is ReservationKind.BINDING


def slo_names(pod: Pod) -> tuple[str, ...]:
    """Returns the name of its SLO, then those of the SLOs that this combines."""
    slo = pod.settings.slo
    return () if slo is None else (slo.name, *slo.parts) if isinstance(slo, DiscoveredSlo) else (slo.name,)


def owner_of(pod: Pod) -> WorkloadKey:
    """Returns its workload, or else the pod itself as one."""
    return pod.workload or WorkloadKey(pod.info.namespace, "Pod", pod.info.name)


def usage_of(pod: Pod) -> Amounts:
    """Returns the pod's last reading, or else its estimate."""
    cpu, memory = pod.usage or (None, None)
    return pod.estimate[0] if cpu is None else round(cpu), pod.estimate[1] if memory is None else round(
        memory
    )


def replacement_estimate(pod: Pod) -> Amounts:
    """Returns what the pod would count for on another node. Its load may follow it there."""
    cpu, memory = usage_of(pod)
    return max(cpu, pod.estimate[0]), max(memory, pod.estimate[1])


def request_or_default(request: Amounts) -> Amounts:
    if request[0] and request[1]:
        return request
    return request[0] or DEFAULT_REQUEST[0], request[1] or DEFAULT_REQUEST[1]


def _app_of(info: PodInfo) -> str | None:
    return info.labels.get("app") or info.labels.get("app.kubernetes.io/name")


def group_of(info: PodInfo, settings: PodPolicy, revision_labels: Sequence[str]) -> GroupKey | None:
    if RELEASED_KEY in info.labels:  # it is about to go, and its replacement needs its place in the zone
        return None
    if settings.group:
        # Every Deployment's pods have their own revision, so none can be part of this key.
        return GroupKey(info.namespace, NAMED_GROUP, settings.group, ())
    if settings.slo_group:
        kind, name = "SLO", settings.slo_group
    elif info.controller is not None:
        kind, name = info.controller.kind, info.controller.name
    elif app := _app_of(info):
        kind, name = "app", app
    else:
        return None
    return GroupKey(info.namespace, kind, name, tuple(map(info.labels.get, revision_labels)))


def recurs(info: PodInfo) -> bool:
    """False for what is usually run once under its name, such as a Job that no CronJob made."""
    if not info.is_controlled_by("Job"):
        return info.controller is None or not info.template.runs_to_completion
    return info.controller is not None and bool(_CRON_SUFFIX.search(info.controller.name))


def workload_of(info: PodInfo, revision_labels: Sequence[str]) -> WorkloadKey | None:
    if RELEASED_KEY in info.labels:
        return None
    if info.controller is None:
        app = _app_of(info)
        return WorkloadKey(info.namespace, "app", app) if app else None
    kind, name, _ = info.controller
    if kind == "Job":
        name = _CRON_SUFFIX.sub("", name)
    for label in (*revision_labels, "pod-template-hash"):
        if label in info.labels:
            name = name.removesuffix(f"-{info.labels[label]}")
    return WorkloadKey(info.namespace, kind, name)


def profile_key_of(
    workload: WorkloadKey, info: PodInfo, settings: PodPolicy, revision_labels: Sequence[str]
) -> ProfileKey:
    labels = (*revision_labels, *_BUILT_IN_REVISION_LABELS)
    revision = next(filter(None, map(info.labels.get, labels)), "")
    images = 0 if revision else info.template.images
    return ProfileKey(workload, revision, images, size_of(info.request), settings.estimate != (None, None))


def size_of(request: Amounts) -> tuple[int, int]:
    """Two steps for each doubling, so that a VPA's small corrections mostly keep the size."""
    cpu, memory = request_or_default(request)
    return shared((round(2 * math.log2(cpu)), round(2 * math.log2(memory))))


def is_similar_size(one: ProfileKey, other: ProfileKey) -> bool:
    """Whether neither requests more than about twice what the other does."""
    return all(abs(mine - theirs) <= 2 for mine, theirs in zip(one.size, other.size, strict=True))
