"""The resources that the cluster state is made of, and how an object of each gets there."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

from extender.kube.paths import NAMESPACES
from extender.state.autoscalers import STATUS_CONFIG_MAP, read_node_claim
from extender.state.cluster import Cluster
from extender.state.fields import Json, section
from extender.state.hpas import read_hpa
from extender.state.namespaces import read_namespace
from extender.state.node_info import read_attach_limits, read_node
from extender.state.pod_info import PodInfo, read_pod
from extender.state.volumes import read_claim, read_storage_class, read_volume

_STORAGE = "/apis/storage.k8s.io/v1"
_KARPENTER = "/apis/karpenter.sh/v1"
_HPAS = "/apis/autoscaling/v2/horizontalpodautoscalers"
_DEVICE_CLASSES = "/apis/resource.k8s.io/v1/deviceclasses"


@dataclass
class ClusterSink:
    cluster: Cluster
    path: str
    put: Callable[[Any, Json | None], object]  # by key; None removes it
    key_of: Callable[[Json], Any]
    known: Callable[[], Iterable[tuple[Any, str]]] | None = None  # keys and UIDs, where the state has those
    params: dict[str, str] = field(default_factory=dict)
    _uids: dict[Any, str] = field(default_factory=dict)

    def upsert(self, obj: Json) -> None:
        self.put(key := self.key_of(obj["metadata"]), obj)
        if self.known is None:
            self._uids[key] = obj["metadata"].get("uid", "")

    def delete(self, obj: Json) -> None:
        self._remove(self.key_of(obj["metadata"]))

    def retain(self, uids: set[str]) -> None:
        for key in [key for key, uid in (self.known or self._uids.items)() if uid not in uids]:
            self._remove(key)
        self.cluster.listed.add(self.path.rpartition("/")[2])

    def _remove(self, key: Any) -> None:
        self.put(key, None)
        self._uids.pop(key, None)


def core_sinks(
    cluster: Cluster, now: Callable[[], float], on_pod: Callable[[PodInfo], PodInfo]
) -> dict[str, ClusterSink]:
    """Those that placement cannot do without. The state takes what `on_pod` returns."""

    def put_pod(uid: str, obj: Json | None) -> None:
        if obj:
            info = on_pod(read_pod(obj, cluster.system_namespaces))
            cluster.put_pod(info, now(), obj["metadata"].get("resourceVersion", ""))
        else:
            cluster.remove_pod(uid, now())

    return _by_resource(
        _sink(cluster, "/api/v1/nodes", read_node, lambda name, node: cluster.put_node(name, node, now())),
        ClusterSink(
            cluster,
            "/api/v1/pods",
            put_pod,
            itemgetter("uid"),
            # One that the watch never showed may be newer than the list. Its reservation ends it.
            lambda: ((uid, uid) for uid, pod in cluster.pods.items() if pod.watched),
            # A pod that finishes leaves this selection, and the watch reports it as deleted.
            {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"},
        ),
        _sink(cluster, "/api/v1/persistentvolumeclaims", read_claim, cluster.put_claim, "namespace"),
        _sink(cluster, "/api/v1/persistentvolumes", read_volume, cluster.put_volume),
    )


def optional_sinks(cluster: Cluster, now: Callable[[], float]) -> dict[str, ClusterSink]:
    """Without these, the simulator cannot tell for some pods, and an autoscaler may go unnoticed."""
    volumes, put_limits, autoscalers = cluster.volumes, cluster.put_attach_limits, cluster.autoscalers
    status = _sink(cluster, "/api/v1/configmaps", bool, autoscalers.put_status, "namespace")
    status.params["fieldSelector"] = f"metadata.name={STATUS_CONFIG_MAP}"
    return _by_resource(
        _sink(cluster, NAMESPACES, read_namespace, cluster.put_namespace),
        _sink(
            cluster,
            f"{_STORAGE}/csinodes",
            read_attach_limits,
            lambda name, limits: put_limits(name, limits, now()),
        ),
        _sink(cluster, f"{_STORAGE}/storageclasses", read_storage_class, _into(volumes.classes)),
        _sink(
            cluster, f"{_STORAGE}/csidrivers", _spec_field("storageCapacity"), _into(volumes.tracks_capacity)
        ),
        _sink(cluster, _DEVICE_CLASSES, _spec_field("extendedResourceName"), _into(cluster.device_classes)),
        _sink(cluster, _HPAS, read_hpa, _into(cluster.hpas), "namespace"),
        status,
        _sink(cluster, f"{_KARPENTER}/nodepools", bool, autoscalers.put_node_pool),
        _sink(cluster, f"{_KARPENTER}/nodeclaims", read_node_claim, _into(autoscalers.node_claims)),
    )


def _sink(
    cluster: Cluster, path: str, read: Callable[[Json], Any], put: Callable[[Any, Any], object], *scope: str
) -> ClusterSink:
    return ClusterSink(
        cluster, path, lambda key, obj: put(key, obj and read(obj)), itemgetter(*scope, "name")
    )


def _into(objects: dict[Any, Any]) -> Callable[[Any, Any], object]:
    return lambda name, value: objects.update({name: value}) if value else objects.pop(name, None)


def _spec_field(name: str) -> Callable[[Json], Any]:
    return lambda obj: section(obj, "spec", "").get(name)


def _by_resource(*sinks: ClusterSink) -> dict[str, ClusterSink]:
    return {sink.path.rpartition("/")[2]: sink for sink in sinks}
