"""Tries new nodes in the simulator, to find those that would take the waiting pods."""

from collections.abc import Generator, Hashable, Iterable, Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from extender.controllers.autoscaling.rules.constraints import HOSTNAME, INSTANCE_TYPE, narrowed
from extender.controllers.autoscaling.rules.domains import Domain, SpreadDomains, relabelled
from extender.controllers.autoscaling.rules.needs import Attempt, Need, Queue, QueueKey, equivalence_class
from extender.controllers.autoscaling.rules.overhead import Overhead, overhead_of, total
from extender.evaluation.demand import Verdict
from extender.policy.autoscaler import AutoscalerKind
from extender.policy.pools import pool_of
from extender.simulation.diagnosis import Unknown
from extender.simulation.simulator import Simulator
from extender.state.autoscalers import NODE_POOL_LABEL
from extender.state.cluster import Cluster
from extender.state.fields import Json
from extender.state.node_info import NodeInfo
from extender.state.pods import Expected, Pod, replacement_estimate, usage_of
from extender.state.scheduling_rules import read_rules
from extender.state.table import Rows

# Cluster Autoscaler adds no node for a pod under this priority, and a placeholder must not undo that.
_EXPENDABLE_PRIORITY = -10
_NODES_COMPARED = 5
_PODS_TRIED, _REFUSALS_TRIED = 300, 8  # for one node


