"""Runs the feedback loop on the leader. A standby follows it through the store."""

from collections.abc import Callable, Iterable
from functools import partial

from prometheus_client import Metric

from extender.controllers.tuning.events import Announcer
from extender.controllers.tuning.metrics import attainment_metrics
from extender.controllers.tuning.rules.incidents import Incident
from extender.controllers.tuning.rules.loop import Loop
from extender.controllers.tuning.rules.report import report_of
from extender.controllers.tuning.stored import SECTIONS, OpenDecisions, Stored
from extender.kube.events import Events, Reference
from extender.kube.store import Store, StoredSection
from extender.placement.placer import Reserved
from extender.runtime import Clock, Controller, Metrics, paced
from extender.state.pods import Pod

_TICK_SECONDS = 0.25
# With thousands of SLOs, reviews come less often rather than take the loop from the verbs.
_REST_PER_WORK = 100
_MAX_REST_SECONDS = 10.0


class AttainmentController(Controller):
    """Counts decisions, and finds their violations."""

    name = "attainment"
    leader_only = True

    def __init__(self, loop: Loop, store: Store, events: Events, metrics: Metrics, clock: Clock) -> None:
        self.loop, self.announcer = loop, Announcer(events)
        self._store, self._clock = store, clock
        self.on_incident: Callable[[Incident | None], None] = lambda concluded: None
        self._is_leader = False
        self._to_resume: Stored | None = None
        self._sections = [
            store.add(StoredSection(name, shape, partial(shape.of, loop), self._load))
            for name, shape in SECTIONS.items()
        ]
        self._violations = metrics.counter(
            "violations", "Decisions that violated.", cause=["ceiling", "latency", "throughput", "burn_rate"]
        )

    def pod_bound(self, pod: Pod, node: str, reserved: Reserved) -> None:
        self.loop.decide(pod, node, reserved, self._clock.now())
        self.save()

    def pod_leaving(self, pod: Pod, now: float) -> None:
        if self._is_leader:  # a standby would not see the replacement placed
            self.loop.departures.note(pod, now)

    def save(self, *, at_once: bool = False) -> None:
        for section in self._sections:
            section.save(at_once=at_once)

    def leadership_changed(self, is_leader: bool) -> None:
        self._is_leader, self.loop.cluster.node_load.blames = is_leader, {}

    def policy_changed(self) -> None:
        self.loop.apply()

    def collect(self) -> Iterable[Metric]:
        return attainment_metrics(report_of(self.loop, self._clock.now()))

    async def reconcile(self) -> float:
        # Only now is the cache known to hold every pod that the last leader bound.
        stored, self._to_resume = self._to_resume, None
        if stored:
            stored.restore(self.loop)
        async for decision in paced(self.loop.evaluate(self._clock.now())):
            if decision and decision.violation:
                self._violations.labels(decision.violation.cause).inc()
                self.announcer.violation(decision)
                self.save()
            if not self._is_leader:
                break
        async for incident in paced(self.loop.investigate(self._clock.now())):
            self.on_incident(incident)
        if self.loop.monitor.objectives.has_turned or self.loop.incidents.has_changed:
            self.save()
        return _TICK_SECONDS

    def _load(self, stored: Stored) -> None:
        if self._store.was_read:
            stored.clear(self.loop)
        if isinstance(stored, OpenDecisions):
            self._to_resume = stored
        else:
            stored.restore(self.loop)
            self.loop.apply()


class TuningController(Controller):
    """Switches strategies and calibrates classes by their attainment."""

    name = "tuning"
    leader_only = True

    def __init__(
        self,
        attainment: AttainmentController,
        subject: Callable[[], Reference],
        metrics: Metrics,
        clock: Clock,
    ) -> None:
        self._attainment, self._subject, self._clock = attainment, subject, clock
        self._changes = metrics.counter(
            "adjustments", "Changes that attainment led to.", kind=["switched", "returned", "calibrated"]
        )

    def policy_changed(self) -> None:
        self.wake()

    async def reconcile(self) -> float:
        started = self._clock.monotonic()
        for change in self._attainment.loop.review(self._clock.now()):
            self._changes.labels(change.kind).inc()
            self._attainment.announcer.change(change, self._subject())
            self._attainment.save(at_once=True)
        rest = _REST_PER_WORK * (self._clock.monotonic() - started)
        return min(max(rest, _TICK_SECONDS), _MAX_REST_SECONDS)
