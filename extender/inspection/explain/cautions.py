"""What may surprise the pod's owner, whether or not it has a node."""

from collections.abc import Iterator

from extender._proto.explain_pb2 import Advice
from extender.inspection.explain.screening import Screened, Screening
from extender.inspection.explain.subject import Subject
from extender.placement.caps import GROUP_HINT, is_alone_under_its_cap
from extender.simulation import tolerations
from extender.state.cluster import Cluster
from extender.state.node_info import NO_EXECUTE, PREFER_NO_SCHEDULE, Taint
from extender.state.pods import Pod
from extender.state.scheduling_rules import PREFERRED
from extender.wording import as_yaml, counted, duration

_MAX_TAINTS_MENTIONED = 5


def taint_cautions(subject: Subject, screening: Screening) -> Iterator[Advice]:
    for position, toleration in enumerate(screening.rules.tolerations):
        if not subject.is_live and (why := tolerations.why_invalid(toleration)):
            yield Advice(text=f"The API server will reject tolerations[{position}]: {why}.")
    found = 0
    for taint in screening.taints:
        for caution in () if tolerations.tells_state(taint) else _about_taint(taint, subject, screening):
            found += 1
            yield caution
        if found >= _MAX_TAINTS_MENTIONED:
            return


def _about_taint(taint: Taint, subject: Subject, screening: Screening) -> Iterator[Advice]:
    note, name = screening.taints[taint], str(taint)
    nodes = counted(len(note.nodes), "node")
    if miss := screening.near_miss(taint):
        result = "the scheduler avoids" if taint.effect == PREFER_NO_SCHEDULE else "the pod is kept off"
        text = f"{miss.describe(taint)}. So {result} {nodes}. The toleration below would match."
        yield Advice(text=text, example=tolerations.toleration_for(taint))
    elif not note.is_tolerated:
        if taint.effect == PREFER_NO_SCHEDULE and any(not node.blocks for node in note.nodes):
            yield Advice(text=f"The taint {name} refuses no node, but the scheduler avoids its {nodes}.")
    elif taint.effect != PREFER_NO_SCHEDULE:
        seconds = tolerations.seconds_allowed(screening.rules.tolerations, taint)
        if taint.effect == NO_EXECUTE and seconds is not None:
            yield Advice(
                text=f"tolerationSeconds lets the pod stay only {duration(seconds)} on the {nodes} "
                f"tainted {name}. Then it is evicted."
            )
        yield from _about_pool(taint, note.nodes, subject, screening)


def _about_pool(
    taint: Taint, pool: list[Screened], subject: Subject, screening: Screening
) -> Iterator[Advice]:
    is_aimed = any(each.key and each.tolerates(taint) for each in screening.rules.tolerations)
    needs = dict(subject.info.template.other_requests)
    prefers = ((subject.spec.get("affinity") or {}).get("nodeAffinity") or {}).get(PREFERRED)
    if not is_aimed or prefers or subject.info.is_controlled_by("DaemonSet"):
        return
    outside = [
        node.info
        for node in screening.nodes
        if taint not in node.info.taints
        and node.is_eligible
        and not any(short.resource in needs for short in node.shortages)
    ]
    if not outside or not any(node.is_eligible for node in pool):
        return
    text = (
        f"The pod tolerates {taint}, but has no affinity to that pool. "
        "A toleration only allows: "
        f"the pod may as well land on {counted(len(outside), 'node')} outside it."
    )
    for key, value in sorted(pool[0].info.labels.items(), key=lambda label: (label[0] != taint.key, label)):
        if (
            all(node.info.labels.get(key) == value for node in pool)
            and not any(node.labels.get(key) == value for node in outside)
            and key != "kubernetes.io/hostname"
        ):
            yield Advice(
                text=f"{text} This keeps it in the pool:", example=as_yaml({"nodeSelector": {key: value}})
            )
            return
    yield Advice(text=f"{text} Label the pool's nodes, and add a nodeSelector for that label.")


def replica_cautions(subject: Subject, pod: Pod, screening: Screening, cluster: Cluster) -> Iterator[Advice]:
    if pod.settings.zone_cap is None:
        return
    if subject.replicas < 2:
        is_tracked = pod.info.uid in cluster.pods
        if is_alone_under_its_cap(cluster, pod, is_counted=is_tracked) and subject.kind not in (
            "Job",
            "CronJob",
        ):
            yield Advice(text=f"Its zone cap cannot bind: no other pod is in its group. {GROUP_HINT}")
        return
    cap, zone_label = cluster.zone_cap(pod.settings.zone_cap, subject.replicas), cluster.policy.zone_label
    zones = {node.info.labels.get(zone_label) for node in screening.nodes if node.is_eligible} - {None, ""}
    if zones and cap * len(zones) < subject.replicas:
        yield Advice(
            text=f"Only {cap * len(zones)} of the {subject.replicas} replicas can run: "
            f"the cap is {cap} a zone, and the pod can use {counted(len(zones), 'zone')}."
        )


def not_modelled(subject: Subject, pod: Pod, screening: Screening) -> list[str]:
    is_crowded_out = not screening.groups[None] and any(node.shortages for node in screening.nodes)
    has_priority = subject.info.priority > 0 or subject.spec.get("priorityClassName")
    rules = {
        "claims that do not exist yet": subject.has_claim_templates or pod.info.claims != subject.info.claims,
        "preemption of pods with a lower priority": is_crowded_out and has_priority,
        "what the RuntimeClass adds": subject.spec.get("runtimeClassName") and not subject.is_live,
    }
    return [each.value for each in screening.stock.unknown] + [
        rule for rule, applies in rules.items() if applies
    ]
