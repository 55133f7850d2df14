"""What a move is worth: how far it lowers two nodes' risk of overload, now and over the next day."""

import numpy as np
from numpy.typing import NDArray

from extender.evaluation.demand import Demand
from extender.state.pods import Pod, usage_of
from extender.state.profiles import HOURS_A_DAY, hour_of
from extender.state.samples import CPU, RESOURCES
from extender.state.table import NodeTable, Rows

Floats = NDArray[np.float64]


def _hour_weights(present: float) -> Floats:
    """The present counts most, then each hour less than the last: by then pods have come and gone."""
    weights = np.concatenate([[present], np.exp(-np.arange(HOURS_A_DAY) / 6)])
    return np.asarray(weights / weights.sum())


# The power of load, and the hours' weights. Where classes differ, risk must rise more steeply, or a weight
# would make a cool node count as hot, and the pod must stay clear of critical work in the hours ahead too.
_CURVES = {False: (4, _hour_weights(30)), True: (8, _hour_weights(10))}
_WEIGHT_SCALE = 2  # a move that hurts critical work costs an eviction as well


def gains(table: NodeTable, pod: Pod, source: int, destinations: Rows, now: float, demand: Demand) -> Floats:
    """By destination, in units of the source's risk at full load. Negative where the move does harm."""
    rows = np.append(destinations, source)
    hours = (hour_of(now) + np.arange(HOURS_A_DAY)) % HOURS_A_DAY
    found, is_weighted = np.zeros(len(destinations)), bool(demand.risk_weight)
    weights, weights_after = _mean_weights(table, pod, rows, demand) if is_weighted else (1.0, 1.0)
    for resource, used in zip(RESOURCES, usage_of(pod), strict=True):
        load = table.measured[resource, rows] + table.in_flight[resource, rows]
        not_forecast = np.maximum(load - table.forecast_now[resource, rows], 0)
        loads = np.column_stack([load, table.forecast[rows, resource][:, hours] + not_forecast[:, None]])
        forecast, sizes = pod.forecasts[resource], table.allocatable[resource, rows, None]
        own = np.append(used, forecast.hours[hours] if forecast else np.full(HOURS_A_DAY, used))
        after = loads + own
        after[-1] = np.maximum(loads[-1] - own, 0)
        # A larger node has more work to lose.
        fall = (
            (weights * _risk(loads / sizes, is_weighted) - weights_after * _risk(after / sizes, is_weighted))
            * sizes[:, 0]
            / sizes[-1, 0]
        )
        found += fall[-1] + fall[:-1]
    return found


def _mean_weights(table: NodeTable, pod: Pod, rows: Rows, demand: Demand) -> tuple[Floats, Floats]:
    """Returns the risk weight of each node's work, before and after the pod leaves the last for it."""
    moved = np.append(np.ones(len(rows) - 1), -1) * pod.expected.unstated_estimate[CPU]
    work, above_one = table.estimated[CPU, rows], table.weighted[rows]
    after = (above_one + moved * (pod.settings.risk_weight - 1)) / np.maximum(work + moved, 1)
    scale = _WEIGHT_SCALE * np.minimum(demand.weighted_size / table.allocatable[CPU, rows], 1)
    return 1 + scale * above_one / np.maximum(work, 1), 1 + scale * after


def _risk(shares: Floats, is_weighted: bool) -> Floats:
    power, hours = _CURVES[is_weighted]
    risk: Floats = shares**power @ hours
    return risk
