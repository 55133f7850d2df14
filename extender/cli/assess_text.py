"""An assessment as text."""

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.table import Column, Table

from extender.assess.assessment import Assessment
from extender.assess.hot_nodes import HotNode, HotWorkload, Load, Use
from extender.assess.refusals import RefusedWorkload
from extender.assess.requests import RequestAdvice, Sizing
from extender.assess.starter import written
from extender.assess.verdict import Coverage
from extender.assess.zones import Concentration
from extender.cli.terminal import safe
from extender.policy.autoscaler import describe_found
from extender.policy.pod_keys import ENABLED_KEY
from extender.wording import counted, listed, quantity

_MAX_ROWS = 10
_UNKNOWN = "?"
_PIPED_WIDTH = 110


def print_assessment(found: Assessment) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH

    def say(text: str, style: str = "") -> None:
        console.print(safe(text), style=style, soft_wrap=True)

    def section(title: str, columns: str, rows: Sequence[Sequence[str]]) -> None:
        if not rows:
            return
        console.print()
        say(title, "bold")
        table = Table(*(Column(name, overflow="fold") for name in columns.split(",")), box=None)
        for row in rows[:_MAX_ROWS]:
            table.add_row(*map(safe, row))
        console.print(table)
        if len(rows) > _MAX_ROWS:
            say(f" and {len(rows) - _MAX_ROWS:,} more; -o json lists them all")

    say(found.summary, "bold")
    console.print()
    say(_describe(found.coverage))
    unread = ", but may not read every sign of them" if found.autoscalers is None else ""
    say(f"{describe_found(found.autoscalers or ())}{unread}.")
    for gap in found.gaps:
        say(f"Note: {gap}", "yellow")
    past = ",HOT FOR" if found.coverage.history_hours else ""
    section(
        "Hot nodes (used / requested)",
        f"NODE,CPU,MEMORY{past},NOTE",
        [_node(node, bool(past)) for node in found.hot_nodes],
    )
    section(
        "Workloads on them (used / requested, for each pod)",
        "WORKLOAD,PODS,CPU,MEMORY,NOTE",
        [_workload(each) for each in found.workloads_on_hot_nodes],
    )
    section(
        "Workloads concentrated in one zone",
        "WORKLOAD,REPLICAS,ZONE,USABLE ZONES,NOTE",
        [_concentration(each) for each in found.concentrated_workloads],
    )
    section(
        "Pods that the policy would refuse where they are, if each were placed again today",
        "WORKLOAD,RULE,PODS,LEFT PENDING,NODES",
        [_refusal(each) for each in found.refusals],
    )
    section(
        "Requests that are far from the usage (used / requested -> suggested, for each pod)",
        "WORKLOAD,PODS,CPU,MEMORY,BASED ON",
        [_advice(each) for each in found.requests],
    )
    if found.spare_nodes:
        console.print()
        say("Spare nodes", "bold")
        for line in _spare_nodes(found):
            say(f" {line}")
    console.print()
    if not found.refusals and found.coverage.usage_source and not found.coverage.unmeasured_nodes:
        say("The policy would refuse none of the evaluated pods today.")
        console.print()
    say("A starter policy, which changes no placement (-o values prints it for Helm)", "bold")
    console.print(written(found.starter_policy), soft_wrap=True)
    console.print()
    for line in next_steps(found):
        say(line)


def next_steps(found: Assessment) -> Iterator[str]:
    if "prometheus" in found.starter_policy:
        yield "Before you install, make prometheus.url an address that pods in the cluster can reach."
    if names := found.namespaces_to_label:
        yield "After installing with this policy, label the namespaces to observe:"
        yield f"  kubectl label namespace {' '.join(names[:_MAX_ROWS])} {ENABLED_KEY}=true"
    if len(names) > _MAX_ROWS:
        yield f"-o json lists {len(names) - _MAX_ROWS:,} more."


def _describe(coverage: Coverage) -> str:
    source = {"MetricsAPI": "the metrics API"}.get(coverage.usage_source or "", coverage.usage_source)
    return (
        f"Read {counted(coverage.nodes, 'node')} in {counted(coverage.zones, 'zone')} and "
        f"{counted(coverage.pods, 'pod')}, of which the policy applies to {coverage.evaluated_pods:,}. "
        + (f"Usage is from {source}." if source else "Without usage, no ceiling was checked.")
    )


def _node(node: HotNode, has_history: bool) -> list[str]:
    def shares(load: Load) -> str:
        peak = f", peak {load.peak:.0f}%" if load.peak is not None and load.peak > load.ceiling else ""
        return f"{_UNKNOWN if load.used is None else f'{load.used:.0f}%'} / {load.requested:.0f}%{peak}"

    notes = {
        "hidden by requests": node.hidden_by_requests,
        "not schedulable": not node.schedulable,
        "no room elsewhere": node.schedulable and not node.room_elsewhere,
    }
    hours = _UNKNOWN if node.hot_hours is None else f"{node.hot_hours:.1f}h"
    note = ", ".join(note for note, holds in notes.items() if holds)
    return [node.name, shares(node.cpu), shares(node.memory), *[hours] * has_history, note]


def _workload(each: HotWorkload) -> list[str]:
    def amounts(resource: str, use: Use) -> str:
        used = _UNKNOWN if use.used is None else quantity(resource, use.used)
        return f"{used} / {quantity(resource, use.requested) if use.requested else 'none'}"

    note = "far over its request" if each.far_over_request else ""
    return [_name(each), f"{each.pods:,}", amounts("cpu", each.cpu), amounts("memory", each.memory), note]


def _concentration(each: Concentration) -> list[str]:
    note = "its volumes may keep it there" if each.has_volumes else ""
    return [_name(each), f"{each.in_zone:,} of {each.replicas:,}", each.zone, str(each.usable_zones), note]


def _refusal(each: RefusedWorkload) -> list[str]:
    return [_name(each), each.rule, f"{each.pods:,}", f"{each.pending:,}", listed(each.nodes, 2)]


def _advice(each: RequestAdvice) -> list[str]:
    def amounts(resource: str, sizing: Sizing) -> str:
        requested = quantity(resource, sizing.requested) if sizing.requested else "none"
        if sizing.used is None or sizing.suggested is None:
            return f"{_UNKNOWN} / {requested}"
        change = f" -> {quantity(resource, sizing.suggested)}" * (sizing.suggested != sizing.requested)
        return f"{quantity(resource, sizing.used)} / {requested}{change}"

    basis = counted(each.history_hours, "hour") if each.history_hours else "one moment"
    return [_name(each), f"{each.pods:,}", amounts("cpu", each.cpu), amounts("memory", each.memory), basis]


def _spare_nodes(found: Assessment) -> Iterator[str]:
    hours, names = found.coverage.history_hours, found.spare_nodes
    basis = f"the peaks of {hours:g} hours" if hours else "one moment"
    yield f"{counted(len(names), 'node')} could go, going by {basis}: {listed(names, _MAX_ROWS)}."
    harmed = [each for each in found.zone_losses if each.pending_without_spare_nodes]
    for each in harmed:
        left = counted(each.pending_without_spare_nodes, "pod")
        yield f"The loss of {each.zone} would then leave {left} Pending, against {each.pending:,} today."
    if found.zone_losses and not harmed:
        yield "The rest would survive the loss of any one zone."


def _name(each: HotWorkload | Concentration | RefusedWorkload | RequestAdvice) -> str:
    return f"{each.namespace}/{each.name}"
