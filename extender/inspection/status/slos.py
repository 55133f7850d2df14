"""Each SLO's pods, budget and objectives, and the zone caps that cannot be met."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from extender._proto import status_pb2 as pb
from extender.controllers.protection.rules.budgets import SloStatus
from extender.controllers.tuning.rules.switches import Switch
from extender.inspection.rpc.messages import timestamp
from extender.placement.caps import is_alone_under_its_cap
from extender.planning.hpa_caps import hpas_over_caps
from extender.policy.discovered import source_of
from extender.policy.document import BurnRate, Slo
from extender.simulation.simulator import Simulator
from extender.state.cluster import Cluster
from extender.state.pods import GroupKey, Pod
from extender.state.signals import Signal
from extender.state.table import NO_ZONE

MAX_TIGHT_CAPS = 50
_PODS_PER_STEP = 100


def fill_slos(
    response: pb.GetStatusResponse,
    cluster: Cluster,
    statuses: list[SloStatus],
    switches: dict[Switch, str],
    now: float,
) -> Iterator[None]:
    matched: Counter[tuple[str, bool]] = Counter()
    alone: dict[tuple[str, str], dict[object, str]] = defaultdict(dict)
    waiting = {pod.group for pod in cluster.pending if not pod.info.gated}
    for pods in _in_steps(cluster):
        yield
        matched.update(
            (pod.settings.slo.name, pod.ours) for pod in pods if pod.settings.slo and not pod.info.terminating
        )
        capped = {pod.group: pod for pod in pods if pod.settings.zone_cap and pod.ours}
        for group, pod in capped.items():
            if group and len(response.tight_caps) < MAX_TIGHT_CAPS:
                _note_if_tight(response, cluster, group, pod, group in waiting)
            if is_alone_under_its_cap(cluster, pod) and not pod.info.template.runs_to_completion:
                alone[pod.info.namespace, group.kind if group else ""][pod.workload or pod] = pod.info.name
    # A single replica is nothing odd. Several, each with a controller of its own, probably belong together.
    for (namespace, kind), names in alone.items():
        if len(names) > 1 or not kind:
            response.pods_alone_under_cap.extend(sorted(f"{namespace}/{name}" for name in names.values()))
    del response.pods_alone_under_cap[MAX_TIGHT_CAPS:]
    for short in hpas_over_caps(Simulator(cluster)):
        if short and len(response.hpas_over_caps) < MAX_TIGHT_CAPS:
            response.hpas_over_caps.add(**short._asdict())
        yield
    reasons: dict[str, list[str]] = {}
    for switch, reason in switches.items():
        if switch.scope.kind == "slo":
            reasons.setdefault(switch.scope.name, []).append(reason)
    empty = cluster.slos_without_pods()
    for slo_status in statuses:
        yield
        slo = slo_status.slo
        response.slos.add(
            name=slo.name,
            namespace=slo.namespace,
            source=source_of(slo),
            class_name=slo.class_name or ("critical" if slo.is_strict else ""),
            max_pods_per_zone=str(slo.max_pods_per_zone or ""),
            pods=matched[slo.name, True] + matched[slo.name, False],
            pods_of_other_schedulers=matched[slo.name, False],
            selects_no_pod=slo.name in empty,
            budget=_budget(slo_status),
            objectives=_objectives(slo_status, now),
            reasons=reasons.get(slo.name),
        )


def _in_steps(cluster: Cluster) -> Iterator[list[Pod]]:
    """Copied a namespace at a time: even a list of all the pods takes milliseconds to make."""
    for namespace in list(cluster.pods_by_name):
        pods = list(cluster.pods_by_name.get(namespace, {}).values())
        for start in range(0, len(pods), _PODS_PER_STEP):
            yield pods[start : start + _PODS_PER_STEP]


def _note_if_tight(
    response: pb.GetStatusResponse, cluster: Cluster, group: GroupKey, pod: Pod, has_waiting: bool
) -> None:
    assert pod.settings.zone_cap
    topology, siblings = cluster.nodes.topology, cluster.groups.get(group)
    usable = topology.zones() - {NO_ZONE}
    size, cap = siblings.size, cluster.zone_cap(pod.settings.zone_cap, siblings.size)
    if has_waiting and cluster.outages.live:  # a zone with no Ready node takes none of them
        lost = {zone for zone in usable if topology.zone_names[zone] not in cluster.outages.live}
        usable, size = usable - lost, size - sum(siblings.per_zone.get(zone, 0) for zone in lost)
    elif cluster.outages.down:
        return
    zones = len(usable)
    if size > cap * zones:
        namespace, kind, name, _ = group
        tight = pb.TightCap(
            namespace=namespace, kind=kind, name=name, pods=size, max_pods_per_zone=cap, zones=zones
        )
        if tight not in response.tight_caps:
            response.tight_caps.append(tight)


def _budget(slo_status: SloStatus) -> pb.BudgetStatus | None:
    budget = slo_status.slo.error_budget
    if budget is None:
        return None
    return pb.BudgetStatus(
        remaining=None if slo_status.budget is None else round(100 * slo_status.budget, 2),
        protect_at=round(100 * budget.protect_at, 2),
        protected=slo_status.protected,
        held_until=None if slo_status.held_until is None else timestamp(slo_status.held_until),
        problem=slo_status.problems.get(Signal.BUDGET, ""),
        lowest=slo_status.lowest,
    )


def _objectives(slo_status: SloStatus, now: float) -> Iterator[pb.ObjectiveStatus]:
    for signal, limit in _limits(slo_status.slo).items():
        status = pb.ObjectiveStatus(
            signal=signal.value, limit=limit, problem=slo_status.problems.get(signal, "")
        )
        if reading := slo_status.readings.get(signal):
            status.value, status.age_seconds = reading.value, round(max(now - reading.read_at, 0), 1)
            if limit is not None:
                status.missed = (
                    reading.value < limit if signal is Signal.THROUGHPUT else reading.value > limit
                )
        yield status


def _limits(slo: Slo) -> dict[Signal, float | None]:
    limits = {}
    if slo.latency:
        limits[Signal.LATENCY] = slo.latency.p99
    if slo.throughput:
        limits[Signal.THROUGHPUT] = slo.throughput.min
    if slo.burn_rate or (slo.error_budget and (slo.error_budget.sloth or slo.error_budget.pyrra)):
        limits[Signal.BURN_RATE] = (slo.burn_rate or BurnRate()).max
    return limits
