"""Bursts and churn: plain pods, StatefulSets with volumes, ReplicaSets, a DaemonSet and large pods."""

import random
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import TypeVar

from bench.careless import team
from bench.chaos.checker.history import NEVER, History, Pod
from bench.chaos.checker.rules import (
    CAP_KEY,
    CLASS_KEY,
    CLASSES,
    DEPLOYMENTS,
    POOL_KEY,
    REPLICA_SETS,
    REVISION_KEY,
    SCHEDULER_NAME,
    SLO_CAPS,
    STATEFUL_SET_PREFIX,
    USED_SHARE,
    ZONES,
)
from bench.chaos.world import EDGE, GENERAL, LARGE, NAMESPACE, Nodes
from bench.provisioner import SELECTED_NODE
from extender.lab import objects
from extender.lab.client import Client, Json, path_of
from extender.lab.errors import LabApiError

STORAGE_CLASS = "zonal"
_STATEFUL_SETS = 3
_CARELESS_PODS = 4
_CLAIM = {
    "accessModes": ["ReadWriteOnce"],
    "storageClassName": STORAGE_CLASS,
    "resources": {"requests": {"storage": "1Gi"}},
}

T = TypeVar("T")


@dataclass
class _App:
    name: str
    size: int
    class_name: str
    millicores: int
    mebibytes: int
    pool: str = GENERAL
    labels: dict[str, str] = field(default_factory=dict)
    grace: int = 0
    is_adopted: bool = False  # by the webhook
    is_owned: bool = False  # by a controller that the churn plays, so that its pods replace each other

    def pod(self, name: str | None = None) -> Json:
        uses = {
            "cpu": f"{USED_SHARE * self.millicores:.0f}m",
            "memory": f"{USED_SHARE * self.mebibytes:.0f}Mi",
        }
        pod = objects.pod(
            name or self.name,
            NAMESPACE,
            cpu=f"{self.millicores}m",
            memory=f"{self.mebibytes}Mi",
            uses=uses,
            labels={"app": self.name, CLASS_KEY: self.class_name, **self.labels},
            scheduler="default-scheduler" if self.is_adopted else SCHEDULER_NAME,
            grace=self.grace,
            nodeSelector={POOL_KEY: self.pool},
        )
        if self.is_owned:
            owner = {"apiVersion": "chaos.test/v1", "kind": "Rollout", "name": self.name, "uid": self.name}
            pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
        return pod


