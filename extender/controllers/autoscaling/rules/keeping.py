"""Which nodes are to gain and lose the autoscaler's annotation."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from extender.controllers.autoscaling.rules.annotations import Ownership, blocking, claim_of, is_foreign
from extender.controllers.autoscaling.rules.scale_up import why_passive
from extender.policy.autoscaler import AutoscalerKind
from extender.policy.discovered import hold_key
from extender.policy.install import install_of
from extender.state.cluster import Cluster
from extender.state.node_info import NodeInfo
from extender.state.pods import Pod

# Karpenter's annotation also holds back drift, so each is lifted now and then, from a few nodes at a time.
MAX_BLOCK_SECONDS, LIFTED_SECONDS, _LIFTED_SHARE = 24 * 3600.0, 3600.0, 0.1
# A node that is blocked again within this time waits twice as long for its next release, up to as long.
_FLAP_SECONDS = 1800.0
_QUIET_SECONDS = 3600.0


class KeepReason(NamedTuple):
    why: str
    pod: Pod | None = None


class AnnotationChange(NamedTuple):
    node: NodeInfo
    is_blocked: bool
    cause: KeepReason
    is_dry: bool = False


class Holding(NamedTuple):
    """The eviction webhook's view."""

    would_hold: Callable[[Pod, float], bool]  # an eviction of the pod, were one asked for now
    has_begun: Callable[[str, float], bool]  # the SLO's hold


class _Release(NamedTuple):
    at: float
    patience: float


class NodeAnnotations:
    def __init__(self, cluster: Cluster, holding: Holding) -> None:
        self.install = install_of(cluster.scheduler_name)
        self._cluster, self._holding = cluster, holding
        self._reported: dict[str, Ownership] = {}  # in place of the annotations, in a dry run
        self._protected: dict[str, tuple[float, float]] = {}  # by hold: when that began, and was last seen
        self._needed_at: dict[str, float] = {}  # by node: when its pods last had nowhere to go
        self._released: dict[str, _Release] = {}
        self._lifted_until: dict[str, float] = {}

    def changes(
        self, verdicts: Mapping[str, str], awaited: Mapping[str, Pod], now: float
    ) -> Iterator[AnnotationChange | None]:
        """The cluster may change at each yield."""
        policy, nodes = self._cluster.policy, self._cluster.nodes
        kind, passive = policy.autoscaler.kind, why_passive(policy)
        self._forget(now, is_dry=bool(passive) and kind is not AutoscalerKind.NONE)
        for info in nodes.known():
            yield None
            claim = claim_of(info.annotations, self.install)
            if claim and (why := passive or self._why_void(claim, info)):
                yield AnnotationChange(info, False, KeepReason(why))
                continue
            if kind is AutoscalerKind.NONE or is_foreign(info.annotations, kind):
                continue
            claim = self._reported.get(info.name) if passive else claim
            cause = self._protection_of(info, now)
            if cause is None and (pod := awaited.get(info.name)):
                cause = KeepReason(f"it is new, and the pod {_name(pod)} is about to be placed", pod)
            is_blocked, cause = (True, cause) if cause else self._by_room(info.name, verdicts, claim, now)
            is_missing = not claim if passive else bool(blocking(info.annotations, self.install, kind, now))
            if cause and (is_missing if is_blocked else claim):
                yield AnnotationChange(info, is_blocked, cause, bool(passive))

    def made(self, change: AnnotationChange, now: float) -> None:
        name, option = change.node.name, self._cluster.policy.autoscaler
        if change.is_dry and change.is_blocked:
            self._reported[name] = Ownership(option.kind, now)
        elif not change.is_blocked:
            self._reported.pop(name, None)
            if self._needed_at.pop(name, None) is not None:
                self._released[name] = _Release(now, self._patience(name))

    def _forget(self, now: float, *, is_dry: bool) -> None:
        names = self._cluster.nodes.row_of
        self._reported = {name: each for name, each in self._reported.items() if is_dry and name in names}
        # A gap, as when a team takes its SLO away and puts it back, starts no new hold.
        quiet = max(self._cluster.policy.protection.max_hold, _QUIET_SECONDS)
        self._protected = {key: times for key, times in self._protected.items() if now - times[1] < quiet}
        self._needed_at = {name: at for name, at in self._needed_at.items() if name in names}
        self._lifted_until = {name: until for name, until in self._lifted_until.items() if now < until}
        self._released = {
            name: each
            for name, each in self._released.items()
            if name in self._needed_at or now - each.at < _FLAP_SECONDS
        }

    def _why_void(self, claim: Ownership, node: NodeInfo) -> str:
        kind = self._cluster.policy.autoscaler.kind
        if claim.kind is not kind:
            return f"autoscaler.kind is now {kind}"
        return "someone else has changed the annotation" if is_foreign(node.annotations, kind) else ""

    def _protection_of(self, info: NodeInfo, now: float) -> KeepReason | None:
        """A hold begins with a refused eviction, which the annotation prevents. So it keeps its own time."""
        node, cause = self._cluster.nodes.get(info.name), None
        for pod in node.pods if node else ():
            if (slo := pod.settings.slo) and slo.error_budget and self._holding.would_hold(pod, now):
                began, _ = self._protected.get(hold_key(slo.name), (now, now))
                self._protected[hold_key(slo.name)] = began, now
                if now - began < self._cluster.policy.protection.max_hold or self._holding.has_begun(
                    slo.name, now
                ):
                    cause = KeepReason(
                        f"its pod {_name(pod)} is protected while the SLO {slo.name} is low on error budget",
                        pod,
                    )
        return cause

    def _by_room(
        self, name: str, verdicts: Mapping[str, str], claim: Ownership | None, now: float
    ) -> tuple[bool, KeepReason | None]:
        """No cause leaves the node as it is."""
        if claim and claim.kind is AutoscalerKind.KARPENTER and now - claim.since >= MAX_BLOCK_SECONDS:
            places = math.ceil(_LIFTED_SHARE * self._cluster.nodes.known_count)
            if len(self._lifted_until) < places:
                self._lifted_until.setdefault(name, now + LIFTED_SECONDS)
        if name in self._lifted_until:
            return False, KeepReason("it has been kept for a day, and Karpenter may need to replace it")
        if why := verdicts.get(name):
            self._needed_at[name] = now
            return True, KeepReason(why)
        if why is None or now - self._needed_at.get(name, -math.inf) < self._patience(name):
            return False, None
        return False, KeepReason("no pod of ours depends on it any longer")

    def _patience(self, name: str) -> float:
        after, last = self._cluster.policy.autoscaler.after, self._released.get(name)
        return max(after, min(2 * last.patience, _FLAP_SECONDS)) if last else after


def _name(pod: Pod) -> str:
    return f"{pod.info.namespace}/{pod.info.name}"
