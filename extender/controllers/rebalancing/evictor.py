"""The only place that evicts: it keeps the room, stores the move, checks again, then asks the API server."""

import asyncio
import logging
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass

from extender.controllers.rebalancing.recorder import MoveRecorder
from extender.controllers.rebalancing.rules.eligibility import evicts
from extender.controllers.rebalancing.rules.ledger import Ledger, Move, key_of
from extender.controllers.rebalancing.rules.plan import Step
from extender.controllers.rebalancing.rules.planner import Planner
from extender.controllers.rebalancing.rules.progress import Progress
from extender.controllers.rebalancing.stored import to_store
from extender.kube.client import KubeClient
from extender.kube.errors import ApiError, KubeError
from extender.kube.paths import object_path
from extender.kube.store import Store, StoredSection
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

    async def carry_out(self, step: Step) -> None:
        ledger, unevicted = self.ledger, list(step.moves)
        for move in step.moves:
            move.at = self._clock.now()
            ledger.start(move)
            self._progress.reserve(move, move.at)
        try:
            if self._holds(step) and await self._is_stored(step) and self._holds(step):
                while unevicted and self.may_evict and await self._evict(unevicted.pop(0), step):
                    pass
        finally:
            for move in unevicted:
                self._cancel(move)

    def _holds(self, step: Step) -> bool:
        if why := self._planner.why_outdated(step, self.ledger, self._clock.now()):
            log.info("a planned move is dropped", extra={"pod": step.moves[0].pod, "cause": why})
        return not why

    async def _is_stored(self, step: Step) -> bool:
        """Otherwise a failover could forget the eviction, and with it the room and the rate limits."""
        self._section.save(at_once=True)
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

    async def _evict(self, move: Move, step: Step) -> bool:
        namespace = move.workload.namespace
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": move.pod, "namespace": namespace},
            "deleteOptions": {"preconditions": {"uid": move.uid}},
        }
        try:
            await self._kube.request(
                "POST", f"{object_path('pods', namespace, move.pod)}/eviction", body=eviction
            )
        except KubeError as error:
            # Without a clear refusal it may have been evicted, so its room stays until the watch tells.
            if isinstance(error, ApiError) and error.status < 500:
                self._cancel(move)
            self.ledger.back_off(key_of(move.workload), self._cluster.policy.rebalance, self._clock.now())
            self._recorder.refused(move, error)
            return False
        move.is_evicted = True
        self._recorder.evicted(move, step.why)
        return True

    def _cancel(self, move: Move) -> None:
        self._progress.release(move, self._clock.now())
        self.ledger.cancel(move)

    def _load(self, stored: Ledger) -> None:
        self.ledger = deepcopy(stored)
