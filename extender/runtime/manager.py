"""Runs the controllers: their order at start, pacing, back-off, leader gating and supervision."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, NoReturn, ParamSpec, TypeVar

from prometheus_client import Metric
from prometheus_client.registry import Collector

from extender.runtime.clock import Clock
from extender.runtime.controller import Controller, Retry, Stage
from extender.runtime.metrics import Metrics
from extender.wording import one_line

log = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")

FIRST_POLL_SECONDS = 10.0
STOP_SECONDS = 8.0
_FIRST_BACKOFF_SECONDS = 0.25
_MAX_BACKOFF_SECONDS = 30.0
# A controller that keeps raising does so again within this time.
_FAILING_SECONDS = 2 * _MAX_BACKOFF_SECONDS
_CHECK_SECONDS = 0.1


class Failure(NamedTuple):
    times: int
    at: float
    error: str

    def is_recent(self, now: float) -> bool:
        return now - self.at < _FAILING_SECONDS


class Manager(Collector):
    """Hooks are called in the order in which the controllers were added."""

    def __init__(self, clock: Clock, metrics: Metrics, holds_lease: Callable[[], bool]) -> None:
        self.controllers: list[Controller] = []
        self.failures: dict[str, Failure] = {}  # by controller
        self.ready = asyncio.Event()
        self._clock = clock
        self._holds_lease = holds_lease
        self._was_leader = False
        self._log_after: dict[str, float] = {}
        self._errors = metrics.counter("controller_errors", "Exceptions in controllers.", controller=[])
        metrics.gauge("ready", "1 once the policy and the cluster have been read.").set_function(
            self.ready.is_set
        )
        metrics.gauge("leader", "1 while this process is the leader.").set_function(self.is_leader)
        metrics.registry.register(self)

    def add(self, *controllers: Controller) -> None:
        self.controllers += controllers
        for controller in controllers:
            self._errors.labels(controller.name)

    def is_leader(self) -> bool:
        return self.ready.is_set() and self._holds_lease()

    def is_standby(self) -> bool:
        return self.ready.is_set() and not self._holds_lease()

    def why_not_ready(self) -> str | None:
        if self.ready.is_set():
            return None
        reasons = (each.waiting_for() for each in self.controllers if each.required)
        return next(filter(None, reasons), "waiting for the first polls")

    async def run(self, on_ready: Callable[[], None] = lambda: None) -> NoReturn:
        """Ends only when a required controller raises."""
        async with asyncio.TaskGroup() as tasks:
            for stage in Stage:
                if stage is Stage.READY:
                    on_ready()
                    self.ready.set()
                for controller in self.controllers:
                    if controller.starts_at is stage:
                        tasks.create_task(self._keep_running(controller))
                        tasks.create_task(self._keep_reconciling(controller))
                await self._finish(stage)
            while True:  # a lease runs out by time, with no event
                self._follow_leadership()
                await asyncio.sleep(_CHECK_SECONDS)

    @contextmanager
    def supervising(self, controller: Controller) -> Iterator[None]:
        """Keeps an optional controller's exception from its caller."""
        try:
            yield
        except Exception as error:
            if controller.required:
                raise
            self._note_failure(controller.name, error)

    def supervised(self, controller: Controller, hook: Callable[P, T]) -> Callable[P, T | None]:
        """For a hook that other code calls. It gives None where it raised."""

        def call(*arguments: P.args, **keywords: P.kwargs) -> T | None:
            try:  # each bind calls several, and a context manager costs more than most of them
                return hook(*arguments, **keywords)
            except Exception:
                with self.supervising(controller):
                    raise
            return None

        return call

    def policy_changed(self) -> None:
        for controller in self.controllers:
            with self.supervising(controller):
                controller.policy_changed()

    async def take_over(self) -> None:
        await asyncio.gather(*(self._call(each, each.take_over) for each in self.controllers))

    async def stop(self) -> None:
        stopping = [each for each in self.controllers if self.is_leader() or not each.leader_only]
        with suppress(TimeoutError):
            async with asyncio.timeout(STOP_SECONDS):
                await asyncio.gather(*(self._call(each, each.stop) for each in stopping))

    def collect(self) -> Iterator[Metric]:
        for controller in self.controllers:
            with self.supervising(controller):
                yield from list(controller.collect())

    async def _call(self, controller: Controller, hook: Callable[[], Awaitable[None]]) -> None:
        with self.supervising(controller):
            await hook()

    async def _finish(self, stage: Stage) -> None:
        patient_until = self._clock.monotonic() + (FIRST_POLL_SECONDS if stage is Stage.CACHE_SYNCED else 0)
        for controller in self.controllers:
            with self.supervising(controller):
                while controller.starts_at <= stage and controller.waiting_for():
                    is_hopeless = controller.name in self.failures or self._clock.monotonic() >= patient_until
                    if is_hopeless and not controller.required:
                        break
                    await asyncio.sleep(_CHECK_SECONDS / 5)

    def _follow_leadership(self) -> bool:
        if (is_leader := self.is_leader()) != self._was_leader:
            self._was_leader = is_leader
            for controller in self.controllers:
                with self.supervising(controller):
                    controller.leadership_changed(is_leader)
                if controller.leader_only:
                    controller.wake()
        return is_leader

    async def _keep_running(self, controller: Controller) -> None:
        backoff = _FIRST_BACKOFF_SECONDS
        while True:
            with self.supervising(controller):
                return await controller.run()
            await asyncio.sleep(backoff)
            backoff = min(2 * backoff, _MAX_BACKOFF_SECONDS)

    async def _keep_reconciling(self, controller: Controller) -> NoReturn:
        backoff = _FIRST_BACKOFF_SECONDS
        while True:
            with self.supervising(controller):
                pause = await self._step(controller)
                if isinstance(pause, Retry):
                    pause = min(backoff, pause.max_seconds)
                    backoff = 2 * pause
                else:
                    backoff = _FIRST_BACKOFF_SECONDS
                await asyncio.sleep(0)  # a controller that keeps being woken must not keep the loop
                with suppress(TimeoutError):
                    if pause != 0:
                        async with asyncio.timeout(pause):
                            await controller.woken.wait()
                continue
            await asyncio.sleep(min(backoff, _MAX_BACKOFF_SECONDS))
            backoff = min(2 * backoff, _MAX_BACKOFF_SECONDS)

    async def _step(self, controller: Controller) -> float | Retry | None:
        may_run = not controller.leader_only or self._follow_leadership()
        controller.woken.clear()
        try:
            async with asyncio.timeout(None) as controller.interrupt:
                return await controller.reconcile() if may_run else None
        except TimeoutError:
            if controller.interrupt and controller.interrupt.expired():
                return 0
            raise
        finally:
            controller.interrupt = None

    def _note_failure(self, name: str, error: BaseException) -> None:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        now, times = self._clock.now(), self.failures[name].times + 1 if name in self.failures else 1
        self.failures[name] = Failure(times, now, one_line(f"{type(error).__name__}: {error}"))
        self._errors.labels(name).inc()
        if now >= self._log_after.get(name, 0):
            self._log_after[name] = now + _FAILING_SECONDS
            fields = {"controller": name, "occurrences": times}
            log.error(
                "a controller failed, and is restarted; placement goes on", extra=fields, exc_info=error
            )
