"""The third act: a noisy neighbour makes a service miss its SLO, and the rebalancer parts them."""

from collections import Counter
from contextlib import closing

import yaml
from rich.table import Table
from rich.text import Text

from extender.lab import objects
from extender.lab.client import Client, Json
from extender.lab.demo.stage import DemoCluster
from extender.lab.demo.traffic import LATENCY_SERIES, Traffic
from extender.lab.informer import Informer
from extender.lab.metrics_api import METRICS_PATH
from extender.lab.waiting import wait_for
from extender.quantity import parse_millicores

PROGRAMS = ("kube-scheduler", "prometheus")
_NAMESPACE, _POOL = "search", {"pool": "search"}
_NODES = ("s1", "s2", "s3")
_CORES, _CEILING, _BACKGROUND, _P99_MS = 4, 80, 0.10, 150
_WORKLOADS = ("index", "query")
_REPLICAS = len(_WORKLOADS) * len(_NODES)
_SERVICE, _NEIGHBOR = "query", "crawler"

Snapshot = dict[str, tuple[int, int]]  # by node: percent of CPU in use, and pods


def play(stage: DemoCluster) -> None:
    stage.say(
        Text.assemble(
            ("A node can heat up after its pods were placed. ", "bold"),
            f"{_REPLICAS} pods of 800m share {len(_NODES)} nodes under a ceiling of {_CEILING}%. "
            f"Then {_NEIGHBOR}, a pod with no controller, starts on {_NODES[0]} "
            "and uses 18 times its request.\n",
        )
    )
    lab = stage.lab
    with stage.step("Add a node pool, turn the rebalancer on, and place the pods"):
        _set_up(stage)
        moments = {"Placed": wait_for(lambda: _snapshot(lab.api), "the pods to run")}
        extender = stage.start_extender()
        wait_for(lambda: extender.metric("slo_extender_slo_latency_seconds", slo=_SERVICE), "a reading")
    with stage.step(f"The load on {_NODES[0]} surges, and {_SERVICE} misses its objective"):
        uses = {"cpu": "1800m"}
        lab.api.create(objects.pod(_NEIGHBOR, _NAMESPACE, cpu="100m", uses=uses, nodeName=_NODES[0]))
        moments["Surge"] = wait_for(lambda: _snapshot(lab.api, others=1), "the surge to be measured")
        missed = wait_for(
            lambda: lab.api.items("Event", _NAMESPACE, fields="reason=SLOMissed"), "an incident"
        )
    with stage.step("Wait for the rebalancer"):
        events = wait_for(lambda: lab.api.items("Event", _NAMESPACE, fields="reason=Rebalanced"), "a move")
        moments["Cooled"] = wait_for(lambda: _snapshot(lab.api, _CEILING, 1), "the node to cool")
        wait_for(lambda: not extender.metric("slo_extender_open_incidents"), "the incident to end")

    table = Table("", *_NODES, box=None)
    for title, snapshot in moments.items():
        cells = (
            f"{load}%{' !' * (load > _CEILING)}, {pods} pod{'s' * (pods != 1)}"
            for load, pods in snapshot.values()
        )
        table.add_row(title, *cells)
    stage.console.print()
    stage.console.print(table)
    stage.say(Text.assemble(("The incident: ", "bold"), missed[0]["message"]))
    stage.say(Text.assemble(("The move: ", "bold"), events[0]["message"]))
    stage.say(
        f"The P99 is back under {_P99_MS} ms, and the incident has ended. The new pod's placement and the "
        "old one's eviction are real. The load is simulated, and the latency is a model of it."
    )


def _set_up(stage: DemoCluster) -> None:
    lab = stage.lab
    policy = yaml.safe_load(lab.api.get("ConfigMap", "slo-policy", "default")["data"]["policy.yaml"])
    pods = stage.cleanup.enter_context(closing(Informer(lab.api, "Pod")))

    def loads() -> list[float]:
        by_node = _loads(lab.usage.node_metrics())
        own = [pod for pod in pods.items() if pod["metadata"]["labels"]["app"] == _SERVICE]
        nodes = (pod["spec"].get("nodeName") for pod in own if "deletionTimestamp" not in pod["metadata"])
        return [by_node[node] / 100 for node in nodes if node in by_node]

    selector, latency = {"matchLabels": {"app": _SERVICE}}, {"p99": f"{_P99_MS}ms", "query": LATENCY_SERIES}
    policy["slos"] = [{"name": _SERVICE, "namespace": _NAMESPACE, "selector": selector, "latency": latency}]
    policy["prometheus"] = {"url": lab.scrape(Traffic(loads, _P99_MS / 1000)).url, "interval": "1s"}
    policy["rebalance"] = {"enabled": True, "minPodAge": "0s"}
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


def _snapshot(api: Client, ceiling: int = 100, others: int = 0) -> Snapshot | None:
    """None until every pod runs and is measured, and no node is over `ceiling`."""
    pods = Counter(pod["spec"].get("nodeName") for pod in api.items("Pod", _NAMESPACE))
    measured = api.request("GET", f"{METRICS_PATH}/namespaces/{_NAMESPACE}/pods")["items"]
    loads = _loads(api.request("GET", f"{METRICS_PATH}/nodes")["items"])
    is_settled = len(measured) == sum(pods[node] for node in _NODES) == _REPLICAS + others
    if not is_settled or any(loads.get(node, ceiling + 1) > ceiling for node in _NODES):
        return None
    return {node: (loads[node], pods[node]) for node in _NODES}


def _loads(node_metrics: list[Json]) -> dict[str, int]:
    return {
        item["metadata"]["name"]: round(parse_millicores(item["usage"]["cpu"]) / (10 * _CORES))
        for item in node_metrics
    }
