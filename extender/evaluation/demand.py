"""What one pod needs, worked out once so that the kernels can evaluate each node cheaply."""

import math
from array import array
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from extender.policy.document import Strategy, WhenStale
from extender.policy.resolve import PodPolicy
from extender.state.cluster import Cluster
from extender.state.fields import Amounts
from extender.state.groups import Group
from extender.state.multisets import counts_of
from extender.state.pod_info import PodInfo
from extender.state.pods import Pod, ReservationKind
from extender.state.profiles import NO_FORECASTS, Forecasts
from extender.state.table import NO_ZONE
from extender.state.zone_outages import ZoneOutages

# The kernels have the same.
LARGE_POD_MARGIN = 0.10
IDLE_SHARE = 0.15

SYSTEM_CRITICAL_PRIORITY = 2_000_000_000
_CHART_TEST = {"app.kubernetes.io/name": "slo-scheduler", "app.kubernetes.io/component": "test"}


class Verdict(IntEnum):
    PASS = 0
    RELAXED = 1
    UNKNOWN_NODE = 2
    NO_ZONE = 3
    ZONE_CAP = 4
    STALE = 5
    CEILING = 6
    OTHER_ZONE = 7
    BINDING_ELSEWHERE = 8
    ROOM_KEPT = 9
    NODE_SIGNAL = 10

    @property
    def passes(self) -> bool:
        return self <= Verdict.RELAXED


# Constant on purpose: a reason that changes rewrites the pod's condition, which makes the scheduler
# retry at once. They hold no percent sign, which the scheduler's Event would garble.
REASONS: dict[Verdict, str] = {
    Verdict.UNKNOWN_NODE: "node(s) were not yet known to slo-extender",
    Verdict.NO_ZONE: "node(s) had no zone label, which the pod's zone cap needs",
    Verdict.ZONE_CAP: "node(s) were in a zone at the pod's zone cap",
    Verdict.STALE: "node(s) had no fresh usage sample",
    Verdict.CEILING: "node(s) would exceed the utilization ceiling",
    Verdict.OTHER_ZONE: "node(s) were outside the zone reserved for the pod's volume",
    Verdict.BINDING_ELSEWHERE: "node(s) were not the node that the pod may already be bound to",
    Verdict.ROOM_KEPT: "node(s) were ruled out by the room that is kept for a moved pod",
    Verdict.NODE_SIGNAL: "node(s) had a node signal over its max",
}


class Scorer(IntEnum):
    SPREAD = 0
    BINPACK = 1
    LEAST_REQUESTED = 2
    MOST_REQUESTED = 3
    STOCK = 4  # stands in for the built-in scorers that scheduler-config turns off


# What the most crowded zone and node lose against the least, as a share of a node. Under a packing
# strategy siblings only break ties, or a Job's pods would open every node.
SIBLING_WEIGHTS: dict[Scorer, tuple[float, float]] = {
    Scorer.SPREAD: (0.25, 0.15),
    Scorer.LEAST_REQUESTED: (0.25, 0.15),
    Scorer.BINPACK: (0.001, 0.0005),
    Scorer.MOST_REQUESTED: (0.001, 0.0005),
    Scorer.STOCK: (0.0, 0.0),
}
_SCORERS = {strategy: Scorer[strategy.name] for strategy in Strategy}
_PACKING = (Scorer.BINPACK, Scorer.MOST_REQUESTED)
# Weights count in full where a full node's load would swing by this share. Steadier load does not surprise
# critical work, and room that is kept beside it only overloads the other nodes.
_FULL_SWING = 0.22
_ONE_EMPTY_ZONE = array("i", [0])


class Demand(NamedTuple):
    estimate: Amounts
    request: Amounts
    ceiling: tuple[float, float]
    relax_limit: tuple[float, float]
    fresh_since: float  # an older sample is stale
    reject_stale: bool
    exempt: bool  # from the ceiling
    may_relax: bool
    zone_cap: int | None
    zone_verdicts: bytes  # by zone number
    scorer: Scorer
    zone_weight: float
    node_weight: float
    siblings_per_zone: "array[int]"
    siblings_per_row: dict[int, int]
    forecasts: Forecasts = NO_FORECASTS
    risk_weight: float = 0.0  # 0 where every pod has the same, so that weights play no part
    weighted_size: float = 0.0  # weights count in full on a node with up to this much CPU
    by_request: bool = False  # a stale node's pods count by their requests too
    is_replacement: bool = False  # the pods that are gone since a node's sample do not count
    packed_by: tuple[tuple[str, int], ...] = ()  # the extended resources that it is packed by
    # For the evaluator's last resorts.
    may_waive: bool = False
    can_relax: bool = False  # its class relaxes, sooner or later
    is_system_critical: bool = False
    volume_row: int = -1  # the one node that has its volume


