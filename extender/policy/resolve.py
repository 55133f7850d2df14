"""Which class, SLO and zone cap a pod has."""

import copy
import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any
from weakref import WeakValueDictionary

from extender.policy.adjustments import NO_ADJUSTMENTS, Adjustments, Scope
from extender.policy.amounts import ZoneCap
from extender.policy.discovered import DiscoveredSlo, combine
from extender.policy.document import Policy, Slo, Strategy
from extender.policy.pod_keys import (
    CLASS_KEY,
    ESTIMATE_KEYS,
    GROUP_KEY,
    ID_KEYS,
    MAX_PODS_PER_ZONE_KEY,
    NAMESPACE_KEYS,
    POD_KEYS,
    WARM_UP_KEY,
    NamespaceInfo,
    Written,
    denied_classes,
    labels_of,
    read_settings,
    written_in,
)
from extender.policy.pools import NO_POOL, Pool, class_on, pools_for
from extender.policy.slo_index import SloIndex

_NO_CLASSES: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True, weakref_slot=True)
class PodPolicy:
    class_name: str
    ceiling: tuple[float, float]
    configured_ceiling: tuple[float, float]  # before calibration
    strategy: Strategy
    relax_after: float
    violation_weight: float
    slo: Slo | None
    zone_cap: ZoneCap | None
    errors: tuple[str, ...]
    warm_up: float
    class_warm_up: float  # the operator's, which a pod cannot lengthen for other teams
    estimate: tuple[int | None, int | None]  # what the pod says that it will use
    group: str
    # The SLO whose pods are one group. A discovered SLO that sets no cap leaves the groups as they are.
    slo_group: str = ""
    combined_slo: str = ""  # the name of its SLO, if that was made for pods like it
    spread_strength: float = 1.0
    risk_weight: float = 1.0  # how much its work counts when its node is overloaded
    canary: bool = False
    node_pool: str = ""  # the entry of `nodePools` that has a part in these settings
    on_pools: Mapping[Pool, "PodPolicy"] = field(default_factory=dict)  # what applies there instead

    def on(self, pool: Pool) -> "PodPolicy":
        return self.on_pools.get(pool, self)

    @property
    def relax_afters(self) -> list[float]:
        """Its own, and that on each pool."""
        return [each.relax_after for each in (self, *self.on_pools.values())]

    def no_higher_than(self, before: "PodPolicy") -> "PodPolicy":
        """Returns the settings of a pod that had `before` when it was bound, and has been edited since."""
        warm_up = min(self.warm_up, max(self.class_warm_up, before.warm_up))
        cpu, memory = (
            None if new is None or old is None else min(new, old)
            for new, old in zip(self.estimate, before.estimate, strict=True)
        )
        if (warm_up, (cpu, memory)) == (self.warm_up, self.estimate):
            return self
        on_pools = {pool: each.no_higher_than(before.on(pool)) for pool, each in self.on_pools.items()}
        return replace(self, warm_up=warm_up, estimate=(cpu, memory), on_pools=on_pools)

    def __hash__(self) -> int:
        # An Slo holds a dict and has no hash.
        return hash((self.class_name, self.slo and self.slo.name, self.zone_cap, self.errors, self.group))


def _risk_weight(violation_weight: float, is_at_risk: bool) -> float:
    """A larger weight would crowd the other classes until their overload spills back."""
    return min(max(2 * violation_weight, 0.5), 2.5) ** 3 * (2 if is_at_risk else 1)


