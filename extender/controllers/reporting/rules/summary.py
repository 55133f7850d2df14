"""Adds periods up: by workload, by day, and for Enforce against the other modes."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from extender.controllers.reporting.rules.counts import ActionKey, Counts, Rows
from extender.controllers.reporting.rules.ledger import Period, PeriodKey, RecordedTime


@dataclass(eq=False)
class Total:
    coverage: RecordedTime = field(default_factory=RecordedTime)
    counts: Counts = field(default_factory=Counts)


class Summary:
    def __init__(self, first_day: int, last_day: int) -> None:
        self.day_numbers = range(first_day, last_day + 1)
        self.whole = Total()
        self.days: defaultdict[int, Total] = defaultdict(Total)
        self.before, self.enforced = Total(), Total()
        self.rows = Rows(Counts)
        self.actions: Counter[ActionKey] = Counter()
        self.has_earlier_days = False
        self.problems: list[str] = []  # why something may be missing

    def add(self, key: PeriodKey, period: Period) -> Iterator[None]:
        self.has_earlier_days |= key.day < self.day_numbers.start
        if key.day not in self.day_numbers:
            return
        counts = Counts()
        for workload in list(period.rows):  # it may still be recording
            self.rows[workload].add(row := period.rows[workload])
            counts.add(row)
            yield
        self.actions.update(period.actions)
        for total in (self.whole, self.days[key.day], self.enforced if key.enforced else self.before):
            total.coverage.add(period.coverage)
            total.counts.add(counts)
        yield
