"""Keeps the discovered SLOs in the policy in force, on every replica, since each reviews evictions."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from itertools import product
from typing import NoReturn, cast

from extender.controllers.discovery.informer import ObjectInformer
from extender.controllers.discovery.rules.objects import KINDS
from extender.controllers.discovery.rules.quota import MAX_BUDGETS
from extender.controllers.discovery.rules.survey import Combined, Problem, SloSurvey
from extender.kube.client import KubeClient
from extender.kube.events import Events, reference_to
from extender.policy.discovered import DiscoveredSlo
from extender.policy.errors import FieldError
from extender.runtime import Clock, Controller, Stage, finish, paced
from extender.state.cluster import Cluster
from extender.state.selectors import Expression
from extender.wording import listed

_CHECK_SECONDS = 0.5
_STARTING_CHECK_SECONDS = 0.05
_OBJECTS_A_SECOND = 100  # whose pods are looked for
_NAME_LABELS = ("app.kubernetes.io/name", "app", "k8s-app")
# An SLO that only pods name outlives the last of them, or replacing a single replica would end its hold.
KEPT_WITHOUT_PODS_SECONDS = 300.0
# Or one team could fill the queue of Events.
MAX_EVENTS_PER_NAMESPACE = 50


class SloDiscovery(Controller):
    name = "discovery"
    starts_at = Stage.POLICY_LOADED

    def __init__(
        self,
        cluster: Cluster,
        kube: KubeClient,
        events: Events,
        clock: Clock,
        apply: Callable[[tuple[DiscoveredSlo, ...]], Awaitable[None]],
        awaited_informer: Callable[[], str | None],
    ) -> None:
        self._cluster, self._kube, self._events, self._clock = cluster, kube, events, clock
        self._apply, self._awaited_informer = apply, awaited_informer
        self._informers: dict[str, ObjectInformer] = {}
        self._edited = asyncio.Event()
        self._combined: dict[str, tuple[Combined, float]] = {}  # with when a pod last had it
        # What the last survey went by: the tools that had been listed, the policy and the namespaces.
        self._synced: frozenset[str] = frozenset()
        self._inputs: object = None
        self._has_changed = self._has_started = False
        self._over_quota: list[str] = []
        self._found: dict[str, tuple[str, str]] = {}  # by an object's UID, the label that its pods have
        self._look_at = 0.0

    def policy_changed(self) -> None:
        self._edited.set()

    def waiting_for(self) -> str | None:
        return (
            None if self._has_started or not self._cluster.policy.discovery.tools else "the discovered SLOs"
        )

    async def run(self) -> NoReturn:
        """Watches the kinds that the policy asks for."""
        watches: dict[str, asyncio.Task[NoReturn]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._edited.clear()
                for tool in self._cluster.policy.discovery.tools ^ watches.keys():
                    if tool in watches:
                        watches.pop(tool).cancel()
                        del self._informers[tool]
                    else:
                        informer = self._informers[tool] = ObjectInformer(self._kube, tool, self._note_change)
                        watches[tool] = tasks.create_task(informer.watch.run())
                    self.wake()
                await self._edited.wait()

    async def reconcile(self) -> float | None:
        cluster, informers = self._cluster, dict(self._informers)
        synced = frozenset(tool for tool, each in informers.items() if each.watch.synced.is_set())
        # Which SLOs are combined is known only once every pod has been classed with those of the objects.
        is_settled = (
            synced == self._synced and cluster.reclassification.is_done and not self._awaited_informer()
        )
        if is_settled or self._has_started:
            await finish(self._follow_pods())
        if self._has_changed or not self._has_started or self._clock.monotonic() >= self._look_at:
            await finish(self._find_pods(informers.get("pyrra")))
        inputs = cluster.reclassification.written, dict(cluster.namespaces)
        if self._has_changed or synced != self._synced or inputs != self._inputs:
            self._has_changed, self._inputs = False, None
            await self._survey([informers[tool] for tool in synced])
            self._synced, self._inputs = synced, inputs
        cluster.discovery.warnings = list(self._warnings())
        cluster.discovery.listed = synced if is_settled else cluster.discovery.listed & synced
        failed = {tool for tool, each in informers.items() if each.error}
        self._has_started |= is_settled and cluster.policy.discovery.tools <= synced | failed
        if not self._has_started:
            return _STARTING_CHECK_SECONDS
        return _CHECK_SECONDS if informers or cluster.discovery.slos else None

    def _note_change(self) -> None:
        self._has_changed = True

    def _find_pods(self, informer: ObjectInformer | None) -> Iterator[None]:
        """Takes the first of an object's names that a pod has. That choice stays while no pod has any."""
        index, label, found = self._cluster.index, self._cluster.policy.discovery.service_label, {}
        for each in [each for each in informer.objects.values() if not each.selector] if informer else ():
            labels = product((each.service, *each.aliases), dict.fromkeys((label, *_NAME_LABELS)))
            used = (
                pair
                for pair in labels
                if any(index.matching(each.namespace, (Expression(pair[1], "=", frozenset(pair[:1])),)))
            )
            if choice := next(((key, value) for value, key in used), self._found.get(each.uid)):
                found[each.uid] = choice
            yield
        self._has_changed |= found != self._found
        self._found, self._look_at = (
            found,
            self._clock.monotonic()
            + max(_CHECK_SECONDS, len(informer.objects if informer else ()) / _OBJECTS_A_SECOND),
        )

    def _follow_pods(self) -> Iterator[None]:
        now, in_use = self._clock.monotonic(), self._cluster.discovery.pods_by_combined_slo
        for name in list(in_use):
            if pod := next(iter(in_use.get(name, ())), None):
                slo, known = cast(DiscoveredSlo, pod.settings.slo), self._combined.get(name)
                self._has_changed |= known is None or (known[0].slo is not slo and known[0].slo != slo)
                self._combined[name] = Combined(slo, reference_to(pod.info)), now
            yield
        tools = self._cluster.policy.discovery.tools
        for name, ((slo, _), seen_at) in list(self._combined.items()):
            if name not in in_use:
                is_named = len(slo.sources) == 1 and all(
                    tool in tools for tool, ids in slo.ids.items() if ids
                )
                if not is_named or now - seen_at >= KEPT_WITHOUT_PODS_SECONDS:
                    del self._combined[name]
                    self._has_changed = True
            yield

    async def _survey(self, informers: list[ObjectInformer]) -> None:
        cluster = self._cluster
        survey = SloSurvey(cluster.policy, cluster.namespaces, self._found)
        objects = [each for informer in informers for each in informer.objects.values()]
        await finish(survey.run(objects, [each for each, _ in self._combined.values()]))
        # An SLO that has not changed stays the same object, which is quick to compare.
        known = {slo.name: slo for slo in cluster.discovery.slos}
        slos = tuple(
            [old if (old := known.get(slo.name)) == slo and old else slo async for slo in paced(survey.slos)]
        )
        if slos != cluster.discovery.slos:
            await self._apply(slos)
        self._over_quota, cluster.discovery.objects = survey.over_quota, survey.objects
        await finish(self._report(survey.problems))

    def _report(self, problems: list[Problem]) -> Iterator[None]:
        reported: Counter[str] = Counter()
        for about, message in problems:
            reported[about["namespace"]] += 1
            if reported[about["namespace"]] <= MAX_EVENTS_PER_NAMESPACE:
                self._events.emit(about, "Warning", "InvalidSLO", message, dedup_key=message)
            yield

    def _warnings(self) -> Iterator[FieldError]:
        for tool, informer in self._informers.items():
            if informer.error:
                yield FieldError(
                    f"discovery.{tool}", f"cannot watch {KINDS[tool].name} objects: {informer.error}"
                )
        if self._over_quota:
            message = f"has reached its limit of {MAX_BUDGETS:,} budgets, and leaves out some of "
            yield FieldError("discovery", message + listed(self._over_quota))
