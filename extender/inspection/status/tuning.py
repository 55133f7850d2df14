"""Attainment, and what it has changed."""

from collections.abc import Iterator

from extender._proto import status_pb2 as pb
from extender._proto.decision_pb2 import Violation
from extender.controllers.tuning.rules.history import RecentViolation
from extender.controllers.tuning.rules.report import Report, Settings
from extender.inspection.rpc.messages import percents, timestamp
from extender.policy.adjustments import Scope


def fill_classes(response: pb.GetStatusResponse, report: Report) -> Iterator[None]:
    for each in report.classes:
        yield
        response.classes.add(
            name=each.name,
            canary=each.canary,
            configured=_settings(each.configured),
            effective=_settings(each.effective),
            reasons=each.reasons,
        )


def fill_attainment(status: pb.AttainmentStatus, report: Report) -> Iterator[None]:
    status.target, status.window_seconds = report.rules.target, report.rules.window
    status.min_decisions = min(report.rules.min_decisions, 2**32 - 1)
    for row in report.rows:
        yield
        status.rows.add(
            scope=_scope(Scope(row.kind, row.name, row.canary)),
            strategy=row.strategy,
            decisions=row.decisions,
            violations=row.violations,
            attainment=round(row.attainment, 4),
        )
    for scope, points in report.course.items():
        course = status.courses.add(scope=_scope(scope))
        for point in points:
            yield
            course.points.add(at=timestamp(point.at), attainment=point.attainment)
    for at, scope, kind, message in report.changes:
        yield
        status.changes.add(at=timestamp(at), scope=_scope(scope), kind=kind, message=message)
    for incident in report.violations:
        yield
        status.violations.append(_violating(incident))


def _scope(scope: Scope) -> pb.Scope:
    return pb.Scope(kind=scope.kind, name=scope.name, canary=scope.canary)


def _settings(settings: Settings) -> pb.ClassSettings:
    strategy, (*ceiling, strength) = settings
    return pb.ClassSettings(
        strategy=strategy.value, ceiling=percents(ceiling), spread_strength=round(strength, 4)
    )


def _violating(incident: RecentViolation) -> pb.ViolatingDecision:
    return pb.ViolatingDecision(
        violation=Violation(at=timestamp(incident.at), cause=incident.cause, detail=incident.detail),
        decided_at=timestamp(incident.decided_at),
        namespace=incident.namespace,
        pod=incident.pod,
        node=incident.node,
        class_name=incident.class_name,
        slo=incident.slo,
        canary=incident.canary,
        follows=incident.follows,
    )
