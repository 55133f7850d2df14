"""Whether the scheduler beside the leader is placing pods."""

from extender.state.cluster import Cluster
from extender.state.pod_info import PodInfo

STALL_SECONDS = 20.0
# A pod that the scheduler leaves alone for a cause that we do not know must not end adoption for good.
_GIVEN_UP_SECONDS = 600.0
# One of these is in each error of kube-scheduler's that comes from calling us.
_OUR_ERRORS = ("extender", '/filter"', '/bind"', '/preempt"')


def is_stalled(cluster: Cluster, last_bound_at: float, now: float) -> bool:
    """Whether a pod that any scheduler would have handled has waited for a while, with no sign of life since.

    A scheduler that marks other pods is only working through its queue, unless it fails on calling us.
    """
    alive_at = max(last_bound_at, now - _GIVEN_UP_SECONDS)
    return any(
        max(alive_at, 0 if pod.info.scheduler_message else cluster.scheduler_wrote_at)
        < pod.stage_since
        < now - STALL_SECONDS
        and _waits_only_for_us(pod.info)
        for pod in cluster.pending
    )


def _waits_only_for_us(pod: PodInfo) -> bool:
    if (
        pod.unschedulable
        or pod.gated
        or pod.claims
        or pod.template.has_device_claims
        or pod.template.in_gang
        or pod.over_limit
    ):
        return False
    return not pod.scheduler_message or any(each in pod.scheduler_message for each in _OUR_ERRORS)
