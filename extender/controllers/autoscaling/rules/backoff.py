"""Counts the times that new nodes did not help, so that no loop keeps adding them."""

from typing import NamedTuple

from pydantic import BaseModel, FiniteFloat, NonNegativeInt

from extender.fair_share import in_turns
from extender.state.pods import Pod, owner_of

_WORKLOADS_KEPT = 200


class Limit(NamedTuple):
    unused: int
    taken: float
    seconds: float  # after the last miss, when they are forgotten


WORKLOAD_LIMIT = Limit(unused=2, taken=6, seconds=24 * 3600.0)
# Each workload's own limit would not bound a stream of Jobs with new names.
NAMESPACE_LIMIT = Limit(unused=5, taken=float("inf"), seconds=6 * 3600.0)


class Missed(BaseModel, frozen=True):
    unused: NonNegativeInt = 0  # the node had room for the pod, or was empty
    taken: NonNegativeInt = 0  # other pods filled it first
    at: FiniteFloat = 0.0


def key_of(pod: Pod) -> str:
    return "/".join(owner_of(pod))


def _namespace_of(key: str) -> str:
    return key.partition("/")[0]


def _limit_of(key: str) -> Limit:
    return WORKLOAD_LIMIT if "/" in key else NAMESPACE_LIMIT


class ScaleUpBackoff:
    def __init__(self) -> None:
        self.records: dict[str, Missed] = {}
        self._counted: dict[str, frozenset[str]] = {}  # many placeholders may be answered by one node

    def note(self, workload: str, nodes: frozenset[str], now: float, *, were_taken: bool) -> None:
        for key in (workload,) if were_taken else (workload, _namespace_of(workload)):
            if not nodes <= self._counted.get(key, frozenset()):
                old, self._counted[key] = self.records.get(key, Missed()), nodes
                self.records[key] = Missed(
                    unused=old.unused + (not were_taken), taken=old.taken + were_taken, at=now
                )

    def note_help(self, workload: str) -> None:
        self.records.pop(workload, None)
        self.records.pop(_namespace_of(workload), None)

    def expire(self, now: float) -> None:
        recent = [item for item in self.records.items() if abs(now - item[1].at) < _limit_of(item[0]).seconds]
        recent.sort(key=lambda item: -item[1].at)
        self.records = dict(in_turns(recent, lambda item: _namespace_of(item[0]))[:_WORKLOADS_KEPT])
        self._counted = {key: nodes for key, nodes in self._counted.items() if key in self.records}

    def pause_of(self, workload: str) -> tuple[str, float] | None:
        """Why no node is asked for, and until when."""
        for key, whom in ((workload, "this pod's workload"), (_namespace_of(workload), "its namespace")):
            missed, limit = self.records.get(key), _limit_of(key)
            if missed and (missed.unused >= limit.unused or missed.taken >= limit.taken):
                why = f"new nodes did not help {whom} {missed.unused + missed.taken} times in a row"
                return why, missed.at + limit.seconds
        return None
