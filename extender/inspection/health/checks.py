"""The checks that need only the extender's status."""

import math
from collections.abc import Iterator

from extender import __version__
from extender._proto.status_pb2 import (
    FailedController,
    GetStatusResponse,
    HpaOverCap,
    NodeStatus,
    SloStatus,
    TightCap,
)
from extender.inspection.health.finding import Finding, Result, problems_or_ok
from extender.placement.caps import GROUP_HINT
from extender.policy.autoscaler import AutoscalerKind, describe_found
from extender.policy.discovered import FROM_THE_POLICY, NO_POD_HINTS
from extender.wording import counted, duration, listed

# metrics-server's own period, which a sample's age includes however often we poll.
_SOURCE_LAG_SECONDS = 60.0
_LONG_WAIT_SECONDS = 60.0
_MODES_THAT_ONLY_RECORD = {"Audit": "nothing is refused", "Observe": "no pod is adopted or refused"}
_USAGE_HINTS = {
    "MetricsAPI": "Check metrics-server: kubectl top nodes.",
    "Prometheus": "Check that the utilization queries give a series for each node, and their nodeLabel.",
}
_POD_USAGE_HINTS = {
    "MetricsAPI": "Check metrics-server: kubectl top pods -n NAMESPACE.",
    "Prometheus": "Check that cAdvisor's series have the labels namespace, pod and container, or set "
    "utilization.queries.podCpu and podMemory.",
}


def check_release(status: GetStatusResponse) -> Finding:
    message = f"The extender is {status.version}, and this command is {__version__}."
    if status.version.split(".")[:2] == __version__.split(".")[:2]:
        return Finding("version", Result.OK, message)
    return Finding("version", Result.WARN, message, "Use the same release, or some checks may be wrong.")


def check_running(status: GetStatusResponse) -> Iterator[Finding]:
    if status.api_problem:
        message = f"The API server does not answer, so these figures may be old: {status.api_problem}"
        yield Finding("extender", Result.FAIL, message)
    if status.why_not_ready:
        message = f"{status.identity} is not ready, so its own checks did not run: {status.why_not_ready}"
        yield Finding("extender", Result.FAIL, message)
        return
    if status.leader:
        yield Finding("extender", Result.OK, f"{status.identity} is ready, and is the leader.")
    else:
        fix = "If no other replica leads, see the lease."
        yield Finding("extender", Result.WARN, f"{status.identity} is ready, but is a standby.", fix)
    yield from problems_or_ok(
        "controllers", _controller_failures(status), "None has failed in the last hour."
    )
    policy = status.policy
    yield from problems_or_ok(
        "policy", _policy_problems(status), f"{policy.version} from {policy.source} is in force."
    )
    yield from _check_usage(status)
    yield _check_zones(status)
    yield _check_autoscaler(status)
    slos = (error for slo in status.slos for error in _slo_problems(slo, status))
    fine = "Each SLO matches pods, and its queries are answered." if status.slos else "The policy has none."
    yield from problems_or_ok("slos", slos, fine)
    yield from problems_or_ok("caps", _cap_problems(status), "Every zone cap has room for its group's pods.")
    fine = f"No pod has been Pending for {duration(_LONG_WAIT_SECONDS)}."
    yield from problems_or_ok("pending", _long_waits(status), fine)


def _cap_problems(status: GetStatusResponse) -> Iterator[Finding]:
    yield from map(_tight, status.tight_caps)
    for each in status.hpas_over_caps:
        fix = f"{_cap_fix(each.pods, each.zones)} Or lower maxReplicas."
        yield Finding("caps", Result.WARN, describe_hpa_over_cap(each), fix)
    if alone := status.pods_alone_under_cap:
        message = (
            f"A zone cap cannot bind, since each of these is the only pod of its group: {listed(alone)}."
        )
        yield Finding("caps", Result.WARN, message, GROUP_HINT)


