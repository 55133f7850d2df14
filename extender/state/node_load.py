"""Whether each node's sample is fresh, whether the node is over its ceiling, and since when."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from extender.policy.document import Policy
from extender.state.breaches import Breaches, Column
from extender.state.node_columns import Mask
from extender.state.nodes import Nodes
from extender.state.pods import WorkloadKey
from extender.state.samples import RESOURCE_NAMES, SignalSample
from extender.state.table import NodeTable
from extender.wording import percent

TOLERANCE = 1e-9  # the kernels have the same


class Overload(NamedTuple):
    node: str
    resource: int  # the one that is furthest over
    share: float
    ceiling: float
    since: float
    is_sustained: bool  # for `rebalance.after`
    signal: SignalSample | None = None  # if that makes the node hot, and not its load

    def in_words(self) -> str:
        if self.signal:
            return self.signal.in_words()
        load = f"{RESOURCE_NAMES[self.resource]} at {percent(self.share)}"
        return f"{load}, over its ceiling of {percent(self.ceiling)}"


class Blame(NamedTuple):
    """An SLO is being missed on a node."""

    slo: str
    suspects: tuple[WorkloadKey, ...]  # the likeliest first


class NodeLoad:
    """A node's ceiling is the lowest among our pods there. Arrays are by row, or by resource and row."""

    def __init__(self, nodes: Nodes, policy: Callable[[], Policy]) -> None:
        self.overloads: dict[str, Overload] = {}  # by node, as of the last `update`
        self.blames: dict[str, Blame] = {}  # by node
        self._nodes, self._policy = nodes, policy
        self._breaches = self._signal_breaches = Breaches.none()

    def fresh_since(self, now: float) -> float:
        return now - self._policy().utilization.stale_after

    def is_fresh(self, now: float, table: NodeTable | None = None) -> Mask:
        """Of the live table, or a snapshot's."""
        return np.asarray(((table or self._nodes.table).sampled_at >= self.fresh_since(now)).all(axis=0))

    def is_measured(self, name: str, now: float) -> bool:
        row, sampled_at = self._nodes.row_of.get(name), self._nodes.table.sampled_at
        return row is not None and bool(min(sampled_at[:, row].tolist()) >= self.fresh_since(now))

    def has_source(self, now: float) -> bool:
        """False when the source of usage has failed, and not just some nodes."""
        return 2 * int(self.is_fresh(now).sum()) >= max(self._nodes.known_count, 1)

    def shares(self, now: float) -> Column:
        """Measured load as a share of allocatable. NaN without a fresh sample, which no comparison meets."""
        table = self._nodes.table
        is_known = (table.sampled_at >= self.fresh_since(now)) & (table.allocatable > 0)
        unknown = np.full_like(table.measured, math.nan)
        return np.divide(table.measured, table.allocatable, unknown, where=is_known)

    def is_over(self, now: float) -> Mask:
        return np.asarray(self.shares(now) > self._nodes.table.ceiling + TOLERANCE)

    def is_due(self, node: str) -> bool:
        """Whether the rebalancer may act on it. An incident does not wait."""
        return self.is_sustained(node) or (node in self.overloads and node in self.blames)

    def is_sustained(self, node: str) -> bool:
        return node in self.overloads and self.overloads[node].is_sustained

    def update(self, now: float, window: float = 0.0) -> None:
        """Call it at least once for each sample. A sample's load is known to have held for `window`."""
        nodes, table, policy = self._nodes, self._nodes.table, self._policy()
        shares, is_over = self.shares(now), self.is_over(now)
        excess = np.nan_to_num(shares - table.ceiling, nan=-1.0)
        self._breaches = self._breaches.after(table.sampled_at, shares, is_over)
        is_due, self.overloads = self._breaches.seconds + window >= policy.rebalance.after, {}
        rows = np.flatnonzero(is_over.any(axis=0))
        cells = (excess + is_due)[:, rows].argmax(axis=0), rows
        columns = (cells[0], shares[cells], table.ceiling[cells], self._breaches.since[cells], is_due[cells])
        for row, *fields in zip(rows.tolist(), *(each.tolist() for each in columns), strict=True):
            name = nodes.at(row).name
            self.overloads[name] = Overload(name, *fields)
        self._add_signals(self.fresh_since(now), shares)

    def _add_signals(self, fresh_since: float, shares: Column) -> None:
        nodes, table = self._nodes, self._nodes.table
        over_at = table.signal_over_at
        is_over = (over_at >= fresh_since) & np.isfinite(shares + table.ceiling).all(axis=0)
        breaches = self._signal_breaches = self._signal_breaches.after(over_at, over_at, is_over)
        for row in np.flatnonzero(is_over).tolist():
            node, since = nodes.at(row), breaches.since.item(row)
            if not self.is_sustained(node.name):
                signal = node.signals_over(fresh_since)[0]
                share, ceiling = shares.item(signal.resource, row), table.ceiling.item(signal.resource, row)
                is_due = over_at.item(row) - since >= self._policy().rebalance.after
                self.overloads[node.name] = Overload(
                    node.name, signal.resource, share, ceiling, since, is_due, signal
                )
