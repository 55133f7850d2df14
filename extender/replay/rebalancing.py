"""The rebalancer's own rules in the replay, where an eviction is never refused and a pod starts at once."""

from collections import deque

from extender.controllers.protection.rules.budgets import BudgetGuard
from extender.controllers.rebalancing.rules.disruption_budgets import DisruptionBudgets
from extender.controllers.rebalancing.rules.ledger import Ledger
from extender.controllers.rebalancing.rules.owners import Owners
from extender.controllers.rebalancing.rules.planner import Planner
from extender.controllers.rebalancing.rules.progress import Progress
from extender.placement.placer import Placer
from extender.replay.trace import STEP_SECONDS
from extender.state.signals import Signals


class ReplayedRebalancer:
    def __init__(self, placer: Placer) -> None:
        self._ledger, self._node_load = Ledger(), placer.cluster.node_load
        self._planner = Planner(placer, BudgetGuard(Signals()), Owners(), lambda: False)
        self._progress = Progress(placer, self._node_load)

    def observe(self, now: float) -> None:
        """A step's load holds for the whole step."""
        self._node_load.update(now, window=STEP_SECONDS)
        deque(self._planner.cap_breaches.update(now), 0)

    def evictions(self, now: float) -> list[str]:
        """The UIDs of the pods to evict. Their room is kept."""
        self._progress.advance(self._ledger, now)
        if not self._planner.has_work(now):
            return []
        plan = self._planner.begin(self._ledger, DisruptionBudgets(), now)
        deque(self._planner.fill(plan), 0)
        moves = [move for step in plan.steps for move in step.moves]
        for move in moves:
            self._ledger.start(move)
            self._progress.reserve(move, now)
        return [move.uid for move in moves]
