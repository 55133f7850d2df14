"""Writes the placeholders, and the labels that Karpenter's need."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from urllib.parse import quote

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from extender.controllers.autoscaling.rules.asking import Pause
from extender.controllers.autoscaling.rules.backoff import Missed
from extender.controllers.autoscaling.rules.needs import Need
from extender.controllers.autoscaling.rules.placeholders import FOR_KEY, manifest, placeholders_in
from extender.controllers.autoscaling.rules.request import Request
from extender.controllers.autoscaling.rules.scale_up import Change, Label, Remove, ScaleUp, why_passive
from extender.controllers.autoscaling.writing import Seen, Writer
from extender.kube.actions import ActionRecorder
from extender.kube.client import KubeClient
from extender.kube.errors import ApiError, KubeError
from extender.kube.events import Reference, reference_to
from extender.kube.paths import object_path
from extender.kube.store import Store, StoredSection
from extender.quantity import format_time
from extender.runtime import Clock, Problems
from extender.runtime.metrics import PREFIX
from extender.state.actions import Action
from extender.state.cluster import Cluster
from extender.state.pod_info import PodInfo
from extender.state.pods import Pod
from extender.wording import counted, listed, quantity

_WITHDRAW_SECONDS = 1.0
_BEING_CREATED = "(being created)"


async def delete_placeholder(kube: KubeClient, namespace: str, name: str, uid: str) -> bool:
    """False if it was already gone. Raises KubeError."""
    options = {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}
    try:
        await kube.request("DELETE", object_path("pods", namespace, name), body=options)
    except ApiError as error:
        if error.status in (404, 409):
            return False
        raise
    return True


class ScaleUpController(Writer[Change]):
    name = "scale-up"

    def __init__(
        self,
        cluster: Cluster,
        rules: ScaleUp,
        kube: KubeClient,
        store: Store,
        recorder: ActionRecorder,
        problems: Problems,
        clock: Clock,
        image: str,
        owner: Callable[[], Reference | None],
    ) -> None:
        super().__init__(cluster, problems, clock)
        self._rules, self._misses, self._kube, self._store = rules, rules.requests.backoff, kube, store
        self._recorder, self._image, self._owner = recorder, image, owner
        self._writing = asyncio.Lock()
        self.on_arrival: Callable[[], None] = lambda: None
        self._section = store.add(
            StoredSection("scaleUp", dict[str, Missed], lambda: dict(self._misses.records), self._load)
        )
        recorder.declare("ScaleUpRequested", "PlaceholderRemoved", "ScaleUpPaused", "ScaleUpFailed")

    def leadership_changed(self, is_leader: bool) -> None:
        super().leadership_changed(is_leader)
        self._rules.requests.clear()

    def collect(self) -> Iterator[Metric]:
        count = len(placeholders_in(self.cluster, self._rules.namespace))
        yield GaugeMetricFamily(f"{PREFIX}_placeholders", "Pods that ask the autoscaler for a node.", count)

    def before_bind(self, name: str) -> Awaitable[None] | None:
        """If a pod took the room of a placeholder that still exists, the autoscaler would add a node."""
        if not (self._rules.requests.by_name or self.changes) or not (node := self.cluster.nodes.get(name)):
            return None
        planned = (each for each in self.changes if isinstance(each, Request))
        if any(each.is_answered_by(self.cluster, node) for each in planned):
            self.plan_again()
        answered = self._rules.requests.answered_by(node, self.clock.now())
        return self._withdraw(answered, name) if answered else None

    async def _withdraw(self, requests: list[Request], node: str) -> None:
        self.on_arrival()
        with suppress(KubeError, TimeoutError):  # the next plan tries again
            async with asyncio.timeout(_WITHDRAW_SECONDS), self._writing:
                for request in requests:
                    await self._delete(request.name, request.uid, request.need.pod, f"{node} has come")
                self.plan_again()

    def plan(self, now: float) -> Iterator[Change | None]:
        is_dry = bool(why_passive(self.cluster.policy))
        for change in self._rules.plan(now):
            if isinstance(change, Pause):
                until = f" until {format_time(change.until)}" if change.until else ""
                message = f"No node is asked for{until}: {change.why}."
                self._record(change.pod, "ScaleUpPaused", message, until, dry_run=is_dry)
            elif isinstance(change, Request) and is_dry:
                self._record_request(change.need, dry_run=True)
            elif not isinstance(change, Request) or self._are_misses_stored():
                yield change
        if self._misses.records != (self._section.value or {}):
            self._section.save(at_once=True)

    def _are_misses_stored(self) -> bool:
        """Otherwise a process that keeps restarting could keep asking."""
        return self._store.was_read and self._misses.records.items() <= (self._section.value or {}).items()

    def _load(self, stored: dict[str, Missed]) -> None:
        self._misses.records = dict(stored)

    async def write(self, change: Change) -> Seen | None:
        match change:
            case Label():
                return await self._label(change)
            case Remove():
                return await self._remove(change)
            case Request() if self._rules.is_still_needed(change, self.clock.now()):
                async with self._writing:
                    return await self._create(change)
        return None

    async def _label(self, change: Label) -> Seen:
        label = self._rules.label
        patch = {"metadata": {"labels": {label: "true" if change.is_full else None}}}
        try:
            await self._kube.patch(f"/api/v1/nodes/{quote(change.node, safe='')}", patch)
        except KubeError as error:
            if isinstance(error, ApiError) and error.status == 404:
                return lambda: True
            # A placeholder that a present node takes would ask for nothing.
            for each in self.changes:
                if isinstance(each, Request):
                    self._record_failure(each.need, error)
            self.changes.clear()
            raise

        def is_seen() -> bool:
            node = self.cluster.nodes.get(change.node)
            return not (node and node.info) or (label in node.info.labels) == change.is_full

        return is_seen

    async def _create(self, request: Request) -> Seen:
        need, namespace, owner = request.need, self._rules.namespace, self._owner()
        # While the policy's ConfigMap is missing, its reference has no UID.
        is_owner = (
            owner and "uid" in owner and (owner["kind"], owner.get("namespace")) == ("ConfigMap", namespace)
        )
        body = manifest(
            self.cluster, need, request.avoided.values(), self._image, owner if is_owner else None
        )
        request.uid = _BEING_CREATED  # so that a bind meanwhile waits for it
        self._rules.requests.add(request)
        try:
            created = await self._kube.request("POST", object_path("pods", namespace), body=body)
        except KubeError as error:
            request.uid = ""
            self._record_failure(need, error)
            raise
        uid = request.uid = created["metadata"]["uid"]
        self._record_request(need, f" The placeholder is {namespace}/{request.name}.", uid)
        return lambda: uid in self.cluster.pods or not request.uid

    async def _remove(self, change: Remove) -> Seen | None:
        info = change.placeholder
        if info.terminating:
            await delete_placeholder(self._kube, info.namespace, info.name, info.uid)
            return None
        namespace, _, name = info.annotations.get(FOR_KEY, "").partition("/")
        pod = self.cluster.pods_by_name.get(namespace, {}).get(name)
        await self._delete(info.name, info.uid, pod or info, change.why)
        return lambda: info.uid not in self.cluster.pods

    async def _delete(self, name: str, uid: str, about: Pod | PodInfo, why: str) -> None:
        namespace = self._rules.namespace
        if uid and await delete_placeholder(self._kube, namespace, name, uid):
            self._record(
                about, "PlaceholderRemoved", f"The placeholder {namespace}/{name} was removed: {why}.", uid
            )
        if request := self._rules.requests.by_name.get(name):
            request.uid = ""

    def _record_request(self, need: Need, more: str = "", key: str = "", *, dry_run: bool = False) -> None:
        cpu, memory = need.size()
        size = f"{quantity('cpu', cpu)} of CPU and {quantity('memory', memory)} of memory"
        where = "".join(
            f" {'in' if each['operator'] == 'In' else 'outside'} {listed(each['values'])}"
            for each in need.where
        )
        shared = f", for it and {counted(len(need.pods) - 1, 'other pod')}" if need.pods[1:] else ""
        for pod in need.pods:
            why = f"{pod.info.node} is outdated" if pod.info.node else "No node can take this pod"
            message = f"{why}, so the autoscaler is asked for room for {size}{where}{shared}.{more}"
            self._record(pod, "ScaleUpRequested", message, key, dry_run=dry_run)

    def _record_failure(self, need: Need, error: KubeError) -> None:
        message = f"No node can take this pod, and the autoscaler could not be asked for one: {error}"
        self._record(need.pod, "ScaleUpFailed", message)

    def _record(
        self, about: Pod | PodInfo, reason: str, message: str, key: str = "", *, dry_run: bool = False
    ) -> None:
        info, workload = (about.info, about.workload) if isinstance(about, Pod) else (about, None)
        action = Action(
            at=self.clock.now(),
            reason=reason,
            message=message,
            dry_run=dry_run,
            namespace=info.namespace,
            pod=info.name,
            workload=workload,
        )
        self._recorder.record(reference_to(info), action, key)
