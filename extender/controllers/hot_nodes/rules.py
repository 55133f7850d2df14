"""Which nodes have been hot for long enough to be tainted, and cool for long enough to be freed."""

import math
from typing import NamedTuple

import numpy as np

from extender.state.breaches import Breaches
from extender.state.cluster import Cluster
from extender.state.node_info import HOT_TAINT_KEY, Taint

TAINT_KEY = HOT_TAINT_KEY
# A taint that was asked for counts against the cap until the watch shows it, or for this long.
_LANDING_SECONDS = 30.0


def taint_of(scheduler_name: str) -> Taint:
    """The value tells one install's taints from another's."""
    return Taint(TAINT_KEY, scheduler_name[:63].rstrip("-."), "NoSchedule")


class TaintChange(NamedTuple):
    node: str
    tainted: bool
    why: str


class _Load(NamedTuple):
    share: float  # of the busier resource
    is_due: bool  # its breach has lasted long enough


class HotNodes:
    def __init__(self, cluster: Cluster) -> None:
        self.taint = taint_of(cluster.scheduler_name)
        self.tainted: set[str] = set()  # as the watch showed it at the last `changes`
        self.passed_over = 0  # nodes that were then due a taint, had maxShare left room
        self._cluster = cluster
        self._breaches = Breaches.none()  # over `above` without the taint, then under `below` with it
        self._landing: dict[str, float] = {}

    def changes(self, now: float) -> list[TaintChange]:
        """Removals first. Call it at least once for each sample."""
        nodes, policy = self._cluster.nodes, self._cluster.policy
        rule = policy.hot_node_taint
        self.tainted = {info.name for info in nodes.known() if self.taint in info.taints}
        self._landing = {
            name: until for name, until in self._landing.items() if now < until and name not in self.tainted
        }
        if not rule.enabled or not policy.enforces:
            self._breaches, self.passed_over = Breaches.none(), 0
            why = f"the policy is in {policy.mode} mode" if rule.enabled else "hotNodeTaint is off"
            return [TaintChange(name, False, why) for name in sorted(self.tainted)]

        loads = self._loads(now)
        coolest_first = sorted(loads, key=lambda name: (loads[name].share, name))
        due = [name for name in coolest_first if loads[name].is_due]
        changes = [
            TaintChange(name, False, f"its load has stayed under {rule.below:.0%}")
            for name in due
            if name in self.tainted
        ]
        limit = math.floor(rule.max_share * nodes.known_count + 1e-9)
        kept = [name for name in coolest_first if name in self.tainted and not loads[name].is_due]
        changes += [
            TaintChange(name, False, "more nodes are tainted than hotNodeTaint.maxShare allows")
            for name in kept[: max(len(kept) - limit, 0)]
        ]
        # A place is free only once the watch shows its taint gone.
        room = max(limit - len(self.tainted) - len(self._landing), 0)
        hot = [name for name in reversed(due) if name not in self.tainted and self._may_taint(name)]
        self.passed_over = len(hot[room:])
        return changes + [
            TaintChange(
                name, True, f"its load has stayed over {rule.above:.0%}, and is {loads[name].share:.0%}"
            )
            for name in hot[:room]
        ]

    def tainting(self, node: str, now: float) -> None:
        """Call this before the write, which may land even if it seems to fail."""
        self._landing[node] = now + _LANDING_SECONDS

    def _may_taint(self, name: str) -> bool:
        node = self._cluster.nodes.get(name)
        info = node.info if node else None
        if info is None or name in self._landing or info.cordoned or not info.ready:
            return False
        return all(taint.key != TAINT_KEY for taint in info.taints)

    def _loads(self, now: float) -> dict[str, _Load]:
        """Of the nodes that are hot or tainted. A breach runs on the samples' time, and a gap ends it."""
        nodes, policy = self._cluster.nodes, self._cluster.policy
        rule, table = policy.hot_node_taint, nodes.table
        shares = self._cluster.node_load.shares(now)
        is_tainted = np.isin(np.arange(len(table)), [nodes.row_of[name] for name in self.tainted])
        hot_at = np.where(~is_tainted & (shares > rule.above), table.sampled_at, -math.inf).max(axis=0)
        cool_at = np.where(is_tainted & (shares < rule.below), table.sampled_at, -math.inf).min(axis=0)
        sampled_at, peaks = np.stack([hot_at, cool_at]), np.nan_to_num(shares).max(axis=0)
        self._breaches = self._breaches.after(sampled_at, np.stack([peaks, peaks]), sampled_at > -math.inf)
        seconds = self._breaches.seconds.max(axis=0)
        return {
            nodes.at(row).name: _Load(peaks.item(row), seconds.item(row) >= rule.after)
            for row in np.flatnonzero(is_tainted | (seconds >= 0)).tolist()
        }
