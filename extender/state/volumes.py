"""What a pod's volumes say about where it can go."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from extender.state.fields import Json, section, sections, shared, strings, text
from extender.state.limits import LONGEST_NAME
from extender.state.multisets import Multiset, add_count, file_under
from extender.state.node_info import NodeInfo
from extender.state.nodes import Nodes
from extender.state.pod_info import PodInfo
from extender.state.selectors import ANY_NODE, Expression, Expressions, read_node_terms, read_strings
from extender.state.table import NO_ZONE

_CLASS_ANNOTATION = "volume.beta.kubernetes.io/storage-class"
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
ZONE_LABELS = ("topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone")
REGION_LABELS = ("topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region")
# Each in-tree kind of disk, with its provisioner and the CSI driver that now attaches it.
_IN_TREE = {
    "awsElasticBlockStore": ("kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    "gcePersistentDisk": ("kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    "azureDisk": ("kubernetes.io/azure-disk", "disk.csi.azure.com"),
    "cinder": ("kubernetes.io/cinder", "cinder.csi.openstack.org"),
    "vsphereVolume": ("kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com"),
}

Label = tuple[str, str]
ClaimKey = tuple[str, str]
NO_CLAIM = ("", "")


class Claim(NamedTuple):
    volume: str
    selected_node: str
    storage_class: str
    access_modes: frozenset[str]
    is_ephemeral: bool  # it is deleted with its pod
    terminating: bool


class Volume(NamedTuple):
    claim: ClaimKey
    storage_class: str
    driver: str  # the CSI driver that attaches it, if any
    handle: str
    node_affinity: tuple[Expressions, ...]
    zone_labels: Expressions  # older provisioners set these in place of an affinity

    @property
    def terms(self) -> tuple[Expressions, ...]:
        """The labels that tie it to some nodes. Any one term will do; none means that every node will."""
        if self.node_affinity != ANY_NODE:
            return tuple(
                tuple(each for each in term if each.needs_a_value and not each.on_field)
                for term in self.node_affinity
            )
        zones = [each for each in self.zone_labels if each.key in ZONE_LABELS]
        return tuple((each._replace(key=key),) for each in zones for key in ZONE_LABELS)


class StorageClass(NamedTuple):
    driver: str  # empty if it makes no volumes
    waits_for_a_pod: bool
    allowed_topologies: tuple[Expressions, ...]


class Ties(NamedTuple):
    zones: frozenset[int] | None = None  # where the bound volumes are, unless that is everywhere
    selected_node: str = ""  # a volume is being made for this node
    has_unbound_claim: bool = False


def read_claim(claim: Json) -> Claim:
    metadata, spec = claim["metadata"], section(claim, "spec", "claim")
    annotations = section(metadata, "annotations", "claim")
    storage_class = text(annotations, _CLASS_ANNOTATION, "claim") or text(spec, "storageClassName", "claim")
    return Claim(
        volume=text(spec, "volumeName", "claim.spec")[:LONGEST_NAME],
        selected_node=shared(text(annotations, _SELECTED_NODE, "claim.annotations")[:LONGEST_NAME]),
        storage_class=shared(storage_class[:LONGEST_NAME]),
        access_modes=shared(frozenset(read_strings(spec, "accessModes", "claim.spec"))),
        is_ephemeral=any(
            each.get("kind") == "Pod" for each in sections(metadata, "ownerReferences", "claim")
        ),
        terminating=metadata.get("deletionTimestamp") is not None,
    )


def read_volume(volume: Json) -> Volume:
    metadata, spec = volume["metadata"], section(volume, "spec", "volume")
    claim, csi = section(spec, "claimRef", "volume"), section(spec, "csi", "volume")
    labels = strings(metadata, "labels", "volume")
    in_tree = next((driver for kind, (_, driver) in _IN_TREE.items() if kind in spec), "")
    # The zones of a regional disk are joined with two underscores.
    zones = (
        Expression(key, "In", frozenset(labels[key].split("__")))
        for key in ZONE_LABELS + REGION_LABELS
        if key in labels
    )
    return Volume(
        claim=(claim.get("namespace", ""), claim.get("name", "")),
        storage_class=shared(text(spec, "storageClassName", "volume")),
        driver=shared(text(csi, "driver", "volume") or in_tree),
        handle=text(csi, "volumeHandle", "volume") or metadata["uid"],
        node_affinity=shared(read_node_terms(section(spec, "nodeAffinity", "volume"), "required", "volume")),
        zone_labels=shared(tuple(zones)),
    )


def read_storage_class(storage_class: Json) -> StorageClass:
    provisioner = text(storage_class, "provisioner", "StorageClass")
    drivers = dict(_IN_TREE.values()) | {"kubernetes.io/no-provisioner": ""}
    allowed = tuple(
        tuple(
            Expression(each["key"], "In", frozenset(each["values"]))
            for each in sections(term, "matchLabelExpressions", "StorageClass")
        )
        for term in sections(storage_class, "allowedTopologies", "StorageClass")
    )
    waits = storage_class.get("volumeBindingMode") == "WaitForFirstConsumer"
    return StorageClass(drivers.get(provisioner, provisioner), waits, allowed or ANY_NODE)


def _labels_in(volume: Volume | None) -> set[Label]:
    terms = volume.terms if volume else ()
    return {(each.key, value) for term in terms for each in term for value in each.values}


def is_zonal_key(key: str, zone_label: str) -> bool:
    """Each CSI driver has its own key, such as topology.ebs.csi.aws.com/zone."""
    return key == zone_label or key.lower().endswith(("zone", "region"))


class Volumes:
    def __init__(self, nodes: Nodes) -> None:
        self.claims: dict[ClaimKey, Claim] = {}
        self.volumes: dict[str, Volume] = {}
        self.classes: dict[str, StorageClass] = {}
        self.tracks_capacity: dict[str, bool] = {}  # by CSI driver
        self.unclaimed: dict[str, int] = {}  # volumes, by class
        self._nodes = nodes
        self._volumes_by_label: dict[Label, Multiset[str]] = {}

    def put(self, name: str, volume: Volume | None) -> None:
        old = self.volumes.pop(name, None)
        for each, sign in ((old, -1), (volume, 1)):
            if each and each.claim == NO_CLAIM:
                add_count(self.unclaimed, each.storage_class, sign)
            for label in _labels_in(each):
                file_under(self._volumes_by_label, label, name, sign)
        if volume:
            self.volumes[name] = volume

    def zones_by_label(self, *nodes: NodeInfo | None) -> dict[Label, set[int]]:
        """For each label of these nodes that a volume asks for."""
        labels = {
            label
            for node in nodes
            if node
            for label in node.labels.items()
            if label in self._volumes_by_label
        }
        return {
            (key, value): self._nodes.zones_with(Expression(key, "In", frozenset([value])))
            for key, value in labels
        }

    def claims_asking_for(self, labels: Iterable[Label]) -> Iterator[ClaimKey]:
        return (self.volumes[name].claim for label in labels for name in self._volumes_by_label[label])

    def claims_of(self, pod: PodInfo) -> dict[ClaimKey, Claim | None]:
        """Returns the claims that the pod needs on its next node, where an ephemeral one is made anew."""
        found = {(pod.namespace, name): self.claims.get((pod.namespace, name)) for name in pod.claims}
        return {
            key: claim._replace(volume="", selected_node="")
            if pod.node and claim and claim.is_ephemeral
            else claim
            for key, claim in found.items()
        }

    def ties_of(self, pod: PodInfo) -> Ties:
        zones: set[int] | None = None
        selected_node, unbound = "", False
        for claim in self.claims_of(pod).values():
            volume = self.volumes.get(claim.volume) if claim else None
            if volume is None:
                unbound = True
                selected_node = selected_node or (claim.selected_node if claim else "")
            elif reach := self._zones_of(volume):
                zones = reach if zones is None else zones & reach
        return Ties(frozenset(zones) if zones else None, selected_node, unbound)

    def local_nodes(self, pod: PodInfo, zone_label: str) -> set[str] | None:
        """The nodes that its bound volumes allow, where those name nodes and not just a zone."""
        nodes, reaches = self._nodes.table.nodes, []
        for claim in self.claims_of(pod).values():
            volume = self.volumes.get(claim.volume) if claim else None
            terms = [
                tuple(each for each in term if not is_zonal_key(each.key, zone_label))
                for term in (volume.terms if volume else ())
            ]
            reaches += [nodes.matching(*terms)] if terms and all(terms) else []
        return {nodes.at(row).name for row in np.where(np.all(reaches, axis=0))[0]} if reaches else None

    def _zones_of(self, volume: Volume) -> set[int] | None:
        everywhere = self._nodes.topology.zones()
        reach = set[int]().union(
            *(everywhere.intersection(*map(self._nodes.zones_with, term)) for term in volume.terms)
        )
        # Affinity to a whole region, say, ties a pod to no zone.
        named = everywhere - {NO_ZONE}
        return None if len(named) > 1 and reach >= named else reach
