"""Replacements, which may go over a ceiling, never let a workload grow."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from bench.chaos.checker.history import History, Pod
from bench.chaos.checker.rules import STATEFUL_SET_PREFIX, Finding
from bench.chaos.checker.traffic import Traffic, bind_calls_by_uid_and_node


def check_replacements(history: History, replicas: Sequence[Traffic], seen: Counter[str]) -> list[Finding]:
    """A pod that names a predecessor is held to this. Any other is held to its ceiling."""
    findings = []
    running: defaultdict[str, list[Pod]] = defaultdict(list)
    most: Counter[str] = Counter()  # pods that each app has had at once, not counting a surge
    calls = bind_calls_by_uid_and_node(replicas)
    for pod in history.binds:
        others = running[pod.app] = [each for each in running[pod.app] if each.leaving > pod.bound]
        if pod.replaces:
            seen["replacements"] += 1
            # A pod that waited beside the predecessor, and was placed after it left, did not take its place.
            # Nor did one whose Binding overtook this pod's, since the place is taken at the bind call.
            left = pod.replaces.leaving
            asked = min((call.asked_at for _, call in calls[pod.uid, pod.node]), default=math.inf)
            late = sum(
                each.created < left < each.bound or asked < each.bound_seen_at
                for each in others
                if not each.replaces
            )
            if why := _why_no_replacement(pod, pod.replaces, others, most[pod.app] + late):
                findings.append(Finding("replacement", f"{pod.name} replaced {pod.replaces.name}, {why}"))
        running[pod.app].append(pod)
        most[pod.app] = max(most[pod.app], sum(each.replaces not in others for each in running[pod.app]))
    return findings


def _why_no_replacement(pod: Pod, predecessor: Pod, others: list[Pod], most: int) -> str:
    if predecessor.app != pod.app:
        return "which is of another workload"
    if predecessor in others and predecessor.revision == pod.revision:
        return "which still runs"
    if twin := next((each for each in others if each.replaces is predecessor), None):
        return f"as {twin.name} did"
    # Each name is a place, even if they were never all filled at once.
    if pod.app.startswith(STATEFUL_SET_PREFIX):
        return "" if pod.name == predecessor.name else "which has another name"
    if sum(each.revision == pod.revision for each in others) >= most:
        return f"and its revision grew past the {most} pods that the workload had"
    return ""
