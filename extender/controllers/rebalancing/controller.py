"""Times overloads on every replica, and on the leader plans moves and has them made."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from prometheus_client import Metric

from extender.controllers.rebalancing.evictor import Evictor
from extender.controllers.rebalancing.informer import OwnerInformer
from extender.controllers.rebalancing.recorder import MoveRecorder
from extender.controllers.rebalancing.rules.disruption_budgets import DisruptionBudgets
from extender.controllers.rebalancing.rules.ledger import Ledger
from extender.controllers.rebalancing.rules.plan import Plan
from extender.controllers.rebalancing.rules.planner import Planner
from extender.kube.client import KubeClient
from extender.kube.errors import KubeError
from extender.kube.listing import NotAList
from extender.runtime import Clock, Controller, QuietWarning, labelled, paced
from extender.runtime.pacing import finish
from extender.state.cluster import Cluster
from extender.state.node_load import NodeLoad

log = logging.getLogger(__name__)

_STEP_SECONDS = 0.5
_MIN_PLAN_GAP_SECONDS = 1.0
_REST_PER_WORK = 9
_DISRUPTION_BUDGETS = "/apis/policy/v1/poddisruptionbudgets"


@dataclass(eq=False)
class OverloadDetector(Controller):
    """A standby needs it too: its webhook releases protected pods, and it may have to take over."""

    name = "overloads"

    _node_load: NodeLoad
    _clock: Clock

    async def reconcile(self) -> float:
        self._node_load.update(self._clock.now())
        return _STEP_SECONDS


@dataclass(eq=False)
class Rebalancer(Controller):
    name = "rebalancer"
    leader_only = True

    _cluster: Cluster
    _kube: KubeClient
    _planner: Planner
    _evictor: Evictor
    _recorder: MoveRecorder
    _informer: OwnerInformer
    _clock: Clock
    _is_watching: Callable[[], bool]

    def __post_init__(self) -> None:
        self._dry_runs = Ledger()  # so that a dry run reports no more than a real one would evict
        self._planned_for, self._plan_at = -1, -math.inf
        self._unlisted = QuietWarning(log, "cannot list PodDisruptionBudgets, so a plan may be refused")

    def leadership_changed(self, is_leader: bool) -> None:
        if is_leader:
            self._evictor.advance()  # the last leader's room is kept before any pod can take it

    def collect(self) -> Iterator[Metric]:
        under_way = sum(not move.is_done for move in self._evictor.ledger.moves)
        yield labelled(
            "moves_under_way", "Evictions that still wait for a pod to start.", "", [((), under_way)]
        )

    async def reconcile(self) -> float:
        self._evictor.advance()
        samples, started = self._cluster.nodes.samples_taken, self._clock.monotonic()
        is_due = samples != self._planned_for and started >= self._plan_at
        if not (self._cluster.policy.rebalance.enabled and is_due and self._is_watching()):
            return _STEP_SECONDS
        if not self._informer.start():
            return _STEP_SECONDS
        is_real = self._evictor.may_evict
        await finish(self._planner.cap_breaches.update(self._clock.now()))
        plan = None
        if self._planner.has_work(self._clock.now()):
            plan = await self._plan(self._evictor.ledger if is_real else self._dry_runs)
            self._report_immovable(plan)
        worked = self._clock.monotonic() - started
        self._planned_for, self._plan_at = (
            samples,
            started + max(_MIN_PLAN_GAP_SECONDS, _REST_PER_WORK * worked),
        )
        self._dry_runs.forget_old(self._cluster.policy.rebalance, self._clock.now())
        for step in plan.steps if plan else ():
            if is_real:
                await self._evictor.carry_out(step)
                continue
            for move in step.moves:
                self._dry_runs.evictions.append((move.at, move.source))
                self._recorder.evicted(move, dry_run=True)
        return _STEP_SECONDS

    def _report_immovable(self, plan: Plan) -> None:
        for name in plan.immovable:
            node, overload = self._cluster.nodes.get(name), self._cluster.node_load.overloads.get(name)
            if node and node.info and overload:
                self._recorder.stays_hot(node.info, overload, plan.unhelped[name])

    async def preview(self) -> Plan:
        """What would be done now if the rebalancer were on."""
        await self._informer.wait_until_read()
        await finish(self._planner.cap_breaches.update(self._clock.now()))
        return await self._plan(self._evictor.ledger)

    async def read_budgets(self) -> DisruptionBudgets | None:
        """None if they cannot be listed."""
        budgets = DisruptionBudgets()
        try:
            async for budget in paced(
                await self._kube.listing(_DISRUPTION_BUDGETS, {"resourceVersion": "0"})
            ):
                budgets.add(budget)
        except (KubeError, NotAList) as error:
            self._unlisted.report(error=str(error))
            return None
        return budgets

    async def _plan(self, ledger: Ledger) -> Plan:
        budgets = await self.read_budgets() or DisruptionBudgets()
        plan = self._planner.begin(ledger, budgets, self._clock.now())
        await finish(self._planner.fill(plan))
        return plan
