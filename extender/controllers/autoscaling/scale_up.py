"""Writes the placeholders, and the labels that Karpenter's need."""

from collections.abc import Callable, Iterator

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from extender.controllers.autoscaling.rules.backoff import Missed
from extender.controllers.autoscaling.rules.placeholders import FOR_KEY, manifest, placeholders_in
from extender.controllers.autoscaling.rules.scale_up import (
    Change,
    Create,
    Label,
    Pause,
    Remove,
    ScaleUp,
    why_passive,
)
from extender.controllers.autoscaling.writing import Seen, Writer
from extender.kube.actions import ActionRecorder
from extender.kube.client import KubeClient
from extender.kube.errors import ApiError, KubeError
from extender.kube.events import Reference, reference_to
from extender.kube.nodes import edit_node
from extender.kube.paths import object_path
from extender.kube.store import Store, StoredSection
from extender.quantity import format_time
from extender.runtime import Clock, Problems
from extender.runtime.metrics import PREFIX
from extender.state.actions import Action
from extender.state.cluster import Cluster
from extender.state.pods import Pod
from extender.wording import listed, quantity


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

    def plan(self, now: float) -> Iterator[Change | None]:
        is_dry = bool(why_passive(self.cluster.policy))
        for change in self._rules.plan(now):
            if isinstance(change, Pause):
                message = f"No node is asked for until {format_time(change.until)}: {change.why}."
                self._record(change.pod, "ScaleUpPaused", message, f"{change.until:.0f}", dry_run=is_dry)
            elif isinstance(change, Create) and is_dry:
                self._record(change.request.need.pod, "ScaleUpRequested", self._asked(change), dry_run=True)
            elif not isinstance(change, Create) or self._are_misses_stored():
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
            case Create() if change.request.need.pod in self.cluster.pending:
                return await self._create(change)
        return None

    async def _label(self, change: Label) -> Seen:
        label = self._rules.label
        patch = {"metadata": {"labels": {label: "true" if change.is_full else None}}}
        try:
            await edit_node(self._kube, change.node, lambda _: patch)
        except KubeError as error:
            # A placeholder that a present node takes would ask for nothing.
            for each in self.changes:
                if isinstance(each, Create):
                    self._record_failure(each, error)
            self.changes.clear()
            raise

        def is_seen() -> bool:
            node = self.cluster.nodes.get(change.node)
            return not (node and node.info) or (label in node.info.labels) == change.is_full

        return is_seen

    async def _create(self, change: Create) -> Seen:
        need, namespace, owner = change.request.need, self._rules.namespace, self._owner()
        # While the policy's ConfigMap is missing, its reference has no UID.
        is_owner = (
            owner and "uid" in owner and (owner["kind"], owner.get("namespace")) == ("ConfigMap", namespace)
        )
        body = manifest(self.cluster, need, change.present, self._image, owner if is_owner else None)
        try:
            created = await self._kube.request("POST", object_path("pods", namespace), body=body)
        except KubeError as error:
            self._record_failure(change, error)
            raise
        self._rules.requests.add(change.request)
        name, uid = created["metadata"]["name"], created["metadata"]["uid"]
        message = f"{self._asked(change)} The placeholder is {namespace}/{name}."
        self._record(need.pod, "ScaleUpRequested", message, uid)
        return lambda: uid in self.cluster.pods

    async def _remove(self, change: Remove) -> Seen:
        info, pod = change.placeholder.info, change.placeholder.pod
        if await delete_placeholder(self._kube, info.namespace, info.name, info.uid):
            message = f"The placeholder {info.namespace}/{info.name} was removed: {change.why}."
            namespace, _, name = info.annotations.get(FOR_KEY, "").partition("/")
            action = Action(
                at=self.clock.now(),
                reason="PlaceholderRemoved",
                message=message,
                namespace=namespace,
                pod=name,
                workload=pod.workload if pod else None,
            )
            self._recorder.record(reference_to(pod.info if pod else info), action, info.uid)
        return lambda: info.uid not in self.cluster.pods

    def _asked(self, change: Create) -> str:
        need = change.request.need
        size = f"{quantity('cpu', need.size[0])} of CPU and {quantity('memory', need.size[1])} of memory"
        where = f" in {listed(sorted(need.zones))}" if need.zones else ""
        return f"No node can take this pod, so the autoscaler is asked for room for {size}{where}."

    def _record_failure(self, change: Create, error: KubeError) -> None:
        message = f"No node can take this pod, and the autoscaler could not be asked for one: {error}"
        self._record(change.request.need.pod, "ScaleUpFailed", message)

    def _record(self, pod: Pod, reason: str, message: str, key: str = "", *, dry_run: bool = False) -> None:
        action = Action(
            at=self.clock.now(),
            reason=reason,
            message=message,
            dry_run=dry_run,
            namespace=pod.info.namespace,
            pod=pod.info.name,
            workload=pod.workload,
        )
        self._recorder.record(reference_to(pod.info), action, key)
