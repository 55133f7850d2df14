"""The columnar node table that the kernels read."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from extender._native.kernels import Columns
from extender._native.totals import Totals, swing_of
from extender.policy.pools import NO_POOL, Pool
from extender.state.node_columns import Mask, NodeColumns
from extender.state.node_info import PREFER_NO_SCHEDULE, NodeInfo
from extender.state.pods import Expected, Pod
from extender.state.profiles import HOURS_A_DAY
from extender.state.samples import CPU

NO_ZONE = 0
Rows = NDArray[np.int32]


class NodeTable:
    """One row a node. Columns with two lines hold CPU in millicores, then memory in bytes.

    Amounts are whole numbers, so that adding a pod and taking it away leaves no rounding error.
    """

    def __init__(self, size: int = 64) -> None:
        self.allocatable = np.zeros((2, size))  # 0 while the Node object is unknown
        self.measured = np.zeros((2, size))
        self.departed = np.zeros((2, size))  # the part of that which belongs to pods that are gone since
        self.sampled_at = np.full((2, size), -math.inf)  # never sampled is as stale as can be
        # Of the node's signals: when the newest value over its limit was measured, and the oldest value.
        self.signal_over_at, self.signals_at = np.full(size, -math.inf), np.full(size, math.inf)
        # Estimates of the pods that the sample may not include, and of all pods.
        self.in_flight, self.estimated = self.unmeasured = np.zeros((2, 2, size))
        self.starting = np.zeros((2, size))  # what those pods use above that while they start; for scores
        self.weighted = np.zeros(size)  # estimates of CPU, each times what its risk weight is over 1
        self.squared_swings = np.zeros(size)  # of each pod's CPU
        self.exclusive = np.zeros(size)  # CPU that is idle but may be a Guaranteed pod's alone; for scores
        self.non_zero_requested = np.zeros((2, size))  # with a default for a pod that has no request
        self.requested = np.zeros((2, size))  # without, as kube-scheduler's filter counts them
        self.pods = np.zeros(size, np.int32)
        self.workload_pods = np.zeros(size, np.int32)  # neither static nor of a DaemonSet
        self.capacity = np.zeros((2, size))
        # By each resource that a node lists: a line for what is allocatable, and one for what is requested.
        self.others: dict[str, NDArray[np.float64]] = {"pods": np.zeros((2, size))}
        self.ceiling = np.full((2, size), math.inf)  # the lowest among our pods there
        self.strict_pods = np.zeros(size, np.int32)  # our pods that never relax
        self.zone = np.full(size, NO_ZONE, np.int32)
        self.pool, self.pools = np.zeros(size, np.int32), [NO_POOL]  # the first indexes the second
        self.soft_tainted = np.zeros(size, np.uint8)  # has a PreferNoSchedule taint
        # Sums over the pods that have a forecast.
        self.forecast_pods = np.zeros((2, size), np.int32)
        self.forecast_now = np.zeros((2, size))  # their part of `measured` and `in_flight`
        self.forecast = np.zeros((size, 2, HOURS_A_DAY))  # rows first: a node's hours are read together
        self.nodes = NodeColumns(size)
        self.columns = Columns(self)
        self.totals = Totals(self)

    def __len__(self) -> int:
        return len(self.zone)

    def copy(self, times: int = 1) -> "NodeTable":
        """With that many times the rows."""
        larger = NodeTable(times * len(self))
        for name, column in vars(self).items():
            if column is self.forecast:
                larger.forecast[: len(self)] = column
            elif isinstance(column, np.ndarray) and column.base is None:
                getattr(larger, name)[..., : len(self)] = column
        for name, column in self.others.items():
            larger.others[name] = np.pad(column, ((0, 0), (0, len(larger) - len(self))))
        larger.nodes, larger.pools = self.nodes.copy(len(larger)), list(self.pools)
        return larger

    def is_ready(self) -> Mask:
        """Returns the Ready nodes whose size is known."""
        return self.nodes.field("ready").where(bool) & self.allocatable.all(axis=0)

    def set_pool(self, row: int, pool: Pool) -> None:
        if pool not in self.pools:
            self.pools.append(pool)
        self.pool[row] = self.pools.index(pool)

    def pool_at(self, row: int) -> Pool:
        return self.pools[self.pool.item(row)]

    def ceilings_by_pool(self, ceiling_on: Callable[[Pool], tuple[float, float]]) -> NDArray[np.float64]:
        """Returns them by resource and row."""
        return np.array(list(map(ceiling_on, self.pools))).T[:, self.pool]

    def describe(self, row: int, node: NodeInfo | None) -> None:
        for column in self.others.values():
            column[0, row] = 0
        for name, amount in node.others.items() if node else ():
            if name not in self.others:
                self.others[name] = np.zeros((2, len(self)))
            self.others[name][0, row] = amount
        self.nodes.put(row, node)
        self.capacity[:, row], self.allocatable[:, row] = (
            (node.capacity, node.allocatable) if node else (0, 0)
        )
        self.soft_tainted[row] = any(
            each.effect == PREFER_NO_SCHEDULE for each in (node.taints if node else ())
        )

    def count_expected(self, row: int, pod: Pod, expected: Expected, sign: int) -> None:
        estimate, is_workload = expected.unstated_estimate, not pod.stays_on_its_node
        self.totals.count(row, estimate, pod.request, pod.info.request, expected.forecasts, is_workload, sign)
        if pod.settings.risk_weight != 1 and pod.is_evaluated:
            self.weighted[row] += sign * round(estimate[0] * (pod.settings.risk_weight - 1))

    def volatility(self, pod: Pod) -> float:
        """The variance of CPU usage for each millicore of work: the cluster's, or the pod's if higher."""
        estimate = pod.expected.unstated_estimate[CPU]
        own = swing_of(pod.forecasts[CPU], estimate) ** 2 / max(estimate, 1)
        return max(own, self.totals.volatility())

    def count_other_requests(self, row: int, pod: Pod, sign: int) -> None:
        node = self.nodes.infos[row]
        for name, amount in pod.info.template.other_requests:
            if node and name in node.others:  # or any pod could add a column
                self.others[name][1, row] += sign * amount

    def forget_sample(self, row: int) -> None:
        self.measured[:, row] = self.departed[:, row] = 0
        self.sampled_at[:, row] = -math.inf
