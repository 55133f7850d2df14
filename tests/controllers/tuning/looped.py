"""A world with the feedback loop in it."""

from collections import Counter
from itertools import count

import yaml

from extender.controllers.tuning.rules.loop import Loop
from extender.controllers.tuning.rules.report import report_of
from extender.policy.load import load_policy
from extender.state.decisions import DecisionLog
from extender.state.signals import Signals
from tests.support.world import World, pod

HOUR, DAY = 3600, 86400
BATCH = {"slo-extender.io/class": "batch"}
SLO = {
    "name": "web",
    "selector": {"matchLabels": {"app": "web"}},
    "latency": {"p99": "150ms", "query": "p99"},
    "throughput": {"min": 200, "query": "rps"},
    "burnRate": {"query": "burn"},
}
WITH_SLO = {"slos": [SLO], "prometheus": {"url": "http://prometheus.invalid"}}


class Looped(World):
    def __init__(self, **policy):
        super().__init__(yaml.safe_dump(policy))
        self.signals = Signals()
        self.loop = Loop(self.cluster, self.signals, DecisionLog())
        self.changes = []
        self._serial = count()

    def edit(self, **policy):
        self.cluster.set_policy(load_policy(yaml.safe_dump(policy)))
        self.loop.apply()

    def bind(self, node=None, pods=1, **keywords):
        """On `node`, else where the rules put it. Returns the last decision."""
        decision = None
        for _ in range(pods):
            info = self.put(pod(f"p{next(self._serial)}", **{"cpu": "1m", "memory": "1Mi", **keywords}))
            passing = [node] if node else self.passing(info)
            if not passing:
                self.remove(info.uid)
                continue
            scores = self.scores(info, passing)
            chosen = max(scores, key=scores.get)
            reserved = self.reserve(info, chosen)
            assert reserved.is_reserved
            self.loop.decide(self.cluster.pods[info.uid], chosen, reserved, self.now)
            self.put(info._replace(node=chosen, running_since=self.now, ready=True, ready_since=self.now))
            decision = self.loop.log.of(info.uid)
        return decision

    def tick(self, seconds=15, **loads):
        """Time passes, these nodes are sampled, and the loop runs. Returns the new violators."""
        self.now += seconds
        for node, load in loads.items():
            self.sample(node, load)
        violators = [decision for decision in self.loop.evaluate(self.now) if decision]
        self.changes += self.loop.review(self.now)
        list(self.cluster.reclassify_outdated())
        return violators

    def heat(self, node):
        """Two hot samples, then a cool one."""
        return [decision for load in (0.97, 0.97, 0.1) for decision in self.tick(**{node: load})]

    def read(self, seconds=30, **values):
        for signal, value in values.items():
            self.signals.record("web", signal, value, self.now + seconds)
        return self.tick(seconds)

    def read_while_hot(self, node, **values):
        """One hot sample is contention, but no violation of the ceiling."""
        self.sample(node, 0.97, at=self.now + 29)
        violators = self.read(**values)
        self.sample(node, 0.1)
        return violators

    def report(self):
        return report_of(self.loop, self.now)

    def rows(self, kind="class"):
        return {
            (row.name, row.strategy): (row.decisions, row.violations, round(row.attainment, 4))
            for row in self.report().rows
            if row.kind == kind
        }

    def settings(self, labels=BATCH):
        return self.cluster.describe(pod("probe", labels=labels)).settings

    def kinds(self):
        return [change.kind for change in self.changes]

    def pods_per_node(self):
        return Counter(each.info.node for each in self.cluster.pods.values())
