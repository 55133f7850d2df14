"""Counts what happens as it happens, and samples what lasts: time Pending, and time on hot nodes."""

import math
from collections.abc import Iterator

from extender.controllers.reporting.rules.counts import OTHERS, ActionKey, Counts, rest_of
from extender.controllers.reporting.rules.ledger import DAY, Occurrence, PeriodKey, ReportLedger, day_of
from extender.evaluation.demand import Verdict
from extender.policy.document import Mode
from extender.state.actions import Action
from extender.state.cluster import Cluster
from extender.state.decisions import Decision
from extender.state.node_load import TOLERANCE
from extender.state.pods import Pod, WorkloadKey, owner_of
from extender.state.samples import CPU, MEMORY

# A longer gap between samples means that the process or its clock stood still, and is left unmeasured.
MAX_GAP_SECONDS = 120
_PASSING = {verdict.name.lower() for verdict in Verdict if verdict.passes}
_PODS_PER_STEP = 100


class Recorder:
    """Times are whole seconds, as a pod's creation time is."""

    def __init__(self, cluster: Cluster) -> None:
        self.ledger = ReportLedger()
        self.has_news = False  # the ledger holds more than the passing of time
        self.sampled_at: int | None = None  # None unless this replica leads
        self._cluster = cluster
        self._mode = cluster.policy.mode  # at the last sample
        self._held: set[Occurrence] = set()  # on one day
        self._held_day = 0

    def take(self) -> ReportLedger:
        taken, self.ledger, self.has_news = self.ledger, ReportLedger(), False
        return taken

    def decided(self, decision: Decision) -> None:
        """For a placement, and again for its violation, which counts on the placement's day."""
        pod, self.has_news = self._cluster.pods.get(decision.uid), True
        period = self.ledger.periods[PeriodKey(day_of(decision.at), not decision.audit)]
        counts = period.rows[owner_of(pod) if pod else rest_of(decision.namespace)]
        if decision.violation:
            counts.violations += 1
            counts.violation_cost += round(1000 * decision.weight)
            return
        counts.placements += 1
        counts.would_refuse += decision.verdict not in _PASSING
        counts.unmeasured_placements += not self._cluster.node_load.is_measured(decision.node, decision.at)
        if pod and pod.pending_since:
            now = int(decision.at)
            _count_wait(counts, pod, now if self.sampled_at is None else self.sampled_at, now)

    def refused(self, pod: Pod, now: float) -> None:
        self._note(Occurrence(pod.info.uid, "refused"), pod, now)

    def eviction_held(self, pod: Pod, now: float) -> None:
        if self._held_day != day_of(now):
            self._held, self._held_day = set(), day_of(now)
        field = "held" if self._cluster.policy.enforces else "would_hold"
        if (incident := Occurrence(pod.info.uid, field, self._held_day)) not in self._held:
            self._held.add(incident)
            self._note(incident, pod, now)

    def acted(self, action: Action) -> None:
        if action.workload:
            subject = action.workload
        elif action.pod:
            subject = WorkloadKey(action.namespace, "Pod", action.pod)
        else:
            subject = WorkloadKey("", "Node", action.node) if action.node else OTHERS
        period = self.ledger.periods[PeriodKey(day_of(action.at), self._cluster.policy.enforces)]
        period.actions[ActionKey(action.reason, action.dry_run, subject)] += 1
        self.has_news = True

    def may_recur(self, incident: Occurrence, now: float) -> bool:
        if incident.day is not None:
            return incident.day >= day_of(now)
        pod = self._cluster.pods.get(incident.uid)
        return pod is not None and pod.is_pending

    def sample(self, now: float) -> Iterator[None]:
        """The cluster as it is now stands for the time since the last sample."""
        start, end, mode = self.sampled_at, int(now), self._mode
        self.sampled_at, self._mode = end, self._cluster.policy.mode
        if start is None or not 0 <= end - start <= MAX_GAP_SECONDS:
            start, mode = end, self._mode
        end = self.sampled_at = min(end, (day_of(start) + 1) * DAY)
        key, nodes = PeriodKey(day_of(start), mode is Mode.ENFORCE), self._cluster.nodes
        shares = self._cluster.node_load.shares(now)
        coverage = self.ledger.periods[key].coverage
        coverage.since = min(coverage.since, start)
        coverage.seconds[mode.value] += end - start
        if self._cluster.node_load.has_source(now):
            coverage.measured_seconds += end - start
        if self._mode is not mode:  # so that the day names it, however short a time it lasts
            begun = self.ledger.periods[PeriodKey(day_of(end), self._mode is Mode.ENFORCE)]
            begun.coverage.seconds.setdefault(self._mode.value, 0)
        if end == start:
            return
        yield from self._sample_pending(key, start, end)
        cpus, memories = shares.tolist()
        for name, row in list(nodes.row_of.items()):
            if row < len(cpus):
                self._sample_node(key, name, cpus[row], memories[row], end - start)
            yield

    def _sample_pending(self, key: PeriodKey, start: int, end: int) -> Iterator[None]:
        cluster = self._cluster
        # No index holds the default scheduler's pods that wait.
        pods = list(cluster.pods.values() if cluster.policy.mode is Mode.OBSERVE else cluster.pending)
        while pods:
            for pod in pods[-_PODS_PER_STEP:]:
                is_waiting = pod.is_pending and not (pod.is_binding or pod.info.gated)
                if is_waiting and pod.is_evaluated and pod.pending_since:
                    _count_wait(self.ledger.periods[key].rows[owner_of(pod)], pod, start, end)
            del pods[-_PODS_PER_STEP:]
            yield

    def _sample_node(self, key: PeriodKey, name: str, cpu: float, memory: float, seconds: int) -> None:
        if (node := self._cluster.nodes.get(name)) is None:
            return
        rows, is_measured = self.ledger.periods[key].rows, not math.isnan(cpu + memory)
        for pod in node.pods:
            if pod.is_evaluated and pod.info.node:
                counts, ceiling = rows[owner_of(pod)], pod.settings.on(node.pool).ceiling
                if cpu > ceiling[CPU] + TOLERANCE or memory > ceiling[MEMORY] + TOLERANCE:
                    counts.pod_seconds += seconds
                    counts.hot_pod_seconds += seconds
                elif is_measured:
                    counts.pod_seconds += seconds
                else:
                    counts.unmeasured_pod_seconds += seconds

    def _note(self, incident: Occurrence, pod: Pod, now: float) -> None:
        key = PeriodKey(day_of(now), self._cluster.policy.enforces)
        self.ledger.incidents.setdefault(incident, (key, owner_of(pod)))
        self.has_news = True


def _count_wait(counts: Counts, pod: Pod, start: int, end: int) -> None:
    since = int(pod.pending_since)
    counts.pending_seconds += max(end - max(start, since), 0)
    counts.longest_pending_seconds = max(counts.longest_pending_seconds, end - since)
