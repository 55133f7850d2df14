"""Version skew between kube-scheduler and the API server, and between replicas."""

from collections.abc import Iterator

from extender.client.access import ClusterAccess
from extender.client.checks.deployment import BY_HAND
from extender.client.checks.scheduler import SchedulerSetup, minor_of, scheduler_in
from extender.client.install import Install
from extender.inspection.health.finding import Finding, Result
from extender.kube.errors import KubeError
from extender.state.fields import Json
from extender.wording import listed


async def check_skew(access: ClusterAccess, install: Install) -> list[Finding]:
    if install.deployment is None:
        return [Finding("skew", Result.SKIP, BY_HAND)]
    try:
        server = await access.get("/version")
    except KubeError as error:
        return [Finding("skew", Result.SKIP, f"The API server's version cannot be read: {error}.")]
    specs = [install.deployment["spec"]["template"]["spec"], *(pod["spec"] for pod in install.pods)]
    return list(skew_of(specs, server))


def skew_of(pod_specs: list[Json], server: Json) -> Iterator[Finding]:
    """`server` is the API server's /version."""
    schedulers = filter(None, map(scheduler_in, pod_specs))
    findings = dict.fromkeys(_scheduler_skew(each, server) for each in schedulers)
    yield from findings or [Finding("skew", Result.SKIP, "The pods have no container named kube-scheduler.")]
    extenders = {
        each["image"] for spec in pod_specs for each in spec["containers"] if each["name"] == "extender"
    }
    if len(extenders) > 1:
        message = f"The extender has several images: {listed(sorted(extenders))}."
        yield Finding(
            "skew", Result.WARN, message, "A rollout is under way or stuck: kubectl rollout status."
        )


def _described(version: str, minor: int) -> str:
    return version if minor_of(version) == minor else f"{version} emulating 1.{minor}"


def _scheduler_skew(scheduler: SchedulerSetup, server: Json) -> Finding:
    binary = server["gitVersion"]
    # Before 1.33 there is no emulationMinor, and minor is the emulated one.
    theirs = minor_of(f"1.{server.get('emulationMinor') or server.get('minor')}") or minor_of(binary)
    ours = scheduler.minor
    if ours is None or theirs is None:
        message = f"Cannot compare the image {scheduler.image} with the API server's {binary}."
        return Finding("skew", Result.SKIP, message)
    message = (
        f"kube-scheduler is {_described(scheduler.tag or scheduler.image, ours)}, "
        f"and the API server is {_described(binary, theirs)}."
    )
    if ours == theirs:
        return Finding("skew", Result.OK, message)
    if theirs != minor_of(binary):
        fix = f"Run helm upgrade with --set-string scheduler.emulatedVersion=1.{theirs}, and no pinned image."
    else:
        value = "scheduler.emulatedVersion" if scheduler.emulated else "scheduler.image.tag"
        fix = f"Run helm upgrade with {value} unset, and the chart follows the cluster."
    if ours == theirs - 1:
        return Finding("skew", Result.WARN, f"{message} That is allowed until the next upgrade.", fix)
    rule = "It may not be newer, nor more than one minor version older."
    return Finding("skew", Result.FAIL, f"{message} {rule}", fix)
