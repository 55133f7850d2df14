"""Moves a class's ceiling and spread strength in small steps: quick to add headroom, slow to give it up."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from extender.controllers.tuning.rules.scopes import (
    WINDOWS_OF_CAUTION,
    Attainments,
    TuningChange,
    scope_class,
    title,
)
from extender.controllers.tuning.rules.tally import TallyKey
from extender.policy.adjustments import Scope
from extender.policy.document import PodClass, Policy, Strategy
from extender.wording import percent

STRENGTH_STEP = 0.25


class Knobs(NamedTuple):
    cpu: float
    memory: float
    spread_strength: float

    @classmethod
    def of(cls, pod_class: PodClass) -> "Knobs":
        return cls(*pod_class.ceiling, pod_class.spread_strength)

    def __str__(self) -> str:
        ceiling = f"{percent(self.cpu)} cpu, {percent(self.memory)} memory"
        return f"ceiling {ceiling}, spread strength {self.spread_strength:g}"


@dataclass(frozen=True)
class Calibrated:
    scope: Scope
    configured: Knobs
    effective: Knobs
    at: float  # of the last step or edit; only later decisions are evidence for the next step
    tightened_at: float | None = None
    reason: str = ""


class Calibrations:
    def __init__(self) -> None:
        self.records: dict[Scope, Calibrated] = {}

    def in_force(self, policy: Policy) -> list[Calibrated]:
        return [
            replace(record, effective=_bounded(record.effective, record.configured, policy))
            for record in self.records.values()
            if record.configured == _configured(policy, record.scope)
        ]

    def reconcile(self, policy: Policy, now: float) -> Iterator[TuningChange]:
        """An edit of a class's own values starts it afresh from them."""
        for scope, record in list(self.records.items()):
            configured = _configured(policy, scope)
            if configured == record.configured:
                continue
            if configured:
                self.records[scope] = Calibrated(scope, configured, configured, now)
            else:
                del self.records[scope]
            if record.effective != record.configured:
                message = f"{title(scope)} is no longer calibrated, after an edit of the policy."
                yield TuningChange(now, scope, "calibrated", message)

    def review(
        self, policy: Policy, evidence: Attainments, switched: Collection[Scope], now: float
    ) -> Iterator[TuningChange]:
        for scope, keys in evidence.keys.items() if policy.calibration.enabled else ():
            pod_class = scope_class(policy, scope) if scope.kind == "class" else None
            if pod_class is None:
                continue
            # What a switch has already answered is not held against the ceiling too.
            strategy = Strategy.SPREAD if scope in switched else pod_class.strategy
            keys = [key for key in keys if key.strategy == strategy]
            configured = Knobs.of(pod_class)
            record = self.records.get(scope) or Calibrated(scope, configured, configured, 0)
            if now - record.at >= policy.calibration.interval:
                yield from self._step(policy, evidence, record, keys, now)

    def _step(
        self, policy: Policy, evidence: Attainments, record: Calibrated, keys: list[TallyKey], now: float
    ) -> Iterator[TuningChange]:
        rules, scope = policy.attainment, record.scope
        score = evidence.tally.score(keys, since=record.at)
        if score.decisions < rules.min_decisions:
            return
        # Between the target and this, nothing moves.
        comfortable = (1 + rules.target) / 2
        if not score.reaches(rules.target):
            direction, verdict = -1, f"under the target of {rules.target:g}"
        elif (
            score.reaches(comfortable)
            and evidence.tally.score(keys).reaches(comfortable)
            and now - score.first >= policy.calibration.interval  # new decisions have had no time to fail
            and now - (record.tightened_at or 0) >= WINDOWS_OF_CAUTION * rules.window
            and scope not in evidence.doubtful
        ):
            direction, verdict = 1, f"well over the target of {rules.target:g}"
        else:
            return
        before, step = _bounded(record.effective, record.configured, policy), policy.calibration.step
        moved = Knobs(
            before.cpu + direction * step,
            before.memory + direction * step,
            before.spread_strength - direction * STRENGTH_STEP,
        )
        after = _bounded(moved, record.configured, policy)
        tightened_at = now if direction < 0 else record.tightened_at
        if after == before:
            if direction < 0:  # at the bounds, and still failing: no time to loosen
                self.records[scope] = replace(record, at=now, tightened_at=now)
            return
        reason = (
            f"{title(scope)} is calibrated to {after} (configured: {record.configured}): "
            f"attainment was {score}, {verdict}."
        )
        self.records[scope] = Calibrated(scope, record.configured, after, now, tightened_at, reason)
        yield TuningChange(now, scope, "calibrated", reason)


def _configured(policy: Policy, scope: Scope) -> Knobs | None:
    pod_class = scope_class(policy, scope) if policy.calibration.enabled else None
    return Knobs.of(pod_class) if pod_class else None


def _bounded(knobs: Knobs, configured: Knobs, policy: Policy) -> Knobs:
    """A configured value is always allowed, so bounds alone move nothing."""
    ceiling, strength = policy.calibration.ceiling, policy.calibration.spread_strength
    bounds = [(ceiling.min, ceiling.max or 0)] * 2 + [(strength.min, strength.max)]
    return Knobs._make(
        min(max(round(value, 9), min(low, own)), max(high, own))
        for value, own, (low, high) in zip(knobs, configured, bounds, strict=True)
    )
