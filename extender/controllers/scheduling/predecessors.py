"""Stores the predecessors that a new process would need, and could not learn from the cluster."""

from collections.abc import Iterator
from functools import cache
from math import inf

import numpy as np

from extender.fair_share import in_turns
from extender.kube.store import Store, StoredSection
from extender.runtime import Clock, Controller, Stage
from extender.state.cluster import Cluster
from extender.state.pods import Pod
from extender.state.predecessors import REST_SECONDS, Predecessor

MAX_STORED = 200

_Stored = list[tuple[Predecessor, int]]  # each with the size of its workload


class PredecessorCheckpoints(Controller):
    """A standby sees pods leave for itself, so it reads the section only once."""

    name = "predecessors"
    starts_at = Stage.CACHE_SYNCED

    def __init__(self, cluster: Cluster, store: Store, clock: Clock) -> None:
        self._cluster, self._clock = cluster, clock
        self._unrestored: _Stored = []
        self._was_read = False
        self._section = store.add(StoredSection("predecessors", _Stored, self._dump, self._load))

    async def reconcile(self) -> float:
        while self._unrestored:
            self._cluster.predecessors.restore(*self._unrestored.pop(), self._clock.now())
        if not self._section.is_unsaved and _identities(self._dump()) != _identities(self._section.value):
            self._section.save()
        return 2.0

    def _dump(self) -> _Stored | None:
        """First those whose replacement waits or is slow to come, as in a paused rollout. Then the pods that
        would be stranded, were they to be restarted while no process watches."""
        cluster = self._cluster
        fresh_since = cluster.node_load.fresh_since(self._clock.now())
        waiting = {pod.workload for pod in cluster.pending if pod.info.unschedulable}
        lasting = (
            each
            for each, left_at in cluster.predecessors.departed()
            if each.key.workload in waiting or self._clock.now() - left_at > 2 * REST_SECONDS
        )
        first = sorted(lasting, key=lambda each: each.key.workload not in waiting)
        found = in_turns(first, lambda each: each.key.workload.namespace)[:MAX_STORED]
        strict = in_turns(self._strict_on_hot_nodes(), lambda pod: pod.info.namespace)
        found += (
            cluster.predecessors.describe(pod, fresh_since) for pod in strict[: MAX_STORED - len(found)]
        )
        size_of = cache(cluster.predecessors.size_of)
        return [(each, size_of(each.key.workload)) for each in found] or None

    def _strict_on_hot_nodes(self) -> Iterator[Pod]:
        nodes, table = self._cluster.nodes, self._cluster.nodes.table
        is_hot = self._cluster.node_load.is_over(self._clock.now()).any(axis=0) & (table.strict_pods > 0)
        for row in np.flatnonzero(is_hot)[:MAX_STORED].tolist():
            for pod in nodes.at(row).pods:
                is_service = pod.workload and not (
                    pod.info.template.runs_to_completion or pod.stays_on_its_node
                )
                is_strict = pod.settings.on(table.pool_at(row)).relax_after == inf
                if is_service and pod.ours and pod.info.node and is_strict:
                    yield pod

    def _load(self, stored: _Stored) -> None:
        if not self._was_read:
            self._unrestored, self._was_read = list(stored), True
            self.wake()


def _identities(stored: _Stored | None) -> set[tuple[str, int]]:
    return {(each.uid, size) for each, size in stored or ()}
