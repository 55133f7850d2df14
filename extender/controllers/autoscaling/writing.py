"""What the two controllers that write share: plan, write one change a step, and wait for the watch."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from extender.kube.errors import KubeError
from extender.runtime import Clock, Controller, Problems, paced
from extender.state.cluster import Cluster

T = TypeVar("T")

Seen = Callable[[], bool]  # whether the watch shows a write

_WRITE_SECONDS = 0.02
_WATCH_SECONDS = 90.0  # a stalled watch is reopened well within this
_FAILED_SECONDS = 10.0
_OFF_SECONDS = 30.0
_REST_PER_WORK = 9


def rest_after(worked: float, least: float, most: float) -> float:
    """In a large cluster plans come less often, and leave the event loop to the verbs."""
    return min(max(least, _REST_PER_WORK * worked), most)


class Writer(Controller, Generic[T]):
    leader_only = True

    def __init__(self, cluster: Cluster, problems: Problems, clock: Clock) -> None:
        self.cluster, self.clock = cluster, clock
        self.changes: deque[T] = deque()
        self._problems = problems
        self._is_seen: Seen | None = None
        self._is_outdated = False
        self._seen_by = self._plan_at = 0.0
        cluster.autoscalers.on_found.append(self.plan_again)

    def plan(self, now: float) -> Iterator[T | None]:
        raise NotImplementedError

    async def write(self, change: T) -> Seen | None:
        """Raises KubeError."""
        raise NotImplementedError

    def policy_changed(self) -> None:
        self.plan_again()

    def plan_again(self) -> None:
        """Drops what was planned, and the plan that is being made."""
        self.changes.clear()
        self._plan_at, self._is_outdated = 0.0, True
        self.wake()

    def leadership_changed(self, is_leader: bool) -> None:
        self.changes.clear()

    async def reconcile(self) -> float:
        started = self.clock.monotonic()
        if self.changes:
            try:
                if is_seen := await self.write(self.changes.popleft()):
                    self._is_seen, self._seen_by = is_seen, started + _WATCH_SECONDS
            except KubeError as error:
                self._problems.report(self.name.replace("-", "_"), error=str(error))
                self._plan_at = started + _FAILED_SECONDS
            return _WRITE_SECONDS
        if started < self._plan_at:
            return self._plan_at - started
        # A plan made from a cache that lacks our own writes would repeat them, or pass a limit.
        if self._is_seen and not self._is_seen() and started < self._seen_by:
            return _WRITE_SECONDS
        self._is_seen = None
        self._is_outdated = False
        changes = [change async for change in paced(self.plan(self.clock.now())) if change]
        if self._is_outdated:
            return 0
        is_off = not self.cluster.autoscalers.served
        if changes:
            self.changes.extend(changes)
            self._plan_at = started + 10 * _WRITE_SECONDS
            return 0
        return _OFF_SECONDS if is_off else rest_after(self.clock.monotonic() - started, 1, 10)
