"""The pod that asks an autoscaler for a node: no present node takes it, and a new one would.

Cluster Autoscaler's template for a new node has a present node's labels but not its hostname, so its
placeholder names the present nodes. Karpenter ignores a pod that names nodes, and takes a new node's labels
from the NodePool, so its placeholder avoids a label that the present nodes are given.

The filter verb refuses every placeholder. One never runs, and so never takes the room that it asked for.
"""

import hashlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import orjson

from extender.controllers.autoscaling.rules.annotations import FULL_PREFIX
from extender.controllers.autoscaling.rules.needs import HOSTNAME, Need, terms_of, with_terms
from extender.policy.autoscaler import AutoscalerKind
from extender.policy.install import install_of
from extender.policy.pod_keys import PLACEHOLDER_KEY
from extender.state.cluster import Cluster
from extender.state.fields import Json
from extender.state.node_info import NodeInfo
from extender.state.pod_info import PodInfo
from extender.state.pods import Pod

FOR_KEY = f"{PLACEHOLDER_KEY}-for"
_RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


class Placeholder(NamedTuple):
    info: PodInfo
    pod: Pod | None  # that it is for, unless that is gone
    kind: AutoscalerKind  # whose form it has
    zones: frozenset[str] | None
    hostnames: list[str]  # that it avoids

    def avoided(self, nodes: Iterable[NodeInfo]) -> frozenset[str]:
        label, hostnames = FULL_PREFIX + self.info.labels[PLACEHOLDER_KEY], set(self.hostnames)
        if self.kind is AutoscalerKind.KARPENTER:
            return frozenset(node.name for node in nodes if label in node.labels)
        return frozenset(node.name for node in nodes if _hostname(node) in hostnames)


def name_for(install: str, pod: PodInfo) -> str:
    """The same in every replica, so that a failover makes no twin."""
    digest = hashlib.sha256(f"{install}\n{pod.uid}".encode()).hexdigest()[:12]
    return f"slo-placeholder-{digest}"


def manifest(
    cluster: Cluster, need: Need, present: Iterable[NodeInfo], image: str, owner: Mapping[str, str] | None
) -> Json:
    """With an `owner`, Kubernetes deletes the placeholder even after an uninstall that ran no hook."""
    install, info = install_of(cluster.scheduler_name), need.pod.info
    ours: list[Json] = []
    if need.zones is not None:
        ours.append({"key": cluster.policy.zone_label, "operator": "In", "values": sorted(need.zones)})
    if cluster.policy.autoscaler.kind is AutoscalerKind.KARPENTER:
        # With NotIn, Karpenter would give the new node the label, with a value of its own choice.
        ours.append({"key": FULL_PREFIX + install, "operator": "DoesNotExist"})
    else:
        ours.append({"key": HOSTNAME, "operator": "NotIn", "values": sorted(map(_hostname, present))})
    terms = [[*term["matchExpressions"], *ours] for term in terms_of(need.constraints)]
    size = {"cpu": f"{need.size[0]}m", "memory": str(need.size[1])}
    size |= {name: str(amount) for name, amount in info.template.other_requests}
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
            "name": name_for(install, info),
            "labels": {PLACEHOLDER_KEY: install},
            "annotations": {FOR_KEY: f"{info.namespace}/{info.name}"},
            "ownerReferences": [{key: owner[key] for key in ("apiVersion", "kind", "name", "uid")}]
            if owner
            else [],
        },
        "spec": {
            "schedulerName": cluster.scheduler_name,
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": 0,
            "containers": [container],
            **with_terms(need.constraints, terms),
        },
    }


def placeholders_in(cluster: Cluster, namespace: str) -> list[Placeholder]:
    """This install's, the oldest first."""
    install = install_of(cluster.scheduler_name)
    found = [
        pod
        for pod in cluster.pods_by_name.get(namespace, {}).values()
        if pod.info.labels.get(PLACEHOLDER_KEY) == install and not pod.info.terminating
    ]
    return [_read(cluster, pod.info, install) for pod in sorted(found, key=lambda pod: pod.stage_since)]


def _read(cluster: Cluster, info: PodInfo, install: str) -> Placeholder:
    namespace, _, name = info.annotations.get(FOR_KEY, "").partition("/")
    pod = cluster.pods_by_name.get(namespace, {}).get(name)
    rules = [
        rule
        for term in terms_of(orjson.loads(info.template.rules.written))[:1]
        for rule in term.get("matchExpressions", ())
    ]
    # An admission webhook may have added rules, but ours are the last of their keys.
    by_key = {rule["key"]: rule.get("values", []) for rule in rules}
    zones = by_key.get(cluster.policy.zone_label)
    is_limited = pod and zones and (pod.settings.zone_cap or pod.info.claims)
    return Placeholder(
        info,
        pod if pod and name_for(install, pod.info) == info.name else None,
        AutoscalerKind.CLUSTER_AUTOSCALER if HOSTNAME in by_key else AutoscalerKind.KARPENTER,
        frozenset(zones or ()) if is_limited else None,
        by_key.get(HOSTNAME, []),
    )


def _hostname(node: NodeInfo) -> str:
    return node.labels.get(HOSTNAME, node.name)
