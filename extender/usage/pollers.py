"""Polls the usage source that the policy names, and feeds the cluster state."""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
from prometheus_client import Metric

from extender.kube.client import KubeClient
from extender.policy.document import Policy, UsageSource
from extender.runtime import Clock, Controller, Metrics, QuietWarning, Retry, Stage, family, labelled, paced
from extender.state.cluster import Cluster
from extender.state.samples import PodSample
from extender.usage.clashes import Clash
from extender.usage.metrics_api import MetricsApiReader
from extender.usage.plausibility import is_plausible
from extender.usage.prometheus_usage import PrometheusUsageReader
from extender.usage.readings import NodeDirectory, SourceError, UsageReader
from extender.usage.standby import SLOWDOWN, IsStandby, never, node_interval
from extender.wording import counted, listed

log = logging.getLogger(__name__)

# Autoscalers depend on the same server, so pods are polled less often, a few namespaces at a time.
NODE_POLLS_PER_POD_POLL = 4
_MIN_STEP_SECONDS = 0.1
_MAX_STEPS_PER_PASS = 120
_MAX_NAMESPACES_PER_STEP = 200
_MAX_NAMESPACES_OUT_OF_TURN = 8
_OUT_OF_TURN_SECONDS = 0.5
# While the very first poll is unanswered, pods that never relax wait for it, up to this long.
_FIRST_SAMPLE_SECONDS = 30.0


def open_usage_reader(policy: Policy, kube: KubeClient, nodes: NodeDirectory, clock: Clock) -> UsageReader:
    """Does no I/O: a wrong address or a missing file shows as a SourceError from the first read."""
    if policy.utilization.source is UsageSource.METRICS_API:
        return MetricsApiReader(kube, nodes, clock, policy.utilization.timeout)
    assert policy.prometheus, "load_policy refuses this source without a server"
    return PrometheusUsageReader(policy.prometheus, policy.utilization.queries, nodes, clock)


class Source:
    """The reader that both pollers use."""

    def __init__(
        self,
        cluster: Cluster,
        kube: KubeClient,
        metrics: Metrics,
        clock: Clock,
        is_standby: IsStandby = never,
    ) -> None:
        self._is_standby = is_standby
        self.polls = metrics.counter(
            "source_polls",
            "Polls of the usage source.",
            source=["nodes", "pods"],
            result=["ok", "no_data", "error"],
        )
        self._cluster, self._kube, self._clock = cluster, kube, clock
        self._open: tuple[object, UsageReader] | None = None

    def is_slowed(self) -> bool:
        """The metrics API sends no bill."""
        return self._cluster.policy.utilization.source is UsageSource.PROMETHEUS and self._is_standby()

    def settings(self) -> object:
        return self._cluster.policy.utilization, self._cluster.policy.prometheus

    async def reader(self) -> UsageReader:
        if (current := self._open) is None or current[0] != self.settings():
            reader = open_usage_reader(self._cluster.policy, self._kube, self._cluster.nodes, self._clock)
            self._open = self.settings(), reader
            if current:
                await current[1].close()
            return reader
        return current[1]

    def clashes(self) -> list[Clash]:
        found, polled = self._open[1].clashes if self._open else {}, self._cluster.our_pods_per_namespace
        return [clash for scope, each in found.items() if not scope or scope in polled for clash in each]

    async def close(self) -> None:
        if self._open:
            await self._open[1].close()


class _Poller(Controller):
    starts_at = Stage.CACHE_SYNCED

    def __init__(self, cluster: Cluster, source: Source, clock: Clock, *warnings: QuietWarning) -> None:
        self._cluster, self._source, self._clock = cluster, source, clock
        self._settings = source.settings()
        self._warnings = warnings
        self._was_slowed = False

    def leadership_changed(self, is_leader: bool) -> None:
        if is_leader and self._was_slowed:
            self.wake()

    def policy_changed(self) -> None:
        if self._settings != self._source.settings():
            self._settings = self._source.settings()
            self.abandon_step()
            for warning in self._warnings:
                warning.reset()


