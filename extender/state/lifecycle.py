"""When a pod was bound, started and became Ready, and how long it may count as load in flight.

A pod's status carries its node's clock. So for a pod whose binding we saw, each step is dated when we see it.
The status is believed only for the others, and never past the present or before the binding.
"""

import math

from extender.policy.pod_keys import WARM_UP_KEY
from extender.policy.pools import Pool
from extender.state.node_info import NodeInfo
from extender.state.pod_info import PodInfo
from extender.state.pods import Pod, Resize
from extender.state.samples import PodSample

MAX_FLIGHT_SECONDS = 900.0
# A failed pull is often tried again with success within this time.
STUCK_SECONDS = 120.0
_ENDED = 0.0


def note_progress(pod: Pod, before: PodInfo | None, booted_at: float, now: float) -> None:
    """Call it when `pod.info` has changed, or its node has booted.

    `before` is None for a pod that is new to the watch.
    """
    info = pod.info
    if not info.node:
        if before is None or before.gated:
            pod.stage_since = pod.pending_since = now if before else min(info.stage_since or now, now)
        if before is None or before.nominated_node != info.nominated_node:
            pod.flight_until = now + MAX_FLIGHT_SECONDS
        return

    reported = max(min(info.stage_since or now, now), booted_at)
    if before is None:
        pod.stage_since = reported
    elif before.node and pod.stage_since < booted_at:  # its containers start again, from no usage
        pod.stage_since, pod.started_at, pod.ready_at = booted_at, None, None
        pod.usage, pod.sampled, pod.admitted_as = None, (0, 0), None
    elif not before.node:
        pod.saw_binding, pod.stage_since = True, now
    elif not pod.saw_binding and pod.started_at is None:
        pod.stage_since = min(pod.stage_since, reported)

    def dated(moment: float | None) -> float:
        return now if pod.saw_binding or moment is None else min(max(moment, reported), now)

    if info.running_since is not None:
        if pod.started_at is None:
            pod.started_at = dated(info.running_since)
            was_given_up = before is not None and (before.stuck and pod.flight_until == _ENDED)
            if was_given_up or pod.started_at >= pod.stage_since + MAX_FLIGHT_SECONDS:
                pod.stage_since = pod.started_at
        elif before and info.running_since > (before.running_since or 0):
            pod.started_at = now  # a container was restarted, which does not put its pod back in flight
    if info.ready and pod.ready_at is None:
        pod.ready_at = dated(info.ready_since)
    elif not info.ready and pod.stage_since == booted_at:  # the status may lag behind the node's
        pod.ready_at = None
    if before and before.node:
        _note_resize(pod, before, now)

    until = (
        min(pod.stage_since, reported) + STUCK_SECONDS if info.stuck else pod.stage_since + MAX_FLIGHT_SECONDS
    )
    # One that has started goes on using its share for the whole of its grace period.
    will_never_start = info.terminating and pod.started_at is None
    pod.flight_until = until if now < until and not will_never_start else _ENDED


def boot_time(old: NodeInfo | None, new: NodeInfo, now: float) -> float:
    """When the node last booted, as far as this change shows. At first sight, when it became Ready."""
    if old is None:
        return min(new.ready_changed_at or -math.inf, now) if new.ready else -math.inf
    return now if old.boot_id and new.boot_id not in ("", old.boot_id) else -math.inf


def predates(sample: PodSample, pod: Pod, booted_at: float) -> bool:
    """Whether a reading is from before the pod started, and so of an earlier pod or boot under its name."""
    if pod.started_at is None:
        return True
    # The source goes by our clock or by the node's, in whole seconds.
    return sample.taken_at < max(min(pod.started_at, pod.info.running_since or math.inf), booted_at) - 1


def _note_resize(pod: Pod, before: PodInfo, now: float) -> None:
    cpu, memory = (max(new - old, 0) for new, old in zip(pod.info.request, before.request, strict=True))
    is_enacted = before.is_resize_deferred and not pod.info.is_resize_deferred
    if not (cpu or memory or is_enacted):
        return
    if pod.resize and (is_enacted or now < pod.resize.at + pod.settings.warm_up):
        cpu, memory = cpu + pod.resize.growth[0], memory + pod.resize.growth[1]
    pod.resize = Resize((min(cpu, pod.info.request[0]), min(memory, pod.info.request[1])), now)


def end_flight_if_overdue(pod: Pod, now: float) -> bool:
    if is_overdue := _ENDED < pod.flight_until <= now:
        pod.flight_until = _ENDED
    return is_overdue


def warm_up_of(pod: Pod, pool: Pool) -> float:
    """A pod of negative priority is there to hold room for others, so it gets none unless it asks."""
    info = pod.info
    if info.priority < 0 and WARM_UP_KEY not in info.annotations and WARM_UP_KEY not in info.labels:
        return 0.0
    return pod.settings.on(pool).warm_up
