"""What would let a refused group of nodes take the pod."""

import math
import shlex
from collections.abc import Iterator

import numpy as np

from extender._proto.explain_pb2 import Advice
from extender.evaluation.demand import IDLE_SHARE, Verdict
from extender.inspection.explain.groups import NodeGroup
from extender.inspection.explain.screening import Screened, Screening
from extender.inspection.explain.survey import Survey
from extender.placement.caps import cap_for
from extender.policy.discovered import DiscoveredSlo, source_of
from extender.policy.pod_keys import MAX_PODS_PER_ZONE_KEY
from extender.policy.suggest import nearest
from extender.simulation.diagnosis import Filter, Reason
from extender.simulation.messages import FIXES, describe_estimates, describe_reason, describe_shortage
from extender.simulation.tolerations import tells_state, toleration_for
from extender.state.lifecycle import MAX_FLIGHT_SECONDS
from extender.state.node_info import HOT_TAINT_KEY
from extender.state.pods import Pod
from extender.state.samples import RESOURCE_NAMES, RESOURCES
from extender.state.selectors import Expression
from extender.wording import counted, duration, listed, quantity, share

_MAX_GROUPS_WITH_FIXES = 4
# Guessing among the names of thousands of nodes would be slow, and wrong.
_MAX_CANDIDATES = 200


def fixes_for(groups: list[NodeGroup], screening: Screening, survey: Survey) -> Iterator[Advice]:
    """Slips in the pod's own rules come first, then the nodes that those rules allow."""

    def rank(group: NodeGroup) -> tuple[bool, bool, bool, int]:
        block = group.block
        is_slip = block is not None and (
            any(map(screening.near_miss, block.taints))
            or any(_slip_in(rule, screening) for rule in block.expressions)
        )
        return not is_slip, not group.alone, not screening.nodes[group.indices[0]].is_eligible, -group.alone

    ranked = sorted(
        (rank(group), position) for position, group in enumerate(groups) if group.block or group.alone
    )
    # Opening nodes that the pod's rules keep it from on purpose is the last resort.
    useful = [position for key, position in ranked if not key[0] or not (key[1] or key[2])]
    useful = useful or [position for key, position in ranked if not key[1]] or [each for _, each in ranked]
    for group in (groups[position] for position in useful[:_MAX_GROUPS_WITH_FIXES]):
        if group.block:
            yield from _fix_block(group.block, group, screening, survey)
        else:
            yield from (Advice(text=text) for text in _fix_verdict(group, screening, survey))


def _slip_in(rule: Expression, screening: Screening) -> str:
    """Why no node at all meets a rule; empty if one may."""
    if rule.error:
        return f"No node can match {rule}: {rule.error}."
    if rule.on_field:
        is_absent = rule.operator == "In" and min(rule.values) not in screening.names
        return f"No node is named {min(rule.values)}." if is_absent else ""
    found = screening.label_values[rule.key]
    if rule.operator in ("NotIn", "DoesNotExist"):
        return ""
    if not found:
        guess = nearest(rule.key, sorted(screening.label_keys)[:_MAX_CANDIDATES], cutoff=0.8)
        return f"No node has the label {rule.key}" + (f"; did you mean {guess}?" if guess else ".")
    if rule.needs_a_value and found.isdisjoint(rule.values):
        guess = nearest(min(rule.values), found, cutoff=0.8) if len(found) <= _MAX_CANDIDATES else None
        hint = f" Did you mean {guess}?" if guess else ""
        return f"No node matches {rule}: the values of {rule.key} are {listed(sorted(found))}.{hint}"
    return ""


def _next_refusal(index: int, screening: Screening, survey: Survey) -> str:
    """Of a node that would be refused even if its first cause were fixed."""
    node = screening.nodes[index]
    cause = (
        describe_reason(node.blocks[1])
        if len(node.blocks) > 1
        else survey.describe(Verdict(survey.verdicts[index]))
    )
    return f"Another rule refuses them too ({node.info.name}: {cause})."


