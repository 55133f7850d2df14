"""Classes that differ by node pool."""

import pytest

from extender.policy.adjustments import Adjustments, Scope
from extender.policy.advice import policy_warnings
from extender.policy.load import PolicyError, load_policy
from extender.simulation.simulator import Simulator
from tests.controllers.tuning.looped import Looped
from tests.placement.test_steering import REPLICA, large_world, listed
from tests.support.world import CRITICAL, World, pod

GPU = "{name: gpu, nodeSelector: {pool: gpu}, classes: {standard: {maxUtilization: {cpu: 95%}}}}"
ARM = "{name: arm, nodeSelector: {arch: arm}, classes: {standard: {maxUtilization: {cpu: 50%}}}}"
POOLS = f"nodePools: [{GPU}, {ARM}]"


def pooled_world(load, policy=POOLS):
    world = World(policy)
    world.node("plain", load)
    world.node("gpu", load, labels={"pool": "gpu"})
    world.node("arm", load, labels={"arch": "arm"})
    world.node("both", load, labels={"pool": "gpu", "arch": "arm"})
    return world


def ceilings(world, info):
    settings = world.cluster.describe(info).settings
    return {name: settings.on(world.cluster.nodes.get(name).pool).ceiling for name in world.names}


@pytest.mark.parametrize(
    ("load", "labels", "nodes"),
    [(0.85, {}, ["gpu", "both"]), (0.6, {}, ["plain", "gpu", "both"]), (0.85, CRITICAL, [])],
)
def test_the_first_pool_that_matches_sets_the_ceiling_of_the_classes_that_it_names(load, labels, nodes):
    world = pooled_world(load)
    assert world.passing(pod("p", labels=labels)) == nodes


def test_a_pod_on_the_pool_holds_its_node_to_the_pools_ceiling():
    world = pooled_world(0.85)
    assert world.run(pod("p")) == ("gpu", None)
    assert not world.cluster.node_load.is_over(world.now).any()
    assert world.passing(pod("next")) == ["gpu", "both"]


def test_a_new_label_or_policy_moves_a_node_between_pools():
    world = pooled_world(0.85)
    world.run(pod("p"))
    world.node("gpu", None)
    world.node("plain", None, labels={"pool": "gpu"})
    assert world.passing(pod("next")) == ["plain", "both"]
    world.cluster.set_policy(load_policy(f"nodePools: [{ARM}, {GPU}]"))
    assert world.passing(pod("next")) == ["plain"]


def test_a_node_that_is_only_simulated_has_its_pool():
    world = pooled_world(0.99)
    simulator = Simulator(world.cluster).fork()
    row = simulator.snapshot.add_node(world.cluster.nodes.get("gpu").info._replace(name="new"), world.now)
    simulator.snapshot.set_measured(row, [0.85 * simulator.snapshot.table.allocatable[0, row], 0])
    assert simulator.fit(world.cluster.describe(pod("p")), world.now).passing.tolist() == [row]


@pytest.mark.parametrize("chosen_by", ["share: 100%", "nodeSelector: {arch: arm}"])
def test_what_a_pool_changes_it_changes_in_the_canary_too(chosen_by):
    classes = "{standard: {maxUtilization: {cpu: 70%, memory: 60%}}}"
    world = pooled_world(0, f"{POOLS}\ncanary: {{{chosen_by}, classes: {classes}}}")
    assert ceilings(world, pod("p"))["both"] == (0.95, 0.6)


def test_a_pool_that_repeats_the_class_s_value_holds_the_canary_to_it():
    pinned = f"nodePools: [{GPU.replace('95%', '80%')}]"
    world = pooled_world(
        0, f"{pinned}\ncanary: {{share: 100%, classes: {{standard: {{maxUtilization: {{cpu: 90%}}}}}}}}"
    )
    assert [ceilings(world, pod("p"))[name][0] for name in ("plain", "gpu")] == [0.9, 0.8]
    assert load_policy(pinned).version != load_policy(pinned.replace("cpu: 80%", "")).version


def test_a_refusal_says_when_the_pool_relaxes():
    world = World("nodePools: [{name: a, nodeSelector: {}, classes: {standard: {relaxAfter: never}}}]")
    world.node("hot", 0.9)
    assert "never relaxed" in world.refusal(pod("p"))


def test_calibration_moves_a_pools_ceiling_by_the_same_steps():
    world = pooled_world(0)
    lowered = {Scope("class", "standard"): (0.75, 0.75)}
    world.cluster.set_adjustments(Adjustments(frozenset(), lowered, {}, frozenset()))
    found = ceilings(world, pod("p"))
    assert (found["plain"], found["arm"]) == ((0.75, 0.75), (0.5, 0.75))
    assert found["gpu"] == pytest.approx((0.9, 0.75))


def test_packing_fills_a_pools_node_up_to_the_pools_ceiling():
    world = pooled_world(0.4, f"{POOLS}\nclasses: {{standard: {{strategy: Binpack}}}}")
    world.sample("gpu", 0.85)
    assert world.place(pod("p")) == "gpu"


def test_each_pool_with_a_strategy_of_its_own_gets_its_share_of_pods():
    packed = {"standard": {"strategy": "Binpack"}}
    world = Looped(
        nodePools=[{"name": name, "nodeSelector": {"pool": name}, "classes": packed} for name in "ab"]
    )
    for pool in "abc":
        for name, load in (("cool", 0.1), ("warm", 0.5)):
            world.node(f"{pool}-{name}", load, labels={"pool": pool})
    assert {world.bind().node for _ in range(30)} == {"a-warm", "b-warm", "c-cool"}


def test_a_pool_with_another_ceiling_leaves_the_shortlist_on():
    world = large_world(POOLS)
    world.node("n0", 0.9, labels={"pool": "gpu"})
    assert listed(world, world.put(pod("p", **REPLICA))) == ["n1"]


@pytest.mark.parametrize(
    ("policy", "error"),
    [
        (f"nodePools: [{GPU}, {GPU}]", r"nodePools\[1\].name.*also the name of nodePools\[0\]"),
        ("nodePools: [{name: a}]", r"nodePools\[0\].nodeSelector"),
        ("nodePools: [{name: a, nodeSelector: {a: b}, classes: {standrd: {}}}]", "did you mean standard"),
        (f"nodePools: {[{'name': f'p{at}', 'nodeSelector': {'a': 'b'}} for at in range(33)]}", "over 32"),
        (
            "nodePools: [{name: a, nodeSelector: {a: b}, classes: {batch: {namespaceSelector: {}}}}]",
            "cannot differ by node",
        ),
        ("canary: {share: 5%, selector: {}}", "exactly one"),
        ("canary: {share: 5%, namespace: shop}", "limits only a selector"),
    ],
)
def test_a_slip_is_named(policy, error):
    with pytest.raises(PolicyError, match=error):
        load_policy(policy)


def test_a_pool_that_an_earlier_one_hides_is_warned_of():
    (warning,) = policy_warnings(
        load_policy(f"nodePools: [{GPU}, {{name: a, nodeSelector: {{pool: gpu, a: b}}}}]")
    )
    assert "gpu matches all its nodes first" in str(warning)
