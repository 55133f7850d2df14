"""Ends each surge: evicts the released pod once its replacement is Ready, or else puts it back.

It goes by the pods' own label, so none is left behind whatever became of its move or of the last leader.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass

from extender.controllers.rebalancing.evictor import Evictor
from extender.controllers.rebalancing.informer import OwnerInformer
from extender.controllers.rebalancing.rules.eligibility import is_movable
from extender.controllers.rebalancing.rules.ledger import Move
from extender.controllers.rebalancing.writes import put_back
from extender.kube.client import KubeClient
from extender.kube.errors import KubeError
from extender.policy.install import install_of
from extender.policy.pod_keys import RELEASED_FROM, RELEASED_KEY
from extender.runtime import Clock, Controller, QuietWarning
from extender.state.cluster import Cluster
from extender.state.pods import Pod

log = logging.getLogger(__name__)

_STEP_SECONDS, _RETRY_SECONDS = 0.25, 2.0
# A PodDisruptionBudget's status may lag behind the replacement's readiness.
_EVICTION_TRIES = 10
_HANDOVER_SECONDS = 5.0  # kube-scheduler gives its lease up before the extender stops
_MOST_WRITES = 20  # in one step, since any team can put the label on its pods


@dataclass(eq=False)
class Surges(Controller):
    name = "surges"

    _cluster: Cluster
    _kube: KubeClient
    _evictor: Evictor
    _informer: OwnerInformer
    _clock: Clock
    _is_watching: Callable[[], bool]

    def __post_init__(self) -> None:
        self._tries: dict[str, tuple[int, float]] = {}  # by UID: how many, and when the next is due
        self._leads_until = -math.inf
        self._failed = QuietWarning(log, "cannot put a released pod back; trying again")

    def leadership_changed(self, is_leader: bool) -> None:
        self._leads_until = math.inf if is_leader else self._clock.monotonic() + _HANDOVER_SECONDS

    async def stop(self) -> None:
        """No leader may follow, as in a bypass. A pod that is already spare is left for the next to evict."""
        moves = {move.uid: move for move in self._evictor.ledger.moves}
        for uid, pod in self._released().items() if self._clock.monotonic() < self._leads_until else ():
            if uid in moves and not self._is_spare(pod, moves[uid]):
                await self._put_back(pod)

    def _released(self) -> dict[str, Pod]:
        install = install_of(self._cluster.scheduler_name)
        ours = (pod for pod in self._cluster.released if pod.info.labels[RELEASED_KEY] == install)
        return {pod.info.uid: pod for pod in ours if not pod.info.terminating}

    async def reconcile(self) -> float:
        pods = self._released() if self._leads_until == math.inf else {}
        self._tries = {uid: each for uid, each in self._tries.items() if uid in pods}
        moves, now = {move.uid: move for move in self._evictor.ledger.moves}, self._clock.now()
        due = [uid for uid in pods if self._tries.get(uid, (0, now))[1] <= now]
        due.sort(key=lambda uid: (uid not in moves, self._tries.get(uid, (0, now))))
        for uid in due[:_MOST_WRITES]:
            await self._end(pods[uid], moves.get(uid))
        return _STEP_SECONDS

    async def _end(self, pod: Pod, move: Move | None) -> None:
        info, node = pod.info, self._cluster.nodes.get(pod.info.node)
        is_pinned = info.template.do_not_evict or is_movable(self._cluster, info) is False
        is_on = self._evictor.may_evict and self._cluster.policy.rebalance.surge and not is_pinned
        is_spare = bool(move and is_on and self._is_spare(pod, move))
        # kubectl drain stops at a pod that has no controller.
        if move and is_on and not is_spare and not (node and node.info and node.info.cordoned):
            return
        tries = self._tries.get(info.uid, (0, 0))[0] + 1
        self._tries[info.uid] = tries, self._clock.now() + _RETRY_SECONDS * (1 if move else min(tries, 30))
        if move and is_spare:
            await self._evictor.evict(move, may_retry=tries < _EVICTION_TRIES)
            return
        if move:
            self._evictor.cancel(move)
        await self._put_back(pod)

    async def _put_back(self, pod: Pod) -> None:
        try:
            outcome = await put_back(self._kube, pod.info.namespace, pod.info.name)
        except KubeError as error:
            self._failed.report(pod=pod.info.name, error=str(error))
        else:
            log.info("a surge is given up", extra={"pod": pod.info.name, "outcome": outcome})

    def _is_spare(self, pod: Pod, move: Move) -> bool:
        """Whether the workload has as many available pods as it wants, without this one."""
        owners = self._informer.owners
        if not self._informer.start() or "Deployment" in owners.unread or not self._is_watching():
            return False
        name = pod.info.annotations.get(RELEASED_FROM, "").rpartition("-")[0]
        # One that is not kept is being deleted, or was scaled to zero.
        if (deployment := owners.by_kind["Deployment"].get((pod.info.namespace, name))) is None:
            return True
        ready_by = self._clock.now() - deployment.min_ready_seconds
        available = sum(
            each.info.ready and not each.info.terminating and (each.ready_at or ready_by) <= ready_by
            for each in self._cluster.pods_of(move.workload)
        )
        return available >= deployment.replicas
