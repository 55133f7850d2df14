"""The replicas and their lease."""

from collections.abc import Iterator

from extender.client.install import Install, lease_name_of
from extender.inspection.health.finding import Finding, Result
from extender.state.fields import condition, moment
from extender.wording import counted, duration

BY_HAND = "The extender was started by hand, so there is no Deployment to check."


def check_replicas(install: Install) -> Iterator[Finding]:
    if install.deployment is None:
        yield Finding("replicas", Result.SKIP, BY_HAND)
        return
    metadata, wanted = install.deployment["metadata"], install.deployment["spec"].get("replicas", 1)
    ready = sum(
        condition(pod.get("status", {}), "Ready", "Pod.status").get("status") == "True"
        for pod in install.pods
        if "deletionTimestamp" not in pod["metadata"]
    )
    message = f"{metadata['namespace']}/{metadata['name']} has {ready} of {counted(wanted, 'replica')} ready."
    if not wanted:
        yield Finding("replicas", Result.FAIL, message, "Scale it up: until then no pod is placed.")
    elif ready < wanted:
        fix = f"See why: kubectl describe pods -n {metadata['namespace']}"
        yield Finding("replicas", Result.WARN if ready else Result.FAIL, message, fix)
    elif wanted == 1:
        yield Finding("replicas", Result.WARN, message, "Run two, or no pod is placed while it restarts.")
    else:
        yield Finding("replicas", Result.OK, message)


def check_lease(install: Install, now: float) -> Finding:
    logs = "The log of the container kube-scheduler says why."
    if install.deployment and lease_name_of(install.deployment) is None:
        if install.deployment["spec"].get("replicas", 1) > 1:
            fix = "Give serve --lease NS/NAME, with the scheduler's own lease."
            return Finding("lease", Result.FAIL, "There is no --lease, so every replica writes.", fix)
        return Finding("lease", Result.OK, "One replica needs none.")
    if install.lease is None or not install.holder:
        return Finding("lease", Result.FAIL, "No scheduler holds the lease, so no pod is placed.", logs)
    spec, metadata = install.lease["spec"], install.lease["metadata"]
    held = f"{metadata['namespace']}/{metadata['name']} is held by {install.holder}"
    renewed_at = moment(spec, "renewTime", "Lease.spec")
    if renewed_at is None or now - renewed_at > spec.get("leaseDurationSeconds", 15):
        since = f" for {duration(now - renewed_at)}" if renewed_at else ""
        return Finding("lease", Result.FAIL, f"{held}, which has not renewed it{since}.", logs)
    if install.leader is None and not install.runs_here:
        fix = "If that outlasts a rollout, another scheduler uses the same lease: give each its own."
        return Finding("lease", Result.FAIL, f"{held}, which is none of this install's pods.", fix)
    return Finding("lease", Result.OK, f"{held}.")
