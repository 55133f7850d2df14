"""Evaluates a pod on the live node table, for the verbs. Everything else asks the simulator."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import repeat

import numpy as np

from extender._native.wire import Names
from extender.evaluation.demand import Demand, demand_of
from extender.evaluation.evaluator import Evaluator
from extender.evaluation.evidence import Evidence
from extender.evaluation.pool import PoolEvaluator
from extender.policy.resolve import PodPolicy, stable_draw
from extender.state.cluster import Cluster
from extender.state.pods import Pod
from extender.state.table import NodeTable, Rows

NodeNames = Names | list[str]


def rows_of(cluster: Cluster, names: NodeNames) -> Rows:
    """Each name's row, or -1."""
    if isinstance(names, list):
        return np.fromiter(map(cluster.nodes.row_of.get, names, repeat(-1)), np.int32, len(names))
    rows = np.empty(len(names), np.int32)
    cluster.nodes.row_index.find(names, rows)
    return rows


def evaluating(
    cluster: Cluster, pod: Pod, now: float, waited: float | None = None, may_waive: bool = True
) -> AbstractContextManager[Evaluator]:
    """An evaluator for the pod, with the pod's own reservation set aside so that it does not count twice.

    `waited` is the time since the pod's first refusal.
    """
    cluster.reclassification.refresh(pod)
    tracked, cap = cluster.pods.get(pod.info.uid), pod.settings.zone_cap
    # A pod with no place counts only in its group's size, which only a cap in percent reads.
    counted = [tracked] if tracked and (tracked.counted_zone is not None or (cap and cap.share)) else []
    if not counted and pod.info.namespace not in cluster.nodes.load_in_namespace:
        return nullcontext(_evaluator(cluster, pod, now, waited, may_waive))
    return _evaluating_without(counted, cluster, pod, now, waited, may_waive)


@contextmanager
def _evaluating_without(
    counted: list[Pod], cluster: Cluster, pod: Pod, now: float, waited: float | None, may_waive: bool
) -> Iterator[Evaluator]:
    nodes, namespace = cluster.nodes, pod.info.namespace
    with (
        cluster.without(*counted),
        nodes.seen_from(namespace) if namespace in nodes.load_in_namespace else nullcontext(),
    ):
        yield _evaluator(cluster, pod, now, waited, may_waive)


def _evaluator(cluster: Cluster, pod: Pod, now: float, waited: float | None, may_waive: bool) -> Evaluator:
    evidence = Evidence(cluster, pod, now, waited)

    def demand_under(settings: PodPolicy) -> Demand:
        group = cluster.groups.get(pod.group)
        return evidence.applied_to(demand_of(cluster, pod, settings, now, waited, may_waive, group))

    return evaluator_of(cluster.nodes.table, pod, demand_under, evidence)


def evaluator_of(
    table: NodeTable, pod: Pod, demand_under: Callable[[PodPolicy], Demand], evidence: Evidence | None = None
) -> Evaluator:
    demand, by_pool = demand_under(pod.settings), pod.settings.on_pools
    if not by_pool:
        return Evaluator(table, demand, evidence=evidence)
    on_pools = {at: demand_under(by_pool[pool]) for at, pool in enumerate(table.pools) if pool in by_pool}
    return PoolEvaluator(table, demand, on_pools, stable_draw(pod.info.uid), evidence=evidence)
