"""Where a pod that replaces another may go when no node is under its ceiling."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from extender.evaluation.demand import Demand
from extender.state.cluster import Cluster
from extender.state.estimates import RECENT_SECONDS, Usage
from extender.state.fields import Amounts
from extender.state.node_info import CORDON, HOT_TAINT_KEY
from extender.state.node_load import TOLERANCE
from extender.state.pods import Pod
from extender.state.predecessors import Predecessor, node_of
from extender.state.samples import MEMORY, RESOURCES
from extender.state.table import NodeTable, Rows

# A release uses much more than the one before it when it is over both.
_GROWTH_RATIO, _GROWTH_SHARE_OF_NODE = 1.5, 0.025
_OWN_NODE_MARGIN = 1e-6  # breaks a tie
_OWN_NODES_TRIED = 32  # a large rollout has a predecessor on every node


class Replacement:
    """The pod replaces a predecessor on the node that it gets, or else `predecessor`."""

    def __init__(
        self, cluster: Cluster, pod: Pod, candidates: Sequence[Predecessor | Pod], now: float
    ) -> None:
        self.cluster, self.pod = cluster, pod
        self._candidates, self._now = candidates, now
        staying = next((each for each in candidates if not self._is_draining(node_of(each))), None)
        self.is_drain = staying is None  # no predecessor's node is open to the pod, so the load has to move
        self.predecessor = self._describe(staying or candidates[0])

    @cached_property
    def _by_row(self) -> dict[int, Predecessor | Pod]:
        row_of = self.cluster.nodes.row_of
        return {row_of[name]: each for each in self._candidates if (name := node_of(each)) in row_of}

    @cached_property
    def own_rows(self) -> Rows:
        """The nodes that have a predecessor."""
        return np.fromiter(self._by_row, np.int32)

    @property
    def is_restart(self) -> bool:
        """Whether the predecessor was the same as the pod, and its usage is known and recent."""
        is_recent = self._now - (self.predecessor.measured_at or -math.inf) <= RECENT_SECONDS
        return is_recent and self.predecessor.key == self.pod.profile_key

    @property
    def is_release(self) -> bool:
        """False for a restart and for a rollback."""
        key, old = self.pod.profile_key, self.predecessor.key
        if key is None or (key.revision, key.images) == (old.revision, old.images):
            return False
        return not self.cluster.estimates.ran_before(key, old)

    @cached_property
    def peak_before(self) -> Amounts:
        """The most that any pod of the predecessor's revision used, since replicas may be uneven."""
        cpu, memory = map(
            max, self.predecessor.peak, self.cluster.estimates.highest_usage(self.predecessor.key)
        )
        return cpu, memory

    @property
    def estimate(self) -> Amounts:
        return self.usage_after(self.predecessor) if self.is_restart else self.pod.estimate

    def predecessor_on(self, node: str) -> Predecessor:
        own = next((each for each in reversed(self._candidates) if node_of(each) == node), None)
        return self._describe(own) if own else self.predecessor

    def usage_after(self, predecessor: Predecessor) -> Amounts:
        """What the pod is taken to use: as much as the predecessor, plus any rise in its requests."""
        cpu, memory = (
            min(
                predecessor.usage[each] + max(self.pod.request[each] - predecessor.request[each], 0), estimate
            )
            for each, estimate in enumerate(self.pod.estimate)
        )
        return cpu, memory

    def outgrown_resource(self, measured: Usage) -> int | None:
        """The resource of which the pod's revision is measured to use much more than its predecessor's."""
        nodes = self.cluster.nodes
        size = nodes.capacity_of(self.predecessor.node)
        size = size if all(size) else nodes.largest_capacity()
        for resource in RESOURCES:
            before = self.peak_before[resource]
            limit = max(_GROWTH_RATIO * before, before + _GROWTH_SHARE_OF_NODE * size[resource])
            if (measured[resource] or 0) > limit:
                return resource
        return None

    def loads(
        self, table: NodeTable, demand: Demand, rows: Rows, projected: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """Each node's load with the pod, once its predecessor is gone. Infinite where the pod may not go."""
        nodes, limit = self.cluster.nodes, np.array(demand.relax_limit) + TOLERANCE
        loads = np.where((projected <= limit[:, None]).all(axis=0), projected.max(axis=0), math.inf)
        is_own = np.zeros(len(rows), np.bool_)
        own = np.flatnonzero(np.isin(rows, self.own_rows))
        likeliest = np.lexsort((projected[:, own].max(axis=0), projected[MEMORY, own] > limit[MEMORY]))
        for index in own[likeliest[:_OWN_NODES_TRIED]].tolist():
            node, predecessor = nodes.at(rows.item(index)), self._describe(self._by_row[rows.item(index)])
            present = self.cluster.pods.get(predecessor.uid)
            size, shares = table.allocatable[:, node.row], projected[:, index]
            if demand.estimate == self.usage_after(self.predecessor):
                shares = shares + np.subtract(self.usage_after(predecessor), demand.estimate) / size
            # Others may have taken the room that the predecessor left.
            is_measured = predecessor.measured_at and table.sampled_at[MEMORY, node.row] >= demand.fresh_since
            machine = table.capacity[MEMORY, node.row] / size[MEMORY] if is_measured else math.inf
            if shares[MEMORY] > (limit[MEMORY] if present else machine + TOLERANCE):
                continue
            if present:
                shares = (
                    shares
                    - np.array([nodes.part_of_load(node, present, resource) for resource in RESOURCES]) / size
                )
            loads[index], is_own[index] = shares.max() - _OWN_NODE_MARGIN, True
        # As far as it can, a pod that may relax leaves the headroom of one that may not.
        is_guarded = (table.strict_pods[rows] > 0) & ~is_own & demand.can_relax
        return np.where(is_guarded, math.inf, loads) if np.isfinite(loads[~is_guarded]).any() else loads

    def _describe(self, candidate: Predecessor | Pod) -> Predecessor:
        if isinstance(candidate, Predecessor):
            return candidate
        return self.cluster.predecessors.describe(candidate, self.cluster.node_load.fresh_since(self._now))

    def _is_draining(self, name: str) -> bool:
        node = self.cluster.nodes.get(name)
        if node is None or (info := node.info) is None or info.terminating or not info.ready:
            return True
        # Our own taint says only that the node is hot.
        closing = [each for each in info.taints if each.key != HOT_TAINT_KEY] + [CORDON] * info.cordoned
        return bool(self.pod.info.template.rules.refusing(tuple(closing)))
