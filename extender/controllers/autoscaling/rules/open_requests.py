"""The requests that an autoscaler may still answer, and what came of the others."""

from collections.abc import Iterator, Mapping

from extender.controllers.autoscaling.rules.backoff import ScaleUpBackoff
from extender.controllers.autoscaling.rules.needs import Need
from extender.controllers.autoscaling.rules.placeholders import name_for
from extender.controllers.autoscaling.rules.request import Request, ScaleUpOutcome, admitting
from extender.simulation.diagnosis import rows_in
from extender.state.cluster import Cluster
from extender.state.nodes import Node
from extender.state.pods import Pod

# A node may still come after its placeholder is gone. This is Cluster Autoscaler's max-node-provision-time.
PROVISIONING_SECONDS = 900.0
_HANDOVER_SECONDS = 10.0  # in which the plan for scale-down learns of a new node's pods


def siblings_of(cluster: Cluster, need: Need) -> object:
    """When this changes, the domain that was chosen for the need may be the wrong one."""
    pod = need.pod
    return need.key.topology_keys and (dict(cluster.groups.get(pod.group).per_zone), pod.settings.zone_cap)


class OpenRequests:
    def __init__(self, cluster: Cluster) -> None:
        self.backoff = ScaleUpBackoff()
        self.by_name: dict[str, Request] = {}  # by placeholder, the oldest first
        self.awaited: dict[str, tuple[Pod, float]] = {}  # by new node: a pod that it is for, and until when
        self._cluster = cluster

    def live(self) -> list[Request]:
        return [each for each in self.by_name.values() if each.uid]

    def draft(self, need: Need, now: float) -> Request:
        cluster, table = self._cluster, self._cluster.nodes.table
        ready = frozenset(node.name for node in cluster.nodes.known() if node.ready)
        admitted = map(table.nodes.at, rows_in(admitting(cluster, need.constraints)).tolist())
        # A node that has just come, and is still empty, may yet take the pods.
        arrivals = (node for each in self.by_name.values() if not each.outcome for node in each.new_nodes)
        untried = {node.name for node in arrivals if not table.workload_pods[node.row]}
        avoided = {node.name: node for node in admitted if node.name not in untried}
        waiters = frozenset(pod.info.uid for pod in cluster.pending)
        return Request(
            need, name_for(cluster, need), avoided, ready, waiters, siblings_of(cluster, need), now, now
        )

    def add(self, request: Request) -> None:
        self.by_name.pop(request.name, None)
        self.by_name[request.name] = request

    def clear(self) -> None:
        self.by_name, self.awaited = {}, {}

    def answered_by(self, node: Node, now: float) -> list[Request]:
        """Call it as a pod is bound there."""
        found = [each for each in self.live() if each.is_answered_by(self._cluster, node)]
        if found:
            self.awaited[node.name] = found[0].need.pod, now + _HANDOVER_SECONDS
        return found

    def follow(self, due: Mapping[str, Pod], now: float) -> Iterator[None]:
        """`due` has a waiting pod of each workload. The cluster may change at each yield."""
        self.awaited = {name: each for name, each in self.awaited.items() if now < each[1]}
        places = self._cluster.policy.autoscaler.max_placeholders  # for requests without a placeholder
        for name, request in reversed(list(self.by_name.items())):
            request.look(self._cluster)
            if has_helped := request.has_helped_its_workload():
                self.backoff.note_help(request.workload)
            if request.uid:
                request.active_at = now
            elif (
                request.outcome or has_helped or now - request.active_at > PROVISIONING_SECONDS or not places
            ):
                self.by_name.pop(name, None)
                continue
            else:
                places -= 1
            if request.workload not in due or not self._cluster.node_load.has_source(now):
                request.rest()
            elif not request.outcome:
                self._evaluate(request, now)
            if request.workload in due and not request.outcome:
                self.awaited |= dict.fromkeys(
                    request.awaited, (due[request.workload], now + _HANDOVER_SECONDS)
                )
            yield

    def _evaluate(self, request: Request, now: float) -> None:
        request.evaluate(self._cluster, now)
        if request.outcome in (ScaleUpOutcome.TAKEN, ScaleUpOutcome.UNUSED):
            nodes = frozenset(node.name for node in request.new_nodes)
            self.backoff.note(
                request.workload, nodes, now, were_taken=request.outcome is ScaleUpOutcome.TAKEN
            )
