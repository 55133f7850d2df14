"""The recent past in a fixed amount of room: attainment's course, violations and changes."""

from collections import deque
from itertools import islice
from typing import NamedTuple

from extender.controllers.tuning.rules.scopes import TuningChange
from extender.policy.adjustments import Scope
from extender.state.decisions import Decision, Violation

MAX_POINTS = 120
MAX_ENTRIES = 50
_MAX_OF_ONE_BURST = 5


class AttainmentPoint(NamedTuple):
    """It stands until the next."""

    at: float
    attainment: float | None  # None with no decision in the window


class RecentViolation(NamedTuple):
    at: float
    decided_at: float
    namespace: str
    pod: str
    node: str
    class_name: str
    slo: str
    canary: bool
    cause: str
    detail: str
    follows: str


class History:
    def __init__(self) -> None:
        self.course: dict[Scope, list[AttainmentPoint]] = {}
        self.changes: deque[TuningChange] = deque(maxlen=MAX_ENTRIES)
        self.violations: deque[RecentViolation] = deque(maxlen=MAX_ENTRIES)

    def note_violation(self, decision: Decision, violation: Violation) -> None:
        """One crossing can cost hundreds of decisions, which must not push out all the rest."""
        burst = violation.at, violation.cause, decision.slo
        latest = islice(reversed(self.violations), _MAX_OF_ONE_BURST)
        if sum((each.at, each.cause, each.slo) == burst for each in latest) < _MAX_OF_ONE_BURST:
            where = decision.namespace, decision.pod, decision.node
            scope = decision.class_name, decision.slo, decision.canary
            what = violation.cause, violation.detail, decision.follows
            self.violations.append(RecentViolation(violation.at, decision.at, *where, *scope, *what))

    def note_attainment(self, values: dict[Scope, float | None], now: float, oldest: float) -> None:
        for scope in values.keys() | self.course.keys():
            points, value = self.course.setdefault(scope, []), values.get(scope)
            value = None if value is None else round(value, 4)
            if value != (points[-1].attainment if points else None):
                points.append(AttainmentPoint(round(now, 1), value))
            while len(points) > 1 and points[1].at <= oldest:
                del points[0]
            if len(points) > MAX_POINTS:
                _thin(points)
            if all(point.attainment is None for point in points):
                del self.course[scope]


def _thin(points: list[AttainmentPoint]) -> None:
    """Of the two nearest points the lower stays, so that no dip is lost."""
    index = min(range(len(points) - 2), key=lambda index: points[index + 1].at - points[index].at)
    pair = points[index : index + 2]
    points[index : index + 2] = [min(pair, key=lambda point: (point.attainment is None, point.attainment))]
