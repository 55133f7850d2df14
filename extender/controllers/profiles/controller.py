"""Restores the usage profiles at start, and checkpoints them."""

import asyncio
import logging
from collections.abc import Callable
from itertools import cycle

from extender.controllers.profiles.backfill import MAX_BACKOFF_SECONDS
from extender.controllers.profiles.stored import (
    FORMATS,
    SHARDS,
    CorruptCheckpoint,
    bytes_of,
    encode,
    restore,
    shard_of,
)
from extender.fair_share import in_turns
from extender.kube.client import KubeClient
from extender.kube.configmap import StoredConfigMap
from extender.kube.errors import KubeError
from extender.kube.paths import ObjectName
from extender.runtime import Clock, Controller, Metrics, Problems, Retry, Stage, paced
from extender.state.cluster import Cluster

log = logging.getLogger(__name__)

# Each ConfigMap is written once in this many polls of the nodes: ten minutes by default.
_POLLS_PER_CHECKPOINT = 40
_PROBLEMS = {
    "read": "cannot read a checkpoint of the usage profiles; it is left as it is",
    "write": "cannot write a checkpoint of the usage profiles; a restart would forget recent usage",
    "corrupt": "a checkpoint of the usage profiles is damaged, and will be replaced",
    "backfill": "cannot read past usage from Prometheus; the profiles are learned from now on",
}


class Checkpoints:
    """The ConfigMaps, which the reader and the writer share."""

    def __init__(
        self, cluster: Cluster, kube: KubeClient, names: list[ObjectName], metrics: Metrics, clock: Clock
    ) -> None:
        self.unread = set(range(SHARDS))  # a write could lose what these hold
        self.problems = Problems(
            log, metrics, "profile_faults", "Faults in filling in or checkpointing usage profiles.", _PROBLEMS
        )
        self._cluster, self._clock = cluster, clock
        self._config_maps = [StoredConfigMap(kube, name, FORMATS) for name in names]
        self._turns = [asyncio.Lock() for _ in names]
        self._restoring = asyncio.Lock()  # so that only one checkpoint is unpacked at a time
        workloads = metrics.gauge("profiled_workloads", "Workloads whose usage has been seen.")
        workloads.set_function(lambda: len(cluster.estimates))

    async def load(self, shard: int) -> bool:
        """Whether it may now be written over."""
        stored = self._config_maps[shard]
        known = None if shard in self.unread else stored.version
        try:
            await stored.read()
            if stored.unknown_format:
                raise KubeError(
                    f"its format is {stored.unknown_format}, and this release writes {FORMATS[0]}"
                )
            if stored.version != known and isinstance(packed := stored.entries.pop("profiles", None), bytes):
                self.unread.add(shard)
                async with self._restoring:
                    await restore(self._cluster, packed, self._clock.now())
        except KubeError as error:
            self.problems.report("read", configmap="/".join(stored.name), error=str(error))
            return False
        except CorruptCheckpoint as error:
            self.problems.report("corrupt", configmap="/".join(stored.name), error=str(error))
        self.unread.discard(shard)
        return True

    async def save(self, shard: int) -> None:
        stored = self._config_maps[shard]
        async with self._turns[shard]:
            if not await self.load(shard):
                return
            newest_first = reversed(self._cluster.estimates.profile_keys())
            keys = [each async for each in paced(newest_first) if shard_of(each.workload) == shard]
            keys = in_turns(keys, lambda key: key.workload.namespace, bytes_of)
            try:
                if keys or stored.version:
                    await stored.write({"profiles": await encode(self._cluster, keys)})
            except KubeError as error:
                self.problems.report("write", configmap="/".join(stored.name), error=str(error))
            stored.entries.pop("profiles", None)  # a megabyte that is read again before the next write


class CheckpointReader(Controller):
    """A standby learns from its own polls, so it needs each checkpoint only once."""

    name = "profile-restore"
    starts_at = Stage.CACHE_SYNCED

    def __init__(self, checkpoints: Checkpoints, on_tried: Callable[[], None]) -> None:
        self._checkpoints, self._on_tried = checkpoints, on_tried
        self._has_tried = False

    def waiting_for(self) -> str | None:
        return None if self._has_tried else "the checkpoints"

    async def reconcile(self) -> Retry | None:
        try:
            await asyncio.gather(*map(self._checkpoints.load, sorted(self._checkpoints.unread)))
        finally:
            if not self._has_tried:
                self._has_tried = True
                self._on_tried()
        return Retry(MAX_BACKOFF_SECONDS) if self._checkpoints.unread else None


class CheckpointWriter(Controller):
    name = "profile-checkpoints"
    leader_only = True

    def __init__(self, cluster: Cluster, checkpoints: Checkpoints) -> None:
        self._cluster, self._checkpoints = cluster, checkpoints
        self._shards = cycle(range(SHARDS))

    async def reconcile(self) -> float:
        await self._checkpoints.save(next(self._shards))
        return self._cluster.policy.utilization.interval * _POLLS_PER_CHECKPOINT / SHARDS

    async def stop(self) -> None:
        # One after another, so that running out of time loses only the last few.
        for shard in range(SHARDS):
            await self._checkpoints.save(shard)
