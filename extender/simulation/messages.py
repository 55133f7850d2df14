"""Puts a diagnosis into words, with the numbers that the scheduler's constant reasons leave out."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from extender.evaluation.demand import REASONS, Verdict
from extender.evaluation.evaluator import Evaluator, LastResort, Verdicts
from extender.evaluation.evidence import GUESS_SECONDS
from extender.policy.document import Policy
from extender.policy.pod_keys import ESTIMATE_KEYS
from extender.simulation.diagnosis import Diagnosis, Filter, Reason, Shortage
from extender.state.cluster import Cluster
from extender.state.node_columns import Mask
from extender.state.node_info import NodeInfo
from extender.state.pods import Pod
from extender.state.samples import RESOURCE_NAMES, RESOURCES
from extender.state.table import Rows
from extender.wording import counted, duration, listed, percent, quantity

_NODES_SHOWN = 3
_ZONES_SHOWN = 6
# What to do about a filter, where that is the same for every node.
FIXES = {
    Filter.HOST_PORT: "Choose another host port than {}, use a Service instead, or add a node.",
    Filter.VOLUME_IN_USE: "Stop the pod that uses the claim {}, or give this pod a claim of its own.",
    Filter.VOLUME_LIMIT: "Add a node, or move a pod that has volumes of {}.",
    Filter.VOLUME_UNBOUND: "See the Events of the claim {}, and its StorageClass's allowedTopologies.",
    Filter.VOLUME_NODE: "A bound volume ties the pod to its node. Bring that node back, or move the data.",
    Filter.VOLUME_ZONE: "A bound volume ties the pod to its zone. Add a node there, or move the data.",
    Filter.TOPOLOGY_SPREAD: (
        "Make room in the {} that has the fewest matching pods, and check that each node has that label. "
        "Or raise maxSkew, or set whenUnsatisfiable to ScheduleAnyway."
    ),
    Filter.POD_AFFINITY: "Start a pod that the rule selects in a {} with room, or make the rule preferred.",
    Filter.POD_ANTI_AFFINITY: "Add a node in another {}, run fewer replicas, or make the rule preferred.",
}
HEADLINES = {
    Verdict.CEILING: "Over the ceiling",
    Verdict.NODE_SIGNAL: "Node signal over its max",
    Verdict.ZONE_CAP: "Zone cap reached",
    Verdict.NO_ZONE: "No zone label",
    Verdict.STALE: "No fresh usage sample",
}


def describe_refusal(cluster: Cluster, evaluator: Evaluator, pod: Pod, rows: Rows, verdicts: Verdicts) -> str:
    settings = pod.settings
    slo = f", SLO {settings.slo.name}" if settings.slo else ""
    parts = [f"None of the {len(rows)} node(s) offered can take this pod (class {settings.class_name}{slo})."]
    for verdict in map(Verdict, np.unique(verdicts).tolist()):
        refused = rows[verdicts == verdict]
        parts.append(f"{len(refused)} {describe_cause(cluster, evaluator, verdict, refused)}.")
    if Verdict.CEILING in verdicts or Verdict.NODE_SIGNAL in verdicts:
        parts[1:1] = describe_replacement(evaluator)  # first, since a long Event is cut
        parts += describe_estimates(cluster, pod) if Verdict.CEILING in verdicts else ()
        table = evaluator.table
        after = min(settings.on(table.pools[each]).relax_after for each in set(table.pool[rows].tolist()))
        if after == math.inf:
            parts.append("This pod's ceiling is never relaxed.")
        else:
            parts.append(f"The ceiling is relaxed {after:g}s after the first refusal.")
    return " ".join(parts)


def cause_of_wait(evaluator: Evaluator) -> str:
    """Tells apart the refusals of one pod that each deserve an Event."""
    evidence = evaluator.evidence
    if evidence is None or evidence.succession is None:
        return ""
    return "growth" if evidence.replacement is None else "drain" if evidence.succession.is_drain else "surge"


def describe_replacement(evaluator: Evaluator) -> Iterator[str]:
    """Why a pod that has a predecessor waits all the same, and what to change."""
    evidence = evaluator.evidence
    if evidence is None or (succession := evidence.succession) is None:
        return
    old, limit = succession.predecessor, evidence.cluster.policy.relax_limit
    limits = f"relaxLimit (cpu {percent(limit.cpu)}, memory {percent(limit.memory)})"
    if (resource := evidence.outgrown_resource) is not None:
        word = RESOURCE_NAMES[resource]
        used, before = (
            quantity(word, evidence.measured[resource] or 0),
            quantity(word, succession.peak_before[resource]),
        )
        yield (
            f"Its release is measured to use {used} of {word} where the last used {before}, so it waits "
            "for room as a scale-out does. Roll it back, or add a node."
        )
    elif succession.is_drain:
        room = "room under its ceiling"
        if evaluator.demand.can_relax:
            room = f"a node that stays under {limits} and runs no pod that never relaxes"
        yield (
            f"It replaces {old.name}, so a drain of {old.node} is waiting for it. It needs {room}. "
            f"Add a node, or put {old.node} back in service."
        )
    elif old.uid not in evidence.cluster.pods:
        yield (
            f"It replaces {old.name}, but {old.node} has no place for it, and every other node would go over "
            f"{limits}. Add a node."
        )
    elif evidence.cluster.pods[old.uid].info.terminating:
        yield f"It replaces {old.name}, and takes its place once that is gone: no node can run both."
    else:
        yield (
            f"It replaces {old.name}, but no node can run both and stay under {limits}. Set the rollout's "
            "maxSurge to 0 and maxUnavailable to 1, raise relaxLimit, or add a node."
        )


def describe_estimates(cluster: Cluster, pod: Pod, resources: Iterable[int] = RESOURCES) -> Iterator[str]:
    """Where the pod counts for more than its request: why, and for how long."""
    profiles = cluster.estimates.profiles_of(pod.profile_key)
    for resource in resources:
        word, stated = RESOURCE_NAMES[resource], pod.settings.estimate[resource]
        estimate, request = (quantity(word, each[resource]) for each in (pod.estimate, pod.request))
        opening = f"The pod's {word} estimate is {estimate}, against a request of {request}"
        if pod.estimate[resource] <= pod.request[resource]:
            continue
        if stated is not None and pod.estimate[resource] <= stated:
            yield f"{opening}, because its {ESTIMATE_KEYS[resource]} says so."
        elif profiles and pod.workload:
            is_recent = profiles[resource].latest >= profiles[resource].level - 1
            when = "when they were last measured" if is_recent else "at their peaks of the last week"
            yield (
                f"{opening}: it was learned from what the pods of {pod.workload.name} used {when}. After "
                f"{GUESS_SECONDS:g}s it is evaluated by what the pods of its revision use then. If none "
                "runs, one is placed by its request and measured."
            )


def describe_load(cluster: Cluster, evaluator: Evaluator, rows: Rows) -> str:
    """The sum behind the ceiling rule, for the nodes that come nearest to it and their tighter resource."""
    table, demand = evaluator.table, evaluator.demand
    shares = evaluator.projected(rows)
    ceilings = np.minimum(table.ceiling[:, rows], evaluator.own_ceilings(rows))
    excess = shares - ceilings
    lines = []
    for index in np.argsort(excess.max(axis=0), kind="stable")[:_NODES_SHOWN]:
        resource, row = int(excess[:, index].argmax()), int(rows[index])
        size, total, ceiling = (
            table.allocatable[resource, row],
            shares[resource, index],
            ceilings[resource, index],
        )
        own, in_flight = demand.estimate[resource] / size, table.in_flight[resource, row] / size
        basis = (
            "measured"
            if table.sampled_at[resource, row] >= demand.fresh_since
            else "estimated (no fresh sample)"
        )
        lines.append(
            f"{cluster.nodes.at(row).name} {RESOURCE_NAMES[resource]} "
            f"{percent(max(0.0, total - own - in_flight))} {basis} + {percent(in_flight)} in flight + "
            f"{percent(own)} this pod = {percent(total)}, ceiling {percent(ceiling)}"
            + (
                " (set by a pod already there)"
                if ceiling < evaluator.own_ceilings(rows)[resource, index]
                else ""
            )
        )
    return "; ".join(lines)


def describe_signals(cluster: Cluster, evaluator: Evaluator, rows: Rows) -> str:
    nodes = map(cluster.nodes.at, rows[:_NODES_SHOWN].tolist())
    since = evaluator.demand.fresh_since
    return "; ".join(
        f"{node.name} has {each.in_words()}" for node in nodes for each in node.signals_over(since)
    )


def describe_cause(cluster: Cluster, evaluator: Evaluator, verdict: Verdict, rows: Rows) -> str:
    if verdict is Verdict.CEILING:
        return f"over the ceiling: {describe_load(cluster, evaluator, rows)}"
    if verdict is Verdict.NODE_SIGNAL:
        return f"refused by a node signal: {describe_signals(cluster, evaluator, rows)}"
    if verdict is Verdict.ZONE_CAP:
        names, counts = cluster.nodes.topology.zone_names, evaluator.demand.siblings_per_zone
        zones = np.unique(evaluator.table.zone[rows])[:_ZONES_SHOWN]
        held = ", ".join(sorted(f"{names[zone]} has {counts[zone]}" for zone in zones))
        return f"in a zone at the cap of {evaluator.demand.zone_cap} pod(s): {held}"
    if verdict is Verdict.NO_ZONE:
        return f"without the label {cluster.policy.zone_label}, which a zone cap needs"
    if verdict is Verdict.STALE:
        return f"with no usage sample from the last {cluster.policy.utilization.stale_after:g}s"
    if verdict is Verdict.ROOM_KEPT:
        return "with too little room by requests beside what is kept for a pod that is being moved"
    return "not yet known to slo-extender"


def describe_briefly(cluster: Cluster, evaluator: Evaluator, verdict: Verdict, rows: Rows) -> str:
    nodes, table = counted(len(rows), "node"), evaluator.table
    if verdict is Verdict.CEILING:
        excess = evaluator.projected(rows) - np.minimum(table.ceiling[:, rows], evaluator.own_ceilings(rows))
        nearest = rows[[excess.max(axis=0).argmin()]]
        return f"{nodes} would go over. Nearest: {describe_load(cluster, evaluator, nearest)}."
    if verdict is Verdict.NODE_SIGNAL:
        return f"{nodes} with a signal: {describe_signals(cluster, evaluator, rows)}."
    if verdict is Verdict.ZONE_CAP:
        names, siblings = cluster.nodes.topology.zone_names, evaluator.demand.siblings_per_zone
        zones = np.flatnonzero(np.bincount(table.zone[rows])).tolist()
        held = listed(sorted(f"{names[zone]} has {siblings[zone]}" for zone in zones))
        return f"{nodes} in zones at the cap of {evaluator.demand.zone_cap}: {held}."
    return f"{len(rows):,} {REASONS[verdict]}."


def describe_no_node(cluster: Cluster, diagnosis: Diagnosis, among: Mask) -> str:
    """Why none of these nodes takes the pod. Each counts under the first rule that refuses it."""
    parts, left = [], among.copy()
    for refusal in diagnosis.stock.refusals:
        if len(rows := np.flatnonzero(refusal.nodes & left)):
            parts.append(f"{counted(len(rows), 'node')}: {describe_reason(refusal.reason(int(rows[0])))}.")
            left[rows] = False
    for verdict in map(Verdict, np.unique(diagnosis.verdicts).tolist()):
        rows = diagnosis.rows[diagnosis.verdicts == verdict]
        parts += [] if verdict.passes else [describe_briefly(cluster, diagnosis.evaluator, verdict, rows)]
    return " ".join(parts) or "No node is left."


def describe_verdict(
    verdict: Verdict, policy: Policy, zone_cap: int | None, last_resort: LastResort | None
) -> str:
    return {
        Verdict.PASS: "can take the pod",
        Verdict.RELAXED: "can take the pod, now that its ceiling is relaxed"
        if last_resort is None or last_resort.is_relaxation
        else "can take the pod, which has nowhere else to go",
        Verdict.UNKNOWN_NODE: "no allocatable CPU or memory reported yet",
        Verdict.NO_ZONE: f"no label {policy.zone_label}, which the zone cap needs",
        Verdict.ZONE_CAP: f"in a zone at the cap of {zone_cap}",
        Verdict.STALE: f"no usage sample from the last {duration(policy.utilization.stale_after)}",
        Verdict.CEILING: "over the utilization ceiling with this pod",
        Verdict.NODE_SIGNAL: "a node signal is over its max",
        Verdict.OTHER_ZONE: "outside the one zone offered for the pod's new volume",
        Verdict.BINDING_ELSEWHERE: "not the node that the pod is being bound to",
        Verdict.ROOM_KEPT: "ruled out by the room that is kept for a moved pod",
    }[verdict]


def describe_shortage(shortage: Shortage) -> str:
    resource, wanted, free = shortage
    if resource == "pods":
        return "holds as many pods as it may"
    free_text, wanted_text = quantity(resource, free), quantity(resource, wanted)
    return f"has {free_text} {resource} unrequested, and the pod requests {wanted_text}"


def describe_reason(reason: Reason) -> str:
    """Says what is true of every node that is refused for this reason."""
    names, rules = listed(reason.names), listed(list(map(str, reason.expressions))) or "other parts of it"
    taints = listed(list(map(str, reason.taints)))
    return {
        Filter.CORDON: "cordoned",
        Filter.NODE_NAME: "not the node that the pod belongs to",
        Filter.TAINT: f"untolerated taint {taints}" if taints else "other untolerated taints",
        Filter.NODE_SELECTOR: f"no match for the nodeSelector ({rules})",
        Filter.NODE_AFFINITY: f"no match for the required node affinity ({rules})",
        Filter.HOST_PORT: f"another pod has the host port {names or 'that it needs'}",
        Filter.REQUESTS: f"insufficient {names or 'other resources'} for the pod's requests",
        Filter.VOLUME_IN_USE: f"another pod uses the ReadWriteOncePod claim {names}".strip(),
        Filter.VOLUME_LIMIT: f"at the limit on attached volumes of {names or 'a driver'}",
        Filter.VOLUME_UNBOUND: f"no volume can be bound for the claim {names}".strip(),
        Filter.VOLUME_NODE: "not a node that has the pod's volume",
        Filter.VOLUME_ZONE: "outside the zone of the pod's volume",
        Filter.TOPOLOGY_SPREAD: f"ruled out by the topology spread constraint on {names or 'another key'}",
        Filter.POD_AFFINITY: f"no pod that the required pod affinity asks for in its {names or 'domain'}",
        Filter.POD_ANTI_AFFINITY: f"a required pod anti-affinity rules out its {names or 'domain'}",
    }[reason.filter]


def describe_on_node(reason: Reason, node: NodeInfo) -> Iterator[str]:
    yield from map(describe_shortage, reason.shortages)
    if not (reason.shortages or reason.expressions):
        yield describe_reason(reason)
    for rule in reason.expressions[:_NODES_SHOWN]:
        found = node.name if rule.on_field else node.labels.get(rule.key)
        has = f"no label {rule.key}" if found is None else f"{rule.key}={found}"
        yield f"no node can match {rule}" if rule.error else f"has {has}, and the pod needs {rule}"
