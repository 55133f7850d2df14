"""The part of a pod that its replicas have in common, kept once for all of them."""

import zlib
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakValueDictionary

from extender._native.fields import effective_limit, has_other_requests
from extender.state.fields import Amounts, Json, amounts, other_amounts, section, sections, text, whole_number
from extender.state.limits import MAX_HOST_PORTS, MAX_RESOURCE_NAMES, Limits
from extender.state.local_storage import local_storage
from extender.state.scheduling_rules import SchedulingRules

# Of the coscheduling plugin, Koordinator and Volcano.
_POD_GROUP_KEYS = frozenset(
    {
        "scheduling.x-k8s.io/pod-group",
        "pod-group.scheduling.sigs.k8s.io",
        "pod-group.scheduling.sigs.k8s.io/name",
        "gang.scheduling.koordinator.sh/name",
        "scheduling.k8s.io/group-name",
    }
)
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_KARPENTER_KEYS = ("karpenter.sh/do-not-disrupt", "karpenter.sh/do-not-evict")
_INLINE_DISKS = frozenset(
    {"awsElasticBlockStore", "gcePersistentDisk", "azureDisk", "cinder", "iscsi", "rbd", "vsphereVolume"}
)
_CONTAINER = "Pod.spec.containers[]"
ANY_ADDRESS = "0.0.0.0"


class HostPort(NamedTuple):
    port: int
    protocol: str
    address: str


@dataclass(frozen=True, slots=True, weakref_slot=True, eq=False)
class PodTemplate:
    rules: SchedulingRules
    images: int  # a checksum of their names
    limit: Amounts  # 0 where there is none
    other_requests: tuple[tuple[str, int], ...]  # such as GPUs
    host_ports: tuple[HostPort, ...]
    has_device_claims: bool
    has_inline_disk: bool
    local_storage: str  # the kind of volume whose data a move would lose, if any
    do_not_evict: str  # the annotation that says so, if any
    may_preempt: bool
    in_gang: bool  # it is admitted together with others, or not at all
    runs_to_completion: bool
    exclusive_millicores: int  # that the static CPU manager would keep for it alone


_in_use: WeakValueDictionary[tuple[object, ...], PodTemplate] = WeakValueDictionary()


def read_template(
    metadata: Json, spec: Json, rules: SchedulingRules, is_job: bool, limits: Limits
) -> PodTemplate:
    containers, volumes = sections(spec, "containers", "Pod.spec"), sections(spec, "volumes", "Pod.spec")
    labels, annotations = (section(metadata, key, "Pod.metadata") for key in ("labels", "annotations"))
    fields = (
        rules,
        zlib.crc32(ascii([text(each, "image", _CONTAINER) for each in containers]).encode()),
        limit := effective_limit(spec, amounts),
        _read_other_requests(spec, limits) if has_other_requests(spec) else (),
        _read_host_ports(spec, containers, limits),
        bool(spec.get("resourceClaims")),
        not all(map(_INLINE_DISKS.isdisjoint, volumes)),
        "" if annotations.get(_SAFE_TO_EVICT) == "true" else local_storage(spec, volumes),
        _do_not_evict(annotations) if annotations else "",
        spec.get("preemptionPolicy") != "Never",
        # The field was called workloadRef at first.
        bool(spec.get("schedulingGroup") or spec.get("workloadRef"))
        or not (_POD_GROUP_KEYS.isdisjoint(labels) and _POD_GROUP_KEYS.isdisjoint(annotations)),
        is_job or spec.get("restartPolicy") in ("Never", "OnFailure"),
        _exclusive_millicores(spec, containers) if limit[0] >= 1000 and limit[1] else 0,
    )
    if (found := _in_use.get(fields)) is None:
        found = _in_use[fields] = PodTemplate(*fields)
    return found


def _exclusive_millicores(spec: Json, containers: list[Json]) -> int:
    """Only a Guaranteed pod's containers get cores of their own, and only whole ones."""
    total, where = 0, f"{_CONTAINER}.resources"
    for container in containers + sections(spec, "initContainers", "Pod.spec"):
        resources = section(container, "resources", _CONTAINER)
        limit = amounts(resources, "limits", where)
        if not all(limit) or amounts(resources, "requests", where) != limit:
            return 0
        if limit[0] % 1000 == 0 and (container.get("restartPolicy") or container in containers):
            total += limit[0]
    return total


def _read_other_requests(spec: Json, limits: Limits) -> tuple[tuple[str, int], ...]:
    running, starting = Counter[str](), Counter[str]()
    for key in ("initContainers", "containers"):
        for container in sections(spec, key, "Pod.spec"):
            where = f"Pod.spec.{key}[].resources"
            total = running + Counter(
                other_amounts(section(container, "resources", where), "requests", where)
            )
            starting |= total
            if key == "containers" or container.get("restartPolicy") == "Always":
                running = total
    return tuple(limits.first(sorted(starting.items()), MAX_RESOURCE_NAMES, "kinds of resource"))


def _read_host_ports(spec: Json, containers: list[Json], limits: Limits) -> tuple[HostPort, ...]:
    sidecars = [each for each in sections(spec, "initContainers", "Pod.spec") if each.get("restartPolicy")]
    # On the host's network, the API server copies each container port to the host port.
    key, where = "containerPort" if spec.get("hostNetwork") else "hostPort", f"{_CONTAINER}.ports[]"
    found = [
        HostPort(
            whole_number(port, key, where),
            text(port, "protocol", where) or "TCP",
            text(port, "hostIP", where)[:45] or ANY_ADDRESS,
        )
        for container in containers + sidecars
        for port in sections(container, "ports", _CONTAINER)
        if port.get(key)
    ]
    return tuple(limits.first(found, MAX_HOST_PORTS, "host ports"))


def _do_not_evict(annotations: Json) -> str:
    if annotations.get(_SAFE_TO_EVICT) == "false":
        return _SAFE_TO_EVICT
    # Karpenter also takes a duration, which is honoured here for as long as it stands.
    return next((key for key in _KARPENTER_KEYS if annotations.get(key, "false") != "false"), "")
