"""What was read from a cluster, in the core's own state."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.kube.sinks import core_sinks, optional_sinks
from extender.policy.document import Policy, UsageSource
from extender.simulation.simulator import Simulator
from extender.state.cluster import Cluster
from extender.state.namespaces import why_unadoptable
from extender.state.node_columns import Mask
from extender.state.pod_info import PodInfo
from extender.state.pods import Pod, WorkloadKey, owner_of
from extender.state.scheduling_rules import NO_RULES

_OUR_SCHEDULER = "slo-scheduler"
_EVALUATED = "(evaluated)"  # no valid scheduler name, so no pod has it by chance

Shares = NDArray[np.float64]


class LoadHistory(NamedTuple):
    shares: Shares  # of allocatable, by resource, row and step; NaN where nothing was measured
    step_seconds: float

    def measured(self) -> Mask:
        """By row and step."""
        return np.asarray(~np.isnan(self.shares).any(axis=0))

    def measured_steps(self) -> Mask:
        return np.asarray(self.measured().any(axis=0))

    def hours(self, steps: Mask) -> float:
        return round(int(steps.sum()) * self.step_seconds / 3600, 2)


@dataclass
class Inventory:
    """Pods that we could be given count as ours, as if every namespace had opted in."""

    policy: Policy
    now: float
    source: UsageSource | None = None
    history: LoadHistory | None = None
    knows_volumes: bool = True
    knows_autoscalers: bool = True  # by more than the nodes' labels and taints
    gaps: list[str] = field(default_factory=list)  # what could not be read, in sentences

    def __post_init__(self) -> None:
        self.cluster = Cluster(self.policy, _EVALUATED)
        self.sinks = core_sinks(self.cluster, lambda: self.now, self._as_evaluated)
        self.sinks |= optional_sinks(self.cluster, lambda: self.now)

    def _as_evaluated(self, info: PodInfo) -> PodInfo:
        could_opt_in = not why_unadoptable(info) and info.namespace not in self.cluster.system_namespaces
        return (
            info._replace(scheduler=_EVALUATED) if could_opt_in or info.scheduler == _OUR_SCHEDULER else info
        )

    @cached_property
    def simulator(self) -> Simulator:
        """Ask for it only once everything is read."""
        return Simulator(self.cluster)

    def shares(self) -> Shares:
        return self.cluster.node_load.shares(self.now)

    def measured(self) -> Mask:
        return np.asarray(~np.isnan(self.shares()).any(axis=0))

    def allowed(self, pod: Pod | None = None) -> Mask:
        """The Ready nodes whose taints and labels admit the pod, or a pod with no rules of its own."""
        return self.simulator.admits(pod.info.template.rules if pod else NO_RULES) & self.is_ready

    def feasible(self, pod: Pod) -> Mask:
        """Returns those of them that pass every stock filter."""
        return self.simulator.filter(pod).feasible & self.is_ready

    def schedulable(self) -> Mask:
        """Ready and not cordoned. A tainted node counts only if it runs an evaluated pod."""
        nodes, is_used = self.cluster.nodes, self.allowed()
        for info in nodes.known():
            node = nodes.ensure(info.name)
            is_used[node.row] |= not info.cordoned and any(map(is_evaluated, node.pods))
        return is_used & self.is_ready

    def names(self, rows: Mask) -> list[str]:
        return sorted(self.cluster.nodes.at(row).name for row in np.flatnonzero(rows).tolist())

    @cached_property
    def is_ready(self) -> Mask:
        return self.cluster.nodes.table.is_ready()

    def evaluated_pods(self) -> list[Pod]:
        return [pod for pod in self.cluster.pods.values() if is_evaluated(pod)]


def is_evaluated(pod: Pod) -> bool:
    return pod.ours and not pod.info.terminating and not pod.info.gated


def by_workload(pods: Iterable[Pod]) -> dict[WorkloadKey, list[Pod]]:
    """In order of name. A pod of no workload stands for itself."""
    found = defaultdict(list)
    for pod in sorted(pods, key=lambda pod: pod.info.name):
        found[owner_of(pod)].append(pod)
    return dict(sorted(found.items()))
