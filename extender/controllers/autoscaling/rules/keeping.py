"""Which nodes are to gain and lose the autoscaler's annotation."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from extender.controllers.autoscaling.rules.annotations import Ownership, blocking, claim_of, is_foreign
from extender.controllers.autoscaling.rules.scale_down import ScaleDown
from extender.controllers.autoscaling.rules.scale_up import why_passive
from extender.policy.autoscaler import AutoscalerKind
from extender.policy.discovered import hold_key
from extender.policy.install import install_of
from extender.state.cluster import Cluster
from extender.state.node_info import NodeInfo
from extender.state.pods import Pod

# A node that is blocked again within this time waits twice as long for its next release, up to as long.
_FLAP_SECONDS = 1800.0
_QUIET_SECONDS = 3600.0


class KeepReason(NamedTuple):
    why: str
    pod: Pod | None = None


class AnnotationChange(NamedTuple):
    node: NodeInfo
    kind: AutoscalerKind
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
        self._needed_at: dict[str, float] = {}  # by node: when it was last found to be needed
        self._released: dict[str, _Release] = {}

    def changes(
        self, plan: ScaleDown, awaited: Mapping[str, tuple[Pod, float]], now: float
    ) -> Iterator[AnnotationChange | None]:
        """The cluster may change at each yield."""
        autoscalers, passive = self._cluster.autoscalers, why_passive(self._cluster.policy)
        self._forget(now, is_dry=bool(passive and autoscalers.served))
        for info in self._cluster.nodes.known():
            yield None
            claim, kind = claim_of(info.annotations, self.install), autoscalers.kind_of(info)
            if claim and (why := passive or self._why_void(claim, info, kind, now)):
                yield AnnotationChange(info, claim.kind, False, KeepReason(why))
                continue
            if kind is None or is_foreign(info.annotations, kind):
                continue
            claim = self._reported.get(info.name) if passive else claim
            cause = self._protection_of(info, now)
            if cause is None and info.name in awaited and not plan.verdicts.get(info.name):
                pod, self._needed_at[info.name] = awaited[info.name][0], now
                cause = KeepReason(f"it is new, and the pod {_name(pod)} is about to be placed", pod)
            is_blocked, cause = (True, cause) if cause else self._by_room(info.name, plan, now)
            is_missing = not claim if passive else bool(blocking(info.annotations, self.install, kind, now))
            if cause and (is_missing if is_blocked else claim):
                yield AnnotationChange(info, kind, is_blocked, cause, bool(passive))

    def made(self, change: AnnotationChange, now: float) -> None:
        name = change.node.name
        if change.is_dry and change.is_blocked:
            self._reported[name] = Ownership(change.kind, now)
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
        self._released = {
            name: each
            for name, each in self._released.items()
            if name in self._needed_at or now - each.at < _FLAP_SECONDS
        }

    def _why_void(self, claim: Ownership, node: NodeInfo, kind: AutoscalerKind | None, now: float) -> str:
        if kind is None:
            # Cluster Autoscaler deletes its status while it restarts.
            is_over = now - self._needed_at.get(node.name, -math.inf) >= self._patience(node.name)
            return f"{claim.kind} is no longer found" if is_over else ""
        if claim.kind is not kind:
            return f"its autoscaler is now {kind}"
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

    def _by_room(self, name: str, plan: ScaleDown, now: float) -> tuple[bool, KeepReason | None]:
        """No cause leaves the node as it is."""
        if why := plan.verdicts.get(name):
            self._needed_at[name] = now
            return True, KeepReason(why)
        if why is not None and name in plan.upgrades.turns:
            return False, KeepReason("Karpenter may need to replace it")
        if why is None or plan.planned_at - self._needed_at.get(name, -math.inf) < self._patience(name):
            return False, None
        return False, KeepReason("no pod of ours depends on it any longer")

    def _patience(self, name: str) -> float:
        after, last = self._cluster.policy.autoscaler.after, self._released.get(name)
        return max(after, min(2 * last.patience, _FLAP_SECONDS)) if last else after


def _name(pod: Pod) -> str:
    return f"{pod.info.namespace}/{pod.info.name}"
