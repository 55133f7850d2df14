"""Chooses the moves that bring a zone back under a cap, as after an outage."""

from collections.abc import Iterator

from extender.controllers.rebalancing.rules.ledger import Cause
from extender.controllers.rebalancing.rules.plan import Option, Plan
from extender.evaluation.demand import Verdict
from extender.state.cluster import Cluster
from extender.state.pods import GroupKey, Pod, WorkloadKey


class CapBreaches:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._since: dict[GroupKey, float] = {}
        self._workloads: dict[GroupKey, list[WorkloadKey]] = {}

    def update(self, now: float) -> Iterator[None]:
        """Yields after each workload."""
        cluster, found = self._cluster, dict[GroupKey, list[WorkloadKey]]()
        for workload in cluster.workloads():
            pod = next((each for each in cluster.pods_of(workload) if each.settings.zone_cap), None)
            if pod and pod.group and (cap := pod.settings.zone_cap):
                group = cluster.groups.get(pod.group)
                if max(group.per_zone.values(), default=0) > cluster.zone_cap(cap, group.size):
                    found.setdefault(pod.group, []).append(workload)
            yield
        self._workloads, self._since = found, {key: self._since.get(key, now) for key in found}

    def sustained(self, now: float) -> list[list[WorkloadKey]]:
        """The workloads of each group that has been over its cap for `rebalance.after`."""
        after = self._cluster.policy.rebalance.after
        return [self._workloads[key] for key, since in self._since.items() if now - since >= after]


def _is_over_cap(plan: Plan, pod: Pod) -> bool:
    """Whether its zone is full even without it."""
    zone = pod.counted_zone
    with plan.simulator.evaluating(pod, plan.now, last_resorts=False) as evaluator:
        return zone is not None and evaluator.demand.zone_verdicts[zone] == Verdict.ZONE_CAP


def restore_cap(plan: Plan, workloads: list[WorkloadKey]) -> Iterator[None]:
    """One move for a group at a time."""
    cluster = plan.cluster
    if any(move.workload in workloads for move in plan.ledger.moves if not move.is_done):
        return
    best: Option | None = None
    for pod in [pod for workload in workloads for pod in cluster.pods_of(workload)]:
        row = plan.fresh_row(pod.info.node) if plan.evictable(pod, Cause.ZONE_CAP) else None
        if row is not None and pod.info.node not in plan.resting_nodes and _is_over_cap(plan, pod):
            option = plan.best_option(pod, row, to_other_zone=True)
            if isinstance(option, Option) and (best is None or option.gain > best.gain):
                best = option
        yield
    if best and plan.evictable(best.pod, Cause.ZONE_CAP):
        zone = cluster.nodes.topology.zone_names[plan.table.zone[best.source]]
        plan.add_move(
            best, Cause.ZONE_CAP, f"the zone {zone} has more of its group's pods than the zone cap allows"
        )
