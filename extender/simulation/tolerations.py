"""What is wrong with a toleration, and how one that nearly matches a taint differs from it."""

from typing import NamedTuple

from extender.policy.suggest import nearest
from extender.state.node_info import HOT_TAINT_KEY, NO_EXECUTE, PREFER_NO_SCHEDULE, Taint
from extender.state.scheduling_rules import Toleration
from extender.wording import as_yaml

_EFFECTS = ("NoSchedule", PREFER_NO_SCHEDULE, NO_EXECUTE)
_OPERATORS = ("Equal", "Exists", "Gt", "Lt")
# Set by Kubernetes and autoscalers to say how a node is. Tolerating them is no fix.
_STATE_KEYS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "karpenter.sh/",
    HOT_TAINT_KEY,
)


def why_invalid(toleration: Toleration) -> str:
    """Returns what the API server would say, or nothing if it would take the toleration."""
    key, operator, value, effect, seconds = toleration
    if operator not in _OPERATORS:
        return f'its operator is "{operator}", not Equal or Exists'
    if effect not in ("", *_EFFECTS):
        return f'its effect is "{effect}", not one of {", ".join(_EFFECTS)}'
    if not key and operator != "Exists":
        return "an empty key needs the operator Exists"
    if value and operator == "Exists":
        return "the operator Exists takes no value"
    return (
        "tolerationSeconds needs the effect NoExecute" if seconds is not None and effect != NO_EXECUTE else ""
    )


class NearMiss(NamedTuple):
    position: int
    toleration: Toleration
    differences: dict[str, str]  # by field

    def describe(self, taint: Taint) -> str:
        return f"tolerations[{self.position}] misses the taint {taint}: " + "; ".join(
            self.differences.values()
        )


def tells_state(taint: Taint) -> bool:
    return taint.key.startswith(_STATE_KEYS)


def toleration_for(*taints: Taint) -> str:
    return as_yaml(
        {
            "tolerations": [
                {
                    "key": key,
                    **({"operator": "Equal", "value": value} if value else {"operator": "Exists"}),
                    "effect": effect,
                }
                for key, value, effect in taints
            ]
        }
    )


def near_misses(tolerations: tuple[Toleration, ...], taint: Taint) -> list[NearMiss]:
    """The tolerations that seem meant for a taint that none of them matches, the nearest first."""
    if tells_state(taint):
        return []
    misses = [
        NearMiss(position, toleration, _differences(toleration, taint))
        for position, toleration in enumerate(tolerations)
        if _seems_meant_for(toleration, taint)
    ]
    return sorted(misses, key=lambda miss: len(miss.differences))


def _seems_meant_for(toleration: Toleration, taint: Taint) -> bool:
    if toleration.key in ("", taint.key) or toleration.key.startswith((f"{taint.key}=", f"{taint.key}:")):
        return True
    # Keys under one long prefix look alike whatever follows it.
    ours, theirs = toleration.key.rpartition("/")[2], taint.key.rpartition("/")[2]
    return nearest(ours, [theirs], cutoff=0.8) is not None


def _differences(toleration: Toleration, taint: Taint) -> dict[str, str]:
    def contrast(field: str) -> str:
        ours, theirs = getattr(toleration, field), getattr(taint, field)
        if not ours:
            return (
                f'its value is missing, and the taint\'s is "{theirs}" '
                "(with no value, only the operator Exists matches)"
            )
        case = " (they differ in case)" if ours.lower() == theirs.lower() else ""
        return f'its {field} is "{ours}", but the taint\'s is "{theirs}"{case}'

    differences = {}
    if toleration.key not in ("", taint.key):
        differences["key"] = contrast("key")
    if toleration.operator not in _OPERATORS:
        differences["operator"] = why_invalid(toleration)
    elif not toleration._replace(key="", effect="").tolerates(taint):
        differences["value"] = contrast("value")
    if toleration.effect not in ("", taint.effect):
        differences["effect"] = contrast("effect")
    return differences


def seconds_allowed(tolerations: tuple[Toleration, ...], taint: Taint) -> int | None:
    """How long a pod may stay under a NoExecute taint; None for ever. The first match decides."""
    for toleration in tolerations:
        if toleration.tolerates(taint):
            return None if toleration.seconds is None else max(toleration.seconds, 0)
    return 0
