import pytest

from extender.lab.waiting import wait_for
from tests.e2e.harness import CAP, CLASS, ceiling_75


@pytest.mark.core
def test_each_strategy_picks_its_own_node_and_stays_under_the_ceiling(cluster):
    strategies = ("Spread", "Binpack", "LeastRequested", "MostRequested")
    cluster.set_policy(classes={name.lower(): ceiling_75(strategy=name) for name in strategies})
    load_and_requests = {
        "a-coolest": (5, 40),
        "a-warmest": (65, 35),
        "a-emptiest": (30, 10),
        "a-fullest": (40, 65),
        "a-hot-and-empty": (90, 1),
        "a-hot-and-full": (90, 90),
    }
    for node, (load, requested) in load_and_requests.items():
        cluster.add_node(node, 0, memory="10000Mi")
        uses = {"cpu": f"{load * 40}m", "memory": f"{load * 80}Mi"}
        cluster.run_tenant(node, node, cpu=f"{requested * 40}m", memory=f"{requested * 100}Mi", uses=uses)
    wait_for(lambda: all(pod["status"]["phase"] == "Running" for pod in cluster.pods()))
    cluster.wait_for_polls(4)  # until the tenants are measured, and no longer in flight

    chosen = {
        name: cluster.place(name.lower(), cpu="10m", labels={CLASS: name.lower()}) for name in strategies
    }
    assert chosen == {
        "Spread": "a-coolest",
        "Binpack": "a-warmest",
        "LeastRequested": "a-emptiest",
        "MostRequested": "a-fullest",
    }


@pytest.mark.core
def test_binpack_packs_a_deployment_that_the_scheduler_would_spread(cluster):
    cluster.set_policy(classes={"packed": ceiling_75(strategy="Binpack")})
    cluster.add_nodes(a1=6, a2=5, b1=4, b2=3, c1=2, c2=1)
    cluster.usage.freeze()  # or a poll in mid-burst would count pods as measured and as in flight
    cluster.deploy("web", 6, cpu="300m", labels={CLASS: "packed"})
    assert cluster.settle("web", 6) == {"a1": 6}


def test_replicas_without_a_cap_still_spread_over_zones(cluster):
    cluster.add_nodes(a1=20, a2=20, a3=20, b1=25, c1=25)
    cluster.deploy("web", 3)
    assert cluster.zones("web", 3) == {"a": 1, "b": 1, "c": 1}


@pytest.mark.core
def test_soft_rules_outweigh_a_cooler_node(cluster):
    # Many cooler nodes, so that a shortlist by load would leave the wanted one out.
    cool = [f"a{index}" for index in range(104)]
    for node in cool:
        cluster.add_node(node, 10, labels={"rack": "cool"})
    cluster.add_node("a-warm", 50, labels={"rack": "warm"})
    for index in range(3):
        cluster.run_tenant(f"noisy{index}", cool[index], labels={"kind": "noisy"})
    cluster.wait_for_nodes()
    assert cluster.place("plain") in cool

    warm = {"matchExpressions": [{"key": "rack", "operator": "In", "values": ["warm"]}]}
    preference = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": warm}]}
    assert cluster.place("affine", affinity={"nodeAffinity": preference}) == "a-warm"

    away_from_noise = {
        "maxSkew": 1,
        "topologyKey": "rack",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": {"kind": "noisy"}},
    }
    assert cluster.place("spreading", topologySpreadConstraints=[away_from_noise]) == "a-warm"

    taints = {"spec": {"taints": [{"key": "spot", "effect": "PreferNoSchedule"}]}}
    for node in cool:
        cluster.api.patch("Node", cluster.node_name(node), None, taints)
    cluster.wait_for_polls(2)  # time for both watches of the nodes
    assert cluster.place("intolerant") == "a-warm"


@pytest.mark.core
def test_the_rules_hold_when_the_scheduler_sends_whole_nodes(cluster):
    cluster.add_nodes(a1=50, a2=10, b1=30, c1=90)
    with cluster.scheduler_with(extender_keys={"nodeCacheCapable": False}):
        cluster.deploy("web", 3, labels={CAP: "1"})
        assert cluster.settle("web", 2, waiting=1) == {"a2": 1, "b1": 1}


def test_audit_mode_refuses_nothing(cluster):
    cluster.set_policy(mode="Audit")
    cluster.add_nodes(a1=90)
    cluster.deploy("web", 3, labels={CAP: "1"})
    assert cluster.settle("web", 3) == {"a1": 3}


def test_case_44_binpack_fills_a_nodes_gpus_before_it_opens_another(cluster):
    for node, load in (("a1", 5), ("a2", 50)):
        cluster.add_node(node, load, allocatable={"nvidia.com/gpu": "4"})
    cluster.wait_for_nodes()
    cluster.run_tenant("tenant", "a1", limits={"nvidia.com/gpu": "1"})
    batch = {"slo-extender.io/class": "batch"}
    assert cluster.place("small", limits={"nvidia.com/gpu": "1"}, labels=batch) == "a1"
    assert cluster.place("large", limits={"nvidia.com/gpu": "4"}, labels=batch) == "a2"
