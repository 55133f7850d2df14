"""Counts the times that new nodes did not help, so that no loop keeps adding them."""

from typing import NamedTuple

from pydantic import BaseModel, FiniteFloat, NonNegativeInt

from extender.state.pods import Pod

# Each workload's own limit would not bound a stream of Jobs with new names.
_WHOLE_CLUSTER = "*"
_WORKLOADS_KEPT = 200


class Limit(NamedTuple):
    unused: int
    taken: float
    seconds: float  # after the last miss, when they are forgotten


WORKLOAD_LIMIT = Limit(unused=2, taken=6, seconds=24 * 3600.0)
CLUSTER_LIMIT = Limit(unused=5, taken=float("inf"), seconds=6 * 3600.0)


class Missed(BaseModel, frozen=True):
    unused: NonNegativeInt = 0  # the node had room for the pod, or was empty
    taken: NonNegativeInt = 0  # other pods filled it first
    at: FiniteFloat = 0.0


def key_of(pod: Pod) -> str:
    return "/".join(pod.workload or (pod.info.namespace, "Pod", pod.info.name))


def _limit_of(key: str) -> Limit:
    return CLUSTER_LIMIT if key == _WHOLE_CLUSTER else WORKLOAD_LIMIT


class ScaleUpBackoff:
    def __init__(self) -> None:
        self.records: dict[str, Missed] = {}
        self._counted: dict[str, frozenset[str]] = {}  # many placeholders may be answered by one node

    def note(self, workload: str, nodes: frozenset[str], now: float, *, were_taken: bool) -> None:
        for key in (workload,) if were_taken else (workload, _WHOLE_CLUSTER):
            if not nodes <= self._counted.get(key, frozenset()):
                old, self._counted[key] = self.records.get(key, Missed()), nodes
                self.records[key] = Missed(
                    unused=old.unused + (not were_taken), taken=old.taken + were_taken, at=now
                )

    def note_help(self, workload: str) -> None:
        self.records.pop(workload, None)
        self.records.pop(_WHOLE_CLUSTER, None)

    def expire(self, now: float) -> None:
        recent = [item for item in self.records.items() if abs(now - item[1].at) < _limit_of(item[0]).seconds]
        self.records = dict(sorted(recent, key=lambda item: item[1].at)[-_WORKLOADS_KEPT:])
        self._counted = {key: nodes for key, nodes in self._counted.items() if key in self.records}

    def pause_of(self, workload: str) -> tuple[str, float] | None:
        """Why no node is asked for, and until when."""
        for key, whom in ((workload, "this pod's workload"), (_WHOLE_CLUSTER, "any waiting pod")):
            missed, limit = self.records.get(key), _limit_of(key)
            if missed and (missed.unused >= limit.unused or missed.taken >= limit.taken):
                why = f"new nodes did not help {whom} {missed.unused + missed.taken} times in a row"
                return why, missed.at + limit.seconds
        return None
