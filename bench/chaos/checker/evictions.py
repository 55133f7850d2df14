"""No pod is evicted without a destination, past its PodDisruptionBudget, or past a rate limit."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from bench.chaos.checker import rules
from bench.chaos.checker.fit import evaluate
from bench.chaos.checker.history import NEVER, History, Move, Pod
from bench.chaos.checker.rules import Finding
from bench.chaos.checker.traffic import Traffic

_HOUR = 3600
_MOVE_SECONDS = 600  # after which a move has failed, and no longer counts


def check_evictions(history: History, replicas: Sequence[Traffic], seen: Counter[str]) -> list[Finding]:
    findings = [
        Finding("eviction", f"{name} was deleted, which no PodDisruptionBudget can stop")
        for traffic in replicas
        for name in traffic.deletions
        if not name.startswith("slo-placeholder-")
    ]
    by_app: defaultdict[str, list[Pod]] = defaultdict(list)
    for pod in history.binds:
        by_app[pod.app].append(pod)
    earlier: list[tuple[Pod, Move]] = []
    for pod in history.evictions:
        seen["evictions"] += 1
        if pod.app not in rules.REPLICA_SETS and not pod.app.startswith(rules.STATEFUL_SET_PREFIX):
            faults = ["though it may not be moved"]
        elif (move := history.moves.get(pod.uid)) is None or move.destination in ("", pod.node):
            faults = ["with no destination on record"]
        else:
            faults = [
                *_lack_of_room(history, replicas, pod, move),
                *_past_budget(pod, by_app[pod.app], seen),
                *_past_rate_limits(pod, move, earlier, by_app, seen),
            ]
            earlier.append((pod, move))
        findings += [
            Finding("eviction", f"{pod.name} was evicted at revision {pod.evicted} {why}") for why in faults
        ]
    return findings


def _lack_of_room(history: History, replicas: Sequence[Traffic], pod: Pod, move: Move) -> Iterator[str]:
    """By the kindest reading that the extender can have had, from the plan to the eviction."""
    readings = [
        reading
        for traffic in replicas
        if pod.name in traffic.evicted_at
        for reading in traffic.readings_held(move.destination, move.at, traffic.evicted_at[pod.name])
        if reading.taken_at >= move.at - rules.STALE_AFTER
    ]
    if not readings:
        yield f"with no fresh usage of {move.destination}"
        return
    neighbours = [
        each
        for each in history.binds
        if each.node == move.destination
        and each.bound_seen_at < move.at
        and each.gone > pod.evicted
        and history.was_checked(each)
    ]
    node = history.nodes[move.destination]
    fit = evaluate(
        pod, node, neighbours, readings, now=move.at, revision=pod.evicted, waited=-1, may_know_usage=True
    )
    if not fit.how or node.pool != pod.pool:
        yield f"though {move.destination} could not take it"


def _past_budget(pod: Pod, siblings: Sequence[Pod], seen: Counter[str]) -> Iterator[str]:
    replicas, fewest = rules.REPLICA_SETS.get(pod.app, (0, 0))
    left = sum(each is not pod and each.started < pod.evicted < each.leaving for each in siblings)
    seen["evictions that used up a PodDisruptionBudget"] += left == fewest
    if pod.is_released(pod.evicted):
        seen["evictions after a surge"] += 1
        if left < replicas:
            yield f"after a surge, with only {left} of its {replicas} replicas Ready"
    elif left < replicas - 1:
        yield f"and left {left} of its {replicas} replicas, which is more than one move may take"
    if left < fewest:
        yield f"and left {left} pods, where its PodDisruptionBudget keeps {fewest}"


def _past_rate_limits(
    pod: Pod,
    move: Move,
    earlier: Sequence[tuple[Pod, Move]],
    by_app: dict[str, list[Pod]],
    seen: Counter[str],
) -> Iterator[str]:
    def is_under_way(old: Pod) -> bool:
        """An API server that dies in mid-eviction leaves the pod running."""
        if old.is_released(old.evicted):  # its replacement was Ready first
            return False
        replacements = (each.started for each in by_app[old.app] if each.created > old.evicted)
        return old.leaving < pod.evicted < min(replacements, default=NEVER)

    ages = [(old, move.at - its_move.at) for old, its_move in earlier]
    limits = {
        "maxPerNode": (
            sum(old.node == pod.node and age < rules.MOVE_AFTER for old, age in ages),
            rules.MAX_PER_NODE,
        ),
        "maxConcurrent": (
            sum(age < _MOVE_SECONDS and is_under_way(old) for old, age in ages),
            rules.MAX_CONCURRENT,
        ),
        "maxPerHour": (sum(age < _HOUR for _, age in ages), rules.MAX_PER_HOUR),
    }
    for name, (before, limit) in limits.items():
        seen[f"evictions that reached {name}"] += before + 1 == limit
        if before >= limit:
            yield f"past {name}"
