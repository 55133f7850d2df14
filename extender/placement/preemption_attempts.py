"""Remembers a preemptor's victims, so that it lands where they were and does not preempt twice.

For a while after the victims have gone, the node's sample still includes them.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Self

from extender.state.cluster import Cluster
from extender.state.pod_info import PodInfo
from extender.state.pods import GroupKey, Pod
from extender.state.samples import RESOURCES

# A proposal that the scheduler has not acted on by then never will be.
_PROPOSAL_SECONDS = 60.0
# The scheduler may ask again before its own watch shows the nomination, or ours the victims' deletion.
_WATCH_LAG_SECONDS = 5.0
# How long the next preemptor waits to learn which proposal was taken. A capped sibling waits longer, since
# a wrong guess costs its victims for nothing, but stays under the scheduler's default timeout of 5 s.
_NOMINATION_SECONDS = 0.2
_SIBLING_NOMINATION_SECONDS = 3.0


class Victims(NamedTuple):
    """A node's victims, what they add to its sample, and that sample."""

    node: str
    uids: tuple[str, ...]
    freed: tuple[float, ...]
    measured: tuple[float, ...]

    @classmethod
    def of(cls, cluster: Cluster, name: str, victims: list[Pod]) -> Self:
        node = cluster.nodes.get(name)
        if node is None:
            return cls(name, (), (0.0, 0.0), (0.0, 0.0))
        victims = [victim for victim in victims if victim in node.pods]
        freed = tuple(
            sum(cluster.nodes.part_of_sample(node, victim, resource) for victim in victims)
            for resource in RESOURCES
        )
        measured = tuple(cluster.nodes.table.measured[:, node.row].tolist())
        return cls(name, tuple(victim.info.uid for victim in victims), freed, measured)

    def present(self, cluster: Cluster) -> list[Pod]:
        return [cluster.pods[uid] for uid in self.uids if uid in cluster.pods]

    def taken_off(self, sample: list[float]) -> list[float]:
        """Returns the node's sample without them. What it has lost since is taken to be theirs."""
        return [
            max(now - max(freed - max(before - now, 0), 0), 0)
            for now, before, freed in zip(sample, self.measured, self.freed, strict=True)
        ]


@contextmanager
def without_victims(cluster: Cluster, victims: Victims) -> Iterator[None]:
    """Takes the victims and their load out of the live totals, for the verbs."""
    measured = cluster.nodes.table.measured[:, cluster.nodes.row_of[victims.node]]
    real = measured.tolist()
    measured[:] = victims.taken_off(real)
    try:
        with cluster.without(*victims.present(cluster)):
            yield
    finally:
        measured[:] = real


@dataclass(slots=True)
class _Attempt:
    proposals: Mapping[str, Victims]
    proposed_at: float
    taken: Victims | None = None
    gone_at: float = math.inf
    capped_group: GroupKey | None = None


class PreemptionAttempts:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._attempts: dict[str, _Attempt] = {}

    def propose(self, pod: Pod, proposals: Mapping[str, Victims], now: float) -> None:
        group = pod.group if pod.settings.zone_cap else None
        self._attempts[pod.info.uid] = _Attempt(proposals, now, capped_group=group)

    def awaits_nomination(self, pod: Pod, now: float) -> bool:
        """Whether another pod was just given victims, and does not yet count on the node that it got."""
        for uid, found in self._attempts.items():
            is_sibling = found.capped_group is not None and found.capped_group == pod.group
            timeout = _SIBLING_NOMINATION_SECONDS if is_sibling else _NOMINATION_SECONDS
            if uid != pod.info.uid and found.proposals and 0 <= now - found.proposed_at < timeout:
                other = self._cluster.pods.get(uid)
                if other is None or (other.is_pending and not self._counts_on(other, found.proposals)):
                    return True
        return False

    def victims_for(self, pod: PodInfo, now: float) -> Victims | None:
        """The victims that this pod was given, until a sample must have stopped including them."""
        victims = self._given(pod, now)
        node = self._cluster.nodes.get(victims.node) if victims else None
        if node is None:
            return None
        sampled_at = self._cluster.nodes.table.sampled_at[:, node.row].min()
        settled_at = self._attempts[pod.uid].gone_at + self._cluster.policy.utilization.warm_up
        return victims if sampled_at <= settled_at else None

    def has_had_victims(self, pod: PodInfo, now: float) -> bool:
        return self._given(pod, now) is not None

    def refused_where_nominated(self, pod: PodInfo, now: float) -> None:
        """With no record of it, an earlier process chose the victims. The pod waits for the sample."""
        if pod.uid not in self._attempts:
            self._attempts[pod.uid] = _Attempt(
                {}, now, Victims.of(self._cluster, pod.nominated_node, []), now
            )

    def expire(self, now: float) -> None:
        utilization = self._cluster.policy.utilization
        for uid, found in list(self._attempts.items()):
            pod = self._cluster.pods.get(uid)
            victims = self._given(pod.info, now) if pod else None
            if pod and not pod.is_pending:
                ends_at = now
            elif victims and all(each.info.terminating for each in victims.present(self._cluster)):
                # In the end, a pod that lost its place to a more important one may preempt again.
                ends_at = found.gone_at + utilization.warm_up + utilization.stale_after
            else:
                ends_at = found.proposed_at + _PROPOSAL_SECONDS
            if now >= ends_at:
                del self._attempts[uid]

    def _given(self, pod: PodInfo, now: float) -> Victims | None:
        """The proposal that the scheduler has acted on, as far as can be told by now."""
        found, tracked = self._attempts.get(pod.uid), self._cluster.pods.get(pod.uid)
        if found is None:
            return None
        nominated = pod.nominated_node or (tracked.info.nominated_node if tracked else "")
        proposal = found.proposals.get(nominated)
        if found.taken is None and proposal and self._has_begun(proposal):
            found.taken = proposal
        if found.taken and not found.taken.present(self._cluster):
            found.gone_at = min(found.gone_at, now)
        if found.taken or now - found.proposed_at > _WATCH_LAG_SECONDS:
            return found.taken
        return proposal or next(filter(self._is_gone, found.proposals.values()), None)

    def _counts_on(self, pod: Pod, proposals: Mapping[str, Victims]) -> bool:
        return pod.reservation is not None or pod.info.nominated_node in proposals

    def _is_gone(self, victims: Victims) -> bool:
        return bool(victims.uids) and not victims.present(self._cluster)

    def _has_begun(self, victims: Victims) -> bool:
        return sum(not each.info.terminating for each in victims.present(self._cluster)) < len(victims.uids)


def awaits_victims(cluster: Cluster, pod: PodInfo) -> bool:
    """A nomination alone is no preemption: from 1.35 a pod also has one while it waits to be bound."""
    node = cluster.nodes.get(pod.nominated_node)
    return node is not None and any(
        each.info.terminating and each.info.priority < pod.priority for each in node.pods
    )