def _fix_block(block: Reason, group: NodeGroup, screening: Screening, survey: Survey) -> Iterator[Advice]:
    node = screening.nodes[group.indices[0]]
    name = node.info.name
    gain = (
        f"That opens {counted(group.alone, 'node')}."
        if group.alone
        else _next_refusal(group.indices[0], screening, survey)
    )
    if block.filter is Filter.CORDON:
        yield Advice(text=f"Uncordon a node. {gain}", example=shlex.join(["kubectl", "uncordon", name]))
    elif block.filter is Filter.TAINT:
        yield _fix_taints(node, screening, gain)
    elif block.filter is Filter.REQUESTS:
        roomiest = group.indices[0]
        if block.names:
            roomiest = max(
                group.indices[: group.alone or None], key=lambda at: screening.nodes[at].shortages[0].free
            )
        node = screening.nodes[roomiest]
        numbers = "; it ".join(map(describe_shortage, node.shortages))
        text = f"Lower the requests, make room, or add a node. The roomiest, {node.info.name}, {numbers}."
        yield Advice(text=text if group.alone else f"{text} {_next_refusal(roomiest, screening, survey)}")
    elif block.filter in FIXES:
        is_tied = block.filter in (Filter.VOLUME_NODE, Filter.VOLUME_ZONE)
        yield Advice(text=FIXES[block.filter].format(listed(block.names)) + ("" if is_tied else f" {gain}"))
    else:
        field = "nodeSelector" if block.filter is Filter.NODE_SELECTOR else "required node affinity"
        rules = node.blocks[0].expressions
        slips = "".join(f"{slip} " for rule in rules[:3] if (slip := _slip_in(rule, screening)))
        wanted = listed([str(rule) for rule in rules])
        others = "" if any(rule.error or rule.on_field for rule in rules) else ", or label a node to match"
        yield Advice(text=f"{slips}Change {wanted} in the {field}{others}. {gain}")


def _fix_taints(node: Screened, screening: Screening, gain: str) -> Advice:
    taints = node.blocks[0].taints
    if all(taint.key == HOT_TAINT_KEY for taint in taints):
        return Advice(
            text="The policy's hotNodeTaint has tainted a node that stayed hot, and frees it once its load "
            "has stayed under hotNodeTaint.below. Lower its load or add a node; do not tolerate the taint.",
            example=shlex.join(["kubectl", "top", "node", node.info.name]),
        )
    if states := [str(taint) for taint in taints if tells_state(taint)]:
        return Advice(
            text=f"The taint {listed(states)} says that a node is unwell or leaving. Repair or replace it.",
            example=shlex.join(["kubectl", "describe", "node", node.info.name]),
        )
    if misses := [miss.describe(taint) for taint in taints if (miss := screening.near_miss(taint))]:
        text = f"{'. '.join(misses)}. The toleration below would match."
    else:
        text = f"If the pod belongs on nodes tainted {listed([str(t) for t in taints])}, tolerate that."
    return Advice(text=f"{text} {gain}", example=toleration_for(*taints))


def _fix_verdict(group: NodeGroup, screening: Screening, survey: Survey) -> Iterator[str]:
    policy, name = survey.policy, screening.names[group.indices[0]]
    if group.verdict is Verdict.CEILING:
        yield from survey.as_replacement
        yield from _fix_ceiling(name, group.indices[0], survey)
        yield _outlook(name, group, survey)
    elif group.verdict is Verdict.NODE_SIGNAL:
        signals = " and ".join(each.in_words() for each in survey.signals_over.get(name, ()))
        yield f"{name} has {signals}. Remove its cause, add a node, or raise that max under nodeSignals."
    elif group.verdict is Verdict.ZONE_CAP:
        yield _fix_cap(group, screening, survey)
    elif group.verdict is Verdict.NO_ZONE:
        yield f"Give nodes such as {name} the label {policy.zone_label}, or set the policy's zoneLabel."
    elif group.verdict is Verdict.STALE:
        yield (
            f"Find out why {policy.utilization.source} has no fresh sample of nodes such as {name}, "
            "or set utilization.whenStale to Estimate."
        )
    elif group.verdict is Verdict.UNKNOWN_NODE:
        yield f"Wait for the kubelet of {name} to report its allocatable CPU and memory."


