"""An incident in words."""

from extender.controllers.tuning.rules.contention import Suspect
from extender.controllers.tuning.rules.incidents import Incident, IncidentCause
from extender.state.samples import RESOURCE_NAMES
from extender.wording import listed, quantity


def describe_incident(incident: Incident, reader: str | None = None) -> str:
    """For the team of the namespace `reader`, it names nothing of another's. None is the operator."""
    missed, nodes = (
        f"SLO {incident.slo} missed its {incident.signal.replace('_', ' ')} objective.",
        listed(incident.nodes),
    )
    match incident.cause:
        case IncidentCause.UNKNOWN if incident.nodes:
            return f"{missed} There was contention on {nodes}, but the usage of some pods there is unknown."
        case IncidentCause.UNKNOWN:
            return f"{missed} The cause is unknown, since a node of its pods had no fresh sample."
        case IncidentCause.NOT_PLACEMENT:
            so_far = "" if incident.is_concluded else " so far"
            return f"{missed} No node of its pods was contended{so_far}, so placement is not the cause."
        case IncidentCause.CONTENTION:
            return f"{missed} There was contention on {nodes}, but no neighbor's usage rose with the miss."
    suspect = incident.suspects[0]
    who = f"{suspect.workload.namespace}/{suspect.workload.name}, whose {describe_rise(suspect)}"
    if reader not in (None, suspect.workload.namespace):
        who = "a workload of another namespace, which an operator can see with slo-extender incidents"
    return f"{missed} There was contention on {nodes}. The likeliest cause is {who}."


def describe_rise(suspect: Suspect) -> str:
    name = RESOURCE_NAMES[suspect.resource]
    usual, used, requested = (
        quantity(name, each) for each in (suspect.usual, suspect.used, suspect.requested)
    )
    return f"{name} there rose from {usual} to {used}, against a request of {requested}"
