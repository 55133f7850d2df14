"""Which node autoscalers the cluster runs, and what they are about to do with its nodes."""

import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from extender.policy.amounts import parse_delay
from extender.policy.autoscaler import AutoscalerKind
from extender.policy.document import Policy
from extender.state.fields import Json, condition, moment, section, text
from extender.state.node_info import NodeInfo
from extender.state.nodes import Nodes

NODE_POOL_LABEL = "karpenter.sh/nodepool"
STATUS_CONFIG_MAP = "cluster-autoscaler-status"
# Where Cluster Autoscaler is usually installed. A team could make a ConfigMap of that name in its own.
_STATUS_NAMESPACES = frozenset({"kube-system", "cluster-autoscaler", "openshift-machine-api"})
UNNEEDED_TAINT = "DeletionCandidateOfClusterAutoscaler"
REMOVAL_TAINTS = frozenset({"ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"})
_REMOVALS_KEPT = 1000


class NodeClaim(NamedTuple):
    node: str
    is_drifted: bool
    expires_at: float


def read_node_claim(claim: Json) -> NodeClaim:
    status, expires_at = section(claim, "status", "NodeClaim"), math.inf
    created_at = moment(claim["metadata"], "creationTimestamp", "NodeClaim.metadata") or math.inf
    with suppress(ValueError):  # it may be "Never"
        expires_at = created_at + parse_delay(section(claim, "spec", "NodeClaim").get("expireAfter"))
    is_drifted = condition(status, "Drifted", "NodeClaim.status").get("status") == "True"
    return NodeClaim(text(status, "nodeName", "NodeClaim.status"), is_drifted, expires_at)


class Autoscalers:
    def __init__(self, nodes: Nodes, policy: Callable[[], Policy]) -> None:
        self.found: tuple[AutoscalerKind, ...] = ()  # whatever the policy says
        self.on_found: list[Callable[[], None]] = []  # told when that changes
        self.node_claims: dict[str, NodeClaim] = {}
        self.removed: deque[str] = deque(maxlen=_REMOVALS_KEPT)  # the last nodes that one began to drain
        self.next_to_go: frozenset[str] = frozenset()  # by the leader's plan
        self._nodes, self._policy = nodes, policy
        self._node_pools: set[str] = set()
        self._status_namespaces: set[str] = set()
        self._found_unneeded: set[str] = set()

    @property
    def served(self) -> tuple[AutoscalerKind, ...]:
        """Those that we work with."""
        kind = self._policy().autoscaler.kind
        return self.found if kind is AutoscalerKind.AUTO else () if kind is AutoscalerKind.NONE else (kind,)

    def kind_of(self, node: NodeInfo) -> AutoscalerKind | None:
        """Returns the one among those that may remove the node."""
        kind = self._policy().autoscaler.kind
        if kind is AutoscalerKind.AUTO:
            kind = (
                AutoscalerKind.KARPENTER
                if NODE_POOL_LABEL in node.labels
                else AutoscalerKind.CLUSTER_AUTOSCALER
            )
        return kind if kind in self.served else None

    def put_node(self, name: str, node: NodeInfo | None) -> None:
        taints = {each.key for each in node.taints} if node else set()
        if taints & REMOVAL_TAINTS and name not in self.removed:
            self.removed.append(name)
        # The taint goes once we keep the node, so it is remembered for as long as the node lasts.
        if UNNEEDED_TAINT in taints or node is None:
            self._note(self._found_unneeded, name, node is not None)
        else:
            self._update()

    def put_node_pool(self, name: str, exists: object) -> None:
        self._note(self._node_pools, name, bool(exists))

    def put_status(self, key: tuple[str, str], exists: object) -> None:
        namespace, name = key
        if name == STATUS_CONFIG_MAP and namespace in _STATUS_NAMESPACES:
            self._note(self._status_namespaces, namespace, bool(exists))

    def _note(self, signs: set[str], name: str, is_there: bool) -> None:
        (signs.add if is_there else signs.discard)(name)
        self._update()

    def _update(self) -> None:
        signs = {
            AutoscalerKind.KARPENTER: self._node_pools or self._nodes.table.nodes.has_label(NODE_POOL_LABEL),
            AutoscalerKind.CLUSTER_AUTOSCALER: self._status_namespaces or self._found_unneeded,
        }
        if (found := tuple(kind for kind, sign in signs.items() if sign)) != self.found:
            self.found = found
            for tell in self.on_found:
                tell()
