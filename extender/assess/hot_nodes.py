"""Which nodes are hot, whether the cluster has room for their load, and what runs on them."""

from dataclasses import dataclass
from functools import partial
from statistics import fmean

import numpy as np

from extender.assess.inventory import Inventory, Shares, by_workload, is_evaluated
from extender.policy.pools import default_ceiling
from extender.state.node_columns import Mask
from extender.state.nodes import Node
from extender.state.pods import Pod
from extender.state.samples import CPU, MEMORY, RESOURCES
from extender.wording import in_percent

_MIN_TIME_HOT = 0.01
# Requests match a node's usage unless they are under it by this share of the node.
_MIN_UNREQUESTED = 0.1
# A pod uses far more than it requests at twice as much, unless the difference is below these amounts.
_FAR_MORE, _MIN_EXCESS = 2, (100, 256 * 2**20)


@dataclass(frozen=True)
class Load:
    """In percent of allocatable."""

    used: float | None
    requested: float
    ceiling: float
    peak: float | None  # in the history


@dataclass(frozen=True)
class HotNode:
    name: str
    cpu: Load
    memory: Load
    hot_now: bool
    hot_hours: float | None  # None without a history
    hidden_by_requests: bool  # they are well under the usage that makes it hot
    schedulable: bool
    room_elsewhere: bool


@dataclass(frozen=True)
class Use:
    """The mean of a workload's pods, in millicores or bytes."""

    used: int | None
    requested: int


@dataclass(frozen=True)
class HotWorkload:
    namespace: str
    kind: str
    name: str
    pods: int  # on hot nodes
    nodes: list[str]
    cpu: Use
    memory: Use
    far_over_request: bool


def find_hot_nodes(inventory: Inventory) -> list[HotNode]:
    """Those over their ceiling now, the hottest first, and then those that were for part of the history."""
    nodes, history, policy = inventory.cluster.nodes, inventory.history, inventory.policy
    ceilings = np.minimum(nodes.table.ceiling, nodes.table.ceilings_by_pool(partial(default_ceiling, policy)))
    # The last step is the present.
    shares = np.dstack([history.shares, inventory.shares()] if history else [inventory.shares()])
    over = shares - ceilings[:, :, None]
    amounts = np.nan_to_num(over) * nodes.table.allocatable[:, :, None]
    excess, room = np.maximum(amounts, 0), np.where((over <= 0).all(axis=0), -amounts, 0)

    found, schedulable = [], inventory.schedulable()
    for info in nodes.known():
        node = nodes.ensure(info.name)
        row, is_hot = node.row, (over[:, node.row] > 0).any(axis=0)
        past_steps = np.count_nonzero(~np.isnan(shares[:, row, :-1]).all(axis=0))
        # One reading over the ceiling is a blip, however young the node.
        if not is_hot[-1] and is_hot[:-1].sum() < max(_MIN_TIME_HOT * past_steps, 2):
            continue
        pool, open_rows = _alternatives(inventory, node)
        has_room = (open_rows @ room >= (pool @ excess) * (excess[:, row] > 0)).all(axis=0)
        requested = nodes.table.requested[:, row] / info.allocatable
        cpu, memory = (_load(shares[each, row], requested[each], ceilings[each, row]) for each in RESOURCES)
        steps = slice(-1, None) if is_hot[-1] else slice(None)
        is_unrequested = shares[:, row, steps] - requested[:, None] >= _MIN_UNREQUESTED
        found.append(
            HotNode(
                info.name,
                cpu,
                memory,
                hot_now=bool(is_hot[-1]),
                hot_hours=history.hours(is_hot[:-1]) if history and past_steps else None,
                hidden_by_requests=bool(((over[:, row, steps] > 0) & is_unrequested).any()),
                schedulable=bool(schedulable[row]),
                room_elsewhere=bool(has_room[is_hot].mean() >= 0.5),
            )
        )
    return sorted(found, key=_hottest_first)


def _hottest_first(node: HotNode) -> tuple[float, float, str]:
    now = max(load.used or 0 for load in (node.cpu, node.memory)) if node.hot_now else 0
    return -now, -(node.hot_hours or 0), node.name


def _load(shares: Shares, requested: float, ceiling: float) -> Load:
    used, peak = (
        None if np.isnan(part).all() else in_percent(np.nanmax(part)) for part in (shares[-1:], shares[:-1])
    )
    return Load(used, in_percent(requested), in_percent(ceiling), peak)


def _alternatives(inventory: Inventory, node: Node) -> tuple[Mask, Mask]:
    """The nodes that compete with this one for room, and those that its pods could go to."""
    if pods := [each[0] for each in by_workload(filter(is_evaluated, node.pods)).values()]:
        pool = np.logical_or.reduce([inventory.allowed(pod) for pod in pods])
        open_rows = np.logical_or.reduce([inventory.feasible(pod) for pod in pods])
    else:
        # Its load is not ours to move, but new pods could be kept away, if any can come.
        pool = inventory.allowed()
        open_rows = pool & pool[node.row]
    pool[node.row] = True
    return pool, open_rows


def workloads_on(inventory: Inventory, hot_nodes: list[HotNode]) -> list[HotWorkload]:
    """Those that most exceed their requests come first."""
    nodes = inventory.cluster.nodes
    on_them = (pod for node in hot_nodes for pod in nodes.ensure(node.name).pods if pod.info.node)
    found = []
    for key, pods in by_workload(on_them).items():
        uses = [_use(pods, resource) for resource in RESOURCES]
        is_far_over = any(
            use.used is not None and use.used >= max(_FAR_MORE * use.requested, use.requested + least)
            for use, least in zip(uses, _MIN_EXCESS, strict=True)
        )
        names = sorted({pod.info.node for pod in pods})
        found.append(HotWorkload(*key, len(pods), names, uses[CPU], uses[MEMORY], is_far_over))
    largest = nodes.largest_capacity()

    def unrequested(workload: HotWorkload) -> float:
        uses = zip((workload.cpu, workload.memory), largest, strict=True)
        shares = [(use.used - use.requested) / size for use, size in uses if use.used is not None]
        return workload.pods * max(shares, default=0)

    return sorted(found, key=lambda each: (each.far_over_request, unrequested(each)), reverse=True)


def _use(pods: list[Pod], resource: int) -> Use:
    read = {pod: used for pod in pods if pod.usage and (used := pod.usage[resource]) is not None}
    requested = round(fmean(pod.info.request[resource] for pod in read or pods))
    return Use(round(fmean(read.values())) if read else None, requested)
