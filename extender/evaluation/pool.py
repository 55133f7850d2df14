"""Evaluation of a pod that has other settings on some nodes: those of a node pool or of the canary."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from extender.evaluation.demand import Demand, Scorer
from extender.evaluation.evaluator import Evaluator, ScoreParts, Scores, Verdicts, passing
from extender.state.node_columns import Mask
from extender.state.table import Rows


@dataclass(frozen=True, slots=True)
class PoolEvaluator(Evaluator):
    on_pools: dict[int, Demand]  # by the table's number of the pool
    draw: float  # from 0 to 1, and always the same for one pod

    @property
    def may_relax(self) -> bool:
        return any(each.may_relax for each in (self.demand, *self.on_pools.values()))

    @property
    def has_one_scale(self) -> bool:
        scale = self.demand.scorer, self.demand.zone_weight
        return all((each.scorer, each.zone_weight) == scale for each in self.on_pools.values())

    def own_ceilings(self, rows: Rows) -> NDArray[np.float64]:
        ceilings = np.empty((2, len(rows)))
        for among, side in self._sides(rows):
            ceilings[:, among] = side.own_ceilings(rows[among])
        return ceilings

    def changed(self, change: Callable[[Demand], Demand]) -> Evaluator:
        on_pools = {number: change(each) for number, each in self.on_pools.items()}
        return replace(self, demand=change(self.demand), on_pools=on_pools)

    def each_alone(self, rows: Rows) -> Verdicts:
        verdicts = np.empty(len(rows), np.uint8)
        for among, side in self._sides(rows):
            verdicts[among] = side.each_alone(rows[among])
        return verdicts

    def score_parts(self, rows: Rows, verdicts: Verdicts) -> ScoreParts:
        """Where strategies differ, a node's parts compare only with those of its own pool."""
        parts, has_one_scale = Evaluator.score_parts(self, rows, verdicts), self.has_one_scale
        # Only Binpack's score depends on the ceiling.
        if not has_one_scale or self.demand.scorer is Scorer.BINPACK:
            lines = slice(1 if has_one_scale else None)
            for among, side in self._sides(rows):
                parts[lines, among] = side.score_parts(rows[among], verdicts[among])[lines]
        return parts

    def scores(self, rows: Rows, verdicts: Verdicts) -> Scores:
        """Two strategies' scores cannot be compared, so each pool wins pods in proportion to its room."""
        if self.has_one_scale:
            return self.rank(self.score_parts(rows, verdicts))
        scores, passes = np.empty(len(rows), np.uint8), passing(verdicts)
        drawn = int(self.draw * np.count_nonzero(passes))
        for among, side in self._sides(rows):
            own, room = side.scores(rows[among], verdicts[among]), np.count_nonzero(passes & among)
            scores[among] = own if 0 <= drawn < room else own - (own > 1)
            drawn -= int(room)
        return scores

    def _sides(self, rows: Rows) -> Iterator[tuple[Mask, Evaluator]]:
        """Divides the rows by the settings that apply on them."""
        pools, rest = self.table.pool[rows], np.ones(len(rows), np.bool_)
        for number, demand in self.on_pools.items():
            if (among := pools == number).any():
                rest &= ~among
                yield among, Evaluator(self.table, demand)
        yield rest, Evaluator(self.table, self.demand)
