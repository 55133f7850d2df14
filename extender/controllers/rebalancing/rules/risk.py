"""What a move is worth: how far it lowers two nodes' risk of overload, now and over the next day."""

import numpy as np
from numpy.typing import NDArray

from extender.state.pods import Pod, usage_of
from extender.state.profiles import HOURS_A_DAY, hour_of
from extender.state.samples import RESOURCES
from extender.state.table import NodeTable, Rows

Floats = NDArray[np.float64]

# The present counts most, then each hour of the profile less than the last: by then pods have come and gone.
_WEIGHTS = np.concatenate([[30.0], np.exp(-np.arange(HOURS_A_DAY) / 6)])
_WEIGHTS /= _WEIGHTS.sum()


def gains(table: NodeTable, pod: Pod, source: int, destinations: Rows, now: float) -> Floats:
    """By destination, in units of the source's risk at full load. Negative where the move does harm."""
    rows = np.append(destinations, source)
    hours = (hour_of(now) + np.arange(HOURS_A_DAY)) % HOURS_A_DAY
    found = np.zeros(len(destinations))
    for resource, used in zip(RESOURCES, usage_of(pod), strict=True):
        load = table.measured[resource, rows] + table.in_flight[resource, rows]
        not_forecast = np.maximum(load - table.forecast_now[resource, rows], 0)
        loads = np.column_stack([load, table.forecast[rows, resource][:, hours] + not_forecast[:, None]])
        forecast, sizes = pod.forecasts[resource], table.allocatable[resource, rows, None]
        own = np.append(used, forecast.hours[hours] if forecast else np.full(HOURS_A_DAY, used))
        after = loads + own
        after[-1] = np.maximum(loads[-1] - own, 0)
        # A larger node has more work to lose.
        fall = (_risk(loads / sizes) - _risk(after / sizes)) * sizes[:, 0] / sizes[-1, 0]
        found += fall[-1] + fall[:-1]
    return found


def _risk(shares: Floats) -> Floats:
    risk: Floats = np.square(np.square(shares)) @ _WEIGHTS
    return risk
