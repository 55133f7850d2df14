"""The real Cluster Autoscaler, with a node group for each zone and size."""

from collections.abc import Sequence

import yaml

from bench.autoscalers.lab_site import NOT_READY, LabSite
from bench.autoscalers.site import pool_node
from extender.lab.client import Json

_GROUP_LABEL = "kwok-nodegroup"
_HOSTNAME = "kubernetes.io/hostname"
# By default it waits 10 minutes for each of these.
_SHORT_WAITS = ("--scale-down-unneeded-time=30s", "--scale-down-delay-after-add=30s")


class ClusterAutoscalerSite(LabSite):
    def install(self, nodes: Sequence[tuple[str, int]]) -> None:
        for number, (zone, cores) in enumerate(nodes):
            node = self._template(f"first-{number}", zone, cores)
            node["spec"]["providerID"] = f"kwok:first-{number}"
            self.api.create(node)
        groups = [
            self._template(f"{zone}{cores}", zone, cores)
            for zone in self.pool.zones
            for cores in self.pool.cores
        ]
        for each in groups:
            del each["metadata"]["labels"][_HOSTNAME]  # or every node of the group would have the same
            if self.pool.boot_seconds:
                each["spec"]["taints"], each["status"]["conditions"][0]["status"] = [NOT_READY], "False"
        config = {
            "apiVersion": "v1alpha1",
            "readNodesFrom": "configmap",
            "configmap": {"name": "kwok-provider-templates"},
            "nodegroups": {"fromNodeLabelKey": _GROUP_LABEL},
            "nodes": {"skipTaint": True},
        }
        templates = {"apiVersion": "v1", "kind": "List", "items": groups}
        for name, content in (("config", config), ("templates", templates)):
            metadata = {"name": f"kwok-provider-{name}", "namespace": "kube-system"}
            self.api.create(
                {"kind": "ConfigMap", "metadata": metadata, "data": {name: yaml.safe_dump(content)}}
            )

    def unleash(self) -> None:
        kubeconfig, address = str(self.lab.kubeconfig), f"127.0.0.1:{self.lab.free_port()}"
        flags = [
            "--cloud-provider=kwok",
            f"--kubeconfig={kubeconfig}",
            f"--address={address}",
            "--leader-elect=false",
        ]
        env = {"KUBECONFIG": kubeconfig, "KWOK_PROVIDER_MODE": "local", "POD_NAMESPACE": "kube-system"}
        self.lab.start("cluster-autoscaler", [self.program, *flags, *_SHORT_WAITS, "--v=2"], env)

    def joined(self, name: str, is_tainted: bool) -> Json:
        return {"metadata": {"labels": {_HOSTNAME: name}}} | (
            {"spec": {"taints": None}} if is_tainted else {}
        )

    def _template(self, name: str, zone: str, cores: int) -> Json:
        node = pool_node(name, zone, cores, labels={_GROUP_LABEL: f"{zone}{cores}"})
        node["metadata"]["annotations"] = {
            "kwok.x-k8s.io/node": "fake",
            "cluster-autoscaler.kwok.nodegroup/name": f"{zone}{cores}",
        }
        return {"apiVersion": "v1"} | node