class NewNodes:
    """Lasts for one plan. The cluster may change at each yield."""

    def __init__(self, cluster: Cluster, outdated: Iterable[str], now: float) -> None:
        self._cluster, self._now, self._simulator = cluster, now, Simulator(cluster).fork()
        self._snapshot, self._serial = self._simulator.snapshot, count()
        table = self._snapshot.table
        self._staying = np.flatnonzero(
            self._snapshot.is_fresh(now) & ~table.nodes.field("name").among(outdated)
        )
        self._unrequested = table.allocatable - table.requested
        self._drafts: dict[QueueKey, dict[int, Need]] = {}  # by row

    def assume(self, need: Need) -> None:
        """Counts a node that has been asked for."""
        row = self._add(need.node, need.overhead)
        for pod in need.pods:
            self._snapshot.add_pod(pod, row)

    def draft(self, queue: Queue, rows: Rows, attempt: Attempt) -> Generator[None, None, Need | None]:
        """Plans a node for the first pod, and takes from the queue every pod that then has one.

        `rows` are the present nodes that the stock filters pass for it. The new one is like one of those.
        """
        pod, drafts = queue.pods[0], self._drafts.setdefault(queue.key, {})
        yield from self._fill(queue.pods, drafts)
        if queue.pods[:1] != [pod]:
            return None
        if (need := (yield from self._best_node(queue, rows, attempt))) is None:
            queue.drop_first()
            return None
        drafts[self._add(need.node, need.overhead)] = need
        yield from self._fill(queue.pods, drafts)
        if not need.pods:
            queue.drop_first()
        return need if need.pods else None

    def note_seen(self, need: Need, rows: Rows) -> None:
        """Packs its pods on these nodes by requests, as the autoscaler does. It adds room for the rest."""
        rows = rows[rows < self._unrequested.shape[1]]
        is_plain = not (need.where or need.is_oversized or need.is_exclusive or need.other_requests())
        for pod in (pod for pod in need.pods if is_plain and not pod.info.node):
            if (fits := (pod.info.request <= self._unrequested[:, rows].T).all(axis=1)).any():
                self._unrequested[:, rows[fits.argmax()]] -= pod.info.request
            else:
                need.seen.append(pod)

    def _best_node(self, queue: Queue, rows: Rows, attempt: Attempt) -> Generator[None, None, Need | None]:
        cluster, pod = self._cluster, queue.pods[0]
        rows = rows[cluster.nodes.table.nodes.exists[rows]]
        if not len(rows) or not (kinds := self._kinds(pod, rows)):
            return None
        turn, index = divmod(attempt.number, len(kinds))
        kind, own_rows = kinds[index]
        like, overhead = self._template(pod, own_rows, turn)
        admitted = Simulator(cluster).admits(read_rules(queue.constraints))
        domains, tried = SpreadDomains(cluster, pod, queue.key.topology_keys, admitted, like), []
        for domain in domains.candidates:
            node = self._like(like, domain)
            need = Need(
                queue.key, attempt, kind, node, pool_of(cluster.policy, node.labels), overhead, {}, []
            )
            with self._snapshot.trial():
                left = list(queue.pods if len(domains.candidates) > 1 else [pod])
                yield from self._fill(left, {self._add(need.node, overhead): need})
            tried += [(domain, need, len(left))] if pod in need.pods else []
        if not tried:
            return None
        tried.sort(key=lambda each: (not each[0].nodes, each[2]))
        domain, need, unplaced = tried[turn % len(tried)]
        # The autoscaler may choose only where its choice bears on no other pod.
        equal = [each for each, _, more in tried if not more and not unplaced]
        if len(equal) < len(domains.candidates) and domain.nodes and not turn:
            equal = [each for each in equal if each.nodes]
        is_free = len(tried) == len(domains.candidates) and not _counts_siblings(pod)
        where = (
            [] if is_free else domains.expressions([domain, *(each for each in equal if each is not domain)])
        )
        constraints = narrowed(queue.constraints, [*where, *self._type_of(pod, kind, like)])
        return replace(need, constraints=constraints, where=where, pods=[])

    def _kinds(self, pod: Pod, rows: Rows) -> list[tuple[AutoscalerKind, Rows]]:
        """Each comes with its own nodes. One that has none may still have a pool for the pod."""
        is_karpenters = self._cluster.nodes.table.nodes.label(NODE_POOL_LABEL).of_row[rows] > 0
        found = [
            (kind, rows[is_karpenters == (kind is AutoscalerKind.KARPENTER)])
            for kind in self._cluster.autoscalers.served
            if kind is AutoscalerKind.KARPENTER or pod.info.priority >= _EXPENDABLE_PRIORITY
        ]
        found.sort(key=lambda each: not len(each[1]))
        return [(kind, own if len(own) else rows) for kind, own in found]

    def _template(self, pod: Pod, rows: Rows, turn: int) -> tuple[NodeInfo, Overhead]:
        """Returns a node of the commonest size that holds the pod under its ceiling, else of the largest."""
        nodes, load = self._cluster.nodes, total([replacement_estimate(pod)])
        sizes, counts = np.unique(nodes.table.allocatable[:, rows], axis=1, return_counts=True)
        found = []
        for size in sizes.T[np.argsort(-counts, kind="stable")][:_NODES_COMPARED]:
            alike = rows[(size == nodes.table.allocatable[:, rows].T).all(axis=1)][:_NODES_COMPARED].tolist()
            overhead = overhead_of(self._cluster, [nodes.at(row) for row in alike])
            ceiling = pod.settings.on(nodes.at(alike[0]).pool).ceiling
            share = (overhead.allocatable_for(load, ceiling) / np.maximum(size, 1)).max()
            found.append((share, nodes.table.nodes.at(alike[0]), overhead))
        enough = [each for each in found if each[0] <= 1] or [min(found, key=lambda each: each[0])]
        return enough[turn % len(enough)][1:]

    def _type_of(self, pod: Pod, kind: AutoscalerKind, like: NodeInfo) -> list[Json]:
        found: list[Json] = []
        if kind is AutoscalerKind.KARPENTER and self._cluster.policy.autoscaler.kind is AutoscalerKind.AUTO:
            found.append({"key": NODE_POOL_LABEL, "operator": "Exists"})
        # A placeholder cannot have the pod's claim.
        if pod.info.template.has_device_claims and INSTANCE_TYPE in like.labels:
            found.append({"key": INSTANCE_TYPE, "operator": "In", "values": [like.labels[INSTANCE_TYPE]]})
        return found

    def _like(self, node: NodeInfo, domain: Domain) -> NodeInfo:
        name = f"(new {next(self._serial)})"
        labels = relabelled(node, domain, self._cluster.policy.zone_label) | {HOSTNAME: name}
        return node._replace(uid=name, name=name, labels=labels)

    def _add(self, node: NodeInfo, overhead: Overhead) -> int:
        node = self._like(node, Domain({}, 0))
        row = self._snapshot.add_node(node, self._now)
        self._snapshot.set_measured(row, np.round(overhead.system * node.allocatable))
        for pod in overhead.daemons:
            info, used = pod.info._replace(uid=f"{pod.info.uid}{node.name}"), usage_of(pod)
            self._snapshot.add_pod(replace(pod, info=info, expected=Expected(used, used)), row)
        return row

    def _fill(self, pods: list[Pod], drafts: dict[int, Need]) -> Iterator[None]:
        """Moves pods from the list to the nodes. Under a spread rule, one may open a place for another."""
        refused: set[Hashable] = set()
        for pod in pods[:_PODS_TRIED]:
            if len(refused) == _REFUSALS_TRIED:
                return
            if equivalence_class(pod) in refused:
                continue
            if (row := self._row_for(pod, drafts)) is None:
                refused.add(equivalence_class(pod))
            else:
                self._snapshot.add_pod(pod, row)
                pods.remove(pod)
                if row in drafts:
                    drafts[row].pods.append(pod)
            yield

    def _row_for(self, pod: Pod, drafts: dict[int, Need]) -> int | None:
        among = np.zeros(len(self._snapshot.table), np.bool_)
        among[list(drafts)] = True
        among[self._staying] = bool(pod.info.node or pod.info.template.rules.spread)
        if not among.any():
            return None
        found = self._simulator.fit(pod, self._now, among=among, last_resorts=False)
        # A node for one pod is asked for as large as that needs, whatever the size of the present ones.
        too_small = found.rows[found.verdicts == Verdict.CEILING].tolist()
        rows = found.passing.tolist() + [row for row in too_small if row in drafts and not drafts[row].pods]
        if Unknown.DEVICES in found.stock.unknown:  # nothing says how many a node has
            rows = [row for row in rows if row in drafts and not drafts[row].pods]
        return min(rows, key=lambda row: row in drafts, default=None)


def _counts_siblings(pod: Pod) -> bool:
    return bool(pod.settings.zone_cap or pod.info.template.rules.depends_on_pods)
