"""Shares the placeholders between the waiting pods, so that no team and no pool keeps them all."""

from collections import Counter
from collections.abc import Generator, Hashable, Iterator
from functools import cached_property
from operator import truediv
from typing import NamedTuple

from extender.controllers.autoscaling.rules.needs import (
    Attempt,
    Need,
    Queue,
    QueueKey,
    Refusals,
    idle_for_an_estimate,
)
from extender.controllers.autoscaling.rules.new_nodes import NewNodes
from extender.state.cluster import Cluster
from extender.state.pods import Pod
from extender.state.table import Rows


class Pause(NamedTuple):
    pod: Pod
    why: str
    until: float | None = None


class Asking:
    """Lasts for one plan. The cluster may change at each yield."""

    def __init__(
        self,
        cluster: Cluster,
        refusals: Refusals,
        asked: list[Need],
        attempts: dict[Hashable, Attempt],
        outdated: frozenset[str],
        now: float,
    ) -> None:
        self.needs: list[Need] = []  # the new ones
        self.gives_way: Need | None = None  # one of `asked`, for which a more deserving one waits
        self._cluster, self._refusals, self._asked, self._now = cluster, refusals, asked, now
        self._attempts, self._outdated = attempts, outdated
        self._rows: dict[Need, Rows] = {}

    @cached_property
    def _new_nodes(self) -> NewNodes:
        new_nodes = NewNodes(self._cluster, self._outdated, self._now)
        for need in self._asked:
            new_nodes.assume(need)
        return new_nodes

    def plan(self, queues: list[Queue]) -> Iterator[Pause | None]:
        while queues and len(self._asked + self.needs) < self._cluster.policy.autoscaler.max_placeholders:
            holders = _Holders(self._asked + self.needs)
            for queue in sorted(queues, key=lambda each: self._rank(each.key, each.pods[0], holders)):
                if need := (yield from self._draft(queue)):
                    self.needs.append(need)
                    break
            queues = [each for each in queues if each.pods]
        for need in self.needs:
            self._new_nodes.note_seen(need, self._rows[need])
        if queues and self._asked and not self.needs:
            yield from self._make_way(queues)

    def _make_way(self, queues: list[Queue]) -> Iterator[Pause | None]:
        others = {need: _Holders([each for each in self._asked if each is not need]) for need in self._asked}
        last = max(reversed(self._asked), key=lambda need: self._rank(need.key, need.pod, others[need]))
        bar = self._rank(last.key, last.pod, others[last])
        for queue in queues:
            if self._rank(queue.key, queue.pods[0], others[last]) < bar and (yield from self._draft(queue)):
                self.gives_way = last
                return

    def _rank(self, key: QueueKey, pod: Pod, holders: "_Holders") -> tuple[int, int, int]:
        held = holders.by_namespace[key.namespace] + holders.by_pool[key.pool]
        return held, self._attempts.get(key.asker, Attempt()).number, -pod.info.priority

    def _draft(self, queue: Queue) -> Generator[Pause | None, None, Need | None]:
        """Empties the queue if no new node would help any of its pods."""
        while queue.pods:
            yield None
            pod = queue.pods[0]
            if (rows := self._refusals.refusing_nodes(pod, self._now)) is None:
                queue.drop_first()
            elif queue.key.is_unproven and not pod.info.node and (yield from self._awaits_proof(queue)):
                queue.pods = []
            elif need := (
                yield from self._new_nodes.draft(queue, rows, self._attempts.get(queue.key.asker, Attempt()))
            ):
                self._rows[need] = rows
                return need
        return None

    def _awaits_proof(self, queue: Queue) -> Generator[Pause, None, bool]:
        """Stated estimates buy the nodes that would be needed without them, and more once those are used."""
        pod, served = (
            queue.pods[0],
            sum(len(each.pods) for each in self._asked + self.needs if each.key == queue.key),
        )
        believed = min(map(truediv, pod.expected.unstated_estimate, pod.estimate))
        if served >= believed * (served + len(queue.pods)):
            return True
        idle = idle_for_an_estimate(self._cluster, pod, self._now)
        if idle and idle.usage and self._now >= (idle.started_at or self._now) + idle.settings.warm_up:
            yield Pause(
                pod,
                f"{idle.info.name} uses less than half of its stated estimate, and leaves {idle.info.node} "
                "less than half full. Lower the estimate",
            )
        return idle is not None


class _Holders:
    def __init__(self, needs: list[Need]) -> None:
        self.by_namespace = Counter(need.key.namespace for need in needs)
        self.by_pool = Counter(need.key.pool for need in needs)
