"""The few fields of a Pod that placement needs."""

import sys
from collections.abc import Container, Mapping
from typing import NamedTuple

from extender._native.fields import effective_request
from extender._native.pods import PodInfo
from extender.policy.pod_keys import FIRST_REFUSED_AT, PLACEHOLDER_KEY, REPLACES
from extender.quantity import parse_time
from extender.state.fields import (
    Json,
    Malformed,
    amounts,
    condition,
    moment,
    section,
    sections,
    shared,
    shared_strings,
    text,
    whole_number,
)
from extender.state.limits import MAX_CLAIMS, Limits
from extender.state.pod_template import read_template
from extender.state.scheduling_rules import read_rules

__all__ = ["Owner", "PodInfo", "read_pod"]

_CONDITION = "Pod.status.conditions[]"
_LONGEST_UID, _LONGEST_MESSAGE = 64, 2048
_ON_ITS_WAY = ("", "ContainerCreating", "PodInitializing")


class Owner(NamedTuple):
    kind: str
    name: str
    uid: str


def read_pod(pod: Json, system_namespaces: Container[str] = ()) -> PodInfo:
    """Raises Malformed, naming the field."""
    metadata = section(pod, "metadata", "Pod")
    spec = section(pod, "spec", "Pod")
    status = section(pod, "status", "Pod")
    name = text(metadata, "name", "Pod.metadata")
    if not name:
        raise Malformed("Pod.metadata.name is missing")
    namespace = sys.intern(text(metadata, "namespace", "Pod.metadata") or "default")
    limits = Limits()
    own = dict(limits.annotations(metadata, "Pod.metadata")) if metadata.get("annotations") else {}
    replaces = own.pop(REPLACES, "")  # taken out, so that replicas share the rest
    annotations = shared_strings(tuple(own.items()))
    node = sys.intern(text(spec, "nodeName", "Pod.spec"))
    phase = text(status, "phase", "Pod.status")
    target = condition(status, "DisruptionTarget", "Pod.status")
    placed, ready = condition(status, "PodScheduled", "Pod.status"), condition(status, "Ready", "Pod.status")
    scheduled, is_ready = {} if node else placed, ready.get("status") == "True"
    running_since = _running_since(metadata, status) if phase == "Running" else None
    bound_at = node and (
        moment(placed, "lastTransitionTime", _CONDITION) or moment(status, "startTime", "Pod.status")
    )
    controller = _read_controller(metadata, limits)
    kind, labels = controller.kind if controller else "", limits.labels(metadata, "Pod.metadata")
    if node and kind == "DaemonSet":  # each names its own node, which no longer matters
        spec = spec | {"affinity": section(spec, "affinity", "Pod.spec") | {"nodeAffinity": None}}
    # Our own placeholder may name every node.
    is_trusted = namespace in system_namespaces and PLACEHOLDER_KEY in labels
    rules = read_rules(spec, None if is_trusted else limits)
    # Before 1.33 a field of the status says what the condition does now.
    resize = condition(status, "PodResizePending", "Pod.status").get("reason") or status.get("resize")
    return PodInfo(
        uid=text(metadata, "uid", "Pod.metadata") or f"{namespace}/{name}",
        namespace=namespace,
        name=name,
        labels=labels,
        annotations=annotations,
        controller=controller,
        template=read_template(metadata, spec, rules, kind == "Job", limits),
        scheduler=sys.intern(text(spec, "schedulerName", "Pod.spec") or "default-scheduler"),
        node=node,
        nominated_node="" if node else text(status, "nominatedNodeName", "Pod.status"),
        replaces=replaces[:_LONGEST_UID] if node else "",
        priority=whole_number(spec, "priority", "Pod.spec"),
        request=shared(effective_request(spec, status, resize == "Infeasible", amounts)),
        is_resize_deferred=resize == "Deferred",
        gated=bool(spec.get("schedulingGates")),
        claims=_read_claims(name, spec, limits),
        ready=is_ready,
        terminating=metadata.get("deletionTimestamp") is not None,
        disruption=text(target, "reason", _CONDITION) if target.get("status") == "True" else "",
        finished=phase in ("Succeeded", "Failed"),
        unschedulable=scheduled.get("reason") == "Unschedulable",
        scheduler_message=text(scheduled, "message", _CONDITION)[:_LONGEST_MESSAGE],
        stuck=bool(node) and phase == "Pending" and _is_stuck(status),
        stage_since=bound_at or moment(metadata, "creationTimestamp", "Pod.metadata"),
        running_since=running_since,
        ready_since=(moment(ready, "lastTransitionTime", _CONDITION) or running_since) if is_ready else None,
        first_refused_at=None if node else _first_refused_at(metadata, annotations),
        over_limit=limits.exceeded,
    )


def _read_controller(metadata: Json, limits: Limits) -> Owner | None:
    for owner in sections(metadata, "ownerReferences", "Pod.metadata"):
        if owner.get("controller"):
            where = "Pod.metadata.ownerReferences[]"
            kind, name, uid = [
                limits.name(text(owner, key, where), "an owner's name") for key in Owner._fields
            ]
            return shared(Owner(shared(kind), name, uid))
    return None


def _is_stuck(status: Json) -> bool:
    """As in ImagePullBackOff or CreateContainerConfigError."""
    where = "Pod.status.containerStatuses[].state"
    return any(
        text(section(section(container, "state", where), "waiting", where), "reason", where)
        not in _ON_ITS_WAY
        for key in ("initContainerStatuses", "containerStatuses")
        for container in sections(status, key, "Pod.status")
    )


def _read_claims(pod_name: str, spec: Json, limits: Limits) -> tuple[str, ...]:
    claims = []
    for volume in sections(spec, "volumes", "Pod.spec"):
        where = "Pod.spec.volumes[]"
        if volume.get("persistentVolumeClaim"):
            claims.append(text(section(volume, "persistentVolumeClaim", where), "claimName", where))
        elif volume.get("ephemeral"):
            claims.append(f"{pod_name}-{text(volume, 'name', where)}")
    return tuple(limits.name(each, "a claim's name") for each in limits.first(claims, MAX_CLAIMS, "claims"))


def _running_since(metadata: Json, status: Json) -> float | None:
    """When the last container started, or the nearest thing that the pod records."""
    where = "Pod.status.containerStatuses[].state"
    starts = [
        moment(section(section(container, "state", where), "running", where), "startedAt", where)
        for container in sections(status, "containerStatuses", "Pod.status")
    ]
    return (
        max(filter(None, starts), default=None)
        or moment(status, "startTime", "Pod.status")
        or moment(condition(status, "PodScheduled", "Pod.status"), "lastTransitionTime", _CONDITION)
        or moment(metadata, "creationTimestamp", "Pod.metadata")
    )


def _first_refused_at(metadata: Json, annotations: Mapping[str, str]) -> float | None:
    if FIRST_REFUSED_AT not in annotations:
        return None
    try:
        refused_at = parse_time(annotations[FIRST_REFUSED_AT])
    except ValueError:
        return None
    # A manifest copied from an older pod brings that pod's annotation along. Allow for clock skew.
    created_at = moment(metadata, "creationTimestamp", "Pod.metadata")
    return None if created_at is not None and refused_at < created_at - 5 else refused_at
