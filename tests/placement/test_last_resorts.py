"""Pods with nowhere else to go."""

import pytest

from extender.evaluation.evaluator import LastResort
from tests.support.world import CRITICAL, FIELD_NODE, START, World, pod

HOST = "kubernetes.io/hostname"
SMALL = {"memory": "3891Mi", "allocatable": {"memory": "2150Mi"}}


def taken(world, info, names=None):
    """The node that the pod gets, and by which exception."""
    world.put(info)
    nodes = world.passing(info, names)
    return (nodes[0], world.reserve(info, nodes[0]).last_resort) if nodes else None


def hot(**loads):
    world = World(**FIELD_NODE)
    for name, load in loads.items():
        world.node(name, load)
    return world


@pytest.mark.parametrize(
    ("volume", "outcome"),
    [
        ({"zones": ["a1"], "key": HOST}, ("a1", LastResort.LOCAL_VOLUME)),
        ({"zones": ["a1", "a2"], "key": HOST}, None),
        ({"zones": ["a"]}, None),
    ],
    ids=["case 35: one node", "two nodes", "a zone"],
)
def test_a_pod_returns_to_the_only_node_with_its_volume(volume, outcome):
    world = hot(a1=0.9, a2=0.9)
    world.claim("data", **volume)
    assert taken(world, pod("broker", claim="data", labels=CRITICAL), ["a1"]) == outcome


def test_a_node_selector_alone_earns_no_exception():
    assert taken(hot(a1=0.9), pod("p", labels=CRITICAL, nodeSelector={HOST: "a1"})) is None


@pytest.mark.parametrize(
    ("system_mebibytes", "neighbour", "outcome"),
    [
        (800, None, ("n", LastResort.EMPTY_NODE)),
        (800, "DaemonSet", ("n", LastResort.EMPTY_NODE)),
        (800, "ReplicaSet", None),
        (2100, None, None),
    ],
    ids=["case 36", "beside a DaemonSet", "beside a workload", "load that no pod explains"],
)
def test_a_pod_that_any_new_node_would_refuse_takes_an_empty_one(system_mebibytes, neighbour, outcome):
    world = World()
    world.node("n", None, **SMALL)
    world.sample("n", 0.02, system_mebibytes / 3891)
    if neighbour:
        world.put(pod("other", owner=(neighbour, "other"), nodeName="n", running_since=START - 600))
    assert taken(world, pod("p", memory="1200Mi", labels=CRITICAL)) == outcome


def test_an_empty_node_makes_its_exception_once():
    world = World()
    world.node("n", None, **SMALL)
    world.sample("n", 0.02, 800 / 3891)
    outcomes = [taken(world, pod(name, memory="1000Mi", labels=CRITICAL)) for name in "pq"]
    assert outcomes == [("n", LastResort.EMPTY_NODE), None]


def test_a_large_pod_on_an_idle_node_is_named_as_an_exception():
    assert taken(hot(n=0.1), pod("p", cpu="7", labels=CRITICAL)) == ("n", LastResort.LARGE_POD)


@pytest.mark.parametrize(
    ("priority", "b_load", "outcome"),
    [
        (2_000_000_000, 0.96, ("b", LastResort.SYSTEM_CRITICAL)),
        (2_000_001_000, 0.5, ("b", None)),
        (1_000_000_000, 0.96, None),
    ],
)
def test_case_37_a_system_critical_pod_takes_the_least_loaded_node(priority, b_load, outcome):
    assert taken(hot(a=0.97, b=b_load, c=0.98), pod("dns", priority=priority, labels=CRITICAL)) == outcome
