"""Which nodes an autoscaler must not remove, because pods would then wait."""

import math
from collections.abc import Generator, Iterator
from typing import NamedTuple

from extender.controllers.autoscaling.rules.annotations import claim_of, is_foreign
from extender.controllers.autoscaling.rules.cheaper_nodes import Swap
from extender.controllers.autoscaling.rules.drains import Drains, Stranded, pods_to_move
from extender.controllers.autoscaling.rules.overhead import overhead_of
from extender.controllers.autoscaling.rules.upgrades import Upgrades
from extender.evaluation.demand import Verdict
from extender.policy.autoscaler import KEEP_NODE_KEYS, AutoscalerKind
from extender.policy.install import install_of
from extender.state.autoscalers import REMOVAL_TAINTS, UNNEEDED_TAINT
from extender.state.cluster import Cluster
from extender.state.fields import Amounts
from extender.state.node_info import NodeInfo
from extender.state.nodes import Node
from extender.state.pods import Pod

# Cluster Autoscaler's default scale-down-utilization-threshold.
_UNDERUSED_SHARE = 0.5
# A node that is left alone for this long is one that the autoscaler cannot or will not remove.
_OFFER_SECONDS = 3600.0
_EMPTY_SECONDS = 60.0  # in which an autoscaler taints an empty node that it means to remove
# Moved pods count twice while they warm up, which must not change the choice of the nodes that go.
_SPARE_SECONDS = 180.0
_SIZES_KEPT = 64


class _Rank(NamedTuple):
    """Nodes are drained in this order, which is our guess at the autoscaler's, and filled in the reverse."""

    is_staying: bool
    is_up_to_date: bool
    was_passed_over: bool
    is_well_used: bool
    has_none_of_ours: bool
    was_blocked: bool  # or two nodes alike would take turns
    requested: float
    name: str


