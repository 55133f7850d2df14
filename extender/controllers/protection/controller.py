"""Keeps budgets and holds the same on every replica, and across restarts."""

from collections.abc import Iterable

from prometheus_client import Metric

from extender.controllers.protection.metrics import slo_metrics
from extender.controllers.protection.rules.budgets import SloStatus, name_of_lowest
from extender.controllers.protection.rules.holds import Hold, Holds
from extender.controllers.protection.stored import Budgets, StoredBudget, StoredHold, StoredHolds, digest
from extender.kube.store import Store, StoredSection
from extender.policy.discovered import is_self_given
from extender.policy.document import Slo
from extender.runtime import Clock, Controller, paced
from extender.state.cluster import Cluster
from extender.state.signals import Origin, Reading, Signal, Signals, is_low
from extender.usage.slo_poller import SloPoller

_SYNC_SECONDS = 0.5
# A budget is stored again when it crosses protectAt, moves this far, or was stored this long ago.
_STEP = 0.05
_REFRESH_SECONDS = 300.0
# A hold from further in the future would outlast maxHold by as much.
_CLOCK_SKEW_SECONDS = 300.0


class BudgetController(Controller):
    """Stores the last known budgets, so that a restart while Prometheus is down keeps their protection."""

    name = "budgets"
    leader_only = True

    def __init__(
        self, cluster: Cluster, signals: Signals, poller: SloPoller, store: Store, clock: Clock
    ) -> None:
        self._cluster, self._signals, self._poller, self._clock = cluster, signals, poller, clock
        self._section = store.add(StoredSection("budgets", Budgets, self._dump, self._load))

    def policy_changed(self) -> None:
        self._load(self._section.value or {})

    async def reconcile(self) -> float:
        stored, now, known = self._section.value or {}, self._clock.now(), len(self._undiscovered())
        async for slo in paced(self._cluster.policy.slos):
            if lowest := self._signals.worst_of(slo.name, Signal.BUDGET):
                self._save_if_changed(slo, *lowest, stored.get(slo.name), now)
                known += 1
        if known != len(stored):
            self._section.save()
        return _SYNC_SECONDS

    def _save_if_changed(
        self, slo: Slo, origin: Origin, reading: Reading, old: StoredBudget | None, now: float
    ) -> None:
        if old is None or is_low(slo, old.left) != is_low(slo, reading.value):
            self._section.save(at_once=True)
        elif old.query != self._digest(origin):
            # Two healthy budgets may take turns at being the lowest.
            self._section.save(at_once=is_low(slo, reading.value))
        elif abs(old.left - reading.value) >= _STEP or old.read_at < min(
            reading.read_at, now - _REFRESH_SECONDS
        ):
            self._section.save()

    def _digest(self, origin: Origin) -> str:
        return digest(origin, self._poller.answers.matchers)

    def _undiscovered(self) -> Budgets:
        """What is stored is kept until it is known whether its SLO still exists."""
        return {
            name: stored
            for name, stored in (self._section.value or {}).items()
            if self._cluster.may_yet_discover(name) and not self._signals.latest(name, Signal.BUDGET)
        }

    def _dump(self) -> Budgets:
        budgets = self._undiscovered()
        for slo in self._cluster.policy.slos:
            if lowest := self._signals.worst_of(slo.name, Signal.BUDGET):
                origin, (left, read_at) = lowest
                budgets[slo.name] = StoredBudget(left=left, readAt=read_at, query=self._digest(origin))
        return budgets

    def _load(self, budgets: Budgets) -> None:
        """Takes each stored budget that is newer than this replica's own."""
        now = self._clock.now()
        for name, stored in budgets.items():
            for origin in self._poller.answers.origins_of(name, Signal.BUDGET):
                own = self._signals.reading_from(name, Signal.BUDGET, origin)
                if (own is None or own.read_at < stored.read_at <= now) and stored.query == self._digest(
                    origin
                ):
                    self._signals.record(name, Signal.BUDGET, stored.left, min(stored.read_at, now), origin)


class HoldController(Controller):
    """Any replica may start a hold. One that finds its record overwritten saves it again."""

    name = "eviction-holds"

    def __init__(
        self, cluster: Cluster, signals: Signals, poller: SloPoller, store: Store, clock: Clock
    ) -> None:
        self.holds = Holds(cluster.policy.protection.max_hold)
        self._cluster, self._signals, self._poller, self._clock = cluster, signals, poller, clock
        self.clashes = poller.answers.clashes
        self._has_policy = False
        self._slos: dict[str, Slo] = {}
        self._section = store.add(
            StoredSection("holds", StoredHolds, self._dump, lambda _: self.sync(), shared=True)
        )

    def statuses(self, now: float) -> list[SloStatus]:
        """One for each SLO, in the policy's order."""
        return [self._status_of(slo, now) for slo in self._cluster.policy.slos]

    def _status_of(self, slo: Slo, now: float) -> SloStatus:
        budget, problems = self._signals.budget(slo.name, now), self._poller.answers.problems
        is_held = self.holds.current(slo.name, now) and (is_low(slo, budget) or not is_self_given(slo.name))
        return SloStatus(
            slo=slo,
            budget=budget,
            protected=is_low(slo, budget) and slo.name in self._cluster.pods_per_slo,
            readings={signal: last for signal in Signal if (last := self._signals.latest(slo.name, signal))},
            problems={
                signal: problems[slo.name, signal] for signal in Signal if (slo.name, signal) in problems
            },
            held_until=self.holds.until(slo.name, now) if is_held else None,
            lowest=name_of_lowest(self._signals, slo, now),
        )

    def collect(self) -> Iterable[Metric]:
        return slo_metrics(self.statuses(now := self._clock.now()), self._cluster.policy, now)

    def policy_changed(self) -> None:
        self._has_policy = True
        before, self._slos = self._slos, {slo.name: slo for slo in self._cluster.policy.slos}
        for name in before.keys() - self._slos.keys():
            self.holds.end(name, self._clock.now())
        self.sync()

    async def reconcile(self) -> float:
        self.sync()
        return _SYNC_SECONDS

    def sync(self) -> None:
        """Takes in what is stored, ends the holds that have lost their cause, and saves any difference."""
        if not self._has_policy:
            return
        now = self._clock.now()
        stored = {
            name: hold
            for name, each in (self._section.value or {}).items()
            if max(hold := Hold(each.since, each.passed_at, each.ended_at)) <= now + _CLOCK_SKEW_SECONDS
        }
        self.holds.max_hold = self._cluster.policy.protection.max_hold
        self.holds.merge(stored, now)
        for name, hold in list(self.holds.records.items()):
            if not hold.ended_at and self._has_lost_its_cause(name, hold):
                self.holds.end(name, now)
        if self.holds.records != self.holds.unlapsed(stored, now):
            self._section.save(at_once=True)

    def _has_lost_its_cause(self, name: str, hold: Hold) -> bool:
        if (slo := self._slos.get(name)) is None or self._cluster.may_yet_discover(name):
            return False  # after a restart, it or one of its budgets may not have been discovered yet
        if slo.error_budget is None:
            return True
        # An older reading proves nothing: the replica that refused may have polled later than this one.
        reading = self._signals.latest(name, Signal.BUDGET)
        return reading is not None and reading.read_at > hold.since and not is_low(slo, reading.value)

    def _dump(self) -> StoredHolds:
        return {
            name: StoredHold(since=since, passedAt=passed_at, endedAt=ended_at)
            for name, (since, passed_at, ended_at) in self.holds.records.items()
        }
