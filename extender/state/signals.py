"""What Prometheus last said of each SLO."""

import math
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from extender.policy.slos import Slo
from extender.policy.suggest import printable

BUDGET_STANDS_SECONDS = 3600.0
# A budget that is worked out as 1 - 0.8 must count as 20%.
_TOLERANCE = 1e-9


class Signal(StrEnum):
    BUDGET = "budget"  # the share left; negative when overspent
    BURN_RATE = "burn_rate"
    LATENCY = "latency"  # seconds
    THROUGHPUT = "throughput"  # requests a second


class Tool(StrEnum):
    SLOTH = "Sloth"
    PYRRA = "Pyrra"


class Origin(NamedTuple):
    """One of the places that a signal is read from."""

    tool: Tool | None  # None for a query that the user wrote
    text: str  # the SLO's ID in that tool, or the query

    @property
    def title(self) -> str:
        """Empty for a query, which has no name."""
        return f"{self.tool} SLO {printable(self.text, 253)}" if self.tool else ""


class Reading(NamedTuple):
    value: float
    read_at: float


_UNNAMED = Origin(None, "")
_WORSE_WHEN_LOWER = (Signal.BUDGET, Signal.THROUGHPUT)


def worst(signal: Signal, values: Iterable[float]) -> float | None:
    """None when no value is a finite number."""
    return (min if signal in _WORSE_WHEN_LOWER else max)(filter(math.isfinite, values), default=None)


def is_low(slo: Slo, left: float | None) -> bool:
    """An unknown budget is not low."""
    budget = slo.error_budget
    return budget is not None and left is not None and left <= budget.protect_at + _TOLERANCE


class Signals:
    """Each origin keeps its own reading, so that one without data neither hides nor replaces another."""

    def __init__(self) -> None:
        self._readings: dict[tuple[str, Signal], dict[Origin, Reading]] = {}

    def record(self, slo: str, signal: Signal, value: float, now: float, origin: Origin = _UNNAMED) -> None:
        """NaN and infinities are missing data, and leave the last reading as it is."""
        if math.isfinite(value):
            self._readings.setdefault((slo, signal), {})[origin] = Reading(value, now)

    def forget(self, slo: str, signal: Signal, origin: Origin = _UNNAMED) -> None:
        readings = self._readings.get((slo, signal), {})
        if readings.pop(origin, None) and not readings:
            del self._readings[slo, signal]

    def reading_from(self, slo: str, signal: Signal, origin: Origin) -> Reading | None:
        return self._readings.get((slo, signal), {}).get(origin)

    def worst_of(self, slo: str, signal: Signal, now: float | None = None) -> tuple[Origin, Reading] | None:
        """Of the readings that stand now. Without a time, of those that stood when the last was taken."""
        if not (readings := self._readings.get((slo, signal))):
            return None
        if now is None:
            if len(readings) == 1:
                return next(iter(readings.items()))
            now = max(each.read_at for each in readings.values())
        standing = [each for each in readings.items() if now - each[1].read_at <= BUDGET_STANDS_SECONDS]
        pick = min if signal in _WORSE_WHEN_LOWER else max
        return pick(standing, key=lambda each: each[1].value) if standing else None

    def latest(self, slo: str, signal: Signal) -> Reading | None:
        """However old it is."""
        found = self.worst_of(slo, signal)
        return found[1] if found else None

    def budget(self, slo: str, now: float) -> float | None:
        """The lowest. None when all are unknown."""
        found = self.worst_of(slo, Signal.BUDGET, now)
        return found[1].value if found else None
