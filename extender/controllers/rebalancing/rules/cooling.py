"""Chooses the moves that cool a node that has stayed over its ceiling, or over a signal's max."""

from collections import Counter
from collections.abc import Generator, Iterator

from extender.controllers.rebalancing.rules.eligibility import eviction_rank
from extender.controllers.rebalancing.rules.ledger import Cause
from extender.controllers.rebalancing.rules.plan import Option, Plan
from extender.state.node_columns import Mask
from extender.state.node_load import Overload
from extender.state.pods import Pod, usage_of
from extender.wording import counted, listed, percent

# A pod is worth its restart only if it takes off this much of the node, and this much of the excess.
_MIN_RELIEF, _MIN_SHARE_OF_EXCESS = 0.005, 0.05
# What one plan must be able to take off the excess, if not even all the pods that can move would end it.
_REAL_SHARE = 0.5
_NEARLY_AS_GOOD = 0.9  # of the best gain
_SHOWN = 3


def cool(plan: Plan, overload: Overload) -> Iterator[None]:
    """Yields after each pod, so that its caller can let other work run."""
    if (row := plan.fresh_row(overload.node)) is None:
        plan.unhelped[overload.node] = "The node has no fresh usage sample."
        return
    resource, size = overload.resource, plan.table.allocatable.item(overload.resource, row)
    excess = plan.table.measured.item(resource, row) - overload.ceiling * size
    if excess <= 0 and not overload.signal:
        return
    reasons: Counter[str] = Counter()
    options = yield from _options(
        plan, overload, row, max(_MIN_RELIEF * size, _MIN_SHARE_OF_EXCESS * excess), reasons
    )
    relief = {each.pod: usage_of(each.pod)[resource] for each in options}
    if overload.signal:  # what a move does to it is not known, so one is made and its effect is awaited
        chosen = sorted(relief, key=lambda pod: (_rank(plan, pod), -relief[pod]))[:1]
    else:
        largest = sorted(relief.values(), reverse=True)
        helps = sum(largest) >= excess or sum(largest[: plan.limits.max_per_node]) >= _REAL_SHARE * excess
        chosen = _choose_to_help(plan, overload, options, relief, excess) if helps else []
        reasons["its move would leave the node nearly as hot"] += 0 if chosen else len(options)
    before = len(plan.steps)
    for pod in chosen:  # the earlier moves, and the cluster, may have taken its destination since
        if isinstance(option := cooling_option(plan, overload, pod, row), Option):
            plan.add_move(option, Cause.HOT_NODE, f"the node has {overload.in_words()}", resource)
            plan.steps[-1].moves[0].signal = overload.signal.value if overload.signal else None
    if len(plan.steps) == before:
        causes = [f"{counted(count, 'pod')}: {reason}." for reason, count in (+reasons).most_common(_SHOWN)]
        plan.unhelped[overload.node] = " ".join([*causes, _what_stays(plan, row, resource, set(relief))])
        plan.immovable += [] if chosen else [overload.node]


def _options(
    plan: Plan, overload: Overload, row: int, least: float, reasons: Counter[str]
) -> Generator[None, None, list[Option]]:
    options = []
    for pod in sorted(plan.cluster.nodes.pods_at(row), key=lambda pod: pod.info.uid):
        found: Option | str = plan.evictable(pod, Cause.HOT_NODE).refusal
        if not found:
            is_large = usage_of(pod)[overload.resource] >= least
            found = cooling_option(plan, overload, pod, row) if is_large else "it uses too little to help"
        if isinstance(found, str):
            reasons[found] += 1
        else:
            options.append(found)
        yield
    return options


def cooling_option(
    plan: Plan, overload: Overload, pod: Pod, row: int, avoided: Mask | None = None
) -> Option | str:
    found = plan.best_option(pod, row, Cause.HOT_NODE, avoided)
    is_harmful = isinstance(found, Option) and found.gain <= 0 and not overload.signal
    return "another node would be worse off than this one is" if is_harmful else found


def _choose_to_help(
    plan: Plan, overload: Overload, options: list[Option], relief: dict[Pod, int], excess: float
) -> list[Pod]:
    """Low ranks that would take off little give way to higher ones that would end the excess."""

    def relief_of(pods: list[Pod]) -> int:
        return sum(map(relief.__getitem__, pods))

    ranks = sorted({_rank(plan, each.pod) for each in options})
    choices = [
        _choose(plan, [each for each in options if _rank(plan, each.pod) >= rank], relief, excess)
        for rank in ranks
    ]
    if relief_of(chosen := choices[0]) < _REAL_SHARE * excess:
        chosen = next((each for each in choices if relief_of(each) >= excess), chosen)
    placed = []
    with plan.simulator.snapshot.trial():  # each option was found with all of the spare room to itself
        for pod in chosen:
            if isinstance(option := cooling_option(plan, overload, pod, options[0].source), Option):
                plan.simulator.snapshot.add_pod(pod, option.destination)
                placed.append(pod)
    return placed if placed == chosen or relief_of(placed) >= _REAL_SHARE * excess else []


def _choose(plan: Plan, options: list[Option], relief: dict[Pod, int], excess: float) -> list[Pod]:
    """Takes the lowest ranks first, and then spares those that the later ones have made needless."""
    chosen, ranks = list[Pod](), {each.pod: _rank(plan, each.pod) for each in options}
    while options and excess > 0 and len(chosen) < min(plan.limits.max_per_node, plan.slots):
        lowest = min(ranks[each.pod] for each in options)
        equals = [each for each in options if ranks[each.pod] == lowest]
        best = max(equals, key=lambda each: each.gain)
        # Of those that would do as well, the youngest has the least work to lose.
        as_good = (
            each
            for each in equals
            if each.gain >= _NEARLY_AS_GOOD * best.gain and relief[each.pod] >= min(excess, relief[best.pod])
        )
        pod = max(as_good, key=lambda each: (each.pod.started_at or 0, each.gain)).pod
        chosen.append(pod)
        excess -= relief[pod]
        options = [each for each in options if each.pod.workload != pod.workload]
    for pod in reversed(chosen[:-1]):
        if excess + relief[pod] <= 0:
            chosen.remove(pod)
            excess += relief[pod]
    return chosen


def _rank(plan: Plan, pod: Pod) -> tuple[object, ...]:
    return plan.eligibility.guard.protects(pod, plan.now), *eviction_rank(pod)


def _what_stays(plan: Plan, row: int, resource: int, movable: set[Pod]) -> str:
    size, pods = plan.table.allocatable.item(resource, row), plan.cluster.nodes.pods_at(row)
    loads: Counter[str] = Counter()
    for pod in pods:
        if pod.info.node and pod not in movable:
            loads[f"{pod.info.namespace}/{(pod.workload or pod.info).name}"] += usage_of(pod)[resource]
    of_pods = sum(usage_of(pod)[resource] for pod in pods if pod.info.node)
    loads["the system or pods that are not measured"] = round(
        plan.table.measured.item(resource, row) - of_pods
    )
    largest = [
        f"{name} ({percent(load / size)})" for name, load in loads.most_common(_SHOWN) if load >= size / 100
    ]
    return f"The load that cannot move is that of {listed(largest)}." if largest else ""
