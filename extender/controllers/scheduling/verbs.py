"""The HTTP verbs that kube-scheduler calls."""

import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import orjson
from aiohttp import web
from prometheus_client import Histogram

from extender.controllers.scheduling.binder import Binder, BindFailed, BindRefused
from extender.controllers.scheduling.metrics import VerbMetrics
from extender.controllers.scheduling.preempt import PreemptVerb
from extender.controllers.scheduling.replies import filter_reply, placeholder_reply, prioritize_reply
from extender.controllers.scheduling.requests import ExtenderArgs, OfferReader, read_bind, read_preempt
from extender.controllers.scheduling.turns import Turns
from extender.kube.events import Events, reference_to
from extender.placement.placer import Filtered, Placer
from extender.policy.pod_keys import PLACEHOLDER_KEY
from extender.runtime import Clock
from extender.runtime.bodies import LARGEST_BIND, LARGEST_BODY, BodyReader, BodyRefused
from extender.runtime.shortcut import Answer, Reply
from extender.state.fields import Malformed

log = logging.getLogger(__name__)


class _Route(NamedTuple):
    verb: Callable[[bytes], bytes | Awaitable[bytes]]
    duration: Histogram
    refusal_status: int

    def timed(self, started: float, reply: Reply) -> Reply:
        self.duration.observe(time.perf_counter() - started)
        return reply


class Unavailable(Exception):
    """This process cannot answer for the cluster now."""


def _error(message: str) -> bytes:
    return orjson.dumps({"Error": f"slo-extender: {message}"})


def _response(status: int, body: bytes) -> web.Response:
    return web.Response(body=body, status=status, content_type="application/json")


@dataclass(eq=False)
class Verbs:
    """`admit` raises Unavailable while this process must not answer. `is_admitted` says that it would
    return at once.
    """

    _placer: Placer
    _binder: Binder
    _preempt: PreemptVerb
    _events: Events
    _metrics: VerbMetrics
    _clock: Clock
    _admit: Callable[[], Awaitable[None]]
    _is_admitted: Callable[[], bool]

    def __post_init__(self) -> None:
        self._turns = Turns()
        self._bodies = BodyReader()
        self._offers = OfferReader(self._placer.cluster.pods)
        # The scheduler shows an `Error` in the pod's Event but only the code of any other status.
        # The replies to prioritize and preempt have no place for one.
        routes = {
            f"/{verb.__name__}": _Route(verb, self._metrics.verb_duration.labels(verb.__name__), status)
            for verb, status in (
                (self.filter, 200),
                (self.prioritize, 503),
                (self.preempt, 503),
                (self.bind, 200),
            )
        }
        self.answers: dict[str, Answer] = {path: partial(self._answer, each) for path, each in routes.items()}

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        """For aiohttp's low-level server, since four fixed paths need no router."""
        answer = self.answers.get(request.path)
        if answer is None:
            return _response(404, _error(f"the paths are {', '.join(self.answers)}"))
        if request.method != "POST":
            raise web.HTTPMethodNotAllowed(request.method, ["POST"])
        try:
            body = await self._bodies.read(request, LARGEST_BIND if request.path == "/bind" else LARGEST_BODY)
        except BodyRefused as refusal:
            self._metrics.bad_requests.inc()
            return _response(refusal.status, _error(str(refusal)))
        reply = answer(body)
        return _response(*(reply if isinstance(reply, tuple) else await reply))

    def _answer(self, route: _Route, body: bytes) -> Reply | Awaitable[Reply]:
        started = time.perf_counter()
        try:
            reply = route.verb(body)
        except Malformed as error:
            return route.timed(started, self._refusal(route, error))
        if isinstance(reply, bytes):
            return route.timed(started, (200, reply))
        return self._answer_later(route, started, reply)

    async def _answer_later(self, route: _Route, started: float, pending: Awaitable[bytes]) -> Reply:
        try:
            return route.timed(started, (200, await pending))
        except (Malformed, Unavailable, BindFailed) as error:
            return route.timed(started, self._refusal(route, error))

    def _refusal(self, route: _Route, error: Exception) -> Reply:
        if not isinstance(error, Malformed):
            return route.refusal_status, _error(str(error))
        self._metrics.bad_requests.inc()
        return 400, _error(f"malformed request: {error}")

    def filter(self, body: bytes) -> bytes | Awaitable[bytes]:
        offer = self._offers.read(body)
        if PLACEHOLDER_KEY in offer.pod.labels:
            return placeholder_reply(offer)
        if self._is_admitted() and not self._turns.must_wait(offer.pod.uid):
            return self._filter(offer)
        return self._filter_in_turn(offer)

    async def _filter_in_turn(self, offer: ExtenderArgs) -> bytes:
        await self._admit()
        await self._turns.wait_for_previous(offer.pod.uid)
        return self._filter(offer)

    def _filter(self, offer: ExtenderArgs) -> bytes:
        result = self._placer.filter(offer.pod, offer.names, self._clock.now(), shorten=True)
        is_open = result.passed and not result.has_its_node
        if is_open and result.pod.ours and not self._placer.awaits_volume(result.pod):
            self._turns.expect_bind(offer.pod.uid)
        self._report(result)
        return filter_reply(offer, result)

    def prioritize(self, body: bytes) -> bytes | Awaitable[bytes]:
        offer = self._offers.read(body)
        return self._prioritize(offer) if self._is_admitted() else self._prioritize_once_admitted(offer)

    async def _prioritize_once_admitted(self, offer: ExtenderArgs) -> bytes:
        await self._admit()
        return self._prioritize(offer)

    def _prioritize(self, offer: ExtenderArgs) -> bytes:
        scores = self._placer.prioritize(offer.pod, offer.names, self._clock.now(), insist=True, lazily=True)
        return prioritize_reply(offer.names, scores)

    async def preempt(self, body: bytes) -> bytes:
        request = read_preempt(body)
        await self._admit()
        return await self._preempt.answer(request)

    async def bind(self, body: bytes) -> bytes:
        request = read_bind(body)
        await self._admit()
        try:
            await self._binder.bind(request, lambda: self._turns.bind_arrived(request.uid))
        except BindFailed as failure:
            self._metrics.binds.labels("refused" if isinstance(failure, BindRefused) else "failed").inc()
            fields = {
                "pod": f"{request.namespace}/{request.name}",
                "node": request.node,
                "error": str(failure),
            }
            log.warning("did not bind a pod", extra=fields)
            raise
        finally:
            self._turns.bind_arrived(request.uid)
        self._metrics.binds.labels("bound").inc()
        return b"{}"

    def _report(self, result: Filtered) -> None:
        info, auditing = result.pod.info, self._placer.auditing
        if result.refusal is not None:
            counter = self._metrics.audit_refusals if auditing else self._metrics.refusals
            counter.labels("filter", result.refusal.name.lower()).inc()
        if not result.pod.ours:
            return
        for error in result.pod.settings.errors:
            self._events.emit(reference_to(info), "Warning", "InvalidPodSetting", error, dedup_key=error)
        if numbers := result.first_refusal:
            if auditing:
                message = f"{self._placer.cluster.policy.mode} mode. {numbers}"
                self._events.emit(reference_to(info), "Normal", "WouldRefuse", message)
            else:
                self._events.emit(reference_to(info), "Warning", "PlacementRefused", numbers, result.cause)
            fields = {"pod": f"{info.namespace}/{info.name}", "detail": numbers}
            log.info("would refuse a pod" if auditing else "refused a pod", extra=fields)
