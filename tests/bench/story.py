"""Writes the history and the traffic of a run that never happened, for the checker to evaluate."""

import re
from collections import Counter

import orjson

from bench.chaos.checker.caps import check_caps
from bench.chaos.checker.ceilings import check_ceilings
from bench.chaos.checker.evictions import check_evictions
from bench.chaos.checker.history import History
from bench.chaos.checker.replacements import check_replacements
from bench.chaos.checker.rest import check_waiting
from bench.chaos.checker.rules import CAP_KEY, CLASS_KEY, POOL_KEY, RELEASED_KEY, REPLACES_KEY, REVISION_KEY
from bench.chaos.checker.traffic import BindCall, Poll, Reading, Traffic
from extender.lab import objects
from extender.quantity import format_time

START = 1_800_000_000.0
CORES = 10


class Story:
    """Nodes have 10 cores, so a pod's `cpu` and a node's load are both given in percent."""

    def __init__(self):
        self.now = START
        self.history = History()
        self.traffic = Traffic(starts=[START])
        self._pods = {}
        for name in ("a1", "a2", "b1"):
            node = objects.node(name, name[0], cpu=str(CORES), memory="100Gi", labels={POOL_KEY: "general"})
            self.write(f"minions/{name}", node)

    def write(self, key, value):
        stored = None if value is None else orjson.dumps(value)
        self.history.add(self.history.revision + 1, f"/registry/{key}", stored, self.now)

    def wait(self, seconds):
        self.now += seconds

    def poll(self, **loads):
        """Two polls, since only the next request shows that the extender took a reply in."""
        readings = {name: Reading((CORES * load / 100, 0), self.now) for name, load in loads.items()}
        for _ in range(2):
            self.traffic.polls.append(Poll(self.now, self.now, readings))
            self.wait(0.01)

    def restart_extender(self):
        self.traffic.starts.append(self.now)

    def volume(self, claim, zone):
        metadata = {"name": claim, "annotations": {"volume.kubernetes.io/selected-node": f"{zone}1"}}
        self.write(f"persistentvolumeclaims/default/{claim}", {"metadata": metadata})
        terms = [{"matchExpressions": [{"key": objects.ZONE_LABEL, "operator": "In", "values": [zone]}]}]
        spec = {"claimRef": {"name": claim}, "nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}
        self.write(f"persistentvolumes/{claim}", {"spec": spec})

    def create(
        self, name, *, cpu=1, kind="critical", cap=None, app="web", revision="", claim="", daemon="", uid=None
    ):
        labels = {"app": app, CLASS_KEY: kind, REVISION_KEY: revision} | ({CAP_KEY: str(cap)} if cap else {})
        pod = objects.pod(name, cpu=f"{cpu * 10 * CORES}m", labels=labels, nodeSelector={POOL_KEY: "general"})
        pod["metadata"]["uid"], pod["status"] = uid or name, {"phase": "Pending"}
        if claim:
            pod["spec"]["volumes"] = [{"persistentVolumeClaim": {"claimName": claim}}]
        if daemon:
            terms = {"nodeSelectorTerms": [{"matchFields": [{"values": [daemon]}]}]}
            pod["spec"]["affinity"] = {
                "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}
            }
            pod["metadata"]["ownerReferences"] = [{"kind": "DaemonSet"}]
        self._pods[name] = pod
        self._store(name)

    def refuse(self, name):
        self.traffic.first_refusals.setdefault(name, self.now)

    def call_bind(self, name, node):
        self.traffic.bind_calls.append(BindCall(name, node, self.now))
        self.wait(0.01)

    def name_predecessor(self, name, predecessor):
        self._pods[name]["metadata"]["annotations"][REPLACES_KEY] = predecessor

    def replace(self, predecessor, name, node, **keywords):
        self.create(name, **keywords)
        self.name_predecessor(name, predecessor)
        self.bind(name, node)

    def land(self, name, node):
        self._pods[name]["spec"]["nodeName"] = node
        self._store(name)
        self.wait(0.01)

    def bind(self, name, node):
        self.call_bind(name, node)
        self.land(name, node)

    def place(self, name, node, **keywords):
        self.create(name, **keywords)
        self.bind(name, node)

    def start(self, name):
        self._pods[name]["status"] = {"phase": "Running", "startTime": format_time(self.now)}
        self._store(name)

    def terminate(self, name):
        self._pods[name]["metadata"]["deletionTimestamp"] = format_time(self.now)
        self._store(name)

    def release(self, name):
        self._pods[name]["metadata"]["labels"][RELEASED_KEY] = "slo-scheduler"
        self._store(name)

    def put_back(self, name):
        del self._pods[name]["metadata"]["labels"][RELEASED_KEY]
        self._store(name)

    def plan_move(self, name, destination):
        move = {"pod": name, "uid": name, "destination": destination, "at": self.now}
        data = {"rebalancing": orjson.dumps({"moves": [move]}).decode()}
        self.write("configmaps/kube-system/slo-policy-status", {"data": data})

    def evict(self, name, destination=None):
        if destination is not None:
            self.plan_move(name, destination)
        self.traffic.evicted_at[name] = self.now
        self._pods[name]["status"]["conditions"] = [{"reason": "EvictionByEvictionAPI"}]
        self._store(name)
        self.remove(name)

    def wrong_evictions(self):
        findings = check_evictions(self.history, [self.traffic], Counter())
        return [re.sub(r" was evicted at revision \d+", "", finding.detail) for finding in findings]

    def remove(self, name):
        self.write(f"pods/default/{name}", None)

    def over_cap(self):
        return _pods_named(check_caps(self.history, Counter()))

    def over_ceiling(self):
        return _pods_named(check_ceilings(self.history, [self.traffic], Counter()))

    def grown(self):
        return _pods_named(check_replacements(self.history, [self.traffic], Counter()))

    def stranded(self):
        return _pods_named(check_waiting(self.history, self.traffic.polls[-1].readings, self.now))

    def _store(self, name):
        self.write(f"pods/default/{name}", self._pods[name])


def _pods_named(findings):
    return [finding.detail.split()[0] for finding in findings]
