"""A cluster as a user sees it. Nodes have 4 cores, and the default class has a ceiling of 75%."""

import copy
import os
import re
import signal
import time
from collections import Counter
from contextlib import contextmanager
from itertools import count
from unittest import mock

import yaml
from typer.testing import CliRunner

from extender.lab import objects
from extender.lab.client import path_of
from extender.lab.errors import LabApiError, LabError
from extender.lab.kubelets import MANUAL
from extender.lab.waiting import wait_for
from extender.policy.load import load_policy
from extender.quantity import format_time, parse_bytes, parse_millicores
from tests.support.cli import app as cli

CLASS = "slo-extender.io/class"
CAP = "slo-extender.io/max-pods-per-zone"
FIRST_REFUSED_AT = "slo-extender.io/first-refused-at"
WOKEN_AT = "slo-extender.io/woken-at"
POLICY_FLAG = "--policy-configmap=default/slo-policy"

_serial = count(1)


def policy_text(utilization=None, attainment=None, **keys):
    quick = {"interval": "1s", "warmUp": "1s", **(utilization or {})}
    # Or one test's violations would change the strategy under the next.
    steady = {"autoSwitch": False, **(attainment or {})}
    return yaml.safe_dump({"defaultClass": "critical", "utilization": quick, "attainment": steady, **keys})


def create_priority_class(api, name, value, **keys):
    """Returns once a pod can name it. Admission learns of a new class through a watch."""
    api.create({"kind": "PriorityClass", "metadata": {"name": name}, "value": value, **keys})
    pod = objects.pod("trial", "default", priorityClassName=name)

    def admitted():
        try:
            return api.request("POST", f"{path_of('Pod', namespace='default')}?dryRun=All", pod)
        except LabApiError as error:
            if "no PriorityClass" not in str(error):
                raise

    wait_for(admitted, f"admission to know the PriorityClass {name}")


def ceiling_75(**keys):
    return {"maxUtilization": {"cpu": "75%", "memory": "75%"}, "relaxAfter": "never", **keys}


def start_patched_extender(lab, code, *flags, **options):
    """`code` runs in the extender's process before it starts."""
    folder = lab.new_path("patch")
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(code)
    with mock.patch.dict(os.environ, PYTHONPATH=str(folder)):
        return lab.start_extender(*flags, **options)


def percentages(message):
    return {round(float(number)) for number in re.findall(r"(\d+(?:\.\d+)?) ?%", message)}


def is_refused(pod):
    conditions = pod["status"].get("conditions", [])
    return any(condition.get("reason") == "Unschedulable" for condition in conditions)


class ControlPlane:
    def __init__(self, lab):
        self.lab = lab
        lab.api.create(objects.policy_config_map(policy_text()))
        self.controllers = lab.start_controllers()
        self.extender = lab.start_extender(POLICY_FLAG)
        self.config = lab.scheduler_config(self.extender.url)
        self.scheduler = lab.start_scheduler(self.config)


