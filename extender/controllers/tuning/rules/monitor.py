"""Follows each decision until it violates, its pod leaves the node, or it leaves the window."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from extender.controllers.tuning.rules.contention import Contention, find_contention, window_of
from extender.controllers.tuning.rules.objectives import Crossing, Objectives
from extender.state.breaches import Breaches
from extender.state.cluster import Cluster
from extender.state.decisions import Decision, Violation
from extender.state.pods import Pod
from extender.state.samples import RESOURCE_NAMES
from extender.state.signals import Signals
from extender.wording import percent

# None is a step that found nothing. The caller may let other work run between any two.
Finding = tuple[Decision, Violation] | None

_SWEPT_PER_CHECK = 500
TOLERANCE = 1e-9


class _Overload(NamedTuple):
    """Two samples running over a ceiling."""

    node: str
    resource: int
    since: float  # when the first was taken
    shares: tuple[float, float]


class Monitor:
    def __init__(self, cluster: Cluster, signals: Signals) -> None:
        self.objectives = Objectives(signals)
        self.is_blind = False  # most nodes have no fresh sample
        self.contention: list[Contention] = []  # while an objective is missed
        self._crossings: dict[str, Crossing] = {}  # by SLO, while their cause may yet show
        self._looked_at = -1  # how many samples had been taken
        self._breaches = Breaches.none()
        self._cluster = cluster
        self._open: dict[str, Decision] = {}  # by UID, oldest first
        self._by_node: dict[str, dict[str, Decision]] = {}
        self._by_slo: dict[str, dict[str, Decision]] = {}
        self._to_sweep: deque[Decision] = deque()
        self._followed_since_sweep = 0

    def __len__(self) -> int:
        return len(self._open)

    def follow(self, decision: Decision) -> None:
        if decision.uid in self._open:
            return
        self._open[decision.uid] = decision
        self._by_node.setdefault(decision.node, {})[decision.uid] = decision
        self._by_slo.setdefault(decision.slo, {})[decision.uid] = decision
        self._to_sweep.append(decision)
        self._followed_since_sweep += 1

    def newest(self, limit: int) -> list[Decision]:
        return list(islice(reversed(self._open.values()), limit))[::-1]

    def unread_slos(self) -> set[str]:
        """Those whose pods are being followed with a signal missing."""
        return self.objectives.unread & self._by_slo.keys()

    def check(self, now: float) -> Iterator[Finding]:
        self._sweep(now)
        for found in self.objectives.crossings(self._cluster.policy, now):
            self._crossings |= {found.slo: found} if found else {}
            yield None
        for overload in self._overloads(now):
            for decision, pod in self._still_there(self._by_node, overload.node, now):
                yield self._close(decision, self._over_ceiling(decision, pod, overload, now) if pod else None)
        if self.objectives.has_turned or self._looked_at != self._cluster.nodes.samples_taken:
            self._looked_at = self._cluster.nodes.samples_taken
            yield from self._charge_misses(now)

    def _charge_misses(self, now: float) -> Iterator[Finding]:
        """A miss counts only against the placements on contended nodes."""
        missed, window, contention = (
            {slo for slo, _ in self.objectives.misses},
            window_of(self._cluster.policy),
            [],
        )
        self._crossings = {
            slo: each
            for slo, each in self._crossings.items()
            if slo in missed and now - each.violation.at <= window
        }
        for found in find_contention(self._cluster, now) if missed else ():
            contention += [found] if found else []
            decision = self._open.get(found.victim.info.uid) if found else None
            crossing = self._crossings.get(decision.slo) if decision else None
            is_earlier = decision and crossing and crossing.placed_by >= decision.at < crossing.violation.at
            if decision and crossing and is_earlier and self._pod_of(decision, now):
                yield self._close(decision, crossing.violation._replace(at=now))
            yield None
        self.contention = contention

    def _overloads(self, now: float) -> list[_Overload]:
        """Works on whole columns, so only hot nodes with a new sample cost any Python."""
        nodes, stale_after = self._cluster.nodes, self._cluster.policy.utilization.stale_after
        table, load = nodes.table, self._cluster.node_load
        shares, self.is_blind = load.shares(now), nodes.known_count > 0 and not load.has_source(now)
        before = self._breaches.resized(shares.shape)
        after = self._breaches = before.after(table.sampled_at, shares, load.is_over(now))
        is_next = (before.sampled_at < after.sampled_at) & (
            after.sampled_at <= before.sampled_at + stale_after
        )
        cells = np.nonzero(is_next & (after.seconds > 0))
        columns = (*cells, before.sampled_at[cells], before.values[cells], shares[cells])
        return [
            _Overload(nodes.at(row).name, resource, since, (first, second))
            for resource, row, since, first, second in zip(*(each.tolist() for each in columns), strict=True)
        ]

    def _still_there(
        self, index: dict[str, dict[str, Decision]], name: str, now: float
    ) -> Iterator[tuple[Decision, Pod | None]]:
        """Newest first: it is the likeliest cause, and the one that an Event should name."""
        for decision in reversed(list(index.get(name, {}).values())):
            yield decision, self._pod_of(decision, now)

    def _pod_of(self, decision: Decision, now: float) -> Pod | None:
        pod = self._cluster.pods.get(decision.uid)
        is_in_window = now - decision.at <= self._cluster.policy.attainment.window
        return pod if pod and is_in_window and not pod.info.terminating else None

    def _over_ceiling(
        self, decision: Decision, pod: Pod, overload: _Overload, now: float
    ) -> Violation | None:
        resource = overload.resource
        if overload.since < decision.at or _is_exempt(decision, pod, resource):
            return None
        # The highest of these: a lowered ceiling makes headroom, and must not turn old decisions bad.
        settings = self._cluster.settings_on(pod, overload.node)
        ceiling = max(
            each[resource] for each in (decision.ceiling, settings.ceiling, settings.configured_ceiling)
        )
        if min(overload.shares) <= ceiling + TOLERANCE:
            return None
        first, second = map(percent, overload.shares)
        detail = (
            f"Node {overload.node} was at {first} and then {second} {RESOURCE_NAMES[resource]}, "
            f"over the pod's ceiling of {percent(ceiling)}."
        )
        return Violation(now, "ceiling", detail)

    def _close(self, decision: Decision, violation: Violation | None) -> Finding:
        return (decision, violation) if violation and self._drop(decision) else None

    def _sweep(self, now: float) -> None:
        """A slice at a time, and always faster than decisions arrive."""
        count = _SWEPT_PER_CHECK + 2 * self._followed_since_sweep
        self._followed_since_sweep = 0
        for _ in range(min(count, len(self._to_sweep), 10 * _SWEPT_PER_CHECK)):
            decision = self._to_sweep.popleft()
            if decision.violation is None and self._pod_of(decision, now):
                self._to_sweep.append(decision)
            else:
                self._drop(decision)

    def _drop(self, decision: Decision) -> bool:
        if self._open.pop(decision.uid, None) is None:
            return False
        for index, name in ((self._by_node, decision.node), (self._by_slo, decision.slo)):
            del index[name][decision.uid]
            if not index[name]:
                del index[name]
        return True


def _is_exempt(decision: Decision, pod: Pod, resource: int) -> bool:
    """A DaemonSet's pod has no ceiling, nor has one that passed although it is too large for it."""
    is_over = decision.projected and decision.projected[resource] > decision.ceiling[resource] + TOLERANCE
    return pod.info.is_controlled_by("DaemonSet") or bool(is_over and decision.verdict == "pass")