class NodePoller(_Poller):
    name = "node-usage"

    def __init__(self, cluster: Cluster, source: Source, metrics: Metrics, clock: Clock) -> None:
        self.problem = ""  # why the last poll failed
        self.clashes = source.clashes
        self._has_tried = self._has_polled = False
        self._failed = QuietWarning(log, "could not read node usage; the last samples stand and age")
        self._unmatched = QuietWarning(log, "some usage series match no node")
        self._doubtful = QuietWarning(log, "the usage source gave warnings")
        self._unmatched_series = metrics.gauge("unmatched_series", "Usage series that match no node.")
        super().__init__(cluster, source, clock, self._failed, self._unmatched, self._doubtful)

    def waiting_for(self) -> str | None:
        return None if self._has_polled else "the first poll"

    async def reconcile(self) -> float | Retry:
        started, interval = self._clock.monotonic(), self._cluster.policy.utilization.interval
        if not self._has_tried:
            self._has_tried = self._cluster.awaits_first_sample = True
            asyncio.get_running_loop().call_later(_FIRST_SAMPLE_SECONDS, self._stop_awaiting)
        try:
            await self._poll()
        except SourceError as error:
            self.problem = str(error)
            self._source.polls.labels("nodes", "error").inc()
            self._failed.report(error=str(error))
            if not self._has_polled:  # the source may be starting too
                return Retry(interval)
        finally:
            self._stop_awaiting()
        self._was_slowed = self._source.is_slowed()
        due_at = started + node_interval(self._cluster.policy.utilization, self._was_slowed)
        return max(due_at - self._clock.monotonic(), interval / 10)

    def _stop_awaiting(self) -> None:
        self._cluster.awaits_first_sample = False

    async def stop(self) -> None:
        await self._source.close()

    async def _poll(self) -> None:
        readings = await (await self._source.reader()).read_nodes()
        now = self._clock.now()
        async for sample in paced(readings.samples):
            self._cluster.nodes.record(sample, now)
        self._source.polls.labels("nodes", "ok").inc()
        self._unmatched_series.set(len(readings.unmatched))
        if readings.unmatched:
            self._unmatched.report(count=len(readings.unmatched), series=readings.unmatched[:5])
        if readings.warnings:
            self._doubtful.report(warnings=readings.warnings[:5])
        self.problem, self._has_polled = "", True

    def collect(self) -> Iterator[Metric]:
        table = self._cluster.nodes.table
        ages = self._clock.now() - table.sampled_at[:, table.allocatable.all(axis=0)].min(axis=0)
        sampled = ages[np.isfinite(ages)]
        oldest = [((), float(sampled.max()))] if len(sampled) else []
        yield labelled("sample_age_seconds", "Age of the oldest node's usage sample.", "", oldest)
        fresh = int(np.count_nonzero(sampled <= self._cluster.policy.utilization.stale_after))
        counts = {"fresh": fresh, "stale": len(sampled) - fresh, "unsampled": len(ages) - len(sampled)}
        yield family("nodes", "Nodes by the state of their usage sample.", "state", counts)


