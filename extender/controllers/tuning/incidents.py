"""Makes incidents known: an Event for each side, a metric, and a line in the report."""

from collections.abc import Awaitable, Callable, Iterator

from prometheus_client import Metric

from extender.controllers.tuning.rules.incident_wording import describe_incident, describe_rise
from extender.controllers.tuning.rules.incidents import Incident, IncidentCause, Incidents
from extender.kube.actions import ActionRecorder
from extender.kube.events import reference_to
from extender.runtime import Clock, Controller, Metrics, labelled, paced
from extender.state.actions import Action
from extender.state.cluster import Cluster
from extender.state.pods import Pod, owner_of, slo_names
from extender.wording import listed

_SLO_MISSED, _NOISY_NEIGHBOR = "SLOMissed", "NoisyNeighbor"


class IncidentReporter(Controller):
    name = "incidents"
    leader_only = True

    def __init__(
        self,
        cluster: Cluster,
        incidents: Incidents,
        recorder: ActionRecorder,
        measure: Callable[[list[str]], Awaitable[None]],
        metrics: Metrics,
        clock: Clock,
    ) -> None:
        self._cluster, self._incidents, self._recorder = cluster, incidents, recorder
        self._measure, self._clock = measure, clock
        self._concluded: list[Incident] = []
        self._counter = metrics.counter(
            "incidents", "Times that an SLO missed an objective.", cause=list(IncidentCause)
        )
        recorder.declare(_SLO_MISSED, _NOISY_NEIGHBOR)

    def note(self, concluded: Incident | None) -> None:
        self._concluded += [concluded] if concluded else []
        if concluded or self._incidents.unread_namespaces:
            self.wake()

    def collect(self) -> Iterator[Metric]:
        yield labelled(
            "open_incidents", "Incidents that have not ended.", "", [((), len(self._incidents.open()))]
        )

    async def reconcile(self) -> None:
        while self._concluded:
            await self._announce(self._concluded.pop(0))
        # Out of turn, since pods are polled only once a minute.
        namespaces, self._incidents.unread_namespaces = self._incidents.unread_namespaces, set()
        await self._measure(sorted(namespaces))

    async def _announce(self, incident: Incident) -> None:
        self._counter.labels(incident.cause).inc()
        nodes, victim = self._cluster.nodes, None
        async for name in paced([*incident.nodes, *nodes.row_of]):
            pods = nodes.pods_at(nodes.row_of.get(name, -1))
            if victim := next((pod for pod in pods if incident.slo in slo_names(pod)), None):
                self._record(
                    victim, _SLO_MISSED, describe_incident(incident, victim.info.namespace), incident
                )
                break
        for suspect in incident.suspects[:1]:
            neighbors = (pod for name in suspect.nodes for pod in nodes.pods_at(nodes.row_of.get(name, -1)))
            if pod := next((pod for pod in neighbors if owner_of(pod) == suspect.workload), None):
                is_own = victim and victim.info.namespace == pod.info.namespace
                slo = f"SLO {incident.slo}" if is_own else "An SLO of another namespace"
                where, rise = listed(suspect.nodes), describe_rise(suspect)
                message = f"{slo} was missed on {where} as this workload's {rise}."
                self._record(pod, _NOISY_NEIGHBOR, message, incident)

    def _record(self, pod: Pod, reason: str, message: str, incident: Incident) -> None:
        info = pod.info
        action = Action(
            at=self._clock.now(),
            reason=reason,
            message=message,
            workload=pod.workload,
            namespace=info.namespace,
            pod=info.name,
            node=info.node,
        )
        self._recorder.record(reference_to(info), action, f"{incident.start:.0f}", "Warning")
