"""Evaluation when some of the nodes are a canary pool, where the pod has other settings."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from extender.evaluation.demand import Demand
from extender.evaluation.evaluator import Evaluator, Scores, Verdicts, passing
from extender.state.table import Rows


@dataclass(frozen=True, slots=True)
class PoolEvaluator(Evaluator):
    on_pool: Evaluator
    draw: float  # from 0 to 1, and always the same for one pod

    @property
    def may_relax(self) -> bool:
        return self.demand.may_relax or self.on_pool.demand.may_relax

    def own_ceilings(self, rows: Rows) -> NDArray[np.float64]:
        in_pool = self.table.in_pool[rows]
        return np.where(in_pool, self.on_pool.own_ceilings(rows), Evaluator.own_ceilings(self, rows))

    def changed(self, change: Callable[[Demand], Demand]) -> Evaluator:
        return replace(self, demand=change(self.demand), on_pool=self.on_pool.changed(change))

    def each_alone(self, rows: Rows) -> Verdicts:
        return np.where(
            self.table.in_pool[rows], self.on_pool.each_alone(rows), Evaluator.each_alone(self, rows)
        )

    @property
    def _scores_alike(self) -> bool:
        ours, theirs = self.demand, self.on_pool.demand
        return (ours.scorer, ours.zone_weight) == (theirs.scorer, theirs.zone_weight)

    def score_parts(self, rows: Rows, verdicts: Verdicts) -> NDArray[np.float64]:
        """Where the two sides' strategies differ, a node's parts compare only with those of its side."""
        if self._scores_alike:
            return Evaluator.score_parts(self, rows, verdicts)
        in_pool = self.table.in_pool[rows]
        parts = np.empty((3, len(rows)))
        parts[:, in_pool] = self.on_pool.score_parts(rows[in_pool], verdicts[in_pool])
        parts[:, ~in_pool] = Evaluator.score_parts(self, rows[~in_pool], verdicts[~in_pool])
        return parts

    def scores(self, rows: Rows, verdicts: Verdicts) -> Scores:
        """Two strategies' scores cannot be compared, so each side wins pods in proportion to its room."""
        if self._scores_alike:
            return Evaluator.scores(self, rows, verdicts)
        in_pool = self.table.in_pool[rows]
        scores = np.empty(len(rows), np.uint8)
        scores[in_pool] = self.on_pool.scores(rows[in_pool], verdicts[in_pool])
        scores[~in_pool] = Evaluator.scores(self, rows[~in_pool], verdicts[~in_pool])
        passes = passing(verdicts)
        pool_wins = self.draw * np.count_nonzero(passes) < np.count_nonzero(passes & in_pool)
        scores[(in_pool != pool_wins) & (scores > 1)] -= 1
        return scores
