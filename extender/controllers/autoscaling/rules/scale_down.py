"""Which nodes an autoscaler must not remove, because pods would then wait."""

from collections.abc import Iterator
from typing import NamedTuple

from extender.controllers.autoscaling.rules.annotations import claim_of, is_foreign
from extender.controllers.autoscaling.rules.drains import Drains, Stranded, pods_to_move
from extender.policy.autoscaler import KEEP_NODE_KEYS, AutoscalerKind
from extender.policy.install import install_of
from extender.state.cluster import Cluster
from extender.state.node_info import NodeInfo
from extender.state.nodes import Node
from extender.state.pods import Pod

# The first is on a node that Cluster Autoscaler finds unneeded, and the others on one that is being removed.
_LEAVING_TAINTS = frozenset(
    {"DeletionCandidateOfClusterAutoscaler", "ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"}
)
# Cluster Autoscaler's default scale-down-utilization-threshold.
_UNDERUSED_SHARE = 0.5
# A node that is left alone for this long is one that the autoscaler cannot or will not remove.
_OFFER_SECONDS = 3600.0


class _Rank(NamedTuple):
    """Nodes are drained in this order, which is our guess at the autoscaler's, and filled in the reverse."""

    is_staying: bool
    was_passed_over: bool
    is_well_used: bool
    has_none_of_ours: bool
    was_blocked: bool  # or two nodes alike would take turns
    requested: float
    name: str


class ScaleDown:
    def __init__(self, cluster: Cluster) -> None:
        # By node, why it must stay; empty if it may go. A node that cannot be judged is left out.
        self.verdicts: dict[str, str] = {}
        self._cluster, self._install = cluster, install_of(cluster.scheduler_name)
        self._offered_at: dict[str, float] = {}
        self._passed_over: set[str] = set()

    def plan(self, now: float) -> Iterator[None]:
        """Replaces `verdicts` at its end. The cluster may change at each yield."""
        cluster = self._cluster
        if cluster.policy.autoscaler.kind is AutoscalerKind.NONE or not cluster.node_load.has_source(now):
            self.verdicts = {}
            return
        drains, is_fresh = Drains(cluster, now), cluster.node_load.is_fresh(now)
        verdicts: dict[str, str] = {}
        ranked: list[tuple[_Rank, Node]] = []
        for node in [cluster.nodes.ensure(info.name) for info in cluster.nodes.known()]:
            yield
            if (info := node.info) is None:
                continue
            pods = pods_to_move(node)
            drains.is_usable[node.row] = info.ready and not _is_leaving(info)
            if not (pods and info.ready) or self._stays_anyway(info, pods):
                # Both autoscalers take an empty node before any other, and taint it as they begin.
                verdicts[node.name], drains.preference[node.row] = "", len(is_fresh) if pods else -1
            elif is_fresh[node.row]:
                ranked.append((self._rank(node, info, pods), node))
        ranked.sort(key=lambda each: each[0])
        yield
        drains.preference[[node.row for _, node in ranked]] = range(len(ranked))
        offered_at = {}
        for _, node in ranked:
            if node.info:
                stranded = yield from drains.drain(node)
                verdicts[node.name] = _in_words(stranded, node) if stranded else ""
                if drains.is_drained[node.row]:
                    offered_at[node.name] = self._offered_at.get(node.name, now)
        self._passed_over |= {name for name, since in offered_at.items() if now - since >= _OFFER_SECONDS}
        self._passed_over &= cluster.nodes.row_of.keys()
        self.verdicts, self._offered_at = verdicts, offered_at

    def _stays_anyway(self, node: NodeInfo, pods: list[Pod]) -> bool:
        kind = self._cluster.policy.autoscaler.kind
        if node.annotations.get(KEEP_NODE_KEYS.get(kind, "")) == "true" and is_foreign(
            node.annotations, kind
        ):
            return True
        # Cluster Autoscaler evicts no pod that nothing would recreate.
        spares_bare_pods = kind is AutoscalerKind.CLUSTER_AUTOSCALER
        return not any(pod.is_evaluated for pod in pods) and any(
            pod.info.controller is None and spares_bare_pods for pod in pods
        )

    def _rank(self, node: Node, info: NodeInfo, pods: list[Pod]) -> _Rank:
        amounts = self._cluster.nodes.table.requested[:, node.row].tolist()
        requested = max(amount / max(size, 1) for amount, size in zip(amounts, info.allocatable, strict=True))
        return _Rank(
            is_staying=not _is_leaving(info),
            was_passed_over=node.name in self._passed_over
            or any(pod.info.template.do_not_evict for pod in pods),
            is_well_used=requested >= _UNDERUSED_SHARE,
            has_none_of_ours=not any(pod.is_evaluated for pod in pods),
            was_blocked=bool(self.verdicts.get(node.name) or claim_of(info.annotations, self._install)),
            requested=requested,
            name=node.name,
        )


def _is_leaving(node: NodeInfo) -> bool:
    return any(taint.key in _LEAVING_TAINTS for taint in node.taints)


def _in_words(stranded: Stranded, node: Node) -> str:
    info = stranded.pod.info
    whose = "its pod" if info.node == node.name else f"should {info.node} be removed too, the pod"
    return f"{whose} {info.namespace}/{info.name} would fit on no remaining node under its {stranded.rule}"
