"""Chooses the moves that bring a zone back under a cap, as after an outage."""

from collections.abc import Iterator

from extender.controllers.rebalancing.rules.eligibility import eviction_rank
from extender.controllers.rebalancing.rules.ledger import Cause
from extender.controllers.rebalancing.rules.plan import Option, Plan
from extender.evaluation.demand import Verdict
from extender.simulation.simulator import Simulator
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


def is_over_cap(simulator: Simulator, pod: Pod, now: float) -> bool:
    """Whether its zone is full even without it."""
    zone = pod.counted_zone
    with simulator.evaluating(pod, now, last_resorts=False) as evaluator:
        return zone is not None and evaluator.demand.zone_verdicts[zone] == Verdict.ZONE_CAP


def restore_cap(plan: Plan, workloads: list[WorkloadKey]) -> Iterator[None]:
    """One move for a group at a time."""
    cluster, options = plan.cluster, list[Option]()
    if any(move.workload in workloads for move in plan.ledger.moves if not move.is_done):
        return
    for pod in [pod for workload in workloads for pod in cluster.pods_of(workload)]:
        options += filter(None, [_option(plan, pod)])
        yield
    lowest = min(options, key=lambda each: (eviction_rank(each.pod), -each.gain), default=None)
    if best := lowest and _option(plan, lowest.pod):  # the cluster may have changed since
        zone = plan.simulator.snapshot.zone_names[plan.table.zone[best.source]]
        plan.add_move(
            best, Cause.ZONE_CAP, f"the zone {zone} has more of its group's pods than the zone cap allows"
        )


def _option(plan: Plan, pod: Pod) -> Option | None:
    row = plan.fresh_row(pod.info.node) if plan.evictable(pod, Cause.ZONE_CAP) else None
    if row is None or pod.info.node in plan.resting_nodes or not is_over_cap(plan.simulator, pod, plan.now):
        return None
    return found if isinstance(found := plan.best_option(pod, row, Cause.ZONE_CAP), Option) else None
