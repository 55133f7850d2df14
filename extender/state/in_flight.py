"""What a pod adds to its node's load until a sample of the node holds it.

A pod's own estimate and warm-up count in full for the pods of its namespace. For all others they count only
if we placed the pod by them, and only for as long as it takes to measure it or a sibling.
"""

import math
from typing import NamedTuple

from extender.policy.pools import Pool
from extender.state.lifecycle import MAX_FLIGHT_SECONDS, STUCK_SECONDS, warm_up_of
from extender.state.pods import Pod, ReservationKind
from extender.state.samples import CPU, MEMORY


class SampleTimes(NamedTuple):
    """Of a node's last sample of one resource."""

    sampled_at: float
    source_time: float
    arrived_at: float  # by our clock


class Flight(NamedTuple):
    """The first three are added to the table's columns `in_flight`, `starting` and `forecast_now`."""

    load: int
    starting: int = 0
    forecast_now: int = 0
    in_namespace: int = 0  # on top of `load`, for the pods of its own namespace


def flight_of(pod: Pod, resource: int, times: SampleTimes, pool: Pool, node_size: int) -> Flight | None:
    own_warm_up, expected = warm_up_of(pod, pool), pod.expected
    warm_up = min(own_warm_up, pod.settings.on(pool).class_warm_up)
    own = _flight(pod, resource, times, expected.estimate[resource], own_warm_up)
    if own is None or (warm_up == own_warm_up and expected.estimate is expected.unstated_estimate):
        return own
    if pod.reservation:
        is_being_measured = pod.reservation.kind is not ReservationKind.VOLUME  # that may never be made
    else:
        measurable_at = min(pod.started_at or math.inf, pod.stage_since + STUCK_SECONDS) + warm_up
        is_being_measured = pod.ours and pod.saw_binding and times.sampled_at < measurable_at
    is_believed = is_being_measured and not expected.is_measured and expected.estimate[resource] <= node_size
    estimate = expected.estimate if is_believed else expected.unstated_estimate
    common = _flight(pod, resource, times, estimate[resource], warm_up) or Flight(0)
    return common._replace(in_namespace=max(own.load - common.load, 0))


def _flight(pod: Pod, resource: int, times: SampleTimes, estimate: int, warm_up: float) -> Flight | None:
    sampled_at = times.sampled_at
    is_measured = pod.ready_at is not None and _is_measured(pod, times, warm_up)
    if is_measured or not (pod.reservation or pod.flight_until):
        # What a resize adds counts until a sample is taken after the pod's warm-up.
        is_growing = pod.resize and sampled_at <= pod.resize.at + min(warm_up, MAX_FLIGHT_SECONDS)
        growth = pod.resize.growth[resource] if pod.resize and is_growing else 0
        return Flight(growth) if growth else None
    # Times are whole seconds, so a sample of the second in which the pod started may lack it.
    holds_pod = (pod.started_at or math.inf) < sampled_at
    # A reading of the pod that is newer than the sample says nothing of its share of that.
    used = (pod.usage[resource] if pod.usage and pod.usage_at <= sampled_at else None) if holds_pod else 0
    if used is not None:
        pod.sampled = (
            (round(used), pod.sampled[MEMORY]) if resource == CPU else (pod.sampled[CPU], round(used))
        )
    sampled, forecast = pod.sampled[resource], pod.forecasts[resource]
    if pod.admitted_as:
        estimate = min(estimate, pod.admitted_as[resource])
    return Flight(
        max(estimate - sampled, 0),
        max(pod.expected.startup[resource] - max(estimate, sampled), 0),
        estimate - forecast.present if forecast else 0,
    )


def _is_measured(pod: Pod, times: SampleTimes, warm_up: float) -> bool:
    """Whether the sample was taken after the pod had been Ready for its warm-up."""
    if times.sampled_at >= (warm_at := (pod.ready_at or 0) + warm_up):
        return True
    # A node's clock may be behind ours. The metrics API and the pod's status both go by that clock.
    return times.arrived_at >= warm_at and times.source_time >= (pod.info.ready_since or math.inf) + warm_up
