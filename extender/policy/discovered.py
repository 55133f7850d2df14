"""SLOs that teams declare: by Sloth and Pyrra objects, or by annotations on pods."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence

from extender.policy.slos import ErrorBudget, Slo
from extender.wording import listed

# What Sloth allows in a name. Every Kubernetes name, and so every Pyrra SLO's, has this form too.
ID = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,251}[A-Za-z0-9])?")
FROM_THE_POLICY = "policy"
# For an SLO of the policy, and for a discovered one.
NO_POD_HINTS = (
    "Check its namespace and selector. A pod belongs to the first SLO that matches it.",
    "Say which pods of its namespace it is for in its annotation slo-extender.io/selector.",
)
_LONGEST_NAME = 140

IdsByTool = Mapping[str, Iterable[str]]


class DiscoveredSlo(Slo):
    """No document can hold one. Its name has a slash, which a name in the policy cannot have."""

    sources: tuple[str, ...] = ()
    # Made for the pods that several selectors match, or that name IDs. It selects none itself.
    is_combined: bool = False
    parts: tuple[str, ...] = ()  # the names of the SLOs that were combined
    capped_with: str = ""  # the SLO whose pods share its zone cap

    @property
    def ids(self) -> dict[str, tuple[str, ...]]:
        budget = self.error_budget or ErrorBudget()
        return {"sloth": budget.sloth, "pyrra": budget.pyrra}


def source_of(slo: Slo) -> str:
    return listed(slo.sources) if isinstance(slo, DiscoveredSlo) else FROM_THE_POLICY


def is_self_given(slo: str) -> bool:
    """Whether a team declared the SLO of this name, and not the operator."""
    return "/" in slo


def hold_key(slo: str) -> str:
    """A team can rename its SLOs at will, so all of a namespace's share one hold."""
    return slo[: slo.index("/") + 1] if is_self_given(slo) else slo


def name_in(namespace: str, text: str) -> str:
    if len(text) > _LONGEST_NAME:
        text = f"{text[: _LONGEST_NAME - 13]}~{hashlib.sha256(text.encode()).hexdigest()[:12]}"
    return f"{namespace}/{text}"


def budget_from(parts: Sequence[IdsByTool]) -> ErrorBudget:
    sloth, pyrra = ({each for part in parts for each in part.get(tool, ())} for tool in ("sloth", "pyrra"))
    return ErrorBudget.model_construct(sloth=tuple(sorted(sloth)), pyrra=tuple(sorted(pyrra)))


def combine(namespace: str, matched: Sequence[DiscoveredSlo], named: IdsByTool) -> DiscoveredSlo | None:
    """One SLO with every budget that applies to a pod. The first that has a class, or a cap, gives it."""
    added = [
        (tool, each)
        for tool, ids in named.items()
        for each in ids
        if not any(each in slo.ids[tool] for slo in matched)
    ]
    if len(matched) <= 1 and not added:
        return matched[0] if matched else None
    parts = [*sorted(slo.name.partition("/")[2] for slo in matched), *map(":".join, added)]
    capped = next((slo for slo in matched if slo.max_pods_per_zone), None)
    return DiscoveredSlo.model_construct(
        name=name_in(namespace, "+".join(parts)),
        namespace=namespace,
        class_name=next((slo.class_name for slo in matched if slo.class_name), None),
        max_pods_per_zone=capped.max_pods_per_zone if capped else None,
        error_budget=budget_from([*(slo.ids for slo in matched), named]),
        sources=(*(source for slo in matched for source in slo.sources), *["pod annotation"] * bool(added)),
        is_combined=True,
        parts=tuple(slo.name for slo in matched),
        capped_with=capped.name if capped else "",
    )