def _fix_ceiling(name: str, index: int, survey: Survey) -> Iterator[str]:
    loads, pod = survey.loads, survey.pod
    for resource in RESOURCES:
        cell, word = (resource, index), RESOURCE_NAMES[resource]
        total, ceiling, own = (
            100 * float(line[cell]) for line in (loads.total, loads.ceiling, loads.this_pod)
        )
        if not loads.refuses[cell]:
            continue
        flying = 100 * float(loads.in_flight[cell])
        basis = "estimated (no fresh sample)" if loads.is_stale[cell] else "measured"
        numbers = (
            f"The nearest node, {name}, has {word} at {share(max(total - own - flying, 0))} {basis} + "
            f"{share(flying)} in flight + {share(own)} this pod = {share(total)}, "
            f"over the ceiling of {share(ceiling)}."
        )
        if loads.is_large[cell]:
            gap = f"A pod this large passes on a node that is under {IDLE_SHARE:.0%} without it."
        else:
            gap = f"It passes once that falls by {round(total - ceiling, 1):g} points."
        estimates = list(describe_estimates(survey.cluster, pod, [resource]))
        flights = survey.largest_in_flight(name, resource)
        has_siblings = any(other.workload == pod.workload for other, _ in flights)
        if estimates and (survey.passes_by_request[index] or has_siblings):
            yield f"{estimates[0]} {numbers}"
        elif total - flying <= ceiling:
            yield f"Wait for the pods in flight to be measured, or add a node. {numbers} {gap}"
        else:
            yield " ".join([f"Wait for load to fall, or add a node. {numbers} {gap}", *estimates])
        if flights:
            largest = [
                f"{each.info.namespace}/{each.info.name} ({quantity(word, amount)}, {_stage(each)})"
                for each, amount in flights
            ]
            limit = duration(MAX_FLIGHT_SECONDS)
            yield f"In flight on {name}: {listed(largest, 3)}. None counts for more than {limit}."
        room = (ceiling - total + own) / 100 * loads.size[cell] + 1e-6
        if room > 0.1 * pod.estimate[resource] and pod.estimate[resource] == pod.request[resource]:
            yield f"If the pod needs no more, lower its {word} request to {quantity(word, room)}."
        if loads.ceiling[cell] < loads.own_ceiling[cell]:
            yield f"A pod already on {name} holds its {word} ceiling at {share(ceiling)} until it leaves."
        elif total <= 100:
            classes = {pod.settings.class_name} | survey.classes_below(name, resource, total / 100)
            keys = " and ".join(f"classes.{each}.maxUtilization.{word}" for each in sorted(classes))
            pool = survey.cluster.settings_on(pod, name).node_pool
            where = f"the policy's node pool {pool}" if pool else "the policy"
            yield f"Raise {keys} in {where} to {math.ceil(total - 1e-6)}%."


def _stage(pod: Pod) -> str:
    if not pod.info.node:
        return "being placed"
    return (
        "warming up" if pod.ready_at is not None else "not started" if pod.started_at is None else "not Ready"
    )


def _outlook(nearest: str, group: NodeGroup, survey: Survey) -> str:
    after, limit = survey.cluster.settings_on(survey.pod, nearest).relax_after, survey.policy.relax_limit
    if after == math.inf:
        return "Give the pod a class or an SLO that allows relaxing: its ceiling is never relaxed."
    # In the end the pod counts for no more than its request.
    excess = np.maximum(np.subtract(survey.pod.estimate, survey.pod.request), 0)[:, None] / survey.loads.size
    total = (survey.loads.total - excess)[:, group.indices]
    is_open = (total[0] <= limit.cpu) & (total[1] <= limit.memory) & ~survey.has_strict_pods[group.indices]
    limits = f"relaxLimit (cpu {share(100 * limit.cpu)}, memory {share(100 * limit.memory)})"
    if not (is_open.any() or survey.passes_by_request[group.indices].any()):
        return f"Relaxing will not help: each node would pass {limits}, or holds a pod that never relaxes."
    when = (
        f"{duration(after)} after its first refusal"
        if survey.waited is None
        else f"in {duration(after - survey.waited)}"
    )
    return (
        f"Do nothing: {when} the ceiling is relaxed, and the least loaded node under {limits} takes the pod."
    )


def _fix_cap(group: NodeGroup, screening: Screening, survey: Survey) -> str:
    slo, label = survey.pod.settings.slo, survey.policy.zone_label
    key = f"maxPodsPerZone of the SLO {slo.name}" if slo and slo.max_pods_per_zone else MAX_PODS_PER_ZONE_KEY
    if isinstance(slo, DiscoveredSlo) and slo.max_pods_per_zone:
        key = f"{MAX_PODS_PER_ZONE_KEY} on {source_of(slo)}"
    cluster, pod = survey.cluster, survey.pod
    zones = {screening.nodes[index].info.labels.get(label, "") for index in group.indices}
    siblings = cluster.groups.get(pod.group)
    is_new = pod.info.uid not in cluster.pods
    waiting = max(siblings.size - sum(siblings.per_zone.values()) + is_new, 1)
    needed = cap_for(waiting, [survey.siblings.get(zone, 0) for zone in zones])
    cap, written = pod.settings.zone_cap, ""
    if cap and cap.share:
        written = f" ({min(math.ceil(100 * needed / (siblings.size + is_new)), 100)}%)"
    roomy = [zone for zone, count in survey.siblings.items() if count < (survey.zone_cap or 0)]
    other = f"make a node available in the zone {listed(roomy)}" if roomy else "add a node in a new zone"
    gain = f", which frees all {waiting} waiting pods" if waiting > 1 else ""
    advice = f"Raise {key} to allow {needed} pods a zone{written}{gain}; or run fewer replicas, or {other}."
    if cap and cluster.outages.down and cluster.outages.widening(cap, survey.policy) == 1:
        down = listed(cluster.outages.down)
        advice += f" The zone {down} is down, and zoneOutage.widen: All would widen this cap meanwhile."
    return advice
