"""Records each time that an SLO misses an objective, and what caused it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from extender.controllers.tuning.rules.contention import Contention, Suspect, rank_suspects, window_of
from extender.controllers.tuning.rules.objectives import Miss, Objectives
from extender.fair_share import in_turns
from extender.policy.discovered import hold_key
from extender.state.cluster import Cluster
from extender.state.node_load import Blame
from extender.state.pods import owner_of
from extender.state.signals import Reading, Signal, Signals

MAX_INCIDENTS, KEPT_SECONDS = 200, 30 * 86_400.0
MAX_NODES, MAX_SUSPECTS, MAX_POINTS = 20, 5, 40
_WITH_POINTS = 20  # the newest incidents
_UNREAD_SECONDS = 900.0  # after which an incident ends at its last reading
_POLLS_OF_ARRIVAL = 4  # a pod that started so many polls of the SLO before a miss came with it


class IncidentCause(StrEnum):
    NOISY_NEIGHBOR = "NoisyNeighbor"
    CONTENTION = "Contention"  # but no neighbour's usage rose
    NOT_PLACEMENT = "NotPlacement"
    UNKNOWN = "Unknown"  # a node of its pods had no fresh sample


class IncidentPoint(NamedTuple):
    at: float
    value: float


@dataclass(eq=False)
class Incident:
    slo: str
    signal: Signal
    objective: float
    start: float
    points: list[IncidentPoint]
    end: float | None = None
    nodes: list[str] = field(default_factory=list)  # those that were contended
    suspects: list[Suspect] = field(default_factory=list)
    is_measured: bool = False  # every node of its pods had a fresh sample at some time
    is_concluded: bool = False

    @property
    def cause(self) -> IncidentCause:
        if self.nodes:
            return IncidentCause.NOISY_NEIGHBOR if self.suspects else IncidentCause.CONTENTION
        return IncidentCause.NOT_PLACEMENT if self.is_measured else IncidentCause.UNKNOWN

    def drop_points(self, which: slice) -> None:
        del self.points[which]
        for suspect in self.suspects:
            del suspect.course[which]


class Incidents:
    def __init__(self, cluster: Cluster, signals: Signals) -> None:
        self.entries: list[Incident] = []  # the oldest first
        self.has_changed = False  # in the last update
        self.unread_namespaces: set[str] = set()  # that have a pod on a contended node of a young incident
        self._cluster, self._signals = cluster, signals

    def open(self) -> dict[str, Incident]:
        return {each.slo: each for each in self.entries if each.end is None}

    def update(
        self, objectives: Objectives, contention: list[Contention], now: float
    ) -> Iterator[Incident | None]:
        """Gives each incident whose cause has just become known. None marks a place to pause."""
        by_slo, blames, self.has_changed = defaultdict[str, list[Contention]](list), {}, False
        for each in contention:
            by_slo[each.victim.settings.slo.name if each.victim.settings.slo else ""].append(each)
        misses = {slo: miss for (slo, _), miss in reversed(objectives.misses.items())}
        for slo in sorted(misses.keys() - self.open().keys()):
            if slo not in objectives.unread and self._cluster.pods_per_slo.get(slo):
                self._begin(slo, misses[slo], now)
        unmeasured, window = self._unmeasured_slos(now), window_of(self._cluster.policy)
        for slo, incident in self.open().items():
            is_young = now - incident.start <= window
            if is_young and slo in misses:
                incident.is_measured |= unmeasured is not None and slo not in unmeasured
                self._investigate(incident, by_slo[slo], now)
            self._follow(
                incident,
                slo in misses or slo in objectives.unread or self._cluster.may_yet_discover(slo),
                now,
            )
            for node, _, _ in by_slo[slo] if incident.end is None and incident.suspects else ():
                if suspects := tuple(each.workload for each in incident.suspects if node.name in each.nodes):
                    blames[node.name] = Blame(slo, suspects)
            is_known = incident.suspects or incident.end is not None or not is_young
            if is_known and not incident.is_concluded:
                incident.is_concluded = self.has_changed = True
                yield incident
            yield None
        self._cluster.node_load.blames = blames

    def _begin(self, slo: str, miss: Miss, now: float) -> None:
        points = [IncidentPoint(miss.before.read_at, miss.before.value)] if miss.before else []
        self.entries.append(Incident(slo, miss.signal, miss.objective, miss.reading.read_at, points))
        recent = [
            each for each in reversed(self.entries) if each.end is None or now - each.end < KEPT_SECONDS
        ]
        recent.sort(key=lambda each: each.end is not None)
        kept = in_turns(recent, lambda each: hold_key(each.slo))[:MAX_INCIDENTS]
        for each in kept[_WITH_POINTS:]:
            each.drop_points(slice(-1))
        self.entries, self.has_changed = sorted(kept, key=lambda each: each.start), True

    def _unmeasured_slos(self, now: float) -> set[str] | None:
        """None stands for all."""
        cluster = self._cluster
        if not cluster.node_load.has_source(now):
            return None
        rows = np.flatnonzero(~cluster.node_load.is_fresh(now) & (cluster.nodes.table.pods > 0)).tolist()
        return {
            pod.settings.slo.name for row in rows for pod in cluster.nodes.pods_at(row) if pod.settings.slo
        }

    def _investigate(self, incident: Incident, contended: list[Contention], now: float) -> None:
        server, before = (
            self._cluster.policy.prometheus,
            (incident.nodes, [each.workload for each in incident.suspects]),
        )
        arrived_since = incident.start - _POLLS_OF_ARRIVAL * (server.interval if server else 0)
        self.unread_namespaces |= {pod.info.namespace for each in contended for pod in each.node.pods}
        incident.nodes = sorted({*incident.nodes, *(each.node.name for each in contended)})[:MAX_NODES]
        suspects = {each.workload: each for each in incident.suspects}
        for new in rank_suspects(self._cluster, contended, arrived_since, now):
            if (old := suspects.get(new.workload)) is None or new.score > old.score:
                course = [new.usual if at < incident.start else None for at, _ in incident.points]
                new.course, new.nodes = old.course if old else course, new.nodes[:MAX_NODES]
                suspects[new.workload] = new
        incident.suspects = sorted(suspects.values(), key=lambda each: -each.score)[:MAX_SUSPECTS]
        self.has_changed |= before != (incident.nodes, [each.workload for each in incident.suspects])

    def _follow(self, incident: Incident, may_still_miss: bool, now: float) -> None:
        reading = self._signals.latest(incident.slo, incident.signal)
        if reading and (not incident.points or reading.read_at > incident.points[-1].at):
            self._add_point(incident, reading)
        last_at = max(incident.start, *(at for at, _ in incident.points[-1:]), 0)
        if not may_still_miss or now - last_at > _UNREAD_SECONDS:
            incident.end, self.has_changed = last_at, True

    def _add_point(self, incident: Incident, reading: Reading) -> None:
        incident.points.append(IncidentPoint(reading.read_at, float(f"{reading.value:.4g}")))
        for suspect in incident.suspects:
            nodes = filter(None, map(self._cluster.nodes.get, suspect.nodes))
            pods = [
                pod
                for node in nodes
                for pod in node.pods
                if pod.info.node and owner_of(pod) == suspect.workload
            ]
            readings = [pod.usage[suspect.resource] if pod.usage else None for pod in pods]
            suspect.course.append(None if None in readings else round(sum(filter(None, readings))))
        if len(incident.points) > MAX_POINTS:  # the start and the end stay whole
            gaps = np.diff([at for at, _ in incident.points[MAX_POINTS // 4 : -MAX_POINTS // 4]])
            index = MAX_POINTS // 4 + 1 + int(gaps.argmin())
            incident.drop_points(slice(index, index + 1))
