"""Draws up a plan: room for waiting pods first, then hot nodes, then zone caps."""

from collections.abc import Callable, Iterator

from extender.controllers.rebalancing.rules.cooling import cool
from extender.controllers.rebalancing.rules.disruption_budgets import DisruptionBudgets
from extender.controllers.rebalancing.rules.eligibility import Eligibility
from extender.controllers.rebalancing.rules.incidents import end_incident
from extender.controllers.rebalancing.rules.ledger import Cause, Ledger
from extender.controllers.rebalancing.rules.making_room import deserves_room, lets_in, make_room
from extender.controllers.rebalancing.rules.owners import Owners
from extender.controllers.rebalancing.rules.plan import Plan, Step
from extender.controllers.rebalancing.rules.surge import feasible_beside
from extender.controllers.rebalancing.rules.zone_caps import CapBreaches, is_over_cap, restore_cap
from extender.placement.placer import Placer
from extender.placement.preemption import Guard
from extender.simulation.simulator import Simulator
from extender.state.node_load import Overload
from extender.state.pods import Pod
from extender.wording import duration

# A plan looks at no more than these, and the next plan at the ones that it left out.
_MAX_HOT_NODES, _MAX_WAITING = 50, 20


class Planner:
    def __init__(self, placer: Placer, guard: Guard, owners: Owners, is_adopting: Callable[[], bool]) -> None:
        self._placer, self._cluster, self._guard = placer, placer.cluster, guard
        self._node_load, self.owners, self._is_adopting = placer.cluster.node_load, owners, is_adopting
        self.cap_breaches = CapBreaches(self._cluster)
        self._tried_at: dict[str, float] = {}  # by node, or by a waiting pod's UID

    def has_work(self, now: float) -> bool:
        is_hot = any(map(self._node_load.is_due, self._node_load.overloads))
        return is_hot or bool(self.cap_breaches.sustained(now) or self._waiting(now))

    def begin(self, ledger: Ledger, budgets: DisruptionBudgets, now: float) -> Plan:
        return Plan(self._eligibility(ledger, now), budgets, Simulator(self._cluster).fork())

    def fill(self, plan: Plan) -> Iterator[None]:
        """Yields often. The cluster may change between two steps."""
        hot, waiting = self._node_load.overloads, self._waiting(plan.now)
        known = hot.keys() | {pod.info.uid for pod in waiting}
        self._tried_at = {key: at for key, at in self._tried_at.items() if key in known}
        yield
        helped = set()
        for pod in sorted(
            sorted(waiting, key=lambda pod: self._tried_at.get(pod.info.uid, 0))[:_MAX_WAITING],
            key=lambda pod: -pod.info.priority,
        ):
            # Two of one group could each be given the last place in a zone.
            if plan.slots and (pod.group is None or pod.group not in helped):
                self._tried_at[pod.info.uid], before = plan.now, len(plan.steps)
                yield from make_room(plan, self._placer, pod)
                helped |= {pod.group} if len(plan.steps) > before else set()
            yield
        for overload in self._most_urgent(plan, list(hot.values())):
            if plan.slots:
                self._tried_at[overload.node] = plan.now
                if not end_incident(plan, overload) and overload.is_sustained:
                    yield from cool(plan, overload)
                yield
            else:
                plan.unhelped[overload.node] = "It waits for rebalance.maxConcurrent or maxPerHour."
        for workloads in self.cap_breaches.sustained(plan.now):
            if plan.slots:
                yield from restore_cap(plan, workloads)

    def why_outdated(self, step: Step, ledger: Ledger, now: float) -> str:
        """Checks a step against the cluster as it is now, with its room kept. Empty if it still holds."""
        cluster, eligibility, first = self._cluster, self._eligibility(ledger, now), step.moves[0]
        pods = [pod for move in step.moves if (pod := cluster.pods.get(move.uid))]
        if len(pods) < len(step.moves):
            return "the pod is gone"
        simulator, found = Simulator(cluster), [eligibility.evictable(pod, first.cause) for pod in pods]
        for each in found:
            if why := each.refusal or ("" if first.surges else each.why_only_by_surge):
                return why
        if eligibility.fails_a_job(*pods):
            return "its Job could fail for good"
        if first.cause is Cause.MAKE_ROOM:
            waiting = cluster.pods.get(first.waiting_uid)
            is_needed = (
                waiting
                and waiting.has_move_reservation
                and not lets_in(simulator, waiting, first.source, [], now)
            )
            if waiting and is_needed and lets_in(simulator, waiting, first.source, pods, now):
                return ""
            return "the waiting pod no longer needs this room, or would not fit in it"
        if first.cause is Cause.HOT_NODE and not self._node_load.is_due(first.source):
            return "the node is no longer known to be hot"
        old, replacement = pods[0], self._placer.move_reservations.replacement(first.workload)
        if not (replacement and self._node_load.is_measured(first.destination, now)):
            return "its destination is no longer known to have room"
        simulator.snapshot.remove_pod(replacement)
        if first.cause is Cause.ZONE_CAP and not is_over_cap(simulator, old, now):
            return "the zone is no longer over its cap"
        rows = cluster.nodes.row_of
        if first.surges and not (
            found[0].may_surge
            and feasible_beside(simulator, old, rows[first.source], replacement)[rows[first.destination]]
        ):
            return "its replacement can no longer start first"
        has_room = lets_in(simulator, replacement, first.destination, [old], now)
        return "" if has_room else "its destination no longer has room"

    def _eligibility(self, ledger: Ledger, now: float) -> Eligibility:
        return Eligibility(self._cluster, self._guard, self.owners, ledger, self._is_adopting, now)

    def _waiting(self, now: float) -> list[Pod]:
        pods = map(self._cluster.pods.get, self._placer.waiting.by_urgency())
        return [pod for pod in pods if pod and deserves_room(self._placer, pod, now)]

    def _most_urgent(self, plan: Plan, overloads: list[Overload]) -> list[Overload]:
        """Nodes with a protected pod first, then those with a pod that never relaxes, then the hottest."""
        due: list[tuple[tuple[bool, bool, float], Overload]] = []
        for each in sorted(overloads, key=lambda each: (self._tried_at.get(each.node, 0), -each.share)):
            if not self._node_load.is_due(each.node):
                plan.unhelped[each.node] = f"It has been hot for less than {duration(plan.limits.after)}."
            elif each.node in plan.resting_nodes:
                plan.unhelped[each.node] = "Its last evictions are too recent."
            elif plan.ledger.is_backing_off(each.node, plan.now):
                plan.unhelped[each.node] = "Its last move did not help, so it is left alone for a while."
            elif len(due) < _MAX_HOT_NODES and (node := self._cluster.nodes.get(each.node)):
                has_protected = any(self._guard.protects(pod, plan.now) for pod in node.pods)
                has_strict = bool(self._cluster.nodes.table.strict_pods[node.row])
                due.append(((has_protected, has_strict, each.share - each.ceiling), each))
        return [each for _, each in sorted(due, reverse=True)]
