"""The few fields of a Namespace that placement needs, and which of the default scheduler's pods opt in."""

from enum import StrEnum

from extender.policy.pod_keys import ENABLED_KEY, NAMESPACE_KEYS, NamespaceInfo, written_in
from extender.state.fields import Json, section, shared_strings
from extender.state.limits import Limits
from extender.state.pod_info import PodInfo

DEFAULT_SCHEDULER = "default-scheduler"


def read_namespace(namespace: Json) -> NamespaceInfo:
    metadata, limits = section(namespace, "metadata", "Namespace"), Limits()
    return NamespaceInfo(
        uid=metadata.get("uid", ""),
        labels=limits.labels(metadata, "Namespace.metadata"),
        annotations=shared_strings(limits.annotations(metadata, "Namespace.metadata")),
    )


def is_enabled(namespace: NamespaceInfo | None) -> bool:
    """Exactly as the webhook's namespaceSelector reads it."""
    return namespace is not None and namespace.labels.get(ENABLED_KEY) == "true"


def settings_of(namespace: NamespaceInfo | None) -> object:
    """What it says about its pods, for comparing."""
    defaults = written_in(namespace.labels, namespace.annotations, NAMESPACE_KEYS) if namespace else ()
    return is_enabled(namespace), defaults


def flag_of(holder: PodInfo | NamespaceInfo | None, key: str) -> bool | None:
    """None unless the pod or namespace says true or false."""
    written = holder and holder.annotations.get(key, holder.labels.get(key))
    return {"true": True, "false": False}.get((written or "").strip().lower())


class Unadoptable(StrEnum):
    """Why a pod stays with the scheduler that it has."""

    OTHER_SCHEDULER = "other_scheduler"
    TIED_TO_NODE = "tied_to_node"  # a DaemonSet's pod and a static one have only one node to go to
    OPTED_OUT = "opted_out"
    GANG = "gang"  # its pods must all have one scheduler, which knows of the gang
    OVER_LIMIT = "over_limit"  # we do not read all of it
    UNLISTED_RESOURCE = "unlisted_resource"  # only the default scheduler's own extender may serve it


def why_unadoptable(pod: PodInfo) -> Unadoptable | None:
    """Goes by the pod alone."""
    if pod.scheduler != DEFAULT_SCHEDULER:
        return Unadoptable.OTHER_SCHEDULER
    if pod.is_controlled_by("DaemonSet") or pod.is_controlled_by("Node"):
        return Unadoptable.TIED_TO_NODE
    if flag_of(pod, ENABLED_KEY) is False:
        return Unadoptable.OPTED_OUT
    if pod.over_limit:
        return Unadoptable.OVER_LIMIT
    return Unadoptable.GANG if pod.template.in_gang else None
