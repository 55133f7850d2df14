"""What the switch and calibration share: a scope's settings, its evidence, and the record of a change."""

from typing import Literal, NamedTuple

from extender.controllers.tuning.rules.tally import Tally, TallyKey
from extender.policy.adjustments import Scope
from extender.policy.document import PodClass, Policy

# How many windows must pass before a setting that failed is trusted again: a week by default.
WINDOWS_OF_CAUTION = 7


class TuningChange(NamedTuple):
    at: float
    scope: Scope
    kind: Literal["switched", "returned", "calibrated"]
    message: str


class Attainments(NamedTuple):
    tally: Tally
    keys: dict[Scope, list[TallyKey]]
    # Scopes that have lacked data lately. Without data no violation is found, so attainment reads too high.
    doubtful: set[Scope]


def scope_class(policy: Policy, scope: Scope) -> PodClass | None:
    """As configured, for a scope that is a class."""
    if scope.canary:
        return policy.canary.classes.get(scope.name) if policy.canary else None
    return policy.classes.get(scope.name)


def classes_of(policy: Policy) -> dict[Scope, PodClass]:
    sides = {False: policy.classes, True: policy.canary.classes if policy.canary else {}}
    return {Scope("class", name, canary): each for canary in sides for name, each in sides[canary].items()}


def title(scope: Scope) -> str:
    return f"{'Class' if scope.kind == 'class' else 'SLO'} {scope.name}{' (canary)' if scope.canary else ''}"
