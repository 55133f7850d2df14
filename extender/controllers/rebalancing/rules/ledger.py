"""The moves under way and the limits on further ones. The fields of these classes are the stored format."""

from dataclasses import dataclass, field
from enum import StrEnum

from extender.policy.rebalance import Rebalance
from extender.state.fields import Amounts
from extender.state.pods import Pod, WorkloadKey

_HOUR = 3600.0
MAX_BACKOFF_SECONDS = 6 * _HOUR
_MIN_BACKOFF_SECONDS = 60.0


class Cause(StrEnum):
    HOT_NODE = "HotNode"
    ZONE_CAP = "ZoneCap"
    MAKE_ROOM = "MakeRoom"


@dataclass(slots=True, kw_only=True)
class Move:
    cause: Cause
    workload: WorkloadKey
    pod: str
    uid: str
    source: str
    destination: str = ""  # a pod that makes room has none
    waiting_uid: str = ""  # the pod that it makes room for
    replicas: int  # that its workload had
    estimate: Amounts = (0, 0)  # of its replacement
    resource: int = 0  # with the next two, as shares: the source's load, and this pod's part of it
    load: float = 0.0
    relief: float = 0.0
    signal: float | None = None  # the value of the node signal that made the source hot
    why: str = ""
    surges: bool = False  # the pod is released, and is evicted once its replacement is Ready
    at: float
    is_evicted: bool = False
    gone_at: float | None = None
    is_done: bool = False  # it only waits for the sample that shows whether it helped


@dataclass(slots=True)
class Backoff:
    until: float
    failures: int


def key_of(workload: WorkloadKey) -> str:
    return "/".join(workload)


def key_of_waiting(pod: Pod) -> str:
    return key_of(pod.workload) if pod.workload else f"pod/{pod.info.uid}"


@dataclass(slots=True)
class Ledger:
    moves: list[Move] = field(default_factory=list)
    evictions: list[tuple[float, str]] = field(default_factory=list)  # when, and from which node
    backoffs: dict[str, Backoff] = field(default_factory=dict)  # by node, or by a workload's key
    origins: dict[str, str] = field(default_factory=dict)  # by a replacement's UID: the node that it left

    def start(self, move: Move) -> None:
        self.moves.append(move)
        self.evictions.append((move.at, move.source))

    def surging(self) -> list[Move]:
        return [move for move in self.moves if move.surges and not move.is_evicted]

    def cancel(self, move: Move) -> None:
        """For a move whose pod is known not to have been evicted."""
        if move in self.moves:
            self.moves.remove(move)
            self.evictions.remove((move.at, move.source))

    def slots(self, limits: Rebalance, now: float) -> int:
        """How many more evictions the limits allow."""
        this_hour = sum(now - at < _HOUR for at, _ in self.evictions)
        under_way = sum(not move.is_done for move in self.moves)
        return max(min(limits.max_per_hour - this_hour, limits.max_concurrent - under_way), 0)

    def resting_nodes(self, limits: Rebalance, now: float) -> set[str]:
        """Those whose last evictions are too recent, or have yet to show in a sample."""
        recent = {node for at, node in self.evictions if now - at < limits.after}
        return recent | {move.source for move in self.moves}

    def is_backing_off(self, key: str, now: float) -> bool:
        return key in self.backoffs and now < self.backoffs[key].until

    def back_off(self, key: str, limits: Rebalance, now: float) -> float:
        """Returns the seconds, which double with each failure."""
        failures = self.backoffs[key].failures + 1 if key in self.backoffs else 1
        seconds = min(max(limits.after, _MIN_BACKOFF_SECONDS) * 2.0 ** min(failures, 16), MAX_BACKOFF_SECONDS)
        self.backoffs[key] = Backoff(now + seconds, failures)
        return seconds

    def forget_old(self, limits: Rebalance, now: float) -> None:
        self.evictions = [each for each in self.evictions if now - each[0] < max(_HOUR, limits.after)]
        self.backoffs = {
            key: each for key, each in self.backoffs.items() if now < each.until + MAX_BACKOFF_SECONDS
        }
