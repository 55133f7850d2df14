"""What the pods of one revision have used of one resource, hour by hour, and what it is expected to use."""

import math
from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender._native.pods import ProfileFigures

HOURS_A_DAY = 24
HOURS_KEPT = 48
HOURS_TO_FORECAST = 12
PERCENTILE = 0.95
OUTLIER_RATIO = 2
# Until then a pod's usage may still be that of starting, whatever its readiness says.
STARTUP_SECONDS = 600
# Usage above the profile may last, and is expected to fade over this many hours.
SURGE_HOURS = 24.0
# A new forecast touches every node that the workload is on, so small moves wait for the next hour.
_NOTABLE_MOVE = 0.05

# Each is by the present hour, then by hour of the day.
_AHEAD = (np.arange(HOURS_A_DAY) - np.arange(HOURS_KEPT)[:, None]) % HOURS_A_DAY
_SURGE_LEFT = np.exp(-_AHEAD / SURGE_HOURS)
_YESTERDAY = (np.arange(HOURS_KEPT)[:, None] + _AHEAD - HOURS_A_DAY) % HOURS_KEPT
_OTHER_DAY = (_YESTERDAY + HOURS_A_DAY) % HOURS_KEPT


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
    __slots__ = ("forecast", "inherited", "peaks", "request")

    def __init__(self) -> None:
        self.peaks = array("f", [math.nan]) * HOURS_KEPT  # a ring that ends at `hour`; NaN is no reading
        self.request: int | None = None  # of the workload's newest pod
        # What the pods of the profile that it was copied from last used, until its own are past start-up.
        self.inherited: float | None = None
        self.forecast: Forecast | None = None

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
        for name in () if self.is_refuted else _FIELDS:
            setattr(other, name, getattr(self, name))
        other.peaks, other.request, other.is_measured = other.peaks[:], self.request, False
        other.inherited = other.latest = self.latest or self._recent_peak()
        return other

    def observe_provisionally(self, used: float, request: int) -> None:
        """Take a reading of pods that may still be starting. It leaves no history."""
        self._note_request(request, self.hour)
        self.latest, self.is_measured = used, True

    def observe_startup(self, used: float, now: float) -> None:
        if used >= self.startup or hour_of(now) - self.startup_in >= HOURS_KEPT:
            self.startup, self.startup_in = math.ceil(used), hour_of(now)

    def observe(self, steady: Sequence[float], now: float, request: int) -> None:
        """Take one poll's readings of the pods that are past their start-up."""
        self._note_request(request, hour_of(now))
        mean, peak = sum(steady) / len(steady), high_percentile(steady)
        self.latest, self.is_measured = peak, True
        if self.is_refuted:
            self.peaks, self.hour, self.hours_seen = array("f", [math.nan]) * HOURS_KEPT, 0, 0
        self.inherited = None
        is_new_hour = self._advance(hour_of(now))
        if not self.peaks[self.hour % HOURS_KEPT] >= peak:
            self.peaks[self.hour % HOURS_KEPT] = peak
            self._rank_peaks()
        if is_new_hour or (self.forecast and abs(mean - self.forecast.present) > self.drift):
            self._predict(mean, request)

    def fill(self, hours: Iterable[tuple[int, float]], now: float, request: int) -> None:
        """Take hours that were recorded elsewhere. Where both have an hour, the higher peak stands."""
        self._advance(hour_of(now))
        if self.request is None:
            self.request = request
        for number, peak in hours:
            is_usable = 0 <= self.hour - number < HOURS_KEPT and 0 <= peak < math.inf
            if is_usable and request != self.request:
                self.changed_in = max(self.changed_in, number)
            if is_usable and not self.peaks[number % HOURS_KEPT] >= peak:
                self.peaks[number % HOURS_KEPT] = peak
        self._rank_peaks()
        self._predict(self.forecast.present if self.forecast else self.latest or None, request)

    def _note_request(self, request: int, hour: int) -> None:
        if request != self.request:
            self.changed_in = 0 if self.request is None or not self.hours_seen else hour
            self.request = request
            self._rank_peaks()

    def _recent_peak(self) -> float:
        slot = self.hour % HOURS_KEPT
        return max((peak for peak in (self.peaks[slot], self.peaks[slot - 1]) if peak >= 0), default=0.0)

    def _advance(self, hour: int) -> bool:
        if hour <= self.hour:
            return False
        for skipped in range(max(self.hour + 1, hour - HOURS_KEPT + 1), hour + 1) if self.hours_seen else ():
            self.peaks[skipped % HOURS_KEPT] = math.nan
        self.hour = hour
        return True

    def _rank_peaks(self) -> None:
        seen = [peak for peak in self.peaks if peak >= 0]
        self.hours_seen, self.usual_peak = len(seen), high_percentile(seen) if seen else 0.0
        since = range(self.changed_in + 1, self.hour + 1)
        is_recent = len(since) < HOURS_KEPT
        self.hours_at_request = (
            sum(self.peaks[hour % HOURS_KEPT] >= 0 for hour in since) if is_recent else len(seen)
        )

    def _predict(self, present: float | None, request: int) -> None:
        if self.hours_seen < HOURS_TO_FORECAST:
            self.forecast = None
            return
        slot, peaks = self.hour % HOURS_KEPT, np.frombuffer(self.peaks, np.float32)
        usual = peaks[_YESTERDAY[slot]]
        if self.hours_seen < HOURS_KEPT:
            # An hour that neither day has is taken to be busy, never idle.
            np.copyto(usual, peaks[_OTHER_DAY[slot]], where=np.isnan(usual))
            usual[np.isnan(usual)] = max(request, self.usual_peak)
        lately = self._recent_peak()
        if present is None:
            present = lately
        surge = (present + max(present, lately)) / 2
        hours = np.ceil(usual + np.maximum(surge - usual, 0) * _SURGE_LEFT[slot])
        self.forecast = Forecast(hours.astype(np.float32).tobytes(), round(present))
        self.drift = _NOTABLE_MOVE * max(self.usual_peak, request)


_FIELDS = [name for name in (*vars(ProfileFigures), *Profile.__slots__) if not name.startswith("_")]
