"""Whether kube-scheduler and the cluster agree on dynamic resource allocation."""

from extender.client.access import ClusterAccess
from extender.client.checks.deployment import BY_HAND
from extender.client.checks.scheduler import SchedulerSetup, minor_of, scheduler_in
from extender.client.install import Install
from extender.inspection.health.finding import Finding, Result
from extender.kube.errors import KubeError

_GATE = "DynamicResourceAllocation"
_GROUP = "resource.k8s.io"
_ON_BY_DEFAULT_FROM = 34
# The one version of the API that each kube-scheduler watches, whatever it emulates. Later ones watch v1.
_WATCHED = {30: "v1alpha2", 31: "v1alpha3", 32: "v1beta1", 33: "v1beta1"}


async def check_dra(access: ClusterAccess, install: Install) -> Finding:
    if install.deployment is None:
        return Finding("dra", Result.SKIP, BY_HAND)
    try:
        groups = (await access.get("/apis"))["groups"]
    except KubeError as error:
        return Finding("dra", Result.SKIP, f"The cluster's APIs cannot be listed: {error}.")
    served = [each["version"] for group in groups if group["name"] == _GROUP for each in group["versions"]]
    return dra_of(scheduler_in(install.deployment["spec"]["template"]["spec"]), served)


def dra_of(scheduler: SchedulerSetup | None, served: list[str]) -> Finding:
    binary = scheduler and minor_of(scheduler.tag)
    if scheduler is None or not binary:
        return Finding("dra", Result.SKIP, "No image's tag gives kube-scheduler's version.")
    is_on = scheduler.feature_gates.get(_GATE, (scheduler.emulated or binary) >= _ON_BY_DEFAULT_FROM)
    watched = _WATCHED.get(binary, "v1")
    if (watched in served) if is_on else not served:
        state = "on" if is_on else "off"
        message = f"Dynamic resource allocation is {state} in both the cluster and kube-scheduler."
        return Finding("dra", Result.OK, message)
    if is_on:
        message = (
            f"kube-scheduler waits for {_GROUP}/{watched}, which the cluster lacks, so it places no pod."
        )
    else:
        message = (
            "Dynamic resource allocation is on in the cluster and off in kube-scheduler, "
            "so a pod can be bound to a node without its device."
        )
    steps = [f"scheduler.featureGates.{_GATE}={str(bool(served)).lower()}"]
    if served and watched not in served:
        steps.append(f"the scheduler.image.tag of a release that uses {_GROUP}/{served[0]}")
    return Finding("dra", Result.FAIL, message, f"Run helm upgrade with {' and '.join(steps)}.")
