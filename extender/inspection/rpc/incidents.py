"""Incidents as messages."""

from itertools import zip_longest

from extender._proto import incident_pb2 as pb
from extender.controllers.tuning.rules.incident_wording import describe_incident
from extender.controllers.tuning.rules.incidents import Incident, Incidents
from extender.inspection.rpc.messages import timestamp
from extender.state.samples import RESOURCE_NAMES


def incidents_since(incidents: Incidents, since: float) -> list[Incident]:
    """The newest first."""
    return [each for each in reversed(incidents.entries) if each.end is None or each.end >= since]


def list_incidents(
    incidents: Incidents, request: pb.ListIncidentsRequest, now: float
) -> pb.ListIncidentsResponse:
    found = incidents_since(
        incidents, now - request.since_seconds if request.HasField("since_seconds") else 0
    )
    return pb.ListIncidentsResponse(
        incidents=[incident_message(each) for each in found if request.slo in ("", each.slo)]
    )


def incident_message(incident: Incident, *, with_points: bool = True) -> pb.Incident:
    message = pb.Incident(
        slo=incident.slo,
        signal=incident.signal.value,
        objective=incident.objective,
        start=timestamp(incident.start),
        end=None if incident.end is None else timestamp(incident.end),
        cause=incident.cause.value,
        nodes=incident.nodes,
        summary=describe_incident(incident),
    )
    for each in incident.suspects:
        amounts = {"usual": round(each.usual), "used": round(each.used), "requested": each.requested}
        message.suspects.add(
            **each.workload._asdict(), **amounts, resource=RESOURCE_NAMES[each.resource], nodes=each.nodes
        )
    course = incident.suspects[0].course if incident.suspects else []
    for (at, value), usage in (
        zip_longest(incident.points, course[: len(incident.points)]) if with_points else ()
    ):
        message.points.add(at=timestamp(at), value=value, usage=usage)
    return message
