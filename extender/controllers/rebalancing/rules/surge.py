"""When a pod's replacement can start first, and how the pod leaves its ReplicaSet for that.

    stored --> released --> the workload has all its replicas Ready --> evicted
                   +-- the move fails or is forgotten, or surges are turned off --> put back

Without the label pod-template-hash, a pod is released by its ReplicaSet, which then makes another. It keeps
running and stays in its Service. With the label back it is adopted again, and the spare pod is deleted.
"""

from dataclasses import replace

from extender.controllers.rebalancing.rules.owners import Owners
from extender.policy.pod_keys import RELEASED_AT, RELEASED_FROM, RELEASED_KEY
from extender.quantity import format_time
from extender.simulation.simulator import Simulator
from extender.state.cluster import Cluster
from extender.state.fields import Json
from extender.state.node_columns import Mask
from extender.state.pod_info import Owner, PodInfo
from extender.state.pods import Pod

HASH_LABEL = "pod-template-hash"
MAX_SURGES = 20  # at once. Their names must fit in an uncompressed section, for the chart to read
_SHARED_MODES = frozenset({"ReadWriteMany", "ReadOnlyMany"})


def deployment_to_surge(cluster: Cluster, owners: Owners, pod: PodInfo) -> Owner | None:
    """Returns the pod's Deployment, if a second copy of the pod is safe."""
    replica_set, template = owners.of(pod), pod.template
    if not (cluster.policy.rebalance.surge and replica_set and pod.controller):
        return None
    deployment = owners.get(pod.namespace, replica_set.deployment)
    is_safe = (
        deployment
        and deployment.may_surge
        and replica_set.deployment
        and pod.controller.name == f"{replica_set.deployment.name}-{pod.labels.get(HASH_LABEL)}"
        and not (template.has_device_claims or template.has_inline_disk or replica_set.cannot_create)
        and all(
            claim and (claim.is_ephemeral or claim.access_modes & _SHARED_MODES)
            for claim in cluster.volumes.claims_of(pod).values()
        )
    )
    return replica_set.deployment if is_safe else None


def feasible_beside(simulator: Simulator, pod: Pod, row: int, replacement: Pod | None = None) -> Mask:
    """Returns the nodes that are feasible for the replacement while the released pod still runs."""
    labels = {key: value for key, value in pod.info.labels.items() if key != HASH_LABEL}
    released = replace(pod, info=pod.info._replace(uid=f"{pod.info.uid}/released", labels=labels), group=None)
    with simulator.snapshot.trial():
        simulator.snapshot.remove_pod(pod)
        simulator.snapshot.add_pod(released, row)
        return simulator.filter(replacement or pod).feasible


def release_patch(pod: PodInfo, deployment: Owner, install: str, now: float) -> Json:
    """A strategic merge patch. With that owner, Kubernetes deletes the pod along with its Deployment."""
    assert pod.controller
    return {
        "metadata": {
            "uid": pod.uid,
            "labels": {HASH_LABEL: None, RELEASED_KEY: install},
            "annotations": {RELEASED_FROM: pod.controller.name, RELEASED_AT: format_time(now)},
            "ownerReferences": [{"apiVersion": "apps/v1", **deployment._asdict()}],
        }
    }


def put_back_patch(metadata: Json) -> Json:
    """A strategic merge patch for a released pod with this metadata."""
    replica_set = (metadata.get("annotations") or {}).get(RELEASED_FROM, "")
    ours = (each for each in metadata.get("ownerReferences") or () if each["kind"] == "Deployment")
    return {
        "metadata": {
            "uid": metadata["uid"],
            "labels": {RELEASED_KEY: None}
            | ({HASH_LABEL: replica_set.rpartition("-")[2]} if replica_set else {}),
            "annotations": {RELEASED_FROM: None, RELEASED_AT: None},
            "ownerReferences": [
                {"$patch": "delete", "uid": each["uid"]} for each in ours if not each.get("controller")
            ],
        }
    }
