"""The loop's sections of the status ConfigMap. docs/reference/stored-state.md describes the format."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

from extender.controllers.tuning.rules.calibration import Calibrated
from extender.controllers.tuning.rules.history import MAX_POINTS, AttainmentPoint, History, RecentViolation
from extender.controllers.tuning.rules.incidents import MAX_INCIDENTS, Incident
from extender.controllers.tuning.rules.loop import Loop
from extender.controllers.tuning.rules.monitor import Monitor
from extender.controllers.tuning.rules.scopes import TuningChange
from extender.controllers.tuning.rules.switches import Switch
from extender.controllers.tuning.rules.tally import Score, Tally, TallyKey
from extender.policy.adjustments import Scope
from extender.policy.document import Strategy
from extender.state.decisions import Decision
from extender.state.signals import Reading, Signal

MAX_ITEMS = 3000  # of one kind in one section
_MAX_DECISIONS = 1500
# The end of a UID is random, and this much of it tells a cluster's pods apart at a third of the size.
_UID_DIGITS = 12


class _Section(BaseModel):
    """`of` takes it from the loop, `restore` adds it to a loop, and `clear` empties its part of one."""

    model_config = ConfigDict(allow_inf_nan=False)


class Tuning(_Section):
    switches: list[Switch] = []
    calibrations: list[Calibrated] = []

    @classmethod
    def of(cls, loop: Loop) -> "Tuning":
        switches = sorted(loop.switches.records.values(), key=lambda each: (each.ended_at or 0, each.scope))
        calibrations = list(loop.calibrations.records.values())
        return cls.model_construct(switches=switches[:MAX_ITEMS], calibrations=calibrations[:MAX_ITEMS])

    def restore(self, loop: Loop) -> None:
        loop.switches.records |= {each.scope: each for each in self.switches}
        loop.calibrations.records |= {each.scope: each for each in self.calibrations}

    def clear(self, loop: Loop) -> None:
        loop.switches.records, loop.calibrations.records = {}, {}


class StoredTally(_Section):
    counts: list[tuple[TallyKey, list[Score]]] = []

    @classmethod
    def of(cls, loop: Loop) -> "StoredTally":
        return cls.model_construct(counts=loop.tally.summary(MAX_ITEMS))

    def restore(self, loop: Loop) -> None:
        loop.tally.absorb(self.counts)

    def clear(self, loop: Loop) -> None:
        loop.tally = Tally()


class RecentHistory(_Section):
    course: list[tuple[Scope, list[AttainmentPoint]]] = []
    changes: list[TuningChange] = []
    violations: list[RecentViolation] = []

    @classmethod
    def of(cls, loop: Loop) -> "RecentHistory":
        history = loop.history
        return cls.model_construct(
            course=sorted(history.course.items())[: MAX_ITEMS // MAX_POINTS],
            changes=list(history.changes),
            violations=list(history.violations),
        )

    def restore(self, loop: Loop) -> None:
        history = loop.history
        for scope, points in self.course:
            history.course[scope] = (points + history.course.get(scope, []))[-MAX_POINTS:]
        changes, violations = [*self.changes, *history.changes], [*self.violations, *history.violations]
        history.changes.clear()
        history.changes.extend(changes)
        history.violations.clear()
        history.violations.extend(violations)

    def clear(self, loop: Loop) -> None:
        loop.history = History()


class Terms(NamedTuple):
    """The fields that many decisions share."""

    class_name: str
    slo: str
    strategy: Strategy
    canary: bool
    audit: bool
    policy_version: str
    verdict: str
    ceiling: tuple[float, float]
    weight: float
    follows: str


class Placed(NamedTuple):
    uid: str  # or its end; the pod gives its name and node
    at: float
    projected: tuple[float, float] | None


class OpenDecisions(_Section):
    """The newest decisions that may yet violate, and the readings that a crossing would start from."""

    decisions: list[tuple[Terms, list[Placed]]] = []
    readings: list[tuple[str, Signal, Reading]] = []

    @classmethod
    def of(cls, loop: Loop) -> "OpenDecisions":
        groups: dict[Terms, list[Placed]] = {}
        for decision in loop.monitor.newest(_MAX_DECISIONS):
            terms = Terms._make(getattr(decision, field) for field in Terms._fields)
            shares = decision.projected and tuple(round(min(share, 9), 3) for share in decision.projected)
            groups.setdefault(terms, []).append(
                Placed._make((decision.uid[-_UID_DIGITS:], _cut(decision.at), shares))
            )
        slos = {terms.slo for terms in groups}
        readings = [(*key, last) for key, last in loop.monitor.objectives.previous.items() if key[0] in slos]
        return cls.model_construct(decisions=list(groups.items()), readings=readings)

    def restore(self, loop: Loop) -> None:
        """The cluster must be up to date: a decision whose pod is not in it is dropped."""
        for slo, signal, reading in self.readings:
            loop.monitor.objectives.previous.setdefault((slo, signal), reading)
        for decision in sorted(self._revive(loop), key=lambda decision: decision.at):
            loop.monitor.follow(decision)
            loop.log.remember(decision)

    def clear(self, loop: Loop) -> None:
        loop.monitor = Monitor(loop.cluster, loop.signals)

    def _revive(self, loop: Loop) -> Iterator[Decision]:
        uids = {uid[-_UID_DIGITS:]: uid for uid in loop.cluster.pods} if self.decisions else {}
        for terms, placements in self.decisions:
            for ending, at, projected in placements:
                uid = uids.get(ending[-_UID_DIGITS:], "")
                pod, known = loop.cluster.pods.get(uid), loop.log.of(uid)
                if known and known.violation is None:
                    yield known
                elif pod and pod.info.node and not known:
                    where = uid, pod.info.namespace, pod.info.name, pod.info.node
                    yield Decision(at, *where, projected=projected, ranking=(), **terms._asdict())


class StoredIncidents(_Section):
    version: Literal[1] = 1
    incidents: list[Incident] = []

    @classmethod
    def of(cls, loop: Loop) -> "StoredIncidents":
        return cls.model_construct(version=1, incidents=list(loop.incidents.entries))

    def restore(self, loop: Loop) -> None:
        own = [
            each
            for each in loop.incidents.entries
            if each.end or not any(each.keys[0] in old.keys and not old.end for old in self.incidents)
        ]
        loop.incidents.entries = [*deepcopy(self.incidents), *own][-MAX_INCIDENTS:]

    def clear(self, loop: Loop) -> None:
        loop.incidents.entries = []


Stored = Tuning | StoredTally | RecentHistory | OpenDecisions | StoredIncidents
SECTIONS: Mapping[str, type[Stored]] = {
    "tuning": Tuning,
    "attainment": StoredTally,
    "history": RecentHistory,
    "decisions": OpenDecisions,
    "incidents": StoredIncidents,
}


def _cut(moment: float) -> float:
    """Never up: the decision must stay in the second that it was counted in."""
    return int(10 * moment) / 10
