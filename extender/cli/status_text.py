"""A status as plain columns, which are never cut or wrapped, so that grep finds every name."""

import math
from collections.abc import Iterable, Iterator, Sequence

from extender._proto import status_pb2 as pb
from extender._proto.decision_pb2 import Action
from extender.cli.actions import reason_of, subject_of
from extender.cli.incident_text import incident_line
from extender.cli.terminal import safe
from extender.inspection.health.checks import describe_failure
from extender.policy.autoscaler import describe_found
from extender.wording import counted, duration, share

_MAX_ROWS = 20
_SIGNALS = {
    "latency": ("p99", 1000, "ms"),
    "throughput": ("throughput", 1, "/s"),
    "burn_rate": ("burn rate", 1, ""),
}


def status_lines(status: pb.GetStatusResponse, show_all: bool) -> Iterator[str]:
    yield from map(safe, _heading(status))
    if not status.policy.version:
        return
    limit = None if show_all else _MAX_ROWS
    for section in (
        _classes(status),
        _zones(status),
        _nodes(status, limit),
        _slos(status, limit),
        map(safe, map(incident_line, status.incidents)),
        _attainment(status.attainment, limit),
        _actions(status, limit),
        _pending(status),
    ):
        if lines := list(section):
            yield from ("", *lines)


def columns(headings: str, rows: Iterable[Sequence[object]], limit: int | None = None) -> Iterator[str]:
    body = [[safe(str(cell)) or "-" for cell in row] for row in rows]
    if not body:
        return
    table = [headings.split(), *body[:limit]]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
    if limit and len(body) > limit:
        yield f"and {len(body) - limit:,} more; --all lists them"


def _heading(status: pb.GetStatusResponse) -> Iterator[str]:
    policy, usage = status.policy, status.usage
    role = "leader" if status.leader else "starting" if status.why_not_ready else "standby"
    yield f"Scheduler  {status.scheduler_name}, slo-extender {status.version} on {status.identity} ({role})"
    if policy.version:
        yield f"Policy     {policy.version} from {policy.source}, mode {policy.mode}"
        every, stale = duration(usage.interval_seconds), duration(usage.stale_after_seconds)
        yield f"Usage      {usage.source} every {every}, stale after {stale} (then {usage.when_stale})"
        found, kind = describe_found(status.autoscaler.found), status.autoscaler.kind
        yield f"Autoscaler {found}; autoscaler.kind is {kind}"
    if status.why_not_ready:
        yield f"Not ready  {status.why_not_ready}"
    yield from (f"Rejected   {error}" for error in policy.faults)
    yield from (f"Warning    {warning}" for warning in policy.warnings)
    for zone in status.zones:
        if zone.HasField("down_since"):
            lasted = duration(status.at.seconds - zone.down_since.seconds)
            yield f"Zone down  {zone.name} has had no Ready node for {lasted}"
    if usage.problem:
        yield f"Warning    usage cannot be read: {usage.problem}"
    if usage.pod_problem:
        yield f"Warning    {usage.pod_problem}"
    for each in status.failed_controllers:
        yield f"{'Failing' if each.failing else 'Recovered':<10} {describe_failure(each, status)}"


def _named(name: str, canary: bool) -> str:
    return f"{name} (canary)" if canary else name


def _classes(status: pb.GetStatusResponse) -> Iterator[str]:
    def shown(settings: pb.ClassSettings) -> tuple[str, ...]:
        ceiling = settings.ceiling
        return settings.strategy, share(ceiling.cpu), share(ceiling.memory), f"{settings.spread_strength:g}"

    def row(each: pb.ClassStatus) -> list[str]:
        pairs = zip(shown(each.effective), shown(each.configured), strict=True)
        values = (now if now == written else f"{now} (configured {written})" for now, written in pairs)
        return [_named(each.name, each.canary), *values]

    yield from columns("CLASS STRATEGY CPU-CEILING MEMORY-CEILING SPREAD-STRENGTH", map(row, status.classes))
    yield from (f"  {safe(reason)}" for each in status.classes for reason in each.reasons)


def _zones(status: pb.GetStatusResponse) -> Iterator[str]:
    def row(zone: pb.ZoneStatus) -> list[object]:
        is_measured = zone.HasField("measured")
        loads = [
            share(each) if is_measured else "unknown" for each in (zone.measured.cpu, zone.measured.memory)
        ]
        faults = zone.nodes_over_ceiling, zone.nodes_without_fresh_sample
        return [zone.name or "(no zone)", zone.nodes, zone.pods, *loads, *faults]

    return columns("ZONE NODES PODS CPU MEMORY OVER-CEILING NO-FRESH-SAMPLE", map(row, status.zones))


def _load(load: pb.NodeLoad) -> str:
    if not load.HasField("measured"):
        return "unknown"
    in_flight = f"+{share(load.in_flight)}" if load.in_flight else ""
    return f"{share(load.measured)}{in_flight} of {share(load.ceiling)}"


