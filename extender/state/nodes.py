"""Keeps each node's row of the table true as pods and samples come and go."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from extender._native.wire import RowIndex
from extender.policy.document import Policy
from extender.policy.pools import NO_POOL, Pool, pool_of
from extender.state.fields import Amounts
from extender.state.in_flight import Flight, SampleTimes, flight_of
from extender.state.multisets import Multiset, add_count, changed, file_under
from extender.state.node_info import NodeInfo
from extender.state.pods import Expected, Pod
from extender.state.samples import CPU, MEMORY, RESOURCES, NodeSample, SignalSample
from extender.state.selectors import Expression
from extender.state.table import NO_ZONE, NodeTable
from extender.state.topology import Topology

IN_FLIGHT, ESTIMATED = 0, 1  # the parts of `table.unmeasured`
_DEPARTURES_KEPT = 110  # of a node that gets no new sample


@dataclass(slots=True, eq=False)
class Node:
    name: str
    row: int
    info: NodeInfo | None = None  # pods can name a node before it is seen, and after it is gone
    zone: int = NO_ZONE
    pool: Pool = NO_POOL
    pods: Multiset[Pod] = ()
    in_flight: tuple[dict[Pod, Flight], dict[Pod, Flight]] = field(default_factory=lambda: ({}, {}))
    pods_per_ceiling: dict[tuple[float, float], int] = field(default_factory=dict)
    source_time: list[float] = field(default_factory=lambda: [-math.inf, -math.inf])
    arrived_at: list[float] = field(default_factory=lambda: [-math.inf, -math.inf])  # by our clock
    booted_at: float = -math.inf
    tainted_at: float = -math.inf  # when it was first seen, or its taints last changed
    # For each resource: when each pod that the sample still holds went, and its part of that.
    departures: tuple[list[tuple[float, int]], ...] = field(default_factory=lambda: ([], []))
    signals: dict[str, SignalSample] = field(default_factory=dict)

    def signals_over(self, fresh_since: float) -> list[SignalSample]:
        return [each for each in self.signals.values() if each.is_over and each.taken_at >= fresh_since]


class Nodes:
    def __init__(self) -> None:
        self.table = NodeTable()
        self.topology = Topology()
        self.row_of: dict[str, int] = {}
        self.known_count = 0
        self.version = 0  # rises when a Node object changes
        self.samples_taken = 0
        self.pods_per_weight: dict[float, int] = {}  # of ours, by risk weight
        self.with_exclusive_cores: dict[int, Multiset[Pod]] = {}  # by row
        # By namespace, then by cell of `table.unmeasured`: the load that only its own pods count.
        self.load_in_namespace: dict[str, dict[tuple[int, int, int], int]] = {}
        self._by_row: dict[int, Node] = {}
        self._free_rows: list[int] = []
        self._row_index: RowIndex | None = None

    @property
    def row_index(self) -> RowIndex:
        if self._row_index is None:
            self._row_index = RowIndex(self.row_of)
        return self._row_index

    def get(self, name: str) -> Node | None:
        return self._by_row.get(self.row_of.get(name, -1))

    def at(self, row: int) -> Node:
        return self._by_row[row]

    def pods_at(self, row: int) -> Collection[Pod]:
        return self._by_row[row].pods if row in self._by_row else ()

    def known(self) -> list[NodeInfo]:
        return [node.info for node in self._by_row.values() if node.info]

    def opened_since(self, since: float) -> list[int]:
        """Returns the rows of the nodes that may have become open to more pods."""
        return [row for row, node in self._by_row.items() if node.tainted_at >= since]

    def has_other_weights(self, weight: float) -> bool:
        return len(self.pods_per_weight) > (weight in self.pods_per_weight)

    def find_node(self, name_or_address: str) -> str | None:
        node = self.get(name_or_address)
        return node.name if node and node.info else self.topology.name_at(name_or_address)

    def zones_with(self, label: Expression) -> set[int]:
        """Returns the zones that have a node with such a label."""
        return set(np.flatnonzero(np.bincount(self.table.zone[self.table.nodes.matching((label,))])).tolist())

    def capacity_of(self, node: str) -> Amounts:
        found = self.get(node)
        return found.info.capacity if found and found.info else (0, 0)

    def is_listed(self, resource: str) -> bool:
        """Whether any node has some of this resource, other than CPU and memory."""
        return resource in self.table.others and bool(self.table.others[resource][0].any())

    def largest_capacity(self) -> Amounts:
        cpu, memory = self.table.capacity.max(axis=1).tolist()
        return int(cpu), int(memory)

    def pods_in_flight(self) -> list[Pod]:
        return [pod for node in self._by_row.values() for flying in node.in_flight for pod in flying]

    def ensure(self, name: str) -> Node:
        node = self.get(name)
        if node is None:
            row = self._free_rows.pop() if self._free_rows else len(self._by_row)
            if row == len(self.table):
                self.table = self.table.copy(2)
            node = self._by_row[row] = Node(name, row)
            self.row_of[name] = row
            self._row_index = None
            self.table.zone[row] = NO_ZONE
        return node

    def describe(self, node: Node, info: NodeInfo | None, policy: Policy) -> None:
        """Record the Node object, or its deletion. A deleted node keeps its zone for the pods left on it."""
        if node.info:
            self.topology.remove(node.info, node.zone)
            self.known_count -= 1
            if info is None or info.uid != node.info.uid:
                self.table.forget_sample(node.row)
                self.set_signals(node, {})
                node.departures = [], []
                node.source_time, node.arrived_at = [-math.inf, -math.inf], [-math.inf, -math.inf]
        node.info = info
        self.version += 1
        self.table.describe(node.row, info)
        if info:
            node.zone = self.table.zone[node.row] = self.topology.number_zone(
                info.labels.get(policy.zone_label, "")
            )
            node.pool = pool_of(policy, info.labels)
            self.table.set_pool(node.row, node.pool)
            self.topology.add(info, node.zone)
            self.known_count += 1

    def drop_unused(self) -> None:
        for node in [node for node in self._by_row.values() if node.info is None and not node.pods]:
            del self._by_row[node.row], self.row_of[node.name]
            self._row_index = None
            self._free_rows.append(node.row)

    def add_pod(self, node: Node, pod: Pod) -> None:
        node.pods = changed(node.pods, pod, 1)
        self._count(node, pod, 1)
        self.update_in_flight(node, pod)
        self._count_exclusive(node, pod, 1)

    def remove_pod(self, node: Node, pod: Pod) -> None:
        node.pods = changed(node.pods, pod, -1)
        self._count(node, pod, -1)
        for resource, flying in enumerate(node.in_flight):
            if old := flying.pop(pod, None):
                self._count_flight(node, pod, resource, old, -1)
        self._count_exclusive(node, pod, -1)

    def _count_exclusive(self, node: Node, pod: Pod, sign: int) -> None:
        if pod.info.template.exclusive_millicores:
            file_under(self.with_exclusive_cores, node.row, pod, sign)
            self._update_exclusive(node)

    def _update_exclusive(self, node: Node) -> None:
        idle, unread = 0.0, 0
        for pod in self.with_exclusive_cores.get(node.row, ()):
            if pod in node.in_flight[CPU] or (pod.usage and pod.usage[CPU] is not None):
                idle += max(pod.info.template.exclusive_millicores - self.part_of_load(node, pod, CPU), 0)
            else:
                unread += pod.info.template.exclusive_millicores
        # Pods without a reading may be using all that the node does.
        self.table.exclusive[node.row] = idle + max(unread - self.table.measured.item(CPU, node.row), 0)

    def revise(self, node: Node, pod: Pod, expected: Expected) -> None:
        """Give a pod what is now expected of it, and move its node's totals to match."""
        self._count_expected(node, pod, -1)
        pod.expected = expected
        self._count_expected(node, pod, 1)
        self.revise_in_flight(node, pod)

    def revise_in_flight(self, node: Node, pod: Pod) -> None:
        if pod in node.in_flight[CPU] or pod in node.in_flight[MEMORY]:
            self.update_in_flight(node, pod)

    def update_in_flight(self, node: Node, pod: Pod) -> None:
        self._update_in_flight(node, pod, CPU)
        self._update_in_flight(node, pod, MEMORY)

    def part_of_sample(self, node: Node, pod: Pod, resource: int) -> float:
        """Returns how much of the node's sample is the pod's."""
        used, since = pod.usage[resource] if pod.usage else None, pod.info.running_since
        if pod not in node.in_flight[resource]:
            return pod.expected.unstated_estimate[resource] if used is None else used
        # A pod that is still warming up is credited only with what it was seen to use.
        is_sampled = since is not None and since < self.table.sampled_at[resource, node.row]
        return used if is_sampled and used is not None else 0.0

    def part_of_load(self, node: Node, pod: Pod, resource: int) -> float:
        """Returns how much of the node's sample and of its load in flight is the pod's."""
        return self.part_of_sample(node, pod, resource) + node.in_flight[resource].get(pod, Flight(0)).load

    def note_departure(self, node: Node, pod: Pod, now: float) -> None:
        """Call it for a pod that is gone, while it still counts on the node."""
        for resource in RESOURCES:
            if part := round(self.part_of_sample(node, pod, resource)):
                node.departures[resource].append((now, part))
                del node.departures[resource][:-_DEPARTURES_KEPT]
                self.table.departed[resource, node.row] = sum(part for _, part in node.departures[resource])

    def record(self, sample: NodeSample, now: float) -> None:
        node = self.get(sample.node)
        if node is None or node.info is None or not 0 <= sample.used < math.inf:
            return
        resource, cell = sample.resource, (sample.resource, node.row)
        self.table.measured[cell] = round(sample.used)
        if sample.taken_at == node.source_time[resource]:
            return
        node.source_time[resource], node.arrived_at[resource] = sample.taken_at, now
        self.samples_taken += 1
        # A source whose clock runs ahead must not keep its sample fresh, nor settle pods early.
        taken_at = min(sample.taken_at, now)
        went_back = taken_at < self.table.sampled_at[cell]
        self.table.sampled_at[cell] = taken_at
        if departures := node.departures[resource]:
            departures[:] = [each for each in departures if each[0] > taken_at]
            self.table.departed[cell] = sum(part for _, part in departures)
        for pod in list(node.pods if went_back else node.in_flight[resource]):
            self._update_in_flight(node, pod, resource)
        if resource == CPU and node.row in self.with_exclusive_cores:
            self._update_exclusive(node)

    def set_signals(self, node: Node, signals: dict[str, SignalSample]) -> None:
        node.signals, table = signals, self.table
        over = [each.taken_at for each in signals.values() if each.is_over]
        table.signal_over_at[node.row] = max(over, default=-math.inf)
        table.signals_at[node.row] = min((each.taken_at for each in signals.values()), default=math.inf)

    def _update_in_flight(self, node: Node, pod: Pod, resource: int) -> None:
        flying = node.in_flight[resource]
        if old := flying.pop(pod, None):
            self._count_flight(node, pod, resource, old, -1)
        sampled_at = self.table.sampled_at.item(resource, node.row)
        times = SampleTimes(sampled_at, node.source_time[resource], node.arrived_at[resource])
        size = node.info.allocatable[resource] if node.info else 0
        if flight := flight_of(pod, resource, times, node.pool, size):
            flying[pod] = flight
            self._count_flight(node, pod, resource, flight, 1)
        elif old and not flying:
            flying.clear()  # an emptied dict would keep its size

    def _count_flight(self, node: Node, pod: Pod, resource: int, flight: Flight, sign: int) -> None:
        self.table.totals.count_in_flight(resource, node.row, flight[:3], sign)
        if flight.in_namespace:
            self._count_in_namespace(pod, (IN_FLIGHT, resource, node.row), sign * flight.in_namespace)

    def _count_in_namespace(self, pod: Pod, cell: tuple[int, int, int], change: int) -> None:
        cells = self.load_in_namespace.setdefault(pod.info.namespace, {})
        add_count(cells, cell, change)
        if not cells:
            del self.load_in_namespace[pod.info.namespace]

    @contextmanager
    def seen_from(self, namespace: str) -> Iterator[None]:
        """Counts what the namespace's own pods have stated of themselves."""
        cells = self.load_in_namespace.get(namespace, {})
        where = tuple(np.fromiter(chain.from_iterable(cells), np.intp).reshape(-1, 3).T)
        amounts = np.fromiter(cells.values(), float)
        self.table.unmeasured[where] += amounts
        try:
            yield
        finally:
            self.table.unmeasured[where] -= amounts

    def _count_expected(self, node: Node, pod: Pod, sign: int) -> None:
        estimate, unstated, _, _, _ = pod.expected
        self.table.count_expected(node.row, pod, pod.expected, sign)
        for resource in RESOURCES if estimate != unstated else ():
            above = estimate[resource] - unstated[resource]
            self._count_in_namespace(pod, (ESTIMATED, resource, node.row), sign * above)

    def _count(self, node: Node, pod: Pod, sign: int) -> None:
        table, row = self.table, node.row
        self._count_expected(node, pod, sign)
        table.count_other_requests(row, pod, sign)
        if not pod.guards_its_node:
            return
        add_count(self.pods_per_weight, pod.settings.risk_weight, sign)
        settings = pod.settings.on(node.pool)
        if settings.relax_after == math.inf:
            table.strict_pods[row] += sign
        ceilings, ceiling = node.pods_per_ceiling, settings.ceiling
        before = ceilings.pop(ceiling, 0)
        if before + sign:
            ceilings[ceiling] = before + sign
        if not before or not before + sign:
            for resource in RESOURCES:
                table.ceiling[resource, row] = min((each[resource] for each in ceilings), default=math.inf)
