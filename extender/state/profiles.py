"""What the pods of one revision have used of one resource, hour by hour, and what it is expected to use."""

import math
from collections.abc import Iterable, Sequence
from inspect import isgetsetdescriptor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender._native.profiles import HOURS_KEPT as HOURS_KEPT
from extender._native.profiles import ProfileFigures

HOURS_A_DAY = 24
RECENT_HOURS = 48
HOURS_TO_FORECAST = 12
PERCENTILE = 0.95
OUTLIER_RATIO = 2
# Until then a pod's usage may still be that of starting, whatever its readiness says.
STARTUP_SECONDS = 600
# Usage above the profile may last, and is expected to fade over this many hours.
SURGE_HOURS = 24.0
# A new forecast touches every node that the workload is on, so small moves wait for the next hour.
_NOTABLE_MOVE = 0.05

_SURGE_LEFT = np.exp(-np.arange(HOURS_A_DAY) / SURGE_HOURS)
# A pod that is placed on Saturday still runs on Monday.
_DAYS_AHEAD = 3


def hour_of(moment: float) -> int:
    return int(moment // 3600)


def high_percentile(values: Sequence[float]) -> float:
    return sorted(values)[math.ceil(PERCENTILE * len(values)) - 1]


def without_outlier(values: Sequence[float], request: float) -> Sequence[float]:
    """One replica counts for at most twice the next, so that its leak says little about its successors."""
    if len(values) < 2:
        return values
    *others, top = sorted(values)
    return [*others, min(top, max(OUTLIER_RATIO * others[-1], request))]


class Forecast(NamedTuple):
    """For one pod, in whole numbers. It never changes, so what a node added it can take off again."""

    packed: bytes  # a float32 for each hour of the day, in UTC
    present: int  # what a node's sample is taken to hold of it

    @property
    def hours(self) -> NDArray[np.float64]:
        return np.frombuffer(self.packed, np.float32).astype(np.float64)


Forecasts = tuple[Forecast | None, Forecast | None]
NO_FORECASTS: Forecasts = (None, None)


class Hour(NamedTuple):
    number: int  # since 1970
    peak: float


class Profile(ProfileFigures):
    __slots__ = ("forecast", "inherited", "request")

    def __init__(self) -> None:
        self.request: int | None = None  # of the workload's newest pod
        # What the pods of the profile that it was copied from last used, until its own are past start-up.
        self.inherited: float | None = None
        self.forecast: Forecast | None = None

    @property
    def peaks(self) -> NDArray[np.float32]:
        """For each hour up to `hour`, the oldest first. NaN is no reading."""
        return np.frombuffer(self.packed_peaks(), np.float32)

    @property
    def is_established(self) -> bool:
        """More hours than a day has, so that a quiet night alone never lowers an estimate. The first and the
        last may each be a single reading."""
        return self.hours_at_request > HOURS_A_DAY

    @property
    def level(self) -> int:
        """The usage that was learned, whatever the request."""
        return math.ceil(self.latest if self.is_refuted else max(self.usual_peak, self.latest))

    @property
    def is_refuted(self) -> bool:
        """Whether an inherited history that is above the request has proved far too high, as after a fix."""
        return self.inherited is not None and self.inherited > max(self.request or 0, 2 * self.latest)

    def estimate(self, request: int, smallest: int) -> int:
        """A changed request is believed over low usage, but never over high usage."""
        is_trusted = self.is_established and request == self.request and not self.is_refuted
        return max(min(smallest, request) if is_trusted else request, self.level)

    def successor(self) -> "Profile":
        """A first guess for the pods of another revision or size."""
        other = Profile()
        if not self.is_refuted:
            other.copy_peaks(self)
            for name in _FIELDS:
                setattr(other, name, getattr(self, name))
        other.request, other.is_measured = self.request, False
        other.inherited = other.latest = self.latest or self._recent_peak()
        return other

    def observe_provisionally(self, used: float, request: int) -> None:
        """Take a reading of pods that may still be starting. It leaves no history."""
        self._note_request(request, self.hour)
        self.latest, self.is_measured = used, True

    def observe_startup(self, used: float, now: float) -> None:
        if used >= self.startup or hour_of(now) - self.startup_in >= RECENT_HOURS:
            self.startup, self.startup_in = math.ceil(used), hour_of(now)

    def observe(self, steady: Sequence[float], now: float, request: int) -> None:
        """Take one poll's readings of the pods that are past their start-up."""
        self._note_request(request, hour_of(now))
        mean, peak = sum(steady) / len(steady), high_percentile(steady)
        self.latest, self.is_measured = peak, True
        if self.is_refuted:
            self.forget_peaks()
        self.inherited = None
        is_new_hour = self.advance(hour_of(now))
        self.raise_peaks(((self.hour, peak),))
        if is_new_hour or (self.forecast and abs(mean - self.forecast.present) > self.drift):
            self._predict(mean, request)

    def fill(self, hours: Iterable[tuple[int, float]], now: float, request: int) -> None:
        """Take hours that were recorded elsewhere. Where both have an hour, the higher peak stands."""
        self.advance(hour_of(now))
        if self.request is None:
            self.request = request
        newest = self.raise_peaks(hours)
        if request != self.request:
            self.changed_in = max(self.changed_in, newest)
        self.rank_peaks()
        self._predict(self.forecast.present if self.forecast else self.latest or None, request)

    def _note_request(self, request: int, hour: int) -> None:
        if request != self.request:
            self.changed_in = 0 if self.request is None or not self.hours_seen else hour
            self.request = request
            self.rank_peaks()

    def _recent_peak(self) -> float:
        return max((peak for peak in (self.peak(0), self.peak(1)) if peak >= 0), default=0.0)

    def _predict(self, present: float | None, request: int) -> None:
        if self.hours_seen < HOURS_TO_FORECAST:
            self.forecast = None
            return
        usual = self._next_day()
        # An hour that no day has is taken to be busy, never idle.
        usual[np.isnan(usual)] = max(request, self.usual_peak)
        lately = self._recent_peak()
        if present is None:
            present = lately
        surge = (present + max(present, lately)) / 2
        hours = np.ceil(usual + np.maximum(surge - usual, 0) * _SURGE_LEFT).astype(np.float32).tobytes()
        midnight = 4 * (-self.hour % HOURS_A_DAY)
        self.forecast = Forecast(hours[midnight:] + hours[:midnight], round(present))
        self.drift = _NOTABLE_MOVE * max(self.usual_peak, request)

    def _next_day(self) -> NDArray[np.float32]:
        """Returns the peaks to expect from this hour on, by the same days of last week.

        Until those have been seen, the day may be like any other. A new high of yesterday is believed.
        """
        days = self.peaks[:-1].reshape(-1, HOURS_A_DAY)
        highest = np.fmax.reduce(days)
        is_like_last_week = (days[0] >= 0) & ~(days[-1] > np.fmax.reduce(days[:-1]))
        return np.asarray(np.where(is_like_last_week, np.fmax.reduce(days[:_DAYS_AHEAD]), highest))


_FIELDS = [
    *(name for name, member in vars(ProfileFigures).items() if isgetsetdescriptor(member)),
    *Profile.__slots__,
]
