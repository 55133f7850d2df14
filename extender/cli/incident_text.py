"""Incidents as text."""

from collections.abc import Iterator

from extender._proto.incident_pb2 import Incident
from extender.wording import duration, listed, quantity


def incident_line(incident: Incident) -> str:
    lasted = (
        f"for {duration(incident.end.seconds - incident.start.seconds)}"
        if incident.HasField("end")
        else "and still open"
    )
    return f"From {incident.start.ToDatetime():%Y-%m-%d %H:%M:%S} UTC {lasted}: {incident.summary}"


def incident_lines(incident: Incident) -> Iterator[str]:
    yield incident_line(incident)
    for each in incident.suspects[1:]:
        usual, used = (quantity(each.resource, amount) for amount in (each.usual, each.used))
        rise = f"{each.resource} on {listed(each.nodes)} rose from {usual} to {used}"
        yield f"  Also {each.namespace}/{each.name}, whose {rise}."
