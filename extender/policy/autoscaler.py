"""The policy's `autoscaler` section."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated

from pydantic import Field

from extender.policy.amounts import Count, Delay, Flag
from extender.policy.section import Section
from extender.policy.spelling import one_of


class AutoscalerKind(StrEnum):
    AUTO = "Auto"
    NONE = "None"
    CLUSTER_AUTOSCALER = "ClusterAutoscaler"
    KARPENTER = "Karpenter"


# The annotation by which each is told to keep a node.
KEEP_NODE_KEYS = {
    AutoscalerKind.CLUSTER_AUTOSCALER: "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    AutoscalerKind.KARPENTER: "karpenter.sh/do-not-disrupt",
}
PLACEHOLDER_IMAGE = "registry.k8s.io/pause:3.10"


class Autoscaler(Section):
    kind: Annotated[AutoscalerKind, one_of(AutoscalerKind)] = Field(
        default=AutoscalerKind.AUTO, description="The autoscaler to work with. `Auto` finds either, or both."
    )
    after: Delay = Field(
        default=30.0,
        description="How long a pod waits before a node is asked for, and a node is spare before it may go.",
    )
    max_placeholders: Count = Field(default=10, description="The most placeholder pods at one time.")
    dry_run: Flag = Field(default=False, description="Report what would be done, and change nothing.")


def describe_found(found: Iterable[str]) -> str:
    names = " and ".join(each.replace("ClusterAutoscaler", "Cluster Autoscaler") for each in found)
    return f"Found {names}" if names else "Found neither Karpenter nor Cluster Autoscaler"
