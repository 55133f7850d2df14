"""Reads a cluster's recent history from Prometheus, a few hours at a time."""

import math
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping

import numpy as np

from extender.policy.document import Prometheus, Queries
from extender.replay.omissions import GAPS, SYSTEM_LOAD, Amount, Omission, RecordedPods, omitted
from extender.replay.pod_counts import LONGEST_GAP_HOURS, Counted, PodReadings
from extender.replay.scenario import MEASURED
from extender.replay.trace import (
    STEP_SECONDS,
    STEPS_PER_DAY,
    ByDay,
    Floats,
    Recording,
    TraceError,
    WorkloadKind,
    without_gaps,
)
from extender.state.samples import CPU, MEMORY, RESOURCES
from extender.usage import presets
from extender.usage.history import UNITS, pod_usage, with_workload
from extender.usage.plausibility import is_plausible
from extender.usage.prometheus import PrometheusClient
from extender.usage.readings import SourceError

_STEPS_PER_QUERY = 24
QUERIES_PER_DAY = 7 * STEPS_PER_DAY // _STEPS_PER_QUERY
_LATEST_START = STEPS_PER_DAY // 5  # a history that begins later in a day is read from the next
_CRON_POD = re.compile(r".+-[0-9]{8,}-[a-z0-9]{5}")
# These three take the matchers.
_RUNNING = 'max by (namespace, pod) (kube_pod_status_phase{{phase="Running",{}}}) == 1'
_OWNERS = 'kube_pod_owner{{owner_kind=~"Job|DaemonSet",{}}}'
_ROOT_CGROUPS = 'sum without (cpu) (rate(container_cpu_usage_seconds_total{{id="/",{}}}[5m]))'

_Labels = Mapping[str, str]


