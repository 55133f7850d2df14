"""A read-only picture of the feedback loop, for metrics, `status` and the status page."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from extender.controllers.tuning.rules.calibration import Knobs
from extender.controllers.tuning.rules.history import AttainmentPoint, RecentViolation
from extender.controllers.tuning.rules.loop import Loop
from extender.controllers.tuning.rules.scopes import TuningChange, classes_of
from extender.controllers.tuning.rules.switches import Switch
from extender.policy.adjustments import Scope
from extender.policy.document import Strategy
from extender.policy.feedback import Attainment

Settings = tuple[Strategy, Knobs]


class Row(NamedTuple):
    """There is none without a decision in the window."""

    kind: Literal["class", "slo"]
    name: str
    canary: bool
    strategy: str  # "Audit" for decisions made in that mode
    decisions: int
    violations: int
    attainment: float


class ClassReport(NamedTuple):
    name: str
    canary: bool
    configured: Settings
    effective: Settings
    reasons: list[str]  # why the two differ


class Report(NamedTuple):
    rules: Attainment
    rows: list[Row]
    classes: list[ClassReport]
    switches: dict[Switch, str]  # with the reason for each
    course: dict[Scope, list[AttainmentPoint]]  # by class. This and the next two are oldest first.
    changes: list[TuningChange]
    violations: list[RecentViolation]


def report_of(loop: Loop, now: float) -> Report:
    policy, history = loop.cluster.policy, loop.history
    rules = policy.attainment
    loop.tally.expire(now - rules.window)
    switches = {each: each.reason(policy) for each in loop.switches.in_force(policy)}
    return Report(
        rules=rules,
        rows=_rows(loop),
        classes=list(_classes(loop, {each.scope: reason for each, reason in switches.items()})),
        switches=switches,
        course={scope: list(points) for scope, points in sorted(history.course.items())},
        changes=list(history.changes),
        violations=list(history.violations),
    )


def _rows(loop: Loop) -> list[Row]:
    rows = []
    for scope, keys in sorted(loop.tally.by_scope().items()):
        for strategy in sorted({key.strategy for key in keys}):
            score = loop.tally.score(key for key in keys if key.strategy == strategy)
            if score.attainment is not None:
                rows.append(Row(*scope, strategy, score.decisions, score.violations, score.attainment))
    return rows


def _classes(loop: Loop, switched: dict[Scope, str]) -> Iterator[ClassReport]:
    policy = loop.cluster.policy
    calibrated = {record.scope: record for record in loop.calibrations.in_force(policy)}
    for scope, pod_class in classes_of(policy).items():
        strategy, knobs = configured = pod_class.strategy, Knobs.of(pod_class)
        reasons = []
        if (record := calibrated.get(scope)) and record.effective != record.configured:
            knobs, reasons = record.effective, [record.reason]
        if scope in switched:
            strategy, reasons = Strategy.SPREAD, [*reasons, switched[scope]]
        yield ClassReport(scope.name, scope.canary, configured, (strategy, knobs), reasons)
