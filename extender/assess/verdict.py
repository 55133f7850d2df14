"""The answer that follows from the findings."""

from dataclasses import dataclass
from enum import StrEnum

from extender.assess.hot_nodes import HotNode
from extender.wording import counted

# A large autoscaled cluster always has a few nodes that are too young for a sample.
_MAX_UNMEASURED = 0.05


class Conclusion(StrEnum):
    WOULD_HELP = "WouldHelp"
    ZONE_CAPS_ONLY = "ZoneCapsOnly"
    NOTHING_HOT = "NothingHot"
    REQUESTS_MATCH = "RequestsMatch"
    NEEDS_NODES = "NeedsNodes"
    CANNOT_TELL = "CannotTell"


@dataclass(frozen=True)
class Coverage:
    nodes: int
    schedulable_nodes: int
    unmeasured_nodes: list[str]  # of the schedulable ones
    zones: int
    pods: int
    evaluated_pods: int
    usage_source: str | None
    history_hours: float | None
    nodes_without_history: list[str] | None  # None without any history


def conclude(coverage: Coverage, hot: list[HotNode], concentrated: int) -> tuple[Conclusion, str]:
    """`hot` are the schedulable ones. One hot node can show that we would help, but a no needs nearly all."""
    total, unmeasured = coverage.schedulable_nodes, len(coverage.unmeasured_nodes)
    when = f"now or in {coverage.history_hours:g} hours of history" if coverage.history_hours else "now"
    nodes = counted(total, "schedulable node")
    heat = f"{len(hot):,} of {nodes} {_is(len(hot))} hot {when}."
    zones = f" {counted(concentrated, 'workload')} {_is(concentrated)} concentrated in one zone."
    zones = zones if concentrated else ""
    if not total:
        return Conclusion.CANNOT_TELL, "Cannot tell. The cluster has no node that takes pods."
    if helped := sum(node.hidden_by_requests and node.room_elsewhere for node in hot):
        return Conclusion.WOULD_HELP, (
            f"This would help you. {heat} On {helped:,} of them, requests hide the load from the default "
            f"scheduler while other nodes have room for it.{zones}"
        )
    if unmeasured > _MAX_UNMEASURED * total:
        return Conclusion.CANNOT_TELL, (
            f"Cannot tell. Usage is missing for {unmeasured:,} of {nodes}.{zones}"
        )
    limits = _limits(coverage)
    if crowded := sum(not node.room_elsewhere for node in hot):
        return Conclusion.NEEDS_NODES, (
            f"This would not help you: the cluster needs more nodes. {heat} For {crowded:,} of them, other "
            f"nodes lack room for the excess, so a ceiling would leave pods Pending.{zones}{limits}"
        )
    load = f"No {'measured' if unmeasured else 'schedulable'} node is hot {when}."
    if hot:
        load = f"{heat} Requests match the usage there, so the default scheduler already sees it."
    if concentrated:
        return Conclusion.ZONE_CAPS_ONLY, (
            f"Only zone caps would help you, and topologySpreadConstraints may do.{zones} {load}{limits}"
        )
    return (
        Conclusion.REQUESTS_MATCH if hot else Conclusion.NOTHING_HOT,
        f"This would not help you. {load}{limits}",
    )


def _limits(coverage: Coverage) -> str:
    """What a no does not cover."""
    limits = ""
    if unmeasured := coverage.unmeasured_nodes:
        limits += f" That leaves out {counted(len(unmeasured), 'node')} with no sample."
    if young := coverage.nodes_without_history:
        limits += f" The history leaves out {counted(len(young), 'node')}."
    if not coverage.history_hours:
        limits += " This is one moment, so try again at your peak or with history from Prometheus."
    return limits


def _is(count: int) -> str:
    return "is" if count == 1 else "are"
