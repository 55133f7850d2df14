"""Whether a new node would help a waiting pod, and what that node must be like."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np
import orjson

from extender.evaluation.demand import REASONS, Verdict
from extender.evaluation.evaluator import passing
from extender.placement.waiting import WaitingPods
from extender.policy.autoscaler import AutoscalerKind
from extender.simulation.simulator import Simulator
from extender.state.cluster import Cluster
from extender.state.fields import Amounts, Json
from extender.state.node_columns import Mask
from extender.state.pod_info import PodInfo
from extender.state.pods import Pod
from extender.state.scheduling_rules import REQUIRED, read_rules
from extender.state.table import NO_ZONE

HOSTNAME = "kubernetes.io/hostname"
# Cluster Autoscaler adds no node for a pod under this priority, and a placeholder must not undo that.
_EXPENDABLE_PRIORITY = -10
# One broken kubelet must not stop a large cluster from growing.
_STALE_SHARE = 0.1


class Need(NamedTuple):
    pod: Pod
    constraints: Json  # the pod's, as far as they apply to a node that does not exist yet
    size: Amounts
    zones: frozenset[str] | None  # None: any


def admitting(cluster: Cluster, constraints: Json) -> Mask:
    return Simulator(cluster).admits(read_rules(constraints))


def ignoring_taints(constraints: Json) -> Json:
    return constraints | {"tolerations": [{"operator": "Exists"}]}


def terms_of(constraints: Json) -> list[Json]:
    required = ((constraints.get("affinity") or {}).get("nodeAffinity") or {}).get(REQUIRED)
    return [{"matchExpressions": []}] if required is None else required.get("nodeSelectorTerms") or []


def with_terms(constraints: Json, terms: list[list[Json]]) -> Json:
    """In place of all its affinity and spread. A term of no rules stands for any node."""
    rest = {key: value for key, value in constraints.items() if key in ("tolerations", "nodeSelector")}
    selector = {"nodeSelectorTerms": [{"matchExpressions": rules} for rules in terms]}
    return rest | {"affinity": {"nodeAffinity": {REQUIRED: selector}}} if all(terms) else rest


def for_new_node(pod: PodInfo) -> Json | None:
    """None if the pod is tied to nodes by name. Karpenter ignores a pod that names nodes in any way."""
    constraints, terms = orjson.loads(pod.template.rules.written), []
    for term in terms_of(constraints):
        rules = term.get("matchExpressions") or []
        by_name = [*(term.get("matchFields") or ()), *(each for each in rules if each["key"] == HOSTNAME)]
        if all(each["operator"] in ("NotIn", "Exists") for each in by_name):
            terms.append([each for each in rules if each["key"] != HOSTNAME])
    if not terms or HOSTNAME in constraints.get("nodeSelector", ()):
        return None
    return with_terms(constraints, terms)


class Needs:
    def __init__(self, cluster: Cluster, waiting: WaitingPods) -> None:
        self._cluster, self._waiting = cluster, waiting

    def has_waited(self, pod: Pod, now: float) -> bool:
        """Whether we refused the pod, and long enough ago."""
        waited, option = self._waiting.waited(pod, now), self._cluster.policy.autoscaler
        # An earlier process leaves no time on a pod that never relaxes.
        if waited is None and any(reason in pod.info.scheduler_message for reason in REASONS.values()):
            waited = now - pod.stage_since
        is_expendable = (
            option.kind is AutoscalerKind.CLUSTER_AUTOSCALER and pod.info.priority < _EXPENDABLE_PRIORITY
        )
        return waited is not None and waited >= option.after and not is_expendable

    def need_of(self, pod: Pod, now: float, claimed: Counter[str], sharers: int) -> Need | None:
        """`claimed` counts its group's placeholders by zone. `sharers` pods of the group still lack one."""
        cluster, info = self._cluster, pod.info
        constraints = for_new_node(info)
        is_tied = info.claims and (
            cluster.volumes.ties_of(info).selected_node
            or cluster.volumes.local_nodes(info, cluster.policy.zone_label) is not None
        )
        if (
            constraints is None
            or info.over_limit
            or is_tied
            or pod.counted_row is not None
            or not self._is_refused(pod, now)
        ):
            return None
        zones = None
        if (room := self.room_per_zone(pod, now)) is not None:
            # Dealt out in turn, so that no zone is asked to take more pods than its cap leaves room for.
            places = [zone for zone in sorted(room) for _ in range(min(room[zone] - claimed[zone], sharers))]
            if not (zones := frozenset(places[::sharers])):
                return None
        return Need(pod, constraints, self._size(pod, constraints), zones)

    def _is_refused(self, pod: Pod, now: float) -> bool:
        """By our rules, on fresh usage. An autoscaler sees for itself a pod that the stock filters refuse."""
        cluster, waiter = self._cluster, self._waiting.waiters.get(pod.info.uid)
        offered = waiter and (waiter.offered or waiter.ever_offered)
        among = self._waiting.mask_of(offered) if offered else None
        _, rows, verdicts, _, _ = Simulator(cluster).fit(
            pod, now, among=among, waited=self._waiting.waited(pod, now)
        )
        if not len(rows) or passing(verdicts).any():
            return False
        by_load = rows[np.isin(verdicts, (Verdict.CEILING, Verdict.NODE_SIGNAL, Verdict.STALE))]
        return int((~cluster.node_load.is_fresh(now)[by_load]).sum()) <= _STALE_SHARE * len(by_load)

    def room_per_zone(self, pod: Pod, now: float) -> dict[str, int] | None:
        """How many more pods of its group each zone that is open to it takes. None if any zone will do."""
        cluster, names = self._cluster, self._cluster.nodes.topology.zone_names
        if pod.info.claims and (home := cluster.volumes.ties_of(pod.info).zones) and NO_ZONE not in home:
            return {names[zone]: cluster.policy.autoscaler.max_placeholders for zone in home}
        if not pod.settings.zone_cap:
            return None
        with Simulator(cluster).evaluating(pod, now) as evaluator:
            cap, held = evaluator.demand.zone_cap or 0, evaluator.demand.siblings_per_zone
        room = dict.fromkeys(cluster.outages.down, cap) | {
            name: cap - held[zone] for zone, name in enumerate(names) if zone != NO_ZONE
        }
        room = {zone: left for zone, left in room.items() if left > 0 and self._may_be_in(pod, zone)}
        # A zone without a Ready node may be scaled to zero, but may as well be broken.
        return {zone: left for zone, left in room.items() if zone in cluster.outages.live} or room

    def _may_be_in(self, pod: Pod, zone: str) -> bool:
        rules, label = pod.info.template.rules, self._cluster.policy.zone_label
        return any(
            all(each.accepts(zone) for each in (*rules.node_selector, *term) if each.key == label)
            for term in rules.node_affinity
        )

    def _size(self, pod: Pod, constraints: Json) -> Amounts:
        """Autoscalers fill a node by requests, so this is what the pod needs to stay under its ceiling.

        It is cut to what the roomiest present node holds, since there may be no larger kind of node.
        """
        nodes = self._cluster.nodes
        wanted = np.maximum(np.divide(pod.estimate, pod.settings.ceiling), pod.request)
        shares = (nodes.table.allocatable / wanted[:, None]).min(axis=0)
        roomiest = nodes.at(int((shares * admitting(self._cluster, ignoring_taints(constraints))).argmax()))
        room = nodes.table.allocatable[:, roomiest.row].copy()
        for resident in roomiest.pods:
            if resident.stays_on_its_node:
                room -= resident.info.request
        cpu, memory = np.maximum(np.minimum(wanted, room), pod.info.request).tolist()
        return math.floor(cpu), math.floor(memory)
