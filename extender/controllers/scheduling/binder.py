"""Checks, reserves and writes Bindings, and settles those whose outcome is in doubt."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from extender.controllers.scheduling.batches import Batches
from extender.controllers.scheduling.metrics import VerbMetrics
from extender.evaluation.demand import REASONS
from extender.evaluation.evaluator import LastResort
from extender.kube.client import KubeClient
from extender.kube.errors import ApiError, ApiUnreachable, KubeError
from extender.kube.events import Events, reference_to
from extender.kube.paths import object_path
from extender.placement.placer import Placer, Reserved
from extender.policy.pod_keys import REPLACES
from extender.runtime import Clock, Controller
from extender.state.fields import Malformed
from extender.state.pod_info import PodInfo, read_pod
from extender.state.pods import Pod, ReservationKind
from extender.state.predecessors import Predecessor

log = logging.getLogger(__name__)

_REQUEST_SECONDS = 3
_RETRY_PAUSES = (0.05, 0.25, 1.0)
_RETRY_WITHIN_SECONDS = 4.0
_SWEEP_SECONDS = 0.25


class BindRequest(NamedTuple):
    namespace: str
    name: str
    uid: str
    node: str


class BindFailed(Exception):
    """The message goes to the scheduler, and into the pod's condition, so it holds no live number."""


class BindRefused(BindFailed):
    pass


