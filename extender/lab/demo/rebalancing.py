"""The third act: a node heats up after placement, and the rebalancer cools it."""

from collections import Counter

import yaml
from rich.table import Table
from rich.text import Text

from extender.lab import objects
from extender.lab.client import Client
from extender.lab.demo.stage import DemoCluster
from extender.lab.metrics_api import METRICS_PATH
from extender.lab.waiting import wait_for
from extender.quantity import parse_millicores

PROGRAMS = ("kube-scheduler",)
_NAMESPACE, _POOL = "search", {"pool": "search"}
_NODES = ("s1", "s2", "s3")
_CORES, _CEILING, _BACKGROUND, _SURGE = 4, 80, 0.10, 0.55
_WORKLOADS = ("index", "query")
_REPLICAS = len(_WORKLOADS) * len(_NODES)

Snapshot = dict[str, tuple[int, int]]  # by node: percent of CPU in use, and pods


def play(stage: DemoCluster) -> None:
    stage.say(
        Text.assemble(
            ("A node can heat up after its pods were placed. ", "bold"),
            f"{_REPLICAS} pods of 800m share {len(_NODES)} nodes under a ceiling of {_CEILING}%. "
            f"Then another tenant's load on {_NODES[0]} surges.\n",
        )
    )
    lab = stage.lab
    with stage.step("Add a node pool, turn the rebalancer on, and place the pods"):
        _set_up(stage)
        moments = {"Placed": wait_for(lambda: _snapshot(lab.api), "the pods to run")}
    with stage.step(f"The load on {_NODES[0]} surges"):
        lab.usage.set_background(_NODES[0], cpu=_SURGE)
        moments["Surge"] = wait_for(lambda: _snapshot(lab.api), "the surge to be measured")
    with stage.step("Wait for the rebalancer"):
        events = wait_for(lambda: lab.api.items("Event", _NAMESPACE, fields="reason=Rebalanced"), "a move")
        moments["Cooled"] = wait_for(lambda: _snapshot(lab.api, _CEILING), "the node to cool")

    table = Table("", *_NODES, box=None)
    for title, snapshot in moments.items():
        cells = (
            f"{load}%{' !' * (load > _CEILING)}, {pods} pod{'s' * (pods != 1)}"
            for load, pods in snapshot.values()
        )
        table.add_row(title, *cells)
    stage.console.print()
    stage.console.print(table)
    stage.say(Text.assemble(("The pod's Event: ", "bold"), events[0]["message"]))
    stage.say(
        "The new pod's placement and the old one's eviction are real, and the load is simulated. "
        "Here a node must stay hot for 4 s; by default that is 5 minutes."
    )


def _set_up(stage: DemoCluster) -> None:
    lab = stage.lab
    policy = yaml.safe_load(lab.api.get("ConfigMap", "slo-policy", "default")["data"]["policy.yaml"])
    policy["rebalance"] = {"enabled": True, "after": "4s", "minPodAge": "0s"}
    lab.api.patch("ConfigMap", "slo-policy", "default", {"data": {"policy.yaml": yaml.safe_dump(policy)}})
    lab.api.create(objects.namespace(_NAMESPACE))
    taint = {"key": "pool", "value": _NAMESPACE, "effect": "NoSchedule"}
    for node in _NODES:
        lab.usage.set_background(node, cpu=_BACKGROUND)
        lab.api.create(objects.node(node, "zone-a", cpu=str(_CORES), labels=_POOL, taints=[taint]))
    stage.start_extender()
    for name in _WORKLOADS:
        template = objects.pod(name, _NAMESPACE, cpu="800m", nodeSelector=_POOL, tolerations=[taint])
        lab.api.create(objects.deployment(template, len(_NODES)))


def _snapshot(api: Client, ceiling: int = 100) -> Snapshot | None:
    """None until every pod runs and is measured, and no node is over `ceiling`."""
    pods = Counter(pod["spec"].get("nodeName") for pod in api.items("Pod", _NAMESPACE))
    measured = api.request("GET", f"{METRICS_PATH}/namespaces/{_NAMESPACE}/pods")["items"]
    loads = {
        item["metadata"]["name"]: round(parse_millicores(item["usage"]["cpu"]) / (10 * _CORES))
        for item in api.request("GET", f"{METRICS_PATH}/nodes")["items"]
    }
    is_settled = len(measured) == sum(pods[node] for node in _NODES) == _REPLICAS
    if not is_settled or any(loads.get(node, ceiling + 1) > ceiling for node in _NODES):
        return None
    return {node: (loads[node], pods[node]) for node in _NODES}
