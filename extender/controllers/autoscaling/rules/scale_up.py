"""Which placeholders to create and remove."""

import math
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from extender.controllers.autoscaling.rules.annotations import FULL_PREFIX
from extender.controllers.autoscaling.rules.asking import Asking, Pause
from extender.controllers.autoscaling.rules.backoff import key_of
from extender.controllers.autoscaling.rules.needs import Attempt, Queue, QueueKey, Refusals, queues_of
from extender.controllers.autoscaling.rules.open_requests import (
    PROVISIONING_SECONDS,
    OpenRequests,
    siblings_of,
)
from extender.controllers.autoscaling.rules.placeholders import placeholders_in
from extender.controllers.autoscaling.rules.request import Request
from extender.controllers.autoscaling.rules.scale_down import ScaleDown
from extender.placement.waiting import WaitingPods
from extender.policy.autoscaler import AutoscalerKind
from extender.policy.document import Policy
from extender.policy.install import install_of
from extender.simulation.diagnosis import rows_in
from extender.state.cluster import Cluster
from extender.state.pod_info import PodInfo
from extender.state.pods import Pod
from extender.wording import duration

# Labels outlast the gap between two rounds, and stay the longer the more it took to write them.
_LABELS_KEPT_SECONDS, _SECONDS_A_LABEL = 10.0, 0.2
_UNLABELLED_PER_PLAN = 100
_UNANSWERED_SECONDS = 300.0
# Both autoscalers decide within 10 s. A smaller placeholder then fits the node that is on its way, if any.
_DECISION_SECONDS = 20.0
_BURST_SECONDS = 5.0
_DELETE_AGAIN_SECONDS = 10.0


class Remove(NamedTuple):
    placeholder: PodInfo
    why: str


class Label(NamedTuple):
    node: str
    is_full: bool


Change = Request | Remove | Label | Pause


def why_passive(policy: Policy) -> str:
    """Empty where the cluster is to be changed."""
    if policy.autoscaler.kind is AutoscalerKind.NONE:
        return "autoscaler.kind is None"
    if not policy.enforces:
        return f"the policy is in {policy.mode} mode"
    return "autoscaler.dryRun is on" if policy.autoscaler.dry_run else ""


