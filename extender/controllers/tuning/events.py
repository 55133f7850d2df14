"""Tells the operator of violations and changes, in the log and as Events."""

import logging

from extender.controllers.tuning.rules.scopes import TuningChange
from extender.controllers.tuning.rules.tally import TallyKey
from extender.kube.events import Events, Reference, Severity
from extender.quantity import format_time
from extender.state.decisions import Decision
from extender.wording import percent

log = logging.getLogger(__name__)

# One load peak can cost thousands of decisions, so each namespace is limited. The log has them all.
_EVENTS_AT_ONCE = 25
_EVENTS_PER_SECOND = 0.5
_REASONS = {"switched": "StrategySwitched", "returned": "StrategyRestored", "calibrated": "ClassCalibrated"}


class Announcer:
    def __init__(self, events: Events) -> None:
        self._events = events
        self._busy_until: dict[str, float] = {}  # by namespace

    def violation(self, decision: Decision) -> None:
        violation, strategy = decision.violation, TallyKey.of(decision).strategy
        assert violation is not None
        fields = {
            "pod": f"{decision.namespace}/{decision.pod}",
            "node": decision.node,
            "class": decision.class_name,
            "slo": decision.slo,
            "strategy": strategy,
            "canary": decision.canary,
            "policy": decision.policy_version,
            "decided": format_time(decision.at),
            "follows": decision.follows,
            "cause": violation.cause,
            "detail": violation.detail,
        }
        log.info("a decision violated", extra=fields)
        busy_until = max(self._busy_until.get(decision.namespace, 0), violation.at) + 1 / _EVENTS_PER_SECOND
        if (busy_until - violation.at) * _EVENTS_PER_SECOND > _EVENTS_AT_ONCE:
            return
        self._busy_until = {name: at for name, at in self._busy_until.items() if at > violation.at}
        self._busy_until[decision.namespace] = busy_until
        after = f", after {decision.follows}" if decision.follows else ""
        load = "{} cpu and {} memory".format(*map(percent, decision.projected)) if decision.projected else ""
        message = (
            f"{violation.detail} This pod was placed on {decision.node} {violation.at - decision.at:.0f}s "
            f"earlier{after} (class {decision.class_name}, {strategy}, policy {decision.policy_version}"
            f"{load and f', projected load {load}'})."
        )
        pod = {"namespace": decision.namespace, "name": decision.pod, "uid": decision.uid}
        self._events.emit({"apiVersion": "v1", "kind": "Pod", **pod}, "Warning", "PlacementViolated", message)

    def change(self, change: TuningChange, about: Reference) -> None:
        log.info("adjusted the policy", extra={"change": change.kind, "detail": change.message})
        severity: Severity = "Warning" if change.kind == "switched" else "Normal"
        self._events.emit(
            about, severity, _REASONS[change.kind], change.message, f"{change.scope} {change.at}"
        )
