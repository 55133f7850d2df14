"""Records each observed placement as a decision, with an Event where we would have refused it."""

from collections.abc import Callable
from dataclasses import dataclass

from extender.controllers.observation.rules import observe
from extender.kube.events import Events, reference_to
from extender.placement.placer import Reserved
from extender.runtime import Clock, Controller, Metrics
from extender.state.cluster import Cluster
from extender.state.pods import Pod


@dataclass(eq=False)
class Observer(Controller):
    name = "observer"

    _cluster: Cluster
    _events: Events
    _metrics: Metrics
    _clock: Clock
    _is_leader: Callable[[], bool]
    _on_bound: Callable[[Pod, str, Reserved], None]

    def __post_init__(self) -> None:
        self._placements = self._metrics.counter(
            "observed_placements", "The default scheduler's placements.", **{"class": [], "verdict": []}
        )

    def pod_bound(self, pod: Pod, node: str) -> None:
        found = self._is_leader() and observe(self._cluster, pod, node, self._clock.now())
        if not found:
            return
        self._placements.labels(pod.settings.class_name, found.reserved.verdict.name.lower()).inc()
        about = reference_to(pod.info)
        for error in pod.settings.errors:
            self._events.emit(about, "Warning", "InvalidPodSetting", error, dedup_key=error)
        if found.objection:
            self._events.emit(about, "Normal", "WouldRefuse", f"Observe mode. {found.objection}")
        self._on_bound(pod, node, found.reserved)
