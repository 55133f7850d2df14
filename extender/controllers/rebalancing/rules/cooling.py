"""Chooses the moves that cool a node that has stayed over its ceiling, or over a signal's max."""

import math
from collections import Counter
from collections.abc import Iterator

from extender.controllers.rebalancing.rules.ledger import Cause
from extender.controllers.rebalancing.rules.plan import Option, Plan
from extender.state.node_load import Overload
from extender.state.pods import Pod, usage_of
from extender.wording import counted

# A pod is worth its restart only if it takes off this much of the node, and this much of the excess.
_MIN_RELIEF, _MIN_SHARE_OF_EXCESS = 0.005, 0.05
_REASONS_SHOWN = 3


def cool(plan: Plan, overload: Overload) -> Iterator[None]:
    """Yields after each pod, so that its caller can let other work run."""
    if (row := plan.fresh_row(overload.node)) is None:
        plan.unhelped[overload.node] = "The node has no fresh usage sample."
        return
    resource, table = overload.resource, plan.table
    size = table.allocatable.item(resource, row)
    # What a move does to a signal is not known beforehand, so one is made and then its effect is awaited.
    for made in range(min(1 if overload.signal else plan.limits.max_per_node, plan.slots)):
        excess = table.measured.item(resource, row) / size - overload.ceiling
        if excess <= 0 and not overload.signal:
            return
        least = size * max(_MIN_RELIEF, _MIN_SHARE_OF_EXCESS * excess)
        best: Option | None = None
        reasons: Counter[str] = Counter()
        for pod in sorted(plan.cluster.nodes.at(row).pods, key=lambda pod: (_rank(plan, pod), pod.info.uid)):
            if best and _rank(plan, pod) > _rank(plan, best.pod):
                break
            if reason := plan.evictable(pod, Cause.HOT_NODE).refusal:
                reasons[reason] += 1
            elif usage_of(pod)[resource] < least:
                reasons["it uses too little to help"] += 1
            elif isinstance(option := plan.best_option(pod, row), str):
                reasons[option] += 1
            elif overload.signal:
                best = max(best or option, option, key=lambda each: usage_of(each.pod)[resource])
            elif option.gain <= 0:
                reasons["another node would be worse off than this one is"] += 1
            elif best is None or option.gain > best.gain:
                best = option
            yield
        if best and plan.evictable(best.pod, Cause.HOT_NODE):
            plan.add_move(best, Cause.HOT_NODE, f"the node has {overload.in_words()}", resource)
            plan.steps[-1].moves[0].signal = overload.signal.value if overload.signal else None
        else:
            if not made:
                plan.unhelped[overload.node] = " ".join(
                    f"{counted(count, 'pod')}: {reason}."
                    for reason, count in reasons.most_common(_REASONS_SHOWN)
                )
            return


def _rank(plan: Plan, pod: Pod) -> tuple[bool, bool, float, bool]:
    """Lower ranks move first: batch, then standard, then critical, then what a low budget protects."""
    settings = pod.settings
    return (
        plan.eligibility.guard.protects(pod, plan.now),
        settings.relax_after == math.inf,
        settings.violation_weight,
        not settings.strategy.packs,
    )
