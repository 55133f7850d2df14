"""The three things that the rebalancer does to a pod. Each raises KubeError."""

from extender.controllers.rebalancing.rules.surge import put_back_patch
from extender.kube.client import KubeClient
from extender.kube.errors import ApiError
from extender.kube.paths import object_path
from extender.policy.pod_keys import RELEASED_FROM, RELEASED_KEY
from extender.state.fields import Json


async def evict(kube: KubeClient, namespace: str, name: str, uid: str) -> None:
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name, "namespace": namespace},
        "deleteOptions": {"preconditions": {"uid": uid}},
    }
    await kube.request("POST", f"{object_path('pods', namespace, name)}/eviction", body=eviction)


async def patch_pod(kube: KubeClient, namespace: str, name: str, patch: Json) -> None:
    path = object_path("pods", namespace, name)
    await kube.request("PATCH", path, body=patch, content_type="application/strategic-merge-patch+json")


async def put_back(kube: KubeClient, namespace: str, name: str) -> str:
    """Gives a released pod back to its ReplicaSet, or evicts it if that is gone. Returns what was done."""
    metadata = (await kube.request("GET", object_path("pods", namespace, name)))["metadata"]
    if RELEASED_KEY not in metadata.get("labels", ()):
        return "put back already"
    try:
        if replica_set := metadata.get("annotations", {}).get(RELEASED_FROM):
            await kube.request("GET", object_path("replicasets", namespace, replica_set, "/apis/apps/v1"))
    except ApiError as error:
        if error.status == 404 and any(
            each["kind"] == "Deployment" for each in metadata.get("ownerReferences", ())
        ):
            await evict(kube, namespace, name, metadata["uid"])
            return "evicted, since its ReplicaSet is gone"
    await patch_pod(kube, namespace, name, put_back_patch(metadata))
    return "put back"
