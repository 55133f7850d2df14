"""Counts by day, mode and workload. Ledgers add up, so each replica stores only what it has seen since."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from extender.controllers.reporting.rules.counts import ActionKey, Counts, Rows
from extender.controllers.reporting.rules.folding import fold_actions, fold_rows
from extender.state.pods import WorkloadKey

DAY = 86_400
MAX_DAYS = 30  # before today
MAX_ROWS = 500  # of one stored period
MAX_INCIDENTS = 1000
_ROWS_PER_ACTION_ROW = 5
# More than are stored, so that a stored workload does not lose a quiet minute to "others".
_MAX_UNSAVED_ROWS = 25_000


def day_of(moment: float) -> int:
    """UTC days since 1970."""
    return int(moment // DAY)


class PeriodKey(NamedTuple):
    day: int
    enforced: bool


class Occurrence(NamedTuple):
    """Counted once, however often it is retried and whichever replica sees it."""

    uid: str
    field: str  # of Counts
    day: int | None = None  # None for once in the pod's life


@dataclass(eq=False)
class RecordedTime:
    since: float = math.inf  # when a leader first recorded
    seconds: Counter[str] = field(default_factory=Counter)  # with a leader, by mode
    measured_seconds: int = 0  # of those, with usage data

    def add(self, other: "RecordedTime") -> None:
        self.since = min(self.since, other.since)
        self.seconds.update(other.seconds)
        self.measured_seconds += other.measured_seconds


@dataclass(eq=False)
class Period:
    """The part of one day that was spent in Enforce, or the part that was not."""

    coverage: RecordedTime = field(default_factory=RecordedTime)
    rows: Rows = field(default_factory=lambda: Rows(Counts))
    actions: Counter[ActionKey] = field(default_factory=Counter)

    def add(self, other: "Period") -> Iterator[None]:
        self.coverage.add(other.coverage)
        self.actions.update(other.actions)
        for key in list(other.rows):  # it may still be recording
            counts = other.rows[key]
            # To save memory the two share a workload's row, so only a row of "others" is changed in place.
            if key in self.rows or not key.name:
                counts = replace(counts)
                counts.add(self.rows[key])
            self.rows[key] = counts
            yield

    def fold(self, limit: int) -> Iterator[None]:
        yield from fold_rows(self.rows, limit)
        yield from fold_actions(self.actions, limit // _ROWS_PER_ACTION_ROW)


@dataclass(eq=False)
class ReportLedger:
    periods: defaultdict[PeriodKey, Period] = field(default_factory=lambda: defaultdict(Period))
    incidents: dict[Occurrence, tuple[PeriodKey, WorkloadKey]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.periods or self.incidents)

    def parts(self, counted: dict[Occurrence, None]) -> Iterator[tuple[PeriodKey, Period]]:
        """Its periods, then a small one for each incident that is new to `counted`, which gains it."""
        yield from list(self.periods.items())
        for incident, (key, workload) in list(self.incidents.items()):
            if incident not in counted:
                counted[incident] = None
                yield key, _period_of(incident, workload)

    def add(self, other: "ReportLedger", today: int) -> Iterator[None]:
        """The sum is bounded, however long it cannot be stored."""
        self.incidents = other.incidents | self.incidents
        for incident in list(self.incidents)[MAX_INCIDENTS:]:
            key, workload = self.incidents.pop(incident)
            yield from self.periods[key].add(_period_of(incident, workload))
        for key, period in other.periods.items():
            yield from self.periods[key].add(period)
        for key in list(self.periods):
            if key.day < today - MAX_DAYS:
                del self.periods[key]
            else:
                yield from self.periods[key].fold(_MAX_UNSAVED_ROWS if key.day == today else MAX_ROWS)


def _period_of(incident: Occurrence, workload: WorkloadKey) -> Period:
    return Period(rows=Rows(Counts, {workload: Counts(**{incident.field: 1})}))
