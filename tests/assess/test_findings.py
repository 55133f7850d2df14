"""What follows from a inventory. Nodes have 4 cores, and the first letter of a node's name is its zone."""

import numpy as np
import pytest

from extender.assess.assessment import assess_inventory
from extender.assess.inventory import Inventory, LoadHistory
from extender.assess.starter import written
from extender.lab import objects
from extender.policy.advice import policy_warnings
from extender.policy.document import Mode, UsageSource
from extender.policy.load import load_policy
from extender.state.samples import CPU, MEMORY, NodeSample, PodSample
from tests.assess.scene import GIB, replica, running_since
from tests.support.world import START

TAINTED = {"taints": [{"key": "dedicated", "effect": "NoSchedule"}]}
CAP_OF_TWO = "slos: [{name: web, namespace: shop, maxPodsPerZone: 2}]"


def inventory_of(loads, pods=(), policy="", nodes=None, namespaces=(), uses=None):
    """`loads` are percent of CPU, or None for no sample. `uses` are millicores by app."""
    inventory = Inventory(load_policy(policy), START, UsageSource.METRICS_API)
    for name, labels in dict(namespaces).items():
        inventory.sinks["namespaces"].upsert({"metadata": {"name": name, "uid": name, "labels": labels}})
    for name, load in loads.items():
        inventory.sinks["nodes"].upsert(
            objects.node(name, **{"zone": name[0], **(nodes or {}).get(name, {})})
        )
        for resource, used in () if load is None else ((CPU, 40 * load), (MEMORY, GIB)):
            inventory.cluster.nodes.record(NodeSample(name, resource, used, START), START)
    for pod in pods:
        pod["metadata"]["uid"] = "{namespace}/{name}".format(**pod["metadata"])
        inventory.sinks["pods"].upsert(
            pod | ({"status": running_since(START - 3600)} if pod["spec"]["nodeName"] else {})
        )
    for pod in (pod["metadata"] for pod in pods):
        if used := (uses or {}).get(pod["labels"]["app"]):
            inventory.cluster.record_pod_usage(
                pod["namespace"], [PodSample(pod["name"], used, 2**26, START)], START
            )
    return inventory


def assessed(*arguments, **keywords):
    return assess_inventory(inventory_of(*arguments, **keywords))


def web(*nodes, **keywords):
    return [replica("shop/web", number, node, **keywords) for number, node in enumerate(nodes)]


def refusals(found):
    return [(each.name, each.rule, each.pods, each.pending) for each in found.refusals]


@pytest.mark.parametrize(
    ("loads", "pods", "verdict"),
    [
        pytest.param({"a1": 95, "b1": 20}, web("a1"), "WouldHelp", id="hot with small requests"),
        pytest.param({"a1": 95, "b1": 20}, [], "WouldHelp", id="hot with no pod"),
        pytest.param({"a1": 95, "b1": 20, "c1": None}, web("a1"), "WouldHelp", id="proved by the measured"),
        pytest.param({"a1": 40, "b1": 20}, web("a1"), "NothingHot", id="cool"),
        pytest.param({"a1": 90, "b1": 5}, web("a1", cpu="3500m"), "RequestsMatch", id="honest requests"),
        pytest.param({"a1": 82, "b1": 5}, web("a1", cpu="3100m"), "RequestsMatch", id="nearly honest"),
        pytest.param({"a1": 95, "b1": 90}, web("a1", "b1"), "NeedsNodes", id="hot everywhere"),
        pytest.param({"a1": 95, "a2": 95, "b1": 70}, web("a1", "b1"), "NeedsNodes", id="too little room"),
        pytest.param({"a1": 30, "b1": 20}, web("a1", "a1", "a1"), "ZoneCapsOnly", id="cool in one zone"),
        pytest.param({"a1": None, "b1": None}, web("a1"), "CannotTell", id="no sample"),
        pytest.param({"a1": 20, "b1": None}, web("a1"), "CannotTell", id="the other may be hot"),
        pytest.param({"a1": 95, "b1": None}, web("a1"), "CannotTell", id="the other may have room"),
        pytest.param({}, [], "CannotTell", id="no node"),
    ],
)
def test_the_verdict(loads, pods, verdict):
    found = assessed(loads, pods)
    assert found.verdict == verdict
    is_a_no = verdict in ("NothingHot", "RequestsMatch", "NeedsNodes")
    assert found.summary.startswith("This would not help you") == is_a_no


def test_a_no_names_the_few_nodes_that_it_leaves_out():
    found = assessed({f"a{number}": 20 for number in range(30)} | {"b1": None})
    assert found.verdict == "NothingHot"
    assert "leaves out 1 node with no sample" in found.summary
    assert found.gaps == ["There is no fresh sample of 1 node, which may be hot: b1."]


@pytest.mark.parametrize("closed", [TAINTED, {"unschedulable": True}, {"ready": False}])
def test_a_node_that_takes_no_pods_is_neither_room_nor_a_reason(closed):
    assert assessed({"a1": 95, "b1": 5}, web("a1"), nodes={"b1": closed}).verdict == "NeedsNodes"
    found = assessed({"a1": 20, "b1": 95}, web("a1"), nodes={"b1": closed})
    assert (found.verdict, [node.name for node in found.hot_nodes]) == ("NothingHot", ["b1"])


def test_room_counts_only_where_the_pods_may_go():
    pinned = web("a1", nodeSelector={objects.ZONE_LABEL: "a"})
    found = assessed({"a1": 95, "b1": 5}, pinned)
    assert (found.verdict, refusals(found)) == ("NeedsNodes", [("web", "Ceiling", 1, 1)])


