"""Manifests of running pods, a user with read rights, and a Prometheus that has nodes' past."""

import time
from contextlib import contextmanager
from urllib.request import Request, urlopen

from extender.lab import objects
from extender.lab.waiting import wait_for
from extender.quantity import format_time
from tests.support.past import SCRAPE_SECONDS, _as_snappy, _series

GIB = 2**30
_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
LISTS = ("nodes", "pods", "namespaces", "persistentvolumeclaims", "persistentvolumes")
STORAGE = ("storageclasses", "csinodes", "csidrivers")


def replica(workload, number, node, *, kind="ReplicaSet", labels=None, **keywords):
    """`workload` is NAMESPACE/NAME."""
    namespace, name = workload.split("/")
    keywords.setdefault("scheduler", "default-scheduler")
    labels = {"app": name, "pod-template-hash": "7d9c", **(labels or {})}
    pod = objects.pod(f"{name}-7d9c-{number:05}", namespace, labels=labels, nodeName=node, **keywords)
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": f"{name}-7d9c", "uid": name, "controller": True}
    pod["metadata"]["ownerReferences"] = [owner]
    return pod


def running_since(moment):
    since = format_time(moment)
    conditions = [
        {"type": name, "status": "True", "lastTransitionTime": since} for name in ("PodScheduled", "Ready")
    ]
    return {"phase": "Running", "startTime": since, "conditions": conditions}


def reader(lab, name, lists=LISTS, metrics=("nodes", "pods"), storage=STORAGE):
    """The kubeconfig of a user who may list these, and do nothing else."""
    groups = {"": lists, "storage.k8s.io": storage, "metrics.k8s.io": metrics}
    rules = [
        {"apiGroups": [group], "resources": names, "verbs": ["list"]}
        for group, names in groups.items()
        if names
    ]
    account = {"name": name, "namespace": "default"}
    lab.api.create({"kind": "ServiceAccount", "metadata": account})
    lab.api.create({"kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})
    binding = {
        "roleRef": {"kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "ServiceAccount", **account}],
    }
    lab.api.create({"kind": "ClusterRoleBinding", "metadata": {"name": name}, **binding})
    wanted = {"verb": "list", "group": rules[0]["apiGroups"][0], "resource": rules[0]["resources"][0]}
    review = {"spec": {"user": f"system:serviceaccount:default:{name}", "resourceAttributes": wanted}}
    wait_for(lambda: lab.api.request("POST", _REVIEWS, review)["status"]["allowed"], "the role to apply")
    return lab.kubeconfig_with(lab.service_account_token(name))


@contextmanager
def prometheus_with_nodes(workspace, loads, hours, pods=()):
    """`loads` gives each instance's share of CPU by the hours since then. Memory is at a quarter.

    `pods` are manifests with the cores that each has used throughout.
    """
    now, ages = time.time(), range(hours * 3600, -1, -SCRAPE_SECONDS)
    series = []
    for instance, load in loads.items():
        labels, busy, modes = {"instance": instance}, 0.0, {"user": [], "idle": []}
        for ago in ages:
            busy += load(ago / 3600) * SCRAPE_SECONDS
            modes["user"].append((now - ago, busy))
            modes["idle"].append((now - ago, ages[0] - ago + SCRAPE_SECONDS - busy))
        for mode, samples in modes.items():
            series.append(_series("node_cpu_seconds_total", labels | {"cpu": "0", "mode": mode}, samples))
        for name, size in (("MemTotal", 16 * GIB), ("MemAvailable", 12 * GIB)):
            series.append(_series(f"node_memory_{name}_bytes", labels, [(now - ago, size) for ago in ages]))
    for pod, cores in pods:
        labels = {
            "namespace": pod["metadata"]["namespace"],
            "pod": pod["metadata"]["name"],
            "container": "app",
        }
        seconds = [(now - ago, cores * (ages[0] - ago)) for ago in ages]
        series.append(_series("container_cpu_usage_seconds_total", labels, seconds))
        series.append(
            _series("container_memory_working_set_bytes", labels, [(at, 2**26) for at, _ in seconds])
        )
    prometheus = workspace.start_prometheus({}, "--web.enable-remote-write-receiver")
    try:
        headers = {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"}
        request = Request(f"{prometheus.url}/api/v1/write", _as_snappy(b"".join(series)), headers)
        urlopen(request, timeout=60).close()
        yield prometheus
    finally:
        prometheus.process.kill()
