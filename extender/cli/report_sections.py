"""A report as sections of sentences and tables, whatever they are then printed as."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from extender._proto import report_pb2 as pb
from extender.cli.incident_text import incident_line
from extender.wording import duration

UNMEASURED = "unmeasured"
_FIGURES = (
    *("Placements", "Would refuse", "Refused", "Pending", "Longest wait"),
    *("Pod-hours", "Hot pod-hours", "Attainment", "Held", "Would hold"),
)
_TERMS = (
    "Would refuse: in Observe or Audit, pods placed on a node that Enforce would have refused.",
    "Refused: in Enforce, pods that had to wait because every node on offer was refused.",
    "Pending: the time that pods waited for a node, for any reason, added up.",
    "Hot pod-hours: the measured pod-hours spent on a node whose load was over the pod's ceiling.",
    "Attainment: the share of placements that were not followed by a hot node or a missed objective.",
    "Held, would hold: pods whose eviction, as in a drain, was held or would have been in Enforce.",
)


class ReportSection(NamedTuple):
    title: str
    sentences: Sequence[str] = ()
    headings: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    text_columns: int = 1  # the others hold numbers


def sections_of(report: pb.GetReportResponse) -> Iterator[ReportSection]:
    since, until = (f"{each.ToDatetime():%Y-%m-%d %H:%M}" for each in (report.since, report.until))
    covered = (
        f"From {since} to {until} UTC, of which {duration(report.coverage.measured_seconds)} was measured."
    )
    yield ReportSection(f"Placement report for {report.scheduler_name}", [covered, *report.notes])
    if not report.HasField("total"):
        return
    yield ReportSection("Total", (), ("Figure", "Value"), list(_total(report.total)))
    rates = [
        [rate.description, _rate(rate, "before"), _rate(rate, "enforce")] for rate in report.comparison.rates
    ]
    yield ReportSection(
        "Before and with Enforce", [report.comparison.summary], ("Rate", "Observe or Audit", "Enforce"), rates
    )
    for title, rows in (("Namespace", report.namespaces), ("Workload", report.workloads)):
        if rows:
            cells = [[_name(row), *_cells(row.figures)] for row in rows]
            yield ReportSection(f"By {title.lower()}", (), (title, *_FIGURES), cells)
    yield ReportSection(
        "By day", (), ("Day", "Mode", "Unmeasured", *_FIGURES), list(map(_day, report.days)), 2
    )
    for title, dry_run in (("Actions", False), ("Dry runs, which changed nothing", True)):
        if actions := [each for each in report.actions if each.dry_run == dry_run]:
            cells = [[each.reason, _name(each), f"{each.count:,}"] for each in actions]
            yield ReportSection(title, (), ("Reason", "Workload", "Count"), cells, 2)
    if report.incidents:
        yield ReportSection("Incidents", [*map(incident_line, report.incidents)])
    yield ReportSection("Terms", _TERMS)


def _number(value: float) -> str:
    """What is not zero never reads as zero."""
    if 0 < value < 0.01:
        return "<0.01"
    return f"{value:,.0f}" if value >= 100 else f"{round(value, 2):g}"


def _hot(figures: pb.ReportFigures) -> str:
    return _number(figures.hot_pod_hours) if figures.HasField("hot_pod_hours") else UNMEASURED


def _attainment(figures: pb.ReportFigures) -> str:
    if figures.HasField("attainment"):
        return f"{figures.attainment:.3f}"
    return UNMEASURED if figures.placements else "-"


def _cells(figures: pb.ReportFigures) -> list[str]:
    unmeasured = f" (+{_number(figures.unmeasured_pod_hours)} {UNMEASURED})"
    return [
        *map(_number, (figures.placements, figures.would_refuse, figures.refused)),
        *map(duration, (figures.pending_seconds, figures.longest_pending_seconds)),
        _number(figures.pod_hours) + (unmeasured if figures.unmeasured_pod_hours else ""),
        _hot(figures),
        _attainment(figures),
        *map(_number, (figures.held_evictions, figures.would_hold_evictions)),
    ]


def _total(figures: pb.ReportFigures) -> Iterator[Sequence[str]]:
    labels = (
        *("Pods placed", "Pods that Enforce would have refused their node", "Pods refused"),
        *("Time Pending", "Longest wait", "Pod-hours", "Pod-hours on hot nodes", "Attainment"),
        *("Evictions held in drains", "Evictions that Enforce would have held"),
    )
    return zip(labels, _cells(figures), strict=True)


def _name(row: pb.ReportRow | pb.ActionCount) -> str:
    if row.others:
        return "(others)"
    # A Deployment's pods are owned by ReplicaSets, which would only puzzle a reader.
    kind = "" if row.kind in ("", "ReplicaSet", "app") else f" ({row.kind})"
    return "/".join(filter(None, (row.namespace, row.name))) + kind


def _day(day: pb.ReportDay) -> list[str]:
    unmeasured = day.coverage.seconds_without_leader + day.coverage.seconds_without_usage
    cells = _cells(day.figures) if day.HasField("figures") else ["-"] * len(_FIGURES)
    return [day.date, ", ".join(day.coverage.modes) or "-", duration(unmeasured), *cells]


def _rate(rate: pb.ComparedRate, side: str) -> str:
    if not rate.HasField(side):  # type: ignore[arg-type]
        return "-"
    return f"{getattr(rate, side):.3f}" if rate.name == "attainment" else _number(getattr(rate, side))
