"""One pod's demand, put to the kernels."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum

import numpy as np
from numpy.typing import NDArray

from extender._native import kernels
from extender.evaluation.demand import IDLE_SHARE, Demand, Verdict
from extender.evaluation.evidence import Evidence
from extender.state.node_load import TOLERANCE
from extender.state.table import NodeTable, Rows

Verdicts = NDArray[np.uint8]
Scores = NDArray[np.uint8]
ScoreParts = NDArray[np.float64]

_PASS, _RELAXED, _CEILING = int(Verdict.PASS), int(Verdict.RELAXED), int(Verdict.CEILING)


class LastResort(Enum):
    """Why a pod may have a node although its estimate takes that over the ceiling."""

    LOCAL_VOLUME = "it is the only node that has the pod's volume"
    EMPTY_NODE = "it runs no other workload, so any new node of its size would refuse the pod too"
    LARGE_POD = "the pod is so large that even an empty node of this size could refuse it"
    REPLACEMENT = "the pod replaces another, and this is the least loaded node once that is gone"
    BY_USAGE = "the pod was evaluated by measured usage, and not by its learned estimate"
    BY_REQUEST = "the pod was evaluated by its request, so that its real usage can be measured"
    SYSTEM_CRITICAL = "the pod is system-critical, and this is the least loaded node"
    RELAXED = "the pod has waited for relaxAfter, and this is the least loaded node"
    DRAIN = "the pod replaces one on a node that is being drained, and this is the least loaded node"

    @property
    def is_relaxation(self) -> bool:
        return self in (LastResort.RELAXED, LastResort.DRAIN)


def passing(verdicts: Verdicts) -> NDArray[np.bool_]:
    return verdicts <= _RELAXED


@dataclass(frozen=True, slots=True)
class Evaluator:
    table: NodeTable
    demand: Demand
    evidence: Evidence | None = field(default=None, kw_only=True)  # without it, the estimate is believed

    @property
    def may_relax(self) -> bool:
        return self.demand.may_relax

    @property
    def has_one_scale(self) -> bool:
        """Whether every node's score parts compare with every other's."""
        return True

    def own_ceilings(self, rows: Rows) -> NDArray[np.float64]:
        """The pod's CPU and memory ceilings on each node, before those of the pods already there."""
        return np.broadcast_to(np.array(self.demand.ceiling)[:, None], (2, len(rows)))

    def each_alone(self, rows: Rows) -> Verdicts:
        """Each node's verdict, were it the only one offered."""
        verdicts = np.empty(len(rows), np.uint8)
        kernels.filter_rows(self.table.columns, self.demand, rows, verdicts)
        return verdicts

    def changed(self, change: Callable[[Demand], Demand]) -> "Evaluator":
        return replace(self, demand=change(self.demand))

    def by_evidence(self) -> "Evaluator":
        """Returns the evaluator for the last resorts, which go by measured usage and relax for a drain."""
        if (evidence := self.evidence) is None:
            return self
        is_drain = evidence.replacement is not None and evidence.replacement.is_drain
        return self.changed(
            lambda demand: demand._replace(
                estimate=evidence.usage,
                by_request=demand.may_relax,
                may_relax=demand.may_relax or (is_drain and demand.can_relax),
            )
        )

    def verdicts(self, rows: Rows) -> Verdicts:
        return self.decide(rows)[0]

    def decide(self, rows: Rows) -> tuple[Verdicts, LastResort | None]:
        """Where no node passes, the first last resort that opens any marks the least loaded RELAXED."""
        verdicts = self.each_alone(rows)
        is_passed = _PASS in verdicts.tobytes()
        if self.may_relax:
            is_relaxed = np.flatnonzero(verdicts == _RELAXED)
            has_signal = self.table.signal_over_at[rows[is_relaxed]] >= self.demand.fresh_since
            verdicts[is_relaxed] = np.where(has_signal, Verdict.NODE_SIGNAL, Verdict.CEILING)
        for resort, loads in self._last_resorts(rows, verdicts) if len(rows) and not is_passed else ():
            if (least := loads.min()) < math.inf:
                verdicts[loads <= least + TOLERANCE] = Verdict.RELAXED
                return verdicts, resort
        return verdicts, None

    def _last_resorts(
        self, rows: Rows, verdicts: Verdicts
    ) -> Iterator[tuple[LastResort, NDArray[np.float64]]]:
        """Each comes with the load of the nodes that it opens, and infinity for the others."""
        demand, evidence = self.demand, self.evidence
        if demand.volume_row >= 0:
            is_home = (rows == demand.volume_row) & (verdicts != Verdict.UNKNOWN_NODE)
            yield LastResort.LOCAL_VOLUME, np.where(is_home, 0.0, math.inf)
        is_over = (verdicts == _CEILING) | (verdicts == Verdict.NODE_SIGNAL)
        if not demand.may_waive or not (is_over.any() or demand.is_system_critical):
            return
        measured = self.by_evidence()
        projected = measured.projected(rows)

        def loads(is_open: NDArray[np.bool_]) -> NDArray[np.float64]:
            return np.where(is_open, projected.max(axis=0), math.inf)

        if (is_empty := (verdicts == _CEILING) & (self.table.workload_pods[rows] == 0)).any():
            yield LastResort.EMPTY_NODE, loads(is_empty & self._has_only_system_load(rows))
        if evidence and (replacement := evidence.replacement) and not replacement.is_drain:
            after = np.full(len(rows), math.inf)
            after[is_over] = replacement.loads(
                self.table, measured.demand, rows[is_over], projected[:, is_over]
            )
            yield LastResort.REPLACEMENT, after
        again = measured.each_alone(rows)
        resort = LastResort.BY_REQUEST if evidence and evidence.is_trial else LastResort.BY_USAGE
        yield resort, loads(again == _PASS)
        yield LastResort.RELAXED if self.may_relax else LastResort.DRAIN, loads(again == _RELAXED)
        if demand.is_system_critical:
            yield LastResort.SYSTEM_CRITICAL, loads(is_over | (verdicts == Verdict.STALE))

    def _has_only_system_load(self, rows: Rows) -> NDArray[np.bool_]:
        """Whether each node is as idle as a new one. Its sample includes the system's usage, for which room
        is kept outside allocatable, so the pod is then measured against the whole machine."""
        size, capacity = np.maximum(self.table.allocatable[:, rows], 1), self.table.capacity[:, rows]
        with np.errstate(invalid="ignore"):  # an unknown node is infinitely full
            total = self.projected(rows) * size
            load, ceilings = total - np.array(self.demand.estimate)[:, None], self.own_ceilings(rows)
            is_idle = load - (capacity - size) < IDLE_SHARE * size
            has_room = (total <= ceilings * capacity) | (load < IDLE_SHARE * size)
            return np.asarray(((total <= (ceilings + TOLERANCE) * size) | (is_idle & has_room)).all(axis=0))

    def score_parts(self, rows: Rows, verdicts: Verdicts) -> ScoreParts:
        """Three lines whose sum `scores` ranks: the strategy's raw score, then what siblings in the zone and
        on the node take off, at most 0. NaN for a node that does not pass.
        """
        parts = np.empty((3, len(rows)))
        kernels.score_parts(self.table.columns, self.demand, rows, verdicts, parts)
        if self.demand.packed_by:
            # Load only breaks ties: a node whose GPUs are partly taken cannot take a pod that needs them all.
            others, none = self.table.others, np.zeros((2, len(self.table)))
            columns = [(others.get(name, none)[:, rows], amount) for name, amount in self.demand.packed_by]
            shares = [(requested + amount) / np.maximum(size, 1) for (size, requested), amount in columns]
            parts[0] = np.mean(shares, axis=0) + 0.01 * parts[0]
        return parts

    def scores(self, rows: Rows, verdicts: Verdicts) -> Scores:
        return self.rank(Evaluator.score_parts(self, rows, verdicts))

    def rank(self, parts: ScoreParts) -> Scores:
        scores = np.empty(parts.shape[1], np.uint8)
        kernels.rank(self.demand, parts, scores)
        return scores

    def projected(self, rows: Rows) -> NDArray[np.float64]:
        shares = np.empty((2, len(rows)))
        kernels.project(self.table.columns, self.demand, rows, shares)
        return shares
