"""Drains nodes one after another in a simulator, to find those that must stay.

The pods of each drained node use up room on the others, so no two nodes count on the same room.
"""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from extender.evaluation.demand import Verdict
from extender.simulation.diagnosis import Diagnosis, rows_in
from extender.simulation.simulator import Placement, Simulator
from extender.state.cluster import Cluster
from extender.state.node_columns import Mask
from extender.state.nodes import Node
from extender.state.pods import Pod, replacement_estimate


class Stranded(NamedTuple):
    pod: Pod
    rule: str  # that would keep it waiting


def pods_to_move(node: Node) -> list[Pod]:
    return [pod for pod in node.pods if pod.info.node and not (pod.info.terminating or pod.stays_on_its_node)]


class Drains:
    def __init__(self, cluster: Cluster, now: float) -> None:
        self._cluster, self._now, self._simulator = cluster, now, Simulator(cluster).fork()
        self._table, self._is_fresh = self._simulator.snapshot.table, self._simulator.snapshot.is_fresh(now)
        self.is_usable = np.zeros(len(self._table), np.bool_)  # by row: it stays, and may be given pods
        self.preference = np.zeros(len(self._table))  # by row: the highest is given pods first
        self.goes_first = np.zeros(len(self._table), np.bool_)  # by row: it is empty, and about to be offered
        self.is_drained = np.zeros(len(self._table), np.bool_)
        self.left: list[Placement] = []  # by the last drain

    def drain(self, node: Node) -> Generator[None, None, Stranded | None]:
        """Returns a pod of ours that would be left waiting. The cluster may change at each yield.

        Where the stock filters would stop the autoscaler, the node stays, and `left` has the pods that do so.
        """
        snapshot, stranded, self.left = self._simulator.snapshot, None, []
        mark, pods, among = snapshot.mark(), [], self.is_usable & ~self.goes_first
        for placed in self._simulator.drain([node.row], self._now, among=among, choose=self._choose):
            pods += [placed.pod] if placed else []
            if placed and placed.row is None:
                self.left.append(placed)
                if stranded := self._stranded(placed.pod, placed.diagnosis):
                    break
            yield
        if not self.left:
            self.is_drained[node.row], self.is_usable[node.row] = True, False
            return None
        snapshot.roll_back(mark)
        return stranded or self._stranded_on_a_drained_node(pods)

    def replace(self, node: Node, outdated: frozenset[str]) -> Generator[None, None, list[Placement]]:
        """Drains a node that goes in any case, onto nodes that do not."""
        among, placements = self.is_usable & ~self._table.nodes.field("name").among(outdated), []
        for placed in self._simulator.drain([node.row], self._now, among=among, choose=self._choose):
            placements += [placed] if placed else []
            yield
        self.is_usable[node.row] = False
        return placements

    def name_at(self, row: int) -> str:
        return self._table.nodes.at(row).name

    def pods_on(self, node: Node) -> list[Pod]:
        """Returns its own pods, and those that it got from drained nodes."""
        pods = self._simulator.snapshot.pods_on(node.row)
        return [pod for pod in pods if not (pod.info.terminating or pod.stays_on_its_node)]

    def _choose(self, pod: Pod, found: Diagnosis) -> int | None:
        rows = found.passing[self._is_fresh[found.passing]]
        rows = rows if len(rows) or pod.is_evaluated else found.rows
        return int(rows[self.preference[rows].argmax()]) if len(rows) else None

    def _stranded(self, pod: Pod, found: Diagnosis) -> Stranded | None:
        if not pod.is_evaluated:
            return None
        if len(found.rows):
            is_capped = np.isin(found.verdicts, (Verdict.ZONE_CAP, Verdict.NO_ZONE))
            rule = "zone cap" if is_capped.all() else "ceiling and zone cap" if is_capped.any() else "ceiling"
            return Stranded(pod, rule)
        # The autoscaler may remove this node and keep one that we took as drained.
        others = found.evaluator.each_alone(rows_in(self._drained_for(pod)))
        return Stranded(pod, "zone cap") if Verdict.ZONE_CAP in others else None

    def _drained_for(self, pod: Pod) -> Mask:
        return self.is_drained & Simulator(self._cluster).admits(pod.info.template.rules)[: len(self._table)]

    def _stranded_on_a_drained_node(self, pods: list[Pod]) -> Stranded | None:
        """Whether a drained node would take all these pods by requests, but not under their ceilings."""
        table, ours = self._table, [pod for pod in pods if pod.is_evaluated]
        if not ours or not self.is_drained.any():
            return None
        strictest = min(ours, key=lambda pod: pod.settings.ceiling)
        rows = rows_in(self._drained_for(strictest))
        size = table.allocatable[:, rows].T
        takes = table.requested[:, rows].T + np.sum([pod.info.request for pod in pods], axis=0) <= size
        load = table.measured[:, rows].T + np.sum([replacement_estimate(pod) for pod in pods], axis=0)
        is_over = (
            load > size * table.ceilings_by_pool(lambda pool: strictest.settings.on(pool).ceiling).T[rows]
        )
        return Stranded(strictest, "ceiling") if (takes.all(axis=1) & is_over.any(axis=1)).any() else None
