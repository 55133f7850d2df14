"""What the feedback loop has changed. It lies over the user's policy, which is never edited."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class Scope(NamedTuple):
    kind: Literal["class", "slo"]
    name: str
    canary: bool = False


@dataclass(frozen=True)
class Adjustments:
    switched_to_spread: frozenset[Scope] = frozenset()  # replaces a packing strategy only
    ceilings: Mapping[Scope, tuple[float, float]] = field(default_factory=dict)  # by class
    spread_strengths: Mapping[Scope, float] = field(default_factory=dict)  # by class
    at_risk: frozenset[str] = frozenset()  # the SLOs that are low on budget or burn it fast


NO_ADJUSTMENTS = Adjustments()
