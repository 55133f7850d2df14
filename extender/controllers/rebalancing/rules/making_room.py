"""Chooses the fewest pods of lower priority whose eviction lets in a pod that waits for load alone."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from extender.controllers.rebalancing.rules.eligibility import eviction_rank
from extender.controllers.rebalancing.rules.ledger import Cause, key_of_waiting
from extender.controllers.rebalancing.rules.plan import Plan, Step
from extender.evaluation.demand import Verdict
from extender.placement.placer import Placer
from extender.placement.preemption_attempts import Victims
from extender.simulation.simulator import Simulator
from extender.state.pods import Pod

_MAX_NODES = 200
# Of a node's pods, only this many of the largest are tried together.
_MAX_COMBINED = 10


def deserves_room(placer: Placer, pod: Pod, now: float) -> bool:
    waited, after = placer.waiting.waited(pod, now), placer.cluster.policy.rebalance.after
    is_free = pod.watched and pod.is_pending and not (pod.reservation or pod.info.nominated_node)
    return is_free and pod.info.template.may_preempt and waited is not None and waited >= after


def lets_in(simulator: Simulator, pod: Pod, node: str, victims: Sequence[Pod], now: float) -> bool:
    """A victim may be the very pod that it has to run beside, so every filter is asked again."""
    with simulator.snapshot.trial():
        for victim in victims:
            simulator.snapshot.remove_pod(victim)
        return simulator.cluster.nodes.row_of.get(node) in simulator.fit(pod, now, last_resorts=False).passing


def make_room(plan: Plan, placer: Placer, pod: Pod) -> Iterator[None]:
    cluster, best = plan.cluster, list[Pod]()
    has_room_coming = any(move.waiting_uid == pod.info.uid for move in plan.ledger.moves)
    if has_room_coming or plan.ledger.is_backing_off(key_of_waiting(pod), plan.now):
        return
    for node, excess in _nodes_over_by(placer, pod, plan.now):
        row = plan.fresh_row(node)
        if row is None or node in plan.resting_nodes or plan.ledger.is_backing_off(node, plan.now):
            continue
        candidates = [
            each
            for each in cluster.nodes.at(row).pods
            if each.info.priority < pod.info.priority and plan.evictable(each, Cause.MAKE_ROOM)
        ]
        most = min(plan.limits.max_per_node, plan.slots, len(best) or plan.slots)
        victims = _fewest(plan, node, candidates, excess, most)
        if (
            victims
            and (not best or _cost(victims) < _cost(best))
            and lets_in(plan.simulator, pod, node, victims, plan.now)
        ):
            best = victims
        yield
    if (
        best
        and deserves_room(placer, pod, plan.now)
        and all(plan.evictable(each, Cause.MAKE_ROOM) for each in best)
    ):
        why = f"{pod.info.namespace}/{pod.info.name} has a higher priority, and waits only for load to fall"
        moves = tuple(plan.move_of(each, Cause.MAKE_ROOM, why) for each in best)
        for move in moves:
            move.waiting_uid = pod.info.uid
        plan.is_open[cluster.nodes.row_of[moves[0].source]] = False
        plan.add_step(Step(moves), best)


def _nodes_over_by(placer: Placer, pod: Pod, now: float) -> list[tuple[str, list[float]]]:
    """The nodes that the scheduler offered and only load refuses, nearest first, with the load to shed."""
    cluster, waiter = placer.cluster, placer.waiting.waiters.get(pod.info.uid)
    if waiter is None:
        return []
    offered = placer.waiting.mask_of(waiter.offered or waiter.ever_offered)
    simulator, waited = placer.simulator_for(pod.info, now), placer.waiting.waited(pod, now)
    with simulator.diagnosing(pod, now, among=offered, waited=waited) as found:
        if len(found.passing):
            return []
        rows, evaluator, table = (
            found.rows[found.verdicts == Verdict.CEILING],
            found.evaluator,
            found.evaluator.table,
        )
        excess = evaluator.projected(rows) - np.minimum(table.ceiling[:, rows], evaluator.own_ceilings(rows))
    amounts = (excess * table.allocatable[:, rows]).T
    nearest = excess.max(axis=0, initial=0).argsort(kind="stable")[:_MAX_NODES]
    return [(cluster.nodes.at(rows.item(at)).name, amounts[at].tolist()) for at in nearest]


def _fewest(plan: Plan, node: str, candidates: list[Pod], excess: list[float], most: int) -> list[Pod]:
    freed = {each: Victims.of(plan.cluster, node, [each]).freed for each in candidates}

    def worth(pod: Pod) -> tuple[float, str]:
        return sum(
            part / need for part, need in zip(freed[pod], excess, strict=True) if need > 0
        ), pod.info.uid

    def is_enough(victims: list[Pod]) -> bool:
        totals = map(sum, zip(*(freed[each] for each in victims), strict=True))
        return (
            all(total >= need - 0.5 for total, need in zip(totals, excess, strict=True))
            and not plan.eligibility.fails_a_job(*victims)
            and not plan.budgets.why_refused(*victims)
        )

    smallest_first = sorted(candidates, key=worth)
    for count in range(1, min(most, _MAX_COMBINED) + 1):
        tried = smallest_first if count == 1 else smallest_first[-_MAX_COMBINED:]
        if enough := list(filter(is_enough, map(list, combinations(tried, count)))):
            return min(enough, key=_cost)
    return []


def _cost(victims: list[Pod]) -> tuple[int, tuple[bool, float, bool, int], int, float]:
    """The fewest first, then the lowest class and priority, then the youngest."""
    priorities, oldest = (
        sum(each.info.priority for each in victims),
        min(each.started_at or 0 for each in victims),
    )
    return len(victims), max(map(eviction_rank, victims)), priorities, -oldest
