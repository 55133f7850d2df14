"""Writes Kubernetes Events in the background, each at most once."""

import asyncio
import hashlib
import logging
from collections import OrderedDict, deque
from collections.abc import Mapping
from typing import Literal

from extender.kube.client import KubeClient
from extender.kube.errors import ApiError, KubeError
from extender.kube.paths import object_path
from extender.quantity import format_time, parse_time
from extender.runtime import Clock, Controller, Metrics, QuietWarning, Retry, Stage
from extender.state.fields import Json
from extender.state.pod_info import PodInfo

log = logging.getLogger(__name__)

_QUEUE_LENGTH = 5000
_REMEMBERED = 20_000
_LONGEST_MESSAGE = 1000
_MOST_PER_SECOND = 100
_CONCURRENT_WRITES = 4  # one at a time, a busy API server's round trip would set the rate
_MAX_BACKOFF_SECONDS = 10.0
_RETRY_SECONDS = 3600.0  # as long as the API server would have kept it
_FINAL = (400, 404, 413, 422)

Reference = Mapping[str, str]
Severity = Literal["Normal", "Warning"]


def reference_to(pod: PodInfo) -> Reference:
    return {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}


class _Queue:
    """The namespaces take turns, so one team's Events neither delay nor push out another's."""

    def __init__(self) -> None:
        self._by_namespace: dict[str, deque[Json]] = {}
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def append(self, event: Json) -> None:
        self._by_namespace.setdefault(event["metadata"]["namespace"], deque()).append(event)
        self._length += 1

    def popleft(self) -> Json:
        namespace = next(iter(self._by_namespace))
        return self._take(namespace, self._by_namespace[namespace].popleft())

    def shed(self) -> Json:
        """Takes the newest Event of the namespace that has the most."""
        namespace, events = max(self._by_namespace.items(), key=lambda each: len(each[1]))
        return self._take(namespace, events.pop())

    def _take(self, namespace: str, event: Json) -> Json:
        self._length -= 1
        if rest := self._by_namespace.pop(namespace):
            self._by_namespace[namespace] = rest
        return event


class Events(Controller):
    name = "events"
    starts_at = Stage.STARTED

    def __init__(self, kube: KubeClient, metrics: Metrics, clock: Clock) -> None:
        self._kube = kube
        self._clock = clock
        self._fresh, self._failed = _Queue(), _Queue()  # apart, so that the failed delay no other
        self._emitted: OrderedDict[str, None] = OrderedDict()  # written, or still to be
        self._writing = asyncio.Lock()
        self._dropped = metrics.counter("events_dropped", "Events that could not be written.")
        self._warning = QuietWarning(log, "could not write an Event")

    def emit(
        self, about: Reference, severity: Severity, reason: str, message: str, dedup_key: str = ""
    ) -> bool:
        """One Event per object, reason and deduplication key; False for a repeat.

        The Event's name is made from those three, so another replica or a later process adds no twin.
        """
        digest = hashlib.sha256(f"{about.get('uid')}\n{reason}\n{dedup_key}".encode()).hexdigest()[:16]
        name = f"{about['name'][:200].rstrip('.-')}.{digest}"
        if name in self._emitted:
            return False
        self._emitted[name] = None
        if len(self._emitted) > _REMEMBERED:
            self._emitted.popitem(last=False)
        now = format_time(self._clock.now())
        event = {
            "metadata": {"name": name, "namespace": about.get("namespace", "default")},
            "involvedObject": dict(about),
            "type": severity,
            "reason": reason,
            "message": message if len(message) <= _LONGEST_MESSAGE else f"{message[:_LONGEST_MESSAGE]}...",
            "source": {"component": "slo-extender"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        self._fresh.append(event)
        if len(self._fresh) + len(self._failed) > _QUEUE_LENGTH:
            self._drop((self._failed or self._fresh).shed())
        if len(self._fresh) == 1:
            self.wake()
        return True

    async def reconcile(self) -> float | Retry | None:
        async with self._writing:
            if not (self._fresh or self._failed):
                return None
            events = [self._fresh.popleft() for _ in range(min(len(self._fresh), _CONCURRENT_WRITES))]
            events = events or [self._failed.popleft()]
            pause = asyncio.sleep(len(events) / _MOST_PER_SECOND, result=False)
            is_done = any(await asyncio.gather(pause, *map(self._write, events)))
        return 0 if is_done or self._fresh else Retry(_MAX_BACKOFF_SECONDS)

    async def stop(self) -> None:
        async with self._writing:
            while (queue := self._fresh or self._failed) and await self._write(queue.popleft()):
                pass

    async def _write(self, event: Json) -> bool:
        """False if it is to be tried again."""
        try:
            await self._kube.request(
                "POST", object_path("events", event["metadata"]["namespace"]), body=event
            )
        except KubeError as error:
            status = error.status if isinstance(error, ApiError) else None
            if status == 409:
                return True
            self._warning.report(reason=event["reason"], error=str(error))
            if (
                status not in _FINAL
                and self._clock.now() - parse_time(event["lastTimestamp"]) < _RETRY_SECONDS
            ):
                self._failed.append(event)
                return False
            self._drop(event)
        return True

    def _drop(self, event: Json) -> None:
        self._emitted.pop(event["metadata"]["name"], None)
        self._dropped.inc()
