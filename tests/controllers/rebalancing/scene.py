"""A cluster of 4-core nodes for the planner, with no I/O. Loads are the sum of a background and the pods."""

from collections import Counter, deque

from extender.controllers.rebalancing.rules.disruption_budgets import DisruptionBudgets
from extender.controllers.rebalancing.rules.ledger import Ledger
from extender.controllers.rebalancing.rules.owners import Owners, read_owner
from extender.controllers.rebalancing.rules.planner import Planner
from tests.support.world import START, World, pod


class Scene(World):
    def __init__(self, policy="", **backgrounds):
        """Each node's background is in percent, and the first letter of its name is its zone."""
        super().__init__(policy)
        self.backgrounds, self.uses, self.protected = backgrounds, {}, set()
        self.ledger, self.budgets, self.is_adopting = Ledger(), [], True
        self.node_load, self.owners = self.cluster.node_load, Owners()
        self.planner = Planner(self.placer, self, self.owners, lambda: self.is_adopting)
        for name in backgrounds:
            self.node(name, zone=name[0])

    def protects(self, pod, now):
        return pod.info.labels["app"] in self.protected

    def run(self, app, uses, *nodes, kind="ReplicaSet", labels=(), **keys):
        """One replica on each node. `uses` is percent of a node."""
        for node in nodes:
            name = f"{app}-{sum(each.startswith(f'{app}-') for each in self.uses)}"
            self.uses[name] = uses
            if kind == "Job" and ("default", app) not in self.owners.by_kind[kind]:
                self.own(kind, app, {}, active=1)
            keys = {"running_since": START - 3600, "owner": kind and (kind, app)} | keys
            self.put(pod(name, nodeName=node, labels={"app": app, **dict(labels)}, **keys))

    def own(self, kind, name, spec, parent=None, **status):
        owners = [{"kind": "Deployment", "name": parent, "uid": parent, "controller": True}] if parent else []
        obj = {"metadata": {"uid": name, "ownerReferences": owners}, "spec": spec, "status": status}
        self.owners.by_kind[kind]["default", name] = read_owner(kind, obj)

    def deploy(self, app, uses, *nodes, strategy=None, wanted=None, **keys):
        replicas = {"replicas": wanted or len(nodes)}
        self.own("Deployment", app, replicas | {"strategy": strategy or {"type": "RollingUpdate"}})
        self.own("ReplicaSet", f"{app}-v1", replicas, app)
        labels = {"pod-template-hash": "v1", **keys.pop("labels", {})}
        self.run(app, uses, *nodes, owner=("ReplicaSet", f"{app}-v1"), labels=labels, **keys)

    def loads(self):
        loads = Counter(self.backgrounds)
        for name, uses in self.uses.items():
            if name in self.cluster.pods:
                loads[self.cluster.pods[name].info.node] += uses
        return loads

    def measure(self, but=()):
        self.pod_samples({name: (40 * uses, 2**20) for name, uses in self.uses.items() if name not in but})
        for node in self.backgrounds.keys() - set(but):
            self.sample(node, self.loads()[node] / 100)
        self.node_load.update(self.now)
        deque(self.planner.cap_breaches.update(self.now), 0)

    def plan(self, after=300, but=()):
        """After the load has stood for this long."""
        self.measure()
        self.advance(after)
        self.measure(but)
        budgets = DisruptionBudgets()
        for each in self.budgets:
            budgets.add(each)
        plan = self.planner.begin(self.ledger, budgets, self.now)
        deque(self.planner.fill(plan), 0)
        return plan

    def moves(self, **keys):
        return {move.pod: move.destination for step in self.plan(**keys).steps for move in step.moves}

    def add_budget(self, app, allowed, name=None, **spec):
        self.budgets.append(
            {
                "metadata": {"name": name or app, "namespace": "default"},
                "spec": {"selector": {"matchLabels": {"app": app}}, **spec},
                "status": {"disruptionsAllowed": allowed, "currentHealthy": 1, "desiredHealthy": 1},
            }
        )
