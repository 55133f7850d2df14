"""Which placeholders to create and remove."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from extender.controllers.autoscaling.rules.annotations import FULL_PREFIX
from extender.controllers.autoscaling.rules.backoff import key_of
from extender.controllers.autoscaling.rules.needs import Needs
from extender.controllers.autoscaling.rules.open_requests import OpenRequests
from extender.controllers.autoscaling.rules.placeholders import Placeholder, placeholders_in
from extender.controllers.autoscaling.rules.request import Request, allowed_nodes
from extender.placement.waiting import WaitingPods
from extender.policy.autoscaler import AutoscalerKind
from extender.policy.document import Policy
from extender.policy.install import install_of
from extender.state.cluster import Cluster
from extender.state.node_info import NodeInfo
from extender.state.pods import Pod

_LABELS_KEPT_SECONDS = 10.0  # so that they outlast the gap between two rounds


class Create(NamedTuple):
    request: Request
    present: list[NodeInfo]


class Remove(NamedTuple):
    placeholder: Placeholder
    why: str


class Label(NamedTuple):
    node: str
    is_full: bool


class Pause(NamedTuple):
    pod: Pod
    why: str
    until: float


Change = Create | Remove | Label | Pause


def why_passive(policy: Policy) -> str:
    """Empty where the cluster is to be changed."""
    if policy.autoscaler.kind is AutoscalerKind.NONE:
        return "autoscaler.kind is None"
    if not policy.enforces:
        return f"the policy is in {policy.mode} mode"
    return "autoscaler.dryRun is on" if policy.autoscaler.dry_run else ""


class ScaleUp:
    def __init__(self, cluster: Cluster, waiting: WaitingPods, namespace: str) -> None:
        self.namespace, self.label = namespace, FULL_PREFIX + install_of(cluster.scheduler_name)
        self.requests = OpenRequests(cluster)
        self._cluster, self._needs = cluster, Needs(cluster, waiting)
        self._labels_needed_at = -math.inf

    def plan(self, now: float) -> Iterator[Change | None]:
        """In the order in which they are to be made. The cluster may change at each yield."""
        cluster, policy = self._cluster, self._cluster.policy
        placeholders, passive = placeholders_in(cluster, self.namespace), why_passive(policy)
        self.requests.backoff.expire(now)
        if passive:
            self.requests.clear()
            yield from (Remove(each, passive) for each in placeholders)
            yield from self._unlabel()
            placeholders = []
        if policy.autoscaler.kind is AutoscalerKind.NONE:
            self.requests.backoff.records = {}
            return
        due: list[Pod] = []
        for pod in list(cluster.pending):
            due += [pod] if self._needs.has_waited(pod, now) else []
            yield None
        yield from self.requests.follow(placeholders, {key_of(pod): pod for pod in due}, now)
        kept = 0
        for each in placeholders:
            why = self._why_remove(each, kept, now)
            kept += not why
            yield Remove(each, why) if why else None
        if kept < len(placeholders):
            return  # their names and places are free once the watch shows them gone
        labelled: set[str] = set()
        for each in placeholders:
            if each.pod and (request := self.requests.by_pod.get(each.pod.info.uid)):
                yield from self._label(request, labelled, now)
        for change in self._ask(due, placeholders, now) if cluster.node_load.has_source(now) else ():
            if isinstance(change, Create) and not passive:
                yield from self._label(change.request, labelled, now)
            yield change
        if not passive and now - self._labels_needed_at >= _LABELS_KEPT_SECONDS:
            yield from self._unlabel()

    def _why_remove(self, placeholder: Placeholder, older: int, now: float) -> str:
        pod, option = placeholder.pod, self._cluster.policy.autoscaler
        if pod is None or pod not in self._cluster.pending or pod.info.uid not in self.requests.by_pod:
            return f"the pod was placed on {pod.info.node}" if pod and pod.info.node else "the pod is gone"
        if placeholder.info.node:
            return "it was bound without the extender"
        if placeholder.kind is not option.kind:
            return f"autoscaler.kind is now {option.kind}"
        if outcome := self.requests.by_pod[pod.info.uid].outcome:
            return outcome.value
        if older >= option.max_placeholders:
            return "there are more than autoscaler.maxPlaceholders"
        if (room := self._needs.room_per_zone(pod, now)) is None:
            return ""
        # The last of its group need no longer leave some zones to its siblings.
        is_last = not any(each.group == pod.group and each is not pod for each in self._cluster.pending)
        zones = placeholder.zones or frozenset()
        is_right = zones == room.keys() if is_last else zones <= room.keys()
        return "" if zones and is_right else "the zones that are open to the pod have changed"

    def _ask(self, due: list[Pod], placeholders: list[Placeholder], now: float) -> Iterator[Change | None]:
        cluster, served, paused = self._cluster, {each.pod for each in placeholders}, set()
        room = cluster.policy.autoscaler.max_placeholders - len(placeholders)
        due = [pod for pod in due if pod not in served]
        due.sort(key=lambda pod: (-pod.info.priority, pod.stage_since, pod.info.name))
        sharers = Counter(pod.group or pod for pod in due)
        claimed: defaultdict[object, Counter[str]] = defaultdict(Counter)
        for each in placeholders:
            claimed[each.pod and (each.pod.group or each.pod)].update(each.zones or ())
        for pod in due:
            yield None
            group, workload = pod.group or pod, key_of(pod)
            sharers[group] -= 1
            if room <= 0:
                return
            if pod not in cluster.pending or workload in paused:
                continue
            need = self._needs.need_of(pod, now, claimed[group], min(sharers[group] + 1, room))
            if need and (pause := self.requests.backoff.pause_of(workload)):
                paused.add(workload)
                yield Pause(pod, *pause)
            elif need:
                present = allowed_nodes(cluster, need.constraints)
                avoided = frozenset(node.name for node in present)
                # A node that has just come may yet take this pod.
                if avoided and avoided.isdisjoint(self.requests.awaited):
                    claimed[group].update(need.zones or ())
                    room -= 1
                    yield Create(self.requests.draft(need, avoided, now), present)

    def _label(self, request: Request, labelled: set[str], now: float) -> list[Label]:
        if self._cluster.policy.autoscaler.kind is not AutoscalerKind.KARPENTER:
            return []
        self._labels_needed_at, names = now, sorted(request.avoided - labelled)
        labelled.update(names)
        nodes = (node.info for name in names if (node := self._cluster.nodes.get(name)))
        return [Label(info.name, True) for info in nodes if info and self.label not in info.labels]

    def _unlabel(self) -> list[Label]:
        return [Label(node.name, False) for node in self._cluster.nodes.known() if self.label in node.labels]
