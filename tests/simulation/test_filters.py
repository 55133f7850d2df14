"""What the comparison with the real scheduler cannot draw: newer features, and what cannot be known."""

import pytest

from extender.kube.sinks import core_sinks, optional_sinks
from extender.lab import objects
from extender.placement.steering import is_ours_to_steer
from extender.simulation.diagnosis import Unknown, rows_in
from extender.simulation.simulator import Simulator
from extender.state.pod_info import read_pod
from extender.state.scheduling_rules import REQUIRED
from tests.support.world import START, World, pod

GPU = "example.com/gpu"


@pytest.fixture
def world():
    world = World()
    world.node("a", zone="a", allocatable={GPU: "1"})
    world.node("b", zone="b")
    world.sinks = core_sinks(world.cluster, lambda: START, lambda info: info)
    world.sinks |= optional_sinks(world.cluster, lambda: START)
    return world


def give(world, resource, name, annotations=None, owners=(), **fields):
    metadata = {"name": name, "namespace": "default", "uid": name, "annotations": annotations}
    world.sinks[resource].upsert({"metadata": metadata | {"ownerReferences": list(owners)}, **fields})


def answer(world, info):
    found = Simulator(world.cluster).filter(world.cluster.describe(info))
    return [world.cluster.nodes.at(row).name for row in rows_in(found.feasible)], found.unknown


def test_a_resource_that_devices_serve_is_unknown_only_for_the_pod_that_asks_for_it(world):
    world.put(pod("holder", limits={GPU: "1"}, nodeName="a"))
    wanting = pod("p", limits={GPU: "1"})
    assert answer(world, wanting) == ([], [])
    assert is_ours_to_steer(world.cluster, world.cluster.describe(wanting))

    give(world, "deviceclasses", "gpus", spec={"extendedResourceName": GPU})
    claiming = pod("q", resourceClaims=[{"name": "gpu"}])
    assert answer(world, wanting) == (["b"], [Unknown.DEVICES])
    assert answer(world, claiming) == (["a", "b"], [Unknown.DEVICES])
    assert answer(world, pod("plain")) == (["a", "b"], [])
    assert not any(
        is_ours_to_steer(world.cluster, world.cluster.describe(each)) for each in (wanting, claiming)
    )


@pytest.mark.parametrize(("reason", "feasible"), [("Infeasible", ["a", "b"]), ("Deferred", ["b"])])
def test_an_infeasible_resize_takes_only_what_the_pod_holds(world, reason, feasible):
    resized = objects.pod("resized", cpu="4", nodeName="a")
    resized["status"] = {
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}],
        "containerStatuses": [{"name": "app", "resources": {"requests": {"cpu": "1"}}}],
    }
    world.put(read_pod(resized))
    assert answer(world, pod("p"))[0] == feasible


@pytest.mark.parametrize(("operator", "feasible"), [("Gt", ["a", "b", "c"]), ("Lt", ["a", "b"])])
def test_a_toleration_may_compare_numbers(world, operator, feasible):
    world.node("c", taints=[{"key": "sla", "value": "950", "effect": "NoSchedule"}])
    assert (
        answer(world, pod("p", tolerations=[{"key": "sla", "operator": operator, "value": "900"}]))[0]
        == feasible
    )


@pytest.mark.parametrize(("priority", "feasible"), [(5, ["b"]), (6, ["a", "b"])])
def test_a_nominated_pod_keeps_its_place_only_from_pods_of_no_higher_priority(world, priority, feasible):
    world.put(pod("preemptor", cpu="4", priority=5)._replace(nominated_node="a"))
    assert answer(world, pod("p", priority=priority))[0] == feasible


def test_a_daemon_sets_pod_has_no_other_node(world):
    assert answer(world, world.put(pod("agent", owner=("DaemonSet", "agent"), nodeName="b")))[0] == ["b"]


def test_an_unbound_claim_is_unknown_until_everything_that_decides_it_is_known(world):
    zone = [{"matchLabelExpressions": [{"key": objects.ZONE_LABEL, "values": ["b"]}]}]
    storage = {"provisioner": "disks", "volumeBindingMode": "WaitForFirstConsumer", "allowedTopologies": zone}
    give(world, "persistentvolumeclaims", "data", spec={"storageClassName": "fast"})
    info = pod("db", claim="data")
    assert answer(world, info) == (["a", "b"], [Unknown.NEW_VOLUME])

    give(world, "storageclasses", "fast", **storage)
    for resource in ("persistentvolumeclaims", "persistentvolumes", "storageclasses", "csinodes"):
        world.sinks[resource].retain({"data", "fast"})
    assert answer(world, info) == (["b"], [])
    assert answer(world, pod("other", claim="missing")) == ([], [])

    give(world, "csidrivers", "disks", spec={"storageCapacity": True})
    assert answer(world, info) == (["b"], [Unknown.NEW_VOLUME])
    give(world, "persistentvolumes", "spare", spec={"storageClassName": "fast"})
    assert answer(world, info) == (["a", "b"], [Unknown.NEW_VOLUME])

    selected = {"volume.kubernetes.io/selected-node": "b"}
    give(world, "persistentvolumeclaims", "data", selected, spec={"storageClassName": "fast"})
    assert answer(world, info)[0] == ["b"]


def test_the_anti_affinity_of_a_pod_without_a_node_or_in_another_namespace_refuses_nothing(world):
    selector = {"matchExpressions": [{"key": "app", "operator": "Exists"}]}
    shy = {"podAntiAffinity": {REQUIRED: [{"labelSelector": selector, "topologyKey": objects.ZONE_LABEL}]}}
    world.put(pod("unbound", affinity=shy))
    world.put(pod("elsewhere", namespace="other", affinity=shy, nodeName="a"))
    assert answer(world, pod("p")) == (["a", "b"], [])
    world.change("unbound", node="a")
    assert answer(world, pod("p")) == (["b"], [])
    world.remove("unbound")
    world.remove("elsewhere")
    assert not world.cluster.index.by_author and not world.cluster.index.namespaces


def shy_of_all(key=objects.ZONE_LABEL, count=1, **scope):
    return {"podAntiAffinity": {REQUIRED: [{"labelSelector": {}, "topologyKey": key, **scope}] * count}}


def test_a_pod_that_only_its_new_volume_ties_to_a_node_repels_nobody_until_it_is_bound(world):
    world.claim("data", selected_node="a")
    world.put(pod("db", claim="data", affinity=shy_of_all()))
    assert answer(world, pod("p"))[0] == ["a", "b"]
    world.change("db", node="a")
    assert answer(world, pod("p"))[0] == ["b"]


def test_a_namespace_selector_is_unknown_until_the_namespaces_are_listed(world):
    selector = {"matchExpressions": [{"key": "team", "operator": "DoesNotExist"}]}
    world.put(pod("shy", nodeName="a", affinity=shy_of_all(namespaceSelector=selector)))
    assert answer(world, pod("p")) == (["a", "b"], [Unknown.NAMESPACES])
    world.sinks["namespaces"].retain(set())
    assert answer(world, pod("p")) == (["b"], [])


def test_too_many_terms_are_unknown_for_their_own_pod_and_cost_others_nothing(world):
    assert answer(world, world.put(pod("shy", nodeName="a", affinity=shy_of_all(count=13))))[1] == [
        Unknown.RULES
    ]
    assert answer(world, pod("p")) == (["a", "b"], [])
