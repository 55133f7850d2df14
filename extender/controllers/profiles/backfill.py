"""Gives workloads that are new to this process the past that Prometheus has of them."""

import logging
from collections import Counter, defaultdict
from itertools import islice

from extender.policy.document import Prometheus
from extender.runtime import Clock, Controller, Problems, Retry, Stage, paced
from extender.state.cluster import Cluster
from extender.state.estimates import MAX_PROFILES_PER_WORKLOAD
from extender.state.pods import ProfileKey, WorkloadKey
from extender.state.profiles import HOURS_A_DAY, HOURS_KEPT
from extender.state.samples import RESOURCES
from extender.usage.history import Past, read_hours
from extender.usage.prometheus import PrometheusClient
from extender.usage.readings import SourceError
from extender.usage.standby import IsStandby, never

log = logging.getLogger(__name__)

MAX_BACKOFF_SECONDS = 600.0
_PODS_PER_QUERY = 200
_READINESS_SECONDS = 5.0


class Backfill(Controller):
    name = "profile-backfill"
    starts_at = Stage.CACHE_SYNCED

    def __init__(
        self, cluster: Cluster, problems: Problems, clock: Clock, is_standby: IsStandby = never
    ) -> None:
        self._is_standby = is_standby
        self._cluster, self._problems, self._clock = cluster, problems, clock
        self._awaited_until: float | None = None  # None until it may start
        self._asked: set[WorkloadKey] = set()
        self._source: object = None
        self._failures: Counter[str] = Counter()  # by namespace

    def start(self) -> None:
        """Once the checkpoints have been read, which spare it most of its queries."""
        self._awaited_until = self._clock.monotonic() + _READINESS_SECONDS
        self.wake()

    def waiting_for(self) -> str | None:
        return "past usage" if self._clock.monotonic() < (self._awaited_until or 0) else None

    def policy_changed(self) -> None:
        self.wake()

    def leadership_changed(self, is_leader: bool) -> None:
        self.wake()

    async def reconcile(self) -> float | Retry | None:
        if self._awaited_until is None or (not self._awaited_until and self._is_standby()):
            return None
        try:
            if (settings := self._cluster.policy.prometheus) and (filled := await self.run_once(settings)):
                log.info("read past usage from Prometheus", extra={"workloads": filled})
        except SourceError as error:
            self._problems.report("backfill", error=str(error))
            return Retry(MAX_BACKOFF_SECONDS)
        finally:
            self._awaited_until = 0
        return settings.interval if settings else None

    async def run_once(self, settings: Prometheus) -> int:
        """Returns how many workloads had a past. Raises SourceError, and goes on from there next time."""
        queries = self._cluster.policy.utilization.queries
        source = settings.url, settings.headers, settings.matchers, queries.pod_cpu, queries.pod_memory
        if source != self._source:
            self._source, self._asked = source, set()
        client, filled = PrometheusClient(settings), set()
        largest = self._cluster.nodes.largest_capacity()
        try:
            for batch in await self._batches():
                namespace = next(iter(batch)).workload.namespace
                self._failures[namespace] += 1
                for resource in RESOURCES:
                    found = await read_hours(client, queries, batch, resource, largest, self._clock.now())
                    async for key, hours in paced(found.items()):
                        self._cluster.estimates.fill(
                            key, resource, hours, self._clock.now(), batch[key].request[resource]
                        )
                        self._cluster.refresh_estimates([key.workload])
                        filled.add(key.workload)
                del self._failures[namespace]
                self._asked.update(key.workload for key in batch)
        finally:
            await client.close()
        return len(filled)

    async def _batches(self) -> list[dict[ProfileKey, Past]]:
        cluster, is_first = self._cluster, not self._asked
        polled = [
            each
            async for each in paced(cluster.workloads())
            if each.namespace in cluster.our_pods_per_namespace
        ]
        self._asked.intersection_update(polled)
        due = [each async for each in paced(polled) if each not in self._asked]
        if not due:
            return []
        batches: dict[tuple[str, bool], list[dict[ProfileKey, Past]]] = defaultdict(lambda: [{}])
        async for workload in paced(due):
            keys = [key for key in cluster.profile_keys(workload) if not _has_a_week(cluster, key)]
            # Most Jobs have a name that was never seen before, and they come in great numbers.
            if not keys or (workload.kind == "Job" and not is_first):
                self._asked.add(workload)
                continue
            of_namespace = batches[workload.namespace, workload.kind == "Job"]
            oldest = min(cluster.pods_of(workload), key=lambda pod: pod.stage_since)
            for key in keys[:MAX_PROFILES_PER_WORKLOAD]:
                pods = list(islice(cluster.pods_like(key), _PODS_PER_QUERY))
                if sum(len(each.pod_names) for each in of_namespace[-1].values()) >= _PODS_PER_QUERY:
                    of_namespace.append({})
                of_namespace[-1][key] = Past([pod.info.name for pod in pods], oldest.request)
        # A namespace whose query always fails must not keep the others waiting.
        return [
            batch
            for name in sorted(batches, key=lambda key: self._failures[key[0]])
            for batch in batches[name]
        ]


def _has_a_week(cluster: Cluster, key: ProfileKey) -> bool:
    profiles = cluster.estimates.profiles_of(key)
    return profiles is not None and all(each.hours_seen > HOURS_KEPT - HOURS_A_DAY for each in profiles)
