"""Keeps the cluster state equal to the API server's objects."""

import asyncio
from functools import partial

from extender.kube.client import KubeClient
from extender.kube.errors import KubeError
from extender.kube.events import Events, reference_to
from extender.kube.sinks import core_sinks, optional_sinks
from extender.kube.watch import Watch
from extender.runtime import Clock, Controller, Metrics, Stage
from extender.state.cluster import Cluster
from extender.state.pod_info import PodInfo

_OVER_LIMIT = (
    "This pod has {}, so slo-extender reads only part of it. It is not adopted or moved, and no node is "
    "asked for it."
)


class Informers(Controller):
    name = "informers"
    starts_at = Stage.POLICY_LOADED  # so that no pod has to be classed twice
    required = True

    def __init__(
        self, cluster: Cluster, kube: KubeClient, events: Events, metrics: Metrics, clock: Clock
    ) -> None:
        self._restarts = metrics.counter("watch_restarts", "Failed lists and watches.")
        self._errors: dict[str, KubeError | None] = {}

        def note_limits(info: PodInfo) -> PodInfo:
            if info.over_limit:
                events.emit(
                    reference_to(info), "Warning", "LimitExceeded", _OVER_LIMIT.format(info.over_limit)
                )
            return info

        self._watches = {
            kind: Watch(kube, sink.path, sink, sink.params, partial(self._note_error, kind))
            for kind, sink in core_sinks(cluster, clock.now, note_limits).items()
        }

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for watch in self._watches.values():
                tasks.create_task(watch.run())

    async def take_over(self) -> None:
        await asyncio.gather(*(watch.catch_up() for watch in self._watches.values()))

    def waiting_for(self) -> str | None:
        for kind, watch in self._watches.items():
            if not watch.synced.is_set():
                error = self._errors.get(kind)
                return f"cannot list {kind}: {error}" if error else f"still listing {kind}"
        return None

    def is_watching(self) -> bool:
        return not any(self._errors.values())

    def _note_error(self, kind: str, error: KubeError | None) -> None:
        self._errors[kind] = error
        self._restarts.inc(error is not None)


class OptionalInformers(Controller):
    """Apart from the others, since placement goes on where a role does not allow these."""

    name = "namespaces"
    starts_at = Stage.POLICY_LOADED  # namespaces arrive before most pods, which are then classed only once

    def __init__(self, cluster: Cluster, kube: KubeClient, clock: Clock) -> None:
        self._watches = {
            kind: Watch(kube, sink.path, sink, sink.params, may_be_absent=True)
            for kind, sink in optional_sinks(cluster, clock.now).items()
        }

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for watch in self._watches.values():
                tasks.create_task(watch.run())

    def waiting_for(self) -> str | None:
        awaited = (
            kind for kind, each in self._watches.items() if not (each.synced.is_set() or each.restarts)
        )
        return next((f"the {kind}" for kind in awaited), None)