class PodPoller(_Poller):
    name = "pod-usage"

    def __init__(self, cluster: Cluster, source: Source, clock: Clock) -> None:
        self._unread: deque[str] = deque()  # the namespaces left in this pass
        self._neighbors: set[str] = set()
        self._began_at = self._step_took = 0.0
        self._asked_at: dict[str, float] = {}
        self._unmeasured: dict[str, int] = {}  # by namespace, how many running pods its last poll lacked
        self._error = ""
        self._failed = QuietWarning(log, "could not read pod usage")
        super().__init__(cluster, source, clock, self._failed)

    async def reconcile(self) -> float:
        if not self._unread:
            self._neighbors = {name async for names in paced(_neighbors(self._cluster)) for name in names}
        started, namespaces = (
            self._clock.monotonic(),
            self._neighbors.union(self._cluster.our_pods_per_namespace),
        )
        is_slowed = self._source.is_slowed()
        # Those that have emptied since the pass began would only slow it.
        self._unread = deque(filter(namespaces.__contains__, self._unread))
        if not self._unread or is_slowed != self._was_slowed:
            self._unread, self._began_at, self._was_slowed = deque(sorted(namespaces)), started, is_slowed
            self._unmeasured = {name: count for name, count in self._unmeasured.items() if name in namespaces}
        if not self._unread:
            return self._cluster.policy.utilization.interval
        gap = max(self._pass_seconds() / min(len(namespaces), _MAX_STEPS_PER_PASS), _MIN_STEP_SECONDS)
        # A slow source gets more namespaces in each step, so that the pass still ends on time.
        steps_left = (self._began_at + self._pass_seconds() - started) / max(gap, self._step_took)
        count = min(math.ceil(len(self._unread) / max(round(steps_left), 1)), _MAX_NAMESPACES_PER_STEP)
        await self._poll([self._unread.popleft() for _ in range(count)])
        self._step_took = self._clock.monotonic() - started
        return max(gap - self._step_took, _MIN_STEP_SECONDS)

    def _pass_seconds(self) -> float:
        settings = self._cluster.policy.utilization
        seconds = min(NODE_POLLS_PER_POD_POLL * settings.interval, settings.stale_after / 2)
        return seconds * (SLOWDOWN if self._was_slowed else 1)

    @property
    def problem(self) -> str:
        """Says whose usage is missing. Empty if nobody's is."""
        missing = {name: count for name, count in self._unmeasured.items() if count}
        if not missing:
            return ""
        pods = f"{counted(sum(missing.values()), 'running pod')} in {listed(sorted(missing))}"
        return f"pod usage is missing for {pods}" + (f": {self._error}" if self._error else "")

    async def measure(self, namespaces: Iterable[str], seconds: float | None = _OUT_OF_TURN_SECONDS) -> None:
        """Read the first of these namespaces out of turn. One that was asked for lately is left alone."""
        now, interval = self._clock.monotonic(), self._cluster.policy.utilization.interval
        self._asked_at = {name: at for name, at in self._asked_at.items() if now - at < interval}
        if due := [name for name in dict.fromkeys(namespaces) if name not in self._asked_at][
            :_MAX_NAMESPACES_OUT_OF_TURN
        ]:
            self._asked_at |= dict.fromkeys(due, now)
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*(self._poll([each]) for each in due)), seconds)

    async def _poll(self, namespaces: list[str]) -> None:
        readings = await (await self._source.reader()).read_pods(namespaces)
        async for namespace, found in paced(readings.items()):
            self._error = str(found) if isinstance(found, SourceError) else ""
            if isinstance(found, SourceError):
                self._failed.report(error=self._error)
            else:
                checked = plausible_samples(self._cluster, namespace, found)
                self._cluster.record_pod_usage(namespace, checked, self._clock.now())
            missing = self._unmeasured[namespace] = self._count_unmeasured(namespace)
            result = "error" if self._error else "no_data" if missing and not found else "ok"
            self._source.polls.labels("pods", result).inc()

    def _count_unmeasured(self, namespace: str) -> int:
        """Counts the Ready pods that have no fresh reading, though they have run for two rounds of polls."""
        now, settings = self._clock.now(), self._cluster.policy.utilization
        due_since = now - 2 * self._pass_seconds()
        fresh_since = (
            min(now - settings.stale_after, due_since) if self._was_slowed else now - settings.stale_after
        )
        return sum(
            pod.info.ready
            and (pod.started_at or now) < due_since
            and (pod.usage in (None, (None, None)) or pod.usage_at < fresh_since)
            for pod in self._cluster.pods_by_name.get(namespace, {}).values()
        )


class StartingPodPoller(Controller):
    """While pods wait, reads what the pods in flight use, so that none is counted twice."""

    name = "starting-pod-usage"
    leader_only = True

    def __init__(self, cluster: Cluster, poller: PodPoller) -> None:
        self._cluster, self._poller = cluster, poller

    async def reconcile(self) -> float:
        if any(pod.info.unschedulable for pod in self._cluster.pending):
            started = [pod for pod in self._cluster.nodes.pods_in_flight() if pod.started_at is not None]
            started.sort(key=lambda pod: pod.estimate, reverse=True)
            await self._poller.measure((pod.info.namespace for pod in started), seconds=None)
        return self._cluster.policy.utilization.interval


def _neighbors(cluster: Cluster) -> Iterator[set[str]]:
    """Gives the namespaces of the pods that could hurt an SLO, or may have cores to themselves."""
    for pods in list(cluster.nodes.with_exclusive_cores.values()) if cluster.our_pods_per_namespace else ():
        yield {pod.info.namespace for pod in pods}
    for row in (
        list(cluster.nodes.row_of.values()) if cluster.policy.slos and cluster.policy.prometheus else ()
    ):
        residents = cluster.nodes.pods_at(row)
        yield (
            {pod.info.namespace for pod in residents} if any(pod.settings.slo for pod in residents) else set()
        )


def plausible_samples(cluster: Cluster, namespace: str, samples: Iterable[PodSample]) -> Iterator[PodSample]:
    pods = cluster.pods_by_name.get(namespace, {})
    for name, *usage, taken_at in samples:
        capacity = cluster.nodes.capacity_of(pods[name].info.node if name in pods else "")
        cpu, memory = (
            used if used is not None and is_plausible(used, resource, capacity) else None
            for resource, used in enumerate(usage)
        )
        yield PodSample(name, cpu, memory, taken_at)
