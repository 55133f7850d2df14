"""The few fields of a Node that placement needs."""

import ipaddress
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from extender.policy.autoscaler import KEEP_NODE_KEYS
from extender.policy.pod_keys import KEY_PREFIX
from extender.state.fields import (
    Amounts,
    Json,
    amounts,
    condition,
    moment,
    other_amounts,
    section,
    sections,
    shared,
    strings,
    text,
)

# Cluster Autoscaler leaves a taint with this prefix out of its template for new nodes.
HOT_TAINT_KEY = "status-taint.cluster-autoscaler.kubernetes.io/slo-extender-hot"
NO_EXECUTE, PREFER_NO_SCHEDULE = "NoExecute", "PreferNoSchedule"
_shared_amounts = lru_cache(64)(dict[str, int])  # the nodes of one type have the same


class Taint(NamedTuple):
    key: str
    value: str
    effect: str

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


class NodeInfo(NamedTuple):
    uid: str
    name: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]  # only those under our prefix, and those that keep it from an autoscaler
    allocatable: Amounts
    capacity: Amounts
    addresses: tuple[str, ...]
    ready: bool
    ready_changed_at: float | None
    boot_id: str
    cordoned: bool
    terminating: bool
    taints: tuple[Taint, ...]
    others: Mapping[str, int]  # what is allocatable beside CPU and memory
    attach_limits: tuple[tuple[str, int], ...] = ()  # by driver, from its CSINode


def read_node(node: Json) -> NodeInfo:
    metadata = section(node, "metadata", "Node")
    spec = section(node, "spec", "Node")
    status = section(node, "status", "Node")
    allocatable = amounts(status, "allocatable", "Node.status")
    capacity = amounts(status, "capacity", "Node.status")
    ready = condition(status, "Ready", "Node.status")
    return NodeInfo(
        uid=text(metadata, "uid", "Node.metadata"),
        name=text(metadata, "name", "Node.metadata"),
        labels=strings(metadata, "labels", "Node.metadata"),
        annotations=_read_annotations(metadata),
        allocatable=allocatable,
        capacity=capacity if all(capacity) else allocatable,
        addresses=tuple(
            _canonical(text(entry, "address", "Node.status.addresses[]"))
            for entry in sections(status, "addresses", "Node.status")
        ),
        ready=ready.get("status") == "True",
        ready_changed_at=moment(ready, "lastTransitionTime", "Node.status.conditions[]"),
        boot_id=text(section(status, "nodeInfo", "Node.status"), "bootID", "Node.status.nodeInfo"),
        cordoned=bool(spec.get("unschedulable")),
        terminating=metadata.get("deletionTimestamp") is not None,
        taints=tuple(
            Taint(*(text(taint, key, "Node.spec.taints[]") for key in Taint._fields))
            for taint in sections(spec, "taints", "Node.spec")
        ),
        others=_shared_amounts(tuple(other_amounts(status, "allocatable", "Node.status").items())),
    )


def _read_annotations(metadata: Json) -> Mapping[str, str]:
    ours = strings(metadata, "annotations", "Node.metadata", KEY_PREFIX)
    every = section(metadata, "annotations", "Node.metadata")
    keeps = {
        key: text(every, key, "Node.metadata.annotations") for key in KEEP_NODE_KEYS.values() if key in every
    }
    return {**ours, **keeps} if keeps else ours


def _canonical(address: str) -> str:
    try:
        return str(ipaddress.ip_address(address))
    except ValueError:
        return address


def read_attach_limits(csi_node: Json) -> tuple[tuple[str, int], ...]:
    drivers = sections(section(csi_node, "spec", "CSINode"), "drivers", "CSINode.spec")
    counts = {
        each["name"]: section(each, "allocatable", "CSINode.spec.drivers[]").get("count") for each in drivers
    }
    return shared(tuple(sorted((name, count) for name, count in counts.items() if count is not None)))
