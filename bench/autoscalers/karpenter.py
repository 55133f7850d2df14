"""The real Karpenter, with one NodePool."""

from collections.abc import Sequence
from pathlib import Path

import orjson

from bench.autoscalers.lab_site import LabSite
from bench.autoscalers.site import GIB_A_CORE
from extender.lab.client import Json
from extender.lab.cluster import Lab
from extender.lab.objects import ZONE_LABEL

_API = "/apis/karpenter.sh/v1"
_NODE_CLASS = {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"}
_GENERATION = "lab.slo-extender.io/generation"


def _one_of(key: str, *values: str) -> Json:
    return {"key": key, "operator": "In", "values": list(values)}


_ON_DEMAND = _one_of("karpenter.sh/capacity-type", "on-demand")


def definitions_in(folder: Path) -> list[Path]:
    return list({each.name: each for each in sorted(folder.glob("**/crds/karpenter.*.yaml"))}.values())


class KarpenterSite(LabSite):
    def __init__(self, lab: Lab, program: Path, source: Path) -> None:
        super().__init__(lab, program)
        self._source = source

    def install(self, nodes: Sequence[tuple[str, int]]) -> None:
        self.lab.kubectl("create", *(f"--filename={each}" for each in definitions_in(self._source)))
        self.lab.kubectl("wait", "--for=condition=Established", "crd", "--all")
        node_class = {
            "apiVersion": "karpenter.kwok.sh/v1alpha1",
            "kind": "KWOKNodeClass",
            "metadata": {"name": "default"},
        }
        node_class["spec"] = {"nodeRegistrationDelay": f"{self.pool.boot_seconds:.0f}s"}
        self.api.request("POST", "/apis/karpenter.kwok.sh/v1alpha1/kwoknodeclasses", node_class)
        template = {
            "spec": {"nodeClassRef": _NODE_CLASS, "requirements": [_ON_DEMAND, _one_of(_GENERATION, "1")]}
        }
        disruption = {"consolidateAfter": "0s", "budgets": [{"nodes": "0"}]}
        pool = self._create("NodePool", {"name": "default"}, {"template": template, "disruption": disruption})
        owner = {
            "apiVersion": "karpenter.sh/v1",
            "kind": "NodePool",
            "name": "default",
            "uid": pool["metadata"]["uid"],
        }
        for number, (zone, cores) in enumerate(nodes):
            labels = {"karpenter.sh/nodepool": "default", _GENERATION: "1"}
            requirements = [
                _one_of(ZONE_LABEL, zone),
                _one_of("node.kubernetes.io/instance-type", f"c-{cores}"),
            ]
            spec = {
                "nodeClassRef": _NODE_CLASS,
                "requirements": requirements,
                "expireAfter": self.pool.first_nodes_expire,
            }
            self._create(
                "NodeClaim", {"name": f"first-{number}", "labels": labels, "ownerReferences": [owner]}, spec
            )
        types = self.lab.write(
            "types.json", orjson.dumps(list(map(self._instance_type, self.pool.cores))).decode()
        )
        flags = ["--disable-leader-election", f"--instance-types-file-path={types}"]
        self.lab.start("karpenter", [self.program, *flags], {"KUBECONFIG": str(self.lab.kubeconfig)})

    def unleash(self) -> None:
        self._change_pool({"disruption": {"budgets": [{"nodes": "100%"}]}})

    def drift(self) -> None:
        self._change_pool({"template": {"spec": {"requirements": [_ON_DEMAND, _one_of(_GENERATION, "2")]}}})

    def _change_pool(self, spec: Json) -> None:
        self.api.request("PATCH", f"{_API}/nodepools/default", {"spec": spec})

    def _create(self, kind: str, metadata: Json, spec: Json) -> Json:
        body = {"apiVersion": "karpenter.sh/v1", "kind": kind, "metadata": metadata, "spec": spec}
        return self.api.request("POST", f"{_API}/{kind.lower()}s", body)

    def _instance_type(self, cores: int) -> Json:
        # Each later zone is a little dearer, so that Karpenter takes the first unless it is told otherwise.
        offerings = [
            {"Price": cores * (1 + index / 100), "Requirements": [_ON_DEMAND, _one_of(ZONE_LABEL, zone)]}
            for index, zone in enumerate(self.pool.zones)
        ]
        return {
            "name": f"c-{cores}",
            "architecture": "amd64",
            "operatingSystems": ["linux"],
            "resources": {"cpu": str(cores), "memory": f"{GIB_A_CORE * cores}Gi"},
            "offerings": offerings,
        }
