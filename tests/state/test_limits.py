"""What a pod says is bounded where it is parsed, and reaches other teams only briefly."""

import gc
import random
import sys

import pytest

from bench.careless import team
from extender.lab import objects
from extender.policy.pod_keys import CLASS_KEY, ESTIMATE_KEYS, PLACEHOLDER_KEY, WARM_UP_KEY
from extender.simulation.diagnosis import Unknown
from extender.simulation.simulator import Simulator
from extender.state.namespaces import Unadoptable, why_unadoptable
from extender.state.pod_info import read_pod
from extender.state.samples import PodSample
from extender.state.scheduling_rules import REQUIRED
from tests.support.world import CRITICAL, FIELD_NODE, START, World, capped, pod, replica

HUGE = {ESTIMATE_KEYS[0]: "500", WARM_UP_KEY: "1h"}


@pytest.mark.parametrize(
    ("slip", "limit"),
    [
        ("10,000 labels under our prefix", "over 16 unknown keys"),
        ("3,000 annotations under our prefix", "over 16 unknown keys"),
        ("12,000 node affinity terms", "over 200 rules"),
        ("an owner's name of 30 kB", "an owner's name of over 253 characters"),
        ("2,000 kinds of resource", "over 16 kinds of resource"),
        ("2,000 volume claims", "over 256 claims"),
    ],
)
def test_a_pod_past_a_limit_keeps_its_settings_and_is_neither_adopted_nor_moved(slip, limit):
    manifest, world = team.pod(slip, random.Random(1)), World()
    manifest["metadata"]["labels"][CLASS_KEY] = "batch"
    info = read_pod(manifest)
    described = world.cluster.describe(info)
    assert info.over_limit.startswith(limit) and len(repr(info)) < 10_000
    assert described.settings.class_name == "batch"
    assert why_unadoptable(info._replace(scheduler="default-scheduler")) is Unadoptable.OVER_LIMIT
    assert Unknown.RULES in Simulator(world.cluster).filter(described).unknown


def test_of_too_many_labels_those_that_name_the_workload_are_kept():
    labels = {f"key-{number}": "x" for number in range(500)} | {"pod-template-hash": "v1", CLASS_KEY: "batch"}
    info = pod("web", labels=labels)
    assert (len(info.labels), info.over_limit) == (128, "over 128 labels")
    assert info.labels.keys() >= {"app", "pod-template-hash", CLASS_KEY}


@pytest.mark.parametrize("slip", team.SLIPS)
def test_nothing_large_outlives_a_pod(slip):
    world, draw = World(), random.Random(1)
    world.node("a")

    def come_and_go():
        for node in ("", "a") * 5:
            info = world.put(read_pod(team.pod(slip, draw, node)))
            world.passing(info)
            world.placer.waiting.should_wake(info.uid, world.now)
            world.remove(info.uid)
            world.placer.waiting.should_wake(info.uid, world.now + 999)
        world.advance(999)
        gc.collect()
        return sys.getallocatedblocks()

    before = come_and_go()
    assert come_and_go() - before < 10 * 100
    assert world.cluster.nodes.table.others.keys() == {"pods"}


def test_replicas_share_even_a_large_rule():
    values = [f"{number:x}" for number in range(4000)]
    term = {"labelSelector": {"matchExpressions": [{"key": "app", "operator": "In", "values": values}]}}
    affinity, world = {"podAntiAffinity": {REQUIRED: [term | {"topologyKey": "zone"}]}}, World()

    def blocks_with(*numbers):
        for number in numbers:
            assert not world.put(pod(f"db-{number}", affinity=affinity, nodeName="a")).over_limit
        gc.collect()
        return sys.getallocatedblocks()

    before = blocks_with(0)
    assert blocks_with(*range(1, 101)) - before < 100 * 50


def test_only_our_own_placeholder_may_name_every_node():
    rule = {
        "key": "kubernetes.io/hostname",
        "operator": "NotIn",
        "values": [f"node-{n}" for n in range(5000)],
    }
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}}
    limits = [
        read_pod(
            objects.pod("p", namespace, labels={PLACEHOLDER_KEY: "x"}, affinity=affinity), {"ours"}
        ).over_limit
        for namespace in ("theirs", "ours")
    ]
    assert list(map(bool, limits)) == [True, False]


def idle():
    world = World("defaultClass: critical", **FIELD_NODE)
    world.node("a", 0.05)
    return world


def is_open_to(world, namespace):
    return bool(world.passing(pod("other", namespace=namespace)))


LARGE = {"slo-extender.io/estimate-cpu": "7"}


def pass_time(world, seconds):
    for _ in range(seconds // 5):
        world.advance(5)
        world.sample("a", 0.05)


@pytest.mark.parametrize("has_run_for", [0, 600])
def test_an_edit_after_binding_raises_neither_the_estimate_nor_the_warm_up(has_run_for):
    world = idle()
    assert world.run(pod("small", cpu="10m"))
    pass_time(world, has_run_for)
    world.change("small", annotations=HUGE)
    assert is_open_to(world, "default") and is_open_to(world, "shop")
    pass_time(world, 65)
    assert not world.cluster.nodes.pods_in_flight()


def test_the_words_of_a_pod_that_we_did_not_place_reach_only_its_namespace():
    world = idle()
    world.put(pod("small", annotations=HUGE, nodeName="a", running_since=START - 10))
    assert (is_open_to(world, "shop"), is_open_to(world, "default")) == (True, False)
    world.advance(1000)  # the node's sample is stale, so it counts by its pods' estimates
    assert (is_open_to(world, "shop"), is_open_to(world, "default")) == (True, False)
    world.cluster.remove_pod("small", world.now)
    assert not world.cluster.nodes.load_in_namespace


@pytest.mark.parametrize(("starts", "seconds"), [(True, 60), (False, 180)])
def test_a_stated_estimate_closes_a_node_to_others_only_until_the_pod_could_be_measured(starts, seconds):
    world = idle()
    assert world.place(pod("large", annotations=HUGE | LARGE)) == "a"
    world.change("large", node="a")
    if starts:
        world.start("large", ready=False)
    pass_time(world, seconds - 5)
    assert not is_open_to(world, "shop")
    pass_time(world, 5)
    assert (is_open_to(world, "shop"), is_open_to(world, "default")) == (True, False)


def test_an_estimate_that_no_node_could_hold_closes_none_to_others():
    world = idle()
    assert world.place(pod("slip", annotations=HUGE)) == "a"
    assert (is_open_to(world, "shop"), is_open_to(world, "default")) == (True, False)


def test_an_estimate_closes_no_node_to_others_once_a_sibling_is_measured():
    world = idle()
    world.node("b", 0.05)
    world.run(replica("web-1", annotations=LARGE))
    world.advance(70)
    world.cluster.record_pod_usage("default", [PodSample("web-1", 10, 2**20, world.now)], world.now)
    for name in "ab":
        world.sample(name, 0.05)
    assert world.place(replica("web-2", annotations=LARGE))
    assert world.passing(pod("other", namespace="shop", labels=CRITICAL)) == ["a", "b"]


def test_an_estimate_closes_no_node_to_others_while_its_volume_is_awaited():
    world = idle()
    world.claim("data")
    assert world.passing(world.put(pod("db", annotations=LARGE, claim="data", labels=capped(1, app="db"))))
    assert world.cluster.pods["db"].reservation and is_open_to(world, "shop")
