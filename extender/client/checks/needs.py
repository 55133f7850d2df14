"""The rights that an install needs. The chart's roles grant the same."""

from collections.abc import Iterator
from typing import NamedTuple

from extender._proto.status_pb2 import GetStatusResponse
from extender.client.install import is_bypassed, lease_name_of, policy_name_of, serve_flag
from extender.controllers.admission.registration import GROUP, KINDS
from extender.policy.autoscaler import AutoscalerKind
from extender.policy.document import Policy
from extender.state.autoscalers import STATUS_CONFIG_MAP
from extender.state.fields import Json

_LEASES = "leases.coordination.k8s.io"


class NeededRight(NamedTuple):
    purpose: str
    verbs: str
    resource: str  # as kubectl writes it: resource.group/subresource
    namespace: str = ""
    name: str = ""
    chart_value: str = ""  # the key under `rbac` that grants it

    def __str__(self) -> str:
        return " ".join(filter(None, (self.resource, self.name, self.namespace and f"in {self.namespace}")))


def needs_of(deployment: Json, status: GetStatusResponse | None, policy: Policy) -> Iterator[NeededRight]:
    """The most needed come first, since a long list is cut."""
    if lease := lease_name_of(deployment):
        yield NeededRight("elect a leader", "get list watch update", _LEASES, *lease)
        yield NeededRight("elect a leader", "create", _LEASES, lease.namespace)
    # One right of each role that kube-scheduler is bound to; their contents follow the cluster's version.
    yield NeededRight("run kube-scheduler (system:kube-scheduler)", "patch", "pods/status")
    yield NeededRight("run kube-scheduler (system:volume-scheduler)", "update", "persistentvolumeclaims")
    client_ca = "kube-system", "extension-apiserver-authentication"
    yield NeededRight("start kube-scheduler", "get", "configmaps", *client_ca)
    if not is_bypassed(deployment):
        yield from _of_extender(deployment, status)
        yield from _of_options(deployment["metadata"]["namespace"], status, policy)


def _of_extender(deployment: Json, status: GetStatusResponse | None) -> Iterator[NeededRight]:
    for resource in ("namespaces", "nodes", "pods", "persistentvolumeclaims", "persistentvolumes"):
        yield NeededRight("see the cluster", "list watch", resource)
    for resource in ("storageclasses", "csinodes", "csidrivers"):
        yield NeededRight("see where volumes can go", "list watch", f"{resource}.storage.k8s.io")
    yield NeededRight("see which resources devices serve", "list watch", "deviceclasses.resource.k8s.io")
    yield NeededRight("compare caps with HPAs", "list watch", "horizontalpodautoscalers.autoscaling")
    yield NeededRight("bind pods", "create", "pods/binding")
    yield NeededRight("wake refused pods", "get patch", "pods")
    yield NeededRight("write Events", "create", "events")
    if status is None or status.usage.source == "MetricsAPI":
        for resource in ("nodes", "pods"):
            yield NeededRight("read usage", "list", f"{resource}.metrics.k8s.io")
    lease = lease_name_of(deployment)
    if lease and serve_flag(deployment["spec"]["template"]["spec"], "--webhook-listen"):
        yield NeededRight(
            "adopt pods", "list watch patch", _LEASES, lease.namespace, f"{lease.name}-extender"
        )
    spec = deployment["spec"]["template"]["spec"]
    if stem := serve_flag(spec, "--webhook-configuration"):
        for route, kind in KINDS.items():
            yield NeededRight(
                "register the webhooks", "list watch patch", f"{kind}.{GROUP}", name=f"{stem}.{route}"
            )
    if secret := serve_flag(spec, "--webhook-secret"):
        yield NeededRight(
            "keep the webhooks' certificate", "list watch patch", "secrets", *secret.split("/", 1)
        )
    if policy := policy_name_of(deployment):
        namespace, name = policy
        yield NeededRight("read the policy", "get list watch", "configmaps", namespace, name)
        yield NeededRight("keep its state", "get list watch patch", "configmaps", namespace, f"{name}-status")
        for suffix in ("report", "report-days"):
            yield NeededRight("keep the report", "get patch", "configmaps", namespace, f"{name}-{suffix}")
        yield NeededRight("keep its state", "create", "configmaps", namespace)


def _of_options(namespace: str, status: GetStatusResponse | None, policy: Policy) -> Iterator[NeededRight]:
    if policy.hot_node_taint.enabled or (status and status.policy.taints_hot_nodes):
        yield NeededRight("taint hot nodes", "get patch", "nodes")
    if policy.autoscaler.kind is not AutoscalerKind.NONE:
        yield NeededRight("find Cluster Autoscaler", "list watch", "configmaps", name=STATUS_CONFIG_MAP)
        for resource in ("nodepools", "nodeclaims"):
            yield NeededRight("follow Karpenter", "list watch", f"{resource}.karpenter.sh")
        yield NeededRight("keep nodes from scale-down", "get patch", "nodes")
        yield NeededRight("ask for nodes", "list create delete", "pods", namespace)
    if policy.rebalance.enabled:
        yield NeededRight("rebalance", "create", "pods/eviction", chart_value="evictPods")
        yield NeededRight("rebalance", "list watch", "poddisruptionbudgets.policy", chart_value="evictPods")
        for resource in ("deployments.apps", "replicasets.apps", "statefulsets.apps", "jobs.batch"):
            yield NeededRight("see what workloads want", "list watch", resource)
