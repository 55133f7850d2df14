"""Applies kube-scheduler's filters and then ours to a snapshot."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from heapq import heappop, heappush
from typing import NamedTuple, Self

from extender.evaluation.demand import Demand, demand_of
from extender.evaluation.evaluator import Evaluator
from extender.evaluation.evidence import Evidence
from extender.evaluation.live import evaluator_of
from extender.policy.resolve import PodPolicy
from extender.simulation.diagnosis import Diagnosis, Feasibility, Refusal, Unknown, rows_in
from extender.simulation.filters import (
    node_affinity,
    node_name,
    node_ports,
    node_resources,
    node_unschedulable,
    pod_affinity,
    taint_toleration,
    topology_spread,
    volume_binding,
    volume_limits,
    volume_restrictions,
    volume_zone,
)
from extender.simulation.snapshot import Snapshot
from extender.state.cluster import Cluster
from extender.state.node_columns import Mask
from extender.state.node_info import CORDON
from extender.state.pod_info import PodInfo
from extender.state.pods import Pod, replacement_estimate
from extender.state.scheduling_rules import SchedulingRules
from extender.state.table import NodeTable

_NODE_FILTERS = (node_unschedulable, taint_toleration, node_affinity)
_VOLUME_FILTERS = (volume_restrictions, volume_limits, volume_binding, volume_zone)
_POD_FILTERS = (node_ports, node_resources, *_VOLUME_FILTERS, topology_spread, pod_affinity)


class Placement(NamedTuple):
    pod: Pod
    row: int | None  # None if it is left without a node
    diagnosis: Diagnosis


class Simulator:
    """Cheap to make. For a pod that has a node, each answer is about its replacement."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.snapshot = cluster, Snapshot(cluster)

    def fork(self) -> Self:
        """Use a fork for work that lets the cluster change meanwhile."""
        new = type(self)(self.cluster)
        new.snapshot = self.snapshot.fork()
        return new

    def admits(self, rules: SchedulingRules) -> Mask:
        """Returns the nodes whose labels and taints let in a pod with these rules, however full they are."""
        nodes = self.snapshot.table.nodes
        return self._combine(found for each in _NODE_FILTERS for found in each.check(rules, nodes)).feasible

    def filter(self, pod: Pod) -> Feasibility:
        """Applies kube-scheduler's filters alone."""
        with self.snapshot.trial():
            self._set_aside(pod)
            return self._combine(self._check(pod.info))

    def fit(
        self,
        pod: Pod,
        now: float,
        *,
        among: Mask | None = None,
        waited: float | None = None,
        last_resorts: bool = True,
    ) -> Diagnosis:
        """`waited` is the time since the pod's first refusal. The snapshot is left as it was."""
        with self.diagnosing(pod, now, among=among, waited=waited, last_resorts=last_resorts) as diagnosis:
            return diagnosis

    @contextmanager
    def diagnosing(
        self,
        pod: Pod,
        now: float,
        *,
        among: Mask | None = None,
        waited: float | None = None,
        last_resorts: bool = True,
    ) -> Iterator[Diagnosis]:
        """As `fit`, with the pod kept out of the snapshot while the evaluator's numbers are read."""
        with self.evaluating(pod, now, waited=waited, last_resorts=last_resorts) as evaluator:
            stock = self._combine(self._check(pod.info))
            rows = rows_in(stock.feasible if among is None else stock.feasible & among)
            verdicts, resort = evaluator.decide(rows) if last_resorts else (evaluator.each_alone(rows), None)
            yield Diagnosis(stock, rows, verdicts, resort, evaluator)

    @contextmanager
    def evaluating(
        self, pod: Pod, now: float, *, waited: float | None = None, last_resorts: bool = True
    ) -> Iterator[Evaluator]:
        """Gives our rules alone, for nodes that the scheduler has already chosen."""
        snapshot, cluster = self.snapshot, self.cluster
        cluster.reclassification.refresh(pod)
        evidence = Evidence(cluster, pod, now, waited) if last_resorts else None

        def demand_under(settings: PodPolicy) -> Demand:
            siblings, zones = snapshot.group(pod.group), len(snapshot.zone_names)
            demand = demand_of(
                cluster, pod, settings, now, waited, last_resorts, siblings, zones, snapshot.outages
            )
            if pod.info.node:
                return demand._replace(estimate=replacement_estimate(pod))
            return evidence.applied_to(demand) if evidence else demand

        with snapshot.trial():
            self._set_aside(pod)
            snapshot.count_stated_load(pod.info.namespace)
            yield evaluator_of(snapshot.table, pod, demand_under, evidence)

    def drain(
        self,
        rows: Collection[int],
        now: float,
        *,
        among: Mask,
        choose: Callable[[Pod, Diagnosis], int | None],
        remove: bool = True,
        waited: float | None = None,
    ) -> Iterator[Placement | None]:
        """Empties the nodes, and gives where each pod goes. The changes stay in the snapshot.

        The nodes are removed, or else cordoned. With `waited`, pods may relax and take the last resorts.
        It yields None between steps, so that its caller can pause.
        """
        snapshot, among = self.snapshot, among.copy()
        # A heap, since one sort of a zone's pods would hold the loop.
        heap: list[tuple[bool, int, int, str, str, Pod]] = []
        for row in rows:
            among[row], node = False, snapshot.table.nodes.infos[row]
            cordoned = node and node._replace(cordoned=True, taints=(*node.taints, CORDON))
            snapshot.change_node(row, None if remove else cordoned)
            for pod in snapshot.pods_on(row):
                if pod.info.node and not pod.stays_on_its_node:
                    snapshot.remove_pod(pod)
                    if not pod.info.terminating:
                        heappush(heap, (*_hardest_first(pod), pod))
            yield None
        pods = []
        while heap:
            pods.append(heappop(heap)[-1])
            yield None
        last: dict[Hashable, Diagnosis] = {}  # replicas come in a row, and fare alike until one is placed

        def fit(pod: Pod) -> Diagnosis:
            if (key := _equivalence_class(pod)) not in last:
                last.clear()
                last[key] = self.fit(pod, now, among=among, waited=waited, last_resorts=waited is not None)
            return last[key]

        while pods:
            left = []  # without their diagnoses, each of which has masks of every node
            for pod in pods:
                if self.cluster.pods.get(pod.info.uid) is not pod:
                    continue  # it was deleted meanwhile
                diagnosis = fit(pod)
                if (destination := choose(pod, diagnosis)) is not None:
                    snapshot.add_pod(pod, destination)
                    last.clear()
                    yield Placement(pod, destination, diagnosis)
                elif pod.info.template.rules.depends_on_pods:  # a later pod may be the one that it needs
                    left.append(pod)
                    yield None
                else:
                    yield Placement(pod, None, diagnosis)
            if len(left) == len(pods):
                yield from (Placement(pod, None, fit(pod)) for pod in left)
                return
            pods = left

    def _set_aside(self, pod: Pod) -> None:
        self.snapshot.remove_pod(pod)
        # The scheduler keeps a nominated pod's place only from pods of no higher priority.
        for other in self.cluster.nominated:
            if other.info.priority < pod.info.priority and not other.reservation:
                self.snapshot.remove_pod(other)

    def _check(self, pod: PodInfo) -> Iterator[Refusal | Unknown]:
        if pod.over_limit:
            yield Unknown.RULES
        yield from node_name.check(pod, self.snapshot)
        for each in _NODE_FILTERS:
            yield from each.check(pod.template.rules, self.snapshot.table.nodes)
        for each in _POD_FILTERS:
            yield from each.check(pod, self.snapshot)

    def _combine(self, findings: Iterable[Refusal | Unknown]) -> Feasibility:
        result = Feasibility(self.snapshot.table.nodes.exists.copy())
        for each in findings:
            if isinstance(each, Refusal):
                result.refusals.append(each)
                result.feasible &= ~each.nodes
            elif each not in result.unknown:
                result.unknown.append(each)
        return result


def lacks_room(pod: PodInfo, table: NodeTable) -> Mask:
    """Applies only the filter on requests, for the verbs. The table must not count the pod."""
    return node_resources.refuse_full(pod, table).nodes


def _equivalence_class(pod: Pod) -> Hashable:
    info = pod.info
    if info.claims or not info.is_controlled_by("ReplicaSet"):
        return info.uid
    needs = info.template, info.request, info.priority, replacement_estimate(pod)
    return info.controller, id(info.labels), id(pod.settings), pod.ours, *needs


def _hardest_first(pod: Pod) -> tuple[bool, int, int, str, str]:
    """Other schedulers' pods come first: no ceiling stops them from taking the room."""
    return pod.is_evaluated, -pod.info.priority, -pod.estimate[0], pod.info.name, pod.info.uid