def demand_of(
    cluster: Cluster,
    pod: Pod,
    settings: PodPolicy,
    now: float,
    waited: float | None,
    may_waive: bool,
    group: Group,
    zones: int = 0,
    outages: ZoneOutages | None = None,
) -> Demand:
    """`group` counts the pod's siblings. Neither it nor the table may count the pod itself.

    `waited` is the time since its first refusal, or None to rule out relaxing.
    """
    policy = cluster.policy
    per_zone = _ONE_EMPTY_ZONE * max(zones, len(cluster.nodes.topology.zone_names))
    for zone, count in group.per_zone.items():
        per_zone[zone] = count
    for zone in cluster.zone_reservations.zones_reserved_against(pod):
        per_zone[zone] += 1
    size = group.size + 1
    for other in _of_other_revisions(cluster, pod) if settings.group else ():
        size -= 1
        if other.counted_zone is not None:
            per_zone[other.counted_zone] -= 1
    cap = cluster.zone_cap(settings.zone_cap, size, outages) if settings.zone_cap else None
    scorer = _SCORERS[settings.strategy] if policy.enforces or pod.observed else Scorer.STOCK
    is_weighted = cluster.nodes.has_other_weights(settings.risk_weight)
    return Demand(
        estimate=pod.estimate,
        request=pod.request,
        ceiling=settings.ceiling,
        relax_limit=(policy.relax_limit.cpu, policy.relax_limit.memory),
        fresh_since=cluster.node_load.fresh_since(now),
        reject_stale=policy.utilization.when_stale is WhenStale.REJECT
        or (cluster.awaits_first_sample and settings.relax_after == math.inf),
        exempt=pod.info.is_controlled_by("DaemonSet") or _is_chart_test(cluster, pod.info),
        may_relax=waited is not None and waited >= settings.relax_after,
        zone_cap=cap,
        zone_verdicts=bytes(len(per_zone)) if cap is None else _filter_zones(cluster, pod, per_zone, cap),
        scorer=scorer,
        zone_weight=SIBLING_WEIGHTS[scorer][0] * settings.spread_strength,
        node_weight=SIBLING_WEIGHTS[scorer][1] * settings.spread_strength,
        siblings_per_zone=per_zone,
        siblings_per_row=counts_of(group.rows),
        forecasts=pod.forecasts,
        risk_weight=settings.risk_weight if is_weighted else 0.0,
        weighted_size=cluster.nodes.table.volatility(pod) / _FULL_SWING**2 if is_weighted else 0.0,
        packed_by=_extended(pod.info) if pod.info.template.other_requests and scorer in _PACKING else (),
        may_waive=may_waive,
        can_relax=settings.relax_after < math.inf,
        is_system_critical=pod.info.priority >= SYSTEM_CRITICAL_PRIORITY,
        volume_row=_volume_row(cluster, pod.info) if pod.info.claims else -1,
    )


def _is_chart_test(cluster: Cluster, pod: PodInfo) -> bool:
    """`helm test` asks whether pods get bound, and its pod ends at once."""
    return pod.namespace in cluster.system_namespaces and _CHART_TEST.items() <= pod.labels.items()


def _of_other_revisions(cluster: Cluster, pod: Pod) -> Iterator[Pod]:
    """A named group spans revisions. Were a pod's own predecessors to count, its rollout could not go on."""
    labels = cluster.policy.revision_labels
    for other in cluster.pods_of(pod.workload) if pod.workload else ():
        is_counted = other.group == pod.group and not (other.info.terminating or other.info.gated)
        if is_counted and any(other.info.labels.get(key) != pod.info.labels.get(key) for key in labels):
            yield other


def _extended(pod: PodInfo) -> tuple[tuple[str, int], ...]:
    """Kubernetes' own resources, such as ephemeral-storage, have no domain in their names."""
    return tuple(each for each in pod.template.other_requests if "/" in each[0])


def _volume_row(cluster: Cluster, pod: PodInfo) -> int:
    names = cluster.volumes.local_nodes(pod, cluster.policy.zone_label) or ()
    return cluster.nodes.row_of[min(names)] if len(names) == 1 else -1


def _filter_zones(cluster: Cluster, pod: Pod, per_zone: Sequence[int], cap: int) -> bytes:
    passes, is_full = Verdict.PASS, Verdict.ZONE_CAP
    verdicts = [passes if count < cap else is_full for count in per_zone]
    verdicts[NO_ZONE] = Verdict.NO_ZONE
    if not pod.info.claims:
        return bytes(verdicts)
    home = _home_zones(cluster, pod)
    # A regional disk has a choice of zones, and needs the exception only when all of them are full.
    if not any(verdicts[zone] is Verdict.PASS for zone in home):
        for zone in home:
            verdicts[zone] = Verdict.PASS
    return bytes(verdicts)


def _home_zones(cluster: Cluster, pod: Pod) -> frozenset[int]:
    """Where the pod's volume is, or is being made. Refusing the pod there would strand it."""
    ties = cluster.volumes.ties_of(pod.info)
    if ties.zones:
        return ties.zones
    reserved = (
        pod.reservation.node if pod.reservation and pod.reservation.kind is ReservationKind.VOLUME else ""
    )
    node = cluster.nodes.get(ties.selected_node or reserved)
    return frozenset([node.zone] if node else [])
