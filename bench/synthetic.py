"""Nodes and pods of the size and shape that a managed cluster has. Each follows from its number alone."""

from functools import cache

from extender.lab.objects import ZONE_LABEL
from extender.state.fields import Json
from extender.state.scheduling_rules import REQUIRED

ZONES = ("eu-west-1a", "eu-west-1b", "eu-west-1c")
NODE_MILLICORES = 32_000
NODE_BYTES = 128 * 2**30
REPLICAS = 8
WORKLOADS_PER_NAMESPACE = 50
SCHEDULER = "slo-scheduler"
_CREATED = "2025-01-06T09:00:00Z"


def _uid(kind: str, number: int) -> str:
    return f"{number * 2654435761 % 16**8:08x}-{ord(kind[0]):04x}-4000-8000-{number:012x}"


def _address(number: int) -> str:
    return f"10.{number >> 16}.{number >> 8 & 255}.{number & 255}"


def node_name(number: int) -> str:
    return f"ip-{_address(number).replace('.', '-')}.eu-west-1.compute.internal"


def node_load(number: int) -> float:
    """The share of CPU in use. A tenth of the nodes are hot."""
    return 0.9 if number % 10 == 0 else 0.2 + number * 37 % 41 / 100


def workload_name(workload: int) -> str:
    return f"service-{workload}"


def namespace_of(workload: int) -> str:
    return f"team-{workload // WORKLOADS_PER_NAMESPACE}"


def pod_name(number: int) -> str:
    workload = number // REPLICAS
    return f"{workload_name(workload)}-{_revision(workload)}-{number:05x}"


def _revision(workload: int) -> str:
    return f"{workload * 2654435761 % 16**10:010x}"


def _owned_fields(value: object) -> Json:
    """What managedFields records of an object: the tree of its keys."""
    if isinstance(value, dict):
        return {f"f:{key}": _owned_fields(each) for key, each in value.items()}
    if isinstance(value, list):
        keyed = [each for each in value if isinstance(each, dict)]
        names = [each.get("name") or each.get("type") or index for index, each in enumerate(keyed)]
        return {
            f'k:{{"name":"{name}"}}': _owned_fields(each) for name, each in zip(names, keyed, strict=True)
        }
    return {}


def with_managed_fields(obj: Json) -> Json:
    """As the API server lists it. kube-scheduler drops these before it calls an extender."""
    managed = [
        {
            "manager": manager,
            "operation": "Update",
            "apiVersion": "v1",
            "time": _CREATED,
            "fieldsType": "FieldsV1",
            "fieldsV1": _owned_fields({key: obj[key]}),
        }
        for manager, key in (("kube-controller-manager", "spec"), ("kubelet", "status"))
    ]
    return obj | {"metadata": obj["metadata"] | {"managedFields": managed}}


def _conditions(*kinds: str) -> list[Json]:
    return [
        {"type": kind, "status": "True", "lastProbeTime": None, "lastTransitionTime": _CREATED}
        for kind in kinds
    ]


def node_metadata(number: int) -> Json:
    name = node_name(number)
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "node.kubernetes.io/instance-type": "m6i.8xlarge",
        "topology.kubernetes.io/region": "eu-west-1",
        "topology.kubernetes.io/zone": ZONES[number % len(ZONES)],
    }
    return {"name": name, "uid": _uid("node", number), "resourceVersion": "1", "labels": labels}


def node(number: int) -> Json:
    name, size = node_name(number), {"cpu": f"{NODE_MILLICORES}m", "memory": str(NODE_BYTES), "pods": "110"}
    images = [
        {"names": [f"registry.example/app-{each}@sha256:{each:064x}", f"registry.example/app-{each}:1"]}
        | {"sizeBytes": 90_000_000}
        for each in range(40)
    ]
    return {
        "metadata": node_metadata(number),
        "spec": {"providerID": f"cloud:///i-{number:017x}"},
        "status": {
            "capacity": size,
            "allocatable": size,
            "conditions": _conditions("Ready"),
            "addresses": [
                {"type": "InternalIP", "address": _address(number)},
                {"type": "Hostname", "address": name},
            ],
            "images": images,
        },
    }