def test_workloads_on_a_hot_node_come_worst_first_and_unknown_usage_is_not_zero():
    pods = [
        *web("a1"),
        replica("ml/train", 0, "a1"),
        replica("ops/quiet", 0, "a1"),
        replica("ops/far", 0, "b1"),
    ]
    found = assessed({"a1": 95, "b1": 5}, pods, uses={"web": 120, "train": 2500})
    shown = [(each.name, each.cpu.used, each.far_over_request) for each in found.workloads_on_hot_nodes]
    assert shown == [("train", 2500, True), ("web", 120, False), ("quiet", None, False)]
    assert found.namespaces_to_label == ["ml", "shop", "ops"]


def test_a_pod_is_not_counted_twice_on_its_own_node():
    pods = [*web("a1", cpu="2"), replica("ops/quiet", 0, "a1")]
    assert refusals(assessed({"a1": 70}, pods, uses={"web": 2000})) == []


def test_the_policy_and_the_namespace_decide_what_is_refused():
    loads, pods = {"a1": 78, "b1": 5}, web("a1")
    assert refusals(assessed(loads, pods)) == []
    lower = "classes: {standard: {maxUtilization: {cpu: 60%}}}"
    critical = {"shop": {"slo-extender.io/class": "critical"}}
    for change in ({"policy": lower}, {"policy": f"mode: Observe\n{lower}"}, {"namespaces": critical}):
        assert refusals(assessed(loads, pods, **change)) == [("web", "Ceiling", 1, 0)]


def test_a_zone_cap_refuses_without_any_usage_and_a_ceiling_does_not():
    pods = web("a1", "a1", "a1", cpu="1200m")
    assert refusals(assessed({"a1": None, "b1": None}, pods)) == []
    assert refusals(assessed({"a1": None, "b1": None}, pods, CAP_OF_TWO)) == [("web", "ZoneCap", 3, 0)]


def test_a_pending_pod_is_refused_only_if_the_stock_filters_would_place_it():
    pods = [*web(""), replica("shop/huge", 0, "", cpu="64")]
    assert refusals(assessed({"a1": 95}, pods)) == [("web", "Ceiling", 1, 1)]


def test_pods_that_cannot_opt_in_are_shown_and_not_evaluated():
    pods = [
        replica("kube-system/dns", 0, "a1"),
        replica("logs/agent", 0, "a1", kind="DaemonSet"),
        replica("ml/gang", 0, "a1", scheduler="volcano"),
        replica("ops/out", 0, "a1", labels={"slo-extender.io/enabled": "false"}),
    ]
    found = assessed({"a1": 95, "b1": 5}, pods)
    assert len(found.workloads_on_hot_nodes) == 4
    assert (found.coverage.evaluated_pods, found.refusals, found.namespaces_to_label) == (0, [], [])


def test_a_namespace_that_has_opted_in_is_not_proposed():
    enabled = {"shop": {"slo-extender.io/enabled": "true"}}
    assert assessed({"a1": 20}, web("a1")).namespaces_to_label == ["shop"]
    assert assessed({"a1": 20}, web("a1"), namespaces=enabled).namespaces_to_label == []


@pytest.mark.parametrize(
    "pods",
    [
        pytest.param(web("a1"), id="one replica"),
        pytest.param(web("a1", "a1", "b1"), id="as even as can be"),
        pytest.param(web("a1", "a1", kind="Job"), id="a Job"),
        pytest.param(web("a1", "a1", nodeSelector={objects.ZONE_LABEL: "a"}), id="tied to the zone"),
    ],
)
def test_not_concentrated(pods):
    assert assessed({"a1": 20, "b1": 20}, pods).concentrated_workloads == []


def test_nodes_without_zones_are_said_to_be_so():
    found = assessed({"a1": 20}, web("a1", "a1"), nodes={"a1": {"zone": None}})
    assert found.gaps == [f"No node has the label {objects.ZONE_LABEL}, so zones were not checked."]


@pytest.mark.parametrize("app", ["web", "y", "1e3", "true"])
def test_the_starter_policy_observes_and_caps_what_is_concentrated(app):
    found = assessed({"a1": 30, "b1": 20}, web("a1", "a1", "a1", "a1", labels={"app": app}))
    policy = load_policy(written(found.starter_policy))
    (slo,) = policy.slos
    assert (policy.mode, list(policy_warnings(policy))) == (Mode.OBSERVE, [])
    assert (slo.namespace, slo.selector.match_labels, str(slo.max_pods_per_zone)) == (
        "shop",
        {"app": app},
        "50%",
    )


def test_the_starter_policy_has_no_cap_that_would_strand_pods_or_catch_a_neighbour():
    pods = web("a1", "a1", "a1", "a1")
    assert "slos" not in assessed({"a1": 30, "b1": 79}, pods).starter_policy
    namesake = replica("shop/other", 0, "b1", labels={"app": "web"})
    assert "slos" not in assessed({"a1": 30, "b1": 20}, [*pods, namesake]).starter_policy


@pytest.mark.parametrize(
    ("hot_steps", "other", "verdict"),
    [(1, 0.2, "NothingHot"), (8, 0.2, "WouldHelp"), (8, 0.79, "NeedsNodes")],
)
def test_past_heat_is_set_against_the_room_at_that_time(hot_steps, other, verdict):
    inventory = inventory_of({"a1": 20, "b1": 20}, web("a1"))
    shares = np.full((2, len(inventory.cluster.nodes.table), 96), np.nan)
    shares[:, :2] = 0.2
    shares[CPU, :2, :hot_steps] = [[0.95], [other]]
    inventory.history = LoadHistory(shares, 900)
    found = assess_inventory(inventory)
    assert (found.verdict, found.coverage.history_hours) == (verdict, 24)
    assert [node.hot_hours for node in found.hot_nodes] == [2] * (hot_steps > 1)