async def read_prometheus(
    settings: Prometheus,
    queries: Queries,
    zone_label: str,
    days: int,
    now: float,
    on_query: Callable[[], None],
) -> RecordedPods:
    """The days 1 to `days`, which end now, with workloads by NAMESPACE/NAME. Raises TraceError."""
    client = PrometheusClient(settings)
    reader = _Reader(client, days * STEPS_PER_DAY, now // STEP_SECONDS * STEP_SECONDS, on_query)
    try:
        await reader.read_cpu(queries)
        if not reader.cpu:
            raise TraceError(
                f"Prometheus at {settings.url} has no pod usage from the last {days} days; it must scrape "
                "cAdvisor, or the policy must give utilization.queries.podCpu"
            )
        return await reader.history(queries, zone_label)
    except SourceError as error:
        raise TraceError(str(error)) from None
    finally:
        await client.close()


class _Reader:
    def __init__(self, client: PrometheusClient, steps: int, end: float, on_query: Callable[[], None]):
        self._client, self._steps, self._end, self._on_query = client, steps, end, on_query
        self._matchers = client.matchers
        self.cpu: dict[str, PodReadings] = defaultdict(lambda: PodReadings(steps))
        self._kinds: dict[str, WorkloadKind] = {}
        self._warnings: set[str] = set()

    async def read_cpu(self, queries: Queries) -> None:
        """Pod by pod, since a pod that comes back shows that it was only the readings that were missing."""
        async for labels, values in self._series(with_workload(pod_usage(queries, CPU, self._matchers)), CPU):
            if "workload" in labels and values:
                name, pod = _name_of(labels), labels.get("pod", "")
                for step, used in values.items():
                    self.cpu[name].add(pod, step, used)
                if _CRON_POD.fullmatch(pod):
                    self._kinds[name] = WorkloadKind.JOB

    async def history(self, queries: Queries, zone_label: str) -> RecordedPods:
        is_scraped = np.any([each.read for each in self.cpu.values()], axis=0)
        first = math.ceil((is_scraped.argmax() - _LATEST_START) / STEPS_PER_DAY) * STEPS_PER_DAY
        running = await self._by_workload("count", _RUNNING.format(self._matchers))
        is_told = np.any([~np.isnan(each) for each in running.values()], axis=0)
        # While kube-state-metrics reports, a workload that it knows and does not count has no pods.
        told = {name: np.where(is_told, np.nan_to_num(each), np.nan) for name, each in running.items()}
        counted = {
            name: self.cpu[name].count(told.get(name, np.full(self._steps, np.nan)), is_scraped)
            for name in sorted({*self.cpu, *told})
        }
        memory = await self._by_workload("avg", pod_usage(queries, MEMORY, self._matchers), MEMORY)
        requests = [
            await self._by_workload("max", presets.pod_requests(r, self._matchers), r) for r in RESOURCES
        ]
        owned = with_workload(_OWNERS.format(self._matchers))
        owners = f"count by (namespace, workload, owner_kind) ({owned})"
        async for labels, _ in self._series(owners):
            self._kinds[_name_of(labels)] = WorkloadKind(labels["owner_kind"])
        recordings = {
            name: Recording(
                days=(_by_day(each.usage, first), _by_day(memory[name], first)),
                requests=[_latest(by_name[name]) for by_name in requests],
                counts=_by_day(each.pods, first),
                kind=self._kinds.get(name, WorkloadKind.REPLICA_SET),
            )
            for name, each in counted.items()
        }
        zones = await self._zones(zone_label)
        return RecordedPods(recordings, zones, await self._omissions(counted, first, bool(told)))

    async def _omissions(self, counted: Mapping[str, Counted], first: int, is_told: bool) -> list[Omission]:
        if self._steps - first < 2 * STEPS_PER_DAY:
            return []

        def demand(pods_of: Callable[[Counted], Floats]) -> dict[str, Floats]:
            return {name: np.nan_to_num(each.usage * pods_of(each))[first:] for name, each in counted.items()}

        found = omitted(*GAPS, demand(lambda each: each.unread))
        absent = f"Pods that had no readings for over {LONGEST_GAP_HOURS} hours, and count as scaled down"
        found += omitted("longAbsences", absent, demand(lambda each: each.doubtful))
        if not is_told:
            what = "Pods that ran unscraped and never came back, which only kube_pod_status_phase would show"
            found.append(Omission("noPodPhases", what))
        whole = np.full(self._steps, np.nan)
        async for _, values in self._series(
            f"sum(max by (instance) ({_ROOT_CGROUPS.format(self._matchers)}))"
        ):
            whole[list(values)] = list(values.values())
        pods = np.sum(list(demand(lambda each: each.pods - each.unread).values()), axis=0)
        if _latest(own := np.maximum(whole[first:] * UNITS[CPU] - pods, 0)) is not None:
            found.append(Omission(*SYSTEM_LOAD, Amount.of(without_gaps(own)[MEASURED])))
        for warning in sorted(self._warnings)[:3]:
            found.append(Omission("partialReply", f"Whatever Prometheus meant by its warning: {warning}"))
        return found

    async def _zones(self, zone_label: str) -> int | None:
        """kube-state-metrics exports the label on request. Some scrape jobs copy it to cAdvisor's series."""
        label = re.sub("[^a-zA-Z0-9_]", "_", zone_label)
        for metric, name in (("kube_node_labels", f"label_{label}"), ("machine_cpu_cores", label)):
            if name[0].isdecimal():
                continue
            query = f'count by ({name}) (last_over_time({metric}{{{name}!="",{self._matchers}}}[1d]))'
            if zones := (await self._client.query(query, at=self._end)).series:
                return len(zones)
        return None

    async def _by_workload(
        self, aggregation: str, per_pod: str, resource: int | None = None
    ) -> dict[str, Floats]:
        found: dict[str, Floats] = defaultdict(lambda: np.full(self._steps, np.nan))
        query = f"{aggregation} by (namespace, workload) ({with_workload(per_pod)})"
        async for labels, values in self._series(query, resource):
            if "workload" in labels:
                found[_name_of(labels)][list(values)] = list(values.values())
        return found

    async def _series(
        self, query: str, resource: int | None = None
    ) -> AsyncIterator[tuple[_Labels, dict[int, float]]]:
        """Pieces of series by step, oldest first. Amounts of a resource are in our units, and plausible."""
        start, unit = self._end - (self._steps - 1) * STEP_SECONDS, 1 if resource is None else UNITS[resource]
        for since in np.arange(start, self._end, _STEPS_PER_QUERY * STEP_SECONDS).tolist():
            until = since + (_STEPS_PER_QUERY - 1) * STEP_SECONDS
            result = await self._client.query_range(query, since, until, STEP_SECONDS)
            self._warnings.update(result.warnings)
            for labels, points in result.series:
                values = {
                    round((at - start) / STEP_SECONDS): value * unit
                    for at, value in points
                    if since <= at <= until and is_plausible(value * unit, resource or CPU)
                }
                yield labels, values
            self._on_query()


def _by_day(values: Floats, first: int) -> ByDay:
    days = enumerate(values[first:].reshape(-1, STEPS_PER_DAY), first // STEPS_PER_DAY + 1)
    return {day: series for day, series in days if not np.isnan(series).all()}


def _latest(values: Floats) -> float | None:
    return None if np.isnan(values).all() else float(without_gaps(values)[-1])


def _name_of(labels: _Labels) -> str:
    return f"{labels.get('namespace', 'default')}/{labels.get('workload', '')}"
