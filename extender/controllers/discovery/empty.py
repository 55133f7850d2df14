"""Tells of each SLO that selects no pod, since it protects nothing."""

import math
from collections.abc import Callable

from extender.kube.events import Events, Reference
from extender.policy.discovered import NO_POD_HINTS, DiscoveredSlo
from extender.runtime import Clock, Controller, paced
from extender.state.cluster import Cluster

_CHECK_SECONDS = 5.0
_GRACE_SECONDS = 15.0  # an object is often applied just before its pods


class EmptySloReporter(Controller):
    name = "empty-slos"
    leader_only = True

    def __init__(
        self, cluster: Cluster, events: Events, policy: Callable[[], Reference], clock: Clock
    ) -> None:
        self._cluster, self._events, self._policy, self._clock = cluster, events, policy, clock
        self._empty_since: dict[str, float] = {}

    def policy_changed(self) -> None:
        self.wake()

    async def reconcile(self) -> float | None:
        cluster, now = self._cluster, self._clock.monotonic()
        empty = cluster.slos_without_pods() if cluster.reclassification.is_done else set()
        self._empty_since = {name: self._empty_since.get(name, now) for name in empty}
        async for slo in paced(cluster.policy.slos):
            if now - self._empty_since.get(slo.name, now) >= _GRACE_SECONDS:
                is_discovered, self._empty_since[slo.name] = isinstance(slo, DiscoveredSlo), math.inf
                message = (
                    f"SLO {slo.name} selects no pod, so it protects nothing. {NO_POD_HINTS[is_discovered]}"
                )
                about = cluster.discovery.objects.get(slo.name) or self._policy()
                self._events.emit(about, "Warning", "SLOSelectsNoPod", message, slo.name)
        return _CHECK_SECONDS if cluster.policy.slos else None
