"""Whether a surge has left a pod without its ReplicaSet."""

from contextlib import suppress

from extender.client.access import ClusterAccess
from extender.controllers.rebalancing.rules.progress import MOVE_SECONDS
from extender.inspection.health.finding import Finding, Result
from extender.kube.errors import KubeError
from extender.policy.pod_keys import RELEASED_AT, RELEASED_KEY
from extender.quantity import parse_time
from extender.state.fields import Json
from extender.wording import counted, listed

_CHECK = "surges"
_GRACE_SECONDS = 60.0


async def check_released(access: ClusterAccess, is_running: bool, now: float) -> Finding:
    try:
        pods = (await access.get("/api/v1/pods", {"labelSelector": RELEASED_KEY}))["items"]
    except KubeError as error:
        return Finding(_CHECK, Result.SKIP, f"The pods cannot be listed: {error}.")
    released = [pod["metadata"] for pod in pods if "deletionTimestamp" not in pod["metadata"]]
    left = [
        f"{each['namespace']}/{each['name']}" for each in released if not is_running or _is_overdue(each, now)
    ]
    if left:
        message = f"A surge took these pods from their ReplicaSets, and nothing has ended it: {listed(left)}."
        return Finding(_CHECK, Result.WARN, message, "Run slo-extender untaint, which puts them back.")
    waiting = f", with {counted(len(released), 'surge')} under way" if released else ""
    return Finding(_CHECK, Result.OK, f"No released pod is left behind{waiting}.")


def _is_overdue(metadata: Json, now: float) -> bool:
    with suppress(KeyError, ValueError):
        return now - parse_time(metadata["annotations"][RELEASED_AT]) > MOVE_SECONDS + _GRACE_SECONDS
    return True
