"""The only place that evicts: it keeps the room, stores the move, checks again, then asks the API server."""

import asyncio
import logging
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass

from extender.controllers.rebalancing import writes
from extender.controllers.rebalancing.recorder import MoveRecorder
from extender.controllers.rebalancing.rules.eligibility import evicts
from extender.controllers.rebalancing.rules.ledger import Ledger, Move, key_of
from extender.controllers.rebalancing.rules.plan import Step
from extender.controllers.rebalancing.rules.planner import Planner
from extender.controllers.rebalancing.rules.progress import Progress
from extender.controllers.rebalancing.rules.surge import MAX_SURGES, deployment_to_surge, release_patch
from extender.controllers.rebalancing.stored import to_store
from extender.kube.client import KubeClient
from extender.kube.errors import ApiError, KubeError
from extender.kube.paths import ObjectName
from extender.kube.store import Store, StoredSection
from extender.policy.install import install_of
from extender.policy.pod_keys import RELEASED_KEY
from extender.runtime import Clock, QuietWarning
from extender.state.cluster import Cluster

log = logging.getLogger(__name__)

_STORE_SECONDS, _STORE_CHECK_SECONDS = 5.0, 0.05


@dataclass(eq=False)
class Evictor:
    _cluster: Cluster
    _kube: KubeClient
    _store: Store
    _planner: Planner
    _progress: Progress
    _recorder: MoveRecorder
    _clock: Clock
    _is_leader: Callable[[], bool]

    def __post_init__(self) -> None:
        self.ledger = Ledger()
        self._section = self._store.add(
            StoredSection("rebalancing", Ledger, lambda: to_store(self.ledger), self._load)
        )
        self._names = self._store.add(
            StoredSection("released", list[ObjectName], self._released, lambda _: None)
        )
        self._unstored = QuietWarning(
            log, "a move cannot be stored in the status ConfigMap, so it is not made"
        )

    @property
    def may_evict(self) -> bool:
        return evicts(self._cluster.policy) and self._store.was_read and self._is_leader()

    def advance(self) -> None:
        for failure in self._progress.advance(self.ledger, self._clock.now()):
            self._recorder.failed(failure)
        if to_store(self.ledger) != self._section.value:
            self._section.save()
        if self._released() != self._names.value:
            self._names.save()

    async def carry_out(self, step: Step) -> None:
        ledger, unevicted = self.ledger, list(step.moves)
        for move in step.moves:
            move.at = self._clock.now()
            ledger.start(move)
            self._progress.reserve(move, move.at)
        try:
            if self._holds(step) and await self._is_stored(step) and self._holds(step):
                act = self._release if step.moves[0].surges else self.evict
                while unevicted and self.may_evict and await act(unevicted.pop(0)):
                    pass
        finally:
            for move in unevicted:
                self.cancel(move)

    def _holds(self, step: Step) -> bool:
        if why := self._planner.why_outdated(step, self.ledger, self._clock.now()):
            log.info("a planned move is dropped", extra={"pod": step.moves[0].pod, "cause": why})
        return not why

    async def _is_stored(self, step: Step) -> bool:
        """Otherwise a failover could forget the eviction, and with it the room and the rate limits."""
        self._section.save(at_once=True)
        self._names.save()
        wanted, patient_until = (
            {(move.uid, move.at) for move in step.moves},
            self._clock.monotonic() + _STORE_SECONDS,
        )
        while not wanted <= {(move.uid, move.at) for move in (self._section.value or Ledger()).moves}:
            if self._clock.monotonic() >= patient_until:
                self._unstored.report()
                return False
            await asyncio.sleep(_STORE_CHECK_SECONDS)
        return True

    async def evict(self, move: Move, *, may_retry: bool = False) -> bool:
        try:
            await writes.evict(self._kube, move.workload.namespace, move.pod, move.uid)
        except KubeError as error:
            if not may_retry:
                self._note_refusal(move, error)
            return False
        move.is_evicted = True
        self._recorder.evicted(move)
        return True

    async def _release(self, move: Move) -> bool:
        cluster, info = self._cluster, self._cluster.pods[move.uid].info
        deployment = deployment_to_surge(cluster, self._planner.owners, info)
        assert deployment  # the move has just been checked
        patch = release_patch(info, deployment, install_of(cluster.scheduler_name), self._clock.now())
        try:
            await writes.patch_pod(self._kube, info.namespace, info.name, patch)
        except KubeError as error:
            self._note_refusal(move, error)
            return False
        return True

    def _note_refusal(self, move: Move, error: KubeError) -> None:
        # Without a clear refusal it may have been done, so its room stays until the watch tells.
        if isinstance(error, ApiError) and error.status < 500:
            self.cancel(move)
        self.ledger.back_off(key_of(move.workload), self._cluster.policy.rebalance, self._clock.now())
        self._recorder.refused(move, error)

    def cancel(self, move: Move) -> None:
        self._progress.release(move, self._clock.now())
        self.ledger.cancel(move)

    def _released(self) -> list[ObjectName] | None:
        """For the chart, which puts these pods back in a bypass."""
        cluster, install = self._cluster, install_of(self._cluster.scheduler_name)
        names = [ObjectName(move.workload.namespace, move.pod) for move in self.ledger.surging()]
        pods = (pod.info for pod in cluster.released if pod.info.labels[RELEASED_KEY] == install)
        names += sorted(ObjectName(info.namespace, info.name) for info in pods)
        return list(dict.fromkeys(names))[:MAX_SURGES] or None

    def _load(self, stored: Ledger) -> None:
        self.ledger = deepcopy(stored)