def _nodes(status: pb.GetStatusResponse, limit: int | None) -> Iterator[str]:
    def row(node: pb.NodeStatus) -> list[object]:
        notes = {
            "over the ceiling": node.headroom < 0,
            **{f"{each.name} {each.value:.4g} is over {each.max:g}": each.over for each in node.signals},
            "no fresh sample": not node.HasField("headroom"),
            "cordoned": node.cordoned,
            "not Ready": not node.ready,
        }
        age = duration(node.sample_age_seconds) if node.HasField("sample_age_seconds") else ""
        remarks = ", ".join(note for note, applies in notes.items() if applies)
        return [node.name, node.zone, node.pods, _load(node.cpu), _load(node.memory), age, remarks]

    # An absent headroom reads as 0, which puts such nodes just after those that are over.
    fullest = sorted(
        status.nodes, key=lambda node: (not any(each.over for each in node.signals), node.headroom)
    )
    yield from columns("NODE ZONE PODS CPU MEMORY SAMPLE-AGE NOTE", map(row, fullest), limit)


def _objective(objective: pb.ObjectiveStatus) -> str:
    label, scale, unit = _SIGNALS.get(objective.signal, (objective.signal, 1, ""))

    def shown(value: float) -> str:
        return f"{round(scale * value, 1):g}{unit}"

    value = shown(objective.value) if objective.HasField("value") else "unknown"
    return f"{label} {value}" + (f" (misses {shown(objective.limit)})" if objective.missed else "")


def _protection(budget: pb.BudgetStatus, status: pb.GetStatusResponse) -> str:
    if not budget.protected:
        return f"at {share(budget.protect_at)}"
    if status.policy.mode != "Enforce":
        return "would protect"
    if not budget.HasField("held_until"):
        return "protected"
    left = budget.held_until.seconds - status.at.seconds
    return f"protected, evictions held {duration(left)} more" if left > 0 else "protected, hold over"


def _slos(status: pb.GetStatusResponse, limit: int | None) -> Iterator[str]:
    def left(slo: pb.SloStatus) -> float:
        return slo.budget.remaining if slo.budget.HasField("remaining") else math.inf

    def row(slo: pb.SloStatus) -> list[object]:
        remaining = share(left(slo)) if left(slo) < math.inf else "unknown"
        budget = [remaining, _protection(slo.budget, status)] if slo.HasField("budget") else ["", ""]
        budget[1] = "none: it selects no pod" if slo.selects_no_pod else budget[1]
        objectives = ", ".join(map(_objective, slo.objectives))
        return [slo.name, slo.class_name, slo.pods, slo.max_pods_per_zone, *budget, objectives, slo.source]

    slos = sorted(status.slos, key=left)
    yield from columns("SLO CLASS PODS ZONE-CAP BUDGET PROTECTION OBJECTIVES SOURCE", map(row, slos), limit)
    for slo in slos[:limit]:
        if slo.budget.protected and slo.budget.lowest:
            yield safe(f"  {slo.name}, lowest budget: {slo.budget.lowest}")
        problems = [("budget", slo.budget.problem), *((each.signal, each.problem) for each in slo.objectives)]
        yield from (safe(f"  {slo.name}, {signal}: {problem}") for signal, problem in problems if problem)
    yield from (f"  {safe(reason)}" for slo in slos for reason in slo.reasons)


def _attainment(attainment: pb.AttainmentStatus, limit: int | None) -> Iterator[str]:
    def row(each: pb.AttainmentRow) -> list[object]:
        scope = f"{each.scope.kind} {_named(each.scope.name, each.scope.canary)}"
        remark = f" (under {attainment.target:g})" if each.attainment < attainment.target else ""
        return [scope, each.strategy, each.decisions, each.violations, f"{each.attainment:.3f}{remark}"]

    lowest = sorted(attainment.rows, key=lambda each: each.attainment)
    window = duration(attainment.window_seconds)
    return columns(f"SCOPE STRATEGY DECISIONS VIOLATIONS ATTAINMENT({window})", map(row, lowest), limit)


def _actions(status: pb.GetStatusResponse, limit: int | None) -> Iterator[str]:
    def row(action: Action) -> list[object]:
        age = duration(status.at.seconds - action.at.seconds)
        return [reason_of(action), age, subject_of(action), action.message]

    return columns("ACTION AGE ABOUT MESSAGE", map(row, status.actions), limit)


def _pending(status: pb.GetStatusResponse) -> Iterator[str]:
    def row(each: pb.PendingWorkload) -> list[object]:
        waited = duration(each.waited_seconds) if each.HasField("waited_seconds") else ""
        return [f"{each.namespace}/{each.pod}", each.pods, waited, f"{each.cause}. {each.detail}"]

    yield from columns("PENDING PODS WAITED CAUSE", map(row, status.pending))
    if rest := status.pending_pods - sum(each.pods for each in status.pending):
        yield f"and {counted(rest, 'pod')} of other workloads"
    if not status.pending_pods:
        yield f"No pod of {safe(status.scheduler_name)} is Pending."
