"""Random clusters and pods in which each of kube-scheduler's filters decides often."""

from collections.abc import Callable, Iterator
from random import Random
from typing import Any

from extender.lab import objects
from extender.state.fields import Json
from extender.state.scheduling_rules import REQUIRED

SCHEDULER = "recorded"
NAMESPACES = {"one": {"tier": "gold"}, "two": {"tier": "gold", "team": "b"}, "three": {}}
_HOSTNAME, _OLD_ZONE = "kubernetes.io/hostname", "failure-domain.beta.kubernetes.io/zone"
_ZONES, _DRIVERS, _GPU = ("a", "b", "c", "d"), ("disk.example.com", "nfs.example.com"), "example.com/gpu"
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_TAINT_KEYS, _TAINT_VALUES = ("dedicated", "Dedicated", "example.com/spot"), ("ai", "AI", "")
_NODE_LABELS = {"disk": ("ssd", "hdd", ""), "rack": ("1", "5", "07", "12", "x")}
_POD_LABELS = {"app": ("web", "db", "cache", "queue"), "track": ("stable", "canary"), "shard": ("1", "2")}
_CLASSES = ("anywhere", "zonal", "immediate", "static")
_CLAIMS_IN_A_NAMESPACE = 14


class Draw:
    def __init__(self, seed: int, minor_version: int) -> None:
        self._rng = Random(seed)
        # Older schedulers overlook a sidecar's host port, which is a bug that the simulator does not copy.
        self._sidecar = "Always" if minor_version >= 34 else None
        self._nodes = [f"node-{number}" for number in range(self._rng.randint(12, 30))]

    def cluster(self) -> Iterator[Json]:
        for name, labels in NAMESPACES.items():
            yield {"kind": "Namespace", "metadata": {"name": name, "labels": labels}}
        yield from map(self._storage_class, _CLASSES)
        for name in self._nodes:
            yield self._node(name)
            drivers = [
                {"name": driver, "nodeID": name, "allocatable": {"count": self._rng.randint(1, 3)}}
                for driver in _DRIVERS
                if self._chance(0.7)
            ]
            yield {"kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": drivers}}
        for namespace in NAMESPACES:
            for number in range(_CLAIMS_IN_A_NAMESPACE):
                yield from self._claim(namespace, f"claim-{number}")

    def bound_pods(self) -> Iterator[tuple[Json, bool]]:
        """Each comes with whether it is terminating."""
        for number in range(2 * len(self._nodes)):
            away = {REQUIRED: [self._pod_term(narrow=True)]} if self._chance(0.1) else None
            pod = self._pod(
                f"bound-{number}", nodeName=self._rng.choice(self._nodes), affinity={"podAntiAffinity": away}
            )
            yield pod, self._chance(0.1)

    def waiting_pod(self, name: str) -> Json:
        rng = self._rng
        affinity: Json = {}
        if self._chance(0.25):
            affinity["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": self._some(self._node_term)}}
        for kind in ("podAffinity", "podAntiAffinity"):
            if self._chance(0.25):
                affinity[kind] = {REQUIRED: self._some(self._pod_term)}
        keys = rng.sample([objects.ZONE_LABEL, _HOSTNAME, "rack"], rng.choice([0, 0, 0, 1, 1, 2]))
        return self._pod(
            name,
            tolerations=[self._toleration() for _ in range(rng.randrange(4))],
            nodeSelector=self._labels(_NODE_LABELS, 0.1),
            affinity=affinity,
            topologySpreadConstraints=[self._spread(key) for key in keys],
        )

    def _chance(self, share: float) -> bool:
        return self._rng.random() < share

    def _some(self, make: Callable[[], Json]) -> list[Json]:
        return [make() for _ in range(self._rng.choice([1, 1, 1, 2]))]

    def _labels(self, choices: dict[str, tuple[str, ...]], share: float) -> dict[str, str]:
        return {key: self._rng.choice(values) for key, values in choices.items() if self._chance(share)}

    def _node(self, name: str) -> Json:
        rng = self._rng
        pairs = rng.sample(
            [(key, effect) for key in _TAINT_KEYS for effect in _EFFECTS], rng.choice([0, 0, 1, 2])
        )
        return objects.node(
            name,
            rng.choice(_ZONES) if self._chance(0.9) else None,
            cpu=rng.choice("248"),
            labels=self._labels(_NODE_LABELS, 0.8) | self._labels({_OLD_ZONE: _ZONES}, 0.1),
            allocatable={"pods": rng.choice(["3", "110", "110", "110"])}
            | self._labels({_GPU: ("1", "2")}, 0.4),
            taints=[
                {"key": key, "value": rng.choice(_TAINT_VALUES), "effect": effect} for key, effect in pairs
            ],
            unschedulable=name == self._nodes[0] or self._chance(0.05),
        )

    def _storage_class(self, name: str) -> Json:
        zones = [{"key": objects.ZONE_LABEL, "values": self._rng.sample(_ZONES, 2)}]
        return {
            "kind": "StorageClass",
            "metadata": {"name": name},
            "provisioner": "kubernetes.io/no-provisioner" if name == "static" else self._rng.choice(_DRIVERS),
            "volumeBindingMode": "Immediate" if name == "immediate" else "WaitForFirstConsumer",
            "allowedTopologies": [{"matchLabelExpressions": zones}] if name == "zonal" else None,
        }

    def _claim(self, namespace: str, name: str) -> Iterator[Json]:
        rng, volume = self._rng, f"{namespace}-{name}"
        is_bound, size = self._chance(0.7), {"storage": "1Gi"}
        storage_class = rng.choices(_CLASSES, [4, 4, 1, 1])[0]
        spec: Json = {"accessModes": [rng.choice(["ReadWriteOnce"] * 3 + ["ReadWriteOncePod"])]}
        spec = spec | {"storageClassName": storage_class}
        annotations = {"pv.kubernetes.io/bind-completed": "yes"} if is_bound else {}
        yield {
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": name, "namespace": namespace, "annotations": annotations},
            "spec": spec | {"resources": {"requests": size}, "volumeName": volume if is_bound else ""},
        }
        if not is_bound:
            return
        key, values = rng.choice([(objects.ZONE_LABEL, _ZONES), (_HOSTNAME, self._nodes)])
        term = {"matchExpressions": [{"key": key, "operator": "In", "values": rng.sample(values, 2)}]}
        by_label = {
            rng.choice([objects.ZONE_LABEL, _OLD_ZONE]): "__".join(rng.sample(_ZONES, rng.randint(1, 2)))
        }
        yield {
            "kind": "PersistentVolume",
            "metadata": {"name": volume, "labels": by_label if self._chance(0.25) else {}},
            "spec": spec
            | {
                "capacity": size,
                "claimRef": {"namespace": namespace, "name": name},
                "csi": {"driver": rng.choice(_DRIVERS), "volumeHandle": volume},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}} if self._chance(0.4) else None,
            },
        }

    def _pod(self, name: str, **spec: Any) -> Json:
        rng = self._rng
        claims = rng.sample(range(_CLAIMS_IN_A_NAMESPACE), rng.choice([0, 0, 0, 0, 1, 1, 2]))
        pod = objects.pod(
            name,
            rng.choice(list(NAMESPACES)),
            cpu=rng.choice([None, "250m", "500m", "1", "1500m"]),
            limits={_GPU: "1"} if self._chance(0.08) else None,
            scheduler=SCHEDULER,
            volumes=[
                {"name": f"v{each}", "persistentVolumeClaim": {"claimName": f"claim-{each}"}}
                for each in claims
            ],
            **spec,
        )
        pod["metadata"]["labels"] = self._labels(_POD_LABELS, 0.8)
        if self._chance(0.25):
            port = {
                "containerPort": (number := rng.choice([80, 443])),
                "protocol": rng.choice(["TCP", "TCP", "UDP"]),
            }
            port |= {"hostPort": number, "hostIP": rng.choice(["", "", "192.0.2.1", "192.0.2.2"])}
            holder = pod["spec"]["containers"][0]
            if self._chance(0.3):
                holder = {
                    "name": "init",
                    "image": "init:1",
                    "restartPolicy": rng.choice([self._sidecar, None]),
                }
                pod["spec"]["initContainers"] = [holder]
            holder["ports"] = [port]
        return pod

    def _toleration(self) -> Json:
        rng = self._rng
        key = rng.choice([*_TAINT_KEYS * 3, "", "node.kubernetes.io/unschedulable"])
        operator = rng.choice(["Equal", "Exists", None]) if key else "Exists"
        value = None if operator == "Exists" else rng.choice(_TAINT_VALUES)
        return {"key": key, "operator": operator, "value": value, "effect": rng.choice([*_EFFECTS, None])}

    def _expression(self, choices: dict[str, tuple[str, ...]], *more_operators: str) -> Json:
        key = self._rng.choice(list(choices))
        operator = self._rng.choice(["In", "NotIn", "Exists", "DoesNotExist", *more_operators])
        if operator in more_operators:
            return {"key": "rack", "operator": operator, "values": [self._rng.choice(choices["rack"])]}
        values = self._rng.sample(choices[key], self._rng.randint(1, 2)) if operator.endswith("In") else []
        return {"key": key, "operator": operator, "values": values}

    def _node_term(self) -> Json:
        rng = self._rng
        count, field = (
            rng.choice([0, 1, 1, 1, 2, 2]),
            {"key": "metadata.name", "values": [rng.choice(self._nodes)]},
        )
        return {
            "matchExpressions": [self._expression(_NODE_LABELS, "Gt", "Lt") for _ in range(count)],
            "matchFields": [field | {"operator": rng.choice(["In", "NotIn"])}] if self._chance(0.2) else [],
        }

    def _selecting(self, *, narrow: bool = False) -> Json:
        """Returns a labelSelector and label keys, which must not name the same label."""
        if not narrow and self._chance(0.03):
            return {}
        choices = {key: _POD_LABELS[key] for key in ("app", "track")}
        selector = {
            "matchLabels": self._labels(choices, 1 if narrow else 0.6),
            "matchExpressions": [self._expression(choices)] if self._chance(0.3) else [],
        }
        return {"labelSelector": selector, "matchLabelKeys": ["shard"] if self._chance(0.25) else []}

    def _pod_term(self, *, narrow: bool = False) -> Json:
        rng, term = self._rng, self._selecting(narrow=narrow)
        if term and not term["matchLabelKeys"] and self._chance(0.15):
            term["mismatchLabelKeys"] = ["shard"]
        return term | {
            "topologyKey": rng.choice([objects.ZONE_LABEL, _HOSTNAME, _HOSTNAME, "rack"]),
            "namespaces": rng.sample(list(NAMESPACES), rng.choice([0, 0, 0, 1, 2])),
            "namespaceSelector": rng.choice([None, None, None, {}, {"matchLabels": {"tier": "gold"}}]),
        }

    def _spread(self, key: str) -> Json:
        rng, is_required = self._rng, self._chance(0.9)
        return self._selecting() | {
            "topologyKey": key,
            "maxSkew": rng.choice([1, 1, 2]),
            "whenUnsatisfiable": "DoNotSchedule" if is_required else "ScheduleAnyway",
            "minDomains": rng.choice([None, None, 2, 5]) if is_required else None,
            "nodeAffinityPolicy": rng.choice([None, "Honor", "Ignore"]),
            "nodeTaintsPolicy": rng.choice([None, "Honor", "Ignore"]),
        }