@cache
def _container(name: str, cpu: str, memory: str) -> Json:
    probe = {
        "httpGet": {"path": "/healthz", "port": 8080, "scheme": "HTTP"},
        "timeoutSeconds": 1,
        "periodSeconds": 10,
        "successThreshold": 1,
        "failureThreshold": 3,
    }
    token = "/var/run/secrets/kubernetes.io/serviceaccount"
    return {
        "name": name,
        "image": f"registry.example/{name}:1.24.3",
        "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
        "env": [{"name": f"SETTING_{each}", "value": f"value-of-setting-{each}"} for each in range(6)],
        "resources": {"limits": {"memory": memory}, "requests": {"cpu": cpu, "memory": memory}},
        "volumeMounts": [{"name": "kube-api-access", "readOnly": True, "mountPath": token}],
        "readinessProbe": probe,
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
        "imagePullPolicy": "IfNotPresent",
    }


def pod_metadata(number: int) -> Json:
    workload = number // REPLICAS
    app, revision = workload_name(workload), _revision(workload)
    return {
        "name": pod_name(number),
        "namespace": namespace_of(workload),
        "creationTimestamp": _CREATED,
        "labels": {"app": app, "app.kubernetes.io/part-of": "shop", "pod-template-hash": revision},
    }


def pod(number: int, node: str = "") -> Json:
    """A Deployment's pod with a sidecar and a zone cap of 3. With a node it is running there."""
    workload = number // REPLICAS
    app, revision = workload_name(workload), _revision(workload)
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{app}-{revision}"}
    containers = [
        _container("app", f"{100 + 50 * (workload % 10)}m", "1Gi"),
        _container("proxy", "50m", "128Mi"),
    ]
    token = [{"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}}]
    spec = {
        "volumes": [{"name": "kube-api-access", "projected": {"sources": token, "defaultMode": 420}}],
        "containers": containers,
        "restartPolicy": "Always",
        "terminationGracePeriodSeconds": 30,
        "dnsPolicy": "ClusterFirst",
        "serviceAccountName": app,
        "schedulerName": SCHEDULER,
        "tolerations": [
            {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute"}
            | {"tolerationSeconds": 300}
            for key in ("not-ready", "unreachable")
        ],
        "priority": 0,
        "preemptionPolicy": "PreemptLowerPriority",
    }
    return {
        "metadata": {
            **pod_metadata(number),
            "generateName": f"{app}-{revision}-",
            "uid": _uid("pod", number),
            "resourceVersion": "1",
            "annotations": {"prometheus.io/scrape": "true", "slo-extender.io/max-pods-per-zone": "3"},
            "ownerReferences": [owner | {"uid": _uid("replicaset", workload), "controller": True}],
        },
        "spec": spec | {"nodeName": node} if node else spec,
        "status": _running(number, containers) if node else {"phase": "Pending", "qosClass": "Burstable"},
    }


def with_rules(pod: Json, number: int) -> Json:
    """Gives a sixth of the workloads an anti-affinity by node, and a sixth a spread by zone and by node."""
    own = {"labelSelector": {"matchLabels": {"app": pod["metadata"]["labels"]["app"]}}}
    by_node, by_zone = (own | {"topologyKey": key} for key in ("kubernetes.io/hostname", ZONE_LABEL))
    spread = [each | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"} for each in (by_zone, by_node)]
    rules: dict[int, Json] = {
        0: {"affinity": {"podAntiAffinity": {REQUIRED: [by_node]}}},
        3: {"topologySpreadConstraints": spread},
    }
    return pod | {"spec": pod["spec"] | rules.get(number // REPLICAS % 6, {})}


def _running(number: int, containers: list[Json]) -> Json:
    return {
        "phase": "Running",
        "conditions": _conditions("Initialized", "Ready", "ContainersReady", "PodScheduled"),
        "podIP": _address(number),
        "startTime": _CREATED,
        "containerStatuses": [
            {
                "name": container["name"],
                "state": {"running": {"startedAt": _CREATED}},
                "ready": True,
                "restartCount": 0,
                "image": container["image"],
                "imageID": f"{container['image']}@sha256:{number:064x}",
                "containerID": f"containerd://{number:064x}",
                "resources": container["resources"],
            }
            for container in containers
        ],
        "qosClass": "Burstable",
    }
