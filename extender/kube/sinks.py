"""The resources that the cluster state is made of, and how an object of each gets there."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, TypeVar

from extender.kube.paths import NAMESPACES
from extender.state.cluster import Cluster
from extender.state.fields import Json, section, text
from extender.state.namespaces import read_namespace
from extender.state.node_info import read_attach_limits, read_node
from extender.state.pod_info import PodInfo, read_pod
from extender.state.volumes import read_claim, read_storage_class, read_volume

_STORAGE = "/apis/storage.k8s.io/v1"
_Value = TypeVar("_Value")


@dataclass
class ClusterSink:
    cluster: Cluster
    path: str
    put: Callable[[Any, Json | None], None]  # by key; None removes it
    known: Callable[[], Iterable[tuple[Any, str]]] | None = None  # with UIDs, where the state keeps those
    key_of: Callable[[Json], Any] = itemgetter("name")
    params: dict[str, str] = field(default_factory=dict)
    _uids: dict[str, str] = field(default_factory=dict)

    def upsert(self, obj: Json) -> None:
        self.put(key := self.key_of(obj["metadata"]), obj)
        if self.known is None:
            self._uids[key] = obj["metadata"]["uid"]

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
        ClusterSink(
            cluster,
            "/api/v1/nodes",
            lambda name, obj: cluster.put_node(name, read_node(obj) if obj else None, now()),
            lambda: ((node.name, node.uid) for node in cluster.nodes.known()),
        ),
        ClusterSink(
            cluster,
            "/api/v1/pods",
            put_pod,
            # One that the watch never showed may be newer than the list. Its reservation ends it.
            lambda: ((uid, uid) for uid, pod in cluster.pods.items() if pod.watched),
            itemgetter("uid"),
            # A pod that finishes leaves this selection, and the watch reports it as deleted.
            {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"},
        ),
        ClusterSink(
            cluster,
            "/api/v1/persistentvolumeclaims",
            lambda key, obj: cluster.put_claim(key, read_claim(obj) if obj else None),
            lambda: ((key, claim.uid) for key, claim in cluster.volumes.claims.items()),
            itemgetter("namespace", "name"),
        ),
        ClusterSink(
            cluster,
            "/api/v1/persistentvolumes",
            lambda name, obj: cluster.put_volume(name, read_volume(obj) if obj else None),
            lambda: ((name, volume.uid) for name, volume in cluster.volumes.volumes.items()),
        ),
    )


def optional_sinks(cluster: Cluster, now: Callable[[], float]) -> dict[str, ClusterSink]:
    """Without these, the simulator cannot tell for some pods."""

    def into(objects: dict[str, _Value], path: str, read: Callable[[Json], _Value]) -> ClusterSink:
        def put(name: str, obj: Json | None) -> None:
            objects.pop(name, None)
            if obj:
                objects[name] = read(obj)

        return ClusterSink(cluster, path, put)

    return _by_resource(
        ClusterSink(
            cluster,
            NAMESPACES,
            lambda name, obj: cluster.put_namespace(name, read_namespace(obj) if obj else None),
        ),
        ClusterSink(
            cluster,
            f"{_STORAGE}/csinodes",
            lambda name, obj: cluster.put_attach_limits(
                name, read_attach_limits(obj) if obj else None, now()
            ),
        ),
        into(cluster.volumes.classes, f"{_STORAGE}/storageclasses", read_storage_class),
        into(
            cluster.volumes.tracks_capacity,
            f"{_STORAGE}/csidrivers",
            lambda obj: bool(section(obj, "spec", "CSIDriver").get("storageCapacity")),
        ),
        into(
            cluster.device_classes,
            "/apis/resource.k8s.io/v1/deviceclasses",
            lambda obj: text(section(obj, "spec", "DeviceClass"), "extendedResourceName", "DeviceClass.spec"),
        ),
    )


def _by_resource(*sinks: ClusterSink) -> dict[str, ClusterSink]:
    return {sink.path.rpartition("/")[2]: sink for sink in sinks}
