"""Follows one request for a node, until it is plain whether the nodes that came have helped."""

from dataclasses import dataclass, field
from enum import Enum
from operator import ge

from extender.controllers.autoscaling.rules.backoff import key_of
from extender.controllers.autoscaling.rules.constraints import INSTANCE_TYPE, ignoring_taints
from extender.controllers.autoscaling.rules.needs import RETRY_SECONDS, START_UP_SECONDS, Need
from extender.simulation.simulator import Simulator
from extender.state.cluster import Cluster
from extender.state.fields import Json
from extender.state.node_columns import Mask
from extender.state.node_info import NodeInfo
from extender.state.nodes import Node
from extender.state.scheduling_rules import read_rules


class ScaleUpOutcome(Enum):
    HELPED = "the new nodes have taken as many waiting pods as they can"
    TAKEN = "other pods filled the new nodes"
    UNUSED = "no waiting pod went to the new nodes"
    OUTDATED = "a node that was there before now takes it"


def admitting(cluster: Cluster, constraints: Json) -> Mask:
    return Simulator(cluster).admits(read_rules(constraints))


@dataclass(eq=False)
class Request:
    need: Need
    name: str  # of its placeholder
    avoided: dict[str, NodeInfo]  # the nodes that its placeholder does not fit
    known: frozenset[str]  # those that were Ready when it was made
    waiters: frozenset[str]  # the UIDs of the pods that waited then
    siblings: object  # what its domain was chosen by
    made_at: float
    active_at: float  # when it last had a placeholder
    uid: str = ""  # of its placeholder, while it has one
    outcome: ScaleUpOutcome | None = None
    arrivals: list[Node] = field(default_factory=list)  # Ready, of the right kind, and not avoided
    awaited: frozenset[str] = frozenset()  # those of them whose taints let the pod in
    _arrived_at: dict[str, float] = field(default_factory=dict)
    _usable_at: dict[str, float] = field(default_factory=dict)

    @property
    def workload(self) -> str:
        return key_of(self.need.pod)

    @property
    def new_nodes(self) -> list[Node]:
        return [node for node in self.arrivals if node.name not in self.known]

    def is_answered_by(self, cluster: Cluster, node: Node) -> bool:
        """Whether the autoscaler may be counting on this node for the placeholder."""
        is_candidate = node.name not in self.avoided and node.info and self._could_hold(cluster, node.info)
        return bool(is_candidate and admitting(cluster, self.need.constraints)[node.row])

    def _could_hold(self, cluster: Cluster, node: NodeInfo) -> bool:
        """False for a node that must have come for other pods."""
        pod, like = self.need.pod.info, self.need.node
        is_alike = node.labels.get(INSTANCE_TYPE) == like.labels.get(INSTANCE_TYPE)
        return all(map(ge, node.allocatable, pod.request)) and all(
            node.others.get(name, 0) >= amount or (is_alike and cluster.is_served_by_dra(name))
            for name, amount in pod.template.other_requests
        )

    def has_node_on_its_way(self, cluster: Cluster) -> bool:
        is_launched = any(not each.node for each in cluster.autoscalers.node_claims.values())
        since = cluster.nodes.opened_since(self.made_at)
        return is_launched or any((node := cluster.nodes.at(row).info) and not node.ready for row in since)

    def has_helped_its_workload(self) -> bool:
        return any(pod.info.node and key_of(pod) == self.workload for n in self.new_nodes for pod in n.pods)

    def look(self, cluster: Cluster) -> None:
        nodes, constraints = cluster.nodes, self.need.constraints
        is_allowed, matches = (
            admitting(cluster, constraints),
            admitting(cluster, ignoring_taints(constraints)),
        )
        self.arrivals = [
            node
            for node in (nodes.at(nodes.row_of[name]) for name in nodes.row_of.keys() - self.avoided)
            if node.info and node.info.ready and matches[node.row] and self._could_hold(cluster, node.info)
            # A new node whose taint keeps every pod off would have the autoscaler add one after another.
            if is_allowed[node.row] or not (node.name in self.known or nodes.table.workload_pods[node.row])
        ]
        self.awaited = frozenset(node.name for node in self.arrivals if is_allowed[node.row])

    def rest(self) -> None:
        """While no pod waits, or usage is missing, the nodes have no chance to help."""
        self._arrived_at, self._usable_at = {}, {}

    def evaluate(self, cluster: Cluster, now: float) -> None:
        """Sets the outcome once the pods have had their chance. Call `look` first."""
        self._arrived_at = {node.name: self._arrived_at.get(node.name, now) for node in self.arrivals}
        if not self.arrivals:
            return
        is_fresh, fits = cluster.node_load.is_fresh(now), Simulator(cluster).filter(self.need.pod).feasible
        is_in_use = cluster.nodes.table.workload_pods > 0
        self._usable_at = {
            node.name: self._usable_at.get(node.name, now)
            for node in self.arrivals
            if node.name in self.awaited and is_fresh[node.row] and (fits[node.row] or is_in_use[node.row])
        }
        have_settled = all(now - self._usable_at.get(name, now) >= RETRY_SECONDS for name in self._arrived_at)
        if have_settled or now - min(self._arrived_at.values()) >= START_UP_SECONDS:
            self.outcome = self._outcome(cluster)

    def _outcome(self, cluster: Cluster) -> ScaleUpOutcome:
        if not (new := self.new_nodes):
            return ScaleUpOutcome.OUTDATED
        landed = (pod.info.uid for node in new for pod in node.pods if pod.info.node)
        if self.has_helped_its_workload() or not self.waiters.isdisjoint(landed):
            return ScaleUpOutcome.HELPED
        table, pod, rows = cluster.nodes.table, self.need.pod, [node.row for node in new]
        size = table.allocatable[:, rows].T
        is_full = (table.requested[:, rows].T + pod.info.request > size) | (
            table.estimated[:, rows].T + pod.estimate
            > size * [pod.settings.on(node.pool).ceiling for node in new]
        )
        were_taken = (is_full.any(axis=1) & (table.workload_pods[rows] > 0)).all()
        return ScaleUpOutcome.TAKEN if were_taken else ScaleUpOutcome.UNUSED
