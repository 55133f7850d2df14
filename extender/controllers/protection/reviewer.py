"""Answers evictions, and says why in the refusal, in Events and in the metrics."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from extender.controllers.protection.controller import HoldController
from extender.controllers.protection.rules.budgets import BudgetGuard
from extender.controllers.protection.rules.evictions import EvictionOutcome, EvictionRules, Ruling
from extender.controllers.protection.webhook import Eviction
from extender.kube.events import Events, Severity, reference_to
from extender.policy.pod_keys import ALLOW_EVICTION_KEY
from extender.quantity import format_time
from extender.runtime import Clock, Metrics
from extender.state.cluster import Cluster
from extender.state.node_load import NodeLoad
from extender.state.pods import Pod
from extender.wording import percent

log = logging.getLogger(__name__)

_REPORTS: dict[EvictionOutcome, tuple[Severity, str, str]] = {
    EvictionOutcome.HELD: (
        "Warning",
        "EvictionHeld",
        "{budget}. Evictions of its Ready pods are held until the budget recovers, or {until} at the latest."
        f" To evict this pod now, annotate it or its node with {ALLOW_EVICTION_KEY}=true.",
    ),
    EvictionOutcome.WOULD_HOLD: (
        "Normal",
        "WouldHoldEviction",
        "{mode} mode. This eviction would be held: {budget}.",
    ),
    EvictionOutcome.HOLD_SPENT: (
        "Warning",
        "EvictionHoldSpent",
        "{budget}, but this eviction passes: protection.maxHold ran out at {until}.",
    ),
    EvictionOutcome.HOT_NODE: (
        "Normal",
        "EvictionOverridden",
        "{budget}, but its node stays over its ceiling, so protection.releaseOnHotNode lets it be evicted.",
    ),
    EvictionOutcome.OVERRIDDEN: (
        "Normal",
        "EvictionOverridden",
        f"{{budget}}, but {ALLOW_EVICTION_KEY} lets this eviction pass.",
    ),
}


@dataclass(eq=False)
class EvictionReviewer:
    _cluster: Cluster
    _protection: BudgetGuard
    _holds: HoldController
    _node_load: NodeLoad
    _events: Events
    _metrics: Metrics
    _clock: Clock
    _is_ready: Callable[[], bool]
    on_held: Callable[[Pod], None] = lambda pod: None  # or would be, in Enforce

    def __post_init__(self) -> None:
        self._rules = EvictionRules(self._cluster, self._protection, self._holds.holds, self._node_load)
        self._evictions = self._metrics.counter(
            "evictions",
            "Evictions reviewed, without dry runs.",
            result=[each.value for each in EvictionOutcome],
        )

    def why_held(self, eviction: Eviction) -> str | None:
        now = self._clock.now()
        pod = self._cluster.pods_by_name.get(eviction.namespace, {}).get(eviction.pod)
        if pod is None or not self._is_ready():
            self._evictions.labels(EvictionOutcome.UNKNOWN.value).inc(not eviction.dry_run)
            return None
        ruling = self._rules.evaluate(pod, now, dry_run=eviction.dry_run)
        if not eviction.dry_run:
            self._record(eviction, pod, ruling, now)
        return self._in_words(pod, ruling, now) if ruling.outcome is EvictionOutcome.HELD else None

    def would_hold(self, pod: Pod, now: float) -> bool:
        return self._rules.evaluate(pod, now, dry_run=True).outcome in (
            EvictionOutcome.HELD,
            EvictionOutcome.WOULD_HOLD,
        )

    def _record(self, eviction: Eviction, pod: Pod, ruling: Ruling, now: float) -> None:
        self._evictions.labels(ruling.outcome.value).inc()
        if ruling.outcome in (EvictionOutcome.HELD, EvictionOutcome.WOULD_HOLD):
            self.on_held(pod)
        if ruling.until:
            self._holds.sync()
        if ruling.outcome in _REPORTS:
            severity, reason, _ = _REPORTS[ruling.outcome]
            message, about = self._in_words(pod, ruling, now), reference_to(pod.info)
            if self._events.emit(about, severity, reason, message, dedup_key=f"{ruling.until:.0f}"):
                fields = {"pod": f"{eviction.namespace}/{eviction.pod}", "user": eviction.user}
                log.info("reviewed a protected pod's eviction", extra=fields | {"detail": message})

    def _in_words(self, pod: Pod, ruling: Ruling, now: float) -> str:
        slo, left = pod.settings.slo, self._protection.budget_of(pod, now)
        assert slo and slo.error_budget and left is not None
        lowest = self._protection.lowest_of(pod, now)
        budget = (
            f"SLO {slo.name} has {percent(left)} of its error budget left{lowest and f' in {lowest}'}"
            f" (protected at {percent(slo.error_budget.protect_at)} or less)"
        )
        mode, until = self._cluster.policy.mode, format_time(ruling.until)
        return _REPORTS[ruling.outcome][2].format(budget=budget, mode=mode, until=until)
