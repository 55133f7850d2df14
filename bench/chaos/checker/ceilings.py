"""No pod is bound over its ceiling by the data that the extender had.

The extender decides at some moment within the scheduler's bind call. Calls overlap, and their writes can
land in another order, so the binds on a node pass if there is one order of those moments in which all fit.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bench.chaos.checker.fit import Fit, evaluate
from bench.chaos.checker.history import History, Node, Pod
from bench.chaos.checker.rules import Finding
from bench.chaos.checker.traffic import BindCall, Reading, Traffic, bind_calls_by_uid_and_node

_NEAR = 0.03
_TALLIES = {
    "daemon": "DaemonSet binds over a ceiling",
    "large": "large pods over a ceiling",
    "empty": "binds over the ceiling of an empty node",
    "replacement": "replacements over a ceiling",
    "relaxed": "relaxed binds over a ceiling",
}


class _Decision(NamedTuple):
    pod: Pod
    since: float
    until: float
    readings: list[Reading]
    waited: float


def check_ceilings(history: History, replicas: Sequence[Traffic], seen: Counter[str]) -> list[Finding]:
    findings = []
    calls = bind_calls_by_uid_and_node(replicas)
    by_node: defaultdict[str, list[_Decision]] = defaultdict(list)
    for pod in filter(history.was_checked, history.binds):
        if its_calls := [each for each in calls[pod.uid, pod.node] if each[1].asked_at <= pod.bound_seen_at]:
            by_node[pod.node].append(_decision(pod, its_calls, replicas))
        else:
            findings.append(Finding("ceiling", f"{pod.name} is on {pod.node}, but no bind call named that"))

    # A pod that has gone leaves room for a replacement, whichever scheduler bound it.
    ever_on: defaultdict[str, list[Pod]] = defaultdict(list)
    for pod in history.binds:
        ever_on[pod.node].append(pod)

    for name, decisions in by_node.items():
        for (pod, *_, waited), fit in _explain(history.nodes[name], decisions, ever_on[name]):
            if not fit.how:
                shares = "CPU {:.1%} and memory {:.1%}, against {:.0%} and {:.0%}"
                numbers = shares.format(*fit.projected, *fit.ceiling)
                when = f"{waited:.1f} s after its first refusal" if waited >= 0 else "without a refusal"
                detail = f"{pod.name} took {name} to {numbers}, at revision {pod.bound}, {when}"
                findings.append(Finding("ceiling", detail))
            elif fit.how in _TALLIES:
                seen[_TALLIES[fit.how]] += 1
            else:
                seen["binds within 3 points of a ceiling"] += fit.headroom < _NEAR
    return findings


def _decision(pod: Pod, calls: list[tuple[Traffic, BindCall]], replicas: Sequence[Traffic]) -> _Decision:
    """A later call may only repeat a write that was in doubt, so any of them can have decided."""
    spans = [(traffic, call.asked_at, min(call.answered_at, pod.bound_seen_at)) for traffic, call in calls]
    readings = [each for traffic, *span in spans for each in traffic.readings_held(pod.node, *span)]
    since, until = min(span[1] for span in spans), max(span[2] for span in spans)
    refused_at = min(traffic.first_refusals.get(pod.uid, math.inf) for traffic in replicas)
    return _Decision(pod, since, until, readings, until - refused_at)


def _explain(node: Node, decisions: list[_Decision], ever_on: list[Pod]) -> Iterator[tuple[_Decision, Fit]]:
    """Works back from the end. A pod fits no worse for being earlier, so any that can be last may be."""
    left = sorted(decisions, key=lambda each: each.since)
    while left:
        can_be_last = (each for each in reversed(left) if each.until >= left[-1].since)
        tried = []
        for decision in can_be_last:
            pod = decision.pod
            departed = [each for each in ever_on if each.gone < pod.bound] if pod.replaces else []
            neighbours = [each.pod for each in left if each is not decision and each.pod.gone > pod.bound]
            fit = evaluate(
                pod,
                node,
                neighbours,
                decision.readings,
                now=decision.since,
                revision=pod.bound,
                waited=decision.waited,
                may_know_usage=True,
                departed=departed,
            )
            tried.append((decision, fit))
            if fit.how:
                break
        decision, fit = tried[-1] if tried[-1][1].how else tried[0]
        left.remove(decision)
        yield decision, fit
