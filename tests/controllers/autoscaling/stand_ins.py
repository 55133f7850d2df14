"""Stand-ins for Cluster Autoscaler and Karpenter, for virtual time.

They are models of what the real ones do in `bench autoscalers`, and share no code with the product:

- A node is added for an Unschedulable pod that no present or coming node takes by the stock filters, of the
  cheapest zone and size that would. Neither reads `schedulerName`.
- Cluster Autoscaler's template has the labels of a present node of the group, but for its hostname. It looks
  again at once after a scale-up. It taints a node that is under half requested and unneeded, and removes it
  30 s later.
- Karpenter's template has the NodePool's labels, and it ignores a pod that names nodes. While no pod waits,
  it replaces a drifted node, or swaps the most nodes that it can for none or for a cheaper one. It checks
  that again after 15 s. An expired node goes whatever its annotation says.
"""

import asyncio
import math
from itertools import count

from bench.autoscalers.site import Pool, cores_of, name_of, pool_node, zone_of
from extender.policy.amounts import parse_delay
from extender.quantity import format_time
from tests.controllers.autoscaling.stock_filters import HOSTNAME, node_terms, request_of, stock_fit
from tests.support.virtual_time import CLOCK


def is_daemon(pod):
    return any(owner["kind"] == "DaemonSet" for owner in pod["metadata"].get("ownerReferences", ()))


class StandIn:
    def __init__(self, cluster, zones="a"):
        self.cluster, self.api, self.pool = cluster, cluster.api, Pool(zones, boot_seconds=90)
        self.added, self.removed, self.is_leashed = [], [], False
        self.new_load = 5  # percent of CPU that a new node uses with no pod
        self.labels = {}  # of every new node
        self._coming, self._serial = {}, count(100)

    async def run(self):
        self.announce()
        for tick in count(1):
            await asyncio.sleep(1)
            if tick % 10 == 0 and not self.is_leashed:
                self._scale_up()
                self._scale_down()
            for name, (node, ready_at) in list(self._coming.items()):
                if CLOCK.now() >= ready_at:
                    del self._coming[name]
                    self.join(node)
                    await self._after_a_node_came()

    def announce(self):
        pass

    async def _after_a_node_came(self):
        pass

    def new_node(self, zone, cores, name=None):
        return pool_node(name or f"{zone}{next(self._serial)}", zone, cores, labels=self.labels)

    def join(self, node, is_first=False):
        self.cluster.set_load(name_of(node), self.new_load)
        self.api.put("nodes", node)
        self.cluster.run_daemons(name_of(node))

    def nodes(self):
        return self.api.items("nodes")

    def _movable(self, node):
        return [pod for pod in self.cluster.pods_on(name_of(node)) if not is_daemon(pod)]

    def _may_remove(self, node):
        is_pinned = any(
            "karpenter.sh/do-not-disrupt" in pod["metadata"]["annotations"] for pod in self._movable(node)
        )
        return node["metadata"].get("annotations", {}).get(self.annotation) != "true" and not is_pinned

    def _packing(self, without=()):
        present = [
            (node, self.cluster.pods_on(name_of(node))) for node in self.nodes() if node not in without
        ]
        return present + [(node, self.cluster.daemon_pods()) for node, _ in self._coming.values()]

    def _pack(self, pod, packing):
        found = next((pods for node, pods in packing if stock_fit(pod, node, pods, packing)), None)
        if found is not None:
            found.append(pod)
        return found is not None

    def _cheapest(self, pods, packing):
        """Returns a new node with all these pods on it, if there is one."""
        for cores in self.pool.cores:
            for zone in self.pool.zones:
                new = self.template(zone, cores), self.cluster.daemon_pods()
                for pod in pods:
                    if not stock_fit(pod, *new, [*packing, new]):
                        break
                    new[1].append(pod)
                else:
                    return new
        return None

    def _scale_up(self):
        packing = self._packing()
        left = [
            pod for pod in self.cluster.unschedulable() if self.looks_at(pod) and not self._pack(pod, packing)
        ]
        left.sort(key=request_of, reverse=True)
        while left:
            if new := self._node_for(left, packing):
                packing.append(new)
                self._launch(new[0])
            left = [pod for pod in left[1:] if not new or pod not in new[1]]

    def _launch(self, template):
        node = self.new_node(zone_of(template), cores_of(template))
        self._coming[name_of(node)] = node, CLOCK.now() + self.pool.boot_seconds
        self.added.append(name_of(node))

    def _taint(self, node, *taints):
        if node["spec"].get("taints", []) != list(taints):
            self.api.update("nodes", name_of(node), {"spec": {"taints": list(taints)}}, None)

    def _remove(self, nodes):
        for node in nodes:
            self._taint(node, {"key": self.taint, "effect": "NoSchedule"})
        asyncio.get_running_loop().call_later(0.5, self._drain, list(map(name_of, nodes)))

    def _drain(self, names):
        for name in names:
            for pod in self.cluster.pods_on(name):
                self.cluster.evict(pod)
            self.api.delete("nodes", name, None)
            self.removed.append(name)


