"""The product's verbs on a synthetic cluster whose workloads have a learned history."""

import math
import time
from collections import defaultdict
from enum import StrEnum
from itertools import product
from typing import cast

from bench import synthetic
from bench.connection import offer_body
from extender.controllers.protection.rules.budgets import BudgetGuard
from extender.controllers.scheduling.binder import Binder
from extender.controllers.scheduling.metrics import VerbMetrics
from extender.controllers.scheduling.preempt import PreemptVerb
from extender.controllers.scheduling.verbs import Verbs
from extender.kube.client import KubeClient
from extender.kube.events import Events
from extender.placement.placer import Placer
from extender.placement.preemption import Preemptor
from extender.policy.load import load_policy
from extender.runtime import Clock, Metrics
from extender.state.cluster import Cluster
from extender.state.fields import Json
from extender.state.node_info import read_node
from extender.state.pod_info import read_pod
from extender.state.samples import CPU, MEMORY, NodeSample, PodSample
from extender.state.signals import Signals

_PENDING_PODS = 100
_RUNNING_PER_NODE = 4
_HISTORY_SECONDS = 26 * 3600
_POLL_SECONDS = 3600


class PodKind(StrEnum):
    PLAIN = "gets a shortlist"
    CHOOSY = "gets every node"


async def _at_once(*_: object) -> None:
    pass


def unbinding_verbs(placer: Placer) -> Verbs:
    metrics, clock, kube = Metrics(), Clock(), cast(KubeClient, None)  # filter and prioritize never call it
    events, counters = Events(kube, metrics, clock), VerbMetrics(metrics)
    binder = Binder(placer, kube, events, counters, clock, lambda: False, lambda *_: None)
    preempt = PreemptVerb(placer, Preemptor(placer, BudgetGuard(Signals())), events, metrics, clock, _at_once)
    return Verbs(placer, binder, preempt, events, counters, clock, _at_once, lambda: True)


def _pending_pod(nodes: int, index: int, kind: PodKind) -> Json:
    """One more replica of a running workload, a different one each time."""
    pod = synthetic.pod(index * 7 * synthetic.REPLICAS % (nodes * _RUNNING_PER_NODE))
    pod["metadata"] |= dict.fromkeys(("name", "uid"), f"{kind.name.lower()}-{index}")
    if kind is PodKind.CHOOSY:
        pod["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": "gpu"}]
    pod["metadata"]["annotations"]["slo-extender.io/max-pods-per-zone"] = "4"
    return pod


def offers(nodes: int, kind: PodKind) -> list[bytes]:
    names = [synthetic.node_name(number) for number in range(nodes)]
    return [offer_body(_pending_pod(nodes, index, kind), names) for index in range(_PENDING_PODS)]


def prepared_placer(nodes: int) -> Placer:
    now, running = time.time(), nodes * _RUNNING_PER_NODE
    cluster = Cluster(load_policy("utilization: {staleAfter: 1h}"), synthetic.SCHEDULER)
    for number in range(nodes):
        cluster.put_node(synthetic.node_name(number), read_node(synthetic.node(number)), time.time())
    for number in range(running):
        cluster.put_pod(read_pod(synthetic.pod(number, synthetic.node_name(number * 7919 % nodes))), now)
    for index, kind in product(range(_PENDING_PODS), PodKind):
        cluster.put_pod(read_pod(_pending_pod(nodes, index, kind)), now)
    for ago in range(_HISTORY_SECONDS, -1, -_POLL_SECONDS):
        _poll(cluster, nodes, running, now - ago)
    if not all(all(pod.forecasts) for pod in cluster.pods.values()):
        raise RuntimeError("some pods have no profile")
    return Placer(cluster)


def _poll(cluster: Cluster, nodes: int, running: int, now: float) -> None:
    by_namespace: dict[str, list[PodSample]] = defaultdict(list)
    for number in range(running):
        workload = number // synthetic.REPLICAS
        swell = 1 + math.sin(2 * math.pi * (now / 86400 + workload / 24))
        sample = PodSample(synthetic.pod_name(number), 200 + 700 * swell, 2**30 * (1 + swell), now)
        by_namespace[synthetic.namespace_of(workload)].append(sample)
    for number in range(nodes):
        name, load = synthetic.node_name(number), synthetic.node_load(number)
        cluster.nodes.record(NodeSample(name, CPU, load * synthetic.NODE_MILLICORES, now), now)
        cluster.nodes.record(NodeSample(name, MEMORY, 0.3 * synthetic.NODE_BYTES, now), now)
    for namespace, samples in by_namespace.items():
        cluster.record_pod_usage(namespace, samples, now)
    cluster.tidy(now)
