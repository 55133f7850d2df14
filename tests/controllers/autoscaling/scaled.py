"""A simulated cluster whose scheduler applies the stock filters, and whose pods are recreated."""

from contextlib import asynccontextmanager
from itertools import count

from bench.autoscalers.scenarios import POLICY
from bench.autoscalers.site import name_of
from extender.lab import objects
from tests.controllers.autoscaling.stand_ins import is_daemon
from tests.controllers.autoscaling.stock_filters import stock_fit
from tests.support.servers import running
from tests.support.simulation import Simulation
from tests.support.virtual_time import CLOCK

PLACEHOLDER = "slo-extender.io/placeholder"


class ScaledCluster(Simulation):
    """It is also a Site for the scenarios of `bench autoscalers`."""

    def __init__(self, stand_in, zones="a", **autoscaler):
        super().__init__()
        self.autoscaler, self._serial, self._templates, self._daemons = (
            stand_in(self, zones),
            count(1),
            {},
            [],
        )
        self.most_placeholders = 0
        self.configure(**autoscaler)

    def configure(self, policy=(), **autoscaler):
        self.set_policy(**POLICY, autoscaler=autoscaler, **dict(policy))

    @asynccontextmanager
    async def scaling(self):
        async with self.serving(), running(self.autoscaler.run()):
            yield

    def add_node(self, name, load, labels=(), **keys):
        """One of the autoscaler's."""
        self.autoscaler.announce()
        super().add_node(name, load, labels=self.autoscaler.labels | dict(labels), **keys)

    def now(self):
        return CLOCK.now()

    def nodes(self):
        return self.api.items("nodes")

    def pods(self):
        return self.api.items("pods")

    def node_metrics(self):
        return self.usage.node_metrics()

    async def open(self, pool, nodes):
        self.autoscaler.pool, self.autoscaler.is_leashed = pool, True
        for zone, cores in nodes:
            self.autoscaler.join(self.autoscaler.new_node(zone, cores), is_first=True)

    def unleash(self):
        self.autoscaler.is_leashed = False

    def drift(self):
        self.autoscaler.drift()

    def deploy(self, app, replicas=1, **keys):
        keys = self._templates.get(app, {}) | keys
        self._templates[app] = {key: value for key, value in keys.items() if key != "nodeName"}
        for _ in range(replicas):
            self.api.put("pods", self._pod(app, "ReplicaSet", keys))

    def scale(self, app, replicas):
        """Like a ReplicaSet, it deletes first from the nodes that have the most."""
        while (
            len(pods := [pod for pod in self.pods() if pod["metadata"]["labels"].get("app") == app])
            > replicas
        ):
            self.delete(max(pods, key=lambda pod: len(self.pods_on(pod["spec"].get("nodeName")))))
        self.deploy(app, replicas - len(pods))

    def deploy_daemon(self, app, **keys):
        self._daemons.append((app, keys | {"namespace": "daemons"}))

    def daemon_pods(self, **more):
        return [self._pod(app, "DaemonSet", keys | more) for app, keys in self._daemons]

    def run_daemons(self, node):
        for pod in self.daemon_pods(nodeName=node):
            self.api.put("pods", pod)

    def _pod(self, app, kind, keys):
        keys = dict(keys)
        ports = keys.pop("ports", None)
        pod = objects.pod(app, **keys) | {"status": {"phase": "Pending"}}
        pod["spec"]["containers"][0] |= {"ports": ports} if ports else {}
        owner = {"kind": kind, "name": app, "uid": app, "controller": True}
        pod["metadata"] |= {"name": f"{app}-{next(self._serial)}", "ownerReferences": [owner]}
        return pod

    def delete(self, pod):
        self.api.delete("pods", name_of(pod), pod["metadata"]["namespace"])

    def evict(self, pod):
        self.delete(pod)
        if not is_daemon(pod):
            self.deploy(pod["metadata"]["labels"]["app"])

    def pods_on(self, node):
        return [pod for pod in self.pods() if pod["spec"].get("nodeName") == node]

    def placeholders(self):
        return [pod for pod in self.pods() if PLACEHOLDER in pod["metadata"]["labels"]]

    def asked_for(self):
        return [each["metadata"]["annotations"][f"{PLACEHOLDER}-for"] for each in self.placeholders()]

    def waiting(self):
        return [pod for pod in self.pods_on(None) if PLACEHOLDER not in pod["metadata"]["labels"]]

    def unschedulable(self):
        return [pod for pod in self.pods_on(None) if pod["status"].get("conditions")]

    def blocked(self, key=None):
        key = key or self.autoscaler.annotation
        return {name_of(node) for node in self.nodes() if key in node["metadata"].get("annotations", {})}

    def marks(self):
        """Every label and annotation of ours on a node."""
        kept = (node["metadata"].get(k, {}) for node in self.nodes() for k in ("labels", "annotations"))
        return {key for keys in kept for key in keys if key.startswith("slo-extender.io/")}

    def events(self, reason):
        return [event["message"] for event in self.api.items("events") if event["reason"] == reason]

    def fits(self, pod, node):
        packing = [(each, self.pods_on(name_of(each))) for each in self.nodes()]
        return stock_fit(pod, node, self.pods_on(name_of(node)), packing)

    async def passing(self, pod):
        names, name, namespace = await super().passing(pod), name_of(pod), pod["metadata"]["namespace"]
        if not names and not pod["status"].get("conditions") and self.api.get("pods", name, namespace):
            condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            self.api.update("pods", name, {"status": {"conditions": [condition]}}, namespace)
        return names

    def _changed(self, resource, obj):
        super()._changed(resource, obj)
        if resource == "pods":
            self.most_placeholders = max(self.most_placeholders, len(self.placeholders()))
        is_bound = resource == "pods" and obj["spec"].get("nodeName")
        for pod in self.pods_on(None) if resource == "nodes" or is_bound else ():
            if resource == "nodes" or "topologySpreadConstraints" in pod["spec"]:
                super()._changed("pods", pod)
