"""What a new node carries before any pod of a workload arrives."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.evaluation.demand import IDLE_SHARE
from extender.state.cluster import Cluster
from extender.state.fields import Amounts
from extender.state.nodes import Node
from extender.state.pods import Pod, usage_of
from extender.state.samples import RESOURCES

Pair = NDArray[np.float64]  # CPU and memory

_LOWEST_CEILING = 0.05


def total(amounts: Sequence[Amounts]) -> Pair:
    return np.asarray(np.array(amounts, np.float64).reshape(-1, 2).sum(axis=0))


class Overhead(NamedTuple):
    daemons: list[Pod]
    requested: Pair
    used: Pair
    system: Pair  # the load of no pod, as a share of the node

    def allocatable_for(self, load: Pair, ceiling: Pair | tuple[float, float]) -> Pair:
        """Returns the size of the smallest node that carries this load too, under the ceiling."""
        return np.asarray((load + self.used) / np.maximum(ceiling - self.system, _LOWEST_CEILING))


def overhead_of(cluster: Cluster, alike: Sequence[Node]) -> Overhead:
    """Takes the first node's DaemonSets, and the least system load of all, since pods' readings lag."""
    nodes, shares = cluster.nodes, []
    for node in alike:
        by_pods = [sum(nodes.part_of_sample(node, pod, each) for pod in node.pods) for each in RESOURCES]
        rest = nodes.table.measured[:, node.row] - by_pods
        shares.append(rest / np.maximum(nodes.table.allocatable[:, node.row], 1))
    system = np.min(shares, axis=0).clip(0)
    daemons = [pod for pod in alike[0].pods if pod.stays_on_its_node and not pod.info.terminating]
    return Overhead(
        daemons,
        total([pod.info.request for pod in daemons]),
        total([usage_of(pod) for pod in daemons]),
        np.where(system < IDLE_SHARE, system, 0.0),  # more than that is some workload's, and stays behind
    )