class ScaleUp:
    def __init__(self, cluster: Cluster, waiting: WaitingPods, scale_down: ScaleDown, namespace: str) -> None:
        self.namespace, self.label = namespace, FULL_PREFIX + install_of(cluster.scheduler_name)
        self.requests = OpenRequests(cluster)
        self._cluster, self._refusals, self._scale_down = cluster, Refusals(cluster, waiting), scale_down
        self._attempts: dict[Hashable, Attempt] = {}
        self._labels_needed_at = self._deleted_again_at = -math.inf

    def plan(self, now: float) -> Iterator[Change | None]:
        """In the order in which they are to be made. The cluster may change at each yield."""
        cluster, policy = self._cluster, self._cluster.policy
        placeholders, passive = placeholders_in(cluster, self.namespace), why_passive(policy)
        self.requests.backoff.expire(now)
        # The API server deletes in two writes, and may stop between them. Nothing waits for these, since a
        # finalizer may hold one.
        if now - self._deleted_again_at >= _DELETE_AGAIN_SECONDS:
            for each in placeholders_in(cluster, self.namespace, terminating=True):
                self._deleted_again_at = now
                yield Remove(each, "its deletion did not finish")
        if why := passive or ("" if cluster.autoscalers.served else "no autoscaler is found"):
            self.requests.clear()
            yield from (Remove(each, why) for each in placeholders)
            yield from self._unlabel()
            placeholders = []
        if policy.autoscaler.kind is AutoscalerKind.NONE:
            self.requests.backoff.records = {}
        if not cluster.autoscalers.served:
            return
        for request in self.requests.live():
            request.uid *= any(each.uid == request.uid for each in placeholders)
        due = [pod for pod in self._scale_down.displaced if pod.info.uid in cluster.pods]
        due_in = {}
        for pod in list(cluster.pending):
            due_in[pod] = self._refusals.due_in(pod, now)
            yield None
        # Pods that came together are packed together, or each instant of their burst would buy a node.
        if min(due_in.values(), default=math.inf) <= 0:
            early = min(_BURST_SECONDS, policy.autoscaler.after / 2)
            due += [pod for pod, seconds in due_in.items() if seconds <= early]
        yield from self.requests.follow({key_of(pod): pod for pod in due}, now)
        removals, wanted = list[Remove](), set(due)
        for each in placeholders:
            why = self._why_remove(each, wanted, placeholders.index(each) - len(removals), now)
            removals += [Remove(each, why)] if why else []
        if removals:
            yield from removals
            return  # their names and places are free once the watch shows them gone
        labelled: set[str] = set()
        for request in self.requests.live():
            yield from self._label(request, labelled, now)
        for change in self._ask(due, placeholders, now) if cluster.node_load.has_source(now) else ():
            if isinstance(change, Request) and not passive:
                yield from self._label(change, labelled, now)
            yield change
        unused_for = now - self._labels_needed_at
        if not passive and unused_for >= _LABELS_KEPT_SECONDS:
            labels = self._unlabel()
            yield from labels[:_UNLABELLED_PER_PLAN] if unused_for >= _SECONDS_A_LABEL * len(labels) else ()

    def is_still_needed(self, request: Request, now: float) -> bool:
        """A node may have come since the plan began."""
        pods, pending = request.need.pods, self._cluster.pending
        are_unplaced = all(
            pod in self._scale_down.displaced or (pod in pending and not pod.reservation) for pod in pods
        )
        return are_unplaced and self._refusals.refusing_nodes(pods[0], now) is not None

    def _why_remove(self, placeholder: PodInfo, due: set[Pod], older: int, now: float) -> str:
        cluster, request = self._cluster, self.requests.by_name.get(placeholder.name)
        if request is None or request.uid != placeholder.uid:
            return "it is left from an earlier request"
        need = request.need
        if pod := next((each for each in need.pods if each not in due), None):
            if pod.info.uid not in cluster.pods:
                return "the pod is gone"
            return "the pod no longer needs room"
        if placeholder.node:
            return "it was bound without the extender"
        if need.kind not in cluster.autoscalers.served:
            return f"the autoscaler is no longer {need.kind}"
        if request.outcome:
            return request.outcome.value
        if older >= cluster.policy.autoscaler.max_placeholders:
            return "there are more than autoscaler.maxPlaceholders"
        if request.siblings != siblings_of(cluster, need):
            return "the zones that are open to the pod have changed"
        may_cut = need.is_oversized and not need.attempt.is_cut
        patience = (
            max(2 * cluster.policy.autoscaler.after, _DECISION_SECONDS) if may_cut else _UNANSWERED_SECONDS
        )
        if request.arrivals or now - request.made_at < patience:
            return ""
        if (
            not may_cut
            and now - request.made_at < PROVISIONING_SECONDS
            and request.has_node_on_its_way(cluster)
        ):
            return ""
        self._attempts[need.key.asker] = Attempt(need.attempt.number + (not may_cut), may_cut)
        return f"no node came in {duration(now - request.made_at)}"

    def _ask(self, due: list[Pod], placeholders: list[PodInfo], now: float) -> Iterator[Change | None]:
        live = {request.need: request for request in self.requests.live()}
        served, unserved = {pod for need in live for pod in need.pods}, []
        paused: set[str] = set()
        for pod in due:
            if pod in served or (pod.counted_row is not None and not pod.info.node) or key_of(pod) in paused:
                continue
            if pause := self.requests.backoff.pause_of(key_of(pod)):
                paused.add(key_of(pod))
                yield Pause(pod, *pause)
            else:
                unserved.append(pod)
        queues: dict[QueueKey, Queue] = {}
        yield from queues_of(self._cluster, unserved, queues, now)
        keys = {key.asker for key in (*queues, *(need.key for need in live))}
        self._attempts = {key: each for key, each in self._attempts.items() if key in keys}
        outdated = self._scale_down.upgrades.outdated
        asking = Asking(self._cluster, self._refusals, list(live), self._attempts, outdated, now)
        yield from asking.plan(list(queues.values()))
        for need in asking.needs:
            yield self.requests.draft(need, now)
        if asking.gives_way:
            name, why = live[asking.gives_way].name, "another pool or team has fewer placeholders"
            yield from (Remove(each, why) for each in placeholders if each.name == name)

    def _label(self, request: Request, labelled: set[str], now: float) -> list[Label]:
        """Only a node with room for the placeholder's requests needs the label."""
        if request.need.kind is not AutoscalerKind.KARPENTER:
            return []
        self._labels_needed_at, table = now, self._cluster.nodes.table
        has_room = (request.need.size() <= (table.allocatable - table.requested).T).all(axis=1)
        is_bare = table.nodes.exists & (table.nodes.label(self.label).of_row == 0)
        names = {table.nodes.at(row).name for row in rows_in(has_room & is_bare).tolist()}
        names = names & request.avoided.keys() - labelled
        labelled.update(names)
        return [Label(name, True) for name in sorted(names)]

    def _unlabel(self) -> list[Label]:
        nodes = self._cluster.nodes.table.nodes
        return [
            Label(nodes.at(row).name, False) for row in rows_in(nodes.label(self.label).of_row > 0).tolist()
        ]
