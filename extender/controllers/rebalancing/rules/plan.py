"""A plan as it is drawn up: its steps so far, and what they leave for the next."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from extender.controllers.rebalancing.rules.disruption_budgets import DisruptionBudgets
from extender.controllers.rebalancing.rules.eligibility import Eligibility, Evictability, is_movable
from extender.controllers.rebalancing.rules.ledger import Cause, Move
from extender.controllers.rebalancing.rules.risk import gains
from extender.controllers.rebalancing.rules.surge import MAX_SURGES, feasible_beside
from extender.simulation.simulator import Simulator
from extender.state.node_columns import Mask
from extender.state.pods import Pod, replacement_estimate, usage_of
from extender.state.samples import CPU
from extender.state.table import Rows

# Only this many of the least loaded destinations have their day worked out.
_MAX_DESTINATIONS = 128


class Step(NamedTuple):
    """Evictions that serve only together."""

    moves: tuple[Move, ...]


class Option(NamedTuple):
    pod: Pod
    source: int
    destination: int
    gain: float
    surges: bool


@dataclass(eq=False)
class Plan:
    eligibility: Eligibility
    budgets: DisruptionBudgets
    simulator: Simulator
    steps: list[Step] = field(default_factory=list)
    unhelped: dict[str, str] = field(default_factory=dict)  # by hot node: why nothing leaves it
    immovable: list[str] = field(default_factory=list)  # those of them that no eviction would help

    def __post_init__(self) -> None:
        self.cluster, self.now = self.eligibility.cluster, self.eligibility.now
        self.ledger, self.limits = self.eligibility.ledger, self.cluster.policy.rebalance
        self.slots = self.ledger.slots(self.limits, self.now)
        self.resting_nodes = self.ledger.resting_nodes(self.limits, self.now)
        self._surges = len(self.ledger.surging())
        self._moving = {move.workload for move in self.ledger.moves if not move.is_done}
        self.table, self._is_fresh = self.simulator.snapshot.table, self.simulator.snapshot.is_fresh(self.now)
        self.is_open = self._is_fresh & (self.table.soft_tainted == 0)

    def evictable(self, pod: Pod, cause: Cause) -> Evictability:
        if self.cluster.pods.get(pod.info.uid) is not pod or not pod.info.node:
            return Evictability("it is not running")
        if pod.workload in self._moving:
            return Evictability("a pod of its workload is being moved")
        found = self.eligibility.evictable(pod, cause)
        if found and (why := self.budgets.why_refused(pod, surges=found.may_surge)):
            return Evictability(why)
        if found.may_surge and self._surges >= MAX_SURGES:
            return Evictability("too many replacements are starting")
        return found.needing_a_surge(self.budgets.why_refused(pod))

    def must_wait(self, pod: Pod) -> bool:
        """Whether other moves are in its way for now."""
        return pod.workload in self._moving or self._surges >= MAX_SURGES

    def best_option(self, pod: Pod, source: int, cause: Cause, avoided: Mask | None = None) -> Option | str:
        """Returns why not, if there is none. Use it before the cluster changes."""
        table, nodes = self.table, self.cluster.nodes
        if not (evictable := self.evictable(pod, cause)):
            return evictable.refusal
        among = self.is_open & nodes.table.nodes.exists[: len(table)]
        among &= table.zone != table.zone[source] if cause is Cause.ZONE_CAP else True
        found = self.simulator.fit(pod, self.now, among=among, last_resorts=False)
        if found.stock.unknown and not is_movable(self.cluster, pod.info):
            return f"its destination depends on {found.stock.unknown[0].value}"
        rows, evaluator = found.passing, found.evaluator
        rows = rows[
            (rows != source) & (rows != nodes.row_of.get(self.ledger.origins.get(pod.info.uid, ""), -1))
        ]
        if not len(rows):
            return "no other node can take it"
        beside = rows[feasible_beside(self.simulator, pod, source)[rows]] if evictable.may_surge else rows[:0]
        if evictable.why_only_by_surge and not len(beside):
            return evictable.why_only_by_surge
        rows = beside if len(beside) else rows
        rows = rows if avoided is None else _preferring(rows, ~avoided[rows])
        # Where there is a choice, the move leaves its group no less spread than it was.
        in_zone = np.array(evaluator.demand.siblings_per_zone)[table.zone]
        rows = _preferring(rows, in_zone[rows] <= in_zone[source])
        on_node = np.zeros(len(table), np.int32)
        for row, count in evaluator.demand.siblings_per_row.items():
            on_node[row : row + 1] = count
        rows = _preferring(rows, on_node[rows] <= on_node[source])
        if len(rows) > _MAX_DESTINATIONS:
            rows = rows[evaluator.projected(rows).max(axis=0).argpartition(_MAX_DESTINATIONS)]
            rows = rows[:_MAX_DESTINATIONS]
        gained = gains(table, pod, source, rows, self.now, evaluator.demand)
        return Option(pod, source, int(rows[gained.argmax()]), float(gained.max()), bool(len(beside)))

    def add_move(self, option: Option, cause: Cause, why: str, resource: int = CPU) -> None:
        pod, table = option.pod, self.table
        move = self.move_of(pod, cause, why)
        move.destination, move.resource = table.nodes.at(option.destination).name, resource
        size = table.allocatable.item(resource, option.source)
        move.load = table.measured.item(resource, option.source) / size
        move.relief, move.surges = usage_of(pod)[resource] / size, option.surges
        self.simulator.snapshot.add_pod(pod, option.destination)
        self.add_step(Step((move,)), [pod])

    def add_step(self, step: Step, pods: list[Pod]) -> None:
        self.steps.append(step)
        self.slots -= len(pods)
        self._surges += step.moves[0].surges
        self.budgets.spend(*pods)
        self.resting_nodes |= {move.source for move in step.moves}
        self._moving |= {move.workload for move in step.moves}

    def move_of(self, pod: Pod, cause: Cause, why: str) -> Move:
        assert pod.workload
        info, siblings = pod.info, self.cluster.pods_of(pod.workload)
        return Move(
            cause=cause,
            workload=pod.workload,
            pod=info.name,
            uid=info.uid,
            source=info.node,
            replicas=sum(not (each.info.terminating or each.is_future_replacement) for each in siblings),
            estimate=replacement_estimate(pod),
            why=why,
            at=self.now,
        )

    def fresh_row(self, node: str) -> int | None:
        """Returns None for a node that has no fresh sample, or came after the plan began."""
        found = self.cluster.nodes.get(node)
        is_known = found and found.info and found.row < len(self._is_fresh) and self._is_fresh[found.row]
        return found.row if found and is_known else None


def _preferring(rows: Rows, is_preferred: Mask) -> Rows:
    return rows[is_preferred] if is_preferred.any() else rows
