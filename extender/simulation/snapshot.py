"""The cluster with changes that have not happened. It never writes to the live cache.

A snapshot reads the live node table until its first change, and then takes a copy. It always reads the live
pod index, and keeps only its differences from that. So the answers of a snapshot that is kept while the
cluster changes are near, not exact: check them on a new one before acting.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import copy, deepcopy
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from extender.policy.pools import pool_of
from extender.state.cluster import Cluster
from extender.state.groups import Group, counts_in_group, tally
from extender.state.in_flight import Flight
from extender.state.multisets import add_count
from extender.state.node_columns import Domains, Mask
from extender.state.node_info import NodeInfo
from extender.state.nodes import ESTIMATED, IN_FLIGHT
from extender.state.pod_index import NO_ROW, PodIndex, PodSet
from extender.state.pods import Expected, GroupKey, Pod, replacement_estimate
from extender.state.samples import RESOURCES
from extender.state.table import NO_ZONE, NodeTable
from extender.state.volumes import ClaimKey

Counts = NDArray[np.float64]


class _Contribution(NamedTuple):
    """What one pod adds to the snapshot."""

    pod: Pod  # a copy, since the live one may change before it is taken off again
    row: int | None
    zone: int | None
    sampled: tuple[float, ...] = (0, 0)
    flights: tuple[Flight, ...] = ()
    is_indexed: bool = True


class Snapshot:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.table = cluster, cluster.nodes.table
        self.zone_names = cluster.nodes.topology.zone_names
        self.outages = cluster.outages
        self._owns_table = False
        self._entries: dict[str, _Contribution | None] = {}  # by UID, where they differ from the live ones
        self._added: dict[int, dict[str, Pod]] = {}  # by row
        self._index = PodIndex()
        self._groups: dict[GroupKey, Group] = {}
        self._load_in_namespace: dict[str, dict[tuple[int, int, int], int]] = {}
        # Each is handed the snapshot. A closure over it would keep its table until a full garbage collection.
        self._undo: list[Callable[[Snapshot], None]] = []

    @property
    def indexes(self) -> tuple[PodIndex, PodIndex]:
        """Their counts add up to the snapshot's."""
        return self.cluster.index, self._index

    def fork(self) -> Self:
        """Returns a snapshot with the same changes, whose table stays as it is now."""
        new = copy(self)
        new._owns_table, new._undo, new._index = False, [], self._index.copy()
        new._entries, new._added = dict(self._entries), {row: dict(each) for row, each in self._added.items()}
        new._groups, new._load_in_namespace = deepcopy((self._groups, self._load_in_namespace))
        new._own_table()
        return new

    def mark(self) -> int:
        return len(self._undo)

    def roll_back(self, mark: int) -> None:
        while len(self._undo) > mark:
            self._undo.pop()(self)

    def commit(self) -> None:
        """Frees what a rollback would need. No earlier mark may be used afterwards."""
        self._undo.clear()

    @contextmanager
    def trial(self) -> Iterator[None]:
        mark = self.mark()
        try:
            yield
        finally:
            self.roll_back(mark)

    def remove_pod(self, pod: Pod) -> None:
        """Takes the pod and its load out. Does nothing if it is not there."""
        uid = pod.info.uid
        if entry := self._entries[uid] if uid in self._entries else self._live_entry(uid):
            self._apply(entry, -1)

    def add_pod(self, pod: Pod, row: int) -> None:
        """Puts the pod on a node, as one that is yet to be measured there. It leaves any other."""
        self.remove_pod(pod)
        flights = tuple(
            Flight(load, 0, round(load - forecast.present) if forecast else 0)
            for load, forecast in zip(replacement_estimate(pod), pod.forecasts, strict=True)
        )
        self._apply(_Contribution(_copy_of(pod), row, self.table.zone.item(row), flights=flights), 1)

    def add_node(self, node: NodeInfo, now: float) -> int:
        """Returns the row of a new node, which is empty and idle."""
        table, policy, live = self._own_table(), self.cluster.policy, self.cluster.nodes
        is_free = ~table.nodes.exists & (table.pods == 0) & (table.allocatable[0] == 0)
        is_free[[row for row in live.row_of.values() if row < len(table)]] = False
        row = int(is_free.argmax()) if is_free.any() else len(table)
        if row == len(table):
            table = self.table = table.copy(2)
        zone = node.labels.get(policy.zone_label, "")
        if zone and zone not in self.zone_names:
            self.zone_names.append(zone)
        table.describe(row, node)
        table.zone[row] = self.zone_names.index(zone) if zone else NO_ZONE
        table.set_pool(row, pool_of(policy, node.labels))
        table.forget_sample(row)
        table.sampled_at[:, row] = now
        self._undo.append(lambda snapshot: snapshot.table.describe(row, None))
        return row

    def change_node(self, row: int, node: NodeInfo | None) -> None:
        """Changes a node's taints, or with None removes it. Its pods and its numbers stay."""
        table = self._own_table()
        old = table.nodes.infos[row]
        table.nodes.put(row, node)
        self._undo.append(lambda snapshot: snapshot.table.nodes.put(row, old))

    def set_measured(self, row: int, amounts: Iterable[float]) -> None:
        self._set("measured", (slice(None), row), list(amounts))

    def count_stated_load(self, namespace: str) -> None:
        """Adds what the namespace's pods have stated of themselves, which counts for their own team alone."""
        cells = Counter(self.cluster.nodes.load_in_namespace.get(namespace, {}))
        cells.update(self._load_in_namespace.get(namespace, {}))
        if known := {
            cell: amount for cell, amount in cells.items() if amount > 0 and cell[2] < len(self.table)
        }:
            where = tuple(np.array(list(known)).T)
            self._set("unmeasured", where, self.table.unmeasured[where] + list(known.values()))

    def is_fresh(self, now: float) -> Mask:
        """Returns the nodes whose size and load are known."""
        return self.cluster.node_load.is_fresh(now, self.table) & self.table.allocatable.all(axis=0)

    def pods_on(self, row: int) -> list[Pod]:
        live = (pod for pod in self.cluster.nodes.pods_at(row) if pod.info.uid not in self._entries)
        return [*live, *self._added.get(row, {}).values()]

    def group(self, key: GroupKey | None) -> Group:
        group = self.cluster.groups.get(key)
        return group.plus(self._groups[key]) if key in self._groups else group

    def count(self, pod_sets: Iterable[PodSet]) -> Counts:
        """Returns how many of these pods each row has."""
        size, rows, counts = len(self.table), list[int](), list[int]()
        for each in pod_sets:
            rows += each.rows
            counts += each.rows.values() if isinstance(each.rows, dict) else [1] * len(each.rows)
        by_row = np.bincount(np.array(rows, np.intp) - NO_ROW, counts, size - NO_ROW)[-NO_ROW : size - NO_ROW]
        return np.maximum(by_row, 0.0)

    def claims_on(self, row: int) -> list[ClaimKey]:
        live, changes = (index.claims_on.get(row, {}) for index in self.indexes)
        return [key for key in live | changes if live.get(key, 0) + changes.get(key, 0) > 0]

    def _own_table(self) -> NodeTable:
        if not self._owns_table:
            self.table, self.zone_names, self._owns_table = self.table.copy(), list(self.zone_names), True
        return self.table

    def _set(self, column: str, where: object, values: object) -> None:
        cells = getattr(self._own_table(), column)
        old, cells[where] = cells[where].copy(), values
        self._undo.append(lambda snapshot: getattr(snapshot.table, column).__setitem__(where, old))

    def _live_entry(self, uid: str) -> _Contribution | None:
        pod, nodes = self.cluster.pods.get(uid), self.cluster.nodes
        if pod is None or not pod.is_counted or (pod.counted_row or 0) >= len(self.table):
            return None
        if (row := pod.counted_row) is None:
            return _Contribution(_copy_of(pod), None, pod.counted_zone)
        node, measured = nodes.at(row), self.table.measured[:, row].tolist()
        sampled = tuple(
            min(round(nodes.part_of_sample(node, pod, each)), measured[each]) for each in RESOURCES
        )
        flights = tuple(flying.get(pod, Flight(0)) for flying in node.in_flight)
        return _Contribution(_copy_of(pod), row, pod.counted_zone, sampled, flights, pod.is_assumed)

    def _apply(self, entry: _Contribution, sign: int) -> None:
        uid = entry.pod.info.uid
        was_changed, before = uid in self._entries, self._entries.get(uid)

        def undo(snapshot: Snapshot) -> None:
            snapshot._count(entry, -sign, before)
            if not was_changed:
                del snapshot._entries[uid]

        self._count(entry, sign, entry if sign > 0 else None)
        self._undo.append(undo)
        if entry.row is not None and entry.pod.guards_its_node:
            self._revise_ceiling(entry.row, entry.pod, sign)

    def _count(self, entry: _Contribution, sign: int, then: _Contribution | None) -> None:
        pod, row, zone, sampled, flights, is_indexed = entry
        self._entries[pod.info.uid] = then
        if counts_in_group(pod):
            tally(self._groups, pod.group, zone, row, sign)
        if row is None:
            return
        table, added = self._own_table(), self._added.setdefault(row, {})
        added.pop(pod.info.uid, None)
        if then:
            added[pod.info.uid] = self.cluster.pods.get(pod.info.uid, pod)
        if is_indexed:
            self._index.count(pod.info, row, sign)
        table.count_expected(row, pod, pod.expected, sign)
        table.count_other_requests(row, pod, sign)
        for resource, flight in enumerate(flights):
            table.measured[resource, row] += sign * sampled[resource]
            table.totals.count_in_flight(resource, row, flight[:3], sign)
        self._count_stated(pod.info.namespace, pod.expected, row, flights, sign)

    def _count_stated(
        self, namespace: str, expected: Expected, row: int, flights: tuple[Flight, ...], sign: int
    ) -> None:
        for resource, flight in enumerate(flights):
            above = expected.estimate[resource] - expected.unstated_estimate[resource]
            for part, amount in ((IN_FLIGHT, flight.in_namespace), (ESTIMATED, above)):
                if amount:
                    cells = self._load_in_namespace.setdefault(namespace, {})
                    add_count(cells, (part, resource, row), sign * amount)

    def _revise_ceiling(self, row: int, pod: Pod, sign: int) -> None:
        table, pool = self.table, self.table.pool_at(row)
        settings = pod.settings.on(pool)
        if settings.relax_after == math.inf:
            self._set("strict_pods", slice(row, row + 1), table.strict_pods[row] + sign)
        if sign > 0:
            ceilings = {settings.ceiling, tuple(table.ceiling[:, row].tolist())}
        else:
            ceilings = {each.settings.on(pool).ceiling for each in self.pods_on(row) if each.guards_its_node}
        self._set(
            "ceiling",
            (slice(None), row),
            [min(each) for each in zip((math.inf,) * 2, *ceilings, strict=True)],
        )


def _copy_of(pod: Pod) -> Pod:
    new = replace(pod)
    new.ours, new.observed, new.usage = pod.ours, pod.observed, pod.usage
    return new


def by_domain(column: Domains, by_row: Counts) -> Counts:
    """Sums the rows of each domain. Those of no domain count nothing."""
    totals = np.bincount(column.of_row, by_row, len(column.numbers)).astype(np.float64, copy=False)
    totals[0] = 0
    return totals
