"""HorizontalPodAutoscalers."""

from typing import NamedTuple

from extender.state.fields import Json, section, text, whole_number
from extender.state.pods import WorkloadKey

_THROUGH_REPLICA_SETS = ("Deployment", "Rollout")


class Hpa(NamedTuple):
    name: str
    target: WorkloadKey
    max_replicas: int


def read_hpa(hpa: Json) -> Hpa:
    metadata, spec = hpa["metadata"], section(hpa, "spec", "HPA")
    reference = section(spec, "scaleTargetRef", "HPA.spec")
    kind, name = (text(reference, key, "HPA.spec.scaleTargetRef") for key in ("kind", "name"))
    target = WorkloadKey(metadata["namespace"], "ReplicaSet" if kind in _THROUGH_REPLICA_SETS else kind, name)
    return Hpa(metadata["name"], target, whole_number(spec, "maxReplicas", "HPA.spec"))
