"""Runs every check that can be run. A broken extender must not hide the checks that say why it is broken."""

import time

from extender._proto.status_pb2 import GetStatusRequest, GetStatusResponse
from extender.client.access import ClusterAccess, cluster_access
from extender.client.checks.deployment import check_lease, check_replicas
from extender.client.checks.dra import check_dra
from extender.client.checks.released import check_released
from extender.client.checks.rights import check_rights
from extender.client.checks.versions import check_skew
from extender.client.connection import connected, connected_to
from extender.client.install import Install, NoInstall, find_install
from extender.client.target import ClientError, Target
from extender.inspection.health.checks import check_release, check_running
from extender.inspection.health.finding import Finding, Result

_BYPASSED = Finding(
    "extender",
    Result.WARN,
    "The install is in bypass: kube-scheduler alone places pods, and no rule of the policy applies.",
    "Once the extender's image works, run helm upgrade with --reuse-values --set bypass=false.",
)


async def examine(target: Target) -> list[Finding]:
    # The default kubeconfig need not be that of the cluster which --server serves.
    if target.server and not (target.kubeconfig or target.context):
        return await _examine_server(target, "With --server, this needs --kubeconfig or --context.")
    async with cluster_access(target) as access:
        try:
            install = await find_install(access)
        except NoInstall as absent:
            if not target.server:
                raise
            return await _examine_server(target, f"The {absent.cause}.")
        return await _examine_install(access, install)


async def _examine_server(target: Target, why_skipped: str) -> list[Finding]:
    async with connected(target) as stub:
        status = await stub.GetStatus(GetStatusRequest(), timeout=target.timeout)
    skipped = [
        Finding(check, Result.SKIP, why_skipped)
        for check in ("replicas", "rbac", "lease", "skew", "dra", "surges")
    ]
    return [*skipped, check_release(status), *check_running(status)]


async def _examine_install(access: ClusterAccess, install: Install) -> list[Finding]:
    read_at, status = time.time(), None
    try:
        status = None if install.is_bypassed else await _status(access, install)
    except ClientError as error:
        fix = (
            "If pods wait and it cannot be fixed now, run helm upgrade with --reuse-values --set bypass=true."
        )
        running = [Finding("extender", Result.FAIL, f"Its own checks did not run: {error}.", fix)]
    else:
        running = [check_release(status), *check_running(status)] if status else [_BYPASSED]
    if status:
        # The lease is renewed by the clock of the leader's pod, which this machine's need not match.
        read_at += status.at.ToMilliseconds() / 1000 - time.time()
    return [
        *check_replicas(install),
        *await check_rights(access, install, status),
        check_lease(install, read_at),
        *await check_skew(access, install),
        await check_dra(access, install),
        await check_released(access, status is not None, read_at),
        *running,
    ]


async def _status(access: ClusterAccess, install: Install) -> GetStatusResponse:
    target = access.target
    async with connected(target) if target.server else connected_to(access, install) as stub:
        return await stub.GetStatus(GetStatusRequest(), timeout=target.timeout)
