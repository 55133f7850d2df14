"""Makes an action known in every place at once: an Event, a metric, the log and the action log."""

import logging

from extender.kube.events import Events, Reference, Severity
from extender.runtime import Metrics
from extender.state.actions import Action, ActionLog

log = logging.getLogger(__name__)


class ActionRecorder:
    def __init__(self, actions: ActionLog, events: Events, metrics: Metrics) -> None:
        self._actions, self._events = actions, events
        self._counter = metrics.counter(
            "actions", "Evictions, placeholders and node marks, by Event reason.", reason=[], dry_run=[]
        )

    def declare(self, *reasons: str) -> None:
        """Starts their series at 0."""
        for reason in reasons:
            for dry_run in ("false", "true"):
                self._counter.labels(reason, dry_run)

    def record(
        self, about: Reference, action: Action, dedup_key: str = "", severity: Severity = "Normal"
    ) -> None:
        """A repeat for the same object, reason and key is dropped, so a dry run may say it at each step."""
        message = f"Dry run: {action.message}" if action.dry_run else action.message
        if self._events.emit(about, severity, action.reason, message, f"{dedup_key}{action.dry_run}"):
            self._counter.labels(action.reason, str(action.dry_run).lower()).inc()
            self._actions.add(action)
            log.info(message, extra={"reason": action.reason, "object": about["name"]})
