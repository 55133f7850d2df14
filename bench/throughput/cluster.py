"""The nodes and pods of every round. They are made once; a round ends by putting etcd's pods back."""

import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPSConnection
from itertools import islice

from bench import synthetic
from bench.etcd import Etcd
from extender.lab import objects
from extender.lab.client import Json, path_of
from extender.lab.cluster import Lab
from extender.lab.errors import LabError
from extender.lab.waiting import wait_for
from extender.state.scheduling_rules import PREFERRED

GROUP_SIZE = 6
_CAP = 2
_HOT = 0.8
_MAX_PODS_PER_NODE = 20
_FEWEST_NODES = 12
_LONGEST_SILENCE_SECONDS = 60
_BOUND = f"{path_of('Pod')}?fieldSelector=spec.nodeName!%3D"
# How a WatchEvent of this type begins in protobuf.
_ADDED = b"\x0a\x05ADDED"


def _anti_affinity(siblings: Json) -> Json:
    term = {"weight": 100, "podAffinityTerm": siblings | {"topologyKey": "kubernetes.io/hostname"}}
    return {"affinity": {"podAntiAffinity": {PREFERRED: [term]}}}


def _spread(siblings: Json) -> Json:
    rule = {"topologyKey": objects.ZONE_LABEL, "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}
    return {"topologySpreadConstraints": [siblings | rule]}


SOFT_RULES = {"anti-affinity": _anti_affinity, "spread": _spread}


class Cluster:
    def __init__(
        self, lab: Lab, pods: int, *, has_deployments: bool = False, soft_rule: str | None = None
    ) -> None:
        self.pods = pods
        self._lab, self._etcd = lab, Etcd(lab.etcd_port)
        self._numbers: dict[str, int] = {}
        self._manifests = [_pod(number, soft_rule) for number in range(pods)]
        for first in range(0, pods, GROUP_SIZE) if has_deployments else ():
            self._give_replica_set(self._manifests[first : first + GROUP_SIZE])
        self._create(self._manifests)
        self._pending = self._etcd.save("/registry/pods/")

    @staticmethod
    def fewest_nodes(pods: int) -> int:
        return max(math.ceil(pods / _MAX_PODS_PER_NODE), _FEWEST_NODES)

    @property
    def nodes(self) -> int:
        return len(self._numbers)

    def grow_to(self, nodes: int) -> None:
        new = {synthetic.node_name(number): number for number in range(self.nodes, nodes)}
        for name, number in new.items():
            self._lab.usage.set_background(name, cpu=synthetic.node_load(number), memory=0.3)
        self._create(objects.node(name, _zone(new[name]), cpu="32", memory="128Gi") for name in new)
        self._numbers |= new
        wait_for(lambda: len(self._lab.usage.node_metrics()) == nodes, "every node to have a sample")

    def reset(self, *, is_empty: bool = False) -> None:
        """Every pod is pending again, or gone, and nothing that a contender wrote is left."""
        self._etcd.delete("/registry/events/")
        self._etcd.delete(f"/registry/configmaps/kube-system/{objects.SCHEDULER_NAME}")
        if is_empty:
            self._etcd.delete("/registry/pods/")
        else:
            self._etcd.restore(self._pending)
        # A scheduler lists from the API server's cache, which may lag.
        wait_for(
            lambda: not self._lab.api.request("GET", f"{_BOUND}&resourceVersion=0")["items"],
            "every pod to be pending",
        )

    def create_pod(self, number: int) -> None:
        self._lab.api.create(self._manifests[number])

    def binds(self) -> Iterator[None]:
        """One item for each pod, as it is bound."""
        bound, moved_at = 0, time.monotonic()
        # The API server drops a watch that falls behind. A new one begins with every pod bound so far.
        while time.monotonic() < moved_at + _LONGEST_SILENCE_SECONDS:
            with (
                closing(self._lab.api.connect(_LONGEST_SILENCE_SECONDS)) as connection,
                suppress(TimeoutError),
            ):
                for _ in islice(self._watch(connection), bound, None):
                    bound, moved_at = bound + 1, time.monotonic()
                    yield
                    if bound == self.pods:
                        return
        raise LabError(f"placing stopped after {bound} of {self.pods} pods")

    def survey(self) -> tuple[int, int]:
        """The groups that are over their cap, and the pods on hot nodes."""
        placed = [
            (pod["metadata"]["labels"]["app"], self._numbers[pod["spec"]["nodeName"]])
            for pod in self._lab.api.items("Pod")
        ]
        per_zone = Counter((app, _zone(number)) for app, number in placed)
        over_cap = {app for (app, _), count in per_zone.items() if count > _CAP}
        return len(over_cap), sum(synthetic.node_load(number) > _HOT for _, number in placed)

    def _watch(self, connection: HTTPSConnection) -> Iterator[None]:
        """In protobuf, which the API server encodes for the scheduler anyway. A watch in JSON would
        charge every contender for the encoding that ours alone needs."""
        headers = self._lab.api.headers | {"Accept": "application/vnd.kubernetes.protobuf"}
        connection.request("GET", f"{_BOUND}&watch=1&resourceVersion=0", None, headers)
        watch = connection.getresponse()
        if watch.status != 200:
            raise LabError(f"the API server gave {watch.status} for a watch of the pods")
        while event := watch.read(int.from_bytes(watch.read(4))):
            if event.startswith(_ADDED):
                yield

    def _give_replica_set(self, pods: list[Json]) -> None:
        """As a Deployment does. It turns on the scheduler's default spreading. No controller runs."""
        for pod in pods:
            pod["metadata"]["labels"]["pod-template-hash"] = "1"
        made = self._lab.api.create(objects.deployment(pods[0], len(pods)) | {"kind": "ReplicaSet"})
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "controller": True}
        for pod in pods:
            pod["metadata"]["ownerReferences"] = [
                owner | {key: made["metadata"][key] for key in ("name", "uid")}
            ]

    def _create(self, manifests: Iterable[Json]) -> None:
        with ThreadPoolExecutor(4) as workers:
            for _ in workers.map(self._lab.api.create, manifests):
                pass


def _zone(number: int) -> str:
    return synthetic.ZONES[number % len(synthetic.ZONES)]


def _pod(number: int, soft_rule: str | None) -> Json:
    """Names sort by group, so siblings come one after another, which is the hard case for a cap."""
    app = f"app-{number // GROUP_SIZE:05}"
    labels = {"app": app, "slo-extender.io/max-pods-per-zone": str(_CAP)}
    rules = SOFT_RULES[soft_rule]({"labelSelector": {"matchLabels": {"app": app}}}) if soft_rule else {}
    return objects.pod(f"{app}-{number % GROUP_SIZE}", cpu="250m", memory="512Mi", labels=labels, **rules)