class ClusterAutoscaler(StandIn):
    annotation = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
    taint = "ToBeDeletedByClusterAutoscaler"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._unneeded_since = {}

    def announce(self):
        self.api.put(
            "configmaps", {"metadata": {"name": "cluster-autoscaler-status", "namespace": "kube-system"}}
        )

    def looks_at(self, pod):
        return pod["spec"].get("priority", 0) >= -10

    def template(self, zone, cores):
        node = self.new_node(zone, cores, f"template-{next(self._serial)}")
        for each in self.nodes():
            labels = each["metadata"]["labels"]
            if (zone_of(each), cores_of(each)) == (zone, cores) and "karpenter.sh/nodepool" not in labels:
                node["metadata"]["labels"] = labels | {HOSTNAME: name_of(node)}
        return node

    def _node_for(self, pods, packing):
        if new := self._cheapest(pods[:1], packing):
            for pod in pods[1:]:
                new[1].extend([pod] * stock_fit(pod, *new, [*packing, new]))
        return new

    async def _after_a_node_came(self):
        for _ in range(50):
            await asyncio.sleep(0.002)
            self._scale_up()

    def _scale_down(self):
        packing, unneeded, now = self._packing(), [], CLOCK.now()
        for node in sorted(self.nodes(), key=lambda node: len(self._movable(node))):
            rest = [(other, list(pods)) for other, pods in packing if other is not node]
            pods = next(pods for other, pods in packing if other is node)
            is_underused = sum(map(request_of, self.cluster.pods_on(name_of(node)))) < 500 * cores_of(node)
            if (
                self._may_remove(node)
                and "karpenter.sh/nodepool" not in node["metadata"]["labels"]
                and is_underused
                and all(self._pack(p, rest) for p in pods if not is_daemon(p))
            ):
                packing, unneeded = rest, [*unneeded, node]
        self._unneeded_since = {name_of(n): self._unneeded_since.get(name_of(n), now) for n in unneeded}
        soft = {"key": "DeletionCandidateOfClusterAutoscaler", "effect": "PreferNoSchedule"}
        for node in self.nodes():
            self._taint(node, *[soft] * (node in unneeded))
        if not self._coming:
            self._remove([node for node in unneeded if now - self._unneeded_since[name_of(node)] >= 30])


class Karpenter(StandIn):
    annotation, taint = "karpenter.sh/do-not-disrupt", "karpenter.sh/disrupted"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.labels = {"karpenter.sh/nodepool": "default"}
        self._drifted, self._expires_at, self._replaced, self._choice = set(), {}, [], ([], 0)

    def looks_at(self, pod):
        return not any(
            term.get("matchFields")
            or any(rule["key"] == HOSTNAME for rule in term.get("matchExpressions", ()))
            for term in node_terms(pod)
        )

    def template(self, zone, cores):
        return self.new_node(zone, cores, f"template-{next(self._serial)}")

    def join(self, node, is_first=False):
        super().join(node)
        expire_after = self.pool.first_nodes_expire if is_first else "Never"
        if expire_after != "Never":
            self._expires_at[name_of(node)] = CLOCK.now() + parse_delay(expire_after)
        metadata = {"name": name_of(node), "creationTimestamp": format_time(CLOCK.now())}
        claim = {
            "metadata": metadata,
            "spec": {"expireAfter": expire_after},
            "status": {"nodeName": name_of(node)},
        }
        self.api.put("nodeclaims", claim)

    def drift(self):
        self._drifted = set(map(name_of, self.nodes()))
        for name in self._drifted:
            self.api.update(
                "nodeclaims", name, {"status": {"conditions": [{"type": "Drifted", "status": "True"}]}}, None
            )

    def _node_for(self, pods, packing):
        chosen, new = [], None
        for pod in pods:
            if larger := self._cheapest([*chosen, pod], packing):
                chosen, new = [*chosen, pod], larger
            elif not chosen:
                break
        return new

    def _scale_down(self):
        nodes, now = self.nodes(), CLOCK.now()
        if expired := [node for node in nodes if now >= self._expires_at.get(name_of(node), math.inf)]:
            self._remove(expired)
        elif self._replaced and not self._coming:
            self._remove([node for node in nodes if name_of(node) in self._replaced])
            self._replaced = []
        elif not self._coming and not self.cluster.unschedulable():
            names, new = self._choose(
                sorted(filter(self._may_remove, nodes), key=lambda n: len(self._movable(n)))
            )
            if names != self._choice[0]:
                self._choice = names, now
            elif names and now - self._choice[1] >= 15:
                self._replaced = names
                self._launch(new[0]) if new else self._scale_down()

    def _choose(self, candidates):
        empty, drifted = (
            [n for n in candidates if not self._movable(n)],
            [n for n in candidates if name_of(n) in self._drifted],
        )
        prefixes = [candidates[:size] for size in range(len(candidates), 1, -1)]
        for group in filter(None, [empty, drifted[:1], *prefixes, *([node] for node in candidates)]):
            packing = self._packing(group)
            left = [pod for node in group for pod in self._movable(node) if not self._pack(pod, packing)]
            new = self._cheapest(left, packing) if left else None
            if not left or (new and (group == drifted[:1] or cores_of(new[0]) < sum(map(cores_of, group)))):
                return list(map(name_of, group)), new
        return [], None
