"""Replays one history under several policies and node counts."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from extender.policy.document import Policy
from extender.policy.resolve import Resolver
from extender.replay.engine import OVERLOADED, SizedOutcome, replay
from extender.replay.omissions import Omission, omitted
from extender.replay.product import ProductScheduler, pod_template
from extender.replay.scenario import MEASURED, Scenario
from extender.replay.trace import Recording, Trace, TraceError, WorkloadKind
from extender.state.samples import CPU, MEMORY, RESOURCE_NAMES, RESOURCES
from extender.wording import listed

_FILLS = (0.9, 0.8, 0.7, 0.6, 0.5)
_USUAL_ZONES = 3


def latest_days(recordings: Mapping[str, Recording], most: int) -> range:
    """The last days in a row that have readings, leaving out those that cost over half the workloads."""
    counts: dict[int, int] = {}
    lasting = [each for each in recordings.values() if each.kind is not WorkloadKind.JOB]
    for recording in lasting or recordings.values():
        for day in {*recording.days[CPU], *recording.counts}:
            counts[day] = counts.get(day, 0) + 1
    usual = {day for day, count in counts.items() if 2 * count >= max(counts.values())}
    ends = [day for day in usual if day - 1 in usual]
    if not ends:
        raise TraceError("it takes CPU readings of two days in a row: one to learn from, and one to replay")
    first = last = max(ends)
    while first - 1 in usual and last - first + 1 < most:
        first -= 1
    return range(first, last + 1)


def check_sizes(trace: Trace, node_size: tuple[int, int]) -> list[Omission]:
    """Raises TraceError if a workload that always runs fits no node. Any other counts as unplaced."""
    is_too_large = trace.requests > np.array(node_size)[:, None]
    for resource in RESOURCES:
        if (largest := (trace.requests * is_too_large * trace.replicas.all(axis=0))[resource]).any():
            name, kind = trace.names[largest.argmax()], RESOURCE_NAMES[resource]
            raise TraceError(f"{name} requests more {kind} than a node has; raise --node-{kind}")
    demand = trace.demand()
    large = {trace.names[at]: demand[:, at] for at in np.flatnonzero(is_too_large.any(axis=0))}
    return omitted(
        "tooLarge", "Nodes large enough for these requests, so their pods count as unplaced", large
    )


def zone_count(known: int | None, policies: Iterable[Policy]) -> tuple[int, list[Omission]]:
    """In one zone a zone cap would refuse most pods, so a policy with one is given the usual number."""
    if known:
        return known, []
    is_capped = any(slo.max_pods_per_zone is not None for each in policies for slo in each.slos)
    zones = _USUAL_ZONES if is_capped else 1
    what = f"The number of zones, which this history does not give; it is taken as {zones} without --zones"
    return zones, [Omission("zones", what)]


def unmatched_slos(trace: Trace, policies: Mapping[str, Policy]) -> list[Omission]:
    """A history has no labels, so an SLO may select nothing, and its cap would then seem to cost nothing."""
    pods = [pod_template(name, kind, (0, 0)) for name, kind in zip(trace.names, trace.kinds, strict=True)]
    found = []
    for name, policy in policies.items():
        resolver = Resolver(policy)
        matched = {slo.name for pod in pods if (slo := resolver.resolve(pod.namespace, pod.labels, {}).slo)}
        if unmatched := [slo.name for slo in policy.slos if slo.name not in matched]:
            what = f"SLOs of {name} that select no replayed workload: {listed(unmatched)}"
            found.append(Omission("unmatchedSlos", what))
    return found


def node_counts(trace: Trace, node_size: tuple[int, int], zones: int) -> list[int]:
    """From tight to roomy, by whichever of usage and requests needs the most nodes.

    Where the roomiest would not hold the highest peak, one that does is added.
    """
    used = np.array([trace.demand(resource).sum(axis=1) for resource in RESOURCES])
    needed = np.maximum(np.percentile(used, 95, axis=1), (trace.replicas @ trace.requests.T).max(axis=0))
    full = max(needed[CPU] / node_size[CPU], needed[MEMORY] / node_size[MEMORY])
    counts = {max(math.ceil(full / fill), zones) for fill in _FILLS}
    for_peak = math.ceil(used[CPU, MEASURED].max() / (OVERLOADED * node_size[CPU]))
    return sorted({*counts, max(for_peak, *counts)})


def compare(
    scenarios: Sequence[Scenario],
    policies: Mapping[str, Policy],
    counts: Sequence[int],
    on_step: Callable[[str], None],
) -> dict[str, list[SizedOutcome]]:
    """Each policy's mean over the scenarios, at each count. `on_step` is told what is being replayed."""

    def run(name: str, nodes: int, scenario: Scenario) -> SizedOutcome:
        start = partial(ProductScheduler, policy=policies[name])
        return SizedOutcome(
            nodes, replay(scenario, nodes, start, partial(on_step, f"{name} on {nodes} nodes"))
        )

    return {
        name: [SizedOutcome.mean_of(run(name, nodes, each) for each in scenarios) for nodes in counts]
        for name in policies
    }