def _long_waits(status: GetStatusResponse) -> Iterator[Finding]:
    for each in status.pending:
        if (seconds := max(each.pending_seconds, each.waited_seconds)) >= _LONG_WAIT_SECONDS:
            others = f" (and {each.pods - 1:,} more of its workload)" if each.pods > 1 else ""
            why = f"{each.cause}. {each.detail}".strip()
            message = f"{each.namespace}/{each.pod}{others} has waited {duration(seconds)}. {why}"
            fix = f"See what would change that: kubectl slo explain {each.pod} -n {each.namespace}"
            yield Finding("pending", Result.FAIL, message, fix)


def describe_failure(failed: FailedController, status: GetStatusResponse) -> str:
    ago = duration(status.at.seconds - failed.failed_at.seconds)
    times = counted(failed.failures, "time")
    return f"The controller {failed.name} failed {times}, last {ago} ago: {failed.error}"


def _controller_failures(status: GetStatusResponse) -> Iterator[Finding]:
    fix = "It is restarted, and placement goes on. The extender's log has the traceback."
    for each in status.failed_controllers:
        if status.at.seconds - each.failed_at.seconds < 3600:
            yield Finding(
                "controllers",
                Result.FAIL if each.failing else Result.WARN,
                describe_failure(each, status),
                fix,
            )


def _policy_problems(status: GetStatusResponse) -> Iterator[Finding]:
    policy = status.policy
    for error in policy.faults:
        fix = f"Fix {policy.source}; until then {policy.version} stays in force."
        yield Finding("policy", Result.FAIL, f"The latest edit was rejected: {error}", fix)
    for warning in policy.warnings:
        yield Finding("policy", Result.WARN, warning)
    if effect := _MODES_THAT_ONLY_RECORD.get(policy.mode):
        yield Finding(
            "policy", Result.WARN, f"The mode is {policy.mode}: {effect}.", "Enforce applies the rules."
        )


def _check_usage(status: GetStatusResponse) -> Iterator[Finding]:
    usage, nodes = status.usage, status.nodes
    fix = _USAGE_HINTS.get(usage.source, "")
    if usage.problem:
        yield Finding("usage", Result.WARN, f"The last poll failed: {usage.problem}")
    if usage.pod_problem:
        message = f"Estimates fall back on requests, since {usage.pod_problem}."
        yield Finding("usage", Result.WARN, message, _POD_USAGE_HINTS.get(usage.source, ""))
    if not nodes:
        yield Finding("usage", Result.FAIL, "The cluster has no nodes.")
        return
    ages = [node.sample_age_seconds for node in nodes if node.HasField("headroom")]
    message = f"{len(ages):,} of {counted(len(nodes), 'node')} have a fresh sample"
    message += f"; the oldest is {duration(max(ages))} old." if ages else "."
    blind = [node for node in nodes if not node.HasField("headroom")]
    if blind:
        names = list(map(_with_age, blind))
        fate = "refused" if usage.when_stale == "Reject" else "evaluated by estimates"
        message += f" These are {fate}: {listed(names)}."
        yield Finding("usage", Result.WARN if ages else Result.FAIL, message, fix)
    elif max(ages) > 2 * usage.interval_seconds + _SOURCE_LAG_SECONDS:
        polled = f"It is polled every {duration(usage.interval_seconds)}, so the source lags."
        yield Finding("usage", Result.WARN, f"{message} {polled}", fix)
    else:
        yield Finding("usage", Result.OK, message)


def _with_age(node: NodeStatus) -> str:
    age = (
        f"{duration(node.sample_age_seconds)} old" if node.HasField("sample_age_seconds") else "never sampled"
    )
    return f"{node.name} ({age})"


