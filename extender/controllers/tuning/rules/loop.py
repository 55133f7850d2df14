"""The feedback loop: decisions, then violations, then attainment, then adjustments."""

from collections.abc import Iterator

from extender.controllers.tuning.rules.calibration import Calibrations
from extender.controllers.tuning.rules.departures import Departures
from extender.controllers.tuning.rules.history import History
from extender.controllers.tuning.rules.incidents import Incident, Incidents
from extender.controllers.tuning.rules.monitor import Monitor
from extender.controllers.tuning.rules.scopes import WINDOWS_OF_CAUTION, Attainments, TuningChange
from extender.controllers.tuning.rules.switches import Switches
from extender.controllers.tuning.rules.tally import Tally, TallyKey
from extender.placement.placer import Reserved
from extender.policy.adjustments import Adjustments
from extender.state.cluster import Cluster
from extender.state.decisions import Decision, DecisionLog
from extender.state.pods import Pod
from extender.state.signals import Signal, Signals, is_low

_AT_RISK_SECONDS = 600.0  # after the last sign, since each change has every pod classed again
_USAGE = ""  # among the names of SLOs, which are never empty


class Loop:
    def __init__(self, cluster: Cluster, signals: Signals, log: DecisionLog) -> None:
        self.cluster = cluster
        self.log = log
        self.departures = Departures(cluster)
        self.signals = signals
        self.monitor = Monitor(cluster, signals)
        self.tally = Tally()
        self.switches = Switches()
        self.calibrations = Calibrations()
        self.history = History()
        self.incidents = Incidents(cluster, signals)
        self._at_risk_until: dict[str, float] = {}  # by SLO
        # Missing data puts a source in doubt for as long again as it was missing, up to a window.
        self._doubt_seconds: dict[str, float] = {}
        self._reviewed_at: float | None = None

    def decide(self, pod: Pod, node_name: str, reserved: Reserved, now: float) -> None:
        if self.log.of(pod.info.uid):  # the scheduler repeated a bind that was still being written
            return
        policy, settings = self.cluster.policy, self.cluster.settings_on(pod, node_name)
        decision = Decision(
            at=now,
            uid=pod.info.uid,
            namespace=pod.info.namespace,
            pod=pod.info.name,
            node=node_name,
            class_name=settings.class_name,
            slo=settings.slo.name if settings.slo else "",
            strategy=settings.strategy,
            canary=settings.canary,
            audit=not policy.enforces,
            policy_version=self.cluster.policy_version,
            verdict=reserved.verdict.name.lower(),
            ceiling=settings.ceiling,
            projected=reserved.projected,
            ranking=reserved.ranking,
            weight=settings.violation_weight,
            follows=self.departures.answered_by(pod, now),
        )
        self.tally.count(TallyKey.of(decision), now, policy.attainment.window)
        self.monitor.follow(decision)
        self.log.add(decision)

    def evaluate(self, now: float) -> Iterator[Decision | None]:
        """Gives each decision that has just violated. None marks a place to pause."""
        for finding in self.monitor.check(now):
            if finding:
                decision, violation = finding
                self.tally.charge(TallyKey.of(decision), decision.at, decision.weight)
                self.history.note_violation(decision, violation)
                self.log.violate(decision, violation)
            yield finding[0] if finding else None

    def investigate(self, now: float) -> Iterator[Incident | None]:
        """Call it after `evaluate`. Gives each incident whose cause has just become known."""
        if self.monitor.objectives.misses or self.incidents.open():
            yield from self.incidents.update(self.monitor.objectives, self.monitor.contention, now)
        else:
            self.incidents.has_changed = False

    def review(self, now: float) -> list[TuningChange]:
        """Acts on attainment. In Audit it only follows edits of the policy."""
        policy = self.cluster.policy
        evidence = self._evidence(now)
        changes = [*self.switches.reconcile(policy, now), *self.calibrations.reconcile(policy, now)]
        if policy.enforces:
            changes += self.switches.review(policy, evidence, now)
            switched = {switch.scope for switch in self.switches.in_force(policy)}
            changes += self.calibrations.review(policy, evidence, switched, now)
        self._note_risks(now)
        self.history.changes.extend(changes)
        classes = {scope: keys for scope, keys in evidence.keys.items() if scope.kind == "class"}
        values = {scope: self.tally.score(keys).attainment for scope, keys in classes.items()}
        self.history.note_attainment(values, now, now - WINDOWS_OF_CAUTION * policy.attainment.window)
        self.apply()
        return changes

    def apply(self) -> None:
        """Lays the switches and calibrations over the policy in force."""
        policy = self.cluster.policy
        calibrated = {
            record.scope: record.effective
            for record in self.calibrations.in_force(policy)
            if record.effective != record.configured
        }
        adjustments = Adjustments(
            frozenset(switch.scope for switch in self.switches.in_force(policy)),
            {scope: (knobs.cpu, knobs.memory) for scope, knobs in calibrated.items()},
            {scope: knobs.spread_strength for scope, knobs in calibrated.items()},
            frozenset(self._at_risk_until),
        )
        self.cluster.set_adjustments(adjustments)

    def _note_risks(self, now: float) -> None:
        objectives, budget = self.monitor.objectives, self.signals.budget
        names = [
            slo.name
            for slo in self.cluster.policy.slos
            if slo.error_budget and is_low(slo, budget(slo.name, now))
        ]
        names += (
            slo
            for slo, signal in objectives.misses
            if signal is Signal.BURN_RATE and (slo, signal) not in objectives.unread_signals
        )
        self._at_risk_until = {name: until for name, until in self._at_risk_until.items() if now < until}
        self._at_risk_until |= dict.fromkeys(names, now + _AT_RISK_SECONDS)

    def _evidence(self, now: float) -> Attainments:
        window = self.cluster.policy.attainment.window
        self.tally.expire(now - window)
        missing = self.monitor.unread_slos() | ({_USAGE} if self.monitor.is_blind else set())
        elapsed, self._reviewed_at = max(now - (self._reviewed_at or now), 0), now
        for source in missing | self._doubt_seconds.keys():
            seconds = self._doubt_seconds.pop(source, 0) + (elapsed if source in missing else -elapsed)
            if seconds > 0 or source in missing:
                self._doubt_seconds[source] = min(seconds, window)
        by_scope = self.tally.by_scope()
        doubtful = {
            scope
            for scope, keys in (by_scope.items() if self._doubt_seconds else ())
            if _USAGE in self._doubt_seconds or any(key.slo in self._doubt_seconds for key in keys)
        }
        return Attainments(self.tally, by_scope, doubtful)
