"""The extender's own state, learning and kernels as a scheduler for the replay. Only the clock is false."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from extender.controllers.rebalancing.rules.eligibility import evicts
from extender.evaluation.evaluator import passing
from extender.placement.placer import Placer
from extender.policy.document import Policy
from extender.policy.pod_keys import CLASS_KEY, MOVABLE_KEY
from extender.replay.engine import Indices, ReplayStage
from extender.replay.rebalancing import ReplayedRebalancer
from extender.replay.scenario import FIRST_STEP
from extender.replay.trace import STEP_SECONDS, Floats, WorkloadKind
from extender.state.cluster import Cluster
from extender.state.node_info import read_node
from extender.state.pod_info import PodInfo, read_pod
from extender.state.pods import request_or_default
from extender.state.samples import CPU, MEMORY, RESOURCES, NodeSample, PodSample

_SCHEDULER = "slo-scheduler"
_NAMESPACE = "default"
_READY = {"type": "Ready", "status": "True"}
_MIDNIGHT = 20_000 * 86_400.0


class ProductScheduler:
    def __init__(self, stage: ReplayStage, policy: Policy) -> None:
        self._cluster = Cluster(policy, _SCHEDULER)
        self._placer = Placer(self._cluster)
        self._rebalancer = ReplayedRebalancer(self._placer) if evicts(policy) else None
        self._now = _MIDNIGHT
        self._node_names = np.array([f"node-{node}" for node in range(stage.nodes)], object)
        self._templates = list(
            map(pod_template, stage.names, stage.kinds, stage.requests.T.tolist(), stage.classes)
        )
        self._profile_keys = [self._cluster.describe(each).profile_key for each in self._templates]
        self._workload_of: list[int] = stage.workload_of.tolist()
        self._pods: dict[int, PodInfo] = {}
        self._created = 0
        size = {"cpu": f"{stage.node_size[CPU]}m", "memory": str(stage.node_size[MEMORY]), "pods": "1M"}
        for name, zone in zip(self._node_names, stage.zone_of, strict=True):
            metadata = {"name": name, "uid": name, "labels": {policy.zone_label: f"zone-{zone}"}}
            info = read_node({"metadata": metadata, "status": {"allocatable": size, "conditions": [_READY]}})
            self._cluster.put_node(name, info, self._now)

    def observe(self, step: int, usage: Floats, loads: Floats) -> None:
        self._now = _MIDNIGHT + (step + 1) * STEP_SECONDS
        cluster, taken_at = self._cluster, self._now - 1
        readings = [[None if math.isnan(used) else used for used in each] for each in usage.T.tolist()]
        if step < FIRST_STEP:
            self._recall(readings, taken_at)
        else:
            samples = defaultdict(list)
            for pod, info in self._pods.items():
                if info.node:
                    cpu, memory = readings[self._workload_of[pod]]
                    samples[info.namespace].append(PodSample(info.name, cpu, memory, taken_at))
            for namespace, found in samples.items():
                cluster.record_pod_usage(namespace, found, taken_at)
        for resource in RESOURCES:
            for name, used in zip(self._node_names, loads[resource].tolist(), strict=True):
                cluster.nodes.record(NodeSample(name, resource, used, taken_at), taken_at)
        self._placer.reservations.expire(self._now)
        cluster.tidy(self._now)
        if self._rebalancer:
            self._rebalancer.observe(self._now)

    def evictions(self) -> list[int]:
        uids = self._rebalancer.evictions(self._now) if self._rebalancer else []
        return [pod for pod, info in self._pods.items() if info.uid in uids] if uids else []

    def _recall(self, readings: list[list[float | None]], taken_at: float) -> None:
        """On the first day the workloads run elsewhere, and one pod stands for each."""
        for key, template, reading in zip(self._profile_keys, self._templates, readings, strict=True):
            for resource, used in enumerate(reading):
                if key and used is not None:
                    request = request_or_default(template.request)[resource]
                    self._cluster.estimates.observe(key, resource, used, taken_at, request)

    def score(self, pod: int, nodes: Indices) -> tuple[Indices, Floats]:
        info = self._pods.get(pod) or self._create(pod)
        verdicts = self._placer.filter(info, self._node_names[nodes].tolist(), self._now).verdicts
        nodes = nodes[passing(verdicts)]
        if len(nodes) < 2:
            return nodes, np.zeros(len(nodes))
        names = self._node_names[nodes].tolist()
        return nodes, self._placer.prioritize(info, names, self._now, insist=True) / 10

    def bind(self, pod: int, node: int) -> None:
        """Nothing has changed since filter, so the binder's second check could not refuse."""
        self._placer.reserve(self._cluster.pods[self._pods[pod].uid], self._node_names[node], self._now)
        info = self._pods[pod] = self._pods[pod]._replace(
            node=self._node_names[node], running_since=self._now, ready=True
        )
        self._cluster.put_pod(info, self._now)
        self._placer.waiting.waiters.pop(info.uid, None)

    def remove(self, pod: int) -> None:
        if info := self._pods.pop(pod, None):
            self._cluster.remove_pod(info.uid, self._now)
            self._placer.waiting.waiters.pop(info.uid, None)

    def _create(self, pod: int) -> PodInfo:
        self._created += 1
        name = f"pod-{self._created}"
        info = self._pods[pod] = self._templates[self._workload_of[pod]]._replace(uid=name, name=name)
        self._cluster.put_pod(info, self._now)
        return info


def pod_template(workload: str, kind: WorkloadKind, request: Sequence[int], class_name: str = "") -> PodInfo:
    """A workload called NAMESPACE/NAME runs there with the label app=NAME, so that SLOs can match it."""
    namespace, _, name = workload.rpartition("/")
    cpu, memory = request
    owner_kind = "Job" if kind is WorkloadKind.JOB else "ReplicaSet"
    owner = {"kind": owner_kind, "name": name, "uid": name, "controller": True}
    return read_pod(
        {
            "metadata": {
                "name": "template",
                "namespace": namespace or _NAMESPACE,
                "labels": {"app": name, "app.kubernetes.io/name": name}
                | ({CLASS_KEY: class_name} if class_name else {}),
                "annotations": {MOVABLE_KEY: "false"} if kind is WorkloadKind.DAEMON_SET else {},
                "ownerReferences": [owner],
            },
            "spec": {
                "schedulerName": _SCHEDULER,
                "containers": [{"resources": {"requests": {"cpu": f"{cpu}m", "memory": str(memory)}}}],
            },
        }
    )
