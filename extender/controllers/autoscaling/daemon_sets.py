"""Reads what DaemonSets use, since every new node runs them. Their namespaces are not otherwise polled."""

from collections.abc import Awaitable, Callable

from extender.runtime import Clock, Controller, paced
from extender.state.cluster import Cluster

_MAX_AGE_SECONDS = 600.0
_POLLS_PER_CHECK = 4

Measure = Callable[[list[str]], Awaitable[None]]


class DaemonSetPoller(Controller):
    name = "daemon-set-usage"
    leader_only = True

    def __init__(self, cluster: Cluster, measure: Measure, clock: Clock) -> None:
        self._cluster, self._measure, self._clock = cluster, measure, clock
        cluster.autoscalers.on_found.append(self.wake)

    def policy_changed(self) -> None:
        self.wake()

    async def reconcile(self) -> float | None:
        cluster, since = self._cluster, self._clock.now() - _MAX_AGE_SECONDS
        if not cluster.autoscalers.served:
            return None
        unread = {
            each.namespace
            async for each in paced(cluster.workloads())
            if each.kind == "DaemonSet" and all(pod.usage_at < since for pod in cluster.pods_of(each))
        }
        for namespace in sorted(unread - cluster.our_pods_per_namespace.keys()):
            await self._measure([namespace])
        return _POLLS_PER_CHECK * cluster.policy.utilization.interval
