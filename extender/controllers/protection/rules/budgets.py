"""Where each SLO stands, and which pods a low error budget guards."""

import math
from typing import NamedTuple

from extender.controllers.protection.rules.holds import Holds
from extender.policy.discovered import DiscoveredSlo, is_self_given
from extender.policy.document import Slo
from extender.state.pods import Pod
from extender.state.signals import Reading, Signal, Signals, is_low


class SloStatus(NamedTuple):
    slo: Slo
    budget: float | None  # None when unknown, or when the SLO has none
    protected: bool  # the budget is at or below protectAt; also true in Audit
    readings: dict[Signal, Reading]  # the last of each signal that has had one, however old
    problems: dict[Signal, str]  # what was wrong with a signal's last poll
    held_until: float | None  # in the past once the hold is spent and evictions pass
    lowest: str = ""  # the Sloth or Pyrra SLO that `budget` is from, if there are several


def name_of_lowest(signals: Signals, slo: Slo, now: float) -> str:
    """Empty unless the SLO has several budgets, and one of them is known."""
    budget = slo.error_budget
    if budget is None or len(budget.sloth) + len(budget.pyrra) < 2:
        return ""
    found = signals.worst_of(slo.name, Signal.BUDGET, now)
    return found[0].title if found else ""


class BudgetGuard:
    def __init__(self, signals: Signals, holds: Holds | None = None) -> None:
        self._signals, self._holds = signals, holds or Holds(math.inf)

    def budget_of(self, pod: Pod, now: float) -> float | None:
        slo = pod.settings.slo
        if not (slo and slo.error_budget):
            return None
        # A combined SLO may be too new to have been read, or be over the quota.
        names = (slo.name, *slo.parts) if isinstance(slo, DiscoveredSlo) else (slo.name,)
        budgets = (self._signals.budget(name, now) for name in names)
        return min((each for each in budgets if each is not None), default=None)

    def lowest_of(self, pod: Pod, now: float) -> str:
        return name_of_lowest(self._signals, pod.settings.slo, now) if pod.settings.slo else ""

    def protects(self, pod: Pod, now: float) -> bool:
        slo, info = pod.settings.slo, pod.info
        return bool(slo and info.ready and not info.terminating and is_low(slo, self.budget_of(pod, now)))

    def forbids_preemption(self, pod: Pod, now: float) -> bool:
        """Protection that a team gave itself lasts only as long as its hold."""
        name = pod.settings.slo.name if pod.settings.slo else ""
        return self.protects(pod, now) and not (is_self_given(name) and self._holds.is_spent(name, now))

    def note_preemption(self, pod: Pod, now: float) -> None:
        if (slo := pod.settings.slo) and is_self_given(slo.name) and self.protects(pod, now):
            self._holds.note_eviction(slo.name, now)
