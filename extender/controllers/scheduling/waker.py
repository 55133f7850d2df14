"""Sends refused pods back to the scheduler when they would pass, by changing an annotation."""

import logging
import math
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field

from extender.kube.client import KubeClient
from extender.kube.errors import ApiError, KubeError
from extender.kube.paths import object_path
from extender.placement.placer import Placer
from extender.policy.pod_keys import FIRST_REFUSED_AT, WOKEN_AT
from extender.quantity import format_time
from extender.runtime import Clock, Controller, Metrics, QuietWarning
from extender.state.pod_info import PodInfo

log = logging.getLogger(__name__)

_PASS_SECONDS = 0.25
_WRITES_PER_SECOND = 50
# With thousands of pods waiting, passes come less often rather than take the loop from the verbs.
_REST_PER_WORK = 9
_MAX_REST_SECONDS = 1.0
_WRITES_PER_PASS = 25


@dataclass
class _Pass:
    unvisited: deque[str]
    samples: int  # how many the nodes had taken when it began
    unrecorded: deque[str] = field(default_factory=deque)
    infeasible: set[Hashable] = field(default_factory=set)
    writes: int = 0
    worked: float = 0.0


class Waker(Controller):
    name = "waker"
    leader_only = True

    def __init__(self, placer: Placer, kube: KubeClient, metrics: Metrics, clock: Clock) -> None:
        self._placer = placer
        self._kube = kube
        self._clock = clock
        self._pass: _Pass | None = None
        self._wakeups = metrics.counter("wakeups", "Times that a refused pod was sent back to the scheduler.")
        self._failed = QuietWarning(log, "could not annotate a waiting pod")

    def leadership_changed(self, is_leader: bool) -> None:
        if is_leader:
            self._placer.waiting.adopt_pending(self._clock.now())
        else:
            self._placer.waiting.waiters.clear()

    async def reconcile(self) -> float:
        """One pod a step, the most urgent first. Recording first refusals comes after every wake-up."""
        waiting, started = self._placer.waiting, self._clock.monotonic()
        samples = self._placer.cluster.nodes.samples_taken
        # A new sample or a long run of writes begins a new pass, so that no backlog delays an urgent pod.
        if self._pass is None or samples != self._pass.samples or self._pass.writes >= _WRITES_PER_PASS:
            self._pass = _Pass(deque(waiting.by_urgency()), samples)
        current, annotations = self._pass, {}
        if current.unvisited:
            uid = current.unvisited.popleft()
            if waiting.should_wake(uid, self._clock.now(), current.infeasible):
                annotations = {WOKEN_AT: format_time(self._clock.now(), "milliseconds")} | self._record_of(
                    uid
                )
            elif self._record_of(uid):
                current.unrecorded.append(uid)
        elif current.unrecorded:
            annotations = self._record_of(uid := current.unrecorded.popleft())
        else:
            self._pass = None
            return min(max(_PASS_SECONDS, _REST_PER_WORK * current.worked), _MAX_REST_SECONDS)
        current.worked += self._clock.monotonic() - started
        if not annotations:
            return 0
        current.writes += 1
        waiter = waiting.waiters[uid]
        if await self._annotate(waiter.info, annotations):
            waiter.recorded |= FIRST_REFUSED_AT in annotations
            if WOKEN_AT in annotations:
                self._wakeups.inc()
                waiting.woken(uid)
        return 1 / _WRITES_PER_SECOND

    def _record_of(self, uid: str) -> dict[str, str]:
        """Kept on the pod so that `relaxAfter` goes on counting through a restart."""
        waiter, pod = self._placer.waiting.waiters.get(uid), self._placer.cluster.pods.get(uid)
        if waiter is None or pod is None or waiter.first_refused_at is None or waiter.recorded:
            return {}
        is_needed = pod.info.first_refused_at is None and min(pod.settings.relax_afters) < math.inf
        return {FIRST_REFUSED_AT: format_time(waiter.first_refused_at, "milliseconds")} if is_needed else {}

    async def _annotate(self, pod: PodInfo, annotations: dict[str, str]) -> bool:
        try:
            # The UID keeps the patch off a later pod of the same name.
            patch = {"metadata": {"uid": pod.uid, "annotations": annotations}}
            await self._kube.patch(object_path("pods", pod.namespace, pod.name), patch, timeout=3)
        except KubeError as error:
            if not (isinstance(error, ApiError) and error.status in (404, 409)):
                self._failed.report(pod=f"{pod.namespace}/{pod.name}", error=str(error))
            return False
        return True
