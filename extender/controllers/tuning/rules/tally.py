"""Decisions and their violations, counted over a sliding window."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from extender.policy.adjustments import Scope
from extender.state.decisions import Decision

AUDIT = "Audit"  # in place of the strategy, which had no say in such a decision
_BUCKETS_PER_WINDOW = 48
_TOLERANCE = 1e-9


class TallyKey(NamedTuple):
    class_name: str
    slo: str
    strategy: str
    canary: bool

    @classmethod
    def of(cls, decision: Decision) -> "TallyKey":
        strategy = AUDIT if decision.audit else decision.strategy.value
        return cls(decision.class_name, decision.slo, strategy, decision.canary)

    def scopes(self) -> Iterator[Scope]:
        yield Scope("class", self.class_name, self.canary)
        if self.slo:
            yield Scope("slo", self.slo, self.canary)


class Score(NamedTuple):
    """The decisions made from one whole second to another."""

    first: int
    last: int
    decisions: int
    violations: int
    cost: float  # the sum of the violating decisions' weights

    @property
    def attainment(self) -> float | None:
        return 1 - self.cost / self.decisions if self.decisions else None

    def reaches(self, target: float) -> bool:
        return self.decisions - self.cost >= target * self.decisions - _TOLERANCE

    def __str__(self) -> str:
        return f"{self.attainment or 0:.3f} ({self.violations} of {self.decisions} decisions violated)"


def total(scores: Iterable[Score]) -> Score:
    columns = tuple(zip(*scores, strict=True))
    if not columns:
        return Score(0, 0, 0, 0, 0.0)
    firsts, lasts, decisions, violations, costs = columns
    return Score(min(firsts), max(lasts), sum(decisions), sum(violations), round(sum(costs), 6))


class Tally:
    """A violation counts at its decision's time, so the two leave the window together."""

    def __init__(self) -> None:
        self._buckets: dict[TallyKey, list[Score]] = {}  # oldest first
        self._totals: dict[TallyKey, Score] = {}  # a cache

    def count(self, key: TallyKey, at: float, window: float) -> None:
        buckets, second = self._buckets.setdefault(key, []), math.floor(at)
        if not buckets or second - buckets[-1].first >= window / _BUCKETS_PER_WINDOW:
            buckets.append(Score(second, second, 0, 0, 0.0))
        newest = buckets[-1]
        # The clock may have stepped back.
        first, last = min(newest.first, second), max(newest.last, second)
        buckets[-1] = Score(first, last, newest.decisions + 1, newest.violations, newest.cost)
        self._totals.pop(key, None)

    def charge(self, key: TallyKey, at: float, weight: float) -> None:
        buckets = self._buckets.get(key, [])
        index = bisect_right(buckets, at, key=attrgetter("first")) - 1
        if index >= 0 and (bucket := buckets[index]).violations < bucket.decisions:
            buckets[index] = bucket._replace(
                violations=bucket.violations + 1, cost=round(bucket.cost + weight, 6)
            )
            self._totals.pop(key, None)

    def expire(self, before: float) -> None:
        for key in [key for key, buckets in self._buckets.items() if buckets[0].last + 1 <= before]:
            self._totals.pop(key, None)
            self._buckets[key] = [bucket for bucket in self._buckets[key] if bucket.last + 1 > before]
            if not self._buckets[key]:
                del self._buckets[key]

    def score(self, keys: Iterable[TallyKey], since: float = 0) -> Score:
        """A bucket that began before `since` is left out whole."""
        return total(score for key in keys if (score := self._score(key, math.floor(since))).decisions)

    def by_scope(self) -> dict[Scope, list[TallyKey]]:
        keys: dict[Scope, list[TallyKey]] = {}
        for key in self._buckets:
            for scope in key.scopes():
                keys.setdefault(scope, []).append(key)
        return keys

    def summary(self, limit: int) -> list[tuple[TallyKey, list[Score]]]:
        """At most `limit` buckets: neighbours are merged, and only then are the least used keys left out."""
        keys = sorted(self._buckets, key=lambda key: -self._score(key).decisions)[:limit]
        summary = []
        for key in keys:
            buckets = self._buckets[key]
            run = math.ceil(len(buckets) / (limit // len(keys)))
            summary.append((key, [total(buckets[at : at + run]) for at in range(0, len(buckets), run)]))
        return summary

    def absorb(self, summary: Iterable[tuple[TallyKey, list[Score]]]) -> None:
        for key, buckets in summary:
            if sound := [each for each in buckets if 0 <= each.cost <= each.violations <= each.decisions > 0]:
                self._buckets[key] = sorted([*sound, *self._buckets.get(key, ())])
                self._totals.pop(key, None)

    def _score(self, key: TallyKey, since: int = 0) -> Score:
        buckets = self._buckets[key]
        if since > buckets[0].first:
            return total(buckets[bisect_right(buckets, since - 1, key=attrgetter("first")) :])
        if key not in self._totals:
            self._totals[key] = total(buckets)
        return self._totals[key]
