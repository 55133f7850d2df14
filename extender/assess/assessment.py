"""All the findings. Field names are the keys of the JSON."""

from collections.abc import Iterator
from dataclasses import dataclass

from extender.assess.hot_nodes import HotNode, HotWorkload, find_hot_nodes, workloads_on
from extender.assess.inventory import Inventory
from extender.assess.refusals import RefusedWorkload, find_refusals
from extender.assess.requests import RequestAdvice, find_request_advice
from extender.assess.spare_nodes import ZoneLoss, find_spare_nodes, find_zone_losses
from extender.assess.starter import namespaces_to_label, starter_policy
from extender.assess.verdict import Conclusion, Coverage, conclude
from extender.assess.zones import Concentration, find_concentrations
from extender.state.fields import Json
from extender.state.table import NO_ZONE
from extender.wording import counted, listed


@dataclass(frozen=True)
class Assessment:
    verdict: Conclusion
    summary: str
    coverage: Coverage
    autoscalers: list[str] | None  # None if none was found, but not every sign could be read
    hot_nodes: list[HotNode]
    workloads_on_hot_nodes: list[HotWorkload]
    concentrated_workloads: list[Concentration]
    refusals: list[RefusedWorkload]
    spare_nodes: list[str]
    zone_losses: list[ZoneLoss]  # empty unless there are spare nodes
    requests: list[RequestAdvice]
    gaps: list[str]
    starter_policy: Json
    namespaces_to_label: list[str]


def assess_inventory(inventory: Inventory) -> Assessment:
    inventory.cluster.outages.update(inventory.policy, inventory.now)
    coverage, hot_nodes = _coverage(inventory), find_hot_nodes(inventory)
    workloads, refusals = workloads_on(inventory, hot_nodes), find_refusals(inventory)
    concentrations = find_concentrations(inventory)
    findings: list[HotWorkload | Concentration | RefusedWorkload] = [*workloads, *concentrations, *refusals]
    spare_nodes = find_spare_nodes(inventory)
    autoscalers = [kind.value for kind in inventory.cluster.autoscalers.found]
    return Assessment(
        *conclude(coverage, [node for node in hot_nodes if node.schedulable], len(concentrations)),
        coverage,
        autoscalers if autoscalers or inventory.knows_autoscalers else None,
        hot_nodes,
        workloads,
        concentrations,
        refusals,
        spare_nodes,
        find_zone_losses(inventory, spare_nodes),
        find_request_advice(inventory),
        [*inventory.gaps, *_gaps(inventory, coverage, hot_nodes)],
        starter_policy(inventory, concentrations),
        namespaces_to_label(inventory, [each.namespace for each in findings]),
    )


def _coverage(inventory: Inventory) -> Coverage:
    nodes, schedulable, history = inventory.cluster.nodes, inventory.schedulable(), inventory.history
    return Coverage(
        nodes=nodes.known_count,
        schedulable_nodes=int(schedulable.sum()),
        unmeasured_nodes=inventory.names(schedulable & ~inventory.measured()),
        zones=len(nodes.topology.zones() - {NO_ZONE}),
        pods=len(inventory.cluster.pods),
        evaluated_pods=len(inventory.evaluated_pods()),
        usage_source=inventory.source,
        history_hours=history.hours(history.measured_steps()) if history else None,
        nodes_without_history=inventory.names(schedulable & ~history.measured().any(axis=1))
        if history
        else None,
    )


def _gaps(inventory: Inventory, coverage: Coverage, hot_nodes: list[HotNode]) -> Iterator[str]:
    if inventory.source and (names := coverage.unmeasured_nodes):
        yield f"There is no fresh sample of {counted(len(names), 'node')}, which may be hot: {listed(names)}."
    if young := coverage.nodes_without_history:
        yield f"Prometheus has no history of {counted(len(young), 'node')}: {listed(young)}."
    if not all(node.hot_now for node in hot_nodes):
        yield "Past requests are not read, so nodes that were hot earlier show today's requests and pods."
    if coverage.nodes and not coverage.zones:
        yield f"No node has the label {inventory.policy.zone_label}, so zones were not checked."
