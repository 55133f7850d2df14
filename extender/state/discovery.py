"""What the discovery of SLOs shares with the rest of the state."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from extender.policy.discovered import DiscoveredSlo
from extender.policy.errors import FieldError
from extender.state.multisets import Multiset
from extender.state.pods import Pod


@dataclass
class DiscoveryState:
    slos: tuple[DiscoveredSlo, ...] = ()  # they end the policy's `slos`
    listed: frozenset[str] = frozenset()  # the tools whose SLOs are all among them
    objects: dict[str, Mapping[str, str]] = field(default_factory=dict)  # by SLO, a reference to its first
    warnings: list[FieldError] = field(default_factory=list)
    pods_by_combined_slo: dict[str, Multiset[Pod]] = field(default_factory=dict)
