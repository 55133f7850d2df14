"""The requests that an autoscaler may still answer, and what came of the others."""

from collections.abc import Iterator, Mapping

from extender.controllers.autoscaling.rules.backoff import ScaleUpBackoff
from extender.controllers.autoscaling.rules.needs import Need, for_new_node
from extender.controllers.autoscaling.rules.placeholders import Placeholder
from extender.controllers.autoscaling.rules.request import Request, ScaleUpOutcome, allowed_nodes
from extender.state.cluster import Cluster
from extender.state.pods import Pod

# A node may still come after its placeholder is gone. This is Cluster Autoscaler's max-node-provision-time.
_PROVISIONING_SECONDS = 900.0


class OpenRequests:
    def __init__(self, cluster: Cluster) -> None:
        self.backoff = ScaleUpBackoff()
        self.by_pod: dict[str, Request] = {}  # by the waiting pod's UID, the oldest first
        self.awaited: dict[str, Pod] = {}  # by new node, a pod that is about to be placed there
        self._cluster = cluster

    def draft(self, need: Need, avoided: frozenset[str], now: float) -> Request:
        ready = frozenset(node.name for node in self._cluster.nodes.known() if node.ready)
        return Request(need, avoided, ready, frozenset(pod.info.uid for pod in self._cluster.pending), now)

    def add(self, request: Request) -> None:
        self.by_pod[request.need.pod.info.uid] = request

    def clear(self) -> None:
        self.by_pod, self.awaited = {}, {}

    def follow(self, placeholders: list[Placeholder], due: Mapping[str, Pod], now: float) -> Iterator[None]:
        """`due` has a waiting pod of each workload. The cluster may change at each yield."""
        live = {each.pod.info.uid: each for each in placeholders if each.pod}
        for uid in live.keys() - self.by_pod.keys():
            self._adopt(live[uid], now)
            yield
        awaited: dict[str, Pod] = {}
        places = self._cluster.policy.autoscaler.max_placeholders  # for requests without a placeholder
        for uid, request in reversed(list(self.by_pod.items())):
            request.look(self._cluster)
            if has_helped := request.has_helped_its_workload():
                self.backoff.note_help(request.workload)
            if uid in live:
                request.active_at = now
            elif (
                request.outcome or has_helped or now - request.active_at > _PROVISIONING_SECONDS or not places
            ):
                self.by_pod.pop(uid, None)
                continue
            else:
                places -= 1
            if request.workload not in due or not self._cluster.node_load.has_source(now):
                request.rest()
            elif not request.outcome:
                self._evaluate(request, now)
            if request.workload in due and not request.outcome:
                awaited |= dict.fromkeys(request.awaited, due[request.workload])
            yield
        self.awaited = awaited

    def _evaluate(self, request: Request, now: float) -> None:
        request.evaluate(self._cluster, now)
        if request.outcome in (ScaleUpOutcome.TAKEN, ScaleUpOutcome.UNUSED):
            nodes = frozenset(node.name for node in request.new_nodes)
            self.backoff.note(
                request.workload, nodes, now, were_taken=request.outcome is ScaleUpOutcome.TAKEN
            )

    def _adopt(self, placeholder: Placeholder, now: float) -> None:
        """One that an earlier leader made. Any usable node that it does not avoid has come since."""
        pod = placeholder.pod
        if pod is None or (constraints := for_new_node(pod.info)) is None:
            return
        avoided = placeholder.avoided(self._cluster.nodes.known())
        usable = {node.name for node in allowed_nodes(self._cluster, constraints)}
        request = self.draft(
            Need(pod, constraints, placeholder.info.request, placeholder.zones), avoided, now
        )
        request.known -= usable - avoided
        self.add(request)
