"""Works out which nodes must stay, and writes the annotations that keep them."""

from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from extender.controllers.autoscaling.rules.annotations import CLAIM_PREFIX, blocking, releasing
from extender.controllers.autoscaling.rules.keeping import AnnotationChange, NodeAnnotations
from extender.controllers.autoscaling.rules.open_requests import OpenRequests
from extender.controllers.autoscaling.rules.scale_down import ScaleDown
from extender.controllers.autoscaling.writing import Seen, Writer, rest_after
from extender.kube.actions import ActionRecorder
from extender.kube.client import KubeClient
from extender.kube.errors import ApiError
from extender.kube.nodes import edit_node, node_reference
from extender.runtime import Clock, Controller, Problems, finish
from extender.runtime.metrics import PREFIX
from extender.state.actions import Action
from extender.state.cluster import Cluster
from extender.state.fields import Json

# Karpenter checks a node's annotation again 15 s after it has chosen the node.
_PLAN_SECONDS = 5.0
# Cluster Autoscaler waits 10 minutes before it removes a node.
_MAX_REST_SECONDS = 180.0
# An urgent annotation must not queue behind the thousands that a large cluster gets at first.
_WRITES_PER_PLAN = 100


class ScaleDownPlanner(Controller):
    name = "scale-down-planner"
    leader_only = True

    def __init__(self, cluster: Cluster, rules: ScaleDown, clock: Clock) -> None:
        self._cluster, self._rules, self._clock = cluster, rules, clock
        self._option = cluster.policy.autoscaler
        cluster.autoscalers.on_found.append(self.wake)

    def policy_changed(self) -> None:
        if self._option != self._cluster.policy.autoscaler:
            self._option = self._cluster.policy.autoscaler
            self._rules.clear()
            self.abandon_step()

    def leadership_changed(self, is_leader: bool) -> None:
        self._rules.clear()

    async def reconcile(self) -> float | None:
        started, policy = self._clock.monotonic(), self._cluster.policy
        await finish(self._rules.plan(self._clock.now()))
        if not self._cluster.autoscalers.served:
            return None
        least = min(policy.utilization.interval, _PLAN_SECONDS)
        return rest_after(self._clock.monotonic() - started, least, _MAX_REST_SECONDS)


class ScaleDownController(Writer[AnnotationChange]):
    name = "scale-down"

    def __init__(
        self,
        cluster: Cluster,
        blocks: NodeAnnotations,
        plan: ScaleDown,
        requests: OpenRequests,
        kube: KubeClient,
        recorder: ActionRecorder,
        problems: Problems,
        clock: Clock,
    ) -> None:
        super().__init__(cluster, problems, clock)
        self._blocks, self._plan, self._requests = blocks, plan, requests
        self._kube, self._recorder, self._claim = kube, recorder, CLAIM_PREFIX + blocks.install
        recorder.declare("ScaleDownBlocked", "ScaleDownAllowed")

    def collect(self) -> Iterator[Metric]:
        count = sum(self._claim in node.annotations for node in self.cluster.nodes.known())
        meaning = "Nodes that this install keeps the autoscaler from removing."
        yield GaugeMetricFamily(f"{PREFIX}_scale_down_blocked_nodes", meaning, count)

    def plan(self, now: float) -> Iterator[AnnotationChange | None]:
        changes: list[AnnotationChange] = []
        for change in self._blocks.changes(self._plan, self._requests.awaited, now):
            changes += [change] if change else []
            yield None
        # Blocks come first, since a release may count on the room that they keep.
        changes.sort(key=lambda change: (not change.is_blocked, change.cause.pod is None))
        yield from changes[:_WRITES_PER_PLAN]

    async def write(self, change: AnnotationChange) -> Seen | None:
        name, kind, install, now = change.node.name, change.kind, self._blocks.install, self.clock.now()

        def patch_for(node: Json) -> Json | None:
            found = node["metadata"].get("annotations") or {}
            changed = blocking(found, install, kind, now) if change.is_blocked else releasing(found, install)
            return {"metadata": {"annotations": changed}} if changed else None

        try:
            is_made = change.is_dry or await edit_node(self._kube, name, patch_for)
        except ApiError as error:
            if error.status == 403:
                self.changes.clear()
            raise
        if is_made:
            self._blocks.made(change, now)
            self._record(change, now)
        if change.is_dry:
            return None
        return lambda: not (node := self.cluster.nodes.get(name)) or node.info != change.node

    def _record(self, change: AnnotationChange, now: float) -> None:
        node, pod = change.node, change.cause.pod
        reason, verb = ("ScaleDownBlocked", "may not") if change.is_blocked else ("ScaleDownAllowed", "may")
        action = Action(
            at=now,
            reason=reason,
            message=f"The autoscaler {verb} remove {node.name}: {change.cause.why}.",
            dry_run=change.is_dry,
            namespace=pod.info.namespace if pod else "",
            pod=pod.info.name if pod else "",
            workload=pod.workload if pod else None,
            node=node.name,
        )
        self._recorder.record(node_reference(node.name, node.uid), action, str(now))
