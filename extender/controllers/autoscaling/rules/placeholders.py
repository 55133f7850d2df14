"""The pod that asks an autoscaler for a node: no present node takes it, and a new one would.

Cluster Autoscaler's template for a new node has a present node's labels but not its hostname, so its
placeholder names the present nodes. Karpenter ignores a pod that names nodes, and takes a new node's labels
from the NodePool, so its placeholder avoids a label that the present nodes are given.

The filter verb refuses every placeholder. One never runs, and so never takes the room that it asked for.
"""

import hashlib
from collections.abc import Iterable, Mapping

from extender.controllers.autoscaling.rules.annotations import FULL_PREFIX
from extender.controllers.autoscaling.rules.constraints import HOSTNAME, narrowed
from extender.controllers.autoscaling.rules.needs import Need
from extender.policy.autoscaler import AutoscalerKind
from extender.policy.install import install_of
from extender.policy.pod_keys import PLACEHOLDER_KEY
from extender.state.cluster import Cluster
from extender.state.fields import Json
from extender.state.node_info import NodeInfo
from extender.state.pod_info import PodInfo
from extender.state.scheduling_rules import REQUIRED

FOR_KEY = f"{PLACEHOLDER_KEY}-for"
_RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
# A sidecar would add to its size, and the chart's admission policy allows none.
_NO_MESH_LABELS = {"sidecar.istio.io/inject": "false", "kuma.io/sidecar-injection": "disabled"}
_NO_MESH_ANNOTATIONS = {"linkerd.io/inject": "disabled", "consul.hashicorp.com/connect-inject": "false"}


def name_for(cluster: Cluster, need: Need) -> str:
    return f"slo-placeholder-{_digest((install_of(cluster.scheduler_name), need.pod.info.uid))}"


def manifest(
    cluster: Cluster, need: Need, avoided: Iterable[NodeInfo], image: str, owner: Mapping[str, str] | None
) -> Json:
    """With an `owner`, Kubernetes deletes the placeholder even after an uninstall that ran no hook."""
    install, info = install_of(cluster.scheduler_name), need.pod.info
    ours: list[Json] = []
    if need.kind is AutoscalerKind.KARPENTER:
        # With NotIn, Karpenter would give the new node the label, with a value of its own choice.
        ours.append({"key": FULL_PREFIX + install, "operator": "DoesNotExist"})
    elif hostnames := sorted(node.labels.get(HOSTNAME, node.name) for node in avoided):
        ours.append({"key": HOSTNAME, "operator": "NotIn", "values": hostnames})
    constraints, labels = narrowed(need.constraints, ours), {PLACEHOLDER_KEY: install}
    if need.is_exclusive:
        labels[FOR_KEY] = _digest((need.key.namespace, need.pod.workload))
        apart = {"labelSelector": {"matchLabels": labels}, "topologyKey": HOSTNAME}
        constraints["affinity"] = constraints.get("affinity", {}) | {"podAntiAffinity": {REQUIRED: [apart]}}
    cpu, memory = need.size()
    size = {"cpu": f"{cpu}m", "memory": str(memory)}
    size |= {name: str(amount) for name, amount in need.other_requests().items()}
    container = {
        "name": "placeholder",
        "image": image,
        "resources": {"requests": size, "limits": size},
        "securityContext": _RESTRICTED,
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name_for(cluster, need),
            "labels": labels | _NO_MESH_LABELS,
            "annotations": {FOR_KEY: f"{info.namespace}/{info.name}"} | _NO_MESH_ANNOTATIONS,
            "ownerReferences": [{key: owner[key] for key in ("apiVersion", "kind", "name", "uid")}]
            if owner
            else [],
        },
        "spec": {
            "schedulerName": cluster.scheduler_name,
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": 0,
            "containers": [container],
            **constraints,
        },
    }


def placeholders_in(cluster: Cluster, namespace: str, *, terminating: bool = False) -> list[PodInfo]:
    """This install's, the oldest first."""
    install, pods = install_of(cluster.scheduler_name), cluster.pods_by_name.get(namespace, {}).values()
    found = [
        pod
        for pod in pods
        if pod.info.labels.get(PLACEHOLDER_KEY) == install and pod.info.terminating == terminating
    ]
    return [pod.info for pod in sorted(found, key=lambda pod: pod.stage_since)]


def _digest(identity: object) -> str:
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:12]
