"""The kernels' rules in plain Python: the oracle for property tests and the baseline for benchmarks."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from extender.evaluation.demand import IDLE_SHARE, LARGE_POD_MARGIN, Demand, Scorer, Verdict
from extender.state.node_load import TOLERANCE
from extender.state.profiles import HOURS_A_DAY
from extender.state.samples import CPU, RESOURCES
from extender.state.table import NodeTable

# Raw scores closer together than this are not stretched over all ten scores, where a hair's difference in
# load would outweigh the pod's own preferences.
NARROWEST_SPAN = 0.25
# A pod that uses this share of its request is placed half by requests and half by load.
IDLE_USE = 0.1


class PlainNode(NamedTuple):
    row: int
    allocatable: list[float]
    measured: list[float]
    departed: list[float]
    sampled_at: list[float]
    signal_over_at: float
    signals_at: float
    in_flight: list[float]
    starting: list[float]
    estimated: list[float]
    non_zero_requested: list[float]
    ceiling: list[float]
    strict_pods: int
    weighted: float
    exclusive: float
    zone: int
    forecast_pods: list[int]
    forecast_now: list[float]
    forecast: list[list[float]]


def plain_node(table: NodeTable, row: int) -> PlainNode | None:
    """None for an unknown node."""
    if row < 0 or not table.allocatable[:, row].all():
        return None
    columns = {name: getattr(table, name)[..., row].tolist() for name in PlainNode._fields[1:-1]}
    return PlainNode(row=row, forecast=table.forecast[row].tolist(), **columns)


def _load(node: PlainNode, demand: Demand, resource: int) -> float:
    load = node.measured[resource] + node.in_flight[resource]
    if demand.is_replacement:
        load -= min(node.departed[resource], node.measured[resource])
    is_stale = node.sampled_at[resource] < demand.fresh_since
    floor = min(
        node.estimated[resource], node.non_zero_requested[resource] if demand.by_request else math.inf
    )
    return max(load, floor) if is_stale else load


def _projected(node: PlainNode, demand: Demand, resource: int) -> float:
    return (_load(node, demand, resource) + demand.estimate[resource]) / node.allocatable[resource]


def _fits(node: PlainNode, demand: Demand, resource: int) -> bool:
    size, ceiling = node.allocatable[resource], min(demand.ceiling[resource], node.ceiling[resource])
    if _projected(node, demand, resource) <= ceiling + TOLERANCE:
        return True
    is_large = demand.estimate[resource] / size >= ceiling - LARGE_POD_MARGIN - TOLERANCE
    return is_large and _load(node, demand, resource) / size < IDLE_SHARE


def _refusal(node: PlainNode | None, demand: Demand) -> Verdict:
    return Verdict.NODE_SIGNAL if node and node.signal_over_at >= demand.fresh_since else Verdict.CEILING


def _filter_node(node: PlainNode | None, demand: Demand) -> Verdict:
    if node is None:
        return Verdict.PASS if demand.exempt and not any(demand.zone_verdicts) else Verdict.UNKNOWN_NODE
    if demand.zone_verdicts[node.zone]:
        return Verdict(demand.zone_verdicts[node.zone])
    if demand.exempt:
        return Verdict.PASS
    if demand.reject_stale and min(*node.sampled_at, node.signals_at) < demand.fresh_since:
        return Verdict.STALE
    refusal = _refusal(node, demand)
    if refusal is Verdict.CEILING and _fits(node, demand, 0) and _fits(node, demand, 1):
        return Verdict.PASS
    if demand.may_relax and not node.strict_pods:
        limits = demand.relax_limit
        if all(_projected(node, demand, resource) <= limits[resource] + TOLERANCE for resource in RESOURCES):
            return Verdict.RELAXED
    return refusal


def filter_nodes(nodes: Sequence[PlainNode | None], demand: Demand) -> list[Verdict]:
    verdicts = [_filter_node(node, demand) for node in nodes]
    peaks = {
        index: max(_projected(node, demand, resource) for resource in RESOURCES)
        for index, node in enumerate(nodes)
        if node and verdicts[index] is Verdict.RELAXED
    }
    least = -math.inf if Verdict.PASS in verdicts else min(peaks.values(), default=0.0)
    for index, peak in peaks.items():
        if peak > least + TOLERANCE:
            verdicts[index] = _refusal(nodes[index], demand)
    return verdicts


def _weight_factor(node: PlainNode, demand: Demand) -> float:
    """If harm is the weighted work times the eighth power of load, the pod adds this ratio of what it would
    among its equals. The eighth root would be exact, but the fourth protects better on real traces.
    """
    if not demand.risk_weight:
        return 1.0
    mean = 1 + node.weighted / max(node.estimated[CPU], 1)
    factor = math.pow(max((8 * mean + demand.risk_weight) / (9 * demand.risk_weight), 1), 0.25)
    return 1 + (factor - 1) * min(demand.weighted_size / node.allocatable[CPU], 1)


def _outlook(node: PlainNode, demand: Demand, resource: int) -> tuple[float, float]:
    """How full the node counts as with the pod, and how far its predicted peak is over the ceiling."""
    forecast = demand.forecasts[resource]
    starting = 0 if demand.scorer is Scorer.BINPACK else node.starting[resource]
    starting += node.exclusive if resource == CPU else 0
    factor, ceiling = _weight_factor(node, demand), min(demand.ceiling[resource], node.ceiling[resource])
    if forecast is None and not node.forecast_pods[resource]:
        share = _projected(node, demand, resource) + starting / node.allocatable[resource]
        # Without these, the filter has already held the present load to the ceiling.
        has_peak = demand.scorer is Scorer.BINPACK and (factor > 1 or node.exclusive)
        return share, factor**0.125 * share - ceiling if has_peak else 0.0
    own = forecast.hours.tolist() if forecast else [demand.estimate[resource]] * HOURS_A_DAY
    # Load that no forecast accounts for is taken to last all day.
    not_forecast = max(_load(node, demand, resource) + starting - node.forecast_now[resource], 0.0)
    shares = [
        (others + used + not_forecast) / node.allocatable[resource]
        for others, used in zip(node.forecast[resource], own, strict=True)
    ]
    if demand.scorer is Scorer.BINPACK:
        return sum(shares) / HOURS_A_DAY, factor**0.125 * max(shares) - ceiling
    # If the risk of overload grows as the ninth power of load, a pod adds about its usage times the
    # eighth. The root turns that back into a share: the steady load at which it would add as much.
    added = sum((used + 1) * share**8 for used, share in zip(own, shares, strict=True))
    level = (added / (sum(own) + HOURS_A_DAY)) ** 0.125
    # Idle pods would all go to the coolest nodes, and their requests would shut busy pods out of them.
    idle_use = IDLE_USE * demand.request[resource] if forecast else 0.0
    idleness = idle_use / (idle_use + sum(own) / HOURS_A_DAY + 1)
    non_zero_requested = (node.non_zero_requested[resource] + demand.request[resource]) / node.allocatable[
        resource
    ]
    return level + idleness * (non_zero_requested - level), 0.0


def _raw_score(node: PlainNode, demand: Demand) -> float:
    if demand.scorer in (Scorer.SPREAD, Scorer.BINPACK):
        (cpu, cpu_excess), (memory, memory_excess) = _outlook(node, demand, 0), _outlook(node, demand, 1)
        if max(cpu_excess, memory_excess) > TOLERANCE:
            return -max(cpu_excess, memory_excess)
        # The tighter resource counts most, but the other still tells nodes apart.
        fullness = 0.75 * max(cpu, memory) + 0.25 * min(cpu, memory)
        return fullness if demand.scorer is Scorer.BINPACK else -fullness * _weight_factor(node, demand)
    cpu, memory = (
        min((node.non_zero_requested[r] + demand.request[r]) / node.allocatable[r], 1.0) for r in RESOURCES
    )
    if demand.scorer is Scorer.STOCK:
        # NodeResourcesFit's LeastAllocated, plus NodeResourcesBalancedAllocation.
        return -(cpu + memory) / 2 - abs(cpu - memory) / 2
    return (cpu + memory) / 2 if demand.scorer is Scorer.MOST_REQUESTED else -(cpu + memory) / 2


def _positions(counts: list[int]) -> list[float]:
    low, high = min(counts), max(counts)
    return [(count - low) / (high - low) if high > low else 0.0 for count in counts]


def score_nodes(nodes: Sequence[PlainNode | None], verdicts: Sequence[Verdict], demand: Demand) -> list[int]:
    scores = [0] * len(nodes)
    candidates = {
        index: node for index, node in enumerate(nodes) if node and verdicts[index] <= Verdict.RELAXED
    }
    if not candidates:
        return scores
    per_zone = demand.siblings_per_zone.tolist()
    in_zone = _positions([per_zone[node.zone] for node in candidates.values()])
    on_node = _positions([demand.siblings_per_row.get(node.row, 0) for node in candidates.values()])
    raw_scores = [
        _raw_score(node, demand) - demand.zone_weight * zone_crowding - demand.node_weight * node_crowding
        for node, zone_crowding, node_crowding in zip(candidates.values(), in_zone, on_node, strict=True)
    ]
    best = max(raw_scores)
    # In Audit the scale is fixed, so that a difference weighs what it would in the stock scheduler.
    span = 1.0 if demand.scorer is Scorer.STOCK else max(best - min(raw_scores), NARROWEST_SPAN)
    for index, raw_score in zip(candidates, raw_scores, strict=True):
        gap = best - raw_score
        scores[index] = 10 if gap <= TOLERANCE else max(9 - math.floor(9 * gap / span + TOLERANCE), 1)
    return scores
