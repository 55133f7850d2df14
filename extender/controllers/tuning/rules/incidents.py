"""Records each time that an SLO misses an objective, and what caused it."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from extender.controllers.tuning.rules.contention import (
    Contention,
    Suspect,
    has_readings,
    rank_suspects,
    window_of,
)
from extender.controllers.tuning.rules.objectives import Miss, Objectives
from extender.fair_share import in_turns
from extender.policy.discovered import DiscoveredSlo, hold_key
from extender.state.cluster import Cluster
from extender.state.node_load import Blame
from extender.state.pods import owner_of, slo_names
from extender.state.signals import Reading, Signal, Signals
from extender.state.slo_queries import SignalKey

MAX_INCIDENTS, KEPT_SECONDS = 200, 30 * 86_400.0
MAX_NODES, MAX_SUSPECTS, MAX_POINTS = 20, 5, 40
_MAX_OPEN, _MAX_OPEN_OF_A_TEAM = 150, 20
_WITH_POINTS = 20  # the newest incidents
_UNREAD_SECONDS = 900.0  # after which an incident ends at its last reading
_POLLS_OF_ARRIVAL = 4  # a pod that started so many polls of the SLO before a miss came with it


class IncidentCause(StrEnum):
    NOISY_NEIGHBOR = "NoisyNeighbor"
    CONTENTION = "Contention"  # but no neighbour's usage rose
    NOT_PLACEMENT = "NotPlacement"
    UNKNOWN = "Unknown"  # usage was missing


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
    joined: list[Signal] = field(default_factory=list)  # others that began to miss while it was young
    is_measured: bool = False  # at some time its nodes had fresh samples, or the contended ones' pods had
    is_concluded: bool = False

    @property
    def cause(self) -> IncidentCause:
        if self.suspects:
            return IncidentCause.NOISY_NEIGHBOR
        if not self.is_measured:
            return IncidentCause.UNKNOWN
        return IncidentCause.CONTENTION if self.nodes else IncidentCause.NOT_PLACEMENT

    @property
    def keys(self) -> list[SignalKey]:
        return [(self.slo, signal) for signal in (self.signal, *self.joined)]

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
        self._looked_at = -math.inf
        self._unread_since: dict[Incident, float] = {}

    def open(self) -> list[Incident]:
        return [each for each in self.entries if each.end is None]

    def update(
        self, objectives: Objectives, contention: list[Contention], now: float
    ) -> Iterator[Incident | None]:
        """Gives each incident whose cause has just become known. None marks a place to pause."""
        self.has_changed, policy = False, self._cluster.policy
        if not objectives.has_turned and 0 <= now - self._looked_at < policy.utilization.interval / 5:
            return
        self._looked_at, window, by_slo = now, window_of(policy), defaultdict[str, list[Contention]](list)
        for each in contention:
            for name in slo_names(each.victim):
                by_slo[name].append(each)
        yield from self._begin_new(objectives, now)
        blames, unmeasured = {}, None
        for incident in self.open():
            keys, contended, is_young = incident.keys, by_slo[incident.slo], now - incident.start <= window
            is_missed = any(key in objectives.misses for key in keys)
            if is_young and is_missed:
                unmeasured = self._unmeasured_slos(now) if unmeasured is None else unmeasured
                self._investigate(incident, contended, incident.slo not in unmeasured, now)
            self._follow(incident, is_missed, not objectives.unread_signals.isdisjoint(keys), now)
            for node, _, _ in contended if incident.end is None and incident.suspects else ():
                if suspects := tuple(each.workload for each in incident.suspects if node.name in each.nodes):
                    blames[node.name] = Blame(incident.slo, suspects)
            is_known = incident.suspects or incident.end is not None or not is_young
            if is_known and not incident.is_concluded:
                incident.is_concluded = self.has_changed = True
                yield incident
            yield None
        self._cluster.node_load.blames = blames
        self._unread_since = {each: since for each, since in self._unread_since.items() if each.end is None}

    def _begin_new(self, objectives: Objectives, now: float) -> Iterator[None]:
        """Objectives of one SLO that are missed at about the same time share an incident."""
        opened, cluster = self.open(), self._cluster
        covered, teams = (
            {key for each in opened for key in each.keys},
            Counter(hold_key(each.slo) for each in opened),
        )
        young = {each.slo: each for each in opened if now - each.start <= window_of(cluster.policy)}
        new = [
            key for key in objectives.misses if key not in covered and key not in objectives.unread_signals
        ]
        parts = (
            {slo.name: slo.parts for slo in cluster.policy.slos if isinstance(slo, DiscoveredSlo)}
            if new
            else {}
        )
        for slo, signal in new:
            is_of_a_part = any(
                (part, signal) in objectives.misses for part in parts.get(slo, ()) if part != slo
            )
            has_place = teams.total() < _MAX_OPEN and teams[hold_key(slo)] < _MAX_OPEN_OF_A_TEAM
            if slo in young:
                young[slo].joined.append(signal)
            elif has_place and slo in cluster.pods_per_slo and not is_of_a_part:
                young[slo] = _incident_of(slo, objectives.misses[slo, signal])
                self.entries.append(young[slo])
                teams[hold_key(slo)] += 1
                self.has_changed = True
            yield None
        if self.has_changed:
            self._trim(now)

    def _trim(self, now: float) -> None:
        ended = [each for each in reversed(self.entries) if each.end and now - each.end < KEPT_SECONDS]
        kept = [*reversed(self.open()), *in_turns(ended, lambda each: hold_key(each.slo))][:MAX_INCIDENTS]
        for each in kept[_WITH_POINTS:]:
            each.drop_points(slice(-1))
        self.entries = sorted(kept, key=lambda each: each.start)

    def _unmeasured_slos(self, now: float) -> Container[str]:
        cluster = self._cluster
        if not cluster.node_load.has_source(now):
            return cluster.pods_per_slo
        rows = np.flatnonzero(~cluster.node_load.is_fresh(now) & (cluster.nodes.table.pods > 0)).tolist()
        return {name for row in rows for pod in cluster.nodes.pods_at(row) for name in slo_names(pod)}

    def _investigate(
        self, incident: Incident, contended: list[Contention], is_sampled: bool, now: float
    ) -> None:
        cluster, server = self._cluster, self._cluster.policy.prometheus
        contended = list({each.node.name: each for each in contended}.values())[:MAX_NODES]
        if contended:
            was_measured = incident.is_measured and bool(incident.nodes)
            incident.is_measured = was_measured or all(has_readings(cluster, each, now) for each in contended)
        elif not incident.nodes:
            incident.is_measured |= is_sampled
        self.unread_namespaces |= {pod.info.namespace for each in contended for pod in each.node.pods}
        incident.nodes = sorted({*incident.nodes, *(each.node.name for each in contended)})[:MAX_NODES]
        arrived_since = incident.start - _POLLS_OF_ARRIVAL * (server.interval if server else 0)
        suspects = {each.workload: each for each in incident.suspects}
        for new in rank_suspects(cluster, contended, arrived_since, now):
            if (old := suspects.get(new.workload)) is None or new.score > old.score:
                course = [new.usual if at < incident.start else None for at, _ in incident.points]
                new.course, suspects[new.workload] = old.course if old else course, new
        incident.suspects = sorted(suspects.values(), key=lambda each: -each.score)[:MAX_SUSPECTS]

    def _follow(self, incident: Incident, is_missed: bool, is_unread: bool, now: float) -> None:
        reading = self._signals.latest(incident.slo, incident.signal)
        if reading and (not incident.points or reading.read_at > incident.points[-1].at):
            self._add_point(incident, reading)
            self.has_changed = True
        # A new leader may have read nothing since the miss began, so the time is counted by this process.
        is_unread |= reading is not None and reading.read_at < incident.start
        if is_unread or self._cluster.may_yet_discover(incident.slo):
            is_over = now - self._unread_since.setdefault(incident, now) > _UNREAD_SECONDS
        else:
            is_over = not is_missed
            self._unread_since.pop(incident, None)
        if is_over:
            incident.end = max([incident.start, *(at for at, _ in incident.points[-1:])])
            self.has_changed = True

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
        if incident not in self.open()[-_WITH_POINTS:]:
            incident.drop_points(slice(-1))
        elif len(incident.points) > MAX_POINTS:  # the start and the end stay whole
            gaps = np.diff([at for at, _ in incident.points[MAX_POINTS // 4 : -MAX_POINTS // 4]])
            index = MAX_POINTS // 4 + 1 + int(gaps.argmin())
            incident.drop_points(slice(index, index + 1))


def _incident_of(slo: str, miss: Miss) -> Incident:
    points = [IncidentPoint(miss.before.read_at, miss.before.value)] if miss.before else []
    return Incident(slo, miss.signal, miss.objective, miss.reading.read_at, points)