def stable_draw(text: str) -> float:
    """A number from 0 to 1 that is the same for this text in every process and release."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=6).digest()) / 2**48


class Resolver:
    """Resolves pods under one policy. Pods with the same settings share one `PodPolicy`."""

    def __init__(
        self,
        policy: Policy,
        adjustments: Adjustments = NO_ADJUSTMENTS,
        namespaces: Mapping[str, NamespaceInfo | None] = MappingProxyType({}),
        index: SloIndex | None = None,
    ) -> None:
        self.selects_namespaces = not all(slo.namespace_selector.is_empty for slo in policy.slos)
        self.restricts_classes = not all(each.namespace_selector.is_empty for each in policy.classes.values())
        self._policy = policy
        self._namespaces = namespaces
        self._adjustments = adjustments
        self._canary_selects = policy.canary and policy.canary.selector and policy.canary.selector.compile()
        self._discovered = {at: slo for at, slo in enumerate(policy.slos) if type(slo) is DiscoveredSlo}
        self._index = index or SloIndex()
        if not index:
            list(self._index.fill(policy.slos))
        self._shared: WeakValueDictionary[object, PodPolicy] = WeakValueDictionary()  # pods choose the keys

    def adjusted(
        self, adjustments: Adjustments, namespaces: Mapping[str, NamespaceInfo | None]
    ) -> "Resolver":
        """One for the same policy, which costs next to nothing."""
        other = copy.copy(self)
        other._adjustments, other._namespaces, other._shared = adjustments, namespaces, WeakValueDictionary()
        return other

    def resolve(
        self, namespace: str, labels: Mapping[str, str], annotations: Mapping[str, str], workload: str = ""
    ) -> PodPolicy:
        """`workload` is a name that all revisions share; it decides whether the pod is a canary."""
        found = self._namespaces.get(namespace)
        namespace_labels = labels_of(namespace, found)
        slos = self._index.matching(namespace, labels, namespace_labels)
        if slos and slos[0] not in self._discovered:  # the policy's own come first
            slos = slos[:1]
        own = written_in(labels, annotations, POD_KEYS)
        inherited = written_in(found.labels, found.annotations, NAMESPACE_KEYS) if found else ()
        denied = denied_classes(self._policy, namespace_labels) if self.restricts_classes else _NO_CLASSES
        may_combine = len(slos) > 1 or (own and any(key in ID_KEYS for key, _ in own))
        is_canary = self._is_canary(namespace, labels, workload)
        key = slos, namespace if may_combine else "", own, inherited, denied, is_canary
        if (settings := self._shared.get(key)) is None:
            settings = self._shared[key] = self._build(*key)
        return settings

    def _is_canary(self, namespace: str, labels: Mapping[str, str], workload: str) -> bool:
        if (canary := self._policy.canary) is None:
            return False
        if self._canary_selects:
            return canary.namespace in (None, namespace) and self._canary_selects(labels)
        return canary.share is not None and stable_draw(f"{namespace}/{workload}") < canary.share

    def _build(
        self,
        slos: tuple[int, ...],
        namespace: str,
        own: Written,
        inherited: Written,
        denied: frozenset[str],
        is_canary: bool,
    ) -> PodPolicy:
        policy = self._policy
        values, errors = read_settings(own, policy, denied)
        defaults, namespace_errors = read_settings(inherited, policy, () if CLASS_KEY in values else denied)
        values = defaults | values
        errors += tuple(f"On the pod's namespace: {error}" for error in namespace_errors)
        class_name = values.get(CLASS_KEY, policy.default_class)
        slo: Slo | None
        if slos and slos[0] not in self._discovered:
            slo = policy.slos[slos[0]]
            class_name = slo.class_name or ("critical" if slo.is_strict else class_name)
        else:
            named = {tool: values[key] for key, tool in ID_KEYS.items() if key in values}
            slo = combine(namespace, [self._discovered[at] for at in slos], named)
            # Discovery checks this too, but only after an edit of the policy or of the namespace applies.
            if slo and slo.class_name in policy.classes:
                class_name = policy.default_class if slo.class_name in denied else slo.class_name
        by_pool = {
            pool: self._settings(
                class_name, slo, values, errors, Pool(pool.name, pool.is_canary or is_canary)
            )
            for pool in (NO_POOL, *pools_for(policy, class_name))
        }
        return replace(by_pool.pop(NO_POOL), on_pools=by_pool)

    def _settings(
        self,
        class_name: str,
        slo: Slo | None,
        values: Mapping[str, Any],
        errors: tuple[str, ...],
        pool: Pool,
    ) -> PodPolicy:
        policy, adjusted = self._policy, self._adjustments
        canary = bool(pool.is_canary and policy.canary and class_name in policy.canary.classes)
        pod_class, elsewhere = (class_on(policy, class_name, each) for each in (pool, Pool("", canary)))
        scope = Scope("class", class_name, canary)
        calibrated = adjusted.ceilings.get(scope, elsewhere.ceiling)
        cpu, memory = map(self._calibrated, pod_class.ceiling, elsewhere.ceiling, calibrated)
        strength = adjusted.spread_strengths.get(scope, elsewhere.spread_strength)
        scopes = {scope, Scope("slo", slo.name, canary)} if slo else {scope}
        is_switched = pod_class.strategy.packs and scopes & adjusted.switched_to_spread
        slo_cap = slo.max_pods_per_zone if slo else None
        warm_up = policy.utilization.warm_up if pod_class.warm_up is None else pod_class.warm_up
        discovered = slo if isinstance(slo, DiscoveredSlo) else None
        return PodPolicy(
            class_name=class_name,
            ceiling=(cpu, memory),
            configured_ceiling=pod_class.ceiling,
            strategy=Strategy.SPREAD if is_switched else pod_class.strategy,
            relax_after=math.inf if slo and slo.is_strict else pod_class.relax_after,
            violation_weight=pod_class.violation_weight,
            slo=slo,
            zone_cap=slo_cap or values.get(MAX_PODS_PER_ZONE_KEY),
            errors=errors,
            warm_up=values.get(WARM_UP_KEY, warm_up),
            class_warm_up=warm_up,
            estimate=(values.get(ESTIMATE_KEYS[0]), values.get(ESTIMATE_KEYS[1])),
            group="" if slo_cap else values.get(GROUP_KEY, ""),  # or a pod could step out of its SLO's cap
            slo_group=discovered.capped_with if discovered else slo.name if slo else "",
            combined_slo=discovered.name if discovered and discovered.is_combined else "",
            spread_strength=strength
            if pod_class.spread_strength == elsewhere.spread_strength
            else pod_class.spread_strength,
            risk_weight=_risk_weight(pod_class.violation_weight, bool(slo and slo.name in adjusted.at_risk)),
            canary=canary,
            node_pool=pool.name if pod_class is not elsewhere else "",
        )

    def _calibrated(self, own: float, configured: float, calibrated: float) -> float:
        """A pool's ceiling takes the same steps as its class's, since its violations count for the class."""
        if own == configured:
            return calibrated
        return min(max(own + (calibrated - configured), min(own, self._policy.calibration.ceiling.min)), 1)
