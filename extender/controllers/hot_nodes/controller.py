"""Writes the taints of hot nodes."""

import logging
from collections import Counter, deque
from collections.abc import Iterator

import numpy as np
from prometheus_client import Metric

from extender.controllers.hot_nodes.rules import HotNodes, TaintChange
from extender.controllers.hot_nodes.taints import add_taint, remove_taint
from extender.kube.client import KubeClient
from extender.kube.errors import ApiError, KubeError
from extender.kube.events import Events
from extender.kube.nodes import node_reference
from extender.runtime import Clock, Controller, Metrics, QuietWarning, labelled
from extender.state.cluster import Cluster

log = logging.getLogger(__name__)

_MAX_PAUSE_SECONDS = 5.0
_FORBIDDEN_PAUSE_SECONDS = 60.0


class HotNodeDetector(Controller):
    """A standby follows the samples too, so that a failover does not start every breach again."""

    name = "hot-nodes"

    def __init__(self, cluster: Cluster, tainter: "Tainter", clock: Clock) -> None:
        self._cluster = cluster
        self._tainter = tainter
        self._clock = clock

    async def reconcile(self) -> float:
        self._tainter.changes = deque(self._tainter.hot.changes(self._clock.now()))
        self._tainter.wake()
        return min(self._cluster.policy.utilization.interval / 2, _MAX_PAUSE_SECONDS)

    def collect(self) -> Iterator[Metric]:
        nodes, load, now = self._cluster.nodes, self._cluster.node_load, self._clock.now()
        shares = load.shares(now)
        exposed: Counter[tuple[str, str]] = Counter()
        for row in np.flatnonzero(load.is_over(now).any(axis=0)).tolist():
            node, (cpu, memory) = nodes.at(row), shares[:, row].tolist()
            for settings in (
                pod.settings.on(node.pool) for pod in node.pods if pod.is_evaluated and pod.info.node
            ):
                if cpu > settings.ceiling[0] or memory > settings.ceiling[1]:
                    exposed[node.name, settings.class_name] += 1
        meaning = "Our pods, and observed ones, on a node whose measured load is over their ceiling."
        yield labelled("pods_on_hot_nodes", meaning, "node class", exposed.items())


class Tainter(Controller):
    name = "hot-node-taints"
    leader_only = True

    def __init__(
        self, cluster: Cluster, kube: KubeClient, events: Events, metrics: Metrics, clock: Clock
    ) -> None:
        self.hot = HotNodes(cluster)
        self.changes: deque[TaintChange] = deque()  # what is left of them is decided again, on newer samples
        self._kube = kube
        self._events = events
        self._clock = clock
        self._forbidden_until: float | None = None
        self._failed = QuietWarning(log, "could not change a node's taint")
        self._capped = QuietWarning(log, "hotNodeTaint.maxShare leaves hot nodes without a taint")
        self._writes = metrics.counter(
            "taint_writes", "Changes of hot nodes' taints.", result=["added", "removed", "failed"]
        )
        tainted = metrics.gauge("tainted_nodes", "Nodes that carry this install's hot-node taint.")
        tainted.set_function(lambda: len(self.hot.tainted))
        over = metrics.gauge("hot_nodes_over_share", "Hot nodes that maxShare leaves without a taint.")
        over.set_function(lambda: self.hot.passed_over)

    async def reconcile(self) -> float | None:
        if self.hot.passed_over:
            self._capped.report(nodes=self.hot.passed_over)
        if not self.changes or self._clock.monotonic() < (self._forbidden_until or 0):
            return None
        await self._write(self.changes.popleft())
        return 0

    async def _write(self, change: TaintChange) -> None:
        kube, taint = self._kube, self.hot.taint
        try:
            if change.tainted:
                self.hot.tainting(change.node, self._clock.now())
                node = await add_taint(kube, change.node, taint)
            else:
                node = await remove_taint(kube, change.node, taint.key, taint.value)
        except KubeError as error:
            self._note_failure(change, error)
            return
        if node is None:
            return
        self._forbidden_until = None
        reason, done = ("HotNodeTainted", "added") if change.tainted else ("HotNodeUntainted", "removed")
        self._writes.labels(done).inc()
        message, metadata = f"The taint {taint.key} was {done}: {change.why}.", node["metadata"]
        about = node_reference(change.node, metadata["uid"])
        self._events.emit(about, "Normal", reason, message, dedup_key=metadata["resourceVersion"])
        log.info("changed a node's taint", extra={"node": change.node, "detail": message})

    def _note_failure(self, change: TaintChange, error: KubeError) -> None:
        self._writes.labels("failed").inc()
        if not (isinstance(error, ApiError) and error.status == 403):
            self._failed.report(node=change.node, error=str(error))
            return
        if self._forbidden_until is None:
            log.warning("may not change taints; grant get and patch on nodes", extra={"error": str(error)})
        self._forbidden_until = self._clock.monotonic() + _FORBIDDEN_PAUSE_SECONDS
