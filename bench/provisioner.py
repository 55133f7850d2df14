"""A simulated zonal storage driver: it makes a volume in the zone of the node that the scheduler chose."""

from extender.lab.client import Client, Json
from extender.lab.errors import LabApiError
from extender.lab.informer import Informer
from extender.lab.objects import ZONE_LABEL

SELECTED_NODE = "volume.kubernetes.io/selected-node"


class Provisioner:
    def __init__(self, api: Client, storage_class: str) -> None:
        self.zones: dict[str, str] = {}
        """The zone of each claim's volume, by the claim's name."""
        self._api = api
        api.create(
            {
                "kind": "StorageClass",
                "metadata": {"name": storage_class},
                "provisioner": "lab.slo-extender.io/zonal",
                "volumeBindingMode": "WaitForFirstConsumer",
            }
        )
        self.close = Informer(api, "PersistentVolumeClaim", self._provision).close

    def _provision(self, claim: Json) -> None:
        metadata, spec = claim["metadata"], claim["spec"]
        node = metadata.get("annotations", {}).get(SELECTED_NODE)
        if not node or metadata["name"] in self.zones:
            return
        zone = self._api.get("Node", node)["metadata"]["labels"][ZONE_LABEL]
        in_zone = {"matchExpressions": [{"key": ZONE_LABEL, "operator": "In", "values": [zone]}]}
        volume = {
            "kind": "PersistentVolume",
            "metadata": {"name": f"pvc-{metadata['uid']}"},
            "spec": {
                "accessModes": spec["accessModes"],
                "capacity": spec["resources"]["requests"],
                "storageClassName": spec["storageClassName"],
                "claimRef": {key: metadata[key] for key in ("name", "namespace", "uid")},
                "csi": {"driver": "zonal.lab.slo-extender.io", "volumeHandle": metadata["uid"]},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [in_zone]}},
            },
        }
        try:
            self._api.create(volume)
        except LabApiError as error:
            if error.status != 409:  # an earlier try landed, but its reply was lost
                raise
        self.zones[metadata["name"]] = zone