class Cluster:
    """One test's nodes and namespace. A node's zone is the first letter of its name."""

    def __init__(self, plane):
        self._plane = plane
        self.lab, self.api, self.usage = plane.lab, plane.lab.api, plane.lab.usage
        self.extender = plane.extender
        self.namespace = f"t{next(_serial)}"
        self.api.create(objects.namespace(self.namespace))
        self.set_policy()

    def clear(self):
        for kind in ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"):
            self.api.delete(kind, namespace=self.namespace)
        self.api.delete("Node")
        self.usage.reset()
        if self.extender.process.returncode is not None:
            self.extender.restart()

        def empty():
            self.api.delete("Pod", namespace=self.namespace, grace=0)
            return not self.api.items("Pod", self.namespace) and not self.extender.metric(
                "slo_extender_nodes"
            )

        wait_for(empty, "the cluster to be empty")

    def write_policy(self, text):
        self.api.patch("ConfigMap", "slo-policy", "default", {"data": {"policy.yaml": text}})

    def has_policy(self, text):
        return self.extender.metric("slo_extender_policy_info", version=load_policy(text).version) == 1

    def set_policy(self, **keys):
        text = policy_text(**keys)
        self.write_policy(text)
        wait_for(lambda: self.has_policy(text), "the policy to apply")
        return text

    @contextmanager
    def scheduler_with(self, extender_keys=None, **keys):
        """Replaces the scheduler by one whose configuration differs in these ways."""
        config = {**copy.deepcopy(self._plane.config), **keys}
        for entry in config["extenders"]:
            entry.update(extender_keys or {})
        self._plane.scheduler.kill()
        scheduler = self.lab.start_scheduler(config)
        try:
            yield
        finally:
            scheduler.kill()
            self._plane.scheduler.start()

    @contextmanager
    def controllers_paused(self):
        self._plane.controllers.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._plane.controllers.send_signal(signal.SIGCONT)

    def node_name(self, node):
        return f"{self.namespace}-{node}"

    def set_load(self, **percents):
        for node, percent in percents.items():
            self.usage.set_background(self.node_name(node), cpu=percent / 100, memory=0.1)

    def loads(self):
        """Each node's CPU and memory in percent, for nodes of the size of the field cases."""
        used = {
            each["metadata"]["name"].removeprefix(f"{self.namespace}-"): each["usage"]
            for each in self.usage.node_metrics()
        }
        return {
            node: (parse_millicores(each["cpu"]) / 80, parse_bytes(each["memory"]) * 100 / 2**36)
            for node, each in used.items()
        }

    def fill_to(self, cpu, memory, nodes=()):
        """Sets the backgrounds that bring the nodes to these percentages, and waits for their samples."""
        wait_for(lambda: len(self.usage.pod_metrics(self.namespace)) == len(self.pods()), "every pod to run")
        for node in nodes or self.loads():
            self.usage.set_background(self.node_name(node))
            of_cpu, of_memory = self.loads()[node]
            self.usage.set_background(self.node_name(node), (cpu - of_cpu) / 100, (memory - of_memory) / 100)
        self.wait_for_polls(2, "pods")

    def add_node(self, node, load, **keys):
        """`load` is percent of CPU; None leaves the node without a sample."""
        if load is None:
            self.usage.absent.add(self.node_name(node))
        else:
            self.set_load(**{node: load})
        self.api.create(objects.node(self.node_name(node), node[0], **keys))

    def add_nodes(self, size=None, **loads):
        for node, load in loads.items():
            self.add_node(node, load, **(size or {}))
        self.wait_for_nodes()

    def wait_for_nodes(self):
        """Until the extender knows every node, and has a sample of each that has one."""
        total = len(self.api.items("Node"))
        metric = self.extender.metric

        def known():
            all_listed = metric("slo_extender_nodes") == total
            return all_listed and metric("slo_extender_nodes", state="unsampled") == len(self.usage.absent)

        wait_for(known, f"the extender to know {total} nodes")

    def cordon(self, node, is_cordoned=True):
        self.api.patch("Node", self.node_name(node), None, {"spec": {"unschedulable": is_cordoned}})

    def polls(self, source="nodes", **labels):
        return self.extender.metric("slo_extender_source_polls_total", source=source, **labels)

    def wait_for_polls(self, more, source="nodes"):
        target = self.polls(source) + more
        wait_for(lambda: self.polls(source) >= target, f"{more} polls of {source}")

    def refusals(self, **labels):
        return self.extender.metric("slo_extender_refusals_total", **labels)

    def template(self, app, **keys):
        return objects.pod(app, self.namespace, **keys)

    def run(self, app, **keys):
        return self.api.create(self.template(app, **keys))

    def run_tenant(self, app, node, **keys):
        """A pod that another scheduler has placed."""
        return self.run(app, scheduler="default-scheduler", nodeName=self.node_name(node), **keys)

    def run_since(self, name, node, seconds, *, ready=True, waiting=None, **keys):
        """A pod that was bound this long ago, and has run since unless its container is `waiting`."""
        annotations = {MANUAL: "true", **keys.pop("annotations", {})}
        self.run(name, nodeName=self.node_name(node), annotations=annotations, **keys)
        since = format_time(time.time() - seconds)
        state = {"waiting": {"reason": waiting}} if waiting else {"running": {"startedAt": since}}
        container = {"name": "app", "image": "app:1", "imageID": "", "restartCount": 0, "state": state}
        conditions = {"PodScheduled": True, "Ready": ready and not waiting}
        container["resources"] = self.pod(name)["spec"]["containers"][0]["resources"]
        status = {
            "phase": "Pending" if waiting else "Running",
            "startTime": since,
            "conditions": [
                {"type": kind, "status": str(holds), "lastTransitionTime": since}
                for kind, holds in conditions.items()
            ],
            "containerStatuses": [container | {"ready": conditions["Ready"]}],
        }
        self.api.request("PATCH", f"{path_of('Pod', name, self.namespace)}/status", {"status": status})

    def command(self, *arguments, stdin=None):
        """A command of the CLI that asks this extender."""
        flags = [f"--server={self.extender.grpc}", "--timeout=60s"]
        flags += [f"--namespace={self.namespace}"] * (arguments[0] == "explain")
        return CliRunner().invoke(
            cli, [arguments[0], *flags, *arguments[1:]], input=stdin, catch_exceptions=False
        )

    def deploy(self, app, replicas, strategy=None, **keys):
        self.api.create(objects.deployment(self.template(app, **keys), replicas, strategy=strategy))

    def roll_out(self, app, image, kind="Deployment", **uses):
        template = self.api.get(kind, app, self.namespace)["spec"]["template"]
        template["spec"]["containers"][0]["image"] = image
        if uses:
            template["metadata"]["annotations"] = self.template(app, uses=uses)["metadata"]["annotations"]
        self.api.patch(kind, app, self.namespace, {"spec": {"template": template}})

    def is_rolled_out(self, app, kind="Deployment"):
        """Whether every replica is of the latest revision and Ready, and no other pod is left."""
        found = self.api.get(kind, app, self.namespace)
        status, wanted = found["status"], found["spec"]["replicas"]
        counts = {status.get(key, 0) for key in ("replicas", "updatedReplicas", "readyReplicas")}
        is_seen = status.get("observedGeneration") == found["metadata"]["generation"]
        pods = self.api.items("Pod", self.namespace, labels=f"app={app}")
        return (
            is_seen
            and counts == {wanted}
            and [pod["status"]["phase"] for pod in pods] == ["Running"] * wanted
        )

    def wait_for_rollout(self, app, kind="Deployment"):
        wait_for(lambda: self.is_rolled_out(app, kind), f"the rollout of {app}")

    def scale(self, app, replicas):
        self.api.patch("Deployment", app, self.namespace, {"spec": {"replicas": replicas}})

    def limit_disruptions(self, app):
        """A PodDisruptionBudget that lets one pod go at a time."""
        spec = {"maxUnavailable": 1, "selector": {"matchLabels": {"app": app}}}
        metadata = {"name": app, "namespace": self.namespace}
        self.api.create({"kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec})

    def evict_from(self, node):
        """One round of a drain. Returns whether the node is empty."""
        pods = self.api.items("Pod", self.namespace, fields=f"spec.nodeName={self.node_name(node)}")
        for pod in pods:
            try:
                self.api.evict(pod["metadata"]["name"], self.namespace)
            except LabApiError as error:
                if error.status not in (404, 429):
                    raise
        return not pods

    def pod(self, name):
        return self.api.get("Pod", name, self.namespace)

    def pods(self, app=None):
        """Those that are not terminating."""
        pods = self.api.items("Pod", self.namespace, labels=f"app={app}" if app else "")
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def node_of(self, pod):
        return pod["spec"].get("nodeName", "").removeprefix(f"{self.namespace}-")

    def settle(self, app, bound, waiting=0):
        """Waits until at least `bound` pods have a node and the others were refused. Counts them by node."""
        seen = Counter()

        def settled():
            pods = self.pods(app)
            seen.clear()
            seen.update(self.node_of(pod) or ("refused" if is_refused(pod) else "untried") for pod in pods)
            return len(pods) == bound + waiting and not seen["untried"] and seen["refused"] <= waiting

        try:
            wait_for(settled, f"{bound} pods to be bound and {waiting} refused")
        except LabError as error:
            raise AssertionError(f"{error}; found {dict(seen)}") from None
        refused = seen.pop("refused", 0)
        assert refused == waiting, f"{waiting} should wait, but {refused} do; the others are on {dict(seen)}"
        return dict(seen)

    def zones(self, app, bound, waiting=0):
        nodes = Counter(self.settle(app, bound, waiting))
        return dict(Counter(node[0] for node in nodes.elements()))

    def place(self, app, **keys):
        """Runs one pod and returns its node."""
        self.run(app, **keys)
        (node,) = self.settle(app, 1)
        return node

    def refuse(self, app, **keys):
        """Runs one pod that must wait, and returns the message of its Event."""
        self.run(app, **keys)
        self.settle(app, 0, waiting=1)
        return self.wait_for_event(app, "PlacementRefused")["message"]

    def events(self, name, reason, namespace=None):
        fields = f"involvedObject.name={name},reason={reason}"
        return self.api.items("Event", namespace or self.namespace, fields=fields)

    def wait_for_event(self, name, reason):
        return wait_for(lambda: self.events(name, reason), f"a {reason} Event on {name}")[0]