class Churn:
    """A request that fails is dropped: each step starts from what the history shows."""

    def __init__(self, api: Client, history: History, nodes: Nodes, workers: Executor, seed: int) -> None:
        self._api, self._history, self._nodes, self._workers = api, history, nodes, workers
        self._random = random.Random(f"churn {seed}")
        self._serial = count(1)
        self._careless: list[str] = []
        api.create(objects.namespace(team.NAMESPACE))
        self._apps = [self._draw_app(name, cap) for name, cap in SLO_CAPS.items()]
        for number in range(16):
            cap = self._random.choice([1, 2, 3, None])
            self._apps.append(self._draw_app(f"app-{number}", cap, labelled=True))
            self._apps[-1].is_adopted, self._apps[-1].is_owned = number % 4 == 0, number % 3 == 0
        for number, name in enumerate(REPLICA_SETS):
            self._create_replica_set(self._draw_app(name, [2, None][number % 2], labelled=True))
        self._apps.append(_App("large", 4, "critical", 6000, 1024, LARGE))
        self._daemon = _App("daemon", 0, "critical", 200, 128, EDGE)
        api.create(objects.daemon_set(self._daemon.pod()))
        self._sets = [self._new_set(restored=not number) for number in range(_STATEFUL_SETS)]

    def untried(self) -> int:
        return sum(pod.is_pending and not pod.was_tried for pod in self._pods())

    def step(self) -> None:
        draw = self._random.random()
        if draw < 0.25:
            self._delete_one_of(self._random.choice([self._daemon, *self._sets]))
        elif draw < 0.28:
            self._replace_set()
        elif draw < 0.4:
            self._slip()
        self._nodes.drift()
        self.burst(self._random.choice([1, 1, 2, 5]))

    def burst(self, apps: int) -> None:
        old: list[Pod] = []
        new: list[Json] = []
        for app in self._random.sample(self._apps, apps):
            pods, share = self._pods(app), self._random.choice([0.3, 0.6, 1, 1])
            leaving = [pod for pod in pods if self._random.random() < (share if pod.node else share / 3)]
            if self._random.random() < 0.2:
                app.labels[REVISION_KEY] = f"r{next(self._serial)}"
            if app.is_owned and self._random.random() < 0.2:
                app.size = min(max(app.size + self._random.choice([-2, 2]), 3), 10)
            missing = app.size - len(pods) + len(leaving)
            old += leaving
            new += [app.pod(f"{app.name}-{next(self._serial)}") for _ in range(missing)]
        steps = [partial(self._each, self._delete, old), partial(self._each, self._api.create, new)]
        for step in self._random.sample(steps, 2):  # as in a rollout with surge, and in one without
            step()

    def _slip(self) -> None:
        """A careless team keeps a few extreme pods, of which half have bound themselves."""
        node = self._random.choice(["", self._random.choice(self._nodes.general)])
        pod = team.pod(self._random.choice(list(team.SLIPS)), self._random, node)
        self._careless.append(pod["metadata"]["name"])
        with suppress(LabApiError):
            self._api.create(pod)
            if len(self._careless) > _CARELESS_PODS:
                self._api.delete("Pod", self._careless.pop(0), team.NAMESPACE)

    def end_slips(self) -> None:
        self._api.delete("Pod", namespace=team.NAMESPACE)

    def sweep(self) -> None:
        """Deletes the pods of sets that are gone."""
        kept = {app.name for app in self._sets}
        self._each(self._delete, [pod for pod in self._pods() if pod.claim and pod.app not in kept])

    def finish_deleting(self, pods: list[Pod]) -> None:
        """An API server that is killed in mid-deletion leaves that to a kubelet or to the pod collector."""
        now = {"gracePeriodSeconds": 0}
        self._each(lambda pod: self._api.request("DELETE", path_of("Pod", pod.name, NAMESPACE), now), pods)

    def clear(self) -> None:
        for kind in ("StatefulSet", "DaemonSet", "Deployment", "ReplicaSet"):
            self._api.delete(kind, namespace=NAMESPACE)
        self._each(self._delete, self._pods())

    def _draw_app(self, name: str, cap: int | None, labelled: bool = False) -> _App:
        draw = self._random
        return _App(
            name,
            size=ZONES * cap + draw.choice([0, 0, 1]) if cap else draw.randint(5, 10),
            class_name=draw.choice(list(CLASSES)),
            millicores=draw.choice([200, 300, 400, 600, 900]),
            mebibytes=draw.choice([256, 512, 1024, 3072]),
            labels={CAP_KEY: str(cap)} if cap and labelled else {},
            grace=draw.choice([0, 0, 1, 2]),
        )

    def _create_replica_set(self, app: _App) -> None:
        """Only evictions end its pods, so that the checker can tell what its PDB allowed."""
        replicas, fewest = REPLICA_SETS[app.name]
        app.is_adopted, kind = not fewest, "Deployment" if app.name in DEPLOYMENTS else "ReplicaSet"
        self._api.create(objects.deployment(app.pod(), replicas) | {"kind": kind})
        if fewest:
            metadata = {"name": app.name, "namespace": NAMESPACE}
            budget = {"minAvailable": fewest, "selector": {"matchLabels": {"app": app.name}}}
            self._api.create({"kind": "PodDisruptionBudget", "metadata": metadata, "spec": budget})

    def _new_set(self, restored: bool) -> _App:
        """A restored set finds two volumes in one zone, which is over its cap."""
        cap = 1 if restored else self._random.choice([1, 2])
        app = self._draw_app(f"{STATEFUL_SET_PREFIX}{next(self._serial)}", cap, labelled=True)
        annotations = {SELECTED_NODE: self._random.choice(self._nodes.general)}
        claims = [
            {"name": f"data-{app.name}-{ordinal}", "namespace": NAMESPACE, "annotations": annotations}
            for ordinal in range(2 if restored else 0)
        ]
        templates = [{"metadata": {"name": "data"}, "spec": _CLAIM}]
        with suppress(LabApiError):
            for metadata in claims:
                self._api.create({"kind": "PersistentVolumeClaim", "metadata": metadata, "spec": _CLAIM})
            self._api.create(
                objects.stateful_set(
                    app.pod(), app.size, podManagementPolicy="Parallel", volumeClaimTemplates=templates
                )
            )
        return app

    def _replace_set(self) -> None:
        """Also sweeps up after earlier sets, since no garbage collector runs."""
        self._sets = [*self._sets[1:], self._new_set(restored=self._random.random() < 0.3)]
        kept = {app.name for app in self._sets}

        def is_kept(claim: str) -> bool:
            return claim.removeprefix("data-").rpartition("-")[0] in kept

        with suppress(LabApiError):
            for each in self._api.items("StatefulSet", NAMESPACE):
                if each["metadata"]["name"] not in kept:
                    self._api.delete("StatefulSet", each["metadata"]["name"], NAMESPACE)
            self.sweep()
            in_use = {pod.claim for pod in list(self._history.live.values())}
            for each in self._api.items("PersistentVolumeClaim", NAMESPACE):
                if not is_kept(name := each["metadata"]["name"]) and name not in in_use:
                    self._api.delete("PersistentVolumeClaim", name, NAMESPACE)
            for each in self._api.items("PersistentVolume"):
                if each["status"]["phase"] == "Released":
                    self._api.delete("PersistentVolume", each["metadata"]["name"])

    def _delete_one_of(self, app: _App) -> None:
        if bound := [pod for pod in self._pods(app) if pod.node]:
            self._each(self._delete, [self._random.choice(bound)])

    def _pods(self, app: _App | None = None) -> list[Pod]:
        pods = list(self._history.live.values())
        return [pod for pod in pods if pod.leaving == NEVER and (app is None or pod.app == app.name)]

    def _delete(self, pod: Pod) -> None:
        self._api.delete("Pod", pod.name, NAMESPACE)

    def _each(self, request: Callable[[T], object], arguments: list[T]) -> None:
        for sent in [self._workers.submit(request, each) for each in arguments]:
            with suppress(LabApiError):
                sent.result()
