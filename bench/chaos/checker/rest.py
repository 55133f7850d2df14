"""What must hold once the faults have stopped: no pod waits in vain, nothing is held, memory is flat."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bench.chaos.checker.fit import evaluate
from bench.chaos.checker.history import NEVER, History, Node, Pod
from bench.chaos.checker.rules import MAX_PLACEHOLDERS, RESOURCES, Finding
from bench.chaos.checker.traffic import Reading

# A pod that would land exactly on its ceiling may go either way by rounding.
_MARGIN = 0.001
_FEWEST_PLACEMENTS = 2000
_STRIDE = 3  # samples
# An extender keeps its last 10,000 decisions.
_PLACEMENTS_TO_FILL = 10_500


def check_waiting(history: History, readings: Mapping[str, Reading], now: float) -> list[Finding]:
    """Names each pending pod that a node could take."""
    pods = list(history.live.values())
    on_node: defaultdict[str, list[Pod]] = defaultdict(list)
    in_zone: Counter[tuple[tuple[str, str], str | None]] = Counter()
    for pod in pods:
        on_node[pod.node].append(pod)
        if pod.leaving == NEVER:
            # A pending pod's volume keeps its place.
            in_zone[pod.group, history.zone_of(pod) if pod.node else history.volume_zones.get(pod.claim)] += 1

    def can_take(node: Node, pod: Pod) -> bool:
        if node.pool != pod.pool or pod.daemon_on not in ("", node.name) or node.name not in readings:
            return False
        if home := history.volume_zones.get(pod.claim):
            if home != node.zone:
                return False
        elif pod.cap is not None and in_zone[pod.group, node.zone] >= pod.cap:
            return False
        neighbours = on_node[node.name]
        if any(sum(each.request[r] for each in (pod, *neighbours)) > node.size[r] for r in RESOURCES):
            return False
        reading, waited = [readings[node.name]], math.inf if pod.rules.relax_after < math.inf else 0
        fit = evaluate(
            pod, node, neighbours, reading, now=now, revision=history.revision, waited=waited, margin=_MARGIN
        )
        return bool(fit.how)

    return [
        Finding("placed", f"{pod.name} still waits, though {takers[0]} could take it")
        for pod in pods
        if pod.is_pending
        and (takers := [node.name for node in history.nodes.values() if can_take(node, pod)])
    ]


def check_released(history: History) -> list[Finding]:
    pods = (pod for pod in list(history.live.values()) if pod.leaving == NEVER)
    return [
        Finding("leak", f"{pod.name} is still released") for pod in pods if pod.is_released(history.revision)
    ]


def check_held(history: History, replica: str, reservations: float, pending: float) -> list[Finding]:
    """Compares an extender's gauges with the store."""
    really_pending = sum(pod.is_pending and pod.is_ours for pod in list(history.live.values()))
    findings = []
    if reservations:
        findings.append(Finding("leak", f"{replica} still holds {reservations:g} reservations"))
    if pending != really_pending:
        findings.append(Finding("leak", f"{replica} counts {pending:g} pending pods of {really_pending}"))
    return findings


def check_placeholders(history: History, seen: Counter[str]) -> list[Finding]:
    seen["placeholders made"] = len(history.placeholder_counts)
    findings = [
        Finding("placeholder", f"{name} was bound at revision {revision}")
        for name, revision in history.bound_placeholders.items()
        if not history.is_bypassed(revision)
    ]
    if (most := max(history.placeholder_counts, default=0)) > MAX_PLACEHOLDERS:
        findings.append(Finding("placeholder", f"there were {most} at once; the limit is {MAX_PLACEHOLDERS}"))
    return findings


def check_left_behind(history: History, *, may_keep_nodes: bool) -> list[Finding]:
    """With no pod left. A node that was often needed is kept from scale-down for longer than a run waits."""
    findings = [Finding("leak", f"{name} is left behind") for name in list(history.placeholders)]
    for node in list(history.nodes.values()):
        if marks := [key for key in node.marks if "/full." in key or not may_keep_nodes]:
            findings.append(Finding("leak", f"{node.name} still has {', '.join(marks)}"))
    return findings


class Growth(NamedTuple):
    """Bytes of resident memory a placement. None where the run was too short to say."""

    filling: float | None
    full: float | None


MAX_GROWTH = Growth(filling=4000, full=500)


def memory_growth(samples: Sequence[tuple[int, float]]) -> Growth:
    """From one process's (placements, bytes), before and after its bounded stores must have filled."""
    full_from = samples[0][0] + _PLACEMENTS_TO_FILL if samples else 0
    return Growth(
        _usual_slope([sample for sample in samples if sample[0] < full_from]),
        _usual_slope([sample for sample in samples if sample[0] >= full_from]),
    )


def check_memory(replica: str, growth: Growth) -> list[Finding]:
    return [
        Finding("memory", f"{replica} grew by {grown:.0f} bytes a placement; the limit is {limit}")
        for grown, limit in zip(growth, MAX_GROWTH, strict=True)
        if grown is not None and limit is not None and grown > limit
    ]


def _usual_slope(samples: Sequence[tuple[int, float]]) -> float | None:
    """A median, since a leak is steady, while warming up and a pool's new connections come in steps."""
    if len(samples) <= _STRIDE or samples[-1][0] - samples[0][0] < _FEWEST_PLACEMENTS:
        return None
    pairs = zip(samples, samples[_STRIDE:], strict=False)
    return statistics.median((after[1] - before[1]) / (after[0] - before[0]) for before, after in pairs)
