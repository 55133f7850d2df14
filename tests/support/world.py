"""The core with no I/O, on a clock that the test moves."""

from extender.evaluation.demand import Verdict
from extender.lab import objects
from extender.placement.placer import Placer
from extender.policy.load import load_policy
from extender.quantity import format_time
from extender.state.cluster import Cluster
from extender.state.node_info import read_node
from extender.state.pod_info import read_pod
from extender.state.samples import CPU, MEMORY, NodeSample, PodSample, SignalSample
from extender.state.volumes import read_claim, read_volume
from extender.usage.pollers import plausible_samples

START = 1_800_000_000.0
CRITICAL = {"slo-extender.io/class": "critical"}


GIB = 2**30
FIELD_NODE = {"cpu": "8", "memory": "64Gi"}


def capped(cap, **labels):
    return {"slo-extender.io/max-pods-per-zone": str(cap), **labels}


def pod(name, *, owner=None, running_since=None, terminating=False, claim=None, **keywords):
    """`owner` is a kind and a name."""
    if claim:
        keywords["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]
    uid = keywords.pop("uid", name)
    manifest = objects.pod(name, **keywords)
    manifest["metadata"]["uid"] = uid
    if owner:
        kind, owner_name = owner
        manifest["metadata"]["ownerReferences"] = [
            {"kind": kind, "name": owner_name, "uid": owner_name, "controller": True}
        ]
    if terminating:
        manifest["metadata"]["deletionTimestamp"] = format_time(START)
    if running_since:
        manifest["status"] = {
            "phase": "Running",
            "startTime": format_time(running_since),
            "conditions": [{"type": "Ready", "status": "True"}],
        }
    return read_pod(manifest)


def replica(name, revision="v1", *, app="web", on=None, **keywords):
    """A Deployment's pod. With `on`, it has long run on that node."""
    labels = {"pod-template-hash": revision, **keywords.pop("labels", {})}
    running = {"nodeName": on, "running_since": START - 9999} if on else {}
    return pod(name, owner=("ReplicaSet", f"{app}-{revision}"), labels=labels, **running, **keywords)


class World:
    def __init__(self, policy="", **node_size):
        self.now, self.node_size = START, node_size
        self.cluster = Cluster(load_policy(policy), "slo-scheduler")
        self.placer = Placer(self.cluster)
        self.names = []

    def node(self, name, load=0.0, zone="a", **keywords):
        manifest = objects.node(name, zone, **{**self.node_size, **keywords})
        manifest["metadata"]["uid"] = name
        self.cluster.put_node(name, read_node(manifest), self.now)
        if name not in self.names:
            self.names.append(name)
        if load is not None:
            self.sample(name, load)

    def change_node(self, name, **fields):
        self.cluster.put_node(name, self.cluster.nodes.get(name).info._replace(**fields), self.now)

    def remove_node(self, name):
        self.cluster.put_node(name, None, self.now)

    def sample(self, name, cpu, memory=0.0, at=None):
        sizes = self.cluster.nodes.capacity_of(name)
        for resource, share in ((CPU, cpu), (MEMORY, memory)):
            self.cluster.nodes.record(
                NodeSample(name, resource, share * sizes[resource], at or self.now), self.now
            )

    def signal(self, name, value, limit=0.5):
        nodes = self.cluster.nodes
        nodes.set_signals(nodes.get(name), {"psi": SignalSample("psi", value, limit, CPU, self.now)})

    def pod_sample(self, name, millicores):
        self.pod_samples({name: (millicores, None)})

    def pod_samples(self, usage):
        """`usage` has millicores and bytes by pod name."""
        samples = [PodSample(name, *used, self.now) for name, used in usage.items()]
        self.cluster.record_pod_usage(
            "default", plausible_samples(self.cluster, "default", samples), self.now
        )

    def change(self, name, **fields):
        """Of a pod's PodInfo, as its kubelet would."""
        return self.put(self.cluster.pods[name].info._replace(**fields))

    def start(self, name, node=None, *, ready=True, skew=0):
        """`skew` is how far the node's clock is ahead."""
        info, now = self.cluster.pods[name].info, self.now + skew
        self.change(name, node=node or info.node, running_since=info.running_since or now, stuck=False)
        return self.change(name, ready=ready, ready_since=now if ready else None)

    def put(self, info):
        self.cluster.put_pod(info, self.now)
        return info

    def remove(self, uid):
        self.cluster.remove_pod(uid, self.now)

    def claim(self, name, *, zones=(), selected_node=None, key=objects.ZONE_LABEL):
        """Bound to a volume on nodes whose label `key` is one of `zones`, if any are given."""
        annotations = {"volume.kubernetes.io/selected-node": selected_node} if selected_node else {}
        metadata = {"namespace": "default", "name": name, "uid": name, "annotations": annotations}
        self.cluster.put_claim(
            ("default", name),
            read_claim({"metadata": metadata, "spec": {"volumeName": name if zones else ""}}),
        )
        if zones:
            rule = {"key": key, "operator": "In", "values": list(zones)}
            affinity = {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}
            self.cluster.put_volume(
                name,
                read_volume({"metadata": metadata, "spec": {"claimRef": metadata, "nodeAffinity": affinity}}),
            )

    def filter(self, info, names=None):
        names = names or self.names
        verdicts = self.placer.filter(info, names, self.now).verdicts
        return {name: Verdict(verdict) for name, verdict in zip(names, verdicts, strict=True)}

    def passing(self, info, names=None):
        return [name for name, verdict in self.filter(info, names).items() if verdict.passes]

    def scores(self, info, names=None):
        names = names or self.names
        return dict(zip(names, self.placer.prioritize(info, names, self.now).tolist(), strict=True))

    def reserve(self, info, node):
        tracked = self.cluster.pods.get(info.uid) or self.cluster.describe(info)
        return self.placer.reserve(tracked, node, self.now)

    def place(self, info):
        """As the scheduler would, with the watch yet to show the binding. Returns the node, or None."""
        self.put(info)
        names = self.passing(info)
        if not names:
            return None
        scores = self.scores(info, names)
        best = max(scores, key=scores.get)
        assert self.reserve(info, best).is_reserved
        return best

    def run(self, info):
        """Places a pod and starts it. Returns its node and the last resort that gave it that, or None."""
        self.put(info)
        if not (names := self.passing(info)):
            return None
        scores = self.scores(info, names)
        reserved = self.reserve(info, node := max(scores, key=scores.get))
        assert reserved.is_reserved
        self.change(info.uid, node=node, replaces=reserved.replaces.uid if reserved.replaces else "")
        self.start(info.uid)
        return node, reserved.last_resort

    def refusal(self, info):
        return self.placer.filter(self.put(info), self.names, self.now).first_refusal

    def advance(self, seconds):
        self.now += seconds
        self.placer.reservations.expire(self.now)
        self.cluster.tidy(self.now)
        self.cluster.outages.update(self.cluster.policy, self.now)
