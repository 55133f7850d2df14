"""Whether an eviction passes."""

from enum import StrEnum
from typing import NamedTuple

from extender.controllers.protection.rules.budgets import BudgetGuard
from extender.controllers.protection.rules.holds import Holds
from extender.policy.pod_keys import ALLOW_EVICTION_KEY
from extender.state.cluster import Cluster
from extender.state.node_info import NodeInfo
from extender.state.node_load import NodeLoad
from extender.state.pods import Pod

# The machine goes whatever we answer, so a refusal only costs the pod its graceful end. The taints of an
# autoscaler's scale-down and of a rebalance recommendation are not here: those can wait.
RECLAIM_TAINTS = frozenset(
    {
        "node.kubernetes.io/out-of-service",
        "node.cloudprovider.kubernetes.io/shutdown",
        "cloud.google.com/impending-node-termination",
        "aws-node-termination-handler/spot-itn",
        "aws-node-termination-handler/scheduled-maintenance",
        "aws-node-termination-handler/asg-lifecycle-termination",
        "remediator.kubernetes.azure.com/unschedulable",
        "aks-node-termination-handler/preempt",
        "aks-node-termination-handler/terminate",
    }
)
# Karpenter answers an interruption by deleting the node, with the same taint as for a consolidation.
SPOT_LABELS = {
    "karpenter.sh/capacity-type": "spot",
    "eks.amazonaws.com/capacityType": "spot",
    "cloud.google.com/gke-spot": "true",
    "cloud.google.com/gke-preemptible": "true",
    "kubernetes.azure.com/scalesetpriority": "spot",
    "kubernetes.azure.com/priority": "spot",
    "node.kubernetes.io/lifecycle": "spot",
}


class EvictionOutcome(StrEnum):
    """Every one but HELD lets the eviction pass."""

    HELD = "held"
    WOULD_HOLD = "would_hold"
    UNPROTECTED = "unprotected"
    OVERRIDDEN = "overridden"
    NODE_GOING = "node_going"
    HOT_NODE = "hot_node"
    HOLD_SPENT = "hold_spent"
    UNKNOWN = "unjudged"  # the process is not ready, or does not know the pod


class Ruling(NamedTuple):
    outcome: EvictionOutcome
    until: float = 0.0  # when the hold is spent, if one applies


class EvictionRules:
    def __init__(self, cluster: Cluster, protection: BudgetGuard, holds: Holds, node_load: NodeLoad) -> None:
        self._cluster = cluster
        self._protection = protection
        self._holds = holds
        self._node_load = node_load

    def evaluate(self, pod: Pod, now: float, *, dry_run: bool) -> Ruling:
        """The first refusal starts the SLO's hold, unless it is a dry run."""
        slo = pod.settings.slo
        if slo is None or not self._protection.protects(pod, now):
            return Ruling(EvictionOutcome.UNPROTECTED)
        found = self._cluster.nodes.get(pod.info.node)
        node = found.info if found else None
        if node is None or not node.ready or _is_being_reclaimed(node):
            return Ruling(EvictionOutcome.NODE_GOING)
        marks = (pod.info.annotations, pod.info.labels, node.annotations, node.labels)
        if any(each.get(ALLOW_EVICTION_KEY, "").strip().lower() == "true" for each in marks):
            return Ruling(EvictionOutcome.OVERRIDDEN)
        if self._cluster.policy.protection.release_on_hot_node and self._node_load.is_sustained(node.name):
            return Ruling(EvictionOutcome.HOT_NODE)
        if not self._cluster.policy.enforces:
            # No hold starts, or it would be spent by the time that Enforce is turned on.
            return Ruling(EvictionOutcome.WOULD_HOLD)
        until = self._holds.until(slo.name, now)
        if not dry_run:
            self._holds.note_eviction(slo.name, now)
        return Ruling(EvictionOutcome.HELD if now < until else EvictionOutcome.HOLD_SPENT, until)


def _is_being_reclaimed(node: NodeInfo) -> bool:
    is_spot = any(node.labels.get(key, "").lower() == value for key, value in SPOT_LABELS.items())
    return (is_spot and node.terminating) or any(taint.key in RECLAIM_TAINTS for taint in node.taints)