def _check_zones(status: GetStatusResponse) -> Finding:
    label, nodes = status.policy.zone_label, status.nodes
    if not nodes:
        return Finding("zones", Result.SKIP, "The cluster has no nodes.")
    if down := [zone.name for zone in status.zones if zone.HasField("down_since")]:
        fix = "Repair or replace its nodes. zoneOutage.widen says which zone caps are widened meanwhile."
        return Finding("zones", Result.WARN, f"The zone {listed(down)} is down: no node there is Ready.", fix)
    if unlabelled := [node.name for node in nodes if not node.zone]:
        some = f"{len(unlabelled):,} of {counted(len(nodes), 'node')}"
        message = f"{some} have no label {label}, so no capped pod can use them: {listed(unlabelled)}."
        return Finding("zones", Result.WARN, message, "Label them, or set zoneLabel in the policy.")
    sizes = [f"{zone.name} has {zone.nodes:,}" for zone in status.zones]
    return Finding("zones", Result.OK, f"Every node has a zone: {listed(sizes)}.")


def _check_autoscaler(status: GetStatusResponse) -> Finding:
    kind, found = status.autoscaler.kind, list(status.autoscaler.found)
    message = f"{describe_found(found)}, and autoscaler.kind is {kind}."
    if kind != AutoscalerKind.AUTO and set(found) - {kind}:
        harm = (
            "An autoscaler that it leaves out adds no node for a pod that we refuse, and removes needed ones."
        )
        return Finding("autoscaler", Result.WARN, f"{message} {harm}", "Set autoscaler.kind to Auto.")
    return Finding("autoscaler", Result.OK, message)


def _slo_problems(slo: SloStatus, status: GetStatusResponse) -> Iterator[Finding]:
    if slo.selects_no_pod:
        where = f" in the namespace {slo.namespace}" if slo.namespace else ""
        fix = NO_POD_HINTS[slo.source != FROM_THE_POLICY]
        yield Finding("slos", Result.WARN, f"{slo.name} matches no pod{where}.", fix)
    elif (others := slo.pods_of_other_schedulers) and status.policy.mode != "Observe":
        message = f"{slo.name}: another scheduler places {others:,} of its {counted(slo.pods, 'pod')}."
        fix = (
            f"Give them schedulerName: {status.scheduler_name}, "
            "or label their namespace slo-extender.io/enabled=true and restart them."
        )
        yield Finding("slos", Result.WARN, message, fix)
    if slo.budget.problem:
        fate = "the last one stands" if slo.budget.HasField("remaining") else "it protects nothing"
        yield Finding(
            "slos", Result.WARN, f"{slo.name}: its budget cannot be read, so {fate}: {slo.budget.problem}"
        )
    for objective in slo.objectives:
        if objective.problem and objective.problem != slo.budget.problem:
            message = (
                f"{slo.name}: its {objective.signal.replace('_', ' ')} cannot be read: {objective.problem}"
            )
            yield Finding("slos", Result.WARN, message)


def _tight(cap: TightCap) -> Finding:
    room = cap.max_pods_per_zone * cap.zones
    message = (
        f"{cap.kind} {cap.name} in {cap.namespace} has {counted(cap.pods, 'pod')}, but a cap of "
        f"{cap.max_pods_per_zone} in {counted(cap.zones, 'zone')} admits {room:,}."
    )
    if not cap.zones:
        return Finding("caps", Result.FAIL, message, "Give the nodes zone labels, or remove the cap.")
    return Finding("caps", Result.FAIL, message, _cap_fix(cap.pods, cap.zones))


def _cap_fix(pods: int, zones: int) -> str:
    return f"Raise the cap to {math.ceil(pods / zones)}, or to a share of {math.ceil(100 / zones)}%."


def describe_hpa_over_cap(hpa: HpaOverCap) -> str:
    room = hpa.max_pods_per_zone * hpa.zones
    return (
        f"The HPA {hpa.namespace}/{hpa.name} may bring its group to {counted(hpa.pods, 'pod')}, but a cap of "
        f"{hpa.max_pods_per_zone} in {counted(hpa.zones, 'zone')} admits {room:,}, "
        f"so {hpa.pods - room:,} would wait."
    )
