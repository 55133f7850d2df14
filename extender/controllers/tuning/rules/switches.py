"""The switch from a packing strategy to Spread.

    packing --misses the target--> Spread --the hold is over, and Spread meets it--> packing, on trial
                                   Spread for good <--misses it again within 7 windows--+

So in 7 windows a scope changes at most three times by itself, however the load swings.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from extender.controllers.tuning.rules.scopes import (
    WINDOWS_OF_CAUTION,
    Attainments,
    TuningChange,
    scope_class,
    title,
)
from extender.controllers.tuning.rules.tally import Score
from extender.policy.adjustments import Scope
from extender.policy.amounts import show_duration
from extender.policy.document import Policy, Strategy
from extender.quantity import end_of, format_time


@dataclass(frozen=True)
class Switch:
    scope: Scope
    strategy: Strategy  # the one that it replaces
    classes: tuple[str, ...]  # those that had this strategy
    at: float
    score: Score
    is_final: bool = False
    ended_at: float | None = None  # the record stays a while: older decisions are no evidence now
    on_trial: bool = False

    def held_until(self, policy: Policy) -> float | None:
        return None if self.is_final else end_of(self.at, policy.attainment.hold)

    def reason(self, policy: Policy) -> str:
        until = self.held_until(policy)
        outlook = (
            f"It holds for at least {show_duration(policy.attainment.hold)}, until {format_time(until)}."
            if until
            else f"{self.strategy} has now failed twice, so the switch stays. To end it, change the "
            "strategy, or turn attainment.autoSwitch off and on."
        )
        return (
            f"{title(self.scope)} switched from {self.strategy} to Spread: attainment was {self.score}, "
            f"under the target. {outlook}"
        )


class Switches:
    def __init__(self) -> None:
        self.records: dict[Scope, Switch] = {}

    def in_force(self, policy: Policy) -> list[Switch]:
        slos = {slo.name for slo in policy.slos}
        return [
            switch
            for switch in self.records.values()
            if switch.ended_at is None
            and policy.attainment.auto_switch
            and (switch.scope.kind == "class" or switch.scope.name in slos)
            and any(_strategy(policy, name, switch.scope) is switch.strategy for name in switch.classes)
        ]

    def reconcile(self, policy: Policy, now: float) -> Iterator[TuningChange]:
        """Ends the switches that an edit has left without a purpose."""
        in_force = {switch.scope for switch in self.in_force(policy)}
        for scope, switch in list(self.records.items()):
            if switch.ended_at is None and scope not in in_force:
                self.records[scope] = replace(switch, ended_at=now)
                message = f"{title(scope)} is no longer switched to Spread, after an edit of the policy."
                yield TuningChange(now, scope, "returned", message)
            elif switch.ended_at and now - switch.ended_at > WINDOWS_OF_CAUTION * policy.attainment.window:
                del self.records[scope]

    def review(self, policy: Policy, evidence: Attainments, now: float) -> Iterator[TuningChange]:
        slos = {slo.name for slo in policy.slos}
        for scope in evidence.keys if policy.attainment.auto_switch else ():
            record = self.records.get(scope)
            if record and record.ended_at is None:
                yield from self._consider_return(policy, evidence, record, now)
            elif scope.kind == "class" or scope.name in slos:
                yield from self._consider_switch(policy, evidence, scope, now)

    def _consider_switch(
        self, policy: Policy, evidence: Attainments, scope: Scope, now: float
    ) -> Iterator[TuningChange]:
        rules, earlier = policy.attainment, self.records.get(scope)
        for strategy in (Strategy.BINPACK, Strategy.MOST_REQUESTED):
            keys = [
                key
                for key in evidence.keys[scope]
                if key.strategy == strategy and _strategy(policy, key.class_name, scope) is strategy
            ]
            if not keys:
                continue
            score = evidence.tally.score(keys, since=(earlier and earlier.ended_at) or 0)
            if score.decisions >= rules.min_decisions and not score.reaches(rules.target):
                classes = tuple(sorted({key.class_name for key in keys}))
                is_final = earlier is not None and earlier.on_trial
                switch = self.records[scope] = Switch(scope, strategy, classes, now, score, is_final)
                yield TuningChange(now, scope, "switched", switch.reason(policy))
                return

    def _consider_return(
        self, policy: Policy, evidence: Attainments, switch: Switch, now: float
    ) -> Iterator[TuningChange]:
        rules, scope, until = policy.attainment, switch.scope, switch.held_until(policy)
        if until is None or now < until or scope in evidence.doubtful:
            return
        keys = [key for key in evidence.keys[scope] if key.strategy == Strategy.SPREAD]
        score = evidence.tally.score(keys, since=switch.at)
        if score.decisions >= rules.min_decisions and score.reaches(rules.target):
            self.records[scope] = replace(switch, ended_at=now, on_trial=True)
            message = (
                f"{title(scope)} returns to {switch.strategy}: the hold is over, and attainment under Spread "
                f"is {score}. If {switch.strategy} misses the target again, the next switch stays."
            )
            yield TuningChange(now, scope, "returned", message)


def _strategy(policy: Policy, class_name: str, scope: Scope) -> Strategy | None:
    configured = scope_class(policy, Scope("class", class_name, scope.canary))
    return configured.strategy if configured else None
