"""Finds the install in a cluster, and its leader."""

import socket
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import quote

from extender.client.access import ClusterAccess
from extender.client.target import ClientError
from extender.kube.errors import ApiError
from extender.kube.paths import LEASES, ObjectName, object_path
from extender.runtime.addresses import DEFAULT_GRPC
from extender.state.fields import Json, condition

LABEL = "app.kubernetes.io/name=slo-scheduler"
USUAL_NAME = "slo-scheduler"
_USUAL_NAMESPACES = ("slo-system", "kube-system")


class NoInstall(ClientError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}; give --install-namespace, --context or --server HOST:PORT")
        self.cause = cause


@dataclass(frozen=True)
class Install:
    deployment: Json | None  # None for a process that was started by hand
    pods: list[Json]
    lease: Json | None

    @property
    def holder(self) -> str:
        """The hostname of the scheduler that holds the lease, which in a pod is the pod's name."""
        identity: str = (self.lease or {}).get("spec", {}).get("holderIdentity") or ""
        return identity.rpartition("_")[0] or identity

    @property
    def leader(self) -> Json | None:
        return next((pod for pod in self.pods if _hostname(pod) == self.holder), None)

    @property
    def is_bypassed(self) -> bool:
        return self.deployment is not None and is_bypassed(self.deployment)

    @property
    def runs_here(self) -> bool:
        return self.leader is None and self.holder.lower() == socket.gethostname().lower()

    def pod_to_ask(self) -> Json:
        """The leader. While there is none, a standby knows everything but the decisions."""
        running = [pod for pod in self.pods if pod.get("status", {}).get("phase") == "Running"]
        if not running:
            metadata = (self.deployment or {}).get("metadata", {})
            name = f"{metadata.get('namespace')}/{metadata.get('name')}"
            raise ClientError(f"the Deployment {name} has no running pod; kubectl describe it to see why")
        return max(running, key=lambda pod: (_hostname(pod) == self.holder, _is_ready(pod)))


def _hostname(pod: Json) -> str:
    return str(pod["metadata"]["name"])[:63].rstrip("-.")


def _is_ready(pod: Json) -> bool:
    return condition(pod["status"], "Ready", "Pod.status").get("status") == "True"


def flag_values(pod_spec: Json, container_name: str, flag: str) -> Iterator[str]:
    for container in pod_spec.get("containers", ()):
        if container["name"] == container_name:
            words = [*container.get("command", ()), *container.get("args", ())]
            for word, following in zip(words, [*words[1:], ""], strict=False):
                if word == flag:
                    yield following
                elif word.startswith(f"{flag}="):
                    yield word.removeprefix(f"{flag}=")


def serve_flag(pod_spec: Json, flag: str) -> str | None:
    """The value of one of `serve`'s flags in the container `extender`."""
    return [None, *flag_values(pod_spec, "extender", flag)][-1]


def grpc_port(pod: Json) -> int:
    port = (serve_flag(pod["spec"], "--grpc-listen") or "").rpartition(":")[2]
    return int(port) if port.isdecimal() else DEFAULT_GRPC.port


def _pod_spec(deployment: Json) -> Json:
    return dict(deployment["spec"]["template"]["spec"])


def _annotation(deployment: Json, name: str) -> str | None:
    annotations: dict[str, str] = deployment["metadata"].get("annotations") or {}
    return annotations.get(f"slo-extender.io/{name}")


def is_bypassed(deployment: Json) -> bool:
    """It then has no extender, whose flags would name the scheduler and the lease."""
    return _annotation(deployment, "bypass") == "true"


def scheduler_name_of(deployment: Json) -> str:
    flag = serve_flag(_pod_spec(deployment), "--scheduler-name")
    return flag or _annotation(deployment, "scheduler-name") or USUAL_NAME


def _object_in_flag(deployment: Json, flag: str) -> ObjectName | None:
    namespace, _, name = (serve_flag(_pod_spec(deployment), flag) or "").partition("/")
    return ObjectName(namespace, name) if name else None


def lease_name_of(deployment: Json) -> ObjectName | None:
    if is_bypassed(deployment):
        return ObjectName(deployment["metadata"]["namespace"], deployment["metadata"]["name"])
    return _object_in_flag(deployment, "--lease")


def policy_name_of(deployment: Json) -> ObjectName | None:
    return _object_in_flag(deployment, "--policy-configmap")


async def _search(
    access: ClusterAccess, group: str, plural: str, selector: dict[str, str]
) -> tuple[list[Json], str]:
    """What was found, and in words where it was looked for."""

    async def items_in(namespace: str) -> list[Json]:
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        return list((await access.get(f"{group}{scope}/{plural}", selector))["items"])

    if namespace := access.target.install_namespace:
        return await items_in(namespace), f"in the namespace {namespace}"
    found: list[Json] = []
    likely = dict.fromkeys([*_USUAL_NAMESPACES, access.context.namespace])
    allowed = []
    for namespace in ("", *likely):
        try:
            found += await items_in(namespace)
        except ApiError as error:
            if error.status != 403:
                raise
        else:
            if not namespace:
                return found, "in any namespace"
            allowed.append(namespace)
    if not allowed:
        return [], f"that you may list, cluster-wide or in {', '.join(likely)}"
    return found, f"in {', '.join(allowed)} (you may not list them cluster-wide)"


async def _lease_of(access: ClusterAccess, deployment: Json) -> Json | None:
    name = lease_name_of(deployment)
    if name is None:
        return None
    try:
        return dict(await access.get(object_path("leases", *name, group=LEASES)))
    except ApiError as error:
        if error.status == 404:
            return None
        raise


def _choose(deployments: list[Json], scheduler_name: str | None) -> Json:
    named = [each for each in deployments if scheduler_name_of(each) == (scheduler_name or USUAL_NAME)]
    candidates = named if named or scheduler_name else deployments
    if len(candidates) == 1:
        return candidates[0]
    listed = ", ".join(
        f"{scheduler_name_of(each)} in {each['metadata']['namespace']}" for each in deployments
    )
    raise ClientError(f"the installs are {listed}; choose one with --scheduler-name or --install-namespace")


async def find_install(access: ClusterAccess) -> Install:
    deployments, where = await _search(access, "/apis/apps/v1", "deployments", {"labelSelector": LABEL})
    if deployments:
        deployment = _choose(deployments, access.target.scheduler_name)
        labels = deployment["spec"]["selector"].get("matchLabels", {})
        selector = ",".join(f"{key}={value}" for key, value in labels.items()) or LABEL
        pods = await access.get(
            object_path("pods", deployment["metadata"]["namespace"]), {"labelSelector": selector}
        )
        return Install(deployment, pods["items"], await _lease_of(access, deployment))
    name = access.target.scheduler_name or USUAL_NAME
    leases, _ = await _search(access, LEASES, "leases", {"fieldSelector": f"metadata.name={name}"})
    for lease in leases:
        if (install := Install(None, [], lease)).runs_here:
            return install
    raise NoInstall(
        f"context {access.context.name} has no Deployment labelled {LABEL} {where}, and no lease {name} "
        "held by this host"
    )