@dataclass(eq=False)
class Binder(Controller):
    name = "binder"
    required = True

    _placer: Placer
    _kube: KubeClient
    _events: Events
    _metrics: VerbMetrics
    _clock: Clock
    _is_leader: Callable[[], bool]
    _on_bound: Callable[[Pod, str, Reserved], None]

    def __post_init__(self) -> None:
        self._cluster = self._placer.cluster
        self._batches = Batches(self._has_backlog)
        self.bound_at = 0.0  # when a Binding was last written
        self.before_bind: Callable[[str], Awaitable[None] | None] = lambda node: None

    async def bind(self, request: BindRequest, on_checked: Callable[[], None]) -> None:
        """Raises BindFailed. `on_checked` is called once the pod is reserved, before the slow part."""
        pod = await self._find(request)
        if pod.info.node:
            if pod.info.node != request.node:
                raise BindFailed(f"the pod is already bound to {pod.info.node}")
            return
        in_doubt = pod.is_binding
        # The scheduler calls bind once the volumes exist.
        if pod.reservation and pod.reservation.kind is ReservationKind.VOLUME:
            self._cluster.zone_reservations.keep_for_new_volume(pod, self._clock.now())
        reserved = self._placer.reserve(pod, request.node, self._clock.now())
        on_checked()
        if not reserved.verdict.passes:
            counter = self._metrics.audit_refusals if reserved.is_reserved else self._metrics.refusals
            counter.labels("bind", reserved.verdict.name.lower()).inc()
        if not reserved.is_reserved:
            raise BindRefused(f"refused on a second check: {REASONS[reserved.verdict]}")
        if first := self.before_bind(request.node):
            await first
        async with self._batches.writing():
            await self._write(pod.info, request.node, reserved.replaces, in_doubt)
        self.bound_at = self._clock.now()
        self._report(pod, request.node, reserved)
        self._on_bound(pod, request.node, reserved)

    def _has_backlog(self) -> bool:
        return len(self._cluster.pending) > len(self._cluster.reserved)

    async def reconcile(self) -> float:
        """Ends overdue reservations and kept places. With no answer one stays, and is tried again."""
        now = self._clock.now()
        checks: list[Callable[[], Awaitable[object]]] = [
            *(partial(self._settle, pod) for pod in self._placer.reservations.expire(now)),
            *(partial(self._confirm, pod) for pod in self._cluster.zone_reservations.in_doubt(now)),
        ]
        for check in checks:
            try:
                await check()
            except ApiUnreachable:
                break  # each of the others would wait as long, and nothing expires meanwhile
            except KubeError:
                continue
        return _SWEEP_SECONDS

    async def _find(self, request: BindRequest) -> Pod:
        """The API server's word on the pod. What a caller sent to filter proves nothing."""
        pod = self._cluster.pods_by_name.get(request.namespace, {}).get(request.name)
        if pod is None or pod.info.uid != request.uid:
            try:
                info = await self._read(request.namespace, request.name, request.uid)
            except KubeError as error:
                raise BindFailed(f"could not read the pod: {error}") from None
            if info is None:
                raise BindFailed("the pod does not exist, or has another UID")
            pod = self._cluster.describe(info)
            if pod.ours and not info.node:
                pod = self._cluster.pods.get(info.uid, pod)
        if not pod.ours:
            raise BindRefused(
                f"the pod names the scheduler {pod.info.scheduler}, and this extender binds only for "
                f"{self._cluster.scheduler_name}"
            )
        return pod

    async def _read(self, namespace: str, name: str, uid: str | None = None) -> PodInfo | None:
        try:
            pod = await self._kube.request(
                "GET", object_path("pods", namespace, name), timeout=_REQUEST_SECONDS
            )
        except ApiError as error:
            if error.status == 404:
                return None
            raise
        try:
            info = read_pod(pod if isinstance(pod, dict) else {})
        except Malformed as fault:
            raise KubeError(f"the reply is not a pod: {fault}") from None
        return info if uid in (None, info.uid) and not info.finished else None

    async def _write(self, pod: PodInfo, node: str, replaces: Predecessor | None, in_doubt: bool) -> None:
        """A write whose reply was lost may have landed, so only a certain failure frees the place."""
        give_up_at = self._clock.monotonic() + _RETRY_WITHIN_SECONDS
        failure = "this replica no longer holds the lease"
        for pause in (*_RETRY_PAUSES, None):
            if not self._is_leader():
                break
            try:
                await self._post_binding(pod, node, replaces)
            except KubeError as error:
                failure = f"could not write the Binding: {error}"
                status = error.status if isinstance(error, ApiError) else 503
                if status == 409:
                    await self._resolve_conflict(pod, node, failure)
                    return
                in_doubt |= status >= 500
                if (status < 500 and status != 429) or pause is None:
                    break
                asked_for = error.retry_after if isinstance(error, ApiError) else None
                pause = max(pause, asked_for or 0)
                if self._clock.monotonic() + pause > give_up_at:
                    break
                await asyncio.sleep(pause)
            else:
                return
        if not in_doubt:
            self._placer.reservations.release(pod.uid, self._clock.now())
        raise BindFailed(failure)

    async def _post_binding(self, pod: PodInfo, node: str, replaces: Predecessor | None) -> None:
        # The API server adds a Binding's annotations to the pod in the same write.
        annotated = {"annotations": {REPLACES: replaces.uid}} if replaces else {}
        await self._kube.request(
            "POST",
            f"{object_path('pods', pod.namespace, pod.name)}/binding",
            body={
                "apiVersion": "v1",
                "kind": "Binding",
                "metadata": {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid, **annotated},
                "target": {"apiVersion": "v1", "kind": "Node", "name": node},
            },
            # The server gives up too, so that an abandoned write cannot land long afterwards.
            params={"timeout": f"{_REQUEST_SECONDS}s"},
            timeout=_REQUEST_SECONDS + 0.5,
        )

    async def _resolve_conflict(self, pod: PodInfo, node: str, failure: str) -> None:
        """409 is also the answer when an earlier try of ours did land."""
        tracked = self._cluster.pods.get(pod.uid)
        with suppress(KubeError):
            if tracked and (tracked.info.node or await self._settle(tracked)) == node:
                return
        raise BindFailed(failure)

    async def _settle(self, pod: Pod) -> str:
        """Make the reservation agree with the API server. Returns the pod's node, if it has one."""
        reservation = pod.reservation
        info = await self._read(pod.info.namespace, pod.info.name, pod.info.uid)
        node = info.node if info else ""
        # If it has changed, the watch or a new bind knows better by now.
        if reservation is not None and pod.reservation is reservation:
            if node:
                self._placer.reservations.reserve(pod, ReservationKind.BINDING, node, self._clock.now())
            else:
                self._placer.reservations.release(pod.info.uid, self._clock.now())
        return node

    async def _confirm(self, pod: Pod) -> None:
        """By name, because a StatefulSet's next pod of that name gets the same volume."""
        info = await self._read(pod.info.namespace, pod.info.name)
        self._cluster.zone_reservations.confirm(pod, info.uid if info else None, self._clock.now())

    def _report(self, pod: Pod, node: str, reserved: Reserved) -> None:
        fields = {
            "pod": f"{pod.info.namespace}/{pod.info.name}",
            "node": node,
            "class": pod.settings.class_name,
        }
        log.info("bound a pod", extra=fields | {"verdict": reserved.verdict.name.lower()})
        if (resort := reserved.last_resort) is None:
            return
        if resort.is_relaxation:
            self._metrics.relaxations.inc()
        else:
            self._metrics.waivers.labels(resort.name.lower()).inc()
        reason = "CeilingRelaxed" if resort.is_relaxation else "CeilingWaived"
        after = self._placer.cluster.settings_on(pod, node).relax_after
        within = f" within {after:g}s" * (resort is LastResort.RELAXED)
        opening = f"No node was under the ceiling{within}"
        message = f"{opening}. It took {node}, because {resort.value}: {reserved.detail}."
        if reserved.replaces:
            message += f" It replaces {reserved.replaces.name} of {reserved.replaces.node}."
        self._events.emit(reference_to(pod.info), "Warning", reason, message)
