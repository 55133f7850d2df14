"""Notices when an SLO's latency, throughput or burn rate crosses its objective."""

from collections.abc import Iterator
from typing import NamedTuple

from extender.policy.document import BurnRate, Policy, Slo
from extender.state.decisions import Violation
from extender.state.signals import Reading, Signal, Signals
from extender.state.slo_queries import SignalKey, origins_of

_POLLS_A_READING_IS_FRESH = 3


class Crossing(NamedTuple):
    slo: str
    placed_by: float  # later pods are not known to have been there when it happened
    violation: Violation


class Miss(NamedTuple):
    signal: Signal
    objective: float
    reading: Reading
    before: Reading | None  # the last within the objective, if this process saw it


class Objectives:
    """A crossing is a reading within the objective, then one beyond it. A sustained breach is none."""

    def __init__(self, signals: Signals) -> None:
        self.previous: dict[SignalKey, Reading] = {}
        self.misses: dict[SignalKey, Miss] = {}  # by their last readings, however old
        self.unread: set[str] = set()  # SLOs with an objective that has no fresh reading
        self.unread_signals: set[SignalKey] = set()
        self.has_turned = False  # in the last check a signal was first read, or changed sides
        self._signals = signals
        self._policy: Policy | None = None
        self._watched: dict[SignalKey, tuple[object, float]] = {}  # the origins and the objective

    def crossings(self, policy: Policy, now: float) -> Iterator[Crossing | None]:
        """None marks a place to pause."""
        yield from self._follow(policy)
        unread, self.has_turned, fresh_for = set(), False, seconds_fresh(policy)
        for key, (_, objective) in self._watched.items():
            yield None
            (slo, signal), reading = key, self._signals.latest(*key)
            if reading is None or now - reading.read_at > fresh_for:
                unread.add(key)
                continue
            before = self.previous.get(key)
            if misses := _misses(signal, reading, objective):
                good = before if before and not _misses(signal, before, objective) else None
                self.misses[key] = Miss(
                    signal, objective, reading, self.misses[key].before if key in self.misses else good
                )
            else:
                self.misses.pop(key, None)
            if before and reading.read_at <= before.read_at:
                continue
            self.previous[key] = reading
            if before and misses == _misses(signal, before, objective):
                continue
            self.has_turned = True
            if before and misses:
                had_gap = reading.read_at - before.read_at > fresh_for
                detail = _in_words(key, before.value, reading.value, objective)
                violation = Violation(now, signal.value, detail)
                yield Crossing(slo, (before if had_gap else reading).read_at, violation)
        self.unread_signals, self.unread = unread, {slo for slo, _ in unread}

    def _follow(self, policy: Policy) -> Iterator[None]:
        if policy is self._policy:
            return
        watched: dict[SignalKey, tuple[object, float]] = {}
        for slo in policy.slos if policy.prometheus else ():
            for signal, origins in origins_of(slo).items():
                if (objective := _objective(slo, signal)) is not None:
                    watched[slo.name, signal] = origins, objective
            yield
        old, self._watched, self._policy = self._watched, watched, policy
        # Two queries' answers cannot be compared.
        edited = {key for key, (query, _) in watched.items() if key in old and old[key][0] != query}
        for key in (self.previous.keys() - self._watched.keys()) | edited:
            self.previous.pop(key, None)
            self.misses.pop(key, None)


def seconds_fresh(policy: Policy) -> float:
    server = policy.prometheus
    return _POLLS_A_READING_IS_FRESH * server.interval + server.timeout if server else 0


def _objective(slo: Slo, signal: Signal) -> float | None:
    if signal is Signal.LATENCY:
        return slo.latency.p99 if slo.latency else None
    if signal is Signal.THROUGHPUT:
        return slo.throughput.min if slo.throughput else None
    return (slo.burn_rate or BurnRate()).max if signal is Signal.BURN_RATE else None


def _misses(signal: Signal, reading: Reading, objective: float) -> bool:
    return reading.value < objective if signal is Signal.THROUGHPUT else reading.value > objective


def _in_words(key: SignalKey, before: float, after: float, objective: float) -> str:
    slo, signal = key
    scale, unit = {Signal.LATENCY: (1000, "ms"), Signal.THROUGHPUT: (1, "/s")}.get(signal, (1, ""))
    was, is_now, limit = (f"{round(value * scale, 1):g}{unit}" for value in (before, after, objective))
    verb, side = ("fell", "under") if signal is Signal.THROUGHPUT else ("rose", "over")
    name = signal.value.replace("_", " ")
    return f"The {name} of SLO {slo} {verb} from {was} to {is_now}, {side} its objective of {limit}."
