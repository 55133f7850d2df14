"""No bind takes a group over its cap, but for a pod that returns to its volume."""

import math
from collections import Counter, defaultdict

from bench.chaos.checker.history import History, Pod
from bench.chaos.checker.rules import ZONES, Finding


def check_caps(history: History, seen: Counter[str]) -> list[Finding]:
    findings = []
    members: defaultdict[tuple[tuple[str, str], str], list[Pod]] = defaultdict(list)
    for pod in history.binds:
        if pod.cap is None or not pod.is_ours:
            continue
        zone = history.zone_of(pod)
        siblings = members[pod.group, zone]
        siblings[:] = [each for each in siblings if each.leaving > pod.bound]
        if not history.was_checked(pod):
            seen["binds over a cap in a bypass"] += len(siblings) >= pod.cap
        elif pod.is_returning and history.volume_zones.get(pod.claim) == zone:
            seen["returns to a volume"] += 1
            seen["returns to a volume, over the cap"] += len(siblings) >= pod.cap
        else:
            # One that returned while this pod waited may have come after this pod's place was reserved.
            ahead = [
                each.name
                for each in siblings
                if not (each.is_returning and each.bound > pod.created)
                and not any(surge.since < pod.bound and surge.until > pod.created for surge in each.surges)
            ]
            seen["binds that filled a cap"] += len(ahead) + 1 == pod.cap
            cap = _cap_for(history, pod, pod.cap)
            seen["binds under a cap that an outage widened"] += pod.cap <= len(ahead) < cap
            if len(ahead) >= cap:
                detail = f"{pod.name} joined {', '.join(ahead)} in zone {zone} at revision {pod.bound}"
                findings.append(Finding("cap", f"{detail}; the cap is {cap}"))
        siblings.append(pod)
    return findings


def _cap_for(history: History, pod: Pod, cap: int) -> int:
    """Its place may have been reserved at any time while it was pending."""
    is_widened = any(each.since < pod.bound and pod.created <= each.until for each in history.outages)
    return math.ceil(cap * ZONES / (ZONES - 1)) if is_widened else cap