class ScaleDown:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._install = cluster, install_of(cluster.scheduler_name)
        self._offered_at: dict[str, float] = {}
        self._passed_over: set[str] = set()
        self._kept_empty_at: dict[str, float] = {}
        self._spare_at: dict[str, float] = {}
        self._launched: dict[Amounts, None] = {}  # the sizes of Karpenter's nodes, the latest last
        self.upgrades = Upgrades(cluster, self._install)
        self.clear()

    def clear(self) -> None:
        self.verdicts: dict[str, str] = {}  # by node, why it must stay; empty if it may go
        self.displaced: list[Pod] = []  # the pods of outdated nodes that wait for room
        self.planned_at, self._cluster.autoscalers.next_to_go = -math.inf, frozenset()

    def plan(self, now: float) -> Iterator[None]:
        """Replaces its results at its end. The cluster may change at each yield."""
        cluster = self._cluster
        if not cluster.autoscalers.served or not cluster.node_load.has_source(now):
            self.clear()
            return
        self.upgrades.update(now)
        drains, verdicts, displaced, offered_at = Drains(cluster, now), dict[str, str](), list[Pod](), {}
        self._unkept: Swap | None = None
        for node in (yield from self._in_order(drains, verdicts, now)):
            if not (info := node.info) or verdicts.get(node.name):
                continue
            if node.name in self.upgrades.turns:
                displaced += yield from self._replace(node, drains, verdicts)
            elif stranded := (yield from drains.drain(node)):
                verdicts[node.name] = _in_words(stranded, node)
            elif drains.is_drained[node.row]:
                verdicts[node.name], offered_at[node.name] = "", self._offered_at.get(node.name, now)
            else:
                is_karpenters = cluster.autoscalers.kind_of(info) is AutoscalerKind.KARPENTER
                verdicts[node.name] = self._why_no_swap(node, info, drains) if is_karpenters else ""
        verdicts |= {name: "" for name, turn in self.upgrades.turns.items() if now >= turn.release_by}
        self._passed_over |= {name for name, since in offered_at.items() if now - since >= _OFFER_SECONDS}
        self._passed_over &= cluster.nodes.row_of.keys()
        self.verdicts, self.displaced, self.planned_at, self._offered_at = (
            verdicts,
            displaced,
            now,
            offered_at,
        )
        self._spare_at = {name: at for name, at in self._spare_at.items() if now - at < _SPARE_SECONDS}
        self._spare_at |= dict.fromkeys(offered_at, now)
        cluster.autoscalers.next_to_go = self.upgrades.outdated | (self._spare_at.keys() - self._passed_over)

    def _in_order(
        self, drains: Drains, verdicts: dict[str, str], now: float
    ) -> Generator[None, None, list[Node]]:
        """Returns the nodes that have to be drained to be judged, and judges the others."""
        cluster, ranked = self._cluster, list[tuple[_Rank, Node]]()
        self._kept_empty_at = {
            name: at for name, at in self._kept_empty_at.items() if now - at < _EMPTY_SECONDS
        }
        for node in [cluster.nodes.ensure(info.name) for info in cluster.nodes.known()]:
            yield
            if (info := node.info) is None:
                continue
            pods, kind = pods_to_move(node), cluster.autoscalers.kind_of(info)
            drains.is_usable[node.row] = info.ready and not _is_leaving(info)
            if not pods and claim_of(info.annotations, self._install):
                self._kept_empty_at[node.name] = now
            drains.goes_first[node.row] = not pods and node.name in self._kept_empty_at
            if kind is AutoscalerKind.KARPENTER and info.ready:
                self._launched[info.allocatable] = self._launched.pop(info.allocatable, None)
            if not (pods and info.ready and kind) or _stays_anyway(info, pods, kind):
                # Both autoscalers take an empty node before any other, and taint it as they begin.
                verdicts[node.name], drains.preference[node.row] = "", len(drains.preference) if pods else -1
            else:
                ranked.append((self._rank(node, info, pods), node))
        self._launched = dict.fromkeys(list(self._launched)[-_SIZES_KEPT:])
        ranked.sort(key=lambda each: each[0])
        yield
        drains.preference[[node.row for _, node in ranked]] = range(len(ranked))
        return [node for _, node in ranked]

    def _replace(
        self, node: Node, drains: Drains, verdicts: dict[str, str]
    ) -> Generator[None, None, list[Pod]]:
        """Keeps the nodes that its pods would go to. Returns its pods if they lack room."""
        placements = yield from drains.replace(node, self.upgrades.outdated)
        for row in {each.row for each in placements if each.row is not None}:
            verdicts[drains.name_at(row)] = f"it has the room for the pods of {node.name}, which is outdated"
        lacks_room = any(each.row is None and each.pod.is_evaluated for each in placements)
        verdicts[node.name] = "it is outdated, and room for its pods is asked for first" if lacks_room else ""
        return [each.pod for each in placements if lacks_room and each.pod.info.node == node.name]

    def _why_no_swap(self, node: Node, info: NodeInfo, drains: Drains) -> str:
        """Karpenter may swap the node alone, or together with the others that we do not keep."""
        for pod, _, diagnosis in drains.left:
            if pod.is_evaluated and Verdict.ZONE_CAP in diagnosis.evaluator.demand.zone_verdicts:
                return f"its replacement could be in a zone where {_name(pod)} is at its zone cap"
        whole, overhead = (
            Swap.of(drains.pods_on(node), info.allocatable, node.pool),
            overhead_of(self._cluster, [node]),
        )
        together = whole.plus(self._unkept) if self._unkept else whole
        swaps = Swap.of([each.pod for each in drains.left], info.allocatable, node.pool), whole, together
        if any(
            each.breaks_ceiling(overhead, set(self._launched))
            for each in swaps[: 2 if whole.is_padded() else 3]
        ):
            return "a cheaper node that holds its pods' requests would be over their ceiling"
        self._unkept = self._unkept if whole.is_padded() else together
        return ""

    def _rank(self, node: Node, info: NodeInfo, pods: list[Pod]) -> _Rank:
        amounts = self._cluster.nodes.table.requested[:, node.row].tolist()
        requested = max(amount / max(size, 1) for amount, size in zip(amounts, info.allocatable, strict=True))
        return _Rank(
            is_staying=not _is_leaving(info),
            is_up_to_date=node.name not in self.upgrades.turns,
            was_passed_over=node.name in self._passed_over
            or any(pod.info.template.do_not_evict for pod in pods),
            is_well_used=requested >= _UNDERUSED_SHARE,
            has_none_of_ours=not any(pod.is_evaluated for pod in pods),
            was_blocked=node.name not in self._spare_at
            and bool(self.verdicts.get(node.name) or claim_of(info.annotations, self._install)),
            requested=requested,
            name=node.name,
        )


def _stays_anyway(node: NodeInfo, pods: list[Pod], kind: AutoscalerKind) -> bool:
    if node.annotations.get(KEEP_NODE_KEYS[kind]) == "true" and is_foreign(node.annotations, kind):
        return True
    # Cluster Autoscaler evicts no pod that nothing would recreate.
    has_bare_pod = kind is AutoscalerKind.CLUSTER_AUTOSCALER and any(not pod.info.controller for pod in pods)
    return has_bare_pod and not any(pod.is_evaluated for pod in pods)


def _is_leaving(node: NodeInfo) -> bool:
    return any(taint.key == UNNEEDED_TAINT or taint.key in REMOVAL_TAINTS for taint in node.taints)


def _in_words(stranded: Stranded, node: Node) -> str:
    on = stranded.pod.info.node
    whose = "its pod" if on == node.name else f"should {on} be removed too, the pod"
    return f"{whose} {_name(stranded.pod)} would fit on no remaining node under its {stranded.rule}"


def _name(pod: Pod) -> str:
    return f"{pod.info.namespace}/{pod.info.name}"
