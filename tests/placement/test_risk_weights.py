"""Scores weigh a node by who would be hurt there, and by the cores that may be exclusive."""

import pytest

from tests.support.world import CRITICAL, START, World, pod

LONG_AGO, BATCH = START - 9999, {"slo-extender.io/class": "batch"}


def two_nodes(first, second):
    world = World()
    for node, load, labels in (("first", 0.5, first), ("second", 0.6, second)):
        world.node(node, load)
        world.put(pod(f"on-{node}", cpu="2", labels=labels, nodeName=node, running_since=LONG_AGO))
    return world


def test_a_standard_pod_keeps_away_from_critical_work():
    assert two_nodes(CRITICAL, {}).place(pod("new")) == "second"
    assert two_nodes(CRITICAL, {}).place(pod("new", labels=CRITICAL)) == "first"


def test_a_batch_pod_is_not_packed_up_to_the_ceiling_beside_critical_work():
    batch = pod("new", labels=BATCH)
    beside_batch, beside_critical = two_nodes({}, {}), two_nodes({}, CRITICAL)
    for world in (beside_batch, beside_critical):
        world.sample("second", 0.71)
    assert beside_critical.passing(batch) == ["first", "second"]
    assert (beside_batch.place(batch), beside_critical.place(batch)) == ("second", "first")


def test_one_class_scores_alike_whatever_its_weight():
    critical, standard = two_nodes(CRITICAL, CRITICAL), two_nodes({}, {})
    assert critical.scores(pod("new", labels=CRITICAL)) == standard.scores(pod("new"))


def test_the_weight_leaves_with_the_pod():
    world = two_nodes(CRITICAL, {})
    world.remove("on-first")
    assert not world.cluster.nodes.table.weighted.any()
    assert world.place(pod("new")) == "first"


@pytest.mark.parametrize(
    ("request_", "limit", "node"), [("12", "12", "warm"), ("12", "13", "idle"), ("11500m", "11500m", "idle")]
)
def test_whole_cores_of_a_guaranteed_pod_count_in_the_score_alone(request_, limit, node):
    world = World(cpu="16")
    world.node("idle", 3.8 / 16)
    world.node("warm", 0.44)
    keys = {"scheduler": "default-scheduler", "nodeName": "idle", "running_since": LONG_AGO}
    world.put(pod("pinned", cpu=request_, memory="1Gi", limits={"cpu": limit, "memory": "1Gi"}, **keys))
    new = pod("new", cpu="1", labels=CRITICAL)
    assert world.passing(new) == ["idle", "warm"]
    assert world.place(new) == node
