"""What one replica's extender was asked and told, as seen from outside it."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from bench.chaos.checker.rules import Pair
from bench.chaos.checker.units import amounts, moment

# Half of the time after which the extender gives up on a reply.
_SURELY_IN_TIME = 5.0


class Reading(NamedTuple):
    used: Pair
    taken_at: float


NO_READING = Reading((0, 0), -math.inf)


@dataclass(slots=True)
class Poll:
    asked_at: float
    answered_at: float = math.inf
    readings: dict[str, Reading] = field(default_factory=dict)


@dataclass(slots=True)
class BindCall:
    uid: str
    node: str
    asked_at: float
    answered_at: float = math.inf


@dataclass
class Traffic:
    starts: list[float] = field(default_factory=list)  # of its processes; each begins with no data
    polls: list[Poll] = field(default_factory=list)
    bind_calls: list[BindCall] = field(default_factory=list)
    evicted_at: dict[str, float] = field(default_factory=dict)  # by the pod's name: when it last asked
    deletions: list[str] = field(default_factory=list)  # the names of the pods
    first_refusals: dict[str, float] = field(default_factory=dict)  # by UID

    def readings_held(self, node: str, since: float, until: float) -> list[Reading]:
        """Each reading that the extender can have had as its latest between the two times.

        It polls one at a time, so a reply has been taken in by the time of the next request.
        """
        started_at = self.starts[bisect_right(self.starts, since) - 1]
        held, next_asked_at = [], math.inf
        for index in reversed(range(bisect_right(self.polls, until, key=lambda poll: poll.asked_at))):
            poll = self.polls[index]
            if poll.asked_at < started_at:
                break
            if poll.answered_at <= until and (reading := poll.readings.get(node)):
                held.append(reading._replace(taken_at=min(reading.taken_at, next_asked_at, until)))
                if next_asked_at <= min(since, poll.asked_at + _SURELY_IN_TIME):
                    return held
            next_asked_at = poll.asked_at
        return [*held, NO_READING]


def bind_calls_by_uid_and_node(
    replicas: Sequence[Traffic],
) -> defaultdict[tuple[str, str], list[tuple[Traffic, BindCall]]]:
    calls = defaultdict(list)
    for traffic in replicas:
        for call in traffic.bind_calls:
            calls[call.uid, call.node].append((traffic, call))
    return calls


def read_usage(body: bytes) -> dict[str, Reading]:
    """A NodeMetricsList. A value that is no quantity is no reading."""
    readings = {}
    for item in orjson.loads(body)["items"]:
        with suppress(ValueError):
            readings[item["metadata"]["name"]] = Reading(amounts(item["usage"]), moment(item["timestamp"]))
    return readings
