"""Applies each good policy, and keeps the last good one through a bad edit."""

import asyncio
import logging
import os
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

from extender.controllers.policy_reload.loading import Loaded, load_in_thread
from extender.controllers.policy_reload.source import OnText, PolicyText
from extender.controllers.policy_reload.stored import GoodPolicy
from extender.kube.events import Events, Reference, Severity
from extender.kube.store import Store, StoredSection
from extender.policy.discovered import DiscoveredSlo
from extender.policy.document import Policy
from extender.policy.errors import DOCUMENT
from extender.policy.load import FieldError, PolicyError
from extender.runtime import Clock, Controller, Metrics, Stage, finish
from extender.state.cluster import Cluster

log = logging.getLogger(__name__)

_MAX_ERRORS_SHOWN = 10
_MAX_WARNINGS_LOGGED = 100
_MAX_EDITS_WAITING = 5
_WAIT_FOR_STORE_SECONDS = 0.05


class PolicyReloader(Controller):
    name = "policy"
    starts_at = Stage.STARTED
    required = True

    def __init__(
        self,
        cluster: Cluster,
        follow: Callable[[OnText], Awaitable[None]] | None,
        store: Store,
        events: Events,
        metrics: Metrics,
        clock: Clock,
        on_applied: Callable[[], None],
    ) -> None:
        """Without `follow`, the defaults apply."""
        self.is_loaded = False
        self.errors: list[FieldError] = []
        self.warnings: list[FieldError] = []  # about the policy in force
        self.subject = self._own_pod = _own_pod()  # of Events about the policy; a file is no object
        self._cluster, self._follow, self._store, self._events = cluster, follow, store, events
        self._clock, self._on_applied = clock, on_applied
        self._last_good: GoodPolicy | None = None
        self._is_rejection_unreported = False
        self._offered: deque[PolicyText] = deque(maxlen=_MAX_EDITS_WAITING)
        self._changing = asyncio.Lock()
        self._section = store.add(
            StoredSection("policy", GoodPolicy, lambda: self._last_good, self._stored_changed)
        )
        self._reloads = metrics.counter("policy_reloads", "Policy edits.", result=["applied", "rejected"])
        self._in_force = metrics.gauge("policy_info", "The policy in force.", "version")
        self._invalid_keys = metrics.gauge("policy_fault", "The invalid keys of the rejected policy.", "key")

    async def run(self) -> None:
        if self._follow:
            await self._follow(self.offer)
        else:
            self.apply(Policy())

    async def reconcile(self) -> float | None:
        while self._offered:
            try:
                await self._take(self._offered.popleft())
            except Exception:  # the next edit may fix it, so the process goes on
                log.exception("applying the policy failed")
        return await self._follow_rejection()

    async def _follow_rejection(self) -> float | None:
        """Goes on with the last good policy if there is one, and writes an Event."""
        if not self._is_rejection_unreported:
            return None
        if not self.is_loaded and self._store.waiting_for():
            return _WAIT_FOR_STORE_SECONDS
        self._is_rejection_unreported = False
        about, stored = self.subject, self._section.value
        if not self.is_loaded and stored and about and stored.uid == about.get("uid"):
            with suppress(PolicyError):  # a newer release may have stored keys that this one lacks
                await self._put_in_force(await load_in_thread(stored.text))
                self._last_good = stored
        outcome = "No pod is placed until it is fixed."
        if self.is_loaded:
            outcome = f"Policy {self._cluster.policy_version} stays in force."
        self._emit("Warning", "PolicyRejected", f"{outcome} {_in_words(self.errors[:_MAX_ERRORS_SHOWN])}")
        return None

    def waiting_for(self) -> str | None:
        """The defaults are no stand-in for a policy that cannot be read: they would drop its caps."""
        if self.is_loaded:
            return None
        return (
            f"no valid policy yet: {_in_words(self.errors[:1])}"
            if self.errors
            else "still reading the policy"
        )

    def offer(self, text: PolicyText) -> None:
        self._offered.append(text)
        self.wake()

    def apply(self, policy: Policy) -> None:
        """All at once, which suits only a process that has not yet read the cluster."""
        self._cluster.set_policy(policy)
        self._note_accepted()
        self._note_in_force(Loaded.of(policy))

    async def change_rules(self, discovered: tuple[DiscoveredSlo, ...] | None = None) -> None:
        """Puts these SLOs in force, if given, and the new labels of large namespaces."""
        async with self._changing:
            await finish(self._cluster.reclassification.change(discovered=discovered))
            self._on_applied()

    async def _take(self, text: PolicyText) -> None:
        self.subject = text.involved or self._own_pod
        if text.data is None:
            self._reject([FieldError(DOCUMENT, text.problem or "there is no policy")])
            return
        try:
            loaded = await load_in_thread(text.data)
        except PolicyError as error:
            self._reject(error.errors)
            return
        is_edit = self.is_loaded and (loaded.version != self._cluster.policy_version or self.errors)
        if uid := (text.involved or {}).get("uid"):
            self._last_good = await asyncio.to_thread(GoodPolicy.of, uid, text.data)
            self._section.save(at_once=True)
        await self._put_in_force(loaded)
        self._note_accepted()
        if is_edit:
            self._emit("Normal", "PolicyApplied", f"Policy {loaded.version} is in force.")

    def leadership_changed(self, is_leader: bool) -> None:
        if is_leader and self._last_good:
            self._section.save(at_once=True)

    def _stored_changed(self, _: GoodPolicy) -> None:
        self._is_rejection_unreported |= bool(self.errors) and not self.is_loaded
        self.wake()

    async def _put_in_force(self, loaded: Loaded) -> None:
        async with self._changing:
            if loaded.version != self._cluster.policy_version:
                await finish(self._cluster.reclassification.change(loaded.policy, loaded.version))
            self._note_in_force(loaded)

    def _note_accepted(self) -> None:
        self.errors, self._is_rejection_unreported = [], False
        self._invalid_keys.clear()
        self._reloads.labels("applied").inc()

    def _note_in_force(self, loaded: Loaded) -> None:
        self._in_force.clear()
        self._in_force.labels(loaded.version).set(1)
        log.info("applied the policy", extra={"version": loaded.version, "mode": loaded.policy.mode.value})
        self.warnings = loaded.warnings
        for each in self.warnings[:_MAX_WARNINGS_LOGGED]:
            log.warning(
                "the policy may not do what is meant", extra={"key": each.key, "warning": each.message}
            )
        self.is_loaded = True
        self._on_applied()

    def _reject(self, errors: list[FieldError]) -> None:
        self.errors, self._is_rejection_unreported = errors, True
        self._reloads.labels("rejected").inc()
        self._invalid_keys.clear()
        for error in errors[:_MAX_ERRORS_SHOWN]:
            self._invalid_keys.labels(error.key).set(1)
            log.error("rejected the policy", extra={"key": error.key, "fault": error.message})
        self.wake()

    def _emit(self, severity: Severity, reason: str, message: str) -> None:
        """Replicas that see one edit write one Event, but the same edit made again later writes another."""
        if self.subject:
            self._events.emit(
                self.subject, severity, reason, message, f"{int(self._clock.now() // 10)} {message}"
            )


def _in_words(errors: list[FieldError]) -> str:
    return "; ".join(map(str, errors))


def _own_pod() -> Reference | None:
    """From the downward API, where the manifest provides it."""
    pod = {field: os.environ.get(f"POD_{field.upper()}", "") for field in ("namespace", "name", "uid")}
    return {"apiVersion": "v1", "kind": "Pod", **pod} if all(pod.values()) else None
